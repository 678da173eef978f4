"""Importance sampling of a density on the unit cube: from even draws and, if too few count, adaptively."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

#: For points in the cube, ln of the density and a row of quantities.
Target = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

DRAWS = 4096
#: If more rounds of even draws than this would be needed, adapting is cheaper.
MOST_EVEN_ROUNDS = 5
MOST_ROUNDS = 60
#: Each mixture is fitted to at least this many effective points.
GUIDES = 300
COMPONENTS = 12
DEGREES_OF_FREEDOM = 8


@dataclass(frozen=True)
class Samples:
    """Rows of the target's quantities, with weights that sum to 1."""

    values: np.ndarray
    weights: np.ndarray

    @property
    def effective(self) -> float:
        return float(1 / (self.weights @ self.weights))


def sample(target: Target, dimensions: int, effective: int, rng: np.random.Generator) -> Samples:
    """At least `effective` independent samples' worth, unless the density defeats the sampler."""
    shift = rng.random(dimensions)
    points = _even_points(0, DRAWS, shift)
    ln_density, values = target(points)
    while (have := _effective(ln_density)) < effective:
        if have / len(points) < GUIDES / (MOST_EVEN_ROUNDS * DRAWS):
            return _adapt(target, points, ln_density, effective, rng)
        more = _even_points(len(points), int(1.25 * len(points) * effective / have), shift)
        old, new = (points, ln_density, values), (more, *target(more))
        points, ln_density, values = map(np.concatenate, zip(old, new, strict=True))
    return Samples(values, _weights(ln_density))


def _even_points(start: int, stop: int, shift: np.ndarray) -> np.ndarray:
    """Multiples of the square roots of primes fill the cube evenly (a Richtmyer sequence)."""
    points = np.outer(np.arange(start, stop), np.sqrt([2, 3, 5, 7, 11, 13, 17, 19][: len(shift)])) + shift
    return points - np.floor(points)


def _weights(ln_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(np.maximum(ln_weights - ln_weights.max(), -200))
    return weights / weights.sum()


def _effective(ln_weights: np.ndarray) -> float:
    weights = _weights(ln_weights)
    return float(1 / (weights @ weights))


def _adapt(
    target: Target, points: np.ndarray, ln_density: np.ndarray, effective: int, rng: np.random.Generator
) -> Samples:
    """Population Monte Carlo (Cappé et al. 2008), in coordinates where the cube is a unit normal.

    While few points count, their weights are raised to a power under 1, so that each mixture moves
    only part of the way from the last towards the target.
    """
    normal, ln_weights = ndtri(points.clip(1e-12, 1 - 1e-12)), ln_density
    kept: list[Samples] = []
    for _ in range(MOST_ROUNDS + effective // 20):
        power = _softening(ln_weights)
        mixture = _Mixture(normal, _weights(power * ln_weights), rng)
        normal = mixture.draw(DRAWS, rng)
        ln_density, values = target(ndtr(normal))
        ln_weights = ln_density - 0.5 * np.einsum("ij,ij->i", normal, normal) - mixture.ln_density(normal)
        # Rounds on the way in see only part of the target, so they are dropped.
        latest = Samples(values, _weights(ln_weights))
        kept = [*kept, latest] if power > 0.5 or kept else []
        if sum(part.effective for part in kept) >= effective:
            break
    kept = kept or [latest]
    weights = np.concatenate([part.weights * part.effective for part in kept])
    return Samples(np.concatenate([part.values for part in kept]), weights / weights.sum())


def _softening(ln_weights: np.ndarray) -> float:
    """The highest power of the weights, up to 1, at which `GUIDES` points count."""
    if _effective(ln_weights) >= GUIDES:
        return 1.0
    low, high = np.log(1e-7), 0.0
    for _ in range(8):
        middle = (low + high) / 2
        low, high = (middle, high) if _effective(np.exp(middle) * ln_weights) >= GUIDES else (low, middle)
    return float(np.exp(low))


class _Mixture:
    """Student-t components fitted to weighted points, with tails wider than the target's."""

    def __init__(self, points: np.ndarray, weights: np.ndarray, rng: np.random.Generator):
        drawn = np.searchsorted(np.cumsum(weights), (np.arange(3 * GUIDES) + rng.random()) / (3 * GUIDES))
        points = points[np.minimum(drawn, len(points) - 1)]
        spread = np.cov(points.T) + 1e-12 * np.eye(points.shape[1])
        self._set(
            np.ones(COMPONENTS),
            points[rng.integers(len(points), size=COMPONENTS)],
            np.array([spread / 3] * COMPONENTS),
        )
        for _ in range(6):  # expectation-maximisation
            ln_parts = self._ln_parts(points)
            shares = np.exp(ln_parts - ln_parts.max(axis=0)) + 1e-12
            shares /= shares.sum(axis=0)
            counts = shares.sum(axis=1)
            means = shares @ points / counts[:, None]
            offsets = points - means[:, None]
            scatter = (offsets * shares[..., None]).swapaxes(1, 2) @ offsets
            # Two points' worth of the whole spread keeps a small component from collapsing.
            self._set(counts + 10, means, (scatter + 2 * spread) / (counts + 2)[:, None, None])

    def _set(self, shares: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> None:
        self._shares, self._means, self._roots = shares / shares.sum(), means, np.linalg.cholesky(covariances)
        self._whiten = np.linalg.inv(self._roots)
        self._ln_scale = np.log(self._shares) - np.log(np.diagonal(self._roots, axis1=1, axis2=2)).sum(axis=1)

    def _ln_parts(self, points: np.ndarray) -> np.ndarray:
        """Each component's ln density at each point, up to a common constant."""
        white = self._whiten @ points.T - self._whiten @ self._means[..., None]
        distance = np.einsum("kdn,kdn->kn", white, white)
        return self._ln_scale[:, None] - (DEGREES_OF_FREEDOM + points.shape[1]) / 2 * np.log(
            DEGREES_OF_FREEDOM + distance
        )

    def ln_density(self, points: np.ndarray) -> np.ndarray:
        ln_parts = self._ln_parts(points)
        peak = ln_parts.max(axis=0)
        return peak + np.log(np.exp(ln_parts - peak).sum(axis=0))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        steps = rng.standard_normal((count, self._means.shape[1]))
        steps *= np.sqrt(DEGREES_OF_FREEDOM / rng.chisquare(DEGREES_OF_FREEDOM, (count, 1)))
        groups = np.split(steps, np.round(count * np.cumsum(self._shares[:-1])).astype(int))
        return np.concatenate(
            [
                mean + group @ root.T
                for group, mean, root in zip(groups, self._means, self._roots, strict=True)
            ]
        )
