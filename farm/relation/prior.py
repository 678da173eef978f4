"""Priors on the relation."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from farm.published import PIVOT
from farm.settings import Range, Settings

Normal = Annotated[list[float], Field(min_length=2, max_length=2)]

#: What every fit reports, in the order of `Prior.quantities`.
QUANTITIES = {
    "slope": ("1", "slope of log M_BH against log M*"),
    "intercept": ("dex", "log M_BH at log M* = 0"),
    "scatter": ("dex", "intrinsic scatter in log M_BH"),
    "scatter_orthogonal": ("dex", "intrinsic scatter across the relation"),
    "norm": ("dex", f"log M_BH at log M* = {PIVOT:g}"),
}


class Prior(Settings):
    """Flat within the ranges, times any normals. The parameters are (slope, norm, scatter)."""

    slope: Range = Field([0.1, 2.0], description="Range of the slope")
    norm: Range = Field([2.0, 9.0], description="Range of log M_BH at M★ = 10⁹ M☉")
    scatter: Range = Field([0.1, 2.0], description="Range of the intrinsic scatter, dex")
    intercept: Range | None = Field(None, description="Range of log M_BH at log M★ = 0")
    orthogonal: bool = Field(False, description="Whether the scatter's prior is on the orthogonal scatter")
    slope_normal: Normal | None = Field(None, description="[mean, σ] of a normal prior on the slope")
    intercept_normal: Normal | None = Field(None, description="[mean, σ] of a normal prior on the intercept")
    scatter_normal: Normal | None = Field(None, description="[mean, σ] of a normal prior on the scatter")

    @model_validator(mode="after")
    def _usable(self) -> Self:
        for name, (low, high) in self._ranges().items():
            if high - low < 1e-3:
                raise ValueError(f"the range of {name} must span at least 0.001")
        if self.scatter[0] < 0.01:
            raise ValueError("the range of scatter must start at 0.01 or more")
        if any(width <= 0 for _, width in self._normals().values()):
            raise ValueError("a normal prior is [mean, σ] with σ above 0")
        return self

    @property
    def bounds(self) -> np.ndarray:
        return np.array([self.slope, self.norm, self.scatter])

    def quantities(self, parameters: np.ndarray) -> np.ndarray:
        """The `QUANTITIES`, along the last axis."""
        slope, norm, scatter = np.moveaxis(parameters, -1, 0)
        secant = np.hypot(1, slope)
        vertical = scatter * secant if self.orthogonal else scatter
        return np.stack([slope, norm - PIVOT * slope, vertical, vertical / secant, norm], axis=-1)

    def relations(self, parameters: np.ndarray) -> np.ndarray:
        """Rows of (slope, norm, vertical scatter), as likelihoods take them."""
        return self.quantities(parameters)[..., [0, 4, 2]]

    def log_density(self, parameters: np.ndarray) -> np.ndarray:
        """Up to a constant, and at most 0."""
        named = dict(zip(QUANTITIES, self.quantities(parameters).T, strict=True))
        log_density = np.zeros(len(parameters))
        for name, (mean, width) in self._normals().items():
            log_density -= 0.5 * ((named[name] - mean) / width) ** 2
        for name, (low, high) in self._ranges().items():
            log_density[(named[name] < low) | (named[name] > high)] = -math.inf
        return log_density

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One (slope, norm, vertical scatter)."""
        for _ in range(1000):
            tries = rng.uniform(self.bounds[:, 0], self.bounds[:, 1], size=(256, 3))
            kept = tries[self.log_density(tries) > -rng.standard_exponential(len(tries))]
            if len(kept):
                return self.relations(kept[0])
        raise ValueError("the prior's ranges and normals leave almost nothing to draw")

    def limited(self, draws: dict[str, np.ndarray]) -> list[str]:
        """The quantities whose posterior the prior shapes.

        Either it still has about a sixth of a Gaussian's peak density at the end of its range, or it is
        little narrower than its normal prior.
        """
        names = set()
        for name, (low, high) in self._ranges().items():
            margin = 0.25 * draws[name].std()
            if max(np.mean(draws[name] < low + margin), np.mean(draws[name] > high - margin)) > 0.017:
                names.add(name)
        names |= {name for name, (_, width) in self._normals().items() if draws[name].std() > 0.7 * width}
        return [name for name in QUANTITIES if name in names]

    def _ranges(self) -> dict[str, list[float]]:
        return {"norm": self.norm} | self._given(self.slope, self.intercept, self.scatter)

    def _normals(self) -> dict[str, list[float]]:
        return self._given(self.slope_normal, self.intercept_normal, self.scatter_normal)

    def _given(self, *pairs: list[float] | None) -> dict[str, list[float]]:
        names = "slope", "intercept", "scatter_orthogonal" if self.orthogonal else "scatter"
        return {name: pair for name, pair in zip(names, pairs, strict=True) if pair}


#: Ziparo §2.4. Its other ranges leave that of `norm` free.
ZIPARO_PRIOR = Prior(
    slope=[-4.0, 4.0],
    norm=[-48.0, 36.0],
    scatter=[0.2, 2.0],
    intercept=[-12.0, 0.0],
    orthogonal=True,
    slope_normal=[1.1, 0.3],
    intercept_normal=[-4.0, 2.0],
    scatter_normal=[0.5, 0.7],
)
#: Li §5.3, which prints the ranges of slope and intercept swapped.
LI_PRIOR = Prior(norm=[-11.1, 24.0], intercept=[-12.0, 6.0])
