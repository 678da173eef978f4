"""`farm fit-spectrum`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.output import Columns, Json, Overrides, Preset, changes, option, show_result

app = typer.Typer()


@app.command("fit-spectrum")
def fit_spectrum(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", help="A JWST or SDSS spectrum, or a table. FILE[2] is its second."),
    ],
    z: Annotated[float, option("Z", "The redshift, good to 500 km/s.", "--z")],
    preset: Preset = None,
    profile: Annotated[
        str | None, option("NAME", "Of a detected line: best or gaussian. Default: best.")
    ] = None,
    calibration: Annotated[
        str | None, option("NAME", "Virial: reines15, reines13 or greene05. Default: reines15.")
    ] = None,
    disperser: Annotated[str | None, option("NAME", "Such as G395M or PRISM. Default: the file's.")] = None,
    resolving_power: Annotated[
        str | None, option("R|FILE", "A number or a dispersion file. Default: the file's or its disperser's.")
    ] = None,
    sigma_host: Annotated[
        float | None, option("KMS", "With --preset ziparo, the host's velocity dispersion. Default: 212.")
    ] = None,
    wave_unit: Annotated[str | None, option("UNIT", "Such as um or Angstrom. Default: the file's.")] = None,
    flux_unit: Annotated[
        str | None, option("UNIT", 'Such as uJy or "1e-20 erg/s/cm2/A". Default: the file\'s.')
    ] = None,
    rest_frame: Annotated[
        bool, option("", "Wavelengths are in the rest frame; fluxes are as observed.", "--rest-frame")
    ] = False,
    column: Columns = None,
    assignments: Overrides = None,
    figure: Annotated[Path | None, option("FILE", "Draw the data and both fits (.png, .pdf, .svg).")] = None,
    as_json: Json = False,
) -> None:
    """Look for broad Hα in a real spectrum, by the campaigns' own search and rule."""
    from farm.inputs.tables.writer import check_output_path

    overrides = changes(assignments)
    if figure:
        figure = check_output_path(figure, (".png", ".pdf", ".svg"), [file, resolving_power])
    power: str | float | None = resolving_power
    with suppress(TypeError, ValueError):
        power = float(resolving_power)  # type: ignore[arg-type]

    from farm.spectra.fit_spectrum import fit_spectrum

    fit = fit_spectrum(
        file,
        z,
        preset=preset,
        profile=profile,
        calibration=calibration,
        disperser=disperser,
        sigma_host=sigma_host,
        resolving_power=power,
        wave_unit=wave_unit,
        flux_unit=flux_unit,
        rest_frame=rest_frame,
        columns=column,
        overrides=overrides,
    )
    if figure:
        from farm.figures import save_figure, styled_figure

        with styled_figure() as canvas:
            fit.draw(canvas)
            save_figure(canvas, figure)
    show_result(fit, as_json)
