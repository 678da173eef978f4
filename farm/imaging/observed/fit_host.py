"""Fit a quasar and its host in a real image, with the campaigns' own model and sampler."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Literal

import numpy as np

from farm.errors import InputError
from farm.imaging.fit import fit_point_source, fit_scene
from farm.imaging.observed import locate
from farm.imaging.observed.neighbours import find_neighbours
from farm.imaging.observed.noise import SkyNoise, measure_noise
from farm.imaging.observed.result import HostFit, summarise
from farm.imaging.scene import FitOptions, SampledPsf, Scene, SceneFit
from farm.imaging.settings import HostFitSettings
from farm.inference.posterior import Posterior
from farm.inference.provenance import Provenance
from farm.inputs.images.planes import Source, recorded
from farm.inputs.images.psf import Psf, read_psf
from farm.inputs.images.stamp import Stamp, read_stamp
from farm.settings import resolve

MAX_PSFS = 100
#: Finer PSFs are binned to this; it resolves F070W on NIRCam's long-wave pixels.
_MAX_OVERSAMPLING = 6
#: For an image with no PSF. An odd number would end the band on a peak of the pixel's response.
_UNBLURRED_OVERSAMPLING = 8
#: The most fits that are made while the neighbours' mask and the noise settle.
_ROUNDS = 3
#: A PSF's sky this far below zero, as a share of its light, puts a host out by tenths of a magnitude.
_LEAST_PEDESTAL = -0.2


def fit_host(
    image: Source,
    psf: Source | Sequence[Source],
    *,
    error: Source | None = None,
    weight: Source | None = None,
    mask: Source | None = None,
    zeropoint: float | None = None,
    pixel_scale: float | None = None,
    xy: tuple[float, float] | None = None,
    radec: tuple[float | str, float | str] | None = None,
    size: float | None = None,
    psf_oversampling: float | None = None,
    psf_effective: bool = False,
    psf_error: Source | Sequence[Source] | None = None,
    psf_weight: Source | Sequence[Source] | None = None,
    sersic_index: float | Literal["free"] | None = None,
    quasar: bool | None = None,
    size_range: tuple[float, float] | None = None,
    max_offset: float | None = None,
    mask_neighbours: bool = True,
    noise_factor: float | None = None,
    min_ess: float | None = None,
    seed: int | None = None,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> HostFit:
    """Fit a point source, a Sérsic host and the sky in a real image.

    Images, maps and PSFs are FITS paths or arrays. The keywords are the options of `farm fit-host`, with
    lengths in arcseconds, and `overrides` holds any of `HostFitSettings` by its dotted key, as `--set` does.
    """
    keywords = {
        "preset": preset,
        "sersic_index": sersic_index,
        "quasar": quasar,
        "priors.semi_axis_arcsec": size_range,
        "priors.max_offset_arcsec": max_offset,
        "neighbours": None if mask_neighbours else "keep",
        "noise_factor": noise_factor,
        "min_ess": min_ess,
        "seed": seed,
    }
    settings = resolve(HostFitSettings, keywords, overrides)
    stamp = read_stamp(
        image,
        error=error,
        weight=weight,
        mask=mask,
        zeropoint=zeropoint,
        pixel_scale_arcsec=pixel_scale,
        xy=xy,
        radec=radec,
        size_arcsec=size,
    )
    scale = stamp.pixel_scale_arcsec
    psfs = [
        read_psf(source, scale, oversampling=psf_oversampling, effective=psf_effective, error=e, weight=w)
        for source, e, w in _psf_sources(psf, psf_error, psf_weight)
    ]
    for each in psfs:
        if each.pedestal < _LEAST_PEDESTAL:
            raise InputError(
                f"{each.origin}: the PSF's sky is over-subtracted, by {-each.pedestal:.0%} of the sum of its "
                "pixels; bring its outskirts to zero, or cut a noisy star smaller"
            )
    fwhm_pixels = psfs[0].fwhm_arcsec / scale
    centre = _target(stamp, fwhm_pixels, settings.quasar, placed=xy is not None or radec is not None)
    grids, cores = zip(*(_sampled(each, scale) for each in psfs), strict=True)
    scenes = [Scene(stamp.image, stamp.variance, grid, scale, stamp.zeropoint, centre) for grid in grids]
    field = _Field(stamp, centre, fwhm_pixels, settings.neighbours == "mask", settings.noise_factor)
    options = settings.options(settings.quasar)
    fits, survey = _fit_all(scenes, options, field, np.random.default_rng(settings.seed))
    fits = list(map(_moved, fits, cores))
    result = summarise(stamp, psfs, fits, options, survey.neighbours, survey.noise, survey.factor)
    sources = {"image": image, "error": error, "weight": weight, "mask": mask, "psf": psf}
    inputs = recorded(sources | {"psf_error": psf_error, "psf_weight": psf_weight})
    return replace(result, provenance=Provenance(settings, inputs))


def _psf_sources(psf: Any, error: Any, weight: Any) -> list[tuple[Any, Any, Any]]:
    """Each PSF with its own error and weight map."""

    def listed(value: Any) -> list[Any]:
        several = isinstance(value, list | tuple) and all(
            isinstance(item, str | PathLike) or np.ndim(item) == 2 for item in value
        )
        return [] if value is None else list(value) if several else [value]

    psfs, errors, weights = map(listed, (psf, error, weight))
    if not 1 <= len(psfs) <= MAX_PSFS:
        raise InputError(f"give 1 to {MAX_PSFS} PSFs with --psf")
    if any(len(maps) not in (0, len(psfs)) for maps in (errors, weights)):
        raise InputError(f"give one --psf-error or --psf-weight for each of the {len(psfs)} PSFs, or none")
    return list(zip(psfs, errors or [None] * len(psfs), weights or [None] * len(psfs), strict=True))


def _sampled(psf: Psf, pixel_scale_arcsec: float) -> tuple[SampledPsf, tuple[float, float]]:
    """The PSF on the coarsest whole subdivision of the image's pixels that loses none of its detail.

    It is centred on a whole sample, so that one on such a grid already is not interpolated twice. The
    (x, y) of its core from there, in image pixels, comes with it.
    """
    ratio = pixel_scale_arcsec / psf.pixel_scale_arcsec
    if ratio >= 1 and psf.image.max() > 0.999:  # one bright sample stands for no blur but the pixels' own
        return SampledPsf(np.ones((1, 1)), _UNBLURRED_OVERSAMPLING), (0.0, 0.0)
    oversampling = min(max(math.ceil(ratio - 0.05), 1), _MAX_OVERSAMPLING)
    x, y = psf.centre
    fine = replace(psf, centre=(round(x), round(y))).resampled(pixel_scale_arcsec / oversampling)
    core = ((x - round(x)) / ratio, (y - round(y)) / ratio)
    return SampledPsf(fine.image, oversampling, fine.variance), core


def _moved(fit: SceneFit, core: tuple[float, float]) -> SceneFit:
    """The fit with its positions referred to the PSF's core."""
    shifts = {"_x": core[0], "_y": core[1]}

    def shifted(values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value + shifts.get(name[-2:], 0) for name, value in values.items()}

    return replace(fit, posterior=Posterior(shifted(fit.samples)), best=shifted(fit.best))


