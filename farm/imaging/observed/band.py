"""One real image with its PSFs or stars: what users give, and what is read from it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from farm.errors import InputError
from farm.imaging.filters import NIRCAM_FILTERS
from farm.imaging.fit import fit_point_source
from farm.imaging.observed import locate
from farm.imaging.observed.observation import Observation
from farm.imaging.psf.combine import FieldPsf, combine
from farm.imaging.psf.error import PlacedPsf
from farm.imaging.psf.stars import Star, find_stars
from farm.imaging.psf.width import core_fwhm
from farm.imaging.settings import HostSettings
from farm.inference.provenance import Input
from farm.inputs.images.planes import Source, matching, recorded, split_extension
from farm.inputs.images.positions import read_positions
from farm.inputs.images.psf import MAX_PSFS, Psf, read_psfs
from farm.inputs.images.stamp import Image, Place, Stamp, header_filter, open_image, require_between

#: A PSF's sky this far below zero, as a share of its light, puts a host out by tenths of a magnitude.
_LEAST_PEDESTAL = -0.2
#: No source is narrower than its PSF, so one under this share of the PSF's width shows a wrong scale.
_LEAST_WIDTH = 0.72
#: A width is measured only on a peak of this many times a pixel's noise.
_WIDTH_SIGMA = 20.0
#: Until there is a PSF, the target is looked for as if its FWHM were this many pixels.
_GUESSED_FWHM = 3.0
_MIRI_BELOW_TEN = ("F560W", "F770W")


@dataclass(frozen=True, kw_only=True, eq=False)
class Band:
    """One image and all that goes with it. Images, maps and PSFs are FITS paths, `FILE[EXTENSION]` or arrays.

    Attributes:
        image: A cut-out or a mosaic.
        psf: A star, a model, a cube, a pattern or a list of those. Without any, the image's own stars are
            used.
        stars: Their positions, as a table or as pixels counted from 1; by default they are searched for.
        error: Each pixel's σ, or one for all. Or give `variance`, or `weight`, which is scaled to the sky.
        gain: Electrons for each unit of the image, if the map lacks shot noise. By default that is fitted.
        mask: Non-zero pixels are left out.
        zeropoint: AB. It, `pixel_scale` (arcsec) and `filter` default to the header's.
        wavelength: In µm, for a size that follows it; by default the header's PHOTPLAM, or a JWST filter's.
        xy: The target's pixel, counted from 1; or `radec`, in degrees or sexagesimal; or the image's middle.
        size: The stamp's side, arcsec.
        psf_oversampling: The PSFs' samples across an image pixel; by default from their headers, or 1.
        psf_effective: The PSFs' samples hold the pixel's response already.
        psf_error: The σ of each `psf`; or `psf_weight`.
    """

    image: Source
    psf: Source | Sequence[Source] | None = None
    stars: Any = None
    error: Source | float | None = None
    variance: Source | float | None = None
    weight: Source | None = None
    gain: float | None = None
    mask: Source | None = None
    zeropoint: float | None = None
    pixel_scale: float | None = None
    filter: str | None = None
    wavelength: float | None = None
    xy: Place | None = None
    radec: Place | None = None
    size: float | None = None
    psf_oversampling: float | None = None
    psf_effective: bool = False
    psf_error: Source | Sequence[Source] | None = None
    psf_weight: Source | Sequence[Source] | None = None

    def inputs(self) -> list[Input]:
        """Its files and arrays, with the files' checksums."""
        return recorded(self._sources())

    def files(self) -> list[Path]:
        """Each file that it may read."""
        sources = [source for listed in self._sources().values() for source in listed]
        return [split_extension(source)[0] for source in sources if isinstance(source, str | PathLike)]

    def _sources(self) -> dict[str, list[Any]]:
        names = "image psf stars error variance weight mask psf_error psf_weight"
        return {name: _listed(getattr(self, name)) for name in names.split()}


@dataclass(frozen=True, eq=False)
class LoadedBand:
    """What was read for a `Band`.

    Attributes:
        observation: Ready for `measure`.
        psfs: Each star or model that went into its PSF.
        stars: If they came from the image, those that were looked at; the used ones are in the order of
            `psfs`.
        width_ratio: The target's FWHM over the PSF's, or NaN if it is too faint to say.
    """

    stamp: Stamp
    observation: Observation
    psfs: list[Psf]
    stars: list[Star]
    filter: str | None
    wavelength_um: float | None
    width_ratio: float

    def psf_without(self, place: int) -> FieldPsf:
        """The PSF of all but one of `psfs`, for fitting a host that is planted on that one."""
        return combine([*self.psfs[:place], *self.psfs[place + 1 :]], self.stamp.pixel_scale_arcsec)


