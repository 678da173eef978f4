"""One PSF from one star or several, with how each star differs from the rest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, interpolate, ndimage

from farm.imaging.scene import SampledPsf
from farm.inputs.images.noise_maps import pixel_scatter
from farm.inputs.images.psf import Psf

#: With this many stars, their differences calibrate the PSF's error.
MIN_CALIBRATING_STARS = 3
#: Finer PSFs are binned to this; it resolves F070W on NIRCam's long-wave pixels.
_MAX_OVERSAMPLING = 6
#: For an image with no PSF. An odd number would end the band on a peak of the pixel's response.
_UNBLURRED_OVERSAMPLING = 8
#: A star whose transform is above this share of its sum at the Nyquist frequency is undersampled.
_ALIASED = 0.004
#: Stars are matched in flux within this many FWHM.
_APERTURE_FWHM = 3.0
#: Stars differ by about this share of their light, so that bright ones count alike in the mean.
_TYPICAL_DIFFERENCE = 0.05
#: A sample this far from the stars' median, in its noise and in the median's own light, is no part of the
#: PSF.
_OUTLIER_SIGMA, _OUTLIER_SHARE = 4.0, 0.7


@dataclass(frozen=True)
class FieldPsf:
    """The PSF that a fit uses.

    Attributes:
        sampled: The stars' mean.
        core: The (x, y) of its core from the middle of its array, in image pixels.
        stars: If there are several, the mean plus each star's difference from the mean of the others,
            with the variance of that difference.
    """

    sampled: SampledPsf
    core: tuple[float, float] = (0.0, 0.0)
    stars: tuple[SampledPsf, ...] = ()


def combine(psfs: Sequence[Psf], pixel_scale_arcsec: float, exact: bool = False) -> FieldPsf:
    """Combine stars or models, for images of that pixel scale.

    An undersampled star is interpolated by cubic splines, since band-limited shifts of it ring, and a star
    that comes without its noise gets that of its outskirts. Neither is done to PSFs taken as `exact`.
    """
    ratios = [pixel_scale_arcsec / psf.pixel_scale_arcsec for psf in psfs]
    if ratios[0] >= 1 and psfs[0].image.max() > 0.999:  # one bright sample stands for no blur at all
        return FieldPsf(SampledPsf(np.ones((1, 1)), _UNBLURRED_OVERSAMPLING))
    if not exact:
        psfs = [_with_noise(psf) for psf in psfs]
    native = all(abs(ratio - 1) < 0.05 for ratio in ratios)
    splined = (
        native
        and not exact
        and min(psfs[0].image.shape) > 4
        and np.median([_nyquist_share(psf.image) for psf in psfs]) > _ALIASED
    )
    oversampling = min(max(math.ceil(max(ratios) - 0.05), 1), _MAX_OVERSAMPLING)

    def sampled(psf: Psf, side: int | None = None) -> SampledPsf:
        if splined:
            return _splined(psf, pixel_scale_arcsec, side)
        fine = psf.resampled(pixel_scale_arcsec / oversampling, side)
        return SampledPsf(fine.image, oversampling, fine.variance)

    if len(psfs) == 1:
        # Centred on a whole sample, one that is on the right grid already is not interpolated twice.
        x, y = psfs[0].centre
        core = (x - round(x)) / ratios[0], (y - round(y)) / ratios[0]
        return FieldPsf(sampled(replace(psfs[0], centre=(round(x), round(y)))), core)
    step_arcsec = pixel_scale_arcsec / (2 if splined else oversampling)
    reaches = np.array([_reach_arcsec(psf) for psf in psfs]) / step_arcsec
    # The mean reaches as far as half of the stars do.
    side = 2 * round(np.median(reaches)) + 1
    radius = _APERTURE_FWHM * np.median([psf.fwhm_arcsec for psf in psfs]) / step_arcsec
    return _stacked([sampled(psf, side) for psf in psfs], reaches, radius)


def _reach_arcsec(psf: Psf) -> float:
    """From the core to the farthest edge."""
    (x, y), (height, width) = psf.centre, psf.image.shape
    return max(x, width - 1 - x, y, height - 1 - y) * psf.pixel_scale_arcsec


def _with_noise(psf: Psf) -> Psf:
    """A model has no negative pixels, and a star that has none is too bright for its noise to matter."""
    edge = psf.image[psf.outskirts]
    if psf.variance is not None or np.count_nonzero(edge < 0) <= 0.01 * edge.size:
        return psf
    sigma = pixel_scatter(psf.image, psf.outskirts)
    return replace(psf, variance=np.full(psf.image.shape, sigma**2))


def _nyquist_share(image: np.ndarray) -> float:
    row, column = np.unravel_index(image.argmax(), image.shape)
    core = image[max(row - 7, 0) : row + 8, max(column - 7, 0) : column + 8]
    tapered = core * np.outer(*(np.hanning(length + 2)[1:-1] for length in core.shape))
    spectrum = np.abs(fft.fft2(tapered, (16, 16)))
    return float(np.sqrt(np.mean(spectrum[8] ** 2 + spectrum[:, 8] ** 2) / 2) / spectrum[0, 0])


def _splined(psf: Psf, pixel_scale_arcsec: float, side: int | None) -> SampledPsf:
    """A star as an effective PSF with two samples a pixel."""
    side = side or 4 * math.ceil(_reach_arcsec(psf) / pixel_scale_arcsec) + 1
    step = pixel_scale_arcsec / psf.pixel_scale_arcsec / 2
    start = np.array(psf.centre[::-1]) - step * (side - 1) / 2

    def interpolated(values: np.ndarray, order: int) -> np.ndarray:
        for first in start:  # down the columns, and then along the rows
            places = first + step * np.arange(side)
            inside = np.abs(places - (len(values) - 1) / 2) <= len(values) / 2
            spline = interpolate.make_interp_spline(np.arange(len(values)), values, order)
            values = spline(places.clip(0, len(values) - 1)).T * inside
        return values

    variance = None if psf.variance is None else interpolated(psf.variance, 1) * step**4
    return SampledPsf(interpolated(psf.image, 3) * step**2, 2, variance, includes_pixel=True)


def _stacked(stars: Sequence[SampledPsf], reaches: np.ndarray, aperture_radius: float) -> FieldPsf:
    """The clipped, weighted mean of stars on one grid. Lengths are in its samples."""
    offsets = np.abs(np.arange(len(stars[0].image)) - len(stars[0].image) // 2)
    images = np.array([star.image for star in stars], np.float32)
    variances = np.array(
        [0 * star.image if star.variance is None else star.variance for star in stars], np.float32
    )
    fluxes = images[:, np.hypot(offsets[:, None], offsets) <= aperture_radius].sum(axis=1)[:, None, None]
    images /= fluxes
    variances /= fluxes**2
    covered = np.maximum(offsets[:, None], offsets) <= reaches[:, None, None] + 0.5
    median = np.median(images, axis=0)
    level = ndimage.maximum_filter(np.abs(median), 2 * stars[0].oversampling + 1) + 1e-9 * median.max()
    if len(stars) >= MIN_CALIBRATING_STARS:
        noise = np.sqrt(variances + np.median(variances, axis=0) / len(stars))
        outlying = images - median > _OUTLIER_SIGMA * noise + _OUTLIER_SHARE * level
        covered &= ~ndimage.binary_dilation(outlying, np.ones((1, 3, 3), bool))
    weights = covered / (variances + (_TYPICAL_DIFFERENCE * level) ** 2)
    weights /= np.maximum(weights.sum(axis=0), 1e-30)
    mean, variance = np.sum(weights * images, axis=0), np.sum(weights**2 * variances, axis=0)
    has_noise = bool(variances.any())
    variants = []
    for image, own_variance, weight in zip(images, variances, weights, strict=True):
        # A star's distance from the mean of the others is that from the whole mean, over their weight.
        leverage = np.where((weight > 0) & (weight < 0.999), 1 / np.maximum(1 - weight, 1e-3), 0)
        noise = leverage**2 * (own_variance * (1 - 2 * weight) + variance)
        variant = mean + leverage * (image - mean)
        variants.append(
            replace(stars[0], image=variant, variance=np.maximum(noise, 0) if has_noise else None)
        )
    return FieldPsf(
        replace(stars[0], image=mean, variance=variance if has_noise else None), stars=tuple(variants)
    )
