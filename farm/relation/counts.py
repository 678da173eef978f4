"""How many AGN a survey should find (Li §5.2), and the constraint that this puts on a fit (§5.3)."""

import math
from typing import Self

import numpy as np
from pydantic import Field, model_validator
from scipy.special import ndtr

from farm.cosmology import Cosmology
from farm.errors import InputError
from farm.published import PIVOT
from farm.relation.population import Population
from farm.relation.selection import Selection
from farm.settings import Range, Settings

LI_COSMOLOGY = Cosmology(h0=70.0, omega_m=0.3)
_STERADIANS_PER_ARCMIN2 = math.radians(1 / 60) ** 2
WHOLE_SKY_ARCMIN2 = 4 * math.pi / _STERADIANS_PER_ARCMIN2
_MBH_STEP = 0.1


class Footprint(Settings):
    """Where AGN are counted. The defaults are Li's for JDEEP."""

    area_arcmin2: float = Field(100.0, gt=0, le=WHOLE_SKY_ARCMIN2, description="Area of the survey")
    z: Range = Field([4.0, 7.0], description="Redshifts counted")
    log_mstar: Range = Field([7.8, 10.6], description="True log M★ counted")
    n_obs: Range = Field([15.0, 65.0], description="Numbers of AGN that agree with what was found")
    cosmology: Cosmology = Field(LI_COSMOLOGY, description="For the survey's volume")

    @model_validator(mode="after")
    def _physical(self) -> Self:
        if not 0 <= self.z[0] < self.z[1] <= 20 or not 3 <= self.log_mstar[0] < self.log_mstar[1] <= 13:
            raise ValueError("z must be a range within 0 to 20, and log_mstar one within 3 to 13")
        if not 0 <= self.n_obs[0] < self.n_obs[1]:
            raise ValueError("n_obs must be a range of numbers from 0 up")
        return self


class CountConstraint(Footprint):
    """Only relations that give an acceptable count, for some active fraction, are allowed."""

    p_ac: Range = Field([0.01, 0.15], description="Range of the flat prior on the active fraction")

    @model_validator(mode="after")
    def _fraction(self) -> Self:
        if not 0 <= self.p_ac[0] < self.p_ac[1] <= 1:
            raise ValueError("p_ac must be a range of fractions within 0 to 1")
        return self

    def allowed(self, all_active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest p_ac that agree with the counts, given the count at p_ac = 1."""
        all_active = np.maximum(all_active, 1e-100)
        low, high = (np.clip(n_obs / all_active, self.p_ac[0], self.p_ac[1]) for n_obs in self.n_obs)
        return low, high


class ExpectedCount:
    """The number of AGN detected if every black hole were active: Li's eq. 4 over the footprint."""

    def __init__(self, footprint: Footprint, selection: Selection, population: Population) -> None:
        if population.flat:
            raise InputError("counts need a mass function; a flat population has no number density")
        log_mstar, mstar_weights = _gauss_legendre(footprint.log_mstar, per_unit=8)
        z, z_weights = _gauss_legendre(footprint.z, per_unit=8)
        mpc3 = footprint.cosmology.build().differential_comoving_volume(z).value * z_weights
        mpc3 *= footprint.area_arcmin2 * _STERADIANS_PER_ARCMIN2
        galaxies = np.exp(population.log_density(log_mstar, z[:, None])) * mpc3[:, None] * mstar_weights

        start = selection.least_mass(1e-14).min()
        log_mbh = np.arange(start + _MBH_STEP / 2, selection.log_mbh[-1] + 1, _MBH_STEP)
        omega = np.array([selection.map_at(log_mstar, log_mbh, redshift) for redshift in z])
        self._detectable = np.einsum("zs,zsm->sm", galaxies, omega)
        self._log_mbh, self._offset = log_mbh, log_mstar - PIVOT

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        """For rows of (slope, norm, scatter)."""
        counts = np.empty(len(theta))
        for start in range(0, len(theta), 32):
            slope, norm, scatter = theta[start : start + 32].T[:, :, None]
            mean = norm + slope * self._offset
            cells = ((self._log_mbh - mean[:, :, None]) / scatter[:, :, None]).astype(np.float32)
            ridge = np.exp(-0.5 * np.minimum(cells * cells, 160)).reshape(len(mean), -1)
            on_grid = ridge @ self._detectable.ravel() * _MBH_STEP / (math.sqrt(math.tau) * scatter[:, 0])
            above = ndtr((mean - self._log_mbh[-1] - _MBH_STEP / 2) / scatter) @ self._detectable[:, -1]
            counts[start : start + 32] = on_grid + above
        return counts


def _gauss_legendre(span: list[float], per_unit: int) -> tuple[np.ndarray, np.ndarray]:
    low, high = span
    nodes, weights = np.polynomial.legendre.leggauss(max(math.ceil(per_unit * (high - low)), 8))
    return low + (high - low) * (nodes + 1) / 2, weights * (high - low) / 2