def _target(stamp: Stamp, fwhm_pixels: float, quasar: bool, placed: bool) -> tuple[float, float]:
    locate.require_core(stamp, stamp.position, fwhm_pixels, reach=1)
    found = locate.find_target(stamp, fwhm_pixels, search_widely=not placed, quasar=quasar)
    if found is None and quasar:
        x, y = stamp.in_image(*stamp.position)
        raise InputError(
            f"{stamp.label}: no peak of {locate.SIGNIFICANCE:g}σ lies near pixel ({x:.1f}, {y:.1f}); "
            "say where the quasar is with --xy or --radec, and check the error map"
        )
    if found is not None:
        locate.require_core(stamp, found, fwhm_pixels, reach=fwhm_pixels + 2)
    return found or stamp.position


@dataclass(frozen=True)
class _Survey:
    """What lies round the target: other sources, and noise."""

    neighbours: np.ndarray
    noise: SkyNoise
    factor: float

    def applied_to(self, scene: Scene) -> Scene:
        return replace(scene, variance=np.where(self.neighbours, np.nan, scene.variance * self.factor**2))

    def agrees_with(self, other: "_Survey") -> bool:
        changed = np.count_nonzero(self.neighbours != other.neighbours)
        return abs(self.factor / other.factor - 1) < 0.02 and changed <= 0.1 * self.neighbours.sum()


@dataclass(frozen=True)
class _Field:
    """Surveys a stamp, given a model of its target."""

    stamp: Stamp
    centre: tuple[float, float]
    fwhm_pixels: float
    mask_neighbours: bool
    noise_factor: float | None

    def survey(self, target: np.ndarray, sky: float, host_is_modelled: bool = True) -> _Survey:
        stamp = self.stamp
        residual = stamp.image - target - sky
        neighbours = np.zeros(residual.shape, dtype=bool)
        if self.mask_neighbours:
            core = locate.distances(residual.shape, self.centre) <= locate.near_pixels(stamp)
            variance = stamp.variance * (self.noise_factor or 1) ** 2
            neighbours = find_neighbours(residual, variance, target, core, self.fwhm_pixels)
        noise = SkyNoise(np.nan, np.nan)
        if host_is_modelled:
            variance = np.where(neighbours, np.nan, stamp.variance)
            noise = measure_noise(residual, variance, target, stamp.pixel_scale_arcsec)
        return _Survey(neighbours, noise, self.noise_factor or noise.factor)


def _fit_all(
    scenes: list[Scene], options: FitOptions, field: _Field, rng: np.random.Generator
) -> tuple[list[SceneFit], _Survey]:
    """Settle the mask and the noise with the PSF that suits best, then fit with each of the others."""
    first, sky = 0, float(np.nanmedian(field.stamp.image))
    target = np.zeros(field.stamp.image.shape)
    if options.quasar:
        points = [fit_point_source(scene, sky=True) for scene in scenes]
        first = int(np.argmin([point.chi2 for point in points]))
        target = points[first].image
        scenes = [replace(scene, centre=(points[first].x, points[first].y)) for scene in scenes]
    survey = field.survey(target, sky, host_is_modelled=False)
    for rounds_left in reversed(range(_ROUNDS)):
        fit = fit_scene(survey.applied_to(scenes[first]), options, rng)
        again = field.survey(fit.quasar_image + fit.host_image, fit.sky_level)
        if not rounds_left or again.agrees_with(survey):
            survey = replace(survey, noise=again.noise)
            break
        survey = again
    return [
        fit if number == first else fit_scene(survey.applied_to(scene), options, rng)
        for number, scene in enumerate(scenes)
    ], survey
