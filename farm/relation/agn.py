"""How a black hole's mass sets its broad line, and the virial mass that is computed from that line.

The likelihood works with two masses in place of a line's luminosity and width:

    Eddington mass   u = m + log λ    the mass that would be so bright at its Eddington limit
    virial mass      v = m + δ        the mass that is quoted

Both are linear in log L and log FWHM, by the calibrations of `farm.spectra.physics`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from farm.spectra.physics import broad_luminosity, virial_log_mbh
from farm.spectra.settings import Agn

_CALIBRATION = Agn()
#: log of the Eddington luminosity of one solar mass, erg/s (Li §4).
LOG_EDDINGTON = 38.1
#: d log L_Hα / du, and the slopes of v with log L_Hα and log FWHM.
LUMINOSITY_SLOPE = _CALIBRATION.halpha_slope
VIRIAL_LUMINOSITY_SLOPE = _CALIBRATION.virial_luminosity_slope
VIRIAL_WIDTH_SLOPE = _CALIBRATION.virial_fwhm_slope
_LUMINOSITY_AT_ZERO = math.log10(broad_luminosity(0.0, 1.0, _CALIBRATION))
_VIRIAL_AT_ZERO = float(virial_log_mbh(1.0, 1.0, _CALIBRATION))


class Activity(NamedTuple):
    """The nuisance parameters, in dex: the σ of δ, and the mean and σ of log λ."""

    virial_scatter: float
    eddington_mean: float
    eddington_scatter: float


def log_luminosity(eddington_mass: ArrayLike) -> np.ndarray:
    """log of the broad Hα luminosity, erg/s."""
    return _LUMINOSITY_AT_ZERO + LUMINOSITY_SLOPE * np.asarray(eddington_mass)


def eddington_mass(log_luminosity: ArrayLike) -> np.ndarray:
    """u, from log of the broad Hα luminosity in erg/s."""
    return (np.asarray(log_luminosity) - _LUMINOSITY_AT_ZERO) / LUMINOSITY_SLOPE


def virial_mass(log_luminosity: ArrayLike, log_fwhm: ArrayLike) -> np.ndarray:
    """v, from the logs of the luminosity in erg/s and of the width in km/s."""
    from_luminosity = VIRIAL_LUMINOSITY_SLOPE * np.asarray(log_luminosity)
    return _VIRIAL_AT_ZERO + from_luminosity + VIRIAL_WIDTH_SLOPE * np.asarray(log_fwhm)


def log_fwhm(virial: ArrayLike, log_luminosity: ArrayLike) -> np.ndarray:
    """log of the width in km/s at which a line of this luminosity gives this virial mass."""
    return (np.asarray(virial) - virial_mass(log_luminosity, 0.0)) / VIRIAL_WIDTH_SLOPE


def line_covariance(luminosity_error: np.ndarray, width_error: np.ndarray) -> np.ndarray:
    """Rows of var u, var v and cov(u, v), for independent errors of log L and log FWHM in dex."""
    in_u = luminosity_error / LUMINOSITY_SLOPE
    in_v = VIRIAL_LUMINOSITY_SLOPE * luminosity_error
    return np.stack([in_u**2, in_v**2 + (VIRIAL_WIDTH_SLOPE * width_error) ** 2, in_u * in_v], axis=-1)
