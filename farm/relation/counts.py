"""How many AGN a survey should find (Li §5.2), and the constraint that this puts on a fit (§5.3)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field, model_validator

from farm.cosmology import Cosmology
from farm.errors import InputError
from farm.relation.line_selection import LineSelection, Selection
from farm.relation.nodes import Entries
from farm.relation.population import Population
from farm.relation.sample import Sample
from farm.settings import Range, Settings

if TYPE_CHECKING:
    from farm.relation.quadrature import Values

LI_COSMOLOGY = Cosmology(h0=70.0, omega_m=0.3)
_STERADIANS_PER_ARCMIN2 = math.radians(1 / 60) ** 2
WHOLE_SKY_ARCMIN2 = 4 * math.pi / _STERADIANS_PER_ARCMIN2
#: Li §5.2–5.3.
JDEEP_FOOTPRINT = {"area_arcmin2": 100.0, "z": [4.0, 7.0], "log_mstar": [7.8, 10.6], "n_obs": [15.0, 65.0]}


class Footprint(Settings):
    """Where AGN are counted."""

    area_arcmin2: float = Field(gt=0, le=WHOLE_SKY_ARCMIN2, description="Area of the survey")
    z: Range = Field(description="Redshifts counted")
    log_mstar: Range = Field(description="True log M★ counted")
    n_obs: Range = Field(description="Numbers of AGN that agree with what was found")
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

    p_ac: Range = Field([0.0, 1.0], description="Range of the flat prior on the active fraction")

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
    """The number of AGN detected if every black hole were active: Li's eq. 4 over the footprint.

    `virial` says whether the selection acts on virial masses, and `noise` is the depth within it.
    `pivot_z` is None unless the relation evolves.
    """

    def __init__(
        self,
        footprint: Footprint,
        selection: Selection,
        population: Population,
        virial: bool,
        noise: float | None = None,
        pivot_z: float | None = None,
    ) -> None:
        from farm.relation.quadrature import Measurements, lay_out, mass_cells  # loads numba

        if population.flat:
            raise InputError("counts need a mass function; a flat population has no number density")
        log_mstar, mstar_weights = _gauss_legendre(footprint.log_mstar, per_unit=8)
        z, mpc3 = volume_shells(footprint.area_arcmin2, footprint.z, footprint.cosmology)
        galaxies = np.exp(population.log_density(log_mstar, z[:, None])) * mpc3[:, None] * mstar_weights
        if pivot_z is None and (isinstance(selection, LineSelection) or len(selection.z) == 1):
            z, galaxies = z[:1], galaxies.sum(axis=0, keepdims=True)

        cells, self._virial, self._strata = mass_cells(selection, 0.1, 0.0), virial, []
        for redshift, numbers in zip(z, galaxies, strict=True):
            entries = Entries(np.zeros(len(log_mstar), int), log_mstar, np.log(np.maximum(numbers, 1e-300)))
            members = Sample.of(log_mstar[:1], z=redshift, noise=noise or np.nan)
            self._strata.append(
                lay_out(entries, Measurements.none(1), selection, members, cells, pivot_z or 0.0)
            )

    def __call__(self, values: Values) -> np.ndarray:
        """For each set of parameters."""
        from farm.relation.quadrature import evaluate

        return np.exp(evaluate(self._strata, values, self._virial).log_selected, dtype=float).sum(axis=0)


def volume_shells(area_arcmin2: float, z: list[float], cosmology: Cosmology) -> tuple[np.ndarray, np.ndarray]:
    """Redshifts within the range `z`, and the comoving Mpc³ that each stands for."""
    nodes, weights = _gauss_legendre(z, per_unit=8)
    # Every cosmology on offer is flat, so the volume within a comoving distance D is D³/3 a steradian.
    near, far = (cosmology.distance_mpc(each) / (1 + each) for each in (0.999 * nodes, 1.001 * nodes))
    per_steradian = (far**3 - near**3) / 3 / (0.002 * nodes)
    return nodes, per_steradian * weights * area_arcmin2 * _STERADIANS_PER_ARCMIN2


def _gauss_legendre(span: list[float], per_unit: int) -> tuple[np.ndarray, np.ndarray]:
    low, high = span
    nodes, weights = np.polynomial.legendre.leggauss(max(math.ceil(per_unit * (high - low)), 8))
    return low + (high - low) * (nodes + 1) / 2, weights * (high - low) / 2
