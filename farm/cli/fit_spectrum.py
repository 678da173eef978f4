"""`farm fit-spectrum`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli.output import Columns, Json, Overrides, option, show
from farm.text import interval

if TYPE_CHECKING:
    from farm.spectra.fit_spectrum import SpectrumFit

app = typer.Typer()

_ADVICE = {
    "no_line": "there is no significant Hα at all; check --z",
    "centre_at_limit": "a line's centre is at its limit; check --z, or raise fit.max_offset_kms",
    "poor_fit": "χ² is high: the profile is not Gaussian, or the errors are too small and ΔBIC too large",
    "fwhm_under_1000": "an outflow or the host's own motions could make a component this narrow",
    "wider_than_window": "the line is hard to tell from the continuum; raise window_kms if the data allow",
    "spike_masked": "a lone high channel, such as a cosmic ray leaves, passed for a line and was left out",
    "incomplete_wing": "over a fifth of one wing has no data",
}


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
    from farm.settings import parse_assignments

    overrides = parse_assignments(assignments or [])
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
    show(fit.summary(), as_json, _describe(fit))


def _describe(fit: "SpectrumFit") -> str:
    rules = " and ".join(fit.rule)
    verdict = (
        f"detected, by {rules}"
        if fit.detected
        else "not detected" + f" ({rules} fired, but the FWHM is under the cut)" * bool(rules)
    )
    rows = [
        ("broad line", verdict),
        ("delta_bic", f"{fit.delta_bic:.1f}"),
        ("sigma_single", f"{fit.sigma_single_kms:.0f} km/s, against the host's {fit.sigma_host_kms:g}"),
        ("width_delta_chi2", f"{fit.width_delta_chi2:.1f}"),
    ]
    if fit.broad_fwhm_kms and fit.broad_flux and fit.broad_luminosity and fit.log_mbh:
        rows += [
            ("broad FWHM", f"{interval(fit.broad_fwhm_kms, 0)} km/s"),
            ("broad flux", f"{_scaled(fit.broad_flux)} erg/s/cm2"),
            ("broad luminosity", f"{_scaled(fit.broad_luminosity)} erg/s"),
            ("log_mbh", f"{interval(fit.log_mbh, 3)} (add the virial relation's scatter of about 0.4 dex)"),
        ]
    rows += [
        ("noise", f"{fit.noise:.3g} erg/s/cm2/A in a 40 km/s channel"),
        ("chi2", f"{fit.chi2:.1f} for {fit.channels} channels; {fit.masked_channels} more are masked"),
        ("resolving power", f"{fit.resolving_power:.0f}, {fit.origins['resolving_power']}"),
        *((key, fit.origins[key]) for key in ("wave", "flux", "error")),
        *(("flag", f"{flag}: {_ADVICE[flag]}") for flag in fit.flags),
    ]
    if fit.skipped:
        rows.append(("skipped", f"{len(fit.skipped)} rows with no wavelength, from {fit.skipped[0]}"))
    return "\n".join(f"{name:<18}{value}" for name, value in rows)


def _scaled(points: list[float]) -> str:
    exponent = int(f"{points[1]:e}".partition("e")[2])
    return f"({interval([point / 10.0**exponent for point in points], 3)})e{exponent}"
