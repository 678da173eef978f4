"""The one sampler: adaptive multiple importance sampling (Cornuet et al. 2012) of a density in a box."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from farm.inference.convergence import weighted_count
from farm.inference.proposal import Proposal, log_prior

#: Takes rows of places in the unit cube. Gives the log density at each, which may be −∞, and a row of values
#: to keep. It may draw further parameters itself, if it divides the density by that of its own draws.
Target = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

#: A proposal whose draws are worth this share of their number is left as it is.
_GOOD_EFFICIENCY = 0.65
#: Older rounds add little, and each costs a density at every new draw.
_ROUNDS_KEPT = 10


@dataclass(frozen=True)
class Round:
    """Draws from one proposal.

    Attributes:
        scores: Their normal scores, a row each; `values` has the target's rows.
        log_target: The log of the posterior, as a density of scores.
        log_ratio: The same over the density of `proposal`.
    """

    proposal: Proposal
    scores: np.ndarray
    values: np.ndarray
    log_target: np.ndarray
    log_ratio: np.ndarray


class Pool:
    """Weighted draws of a posterior, from a proposal that learns from them.

    Args:
        target: The posterior.
        proposal: Where to start: `Proposal.prior`, or `Proposal.about` the known modes.
        rng: The source of all randomness.

    Attributes:
        values: The target's row for each draw; `scores` has their places.
        log_target: The log of the posterior at each, as a density of scores.
        log_weights: Each draw's weight, as one from the mixture of all rounds' proposals.
        effective: How many independent draws the pool is worth.
    """

    def __init__(self, target: Target, proposal: Proposal, rng: np.random.Generator) -> None:
        self.target, self.proposal, self.rng = target, proposal, rng
        self.scores = self.values = np.empty((0, proposal.means.shape[1]))
        self.log_target = self.log_weights = np.empty(0)
        self.effective = self._efficiency = 0.0
        self._rounds: list[Round] = []
        # Over (round, draw): the density of each round's proposal at each draw.
        self._densities = np.empty((0, 0))

    def fill(self, effective: float, draws: int, max_rounds: int) -> None:
        """Add rounds, of `draws` at first and then larger, until the pool is worth `effective` draws."""
        for done in range(max_rounds):
            count = draws * (1 + done // 4)
            needed = 1.2 * (effective - self.effective) / max(self._efficiency, 1e-9)
            if needed < count:  # the proposal is good enough to finish with
                self._draw(max(int(needed), draws // 4), even=True)
            else:
                self.extend(count, even=True)
            if self.effective >= effective:
                break

    def extend(self, count: int, even: bool = False) -> Round:
        """Make `count` more draws, after refitting the proposal if the last ones were poor."""
        possible = np.count_nonzero(np.isfinite(self.log_weights))
        if self._efficiency < _GOOD_EFFICIENCY and possible > 4 * self.scores.shape[1]:
            self.proposal = self.proposal.refitted(self.scores, self.log_weights)
        return self._draw(count, even)

    def _draw(self, count: int, even: bool) -> Round:
        scores = self.proposal.draw(count, self.rng, even)
        log_density, values = self.target(special.ndtr(scores).clip(1e-15, 1 - 1e-15))
        log_target = np.where(np.isnan(log_density), -np.inf, log_density) + log_prior(scores)
        density = self.proposal.density(scores)
        latest = Round(self.proposal, scores, values, log_target, log_target - np.log(density))
        self._add(latest, density)
        return latest

    def choose(self, count: int) -> np.ndarray:
        """The places of `count` equally weighted draws, in the pool's order, by systematic resampling."""
        cumulative = np.cumsum(special.softmax(self.log_weights))
        return np.searchsorted(cumulative, (self.rng.random() + np.arange(count)) / count * cumulative[-1])

    def _add(self, latest: Round, density: np.ndarray) -> None:
        if len(self._rounds) == _ROUNDS_KEPT:
            dropped = len(self._rounds.pop(0).scores)
            self.scores, self._densities = self.scores[dropped:], self._densities[1:, dropped:]
        proposals = [earlier.proposal for earlier in self._rounds]
        of_earlier = [density if old is latest.proposal else old.density(latest.scores) for old in proposals]
        unchanged = proposals and proposals[-1] is latest.proposal
        at_earlier = self._densities[-1] if unchanged else latest.proposal.density(self.scores)
        above = np.hstack([self._densities, np.reshape(of_earlier, (-1, len(density)))])
        self._densities = np.vstack([above, np.append(at_earlier, density)])
        self._rounds.append(latest)
        self.scores = np.concatenate([self.scores, latest.scores])
        self.values = np.concatenate([each.values for each in self._rounds])
        self.log_target = np.concatenate([each.log_target for each in self._rounds])
        sizes = np.array([len(each.scores) for each in self._rounds], float)
        self.log_weights = self.log_target - np.log(sizes @ self._densities)
        self.effective = weighted_count(self.log_weights)
        self._efficiency = weighted_count(latest.log_ratio) / len(density)
