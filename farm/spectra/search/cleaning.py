"""What the search does before it fits: measure the noise, weigh the channels and mask lone spikes."""

import math

import numpy as np

from farm.spectra.search.lanes import (
    LANES,
    keep_compact,
    load,
    multiply_add,
    spread,
    store,
    total,
    where_below,
)
from farm.spectra.search.model import FLUX, GUARD, INVERSE_ERROR, QUIET, WEIGHT, Work, inlined, part

#: Noise is measured on second differences, which no smooth continuum reaches, at these distances.
#: Neighbours' correlation shows in the first alone.
LAGS = (1, 3, 4, 5)
#: With fewer differences than this, the errors are taken as given.
LEAST_DIFFERENCES = 25
#: Differences beyond 3.5σ are lines or spikes. A Gaussian keeps this share of its variance within that.
_CLIP, _KEPT_VARIANCE = 3.5**2, 0.9939
#: So that a spectrum with no noise, or a smoothed one, is not taken to be perfect.
_LEAST_SCALE, _MOST_CORRELATION = 0.5, 0.7
#: The variance of a measured correlation is the sum of these over the counts of near and far differences.
_NEAR_CHANCE, _FAR_CHANCE = 0.9, 1.8
#: No real line is Gaussian to better than this share. Smaller errors would call for another Gaussian.
PROFILE_ACCURACY = 0.01
#: A spike stands so many σ out from both of the channels `SPIKE_CHANNELS` away.
SPIKE_CHANNELS, _SPIKE_SIGMAS = 3, 3.7


@inlined
def _clipped_variance(squares: np.ndarray, weights: np.ndarray, row: int) -> tuple[float, float]:
    """The mean of a row of squares, less outliers, and how many went into it."""
    variance, count = 1e30, 0.0
    for _ in range(12):
        sums = counts = spread(0.0)
        for at in range(0, squares.shape[1], LANES):
            values = load(squares, row, at)
            sums = sums + where_below(values, _CLIP * variance, values)
            used = where_below(0.0, load(weights, row, at), 1.0)
            counts = counts + where_below(values, _CLIP * variance, used)
        count, previous = total(counts), variance
        variance = total(sums) / max(count, 1.0) / _KEPT_VARIANCE
        if variance > 0.9 * previous or variance == 0:
            break
    return variance, count


@part
def measure_noise(
    spectra: np.ndarray, which: int, weights: np.ndarray, squares: np.ndarray
) -> tuple[float, float]:
    """A spectrum's scatter over its errors, and neighbours' correlation; NaN if too little is line-free.

    `weights` bring each second difference to unit variance, and are 0 where it meets a line or a mask.
    They start `LANES` channels into the spectrum.
    """
    keep_compact()
    near, far, near_count, far_count = 0.0, 0.0, 0.0, 0.0
    for row in range(len(LAGS)):
        for at in range(0, weights.shape[1], LANES):
            middle = at + LANES
            sides = load(spectra, which, middle - LAGS[row]) + load(spectra, which, middle + LAGS[row])
            difference = multiply_add(sides, -0.5, load(spectra, which, middle)) * load(weights, row, at)
            store(squares, row, at, difference * difference)
        variance, count = _clipped_variance(squares, weights, row)
        if row == 0:
            near, near_count = variance, count
        else:
            far, far_count = far + variance * count, far_count + count
    if min(near_count, far_count) < LEAST_DIFFERENCES:
        return np.nan, np.nan
    far = max(far / far_count, 1e-12)

    # near = far (1 − 4ρ/3). A correlation that chance could have made is shrunk, to 0 at 1.4σ.
    correlation = max(0.75 * (1 - near / far), 1e-9)
    chance = _NEAR_CHANCE / near_count + _FAR_CHANCE / far_count
    correlation = min(max(correlation - 2 * chance / correlation, 0.0), _MOST_CORRELATION)
    variance = (near / (1 - 4 * correlation / 3) + 3 * far) / 4
    return max(math.sqrt(variance), _LEAST_SCALE), correlation


def unshrunk(correlation: float, weights: np.ndarray) -> float:
    """The correlation that noise needs for `measure_noise` to give this one, which it has shrunk."""
    if not 0 < correlation < _MOST_CORRELATION:
        return correlation
    chance = _NEAR_CHANCE / np.count_nonzero(weights[0]) + _FAR_CHANCE / np.count_nonzero(weights[1:])
    return (correlation + math.sqrt(correlation**2 + 8 * chance)) / 2


@part
def weigh(rows: np.ndarray, start: int, stop: int, inflation: float) -> float:
    """Set one window's weights, for errors so many times those given, and return its continuum's level."""
    keep_compact()
    sums = spread(0.0)
    for at in range(start, stop, LANES):
        sums = multiply_add(load(rows, FLUX, at), load(rows, QUIET, at), sums)
    level, deflation = total(sums), 1 / inflation
    for i in range(start, stop):
        weight = rows[INVERSE_ERROR, i] * deflation
        excess = PROFILE_ACCURACY * (rows[FLUX, i] - level) * weight
        rows[WEIGHT, i] = weight / excess if excess > 1 else weight
    return level


@part
def mask_spikes(rows: np.ndarray, work: Work, scale: float) -> None:
    """Mask sharp features away from the known lines, with their neighbours: cosmic rays, or other sources."""
    keep_compact()
    for i in range(SPIKE_CHANNELS, work.end - SPIKE_CHANNELS):
        left, right = rows[FLUX, i - SPIKE_CHANNELS], rows[FLUX, i + SPIKE_CHANNELS]
        height = max(rows[FLUX, i] - max(left, right), min(left, right) - rows[FLUX, i])
        if height * rows[GUARD, i] > _SPIKE_SIGMAS * scale:
            for near in range(i - 1, i + 2):
                rows[WEIGHT, near] = 0.0
