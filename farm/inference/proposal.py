"""The one adaptive proposal: Gaussians with wide tails, mixed with the prior.

It lives in normal scores, Φ⁻¹ of the place within the prior's range. There a flat prior is a unit normal
with no edges, and a posterior piled against an edge is one more rounded hill.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from farm.inference.convergence import weighted_count

#: A fit to draws is too thin where it has seen few, so each Gaussian is drawn at these multiples of its
#: variance, with these probabilities.
_SPREADS, _SPREAD_SHARES = np.array([1.0, 4.0, 16.0]), np.array([0.87, 0.11, 0.02])
_MIN_PRIOR_SHARE, _MIN_SHARE, _NEW_SHARE = 0.03, 0.02, 0.2
_MAX_COMPONENTS, _NEW_COMPONENTS, _DRAWS_PER_COMPONENT_AND_DIMENSION = 12, 3, 12
#: Weights are flattened until they amount to this many draws, or to this share of all, so that a poor
#: proposal moves by stages.
_MIN_DRAWS, _MIN_EFFICIENCY = 30, 0.02
#: A component's old shape counts as this many draws when it is refitted.
_MEMORY_DRAWS = 3.0
_EM_STEPS = 5


def log_prior(scores: np.ndarray) -> np.ndarray:
    """The log density of a flat prior, at rows of normal scores."""
    return -(np.vecdot(scores, scores) + scores.shape[1] * np.log(2 * np.pi)) / 2


@dataclass(frozen=True)
class Proposal:
    """A density to draw from.

    Attributes:
        shares: The probability of each component, and last that of the prior.
        means: Over (component, dimension).
        shapes: The covariances, over (component, dimension, dimension).
    """

    shares: np.ndarray
    means: np.ndarray
    shapes: np.ndarray

    @classmethod
    def prior(cls, dimensions: int) -> Self:
        """The prior alone, for a posterior about which nothing is known."""
        return cls(np.ones(1), np.empty((0, dimensions)), np.empty((0, dimensions, dimensions)))

    @classmethod
    def about(cls, centres: np.ndarray, covariances: np.ndarray, chi2: np.ndarray) -> Self:
        """One component for each mode, given in units of the priors' ranges."""
        inset = np.minimum(0.7 * np.sqrt(np.diagonal(covariances, axis1=1, axis2=2)), 0.3)
        means = special.ndtri(np.clip(centres, inset, 1 - inset))
        stretch = np.sqrt(2 * np.pi) * np.exp(means**2 / 2)
        log_mass = np.linalg.slogdet(covariances)[1] / 2 - chi2 / 2
        shares = np.maximum(special.softmax(log_mass), 0.1)
        shares = np.append(shares / shares.sum() * (1 - _MIN_PRIOR_SHARE), _MIN_PRIOR_SHARE)
        return cls(shares, means, covariances * stretch[:, None] * stretch[..., None])

    def draw(self, count: int, rng: np.random.Generator, even: bool = False) -> np.ndarray:
        """Rows of scores. `even` ones are not independent, and give weighted averages with less noise."""
        shape = count, self.means.shape[1]
        scores = special.ndtri(_even_places(*shape, rng)) if even else rng.standard_normal(shape)
        if not len(self.means):
            return scores
        component = rng.choice(len(self.shares), count, p=self.shares)
        tails = np.sqrt(rng.choice(_SPREADS, (count, 1), p=_SPREAD_SHARES))
        for place, root in enumerate(self._roots):
            own = component == place
            scores[own] = self.means[place] + scores[own] @ root.T * tails[own]
        return scores

    def density(self, scores: np.ndarray) -> np.ndarray:
        """At rows of scores."""
        return self._terms(scores).sum(axis=0)

    def refitted(self, scores: np.ndarray, log_weights: np.ndarray) -> "Proposal":
        """Expectation-maximisation on weighted draws, with more components if they allow it."""
        log_weights = _flattened(log_weights)
        draws = weighted_count(log_weights)
        heavy = log_weights > -9
        scores, log_weights = scores[heavy], log_weights[heavy]
        affordable = math.ceil(1 + draws / (_DRAWS_PER_COMPONENT_AND_DIMENSION * scores.shape[1]))
        start = self
        while len(start.means) < min(affordable, len(self.means) + _NEW_COMPONENTS, _MAX_COMPONENTS):
            start = start._grown(scores, log_weights)
        fit, weights = start, special.softmax(log_weights) * draws
        for _ in range(_EM_STEPS):
            fit = fit._improved(scores, weights, start)
        return fit

    def _grown(self, scores: np.ndarray, log_weights: np.ndarray) -> "Proposal":
        """With a new component where the present mixture is most short of draws."""
        worst = np.argmax(log_weights - np.log(self.density(scores)) / 4)
        shape = np.cov(scores.T, aweights=np.exp(log_weights), bias=True) / 2
        if len(self.means):
            shape = shape + self.shapes[self.shares[:-1].argmax()] / 8
        share = _NEW_SHARE if len(self.means) else 1 - _MIN_PRIOR_SHARE
        shares = np.append(share, (1 - share) * self.shares)
        shapes = np.concatenate([[shape + 1e-12 * np.eye(scores.shape[1])], self.shapes])
        return Proposal(shares, np.vstack([scores[worst], self.means]), shapes)

    def _improved(self, scores: np.ndarray, weights: np.ndarray, memory: "Proposal") -> "Proposal":
        """One step of expectation-maximisation, with `weights` in units of draws."""
        terms = self._terms(scores)
        owned = terms / terms.sum(axis=0) * weights
        counts = owned.sum(axis=1)
        pulls = owned[:-1]
        means = (pulls @ scores + memory.means) / (pulls.sum(axis=1, keepdims=True) + 1)
        offsets = scores.T - means[..., None]
        scatter = (offsets * pulls[:, None]) @ offsets.mT
        kept = (counts[:-1] + _MEMORY_DRAWS)[:, None, None]
        # Few draws understate a spread, and a narrow proposal costs more than a wide one.
        widening = 1.05 + 3 / kept
        shapes = (scatter + _MEMORY_DRAWS * memory.shapes) / kept * widening
        shares = np.maximum(counts / weights.sum(), [*[_MIN_SHARE] * len(means), _MIN_PRIOR_SHARE])
        return Proposal(shares / shares.sum(), means, shapes)

    @cached_property
    def _roots(self) -> np.ndarray:
        return np.linalg.cholesky(self.shapes)

    @cached_property
    def _whitening(self) -> np.ndarray:
        return np.linalg.inv(self._roots)

    def _terms(self, scores: np.ndarray) -> np.ndarray:
        """The density that each component, and last the prior, adds at each row of scores."""
        white = self._whitening @ scores.T
        white -= self._whitening @ self.means[..., None]
        squares = np.einsum("kdn,kdn->kn", white, white)
        heights = _SPREAD_SHARES / (2 * np.pi * _SPREADS) ** (scores.shape[1] / 2)
        # Each spread is four times the last, so one exponential serves all three. Denormals are slow.
        widest = np.exp(np.maximum(squares / (-2 * _SPREADS[2]), -40))
        wide = np.square(np.square(widest))
        profile = heights[0] * np.square(np.square(wide)) + heights[1] * wide + heights[2] * widest
        volumes = np.diagonal(self._roots, axis1=1, axis2=2).prod(axis=1, keepdims=True)
        return self.shares[:, None] * np.vstack([profile / volumes, np.exp(log_prior(scores))])


def _even_places(count: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    """Multiples of the square roots of primes fill the unit cube evenly (a Richtmyer sequence)."""
    primes = (n for n in itertools.count(2) if all(n % divisor for divisor in range(2, math.isqrt(n) + 1)))
    steps = np.sqrt(list(itertools.islice(primes, dimensions)))
    places = np.outer(np.arange(count), steps) + rng.random(dimensions)
    return np.maximum(places - np.floor(places), 1e-15)


def _flattened(log_weights: np.ndarray) -> np.ndarray:
    """The weights to a power at which enough of them count, with the greatest at 1."""
    log_weights = log_weights - log_weights.max()
    possible = np.count_nonzero(np.isfinite(log_weights))
    wanted = min(max(_MIN_DRAWS, _MIN_EFFICIENCY * possible), possible / 2)
    for _ in range(100):
        if weighted_count(log_weights) >= wanted:
            break
        log_weights = 0.7 * log_weights
    return log_weights
