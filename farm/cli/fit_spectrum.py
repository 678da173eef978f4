"""`farm fit-spectrum`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.output import Columns, Json, Overrides, changes, option, show_result

app = typer.Typer()


@app.command("fit-spectrum")
def fit_spectrum(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A JWST spectrum, or a table of wave, flux, error.")
    ],
    z: Annotated[float, option("Z", "The redshift, good to 500 km/s.", "--z")],
    sigma_host: Annotated[
        float | None, option("KMS", "The host's velocity dispersion. Default: 212.")
    ] = None,
    resolving_power: Annotated[
        str | None,
        option(
            "R|FILE", "A number or a dispersion file. Default: the file's own, or a FWHM of 2.2 channels."
        ),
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
    """Look for broad Hα in a real spectrum, by the campaigns' own rule."""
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
