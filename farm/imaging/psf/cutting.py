"""A star of a mosaic as a PSF: cut out, without its sky and its neighbours."""

import numpy as np
from scipy import ndimage

from farm.errors import InputError
from farm.inputs.images.noise_maps import pixel_scatter
from farm.inputs.images.psf import Psf, psf_of
from farm.inputs.images.stamp import Image

#: A star's side is the larger of these, unless even the brightest is too faint for it.
SIDE_ARCSEC, SIDE_FWHM, _LEAST_SIDE_FWHM = 4.0, 26, 12
#: The sum of a cut is off by about this many times its side in pixel noise, which may be this share of it.
_SUM_NOISE, _SUM_ACCURACY = 3.0, 0.03
#: The sky is measured beyond the cut, out to this many times its side.
_SKY_REACH = 1.5
_NEIGHBOUR_SIGMA = 4.0


def star_side(pixel_scale_arcsec: float, fwhm_pixels: float, flux_over_noise: float) -> int:
    """The odd side in pixels of a field's cuts, given its brightest star's flux over one pixel's noise."""
    wanted = max(SIDE_ARCSEC / pixel_scale_arcsec, SIDE_FWHM * fwhm_pixels)
    affordable = max(_SUM_ACCURACY * flux_over_noise / _SUM_NOISE, _LEAST_SIDE_FWHM * fwhm_pixels)
    return int(min(wanted, affordable, 301)) | 1


def half_turned(image: np.ndarray, centre: tuple[float, float]) -> np.ndarray:
    """The image after half a turn about (x, y); NaN where that is not known."""
    offset = [2 * place - (length - 1) for place, length in zip(centre[::-1], image.shape, strict=True)]
    turned = image[::-1, ::-1]
    known = ndimage.shift(np.isfinite(turned).astype(float), offset, order=1) > 0.999
    return np.where(known, ndimage.shift(np.nan_to_num(turned), offset, mode="nearest"), np.nan)


def cut_star(image: Image, x: float, y: float, side: int, fwhm_pixels: float) -> tuple[Psf | None, float]:
    """The PSF and the flux of the star whose core is at (x, y), or None if too little of it is left.

    Diffraction patterns are symmetric under half a turn. So a neighbour is whatever outshines the light
    opposite it, and that light takes its place.
    """
    wide = int(_SKY_REACH * side) | 1
    stamp = image.cut(x, y, wide)
    start = np.floor([y + 0.5, x + 0.5]).astype(int) - wide // 2
    before = np.maximum(stamp.corner[::-1] - start, 0)
    pads = list(zip(before, np.maximum(wide - before - stamp.image.shape, 0), strict=True))
    light, variance = (np.pad(plane, pads, constant_values=np.nan) for plane in (stamp.image, stamp.variance))
    light[np.isnan(variance)] = np.nan
    centre = stamp.position[0] + before[1], stamp.position[1] + before[0]
    rows, columns = np.indices(light.shape)
    radii = np.hypot(columns - centre[0], rows - centre[1])
    outer = (radii > side / 2) & np.isfinite(light)
    if outer.sum() < 100:
        return None, np.nan
    noise = pixel_scatter(light, outer)
    light -= np.median(light[outer])

    sigma = max(fwhm_pixels / 2.355, 1.5)
    smooth = ndimage.gaussian_filter(np.nan_to_num(light), sigma)
    low, middle = np.percentile(smooth[outer], [15.87, 50])
    # Speckles are not quite symmetric, so the light round the same ring counts as the star's own too.
    rings = radii.astype(int)
    around = ndimage.median(smooth, rings, np.arange(rings.max() + 1))[rings]
    opposite = np.fmax(half_turned(smooth, centre), 1.5 * around).clip(0)
    outshining = (smooth - 2 * opposite > _NEIGHBOUR_SIGMA * (middle - low)) & (radii > 3 * fwhm_pixels)
    outline = ndimage.binary_propagation(outshining, mask=smooth - 1.5 * opposite > 1.5 * (middle - low))
    neighbours = ndimage.binary_dilation(outline, iterations=round(sigma)) & (radii > 2 * fwhm_pixels)
    light[neighbours] = np.nan
    sky = light[outer & ~neighbours]
    light -= np.mean(sky[np.abs(sky) < 4 * noise + 4 * (middle - low)]) if sky.size else 0

    inner = (slice((wide - side) // 2, (wide + side) // 2),) * 2
    filled = np.where(np.isnan(light), np.nan_to_num(half_turned(light, centre)), light)[inner]
    if stamp.relative or np.isnan(variance).all():
        variance = np.full(light.shape, noise**2)
    variance = np.nan_to_num(variance[inner], nan=noise**2)
    try:
        psf = psf_of(
            filled, variance, image.pixel_scale_arcsec, f"the star at pixel ({x + 1:.1f}, {y + 1:.1f})"
        )
    except InputError:
        return None, np.nan
    return psf, float(filled.sum())
