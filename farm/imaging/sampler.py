"""Two emcee set-ups on the one likelihood: adapted independence proposals, and the paper's stretch moves."""

from dataclasses import dataclass

import emcee
import numpy as np
from scipy import special

from farm.imaging import parameters as p
from farm.imaging.amplitudes import draw_amplitudes
from farm.imaging.likelihood import Likelihood
from farm.imaging.modes import Mode
from farm.imaging.proposal import Proposal, log_prior
from farm.inference.convergence import effective_ranks, weighted_count

PAPER_WALKERS, PAPER_STEPS = 128, 2000
#: The most times that the paper's chain is run on by its own length.
_PAPER_EXTENSIONS = 8

_WALKERS = 32
_ROUND_DRAWS = 192
_MAX_WARM_UP_ROUNDS = 12
#: Warm-up ends when its draws are worth this many.
_WARM_DRAWS = 100.0
#: A proposal whose draws are worth this share of their number is left as it is.
_GOOD_EFFICIENCY = 0.6
#: The most draws for each effective sample wanted, and the fewest effective samples that it is reckoned on.
_MAX_DRAWS_PER_SAMPLE, _BUDGET_SAMPLES = 150, 400
_MAX_SEGMENT_STEPS = 256


@dataclass(frozen=True)
class Chain:
    """Equally weighted rows of parameters, and the effective number of host fluxes among them."""

    points: np.ndarray
    ess: float


def _seeded(coordinates: np.ndarray, rng: np.random.Generator) -> emcee.State:
    # emcee draws from a RandomState, which it otherwise copies from NumPy's global one.
    return emcee.State(
        coordinates, random_state=("MT19937", rng.integers(2**32, size=624, dtype=np.uint32), 624)
    )


