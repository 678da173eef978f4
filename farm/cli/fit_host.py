"""`farm fit-host`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from farm.cli.output import Json, option, show
from farm.errors import InputError
from farm.text import interval

if TYPE_CHECKING:
    from farm.imaging.observed.result import HostFit

app = typer.Typer()

_FITS, _FIGURES = (".fits", ".fit"), (".png", ".pdf", ".svg")
_FAILURES = {
    "delta_chi2": "it gains too little over a point source alone",
    "mismatch": "an error of the PSF explains the image nearly as well",
    "size": "it is too narrow to tell from the quasar",
}
_ADVICE = {
    "psf_mismatch": "the residuals follow the quasar; try other PSFs (a bright, uneven host also does this)",
    "psfs_disagree": "the host is detected with some of the PSFs only",
    "psf_sky": "a PSF's edge is not empty, which biases the magnitudes; mend its sky, or cut it wider",
    "off_centre": "the source is far from the image's middle; check its position",
    "noise_unmeasured": "too little empty sky to measure it; raise --size or give --noise-factor",
    "errors_too_large": "the sky is far quieter than its errors; for relative weights give --noise-factor",
    "unconverged": "too few effective samples, even after running longer",
    "size_at_limit": "the size is piled against its prior; see --size-range",
    "centre_at_limit": "a centre is piled against its prior; see --max-offset",
}


@app.command("fit-host")
def fit_host(
    image: Annotated[
        str, typer.Argument(metavar="IMAGE", help="A FITS image or mosaic, or FILE[EXTENSION].")
    ],
    psf: Annotated[list[str], option("FILE", "The PSF. Repeat it to carry several PSFs' disagreement.")],
    error: Annotated[str | None, option("FILE", "Each pixel's σ. Default: the ERR extension.")] = None,
    weight: Annotated[str | None, option("FILE", "Each pixel's 1/σ². Default: the WHT extension.")] = None,
    mask: Annotated[str | None, option("FILE", "Non-zero pixels are left out.")] = None,
    zeropoint: Annotated[float | None, option("ZP", "AB zero point. Default: from the header.")] = None,
    pixel_scale: Annotated[float | None, option("ARCSEC", "Default: from the header.")] = None,
    psf_oversampling: Annotated[
        float | None, option("N", "PSF samples across an image pixel. Default: from its header, or 1.")
    ] = None,
    psf_effective: Annotated[
        bool,
        option("", "The oversampled PSF already holds the pixel response (an ePSF).", "--psf-effective"),
    ] = False,
    psf_error: Annotated[list[str] | None, option("FILE", "The PSF star's σ; one for each --psf.")] = None,
    psf_weight: Annotated[
        list[str] | None, option("FILE", "The PSF star's 1/σ²; one for each --psf.")
    ] = None,
    sersic_index: Annotated[str, option("N|free", "From 0.3 to 8, or free. Default: 1.")] = "1",
    no_quasar: Annotated[bool, option("", "Fit a galaxy alone.", "--no-quasar")] = False,
    xy: Annotated[tuple[float, float] | None, option("X Y", "The target's pixel, counted from 1.")] = None,
    radec: Annotated[tuple[str, str] | None, option("RA DEC", "In degrees, or h:m:s d:m:s.")] = None,
    size: Annotated[float | None, option("ARCSEC", "The stamp's side. Default: 6, or 129 pixels.")] = None,
    size_range: Annotated[
        tuple[float, float] | None,
        option("LOW HIGH", "Prior on the semi-axes. Default: 0.031 to 0.65 arcsec."),
    ] = None,
    max_offset: Annotated[
        float | None, option("ARCSEC", "Prior on the host's offset. Default: 0.093, or 3 pixels.")
    ] = None,
    keep_neighbours: Annotated[bool, option("", "Do not mask other sources.", "--keep-neighbours")] = False,
    noise_factor: Annotated[
        float | None, option("F", "Multiply the errors by this. Default: measured in empty apertures.")
    ] = None,
    min_ess: Annotated[float, option("N", "Effective samples of the host magnitude. Default: 1000.")] = 1000,
    seed: Annotated[int, option("N", "Of the sampler. Default: 0.")] = 0,
    chain: Annotated[Path | None, option("FILE", "Write the draws (.csv, .ecsv, .fits).")] = None,
    model: Annotated[Path | None, option("FILE", "Write the best model and its parts (.fits).")] = None,
    residual: Annotated[Path | None, option("FILE", "Write the residual, errors and mask (.fits).")] = None,
    figure: Annotated[Path | None, option("FILE", "Draw data, model, residual and profile.")] = None,
    corner: Annotated[Path | None, option("FILE", "Draw the posterior (.png, .pdf, .svg).")] = None,
    target: Annotated[
        str | None, option("NAME", "Print the [[targets]] entry that corrects this result; needs --z.")
    ] = None,
    z: Annotated[float | None, option("Z", "The entry's redshift.", "--z")] = None,
    filter: Annotated[str | None, option("NAME", "The entry's filter. Default: from the header.")] = None,
    exposure: Annotated[float | None, option("SECONDS", "The entry's. Default: from the header.")] = None,
    as_json: Json = False,
) -> None:
    """Fit a quasar and its host galaxy in a real image."""
    if (target is None) != (z is None):
        raise InputError("the [[targets]] entry needs both --target NAME and --z")
    try:
        index: Any = "free" if sersic_index.lower() == "free" else float(sersic_index)
    except ValueError:
        raise InputError(f"--sersic-index is {sersic_index!r}; give a number or free") from None
    inputs = [image, error, weight, mask, *psf, *(psf_error or []), *(psf_weight or [])]
    _check_outputs(inputs, chain, [model, residual], [figure, corner])

    from farm.imaging.observed import export
    from farm.imaging.observed.fit_host import fit_host
    from farm.imaging.scene import Priors
    from farm.inputs.images.stamp import read_header

    if target is not None and z is not None:
        header = {} if filter and exposure else read_header(image)
        export.describe_target(header, not no_quasar, target, z, filter, exposure)
    fit = fit_host(
        image,
        psf,
        error=error,
        weight=weight,
        mask=mask,
        zeropoint=zeropoint,
        pixel_scale=pixel_scale,
        xy=xy,
        radec=radec,
        size=size,
        psf_oversampling=psf_oversampling,
        psf_effective=psf_effective,
        psf_error=psf_error,
        psf_weight=psf_weight,
        sersic_index=index,
        quasar=not no_quasar,
        size_range=size_range or Priors.semi_axis_arcsec,
        max_offset=max_offset,
        mask_neighbours=not keep_neighbours,
        noise_factor=noise_factor,
        min_ess=min_ess,
        seed=seed,
    )
    summary, text = fit.summary(), _describe(fit)
    if target is not None and z is not None:
        summary["targets_entry"] = export.targets_entry(fit, target, z, filter, exposure)
        # As comments, so that the whole output can be appended to a job file.
        text = "".join(f"# {line}\n" for line in text.splitlines()) + summary["targets_entry"]
    writers = (export.write_chain, export.write_model, export.write_residual)
    for path, write in zip((chain, model, residual), writers, strict=True):
        if path:
            write(fit, path)
    if figure or corner:
        from farm.figures import save_figure
        from farm.imaging.observed.figures import corner_figure, fit_figure

        for path, draw in ((figure, fit_figure), (corner, corner_figure)):
            if path:
                save_figure(draw(fit), path.expanduser())
    show(summary, as_json, text)


def _check_outputs(
    inputs: list[str | None], chain: Path | None, images: list[Path | None], figures: list[Path | None]
) -> None:
    from farm.inputs.images.planes import split_extension
    from farm.inputs.tables.writer import check_output_path, check_table_path

    files = [split_extension(source)[0] for source in inputs if source]
    paths = [check_table_path(chain, files)] if chain else []
    for group, suffixes in ((images, _FITS), (figures, _FIGURES)):
        paths += [check_output_path(path, suffixes, files) for path in group if path]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("two outputs have the same name; give each its own")


def _describe(fit: "HostFit") -> str:
    if fit.host_mag_limit is None:
        rows = [
            ("host", "detected"),
            ("host_mag", interval(fit.host_mag, 3)),
            ("r_eff_arcsec", interval(fit.r_eff_arcsec, 4)),
            ("axis_ratio", interval(fit.axis_ratio, 3)),
            ("position_angle", f"{interval(fit.position_angle, 1)} degrees anticlockwise from up"),
            ("sersic_index", interval(fit.sersic_index).replace("+0.00 -0.00", "(fixed)")),
            ("host pixel", f"{fit.host_x[1]:.2f}, {fit.host_y[1]:.2f}"),
        ]
    else:
        reasons = "; ".join(f"{test} ({_FAILURES[test]})" for test in fit.failed_tests)
        rows = [("host", "not detected"), ("failed", reasons), ("host_mag", f"> {fit.host_mag_limit:.2f}")]
    gains = f"{fit.delta_chi2:.1f}"
    if fit.quasar_mag and fit.quasar_x and fit.quasar_y:
        rows.append(("quasar_mag", interval(fit.quasar_mag, 3)))
        rows.append(("quasar pixel", f"{fit.quasar_x[1]:.2f}, {fit.quasar_y[1]:.2f}"))
        gains += f"; a PSF error of {fit.mismatch_fraction:.1%} gains {fit.mismatch_gain:.1f}"
    rows += [
        ("delta_chi2", gains),
        ("chi2", f"{fit.chi2:.1f} for {fit.pixels} pixels; {fit.neighbour_pixels} masked as neighbours"),
        ("ess", f"{fit.ess:.0f}"),
        ("stamp", "{}[{}:{},{}:{}]".format(fit.stamp.label, *fit.section)),
        ("zeropoint", f"{fit.zeropoint:.4f} AB, from {fit.origins['zeropoint']}"),
        ("pixel scale", f"{fit.pixel_scale_arcsec:.5g} arcsec, from {fit.origins['pixel_scale']}"),
        ("noise", fit.origins["noise"]),
        ("noise_factor", f"{fit.noise_factor:.3g} (empty apertures give {fit.noise_ratio:.3g})"),
    ]
    for psf in fit.psfs:
        noise = "with its noise" if psf["has_noise"] else "taken as noiseless"
        alone = f"; alone, {interval(psf['host_mag'], 3)} mag with chi2 {psf['chi2']:.1f}"
        text = f"{psf['origin']}: samples of {psf['pixel_scale_arcsec']:.5g} arcsec, {noise}"
        rows.append(("psf", text + alone * (len(fit.psfs) > 1)))
    rows += [("flag", f"{flag}: {_ADVICE[flag]}" if flag in _ADVICE else flag) for flag in fit.flags]
    return "\n".join(f"{name:<16}{value}" for name, value in rows)
