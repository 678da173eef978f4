"""What one band's measurement, limit or corrected posterior says about its true magnitude."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

from farm.jit import FAST, kernel
from farm.magnitude_posterior import MagnitudePosterior

#: The noise at a 3σ limit. No limit is softer, whatever error stands in for its own.
SOFTEST_LIMIT_MAG = 2.5 / math.log(10) / 3

_POINTS = 2001
_SIGMAS = np.linspace(-25, 25, _POINTS)


@dataclass(frozen=True)
class Band:
    """ln L, with a peak of 0, on evenly spaced magnitudes. Beyond them it carries straight on.

    `mag` and `err` are a Gaussian of about the same shape, which only guides the sampler.
    A limit has an infinite `err`.
    """

    filter: str
    grid: np.ndarray
    ln_likelihood: np.ndarray
    mag: float
    err: float


def measured_band(filter_name: str, mag: float, err_lo: float, err_hi: float) -> Band:
    """A normal error in magnitude, with `err_lo` on the bright side and `err_hi` on the faint."""
    err = (err_lo + err_hi) / 2
    offsets = _SIGMAS * err
    return Band(
        filter_name, mag + offsets, -0.5 * (offsets / np.where(offsets < 0, err_lo, err_hi)) ** 2, mag, err
    )


def censored_band(filter_name: str, limit: float, err: float) -> Band:
    """The chance that the host is measured fainter than `limit`."""
    return Band(
        filter_name, limit + _SIGMAS * min(err, SOFTEST_LIMIT_MAG), log_ndtr(_SIGMAS), limit, math.inf
    )


def posterior_band(filter_name: str, posterior: MagnitudePosterior) -> Band:
    """A corrected magnitude's whole posterior, which under its flat prior is a likelihood."""
    low, mag, high = posterior.quantiles()
    err = (high - low) / 2
    grid = np.linspace(posterior.grid[0] - 1, posterior.grid[-1] + 1, _POINTS)
    # Where the mocks give exactly zero, a faint tail still shows the sampler the way back.
    tail = -25 - 0.5 * ((grid - mag) / err) ** 2
    with np.errstate(divide="ignore"):
        ln_likelihood = np.logaddexp(np.log(posterior.likelihood(grid)), tail)
    return Band(filter_name, grid, ln_likelihood, float(mag), math.inf if posterior.is_limit else float(err))


class Likelihood:
    """ln L of all of an object's bands, for rows of model magnitudes."""

    def __init__(self, bands: Sequence[Band]):
        self._start = np.array([band.grid[0] for band in bands])
        self._per_mag = np.array([(_POINTS - 1) / (band.grid[-1] - band.grid[0]) for band in bands])
        self._curves = np.array([band.ln_likelihood for band in bands])

    def __call__(self, mags_of_one_msun: np.ndarray, log_mass: np.ndarray) -> np.ndarray:
        total = np.empty(len(log_mass))
        _sum_curves(mags_of_one_msun, log_mass, self._start, self._per_mag, self._curves, total)
        return total


@kernel(fastmath=FAST)
def _sum_curves(
    mags: np.ndarray,
    log_mass: np.ndarray,
    start: np.ndarray,
    per_mag: np.ndarray,
    curves: np.ndarray,
    total: np.ndarray,
) -> None:
    for row in range(len(total)):
        total[row] = 0.0
        for band in range(len(curves)):
            position = (mags[row, band] - 2.5 * log_mass[row] - start[band]) * per_mag[band]
            i = min(max(int(position), 0), curves.shape[1] - 2)
            total[row] += curves[band, i] + (position - i) * (curves[band, i + 1] - curves[band, i])
