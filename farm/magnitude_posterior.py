"""A host's corrected magnitude, as `imaging` leaves it in a store and `sed` takes it from there."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from farm.errors import InputError
from farm.inference.posterior import QUANTILES
from farm.store import Store

if TYPE_CHECKING:
    import xarray as xr

#: A posterior that is still above this share of its peak at the faint edge gives only a limit.
OPEN_EDGE = 0.2


class MagnitudePosterior:
    """P(true magnitude | measurement) under a flat prior, linear between the points of `grid`.

    Args:
        grid: Ascending AB magnitudes.
        values: The density at each, at any scale.
    """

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
        opened = Store.open(store)
        opened.require_kind("host-bias")
        group = opened.reduction("magnitudes")
        labels = group["target"].values.tolist()
        row = find_target(target, labels)
        if (posterior := stored_posteriors(group)[row]) is None:
            raise InputError(f"{labels[row]}: {group['message'].values[row]}")
        return posterior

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


def stored_posteriors(group: xr.Dataset) -> list[MagnitudePosterior | None]:
    """Each target's posterior in a `magnitudes` group, or None where the mocks gave none."""
    mag = group["mag"].values
    posteriors = []
    for density, bright, faint in zip(
        group["posterior"].values, group["prior_bright"].values, group["prior_faint"].values, strict=True
    ):
        inside = (mag >= bright) & (mag <= faint)
        posteriors.append(MagnitudePosterior(mag[inside], density[inside]) if inside.any() else None)
    return posteriors


def find_target(label: str | None, labels: Sequence[str]) -> int:
    """The place of a target, whose name may be typed in any case or pasted with a paper's minus sign."""
    if label in labels:
        return labels.index(label)

    def plain(text: str) -> str:
        return " ".join(text.casefold().replace("−", "-").replace("–", "-").split())

    found = [i for i, known in enumerate(labels) if label is None or plain(known) == plain(label)]
    if len(found) == 1:
        return found[0]
    nearest = difflib.get_close_matches(label or "", labels, n=8, cutoff=0) if label else labels[:8]
    listed = ", ".join(f'"{known}"' for known in nearest) + (", …" if len(labels) > 8 else "")
    problem = "the store has several targets" if label is None else f"the store has no target {label!r}"
    raise InputError(f'{problem}; name one as "NAME FILTER": {listed}')
