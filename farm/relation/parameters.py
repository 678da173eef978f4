"""Every parameter of a fit, and the map from the sampler's unit cube to them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr, ndtri

from farm.relation.agn import Activity
from farm.relation.prior import QUANTITIES, Prior

RELATION = ("slope", "norm", "scatter")
#: The nuisance parameters' normal priors are cut off at these.
_LIMITS = Activity((0.05, 2.5), (-6.0, 4.0), (0.05, 3.0))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Normal:
    """A normal prior, within limits."""

    mean: float
    width: float
    limits: tuple[float, float] = (-math.inf, math.inf)

    def __call__(self, places: np.ndarray) -> np.ndarray:
        low, high = ndtr((np.array(self.limits) - self.mean) / self.width)
        return self.mean + self.width * ndtri(np.clip(low + (high - low) * places, 1e-15, 1 - 1e-15))

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """Up to a constant."""
        return -0.5 * ((values - self.mean) / self.width) ** 2


@dataclass(frozen=True)
class Flat:
    """A flat prior."""

    low: float
    high: float

    def __call__(self, places: np.ndarray) -> np.ndarray:
        return self.low + (self.high - self.low) * places


@dataclass(frozen=True)
class LogFlat(Flat):
    """A prior that is flat in the logarithm."""

    def __call__(self, places: np.ndarray) -> np.ndarray:
        return self.low * (self.high / self.low) ** places


@dataclass(frozen=True, eq=False)
class Parameters:
    """What a fit varies, and what it holds.

    Attributes:
        prior: Its further ranges and normals multiply the relation's flat priors.
        free: For each parameter, the inverse of its prior's cumulative distribution.
        held: The values of the others.
    """

    prior: Prior
    free: dict[str, Callable[[np.ndarray], np.ndarray]]
    held: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(
        cls, prior: Prior, centres: Activity, needed: set[str], own_priors: Mapping[str, float]
    ) -> "Parameters":
        """The relation's, those others that are `needed` and not pinned, and the fitted hosts' own."""
        free: dict[str, Callable[[np.ndarray], np.ndarray]] = {
            name: Flat(*getattr(prior, name)) for name in RELATION
        }
        held = centres._asdict() | {"evolution": 0.0, "p_ac": math.sqrt(math.prod(prior.p_ac))}
        for name, limits in zip(Activity._fields, _LIMITS, strict=True):
            if name in needed and (width := getattr(prior, f"{name}_error")):
                free[name] = Normal(held[name], width, limits)  # type: ignore[arg-type]
        if "p_ac" in needed and prior.p_ac[0] < prior.p_ac[1]:
            free["p_ac"] = LogFlat(*prior.p_ac)
        if "evolution" in needed:
            free["evolution"] = Flat(*prior.evolution)
        free |= {name: Normal(0.0, width) for name, width in own_priors.items()}
        return cls(prior, free, held | dict.fromkeys(own_priors, 0.0))

    def holding(self, **values: float) -> "Parameters":
        """With these parameters fixed."""
        free = {name: prior for name, prior in self.free.items() if name not in values}
        return Parameters(self.prior, free, self.held | values)

    def at(self, places: np.ndarray) -> dict[str, np.ndarray]:
        """Every parameter and each of the `QUANTITIES`, at rows of places in the unit cube."""
        values = {name: np.full(len(places), value) for name, value in self.held.items()}
        values |= {
            name: prior(column) for (name, prior), column in zip(self.free.items(), places.T, strict=True)
        }
        relation = self.prior.quantities(np.stack([values[name] for name in RELATION], axis=-1))
        return values | dict(zip(QUANTITIES, relation.T, strict=True))

    def draw(self, rng: np.random.Generator) -> dict[str, float]:
        """One set of values from the prior."""
        for _ in range(1000):
            tries = self.at(rng.random((256, len(self.free))))
            kept = np.flatnonzero(self.prior.log_density(tries) > -rng.standard_exponential(256))
            if len(kept):
                return {name: float(values[kept[0]]) for name, values in tries.items()}
        raise ValueError("the prior's ranges and normals leave almost nothing to draw")