def load_band(
    band: Band, settings: HostSettings, quasar: bool = True, may_be_absent: bool = False
) -> LoadedBand:
    """Cut the stamp, find the target in it, and make its PSF. One of several bands `may_be_absent`."""
    require_between("--wavelength", band.wavelength, 0.01, 1e4, "µm")
    require_between("--gain", band.gain, 1e-30, 1e30)
    if band.psf is not None and band.stars is not None:
        raise InputError("give --psf or --stars, not both")
    placed = band.xy is not None or band.radec is not None
    with open_image(
        band.image,
        error=band.error,
        variance=band.variance,
        weight=band.weight,
        mask=band.mask,
        zeropoint=band.zeropoint,
        pixel_scale_arcsec=band.pixel_scale,
        many_cuts=band.psf is None,
    ) as image:
        stamp = image.target(band.xy, band.radec, band.size)
        stars = []
        if band.psf is None:
            peak = _target(stamp, _GUESSED_FWHM, quasar, placed, may_be_absent)
            stars = _field_stars(band, image, stamp, peak or stamp.position)
    scale = stamp.pixel_scale_arcsec
    psfs = [star.psf for star in stars if star.psf] or _given_psfs(band, scale)
    psf = combine(psfs, scale, exact=not settings.psf_error)
    fwhm_pixels = PlacedPsf(replace(psf, stars=()), (81, 81), 40, 40).fwhm_pixels
    peak = _target(stamp, fwhm_pixels, quasar, placed, may_be_absent)
    centre = peak or stamp.position
    width_ratio = _width(stamp, centre) / fwhm_pixels
    if width_ratio < _LEAST_WIDTH:
        raise InputError(
            f"{psfs[0].origin} is {1 / width_ratio:.1f} times as wide as the source, so its pixel scale is "
            f"wrong: it was read as {psfs[0].pixel_scale_arcsec:.4g} arcsec. Give --psf-oversampling, or "
            "check --pixel-scale"
        )
    observation = Observation(
        stamp.image, stamp.variance, psf, scale, centre, stamp.zeropoint, stamp.relative, band.gain
    )
    if quasar and peak:  # the priors lie about the best point source, and not about its brightest pixel
        point = fit_point_source(observation.scene(psf=replace(psf.sampled, variance=None)), sky=True)
        observation = replace(observation, centre=(point.x, point.y))
    name = band.filter.strip().upper() if band.filter else header_filter(stamp.header)
    return LoadedBand(
        stamp, observation, psfs, stars, name, band.wavelength or _wavelength_um(stamp, name), width_ratio
    )


def _field_stars(band: Band, image: Image, stamp: Stamp, centre: tuple[float, float]) -> list[Star]:
    for name in ("psf_oversampling", "psf_effective", "psf_error", "psf_weight"):
        if (value := getattr(band, name)) is not None and value is not False:
            raise InputError(f"--{name.replace('_', '-')} describes a --psf, and none is given")
    stars = find_stars(
        image, stamp, centre, None if band.stars is None else read_positions(band.stars, image)
    )
    if not any(star.psf for star in stars):
        faults = "".join(f"; ({star.x + 1:.0f}, {star.y + 1:.0f}) is {star.fault}" for star in stars[:8])
        raise InputError(
            f"{stamp.label} has no usable star besides the target{faults}. Give --psf, or a wider image"
        )
    return stars


def _given_psfs(band: Band, scale: float) -> list[Psf]:
    sources, errors, weights = map(_listed, (band.psf, band.psf_error, band.psf_weight))
    if any(len(maps) not in (0, len(sources)) for maps in (errors, weights)):
        raise InputError(f"give one --psf-error or --psf-weight for each of the {len(sources)} PSFs, or none")
    psfs = []
    for place, source in enumerate(sources[: MAX_PSFS + 1]):
        psfs += read_psfs(
            source,
            scale,
            oversampling=band.psf_oversampling,
            effective=band.psf_effective,
            error=errors[place] if errors else None,
            weight=weights[place] if weights else None,
        )
    if not 1 <= len(psfs) <= MAX_PSFS:
        raise InputError(f"give 1 to {MAX_PSFS} PSFs with --psf")
    for psf in psfs:
        if psf.pedestal < _LEAST_PEDESTAL:
            raise InputError(
                f"{psf.origin}: the PSF's sky is over-subtracted, by {-psf.pedestal:.0%} of the sum of its "
                "pixels; bring its outskirts to zero, or cut a noisy star smaller"
            )
    return psfs


def _listed(value: Any) -> list[Any]:
    is_list = isinstance(value, list | tuple)
    if is_list and all(isinstance(item, str | PathLike) or np.ndim(item) >= 2 for item in value):
        return [source for item in value for source in matching(item)]
    return [] if value is None else matching(value)


def _target(
    stamp: Stamp, fwhm_pixels: float, quasar: bool, placed: bool, may_be_absent: bool
) -> tuple[float, float] | None:
    locate.require_core(stamp, stamp.position, fwhm_pixels, reach=1)
    found = locate.find_target(stamp, fwhm_pixels, search_widely=not (placed or may_be_absent), quasar=quasar)
    if found is None and quasar and not may_be_absent:
        x, y = stamp.in_image(*stamp.position)
        raise InputError(
            f"{stamp.label}: no peak of {locate.SIGNIFICANCE:g}σ lies near pixel ({x:.1f}, {y:.1f}); "
            "say where the quasar is with --xy or --radec, and check the error map"
        )
    if found is not None:
        locate.require_core(stamp, found, fwhm_pixels, reach=fwhm_pixels + 2)
    return found


def _wavelength_um(stamp: Stamp, filter: str | None) -> float | None:
    if isinstance(pivot := stamp.header.get("PHOTPLAM"), float) and pivot > 0:
        return pivot / 1e4
    digits = re.fullmatch(r"F(\d{3,4})(W2?|M|N)", filter or "")
    # JWST names its filters in hundredths of a micron, but HST names its optical ones in nanometres.
    return (
        int(digits[1]) / 100
        if digits and (filter in NIRCAM_FILTERS or filter in _MIRI_BELOW_TEN or len(digits[1]) == 4)
        else None
    )


def _width(stamp: Stamp, centre: tuple[float, float]) -> float:
    """The target's FWHM in pixels, if its core is bright and whole."""
    good = np.isfinite(stamp.variance)
    light = stamp.image - np.median(stamp.image[good])
    near = locate.distances(light.shape, centre) <= 3
    if not good[near].all() or light[near].max() < _WIDTH_SIGMA * stamp.pixel_noise:
        return np.nan
    return core_fwhm(light, centre)
