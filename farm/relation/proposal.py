"""A Gaussian mixture that is fitted to a posterior, for an independence move to draw from.

It lives in coordinates in which a flat prior is the unit normal, so that a posterior cut off by its prior
has no edge.
"""

from collections.abc import Callable

import numpy as np

from farm.errors import InputError

LogDensity = Callable[[np.ndarray], np.ndarray]

_DRAWS_A_ROUND = 384
_ROUNDS_KEPT = 6
_MOST_ROUNDS = 40
_ELITE = 32
_MOST_COMPONENTS = 7


class Mixture:
    def __init__(self, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> None:
        self.weights, self.means, self.covariances = weights / weights.sum(), means, covariances
        self._factors = np.linalg.cholesky(covariances)
        # Each component's log density is a quadratic form in (1, point), so one product gives them all.
        whiten = np.linalg.inv(self._factors)
        affine = np.concatenate([-whiten @ means[:, :, None], whiten], axis=2)
        self._forms = -0.5 * (affine.transpose(0, 2, 1) @ affine).reshape(len(weights), -1)
        self._forms[:, 0] += np.log(self.weights) - np.log(np.einsum("kii->ki", self._factors)).sum(axis=1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        which = rng.choice(len(self.weights), count, p=self.weights)
        normal = rng.standard_normal((count, self.means.shape[1]))
        return self.means[which] + np.einsum("nij,nj->ni", self._factors[which], normal)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Up to a constant that all mixtures share."""
        peak, scaled = self.components(_products(points))
        return peak + np.log(scaled.sum(axis=0))

    def components(self, products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log of the greatest component at each point, and every component as a share of it."""
        logs = self._forms @ products
        peak = logs.max(axis=0)
        return peak, np.exp(np.maximum(logs - peak, -60))

    def defended(self) -> "Mixture":
        """With a wider copy for the tails, and the prior itself, which bounds posterior / proposal."""
        size = self.means.shape[1]
        return Mixture(
            np.concatenate([0.84 * self.weights, 0.14 * self.weights, [0.02]]),
            np.concatenate([self.means, self.means, np.zeros((1, size))]),
            np.concatenate([1.1 * self.covariances, 4.5 * self.covariances, np.eye(size)[None]]),
        )

    def thickened(self, draws: np.ndarray, log_target: np.ndarray) -> "Mixture":
        """With more components about those draws of the target that this proposal most neglects."""
        _, distinct = np.unique(log_target, return_index=True)
        neglect = log_target[distinct] - self.log_density(draws[distinct])
        worst = distinct[np.argsort(neglect)[-4:]]
        covariances = np.repeat([0.15 * np.cov(draws.T), 0.02 * np.cov(draws.T)], len(worst), axis=0)
        return Mixture(
            np.concatenate([self.weights, np.full(len(covariances), 0.12 / len(covariances))]),
            np.concatenate([self.means, draws[worst], draws[worst]]),
            np.concatenate([self.covariances, covariances]),
        )


def adapt(
    target: LogDensity, size: int, enough: float, rng: np.random.Generator
) -> tuple[Mixture, np.ndarray, np.ndarray]:
    """A proposal close to `target`, and points with log weights that amount to `enough` draws from it.

    Adaptive multiple importance sampling (Cornuet et al. 2012), from the prior inward. While a few points
    hold all the weight, the best are given equal weights, which closes in on a narrow posterior.
    """
    proposal = Mixture(np.ones(1), np.zeros((1, size)), np.eye(size)[None])
    recent: list[tuple[Mixture, np.ndarray, np.ndarray]] = []
    found = None
    for _ in range(_MOST_ROUNDS):
        drawn = proposal.draw(_DRAWS_A_ROUND, rng)
        recent = [*recent[1 - _ROUNDS_KEPT :], (proposal, drawn, target(drawn))]
        points, log_target = (np.concatenate([past[part] for past in recent]) for part in (1, 2))
        points, log_target = points[np.isfinite(log_target)], log_target[np.isfinite(log_target)]
        if len(points) <= 2 * size:
            continue
        logs = np.array([past[0].log_density(points) for past in recent])
        log_weights = log_target - logs.max(axis=0) - np.log(np.exp(logs - logs.max(axis=0)).sum(axis=0))
        effective = _effective(np.exp(log_weights - log_weights.max()))
        cap = np.sort(log_weights)[-_ELITE:][0] if effective < 1.5 * _ELITE else log_weights.max()
        proposal = _fit(points, np.exp(np.minimum(log_weights - cap, 0))).defended()
        found = proposal, points, log_weights
        if effective >= enough:
            break
    if found is None or len(found[1]) < 2 * _ELITE:
        raise InputError("almost no relation within the priors fits the data and the counts; widen them")
    return found


def _fit(points: np.ndarray, weights: np.ndarray) -> Mixture:
    """Weighted expectation maximisation, from slices along the longest axis."""
    points, weights = points[weights > 1e-4], weights[weights > 1e-4]
    effective = _effective(weights)
    weights = weights * effective / weights.sum()
    count, size = int(np.clip(effective // 50, 1, _MOST_COMPONENTS)), points.shape[1]
    overall = np.cov(points.T, aweights=weights, ddof=0) + 1e-12 * np.eye(size)
    order = np.argsort(points @ np.linalg.eigh(overall)[1][:, -1])
    products, weights = _products(points[order]), weights[order]
    slices = np.minimum((weights.cumsum() - weights / 2) * count // effective, count - 1)
    shares = (slices == np.arange(count)[:, None]) + 1e-6
    for _ in range(1 if count == 1 else 12):
        moments = ((shares * (weights / shares.sum(axis=0))) @ products.T).reshape(count, size + 1, size + 1)
        members = moments[:, :1, :1]
        means = moments[:, :1, 1:] / members
        spread = moments[:, 1:, 1:] - members * means.transpose(0, 2, 1) * means
        # A point's worth of the whole cloud keeps a component with few members from collapsing.
        mixture = Mixture(members[:, 0, 0], means[:, 0], (spread + overall) / (members + 1))
        shares = mixture.components(products)[1]
    return mixture


def _products(points: np.ndarray) -> np.ndarray:
    """All pairwise products of (1, point), over (pair, point)."""
    padded = np.ones((points.shape[1] + 1, len(points)))
    padded[1:] = points.T
    return (padded[:, None] * padded[None]).reshape(-1, len(points))


def _effective(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights**2).sum())
