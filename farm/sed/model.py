"""Magnitudes of a delayed-τ galaxy, from band fluxes that are tabulated once for its redshift."""

import math
from collections.abc import Sequence

import numpy as np

from farm.jit import FAST, kernel
from farm.sed.attenuation import calzetti
from farm.sed.bands import AB_MAG_OF_NJY, band_response
from farm.sed.library import AGE_EDGES_YR, LOG_U, METALLICITIES, library

#: The columns of a row of parameters.
PARAMETERS = ("age_gyr", "tau_gyr", "log_z_stars", "tau_5500", "log_z_gas", "log_u")

#: Once the band's mean attenuation is taken out, a cubic in the optical depth holds the rest.
_DUST_TERMS = 4


class GalaxyModel:
    """Stars of one metallicity formed at a rate t e^(−t/τ), with their gas, behind one dust screen.

    Berger et al., §2.4. It serves ages up to `oldest_gyr` and depths up to `deepest`.
    """

    def __init__(
        self, filters: Sequence[str], z: float, distance_mpc: float, oldest_gyr: float, deepest: float
    ):
        self.oldest_gyr = oldest_gyr
        models = library()
        bins = int(np.searchsorted(AGE_EDGES_YR, oldest_gyr * 1e9))
        chebyshev = (1 - np.cos((np.arange(_DUST_TERMS) + 0.5) * np.pi / _DUST_TERMS)) / 2
        depths = max(deepest, 0.1) * chebyshev
        to_powers = np.linalg.inv(np.vander(depths, increasing=True)).T
        self._mean_dust = np.zeros(len(filters))
        # The last axis runs over the bands and, within each, over the powers of the depth.
        self._stars = np.empty((len(METALLICITIES), bins, _DUST_TERMS * len(filters)))
        self._gas = np.empty((*models.gas.shape[1:], _DUST_TERMS * len(filters)))
        for band, name in enumerate(filters):
            span, response = band_response(name, z, distance_mpc)
            dust = calzetti(models.wavelength_aa[span])
            if response.sum() > 0:
                self._mean_dust[band] = dust @ response / response.sum()
            terms = response[:, None] * np.exp(-np.outer(dust - self._mean_dust[band], depths)) @ to_powers
            own = np.s_[..., _DUST_TERMS * band : _DUST_TERMS * (band + 1)]
            self._stars[own] = _summed(models.stars[span], terms)[:, :bins]
            self._gas[own] = _summed(models.gas[span], terms)
        self._surviving = models.surviving

    def __call__(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row of `PARAMETERS`, the AB magnitudes of 1 M☉ formed, and the share that survives."""
        shape = len(parameters), len(self._mean_dust)
        flux_njy, surviving = np.empty(shape), np.empty(shape[0])
        tables = self._stars, self._gas, self._surviving
        _sum_populations(parameters, *tables, AGE_EDGES_YR / 1e9, METALLICITIES, LOG_U, flux_njy, surviving)
        dimming = np.outer(parameters[:, 3], self._mean_dust * (2.5 / math.log(10)))
        # A band below the Lyman limit has no light at all.
        return AB_MAG_OF_NJY - 2.5 * np.log10(np.maximum(flux_njy, 1e-40)) + dimming, surviving


def _summed(spectra: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The sum over wavelength, the first axis of both, without the copy that `tensordot` would make."""
    shape = spectra.shape[1:]
    return (terms.T @ spectra.reshape(len(terms), math.prod(shape))).T.reshape(*shape, _DUST_TERMS)


@kernel(fastmath=FAST, inline="always")
def _bracket(axis: np.ndarray, value: float) -> tuple[int, float]:
    """The index below `value`, and the weight of the one above."""
    low = 0
    while low < len(axis) - 2 and axis[low + 1] < value:
        low += 1
    return low, (value - axis[low]) / (axis[low + 1] - axis[low])


@kernel(fastmath=FAST)
def _sum_populations(
    parameters: np.ndarray,
    stars: np.ndarray,
    gas: np.ndarray,
    alive: np.ndarray,
    edges_gyr: np.ndarray,
    metallicities: np.ndarray,
    log_us: np.ndarray,
    flux: np.ndarray,
    surviving: np.ndarray,
) -> None:
    terms = np.empty(stars.shape[2])
    for row in range(len(parameters)):
        age, tau, depth = parameters[row, 0], parameters[row, 1], parameters[row, 3]
        z, z_up = _bracket(metallicities, math.exp(math.log(10) * parameters[row, 2]))
        g, g_up = _bracket(metallicities, math.exp(math.log(10) * parameters[row, 4]))
        u, u_up = _bracket(log_us, parameters[row, 5])
        for k in range(len(terms)):
            terms[k] = 0.0
        # The mass formed by time t is 1 − (1 + t/τ) e^(−t/τ); `unformed` is the second term.
        unformed = (1 + age / tau) * math.exp(-age / tau)
        total, living = 1 - unformed, 0.0
        for a in range(stars.shape[1]):
            t = max(age - edges_gyr[a + 1], 0.0) / tau
            earlier = (1 + t) * math.exp(-t)
            mass, unformed = (earlier - unformed) / total, earlier
            below, above = mass * (1 - z_up), mass * z_up
            living += below * alive[z, a] + above * alive[z + 1, a]
            for k in range(len(terms)):
                terms[k] += below * stars[z, a, k] + above * stars[z + 1, a, k]
            if a < gas.shape[2]:
                w00, w01 = mass * (1 - g_up) * (1 - u_up), mass * (1 - g_up) * u_up
                w10, w11 = mass * g_up * (1 - u_up), mass * g_up * u_up
                for k in range(len(terms)):
                    terms[k] += w00 * gas[g, u, a, k] + w01 * gas[g, u + 1, a, k]
                    terms[k] += w10 * gas[g + 1, u, a, k] + w11 * gas[g + 1, u + 1, a, k]
            if t == 0:
                break
        surviving[row] = living
        for band in range(flux.shape[1]):
            k = _DUST_TERMS * band
            flux[row, band] = terms[k] + depth * (
                terms[k + 1] + depth * (terms[k + 2] + depth * terms[k + 3])
            )
