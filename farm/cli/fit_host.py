"""`farm fit-host`."""

from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli.output import Json, Overrides, Preset, call_twin, changes, option, show
from farm.errors import InputError

if TYPE_CHECKING:
    from farm.imaging.observed.band import Band

app = typer.Typer()

_FITS, _FIGURES = (".fits", ".fit"), (".png", ".pdf", ".svg")


@app.command("fit-host")
def fit_host(
    image: Annotated[
        list[str],
        typer.Argument(
            metavar="IMAGE...",
            help="A FITS image or mosaic, or FILE[EXTENSION]; several bands are fitted at once.",
        ),
    ],
    psf: Annotated[
        list[str] | None,
        option("FILE", "A star, a model or a cube; repeat it. Default: the image's own stars."),
    ] = None,
    stars: Annotated[
        list[str] | None, option("X,Y|TABLE", "A star's pixel, or a table with x, y or ra, dec; repeat it.")
    ] = None,
    error: Annotated[
        list[str] | None, option("FILE|σ", "Each pixel's σ. Default: the ERR extension.")
    ] = None,
    variance: Annotated[
        list[str] | None, option("FILE|σ²", "Each pixel's σ². Default: the VAR extension.")
    ] = None,
    weight: Annotated[
        list[str] | None, option("FILE", "Weights, which are scaled to the sky. Default: WHT.")
    ] = None,
    gain: Annotated[
        list[float] | None, option("G", "Electrons a unit, to add shot noise. Default: fitted.")
    ] = None,
    mask: Annotated[list[str] | None, option("FILE", "Non-zero pixels are left out.")] = None,
    zeropoint: Annotated[list[float] | None, option("ZP", "AB zero point. Default: from the header.")] = None,
    pixel_scale: Annotated[list[float] | None, option("ARCSEC", "Default: from the header.")] = None,
    psf_oversampling: Annotated[
        list[float] | None, option("N", "PSF samples across an image pixel. Default: from its header, or 1.")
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
    size_slope: Annotated[
        str | None, option("S|free", "The size goes as wavelength to this power. Default: 0.")
    ] = None,
    wavelength: Annotated[
        list[float] | None, option("µm", "For --size-slope. Default: the filter's.")
    ] = None,
    photometry: Annotated[Path | None, option("FILE", "Write the table for farm fit-sed; needs --z.")] = None,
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
    z: Annotated[float | None, option("Z", "The redshift.", "--z")] = None,
    filter: Annotated[list[str] | None, option("NAME", "The filter. Default: from the header.")] = None,
    exposure: Annotated[
        list[float] | None, option("SECONDS", "The entry's. Default: from the header.")
    ] = None,
    preset: Preset = None,
    assignments: Overrides = None,
    as_json: Json = False,
) -> None:
    """Fit a quasar and its host galaxy in a real image, or in several bands at once.

    With several images, give each option that describes an image once for all, or once for each in order.
    """
    options = dict(locals())
    if target is not None and z is None:
        raise InputError("the [[targets]] entry needs both --target NAME and --z")
    if photometry and z is None:
        raise InputError("--photometry needs --z")

    from farm.imaging.observed import export
    from farm.imaging.observed.band import Band
    from farm.imaging.observed.fit_host import bands_of, fit_host
    from farm.imaging.observed.result import HostFit
    from farm.inputs.images.stamp import read_header

    options |= {key: options[key] and [*map(_number_or_text, options[key])] for key in ("error", "variance")}
    options |= {
        key: _number_or_text(options[key] and options[key].lower()) for key in ("sersic_index", "size_slope")
    }
    bands = bands_of(image, {each.name: options[each.name] for each in fields(Band) if each.name != "image"})
    exposures: list[float | None] = [*exposure] if exposure else [None]
    exposures *= len(bands) if len(exposures) == 1 else 1
    if len(exposures) != len(bands):
        raise InputError(f"give one --exposure for each of the {len(bands)} images")
    images = [
        [path] if len(bands) == 1 else _numbered(path, len(bands)) for path in (model, residual) if path
    ]
    _check_outputs(bands, [chain, photometry], [path for paths in images for path in paths], [figure, corner])
    if target is not None and z is not None:
        for band, seconds in zip(bands, exposures, strict=True):
            export.describe_target(read_header(band.image), not no_quasar, target, z, band.filter, seconds)
    renamed = {"quasar": False if no_quasar else None, "mask_neighbours": not keep_neighbours}
    renamed_too = {"image": bands, "psf": None, "overrides": changes(assignments), "name": name or target}
    fit = call_twin(fit_host, options | renamed | renamed_too)
    each_band = [fit] if isinstance(fit, HostFit) else list(fit.bands.values())

    summary, text = fit.summary(), str(fit)
    if target is not None and z is not None:
        pairs = zip(each_band, exposures, strict=True)
        summary["targets_entry"] = "\n".join(
            export.targets_entry(one, target, z, one.filter, s) for one, s in pairs
        )
        # As comments, so that the whole output can be appended to a job file.
        text = "".join(f"# {line}\n" for line in text.splitlines()) + summary["targets_entry"]
    writers = [
        write for path, write in ((model, export.write_model), (residual, export.write_residual)) if path
    ]
    for write, paths in zip(writers, images, strict=True):
        for one, path in zip(each_band, paths, strict=True):
            write(one, path)
    if chain:
        export.write_chain(fit, chain)
    if figure or corner:
        from farm.figures import save_figure
        from farm.imaging.observed.figures import corner_figure, fit_figure

        for drawn, draw in ((figure, fit_figure), (corner, corner_figure)):
            if drawn:
                save_figure(draw(fit), drawn.expanduser())
    if photometry:
        export.write_photometry(fit.photometry(), photometry)
    show(summary, as_json, text)


def _numbered(path: Path, count: int) -> list[Path]:
    return [path.with_stem(f"{path.stem}_{number}") for number in range(1, count + 1)]


def _number_or_text(word: str | None) -> float | str | None:
    try:
        return word and float(word)
    except ValueError:
        return word


def _check_outputs(
    bands: "list[Band]", tables: list[Path | None], images: list[Path], figures: list[Path | None]
) -> None:
    from farm.inputs.tables.writer import check_output_path, check_table_path

    files = [file for band in bands for file in band.files()]
    paths = [check_table_path(path, files) for path in tables if path]
    for group, suffixes in ((images, _FITS), (figures, _FIGURES)):
        paths += [check_output_path(path, suffixes, files) for path in group if path]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("two outputs have the same name; give each its own")
