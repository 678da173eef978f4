"""`farm fit-host`."""

from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.output import Json, Overrides, Preset, call_twin, changes, option, show
from farm.errors import InputError

app = typer.Typer()

_FITS, _FIGURES = (".fits", ".fit"), (".png", ".pdf", ".svg")


@app.command("fit-host")
def fit_host(
    image: Annotated[
        str, typer.Argument(metavar="IMAGE", help="A FITS image or mosaic, or FILE[EXTENSION].")
    ],
    psf: Annotated[
        list[str] | None,
        option("FILE", "A star, a model or a cube; repeat it. Default: the image's own stars."),
    ] = None,
    stars: Annotated[
        list[str] | None, option("X,Y|TABLE", "A star's pixel, or a table with x, y or ra, dec; repeat it.")
    ] = None,
    error: Annotated[str | None, option("FILE|σ", "Each pixel's σ. Default: the ERR extension.")] = None,
    variance: Annotated[str | None, option("FILE|σ²", "Each pixel's σ². Default: the VAR extension.")] = None,
    weight: Annotated[
        str | None, option("FILE", "Weights, which are scaled to the sky. Default: WHT.")
    ] = None,
    gain: Annotated[
        float | None, option("G", "Electrons a unit, to add shot noise. Default: fitted.")
    ] = None,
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
    sersic_index: Annotated[str | None, option("N|free", "From 0.3 to 8, or free. Default: 1.")] = None,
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
    keep_neighbours: Annotated[
        bool, option("", "Neither fit nor mask other sources.", "--keep-neighbours")
    ] = False,
    noise_factor: Annotated[
        float | None, option("F", "Multiply the errors by this. Default: measured in empty apertures.")
    ] = None,
    min_ess: Annotated[float | None, option("N", "Effective samples of the host. Default: 400.")] = None,
    seed: Annotated[int | None, option("N", "Of the sampler. Default: 0.")] = None,
    chain: Annotated[Path | None, option("FILE", "Write the draws (.csv, .ecsv, .fits).")] = None,
    model: Annotated[Path | None, option("FILE", "Write the best model and its parts (.fits).")] = None,
    residual: Annotated[Path | None, option("FILE", "Write the residual, errors and mask (.fits).")] = None,
    figure: Annotated[Path | None, option("FILE", "Draw data, model, residual and profile.")] = None,
    corner: Annotated[Path | None, option("FILE", "Draw the posterior (.png, .pdf, .svg).")] = None,
    name: Annotated[str | None, option("NAME", "The object's, for figures. Default: --target.")] = None,
    target: Annotated[
        str | None, option("NAME", "Print the [[targets]] entry that corrects this result; needs --z.")
    ] = None,
    z: Annotated[float | None, option("Z", "The entry's redshift.", "--z")] = None,
    filter: Annotated[str | None, option("NAME", "The filter. Default: from the header.")] = None,
    exposure: Annotated[float | None, option("SECONDS", "The entry's. Default: from the header.")] = None,
    preset: Preset = None,
    assignments: Overrides = None,
    as_json: Json = False,
) -> None:
    """Fit a quasar and its host galaxy in a real image."""
    options = dict(locals())
    if (target is None) != (z is None):
        raise InputError("the [[targets]] entry needs both --target NAME and --z")
    inputs = [
        image,
        error,
        variance,
        weight,
        mask,
        *(psf or []),
        *(stars or []),
        *(psf_error or []),
        *(psf_weight or []),
    ]
    _check_outputs(inputs, chain, [model, residual], [figure, corner])

    from farm.imaging.observed import export
    from farm.imaging.observed.band import Band
    from farm.imaging.observed.fit_host import fit_host
    from farm.inputs.images.stamp import read_header

    if target is not None and z is not None:
        export.describe_target(read_header(image), not no_quasar, target, z, filter, exposure)
    options |= {key: _number_or_text(options[key]) for key in ("error", "variance")}
    options |= {
        "sersic_index": _number_or_text(sersic_index and sersic_index.lower()),
        "quasar": False if no_quasar else None,
        "mask_neighbours": not keep_neighbours,
        "overrides": changes(assignments),
        "name": name or target,
    }
    band = {each.name: options[each.name] for each in fields(Band)}
    fit = call_twin(partial(fit_host, **band), options)
    summary, text = fit.summary(), str(fit)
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


def _number_or_text(word: str | None) -> float | str | None:
    try:
        return word and float(word)
    except ValueError:
        return word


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
