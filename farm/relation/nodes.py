"""The nodes of true stellar mass over which each galaxy is integrated."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_ndtr

from farm.relation.population import LN10, Population
from farm.relation.sample import Sample

#: Errors are followed out to this many σ.
REACH = 6.0
_COARSEST_STEP = 0.205
_MOST_HALVINGS = 5
#: Fitted hosts may lie this far beyond the observed masses, dex.
_MARGIN = 1.5


class Entries(NamedTuple):
    """Terms of sums over true log M★, in order of the object that owns them."""

    owner: np.ndarray
    log_mstar: np.ndarray
    log_weight: np.ndarray

    def of(self, chosen: np.ndarray) -> Self:
        """Those of the objects in a mask, which are numbered afresh."""
        kept = chosen[self.owner]
        return type(self)(chosen.cumsum()[self.owner[kept]] - 1, self.log_mstar[kept], self.log_weight[kept])

    def weighted(self, log_density: np.ndarray) -> Self:
        """Times a density at each entry, and scaled so that each object's weights add up to 1."""
        log_weight = self.log_weight + log_density
        starts = np.flatnonzero(np.diff(self.owner, prepend=-1))
        log_weight -= np.logaddexp.reduceat(log_weight, starts)[self.owner]
        return self._replace(log_weight=log_weight)

    def means(self) -> np.ndarray:
        """Each object's mean log M★, once `weighted`."""
        return np.bincount(self.owner, np.exp(self.log_weight) * self.log_mstar)

    def pooled(self, group: np.ndarray) -> Self:
        """The mean of each group's entries, given the group of each object."""
        nodes, node = np.unique(self.log_mstar, return_inverse=True)
        pairs, pair = np.unique(group[self.owner] * len(nodes) + node, return_inverse=True)
        owner, node = np.divmod(pairs, len(nodes))
        weight = np.bincount(pair, np.exp(self.log_weight)) / np.bincount(group)[owner]
        return type(self)(owner, nodes[node], np.log(np.maximum(weight, 1e-300)))


def stellar_entries(
    sample: Sample, population: Population | None, least_error: float, ridge_width: np.ndarray, refine: int
) -> Entries:
    """Each galaxy's nodes, weighted by g(s_obs | s) ds.

    Each takes the coarsest of a family of nested lattices that resolves its error, the `population` if one
    is assumed, and anything as narrow as its `ridge_width`. So most nodes are shared.
    """
    observed = sample.log_mstar
    low, high = population.range if population else (observed.min() - _MARGIN, observed.max() + _MARGIN)
    below, above = np.maximum(sample.mstar_errors, least_error).T
    narrowest, centre = np.minimum(below, above), np.clip(observed, low, high)
    curvature, pull, reach = np.zeros(len(sample)), np.zeros(len(sample)), REACH - 1
    if population:
        curvature = population.curvature(np.minimum(centre + np.minimum(above, 0.3), high), sample.z)
        # The mass function pulls true masses below the observed ones, by σ² times its logarithmic slope.
        pull, reach = below**2 * (3 + population.curvature(centre, sample.z) / LN10), REACH

    wanted = 1.5 / np.sqrt(narrowest**-2 + ridge_width**-2 + curvature)
    kinked = (below != above) | (centre - 4 * below < low) | (centre + 4 * above > high)
    wanted = np.where(kinked, np.minimum(wanted, narrowest), wanted)
    coarsest = max(math.ceil((high - low) / _COARSEST_STEP), 8)
    halvings = np.clip(np.ceil(np.log2((high - low) / coarsest / wanted)), 0, _MOST_HALVINGS).astype(np.int64)
    intervals = coarsest * refine * 2**halvings
    step = (high - low) / intervals

    start = np.where(sample.mstar_is_limit, low, centre - reach * below - pull)
    first = np.maximum(np.floor((start - low) / step), 0).astype(np.int64)
    last = np.minimum(np.ceil((centre + reach * above - low) / step), intervals).astype(np.int64)
    owner, index = runs(first, last - first + 1)
    log_mstar = low + (high - low) * (index / intervals[owner])

    offset = log_mstar - observed[owner]
    log_weight = log_error(offset, below[owner], above[owner], sample.mstar_is_limit[owner])
    # Gregory's end weights, since the population stops abruptly at both ends of its range.
    from_end = np.minimum(index, intervals[owner] - index)
    log_weight += np.log(step[owner] * np.array([3 / 8, 7 / 6, 23 / 24, 1])[np.minimum(from_end, 3)])
    return Entries(owner, log_mstar, log_weight)


def log_error(offset: np.ndarray, below: np.ndarray, above: np.ndarray, is_limit: np.ndarray) -> np.ndarray:
    """ln g, where the true value is `offset` above the observed one: a split normal, or Φ for an upper limit.

    The upper error bar applies where the true value lies above the observed one.
    """
    scaled = offset / np.where(offset > 0, above, below)
    log_density = np.log(2 / math.sqrt(math.tau) / (below + above)) - 0.5 * scaled**2
    log_density[is_limit] = log_ndtr(-offset[is_limit] / above[is_limit])
    return log_density


def runs(first: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each object's run of consecutive indices, end to end, with the object that each belongs to."""
    owner = np.repeat(np.arange(len(first)), counts)
    return owner, np.arange(len(owner)) + (first - counts.cumsum() + counts)[owner]