class Pool:
    """Every draw so far, with what weighting it needs.

    A draw takes its non-linear parameters from a `Proposal`, and the rest from nearly their posterior given
    those. The ratio of the true posterior to that density is kept, so neither step needs to be exact.
    """

    def __init__(self, likelihood: Likelihood, modes: list[Mode], rng: np.random.Generator) -> None:
        self.likelihood, self.rng = likelihood, rng
        self.box = box = likelihood.model.box.facing(modes[0].point[p.ANGLE])
        free = likelihood.nonlinear
        self._low, self._range = box.low[free], (box.high - box.low)[free]
        centres, covariances = [], []
        for mode in modes:
            point, order = box.folded(mode.point), np.arange(p.COUNT)
            if point[p.A] != mode.point[p.A]:
                order[[p.A, p.B]] = p.B, p.A
            centres.append((point[free] - self._low) / self._range)
            covariances.append(
                mode.covariance[np.ix_(order[free], order[free])] / np.outer(self._range, self._range)
            )
        self.proposal = Proposal.about(
            np.array(centres), np.array(covariances), np.array([mode.chi2 for mode in modes])
        )
        self.scores, self.points = np.empty((0, len(free))), np.empty((0, p.COUNT))
        self.chi2, self._log_target, self._drawn_density = np.empty((3, 0))
        self._rounds: list[tuple[int, Proposal]] = []
        self._efficiency = 1.0

    def extend(self, count: int) -> None:
        """Make `count` more draws, after refitting the proposal if the last ones were poor."""
        if self._efficiency < _GOOD_EFFICIENCY:
            self.proposal = self.proposal.refitted(self.scores, self.log_weights())
        likelihood, box, rng = self.likelihood, self.box, self.rng
        scores = self.proposal.draw(count, rng)
        points = np.tile(likelihood.anchor.point, (count, 1))
        points[:, likelihood.nonlinear] = self._low + self._range * special.ndtr(scores).clip(
            1e-15, 1 - 1e-15
        )
        gram, pull = likelihood.quadratic(points)
        fluxes = likelihood.linear[: 1 + likelihood.model.has_quasar]
        limits = np.column_stack([box.low[fluxes], box.high[fluxes]])
        amplitudes, log_density = draw_amplitudes(
            gram, pull, limits, rng.random((count, 2)), rng.standard_normal(pull.shape)
        )
        points, chi2 = (
            likelihood.with_amplitudes(points, amplitudes),
            likelihood.chi2_of(gram, pull, amplitudes),
        )
        log_target = log_prior(scores) - (chi2 - likelihood.anchor_chi2) / 2 - log_density
        if likelihood.shifting:
            # The prior is uniform in the quasar's position, but flux × shift was drawn.
            log_target -= 2 * np.log(points[:, p.QUASAR_FLUX])
        inside = box.holds(points) & np.isfinite(log_target)
        log_target, chi2 = np.where(inside, log_target, -1e30), np.where(inside, chi2, np.inf)

        earlier = sum((size * old.density(scores) for size, old in self._rounds), np.zeros(count))
        self._rounds.append((count, self.proposal))
        self.scores, self.points = np.vstack([self.scores, scores]), np.vstack([self.points, points])
        self.chi2, self._log_target = np.r_[self.chi2, chi2], np.r_[self._log_target, log_target]
        density = self.proposal.density(self.scores)
        self._drawn_density = np.r_[self._drawn_density, earlier] + count * density
        #: The log of the posterior over the present proposal, at every draw.
        self.log_ratio = self._log_target - np.log(density)
        self._efficiency = weighted_count(self.log_ratio[-count:]) / count

    def log_weights(self) -> np.ndarray:
        """Each draw's weight, as one from the mixture of all rounds' proposals (Cornuet et al. 2012)."""
        return self._log_target - np.log(self._drawn_density)

    def warm_up(self) -> None:
        for round_ in range(_MAX_WARM_UP_ROUNDS):
            self.extend(_ROUND_DRAWS * (1 + round_ // 4))
            if weighted_count(self.log_weights()) >= _WARM_DRAWS:
                break

    def choose(self, count: int) -> np.ndarray:
        """The places of `count` draws from the posterior, by systematic resampling."""
        cumulative = np.cumsum(special.softmax(self.log_weights()))
        return np.searchsorted(cumulative, (self.rng.random() + np.arange(count)) / count * cumulative[-1])


class _PoolSampler(emcee.EnsembleSampler):
    """Walkers whose coordinate is a place in a pool."""

    def compute_log_prob(self, coords: np.ndarray) -> tuple[np.ndarray, None]:
        """A look-up, without emcee's checks on each value, which cost a tenth of a fit."""
        return self.log_prob_fn(coords[:, 0].astype(int)), None


def _walk(pool: Pool, walkers: np.ndarray, steps: int) -> np.ndarray:
    """The walkers' places in the pool over `steps` independence moves.

    Such proposals do not depend on the walkers, so all are drawn and evaluated first, in one batch.
    """
    first = len(pool.points)
    pool.extend(steps * _WALKERS)
    offers = iter(np.arange(first, len(pool.points), dtype=float).reshape(steps, _WALKERS, 1))
    move = emcee.moves.MHMove(lambda _walkers, _random: (next(offers), 0.0))
    sampler = _PoolSampler(_WALKERS, 1, pool.log_ratio.take, moves=move)
    start = _seeded(walkers[:, None].astype(float), pool.rng)
    states = sampler.sample(start, iterations=steps, store=False, skip_initial_state_check=True)
    return np.array([state.coords[:, 0].astype(int) for state in states])


def independence_chain(pool: Pool, min_ess: float) -> Chain:
    """Run on, refitting the proposal between stretches, until the chain is long enough or hopeless."""
    places = pool.choose(_WALKERS)[None]
    ess, per_step = 0.0, 0.4 * _WALKERS
    while ess < min_ess and places.size < _MAX_DRAWS_PER_SAMPLE * max(min_ess, _BUDGET_SAMPLES):
        steps = int(
            np.clip(1.1 * (min_ess - ess) / per_step, 8, min(max(24, len(places)), _MAX_SEGMENT_STEPS))
        )
        places = np.vstack([places, _walk(pool, places[-1], steps)])
        # The first half is burn-in if it does more harm than good. The weights bound the result, because
        # they show a region that the proposal seldom reaches before any walker has stuck there.
        fluxes = pool.points[places, p.HOST_FLUX]
        ess, burn = max((effective_ranks(fluxes[start:]), start) for start in (1, len(places) // 2))
        ess = min(ess, weighted_count(pool.log_weights()))
        per_step = ess / (len(places) - burn)
    return Chain(pool.points[places[burn:].ravel()], ess)


def paper_chain(pool: Pool, min_ess: float) -> Chain:
    """128 walkers × 2000 stretch moves in every parameter (Berger et al. §2.3); a quarter is burn-in."""
    likelihood, box, free = pool.likelihood, pool.box, pool.box.free
    is_flux = np.isin(free, [p.HOST_FLUX, p.QUASAR_FLUX])

    def to_points(coordinates: np.ndarray) -> np.ndarray:
        points = np.tile(likelihood.anchor.point, (len(coordinates), 1))
        points[:, free] = coordinates
        points[:, free[is_flux]] = np.exp(coordinates[:, is_flux])
        return points

    def log_probability(coordinates: np.ndarray) -> np.ndarray:
        points, result = to_points(coordinates), np.full(len(coordinates), -np.inf)
        inside = box.holds(points)
        if inside.any():
            result[inside] = -likelihood.chi2(points[inside]) / 2
        return result

    # Walkers must differ, so each starts a little way towards a draw of its own.
    own = pool.points[np.argsort(pool.log_weights())[-PAPER_WALKERS:]]
    start = (0.99 * pool.points[pool.choose(PAPER_WALKERS)] + 0.01 * own)[:, free]
    start[:, is_flux] = np.log(start[:, is_flux])
    sampler = emcee.EnsembleSampler(PAPER_WALKERS, len(free), log_probability, vectorize=True)
    state, thin = _seeded(start, pool.rng), 10
    for _ in range(1 + _PAPER_EXTENSIONS):
        state = sampler.run_mcmc(state, PAPER_STEPS // thin, thin_by=thin, skip_initial_state_check=True)
        points = to_points(sampler.get_chain(discard=PAPER_STEPS // thin // 4, flat=True))
        ess = effective_ranks(points[:, p.HOST_FLUX].reshape(-1, PAPER_WALKERS))
        if ess >= min_ess:
            break
    return Chain(points, ess)
