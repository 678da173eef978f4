"""The galaxies and black holes of a `broad-line` campaign: Ziparo et al. (2026), §2.1."""

import math

import numpy as np

from farm.job import Arrays, Cells
from farm.spectra import physics
from farm.spectra.noise import SOURCE_DRAWS, fill_uniform
from farm.spectra.settings import Agn, Host


def uniform_draws(cells: Cells, stream: int = 0) -> np.ndarray:
    """Three rows of numbers in (0, 1), with a column for each cell. Each `stream` has its own."""
    draws = np.empty((SOURCE_DRAWS, len(cells)))
    fill_uniform(np.array(cells.seeds) ^ np.uint64(stream), draws)
    return draws


def draw_sources(cells: Cells, host: Host, agn: Agn) -> Arrays:
    """Each cell's galaxy and, unless it is a control, its black hole."""
    draws = uniform_draws(cells)
    drawn = {
        "sfr": _log_uniform(host.sfr, draws[0]),
        "sigma_dyn_kms": physics.sigma_dyn_kms(cells.coords["log_mstar"], host),
    }
    if "log_mbh" not in cells.coords:
        return drawn
    if agn.eddington_distribution == "log-uniform":
        ratio = _log_uniform(agn.eddington_ratio, draws[1])
    else:
        normal = np.sqrt(-2 * np.log(draws[1])) * np.cos(2 * np.pi * draws[2])
        ratio = 10.0 ** (agn.log_eddington_mean + agn.log_eddington_sigma * normal)
    log_mbh = np.ascontiguousarray(cells.coords["log_mbh"])  # NumPy rounds strided powers differently
    luminosity = np.asarray(physics.broad_luminosity(log_mbh, ratio, agn))
    return drawn | {
        "eddington_ratio": ratio,
        "broad_luminosity_true": luminosity,
        "broad_fwhm_true_kms": physics.broad_fwhm_kms(log_mbh, luminosity, agn),
    }


def _log_uniform(limits: list[float], uniform: np.ndarray) -> np.ndarray:
    return limits[0] * np.exp(math.log(limits[1] / limits[0]) * uniform)
