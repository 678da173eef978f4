"""The parent population of galaxies: how many there are at each stellar mass."""

import math
from functools import cache
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from farm.imf import Imf, imf_offset_dex
from farm.published import bundled_rows
from farm.settings import Range, Settings

LN10 = math.log(10)
_PUBLISHED_IMF: dict[str, Imf] = {"navarro-carrera": "chabrier", "song": "salpeter", "weibel": "kroupa"}


class Population(Settings):
    """A Schechter function, or a population that is flat in log mass."""

    mass_function: Literal["navarro-carrera", "song", "weibel"] = Field(
        "navarro-carrera",
        description="Published Schechter fits, interpolated in z and held beyond their ends",
    )
    log_mstar: Range = Field([6.0, 12.5], description="The log M★ over which the mass function is integrated")
    flat: Range | None = Field(None, description="Instead, equal numbers at every log M★ in this range")
    imf: Imf | Literal["published"] = Field(
        "chabrier",
        description='The initial mass function of your stellar masses; "published" converts nothing',
    )

    @model_validator(mode="after")
    def _plausible_range(self) -> Self:
        low, high = self.range
        if low < 3 or high > 13 or high - low < 0.1:
            raise ValueError("the range of log M★ must lie within 3 to 13 and span at least 0.1 dex")
        return self

    @property
    def range(self) -> list[float]:
        return self.flat or self.log_mstar

    @property
    def label(self) -> str:
        return "{}, log M* {:g} to {:g}".format("flat" if self.flat else self.mass_function, *self.range)

    @property
    def redshifts(self) -> tuple[float, float]:
        """The least and greatest z at which the mass function is tabulated."""
        z = _tabulated(self.mass_function)[0]
        return float(z[0]), float(z[-1])

    def log_density(self, log_mstar: ArrayLike, z: ArrayLike) -> np.ndarray:
        """ln of ψ = ln 10 φ* x^(1+α) exp(−x) in galaxies/Mpc³/dex (Li eq. 4); 0 for a flat population."""
        if self.flat:
            return np.zeros(np.broadcast(log_mstar, z).shape)
        log_mchar, alpha, log_phi_star = self._schechter(z)
        log_x = np.asarray(log_mstar) - log_mchar
        return math.log(LN10) + LN10 * (log_phi_star + (1 + alpha) * log_x) - 10**log_x

    def curvature(self, log_mstar: np.ndarray, z: np.ndarray) -> np.ndarray:
        """−d² ln ψ / d(log M★)², which says how fine a grid the exponential cut-off needs."""
        if self.flat:
            return np.zeros_like(log_mstar)
        return LN10**2 * 10 ** (log_mstar - self._schechter(z)[0])

    def _schechter(self, z: ArrayLike) -> list[np.ndarray]:
        tabulated_z, *parameters = _tabulated(self.mass_function)
        log_mchar, *others = (np.interp(np.asarray(z, float), tabulated_z, values) for values in parameters)
        if self.imf != "published":
            log_mchar = log_mchar + imf_offset_dex(_PUBLISHED_IMF[self.mass_function], self.imf)
        return [log_mchar, *others]


@cache
def _tabulated(name: str) -> np.ndarray:
    rows = [row for row in bundled_rows("stellar_mass_functions.csv") if row["name"] == name]
    return np.array(
        [[float(row[key]) for row in rows] for key in ("z", "log_mchar", "alpha", "log_phi_star")]
    )
