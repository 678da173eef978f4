"""The width of a point source's core."""

import numpy as np
from scipy import ndimage

_SUBDIVISION = 4


def core_fwhm(image: np.ndarray, peak: tuple[float, float]) -> float:
    """In pixels, the diameter of a disc as large as the region above half the peak at (x, y)."""
    x, y = round(peak[0]), round(peak[1])
    for half in (5, 10, 20, 40):
        top, left = max(y - half, 0), max(x - half, 0)
        core = np.nan_to_num(image[top : y + half + 1, left : x + half + 1])
        fine = ndimage.zoom(core, _SUBDIVISION, mode="nearest", grid_mode=True)
        middle = tuple(_SUBDIVISION * place + _SUBDIVISION // 2 for place in (y - top, x - left))
        near = tuple(slice(max(place - _SUBDIVISION, 0), place + _SUBDIVISION) for place in middle)
        labels, _ = ndimage.label(fine >= min(fine[near].max() / 2, fine[middle]))
        fwhm = 2 * np.sqrt(np.count_nonzero(labels == labels[middle]) / np.pi) / _SUBDIVISION
        if fwhm < half:
            break
    return float(fwhm)
