"""Priors on the relation, and on the rest of the model."""

import math
from collections.abc import Mapping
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
    """The relation's is flat within the ranges, times any normals. `cuts` centres the nuisance priors."""

    slope: Range = Field([0.1, 2.0], description="Range of the slope")
    norm: Range = Field([2.0, 9.0], description="Range of log M_BH at M★ = 10⁹ M☉")
    scatter: Range = Field([0.1, 2.0], description="Range of the intrinsic scatter, dex")
    intercept: Range | None = Field(None, description="Range of log M_BH at log M★ = 0")
    orthogonal: bool = Field(False, description="Whether the scatter's prior is on the orthogonal scatter")
    slope_normal: Normal | None = Field(None, description="[mean, σ] of a normal prior on the slope")
    intercept_normal: Normal | None = Field(None, description="[mean, σ] of a normal prior on the intercept")
    scatter_normal: Normal | None = Field(None, description="[mean, σ] of a normal prior on the scatter")
    virial_scatter_error: float = Field(
        0.1, ge=0, le=1, description="σ of the virial scatter's prior; 0 pins it"
    )
    eddington_mean_error: float = Field(
        0.5, ge=0, le=3, description="The same for the mean log Eddington ratio"
    )
    eddington_scatter_error: float = Field(0.15, ge=0, le=1, description="The same for that ratio's scatter")
    p_ac: Range = Field(
        [0.001, 1.0], description="Range of a parent sample's active fraction, flat in its log"
    )
    evolution: Range = Field([-5.0, 8.0], description="Range of d log M_BH / d log(1 + z), if that is fitted")

    @model_validator(mode="after")
    def _usable(self) -> Self:
        for name, (low, high) in self._ranges().items():
            if high - low < 1e-3:
                raise ValueError(f"the range of {name} must span at least 0.001")
        if not 0 < self.p_ac[0] <= self.p_ac[1] <= 1 or self.evolution[0] == self.evolution[1]:
            raise ValueError("p_ac must be a range of fractions above 0, and evolution must span some range")
        if self.scatter[0] < 0.01:
            raise ValueError("the range of scatter must start at 0.01 or more")
        if any(width <= 0 for _, width in self._normals().values()):
            raise ValueError("a normal prior is [mean, σ] with σ above 0")
        return self

    def quantities(self, parameters: np.ndarray) -> np.ndarray:
        """The `QUANTITIES` of (slope, norm, scatter as this prior takes it), both along the last axis."""
        slope, norm, scatter = np.moveaxis(parameters, -1, 0)
        secant = np.hypot(1, slope)
        vertical = scatter * secant if self.orthogonal else scatter
        return np.stack([slope, norm - PIVOT * slope, vertical, vertical / secant, norm], axis=-1)

    def log_density(self, named: Mapping[str, np.ndarray]) -> np.ndarray:
        """Of the `QUANTITIES` by name, up to a constant, and at most 0."""
        log_density = np.zeros(len(named["slope"]))
        for name, (mean, width) in self._normals().items():
            log_density -= 0.5 * ((named[name] - mean) / width) ** 2
        for name, (low, high) in self._ranges().items():
            log_density[(named[name] < low) | (named[name] > high)] = -math.inf
        return log_density

    def limited(self, draws: dict[str, np.ndarray]) -> list[str]:
        """The quantities whose posterior the prior shapes.

        Either it still has about a sixth of a Gaussian's peak density at the end of its range, or it is
        little narrower than its normal prior.
        """
        names = set()
        for name, ends in (self._ranges() | {"evolution": self.evolution, "p_ac": self.p_ac}).items():
            if name not in draws:
                continue
            values, (low, high) = (
                (np.log(draws[name]), np.log(ends)) if name == "p_ac" else (draws[name], ends)
            )
            margin = 0.25 * values.std()
            if max(np.mean(values < low + margin), np.mean(values > high - margin)) > 0.017:
                names.add(name)
        names |= {name for name, (_, width) in self._normals().items() if draws[name].std() > 0.7 * width}
        return [name for name in draws if name in names]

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
