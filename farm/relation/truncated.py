"""Ziparo's likelihood: orthogonal distances from the relation, truncated at a detectability boundary."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import log_ndtr

from farm.published import PIVOT
from farm.relation.sample import Sample
from farm.relation.selection import MassSelection
from farm.relation.survey import Survey


class TruncatedSurvey:
    """The terms of Ziparo's eq. 8. The last needs a selection. Two-sided errors are averaged."""

    def __init__(self, survey: Survey, softening: float, rng: np.random.Generator) -> None:
        sample, selection = survey.sample, survey.selection and survey.selection.by_mass
        self._offset, self._log_mbh = sample.log_mstar - PIVOT, sample.log_mbh
        self._mstar_variance = sample.mstar_errors.mean(axis=1) ** 2
        self._mbh_variance = sample.mbh_errors.mean(axis=1) ** 2
        self._boundary = assign_boundaries(sample, selection, rng) if selection else None
        self._softening = softening
        self.object_of_row, self.counts = np.arange(len(sample)), np.ones(len(sample))

    def terms(self, values: Mapping[str, np.ndarray], given_hosts: bool = True) -> np.ndarray:
        """ln L over (object, parameter set), which is always given the observed hosts."""
        slope, norm, scatter = (values[name][:, None] for name in ("slope", "norm", "scatter"))
        # Distances and widths are vertical: the paper's orthogonal ones, divided by cos θ.
        secant = np.hypot(1, slope)
        line = norm + slope * self._offset
        width = np.sqrt(slope**2 * self._mstar_variance + (self._mbh_variance + scatter**2))
        terms = np.log(secant / math.sqrt(math.tau) / width) - 0.5 * ((self._log_mbh - line) / width) ** 2
        if self._boundary is not None:
            terms -= log_ndtr((line - self._boundary) / (width + self._softening * secant))
        return terms.T


def assign_boundaries(sample: Sample, selection: MassSelection, rng: np.random.Generator) -> np.ndarray:
    """Each object's boundary: that of its own depth, if known.

    Otherwise it is a random one of those that the object lies above, or else the lowest (Ziparo §2.4).
    """
    boundaries = selection.boundaries(sample.log_mstar, sample.z)
    lots = np.where(boundaries <= sample.log_mbh[:, None], rng.random(boundaries.shape), -boundaries)
    drawn = boundaries[np.arange(len(sample)), lots.argmax(axis=1)]
    own = selection.at(selection.boundary, sample.log_mstar, sample.z, sample.noise)
    return np.where(np.isnan(sample.noise), drawn, own)
