"""Masking the other sources in a real stamp."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from farm.imaging.observed.locate import smoothed

#: In the smoothed image's own noise: the outline of a source, and the peak that it has to reach.
OUTLINE_SIGMA, PEAK_SIGMA = 2.0, 5.0
#: Higher outlines part a neighbour from a host that it touches.
_LEVELS = (1, 3, 9, 27, 81)


def find_neighbours(
    residual: np.ndarray, variance: np.ndarray, target: np.ndarray, core: np.ndarray, fwhm_pixels: float
) -> np.ndarray:
    """The pixels of sources in `residual` that outshine the `target`'s model and do not touch its `core`.

    Since they have to outshine the model, neither a clump within the host nor a poorly subtracted
    diffraction spike is taken for one. `variance` is NaN where pixels are masked already.
    """
    good = np.isfinite(variance)
    sigma = max(fwhm_pixels / 2.355, 1.5)
    error = np.sqrt(variance)
    excess, own = (smoothed(image / error, good, sigma) for image in (residual, target))
    # Measured, since correlated noise survives smoothing; but never less than white noise leaves.
    sample = excess[good]
    low, middle = np.percentile(sample, [15.87, 50])  # sources only spoil the upper side
    noise = max(middle - low, 1 / np.sqrt(4 * np.pi * sigma**2))
    significance = (excess - middle - np.abs(own)) / noise
    mask = np.zeros(residual.shape, dtype=bool)
    for level in _LEVELS:
        for box, inside in _sources(significance / level):
            if not core[box][inside].any():
                _add_with_margin(mask, box, inside, sigma)
    return mask & good & ~core


def _sources(significance: np.ndarray) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    if np.count_nonzero(significance > PEAK_SIGMA) == 0:
        return
    from photutils.segmentation import detect_sources

    segments = detect_sources(significance, OUTLINE_SIGMA, 1)
    for label, box in zip(segments.labels, segments.slices, strict=True):
        inside = segments.data[box] == label
        if significance[box][inside].max() > PEAK_SIGMA:
            yield box, inside


def _add_with_margin(mask: np.ndarray, box: tuple[slice, slice], inside: np.ndarray, sigma: float) -> None:
    """A source's faint outskirts reach further the larger it is."""
    margin = sigma + 0.3 * np.sqrt(inside.sum() / np.pi)
    pads = [
        (min(int(margin), part.start), min(int(margin), length - part.stop))
        for part, length in zip(box, mask.shape, strict=True)
    ]
    wider = tuple(slice(part.start - pad[0], part.stop + pad[1]) for part, pad in zip(box, pads, strict=True))
    mask[wider] |= ndimage.distance_transform_edt(~np.pad(inside, pads)) <= margin
