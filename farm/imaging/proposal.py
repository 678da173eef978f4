"""The independence proposal for the non-linear parameters: Student-t components, mixed with the prior.

It lives in normal scores, Φ⁻¹ of the place within the prior's range. There the prior is a unit normal with
no edges, and a posterior piled against an edge is one more rounded hill.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from farm.inference.convergence import weighted_count

_DEGREES = 10.0
_MIN_PRIOR_SHARE, _MIN_SHARE = 0.03, 0.02
_MAX_COMPONENTS = 8
#: Weights are flattened until they amount to this many draws, so that a poor proposal moves by stages.
_MIN_DRAWS = 30.0
#: A component's old shape counts as this many draws when it is refitted.
_MEMORY_DRAWS = 8.0
_EM_STEPS = 4


def log_prior(scores: np.ndarray) -> np.ndarray:
    return -(np.vecdot(scores, scores) + scores.shape[1] * np.log(2 * np.pi)) / 2


@dataclass(frozen=True)
class Proposal:
    """`shares` has one entry for each component, then one for the prior."""

    shares: np.ndarray
    means: np.ndarray
    shapes: np.ndarray

    @classmethod
    def about(cls, centres: np.ndarray, covariances: np.ndarray, chi2: np.ndarray) -> "Proposal":
        """One component for each mode, given in units of the priors' ranges."""
        inset = np.minimum(0.7 * np.sqrt(np.diagonal(covariances, axis1=1, axis2=2)), 0.3)
        means = special.ndtri(np.clip(centres, inset, 1 - inset))
        stretch = np.sqrt(2 * np.pi) * np.exp(means**2 / 2)
        log_mass = np.linalg.slogdet(covariances)[1] / 2 - chi2 / 2
        shares = np.maximum(special.softmax(log_mass), 0.1)
        shares = np.r_[shares / shares.sum() * (1 - _MIN_PRIOR_SHARE), _MIN_PRIOR_SHARE]
        return cls(shares, means, covariances * stretch[:, None] * stretch[..., None])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        component = rng.choice(len(self.shares), count, p=self.shares)
        scores = rng.standard_normal((count, self.means.shape[1]))
        tails = np.sqrt(_DEGREES / rng.chisquare(_DEGREES, (count, 1)))
        for i, root in enumerate(np.linalg.cholesky(self.shapes)):
            own = component == i
            scores[own] = self.means[i] + scores[own] @ root.T * tails[own]
        return scores

    def _terms(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The density that each component and the prior add, and each component's squared distances."""
        n = scores.shape[1]
        roots = np.linalg.cholesky(self.shapes)
        white = np.linalg.inv(roots) @ (scores.T - self.means[..., None])
        squares = np.sum(white * white, axis=1)
        norm = special.poch(_DEGREES / 2, n / 2) / (np.pi * _DEGREES) ** (n / 2)
        heights = norm / np.diagonal(roots, axis1=1, axis2=2).prod(axis=1, keepdims=True)
        densities = heights * np.exp(-(_DEGREES + n) / 2 * np.log1p(squares / _DEGREES))
        return self.shares[:, None] * np.vstack([densities, np.exp(log_prior(scores))]), squares

    def density(self, scores: np.ndarray) -> np.ndarray:
        return self._terms(scores)[0].sum(axis=0)

    def refitted(self, scores: np.ndarray, log_weights: np.ndarray) -> "Proposal":
        """Expectation-maximisation on weighted draws, with one more component if they allow it."""
        log_weights = log_weights - log_weights.max()
        for _ in range(30):
            if weighted_count(log_weights) >= _MIN_DRAWS:
                break
            log_weights = 0.7 * log_weights
        draws = weighted_count(log_weights)
        heavy = log_weights > -12
        scores, log_weights = scores[heavy], log_weights[heavy]
        weights = special.softmax(log_weights) * draws
        fit = self
        if len(self.means) < min(_MAX_COMPONENTS, 1 + draws / (8 * scores.shape[1])):
            # The new one starts where the present mixture is most short of draws.
            worst = np.argmax(log_weights - np.log(self.density(scores)) / 4)
            shape = (
                np.cov(scores.T, aweights=weights, bias=True) / 2 + self.shapes[self.shares[:-1].argmax()] / 8
            )
            shares = np.r_[0.2, 0.8 * self.shares]
            fit = Proposal(
                shares, np.vstack([scores[worst], self.means]), np.concatenate([[shape], self.shapes])
            )
        memory = fit
        for _ in range(_EM_STEPS):
            terms, squares = fit._terms(scores)
            owned = terms / terms.sum(axis=0) * weights
            counts = owned.sum(axis=1)
            pulls = owned[:-1] * (_DEGREES + scores.shape[1]) / (_DEGREES + squares)
            means = (pulls @ scores + memory.means) / (pulls.sum(axis=1, keepdims=True) + 1)
            offsets = scores.T - means[..., None]
            scatter = (offsets * pulls[:, None]) @ offsets.transpose(0, 2, 1)
            # Few draws understate a spread, and a narrow proposal costs more than a wide one.
            kept = (counts[:-1] + _MEMORY_DRAWS)[:, None, None]
            shapes = (scatter + _MEMORY_DRAWS * memory.shapes) / kept * (1.1 + 3 / kept)
            shares = np.maximum(counts / draws, [*[_MIN_SHARE] * len(means), _MIN_PRIOR_SHARE])
            fit = Proposal(shares / shares.sum(), means, shapes)
        return fit
