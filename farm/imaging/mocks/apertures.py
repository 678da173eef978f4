"""Aperture photometry of a mock without its quasar (Berger et al., Appendix E)."""

import numpy as np

from farm.imaging.scene import NJY_ZEROPOINT

RADII_KPC = np.geomspace(0.05, 2, 20)
APERTURE_HALF_LIGHT_RADII = 6


def photometry(image_njy: np.ndarray, position: np.ndarray, kpc_per_pixel: float) -> tuple[float, float]:
    """The radius (kpc) with half of the light within 2 kpc, and the magnitude within six such radii.

    Either is NaN when noise makes its flux negative.
    """
    from photutils.geometry import circular_overlap_grid

    def flux_within(radius_kpc: float) -> float:
        # What `CircularAperture` calls, without the objects that cost ten times as much as the sums.
        radius = radius_kpc / kpc_per_pixel
        low = np.maximum(position - radius + 0.5, 0).astype(int)
        high = np.minimum(position + radius + 1.5, image_njy.shape[::-1]).astype(int)
        (left, bottom), (right, top) = low - 0.5 - position, high - 0.5 - position
        weights = circular_overlap_grid(left, right, bottom, top, *(high - low), radius, 1, 1)
        return float(np.sum(weights * image_njy[low[1] : high[1], low[0] : high[0]]))

    growth = np.array([0.0, *map(flux_within, RADII_KPC)])
    if not growth[-1] > 0:
        return np.nan, np.nan
    outer = int(np.argmax(growth >= growth[-1] / 2))
    pair = slice(outer - 1, outer + 1)
    r_half_kpc = float(np.interp(growth[-1] / 2, growth[pair], np.append(0, RADII_KPC)[pair]))
    flux = flux_within(APERTURE_HALF_LIGHT_RADII * r_half_kpc)
    return r_half_kpc, NJY_ZEROPOINT - 2.5 * np.log10(flux) if flux > 0 else np.nan
