"""Finding the target in a real stamp, and checking that enough of it is there to fit."""

import numpy as np
from scipy import ndimage

from farm.errors import InputError
from farm.imaging.observed.observation import NEAR_ARCSEC, near_pixels
from farm.inputs.images.stamp import Stamp

SIGNIFICANCE = 5.0
#: A peak this much fainter than one within `_WINGS_ARCSEC` of it is a knot in that source's wings.
_KNOT_CONTRAST, _WINGS_ARCSEC = 30.0, 1.5


def distances(shape: tuple[int, ...], centre: tuple[float, float]) -> np.ndarray:
    """Each pixel's distance from `centre`, an (x, y)."""
    return np.hypot(np.arange(shape[1]) - centre[0], np.arange(shape[0])[:, None] - centre[1])


def smoothed(values: np.ndarray, good: np.ndarray, sigma_pixels: float) -> np.ndarray:
    """A Gaussian-weighted mean of the good pixels, which is 0 where none is near."""
    weight = ndimage.gaussian_filter(good.astype(float), sigma_pixels, mode="constant")
    total = ndimage.gaussian_filter(np.where(good, values, 0), sigma_pixels, mode="constant")
    return total / np.maximum(weight, 0.3)


def find_target(
    stamp: Stamp, fwhm_pixels: float, search_widely: bool, quasar: bool
) -> tuple[float, float] | None:
    """The nearest clear peak to the stamp's position, or None.

    A wide search reaches six times as far for a quasar, which must be there, but only twice as far for a
    galaxy, which may be too faint to see.
    """
    good = np.isfinite(stamp.variance)
    sigma = max(fwhm_pixels / 2.355, 1.0)
    light = smoothed(stamp.image - np.median(stamp.image[good]), good, sigma)
    noise = stamp.pixel_noise / np.sqrt(4 * np.pi * sigma**2)
    away = distances(light.shape, stamp.position)
    further = (2, 4, 6) if quasar else (2,)
    for reach in (1, *further) if search_widely else (1,):
        peak = np.where(away <= reach * near_pixels(stamp.pixel_scale_arcsec), light, -np.inf).argmax()
        y, x = np.unravel_index(peak, light.shape)
        around = distances(light.shape, (float(x), float(y)))
        nearby = light[around <= _WINGS_ARCSEC / NEAR_ARCSEC * near_pixels(stamp.pixel_scale_arcsec)]
        knot = np.abs(nearby).max() / _KNOT_CONTRAST if search_widely else 0
        if light[y, x] >= max(SIGNIFICANCE * noise, light[around <= 3 * sigma].max(), knot):
            return float(x), float(y)
    return None


def require_core(stamp: Stamp, centre: tuple[float, float], fwhm_pixels: float, reach: float) -> None:
    """Refuse a hole as large as the PSF's core within `reach` pixels of `centre`: the peak may be in it."""
    radius = max(fwhm_pixels / 2 + 0.25, 1.0)
    half = int(radius)
    core = distances((2 * half + 1,) * 2, (half, half)) <= radius
    holes = ndimage.binary_erosion(np.isnan(stamp.variance), core)
    if holes[distances(holes.shape, centre) <= reach].any():
        x, y = stamp.in_image(*centre)
        raise InputError(
            f"{stamp.label}: the core of the source, at pixel ({x:.0f}, {y:.0f}), is fully masked (NaN, an "
            "error or weight that is not positive, or non-zero in the mask). Is it saturated, or is the mask "
            "inverted?"
        )
