"""What one band's flux, magnitude, limit or corrected posterior says about the model's brightness."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import log_ndtr

from farm.inputs.tables.bands import Measurement
from farm.inputs.tables.photometry import LIMIT_ERROR_MAG
from farm.jit import FAST, kernel
from farm.sed.bands import AB_MAG_OF_NJY
from farm.sed.settings import SedSettings

if TYPE_CHECKING:
    from farm.magnitude_posterior import MagnitudePosterior

#: A small change of magnitude over the share by which the flux changes.
MAG_PER_SHARE = 2.5 / math.log(10)
#: The noise at a 3σ limit. No limit is softer, whatever error stands in for its own.
SOFTEST_LIMIT_MAG = MAG_PER_SHARE / 3
#: With less signal over noise than this in all fluxes together, no light at all is too likely to neglect.
SURE_SIGNAL = 6.0

_POINTS = 2001
_SIGMAS = np.linspace(-25, 25, _POINTS)


@dataclass(frozen=True)
class Curve:
    """ln L, with a peak of 0, on evenly spaced magnitudes. Beyond them it carries straight on.

    `mag` and `err` are a Gaussian of about the same shape, which only guides the sampler.
    A limit has an infinite `err`.
    """

    grid: np.ndarray
    ln_likelihood: np.ndarray
    mag: float
    err: float


@dataclass(frozen=True)
class Flux:
    """A flux density in nJy, of either sign, with normal errors below and above it."""

    value: float
    err_lo: float
    err_hi: float


Band = Curve | Flux


def band_likelihood(band: Measurement, settings: SedSettings) -> Band:
    """How a measurement enters the fit, with the models' own error added to it."""
    floor = settings.error_floor_mag
    if (posterior := getattr(band, "posterior", None)) is not None:
        return posterior_band(posterior, floor)
    fallback = LIMIT_ERROR_MAG if band.is_limit else settings.default_err_mag
    per_mag = abs(band.value) / MAG_PER_SHARE if band.is_flux else 1.0
    low, high = (
        math.hypot(e if e > 0 else fallback * per_mag, floor * per_mag) for e in (band.err_lo, band.err_hi)
    )
    if band.is_limit and settings.limits == "censored":
        limit = AB_MAG_OF_NJY - 2.5 * math.log10(band.value) if band.is_flux else band.value
        return censored_band(limit, low / per_mag)
    return Flux(band.value, low, high) if band.is_flux else measured_band(band.value, low, high)


def measured_band(mag: float, err_lo: float, err_hi: float) -> Curve:
    """A normal error in magnitude, with `err_lo` on the bright side and `err_hi` on the faint."""
    err = (err_lo + err_hi) / 2
    offsets = _SIGMAS * err
    return Curve(mag + offsets, -0.5 * (offsets / np.where(offsets < 0, err_lo, err_hi)) ** 2, mag, err)


def censored_band(limit: float, err: float) -> Curve:
    """The chance that the host is measured fainter than the magnitude `limit`."""
    return Curve(limit + _SIGMAS * min(err, SOFTEST_LIMIT_MAG), log_ndtr(_SIGMAS), limit, math.inf)


def posterior_band(posterior: "MagnitudePosterior", blur_mag: float = 0.0) -> Curve:
    """A corrected magnitude's whole posterior, which under its flat prior is a likelihood."""
    from scipy.ndimage import gaussian_filter1d

    low, mag, high = posterior.quantiles()
    err = math.hypot((high - low) / 2, blur_mag)
    margin = 1 + 5 * blur_mag
    grid, step = np.linspace(posterior.grid[0] - margin, posterior.grid[-1] + margin, _POINTS, retstep=True)
    likelihood = gaussian_filter1d(posterior.likelihood(grid), max(blur_mag / step, 0.1), truncate=7)
    # Where the mocks give exactly zero, a faint tail still shows the sampler the way back.
    tail = -25 - 0.5 * ((grid - mag) / err) ** 2
    with np.errstate(divide="ignore"):
        ln_likelihood = np.logaddexp(np.log(likelihood / likelihood.max()), tail)
    return Curve(grid, ln_likelihood, float(mag), math.inf if posterior.is_limit else err)


class Likelihood:
    """ln L of all of an object's bands, for rows of model magnitudes.

    Attributes:
        mags: With `precision`, in mag⁻², a Gaussian for each band that guides the sampler.
    """

    def __init__(self, bands: Sequence[Band]):
        self._curves = np.zeros((len(bands), _POINTS))
        # For a curve, its first magnitude and its points per magnitude; for a flux, its value and errors.
        self._terms = np.zeros((len(bands), 3))
        self._is_flux = np.array([isinstance(band, Flux) for band in bands])
        self.mags, self.precision = np.zeros((2, len(bands)))
        for place, band in enumerate(bands):
            if isinstance(band, Curve):
                self._curves[place] = band.ln_likelihood
                self._terms[place, :2] = band.grid[0], (_POINTS - 1) / (band.grid[-1] - band.grid[0])
                self.mags[place], self.precision[place] = band.mag, band.err**-2
                continue
            self._terms[place] = band.value, band.err_lo, band.err_hi
            if band.value > band.err_lo:
                self.mags[place] = AB_MAG_OF_NJY - 2.5 * math.log10(band.value)
                self.precision[place] = (band.value / band.err_lo / MAG_PER_SHARE) ** 2
        if self.precision[self._is_flux].sum() * MAG_PER_SHARE**2 < SURE_SIGNAL**2:
            self.precision[self._is_flux] = 0

    def __call__(self, mags_of_one_msun: np.ndarray, log_mass: np.ndarray) -> np.ndarray:
        total = np.zeros(len(log_mass))
        _sum_bands(mags_of_one_msun, log_mass, self._is_flux, self._terms, self._curves, AB_MAG_OF_NJY, total)
        return total


@kernel(fastmath=FAST)
def _sum_bands(
    mags: np.ndarray,
    log_mass: np.ndarray,
    is_flux: np.ndarray,
    terms: np.ndarray,
    curves: np.ndarray,
    zeropoint: float,
    total: np.ndarray,
) -> None:
    for row in range(len(total)):
        for band in range(len(curves)):
            mag = mags[row, band] - 2.5 * log_mass[row]
            if is_flux[band]:
                excess = math.exp((zeropoint - mag) / MAG_PER_SHARE) - terms[band, 0]
                total[row] -= 0.5 * (excess / terms[band, 1 if excess < 0 else 2]) ** 2
            else:
                position = (mag - terms[band, 0]) * terms[band, 1]
                i = min(max(int(position), 0), curves.shape[1] - 2)
                total[row] += curves[band, i] + (position - i) * (curves[band, i + 1] - curves[band, i])
