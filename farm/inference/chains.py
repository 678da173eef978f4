"""Markov chains through emcee: independence moves from a pool's proposal, or the papers' stretch moves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import emcee
import numpy as np

from farm.inference.convergence import effective_ranks, split_r_hat
from farm.inference.sampling import Pool

WALKERS = 32
_SHORTEST_STRETCH, _BATCH_STEPS = 8, 256
#: A chain with this many effective samples a draw has no start to forget.
_BRISK = 0.3


@dataclass(frozen=True, eq=False)
class Chain:
    """Equally weighted draws.

    Attributes:
        draws: Over (walker, step, value).
        watched: The places of the values that have to converge.
        effective_samples: Of each watched value.
        acceptance: The share of moves that were accepted.
    """

    draws: np.ndarray
    watched: Sequence[int]
    effective_samples: np.ndarray
    acceptance: float

    @property
    def r_hat(self) -> np.ndarray:
        """Gelman and Rubin's statistic of each watched value."""
        return split_r_hat(self.draws[..., self.watched])


class IndependenceMove(emcee.moves.Move):
    """Metropolis–Hastings with proposals from a pool. Walkers are at normal scores, with values as blobs.

    Such proposals do not depend on the walkers, so those of many steps are evaluated in one batch.
    """

    def __init__(self, pool: Pool) -> None:
        #: How many more steps are planned, so that no batch is drawn in vain.
        self.steps_ahead = 0
        self._pool = pool
        self._offers: list[tuple[np.ndarray, ...]] = []

    def _draw_batch(self, state: emcee.State) -> None:
        steps = min(max(self.steps_ahead, 1), _BATCH_STEPS)
        self.steps_ahead -= steps
        drawn = self._pool.extend(steps * WALKERS)
        columns = drawn.scores, drawn.log_target, drawn.values, drawn.log_ratio
        by_step = (column.reshape(steps, WALKERS, *column.shape[1:]) for column in columns)
        self._offers = list(zip(*by_step, strict=True))
        # The pool may have refitted its proposal.
        self._log_ratio = state.log_prob - np.log(drawn.proposal.density(state.coords))

    def propose(self, model: Any, state: emcee.State) -> tuple[emcee.State, np.ndarray]:
        """One step of every walker, as emcee calls it."""
        if not self._offers:
            self._draw_batch(state)
        scores, log_target, values, log_ratio = self._offers.pop()
        accepted = log_ratio + model.random.standard_exponential(WALKERS) > self._log_ratio
        self._log_ratio[accepted] = log_ratio[accepted]
        return self.update(state, emcee.State(scores, log_target, values), accepted), accepted


def independence_chain(pool: Pool, watched: Sequence[int], min_ess: float, max_steps: int) -> Chain:
    """Run 32 walkers from a filled pool, until each watched value has `min_ess` or `max_steps` are made."""
    move, start = IndependenceMove(pool), pool.choose(WALKERS)
    sampler = emcee.EnsembleSampler(WALKERS, pool.scores.shape[1], pool.target, moves=move)
    state = emcee.State(pool.scores[start], pool.log_target[start], pool.values[start], _seed(pool.rng))
    ess, per_step = np.zeros(len(watched)), 0.4 * WALKERS
    while ess.min() < min_ess and sampler.iteration < max_steps:
        # The proposal is refitted between stretches, so each at most doubles the chain.
        longest = max(3 * _SHORTEST_STRETCH, sampler.iteration)
        wanted = np.clip(1.1 * (min_ess - ess.min()) / per_step, _SHORTEST_STRETCH, longest)
        move.steps_ahead = min(int(wanted), max_steps - sampler.iteration)
        state = sampler.run_mcmc(state, move.steps_ahead, skip_initial_state_check=True)
        kept, ess = _after_burn_in(sampler.get_blobs(), watched)
        # The weights show a region that the proposal seldom reaches before any walker has stuck there.
        pools_spanned = max(1, len(kept) * WALKERS / len(pool.scores))
        ess = np.minimum(ess, pool.effective * pools_spanned)
        per_step = ess.min() / len(kept)
    return Chain(kept.swapaxes(0, 1), watched, ess, float(sampler.acceptance_fraction.mean()))


def stretch_chain(
    log_probability: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    values: Callable[[np.ndarray], np.ndarray],
    watched: Sequence[int],
    rng: np.random.Generator,
    *,
    steps: int,
    burn_steps: int,
    thin: int = 1,
    min_ess: float = 0.0,
    max_runs: int = 1,
) -> Chain:
    """emcee's own stretch moves, as the papers use them.

    Args:
        log_probability: Of rows of coordinates.
        start: The coordinates of each walker.
        values: Turns rows of coordinates into the rows to keep, of which those at `watched` must converge.
        steps: The length of a run. The first `burn_steps` are dropped, and one in `thin` is kept.
        min_ess: Until the watched values have this, further runs are added, up to `max_runs` in all.
    """
    walkers, dimensions = start.shape
    sampler = emcee.EnsembleSampler(walkers, dimensions, log_probability, vectorize=True)
    state = emcee.State(start, random_state=_seed(rng))
    for _ in range(max_runs):
        state = sampler.run_mcmc(state, steps // thin, thin_by=thin, skip_initial_state_check=True)
        rows = values(sampler.get_chain(discard=burn_steps // thin, flat=True))
        kept = rows.reshape(-1, walkers, rows.shape[1])
        ess = _effective(kept, watched)
        if ess.min() >= min_ess:
            break
    return Chain(kept.swapaxes(0, 1), watched, ess, float(sampler.acceptance_fraction.mean()))


def _after_burn_in(by_step: np.ndarray, watched: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The chain, less its first half if that does more harm than good, and its effective samples."""
    whole = _effective(by_step, watched)
    later = by_step[len(by_step) // 2 :]
    if (
        whole.min() < _BRISK * len(by_step) * WALKERS
        and (ess := _effective(later, watched)).min() > whole.min()
    ):
        return later, ess
    return by_step, whole


def _effective(by_step: np.ndarray, watched: Sequence[int]) -> np.ndarray:
    return np.array([effective_ranks(by_step[..., place]) for place in watched])


def _seed(rng: np.random.Generator) -> tuple[str, np.ndarray, int]:
    """emcee draws from a RandomState, which it otherwise copies from NumPy's global one."""
    return "MT19937", rng.integers(2**32, size=624, dtype=np.uint32), 624
