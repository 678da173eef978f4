"""A host's corrected magnitude, in the form that downstream fitters take."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from farm.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

    from farm.store import Store

QUANTILES = (0.16, 0.5, 0.84)
#: A posterior that is still above this share of its peak at the faint edge gives only a limit.
OPEN_EDGE = 0.2
#: Berger et al. §4.2.
CATEGORIES = {
    "A": "measurement confirmed",
    "B": "measurement biased",
    "C": "limit taken as a measurement",
    "D": "only a limit",
}


class MagnitudePosterior:
    """P(true magnitude | measurement) under a flat prior, linear between the points of `grid`."""

    def __init__(self, grid: ArrayLike, values: ArrayLike) -> None:
        self.grid = np.asarray(grid, float)
        values = np.asarray(values, float)
        if self.grid.ndim != 1 or values.shape != self.grid.shape or not np.all(np.diff(self.grid) > 0):
            raise InputError("a magnitude posterior needs ascending magnitudes and one density for each")
        mass = np.cumsum(np.diff(self.grid) * (values[1:] + values[:-1]) / 2)
        if not (mass.size and 0 < mass[-1] < np.inf and np.all(values >= 0)):
            raise InputError("a magnitude posterior's density must be finite, non-negative and not all zero")
        self.values = values / mass[-1]
        self._cumulative = np.append(0.0, mass / mass[-1])

    @classmethod
    def from_store(cls, store: Store | Path | str, target: str) -> MagnitudePosterior:
        """The posterior of a finished campaign's target, such as `"J2236+0032 F356W"`."""
        from farm.imaging.correct import stored_correction

        return stored_correction(store, target).require_posterior()

    @property
    def is_limit(self) -> bool:
        """Whether any fainter host would do as well, so that the quantiles depend on the grid's end."""
        return bool(self.values[-1] > OPEN_EDGE * self.values.max())

    def density(self, mag: ArrayLike) -> np.ndarray:
        """Probability per magnitude; zero beyond the grid."""
        return np.interp(np.asarray(mag, float), self.grid, self.values, left=0, right=0)

    def likelihood(self, mag: ArrayLike) -> np.ndarray:
        """The density with a peak of 1. A limit's stays level beyond the faint edge, as it would."""
        beyond = self.values[-1] if self.is_limit else 0
        values = np.interp(np.asarray(mag, float), self.grid, self.values, left=0, right=beyond)
        return values / self.values.max()

    def cdf(self, mag: ArrayLike) -> np.ndarray:
        """The probability that the host is brighter than `mag`."""
        return np.interp(np.asarray(mag, float), self.grid, self._cumulative)

    def quantiles(self, levels: ArrayLike = QUANTILES) -> np.ndarray:
        """The magnitudes at which `cdf` reaches `levels`."""
        levels = np.asarray(levels, float)
        if not np.all((levels >= 0) & (levels <= 1)):
            raise InputError("quantile levels lie between 0 and 1")
        return np.interp(levels, self._cumulative, self.grid)

    def samples(self, count: int, rng: np.random.Generator | int = 0) -> np.ndarray:
        """Independent draws, from a generator or a seed."""
        return self.quantiles(np.random.default_rng(rng).random(count))


@dataclass(frozen=True)
class Correction:
    """One measurement and what the mocks make of it.

    Without a `posterior` there is no number, and `message` says what to run. In category D only
    `limit` may be quoted: the host is fainter than that.
    """

    name: str
    filter: str
    z: float
    measured: float
    measured_err: float
    is_limit: bool
    method: str
    galaxies: int
    posterior: MagnitudePosterior | None = None
    category: str = ""
    limit: float = math.nan
    scatter: float = math.nan
    message: str = ""

    @property
    def target(self) -> str:
        return f"{self.name} {self.filter}"

    @property
    def corrected(self) -> list[float]:
        """The posterior's 16th, 50th and 84th percentiles."""
        return self.posterior.quantiles().tolist() if self.posterior else [math.nan] * 3

    @property
    def offset(self) -> float:
        """Measured minus corrected: negative when the host was measured too bright."""
        return self.measured - self.corrected[1]

    def require_posterior(self) -> MagnitudePosterior:
        if self.posterior is None:
            raise InputError(f"{self.target}: {self.message}")
        return self.posterior

    def as_dict(self) -> dict[str, Any]:
        """Everything but the density, as JSON values."""
        names = "target measured measured_err is_limit corrected limit offset category scatter galaxies"
        return {name: getattr(self, name) for name in (*names.split(), "method")}
