"""The true masses of detected AGN: their distribution (Li eq. 4), and draws from it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from farm.errors import InputError
from farm.published import Relation
from farm.relation.population import Population
from farm.relation.sample import Sample
from farm.relation.selection import Selection

STEP = 0.025


@dataclass(frozen=True, eq=False)
class TrueMasses:
    """Probabilities of equal cells over (log M★, log M_BH), as logs that peak at 0."""

    log_mstar: np.ndarray
    log_mbh: np.ndarray
    log_probability: np.ndarray

    def mean_log_mbh(self, observed_log_mstar: np.ndarray, mstar_error: float) -> np.ndarray:
        """The mean log M_BH, true or observed, at each observed log M★ (Li eq. 7)."""
        seen = np.isfinite(self.log_probability).any(axis=1)  # the heaviest hosts may hide every AGN
        log_mstar, log_probability = self.log_mstar[seen], self.log_probability[seen]
        mean = softmax(log_probability, axis=1) @ self.log_mbh
        if mstar_error < STEP:
            return np.interp(observed_log_mstar, log_mstar, mean)
        offsets = (observed_log_mstar[:, None] - log_mstar) / mstar_error
        return softmax(logsumexp(log_probability, axis=1) - 0.5 * offsets**2, axis=1) @ mean

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """log M★ and log M_BH."""
        cumulative = np.exp(self.log_probability).cumsum()
        cells = np.searchsorted(cumulative, rng.random(count) * cumulative[-1], side="right")
        log_mstar, log_mbh = (
            axis[index] + (axis[1] - axis[0]) * rng.uniform(-0.5, 0.5, count)
            for axis, index in zip(
                (self.log_mstar, self.log_mbh), np.divmod(cells, len(self.log_mbh)), strict=True
            )
        )
        return log_mstar, log_mbh


def true_masses(
    relation: Relation, population: Population, selection: Selection | None, z: float, noise: float = math.nan
) -> TrueMasses:
    """ψ(s) g(m | s) Ω(s, m), on a grid, so that a population that is all but undetectable costs no more."""
    low, high = population.range
    edges = np.linspace(low, high, math.ceil((high - low) / STEP) + 1)
    log_mstar = (edges[1:] + edges[:-1]) / 2
    mean = relation.log_mbh(log_mstar)
    least, greatest = mean.min() - 7 * relation.scatter, mean.max() + 7 * relation.scatter
    if selection is not None:
        least, greatest = selection.log_mbh[0], max(greatest, selection.log_mbh[-1] + 7 * relation.scatter)
    log_mbh = np.arange(least + STEP / 2, greatest, STEP)

    log_probability = -0.5 * ((log_mbh - mean[:, None]) / relation.scatter) ** 2
    log_probability += population.log_density(log_mstar, z)[:, None]
    if selection is not None:
        with np.errstate(divide="ignore"):
            log_probability += np.log(selection.map_at(log_mstar, log_mbh, z, noise))
    if not np.isfinite(peak := log_probability.max()):
        raise InputError("the selection is zero everywhere in this population")
    return TrueMasses(log_mstar, log_mbh, log_probability - peak)


def observe(
    log_mstar: np.ndarray,
    log_mbh: np.ndarray,
    mstar_error: float,
    mbh_error: float,
    z: float,
    noise: float,
    rng: np.random.Generator,
) -> Sample:
    """Add independent Gaussian errors (Li eq. 6)."""
    count = len(log_mbh)
    return Sample(
        log_mbh=rng.normal(log_mbh, mbh_error),
        mbh_errors=np.full((count, 2), mbh_error),
        log_mstar=rng.normal(log_mstar, mstar_error),
        mstar_errors=np.full((count, 2), mstar_error),
        is_limit=np.zeros(count, bool),
        z=np.full(count, z),
        noise=np.full(count, noise),
    )
