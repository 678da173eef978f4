"""Samples a posterior within a box with emcee, until there are enough effective samples."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import emcee
import numpy as np
from scipy.special import ndtr

from farm.inference import convergence
from farm.relation.proposal import LogDensity, Mixture, adapt
from farm.relation.settings import Sampler

WALKERS = 32
#: Walkers start from importance-weighted draws of the posterior, so there is little to forget.
BURN_STEPS = 8
#: Ziparo §2.4.
PAPER_STEPS, PAPER_BURN_STEPS = 20_000, 5_000
_STEPS_A_BLOCK = 8
_MOST_ATTEMPTS = 6
#: Effective samples a draw, under which a proposal is worth mending.
_LEAST_EFFICIENCY = 0.12


@dataclass(frozen=True, eq=False)
class Chain:
    """`draws` is over (walker, step, quantity)."""

    draws: np.ndarray
    effective_samples: np.ndarray
    r_hat: np.ndarray
    acceptance: float


class IndependenceMove(emcee.moves.Move):
    """Metropolis–Hastings with proposals from a fixed mixture.

    They do not depend on where the walkers are, so several steps' worth are evaluated in one call.
    """

    def __init__(self, mixture: Mixture, start: np.ndarray, rng: np.random.Generator) -> None:
        self._mixture, self._rng = mixture, rng
        self._log_proposal = mixture.log_density(start)
        self._ahead: Iterator[tuple[np.ndarray, ...]] = iter(())

    def propose(self, model: Any, state: emcee.State) -> tuple[emcee.State, np.ndarray]:
        if (step := next(self._ahead, None)) is None:
            points = self._mixture.draw(_STEPS_A_BLOCK * WALKERS, self._rng)
            luck = self._rng.standard_exponential(len(points))
            block = points, model.log_prob_fn(points), self._mixture.log_density(points), luck
            self._ahead = zip(*(part.reshape(-1, WALKERS, *part.shape[1:]) for part in block), strict=True)
            step = next(self._ahead)
        points, log_prob, log_proposal, luck = step
        accepted = log_prob - log_proposal + luck > state.log_prob - self._log_proposal
        self._log_proposal[accepted] = log_proposal[accepted]
        return self.update(state, emcee.State(points, log_prob=log_prob), accepted), accepted


def sample_posterior(
    log_posterior: LogDensity,
    bounds: np.ndarray,
    quantities: Callable[[np.ndarray], np.ndarray],
    settings: Sampler,
    rng: np.random.Generator,
) -> Chain:
    """Draw from a vectorised density within `bounds` (parameter, [low, high]).

    The chain holds `quantities(parameters)`, and it is they that must reach the effective sample size.
    """
    low, span = bounds[:, 0], bounds[:, 1] - bounds[:, 0]

    def in_box(points: np.ndarray) -> np.ndarray:
        return low + span * ndtr(points)

    def target(points: np.ndarray) -> np.ndarray:
        return log_posterior(in_box(points)) - 0.5 * (points**2).sum(axis=-1)

    enough = min(max(settings.effective_samples / 4, 250), 500)
    mixture, points, log_weights = adapt(target, len(bounds), enough, rng)
    start = points[np.argsort(log_weights + rng.gumbel(size=len(points)))[-WALKERS:]]

    if settings.kind == "paper":
        sampler = emcee.EnsembleSampler(WALKERS, len(bounds), log_posterior, vectorize=True)
        sampler.random_state = np.random.RandomState(rng.integers(2**32)).get_state()
        sampler.run_mcmc(in_box(start), PAPER_STEPS)
        return _diagnosed(quantities(sampler.get_chain(discard=PAPER_BURN_STEPS)), sampler)

    def run(mixture: Mixture, state: Any, patient: bool) -> tuple[Chain, emcee.EnsembleSampler]:
        move = IndependenceMove(mixture, state, rng)
        sampler = emcee.EnsembleSampler(WALKERS, len(bounds), target, moves=move, vectorize=True)
        kept, wanted = -BURN_STEPS, max(1.6 * settings.effective_samples / WALKERS, 24)
        while True:
            steps = min(_STEPS_A_BLOCK * math.ceil(wanted / _STEPS_A_BLOCK), settings.max_steps) - kept
            state = sampler.run_mcmc(state, steps, skip_initial_state_check=True)
            kept += steps
            chain = _diagnosed(quantities(in_box(sampler.get_chain(discard=BURN_STEPS))), sampler)
            effective = chain.effective_samples.min()
            sluggish = not patient and effective < _LEAST_EFFICIENCY * kept * WALKERS
            if effective >= settings.effective_samples or kept >= settings.max_steps or sluggish:
                return chain, sampler
            wanted = kept * min(1.05 * settings.effective_samples / effective, 2)

    # Walkers linger where the proposal is too thin. Thicken it there, and begin the chain again.
    for attempt in range(1, _MOST_ATTEMPTS + 1):
        chain, sampler = run(mixture, start, patient=attempt == _MOST_ATTEMPTS)
        enough_samples = chain.effective_samples.min() >= settings.effective_samples
        if enough_samples or chain.draws.shape[1] >= settings.max_steps:
            break
        mixture = mixture.thickened(sampler.get_chain(flat=True), sampler.get_log_prob(flat=True))
        start = sampler.get_last_sample().coords
    return chain


def _diagnosed(by_step: np.ndarray, sampler: emcee.EnsembleSampler) -> Chain:
    draws = by_step.transpose(1, 0, 2)
    acceptance = float(sampler.acceptance_fraction.mean())
    return Chain(draws, effective_samples(draws), split_r_hat(draws), acceptance)


def effective_samples(draws: np.ndarray) -> np.ndarray:
    """Of each parameter, for draws over (walker, step, parameter)."""
    return np.array([convergence.effective_samples(chain) for chain in draws.T])


def split_r_hat(draws: np.ndarray) -> np.ndarray:
    """Gelman and Rubin's statistic over the two halves of each walker."""
    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    within = halves.var(axis=1, ddof=1).mean(axis=0)
    return np.sqrt((half - 1) / half + halves.mean(axis=1).var(axis=0, ddof=1) / within)
