"""The one adaptive proposal: Student-t components, mixed with the prior.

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

_DEGREES = 6
_MIN_PRIOR_SHARE, _MIN_SHARE, _NEW_SHARE = 0.03, 0.02, 0.2
_MAX_COMPONENTS = 12
#: Weights are flattened until they amount to this many draws, or to this share of all, so that a poor
#: proposal moves by stages.
_MIN_DRAWS, _MIN_EFFICIENCY = 30.0, 0.02
#: A component's old shape counts as this many draws when it is refitted.
_MEMORY_DRAWS = 8.0
_EM_STEPS = 4
#: The share of the component that guards the tails, and its variance over that of the whole mixture.
_GUARD_SHARE, _GUARD_SPREAD = 0.08, 4.0


def log_prior(scores: np.ndarray) -> np.ndarray:
    """The log density of a flat prior, at rows of normal scores."""
    return -(np.vecdot(scores, scores) + scores.shape[1] * np.log(2 * np.pi)) / 2


@dataclass(frozen=True)
class Proposal:
    """A density to draw from.

    Attributes:
        shares: The probability of each component, and last that of the prior.
        means: Over (component, dimension).
        shapes: The scale matrices, over (component, dimension, dimension).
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
        tails = np.sqrt(_DEGREES / rng.chisquare(_DEGREES, (count, 1)))
        for place, root in enumerate(self._roots):
            own = component == place
            scores[own] = self.means[place] + scores[own] @ root.T * tails[own]
        return scores

    def density(self, scores: np.ndarray) -> np.ndarray:
        """At rows of scores."""
        return self._terms(scores)[0].sum(axis=0)

    def refitted(self, scores: np.ndarray, log_weights: np.ndarray) -> "Proposal":
        """Expectation-maximisation on weighted draws, with one more component if they allow it."""
        log_weights = _flattened(log_weights)
        draws = weighted_count(log_weights)
        heavy = log_weights > -9
        scores, log_weights = scores[heavy], log_weights[heavy]
        start = self
        if len(self.means) < min(_MAX_COMPONENTS, 1 + draws / (8 * scores.shape[1])):
            start = self._grown(scores, log_weights)
        fit, weights = start, special.softmax(log_weights) * draws
        for _ in range(_EM_STEPS):
            fit = fit._improved(scores, weights, start)
        return fit

    def guarded(self) -> "Proposal":
        """With a wide component over all others, since a fit to draws is too thin where it has seen few."""
        weights = self.shares[:-1] / self.shares[:-1].sum()
        mean = weights @ self.means
        offsets = self.means - mean
        shape = np.tensordot(weights, self.shapes, 1) + (offsets.T * weights) @ offsets
        return self._with_component(_GUARD_SHARE, mean, _GUARD_SPREAD * shape)

    def _with_component(self, share: float, mean: np.ndarray, shape: np.ndarray) -> "Proposal":
        shares = np.append(share, (1 - share) * self.shares)
        return Proposal(shares, np.vstack([mean, self.means]), np.concatenate([[shape], self.shapes]))

    def _grown(self, scores: np.ndarray, log_weights: np.ndarray) -> "Proposal":
        """With a new component where the present mixture is most short of draws."""
        worst = np.argmax(log_weights - np.log(self.density(scores)) / 4)
        shape = np.cov(scores.T, aweights=np.exp(log_weights), bias=True) / 2
        if len(self.means):
            shape = shape + self.shapes[self.shares[:-1].argmax()] / 8
        share = _NEW_SHARE if len(self.means) else 1 - _MIN_PRIOR_SHARE
        return self._with_component(share, scores[worst], shape + 1e-12 * np.eye(scores.shape[1]))

    def _improved(self, scores: np.ndarray, weights: np.ndarray, memory: "Proposal") -> "Proposal":
        """One step of expectation-maximisation, with `weights` in units of draws."""
        terms, squares = self._terms(scores)
        owned = terms / terms.sum(axis=0) * weights
        counts = owned.sum(axis=1)
        # A Student-t discounts its far members.
        pulls = owned[:-1] * (_DEGREES + scores.shape[1]) / (_DEGREES + squares)
        means = (pulls @ scores + memory.means) / (pulls.sum(axis=1, keepdims=True) + 1)
        offsets = scores.T - means[..., None]
        scatter = (offsets * pulls[:, None]) @ offsets.mT
        kept = (counts[:-1] + _MEMORY_DRAWS)[:, None, None]
        # Few draws understate a spread, and a narrow proposal costs more than a wide one.
        widening = 1.1 + 3 / kept
        shapes = (scatter + _MEMORY_DRAWS * memory.shapes) / kept * widening
        shares = np.maximum(counts / weights.sum(), [*[_MIN_SHARE] * len(means), _MIN_PRIOR_SHARE])
        return Proposal(shares / shares.sum(), means, shapes)

    @cached_property
    def _roots(self) -> np.ndarray:
        return np.linalg.cholesky(self.shapes)

    @cached_property
    def _whitening(self) -> np.ndarray:
        return np.linalg.inv(self._roots)

    def _terms(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The density that each component and the prior add, and each component's squared distances."""
        dimensions = scores.shape[1]
        white = self._whitening @ scores.T
        white -= self._whitening @ self.means[..., None]
        squares = np.einsum("kdn,kdn->kn", white, white)
        norm = special.poch(_DEGREES / 2, dimensions / 2) / (np.pi * _DEGREES) ** (dimensions / 2)
        heights = norm / np.diagonal(self._roots, axis1=1, axis2=2).prod(axis=1, keepdims=True)
        densities = heights * np.exp(-(_DEGREES + dimensions) / 2 * np.log(1 + squares / _DEGREES))
        return self.shares[:, None] * np.vstack([densities, np.exp(log_prior(scores))]), squares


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
