"""Fit a quasar and its host in a real image, as the campaigns fit their mocks."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Literal

import numpy as np

from farm.errors import InputError
from farm.imaging.observed.band import Band, load_band
from farm.imaging.observed.joint import measure_jointly
from farm.imaging.observed.joint_result import JointHostFit, band_labels, gather
from farm.imaging.observed.measure import measure
from farm.imaging.observed.result import HostFit, describe
from farm.imaging.settings import HostFitSettings
from farm.inference.provenance import Provenance
from farm.inputs.images.planes import Source
from farm.inputs.images.stamp import require_between
from farm.settings import resolve

MAX_BANDS = 20
#: Options that are lists for one band already, and those that no two bands can share.
_LISTS = ("psf", "psf_error", "psf_weight")
_EACH_ITS_OWN = (*_LISTS, "weight", "filter", "wavelength")


def fit_host(
    image: Source | Sequence[Source | Band | Mapping[str, Any]],
    psf: Any = None,
    *,
    sersic_index: float | Literal["free"] | None = None,
    quasar: bool | None = None,
    size_range: tuple[float, float] | None = None,
    max_offset: float | None = None,
    mask_neighbours: bool = True,
    size_slope: float | Literal["free"] | None = None,
    noise_factor: float | None = None,
    min_ess: float | None = None,
    seed: int | None = None,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    name: str | None = None,
    z: float | None = None,
    **band: Any,
) -> HostFit | JointHostFit:
    """Fit a point source, a Sérsic host and the sky in a real image, or in several bands at once.

    Args:
        image: A FITS path or an array; or a list of them, or of dicts of a `Band`'s attributes, for a joint
            fit.
            Then `psf` and the options in `band` are each one for all, or a list with one for each image.
        psf: A star, a model, a cube or a list. Without any, stars are found in the image.
        sersic_index: From 0.3 to 8, or "free"; by default 1.
        quasar: False fits a galaxy alone.
        size_range: The prior on both semi-axes, arcsec.
        max_offset: The prior on both centres, arcsec.
        mask_neighbours: False neither fits nor masks them.
        size_slope: With several bands, the size goes as wavelength to this power, or "free"; by default 0.
        noise_factor: Multiplies the errors; by default measured.
        min_ess: Effective samples of the host's magnitude.
        seed: Of the sampler.
        preset: "berger" takes the PSF as exact.
        overrides: Any of `HostFitSettings` by its dotted key, as `--set` gives them.
        name: The object's, for figures and tables.
        z: Its redshift, which `farm.fit_sed` needs of the result.
        band: The other attributes of a `Band`, such as `error`, `weight`, `radec`, `stars` and `zeropoint`.
    """
    keywords = {
        "preset": preset,
        "sersic_index": sersic_index,
        "quasar": quasar,
        "priors.semi_axis_arcsec": size_range,
        "priors.max_offset_arcsec": max_offset,
        "neighbours": None if mask_neighbours else "keep",
        "size_slope": size_slope,
        "noise_factor": noise_factor,
        "min_ess": min_ess,
        "seed": seed,
    }
    settings = resolve(HostFitSettings, keywords, overrides)
    require_between("--z", z, 0.01, 20)
    given = bands_of(image, {"psf": psf, **band})
    several = len(given) > 1
    if not several and settings.size_slope:
        raise InputError("--size-slope needs several bands")
    if several and settings.sampler == "paper":
        raise InputError("the paper's sampler fits one band; leave out sampler for several")
    loaded = [load_band(each, settings, settings.quasar, may_be_absent=several) for each in given]
    provenance = Provenance(settings, [record for each in given for record in each.inputs()])
    rng = np.random.default_rng(settings.seed)
    if not several:
        measurement = measure(loaded[0].observation, settings, rng, settings.options(settings.quasar))
        return describe(loaded[0], measurement, rng, name, provenance, z)
    labels = band_labels([each.filter for each in loaded])
    measurements, slopes = measure_jointly(loaded, settings, rng)
    fits = [describe(*pair, rng, name, provenance, z) for pair in zip(loaded, measurements, strict=True)]
    return gather(dict(zip(labels, fits, strict=True)), slopes, provenance)


def bands_of(images: Any, options: Mapping[str, Any]) -> list[Band]:
    """One `Band` for each image, with its share of `fit_host`'s options."""
    is_list = isinstance(images, list | tuple) and not any(isinstance(item, list | tuple) for item in images)
    if not is_list:
        return [_band({"image": images, **options})]
    if not 1 <= len(images) <= MAX_BANDS:
        raise InputError(f"give 1 to {MAX_BANDS} images")
    shared = {key: _one_each(key, value, len(images)) for key, value in options.items() if value is not None}
    bands = []
    for place, image in enumerate(images):
        own = (
            vars(image)
            if isinstance(image, Band)
            else image
            if isinstance(image, Mapping)
            else {"image": image}
        )
        own = {key: value for key, value in own.items() if value is not None}
        bands.append(_band({key: values[place] for key, values in shared.items()} | own))
    return bands


def _band(options: Mapping[str, Any]) -> Band:
    if unknown := options.keys() - {each.name for each in fields(Band)}:
        raise InputError(f"fit_host has no option {min(unknown)}")
    if "image" not in options:
        raise InputError("each band needs an image")
    return Band(**options)


def _one_each(key: str, value: Any, count: int) -> list[Any]:
    is_list = isinstance(value, list | tuple)
    is_place = key in ("xy", "radec") and np.ndim(value) == 1
    if key == "stars" or is_place or (key in _LISTS and count == 1):
        return [value] * count
    values = list(value) if is_list else [value]
    if len(values) == count or (len(values) == 1 and key not in _EACH_ITS_OWN):
        return values * (count // len(values))
    advice = '; for several stars a band, give a cube or a pattern such as "f150w_star*.fits"' * (
        key == "psf"
    )
    raise InputError(
        f"give one --{key.replace('_', '-')} for each of the {count} images, in their order{advice}"
    )
