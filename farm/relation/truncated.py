"""Ziparo's likelihood: orthogonal distances from the relation, truncated at a detectability boundary."""

import math

import numpy as np
from scipy.special import log_ndtr

from farm.published import PIVOT
from farm.relation.sample import Sample
from farm.relation.selection import Selection


class TruncatedLikelihood:
    """The terms of Ziparo's eq. 8 over (object, relation), for rows of (slope, norm, vertical scatter).

    Without `boundary` the truncation term is left out. Two-sided errors enter as their mean.
    """

    def __init__(self, sample: Sample, boundary: np.ndarray | None, softening: float) -> None:
        self._offset, self._log_mbh = sample.log_mstar - PIVOT, sample.log_mbh
        self._mstar_variance = sample.mstar_errors.mean(axis=1) ** 2
        self._mbh_variance = sample.mbh_errors.mean(axis=1) ** 2
        self._boundary, self._softening = boundary, softening
        #: How many relations to pass at a time, so that the arrays stay in cache.
        self.batch = max(8192 // len(sample), 1)

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        slope, norm, scatter = theta.T[:, :, None]
        # Distances and widths are vertical: the paper's orthogonal ones, divided by cos θ.
        secant = np.hypot(1, slope)
        line = norm + slope * self._offset
        width = np.sqrt(slope**2 * self._mstar_variance + (self._mbh_variance + scatter**2))
        terms = np.log(secant / math.sqrt(math.tau) / width) - 0.5 * ((self._log_mbh - line) / width) ** 2
        if self._boundary is not None:
            terms -= log_ndtr((line - self._boundary) / (width + self._softening * secant))
        return terms.T


def assign_boundaries(sample: Sample, selection: Selection, rng: np.random.Generator) -> np.ndarray:
    """Each object's boundary: that of its own depth, if known.

    Otherwise it is a random one of those that the object lies above, or else the lowest (Ziparo §2.4).
    """
    boundaries = selection.boundaries(sample.log_mstar, sample.z)
    lots = np.where(boundaries <= sample.log_mbh[:, None], rng.random(boundaries.shape), -boundaries)
    drawn = boundaries[np.arange(len(sample)), lots.argmax(axis=1)]
    own = selection.at(selection.boundary, sample.log_mstar, sample.z, sample.noise)
    return np.where(np.isnan(sample.noise), drawn, own)
