"""The host's posterior in the form that the common sampler takes, and the paper's chain on it."""

from dataclasses import dataclass

import numpy as np

from farm.imaging.fit import parameters as p
from farm.imaging.fit.amplitudes import draw_amplitudes
from farm.imaging.fit.likelihood import Likelihood
from farm.imaging.fit.modes import Mode
from farm.inference.chains import WALKERS, Chain, independence_chain, stretch_chain
from farm.inference.proposal import Proposal
from farm.inference.sampling import Pool, Target

PAPER_WALKERS, PAPER_STEPS = 128, 2000
_PAPER_RUNS = 9

#: Warm-up ends when its draws are worth this many.
_WARM_DRAWS, _ROUND_DRAWS, _MAX_WARM_UP_ROUNDS = 100.0, 192, 12
#: The most draws for each effective sample wanted, and the fewest effective samples that it is reckoned on.
_MAX_DRAWS_PER_SAMPLE, _BUDGET_SAMPLES = 150, 400


@dataclass(frozen=True)
class HostDraws:
    """Equally weighted rows of parameters, and the effective number of host fluxes among them."""

    points: np.ndarray
    ess: float


class HostSampler:
    """A pool of weighted draws about the `modes`, warmed up, from which either chain can start.

    A draw takes its non-linear parameters from the pool's proposal, and the rest from nearly their
    posterior given those. The weights allow for both, so neither step needs to be exact.
    """

    def __init__(self, likelihood: Likelihood, modes: list[Mode], rng: np.random.Generator) -> None:
        self.likelihood, self.rng = likelihood, rng
        self.box = likelihood.model.box.facing(modes[0].point[p.ANGLE])
        self._low = self.box.low[likelihood.nonlinear]
        self._range = self.box.high[likelihood.nonlinear] - self._low
        self.pool = warm_pool(self._target, self._proposal(modes), rng)

    def best_draw(self) -> tuple[np.ndarray, float]:
        """The parameters and χ² of the pool's best draw."""
        row = self.pool.values[self.pool.values[:, -1].argmin()]
        return row[:-1], float(row[-1])

    def choose(self, count: int) -> np.ndarray:
        """Rows of parameters from the posterior."""
        return self.pool.values[self.pool.choose(count), :-1]

    def independence_draws(self, min_ess: float) -> HostDraws:
        """Independence moves from the pool's proposal."""
        chain = chain_of(self.pool, [p.HOST_FLUX], min_ess)
        return HostDraws(np.concatenate(chain.draws)[:, :-1], float(chain.effective_samples[0]))

    def paper_draws(self, min_ess: float) -> HostDraws:
        """128 walkers × 2000 stretch moves in every parameter (Berger et al. §2.3); a quarter is burn-in."""
        free = self.box.free
        is_flux = np.isin(free, [p.HOST_FLUX, p.QUASAR_FLUX])

        def to_points(coordinates: np.ndarray) -> np.ndarray:
            points = np.tile(self.likelihood.anchor.point, (len(coordinates), 1))
            points[:, free] = coordinates
            points[:, free[is_flux]] = np.exp(coordinates[:, is_flux])
            return points

        def log_probability(coordinates: np.ndarray) -> np.ndarray:
            points, result = to_points(coordinates), np.full(len(coordinates), -np.inf)
            inside = self.box.holds(points)
            if inside.any():
                result[inside] = -self.likelihood.chi2(points[inside]) / 2
            return result

        # Walkers must differ, so each starts a little way towards a draw of its own.
        own = self.pool.values[np.argsort(self.pool.log_weights)[-PAPER_WALKERS:], :-1]
        start = (0.99 * self.choose(PAPER_WALKERS) + 0.01 * own)[:, free]
        start[:, is_flux] = np.log(start[:, is_flux])
        chain = stretch_chain(
            log_probability,
            start,
            to_points,
            [p.HOST_FLUX],
            self.rng,
            steps=PAPER_STEPS,
            burn_steps=PAPER_STEPS // 4,
            thin=10,
            min_ess=min_ess,
            max_runs=_PAPER_RUNS,
        )
        return HostDraws(np.concatenate(chain.draws), float(chain.effective_samples[0]))

    def _proposal(self, modes: list[Mode]) -> Proposal:
        free, centres, covariances = self.likelihood.nonlinear, [], []
        for mode in modes:
            point, order = self.box.folded(mode.point), np.arange(p.COUNT)
            if point[p.A] != mode.point[p.A]:  # folding has swapped the axes
                order[[p.A, p.B]] = p.B, p.A
            covariance = mode.covariance[np.ix_(order[free], order[free])]
            centres.append((point[free] - self._low) / self._range)
            covariances.append(covariance / np.outer(self._range, self._range))
        return Proposal.about(
            np.array(centres), np.array(covariances), np.array([mode.chi2 for mode in modes])
        )

    def _target(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density, and rows of all parameters followed by χ²."""
        points = np.tile(self.likelihood.anchor.point, (len(places), 1))
        points[:, self.likelihood.nonlinear] = self._low + self._range * places
        # An inexact PSF is lopsided too. A prior that is flat in the quasar's position would besides open a
        # funnel wherever a compact host can take the quasar's light.
        dipole = len(self.likelihood.weights.patterns) > 0
        log_density, points, chi2 = completed(self.likelihood, points, self.rng, dipole)
        inside = self.box.holds(points) & np.isfinite(log_density)
        return np.where(inside, log_density, -1e30), np.column_stack([points, np.where(inside, chi2, np.inf)])


def completed(
    likelihood: Likelihood, points: np.ndarray, rng: np.random.Generator, dipole: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw the amplitudes of rows of shapes. Gives the log of posterior over proposal, the rows and their χ².

    With `dipole` the prior is flat in the quasar's flux × shift, and not in its position.
    """
    box = likelihood.model.box
    gram, pull = likelihood.quadratic(points)
    fluxes = likelihood.linear[: 1 + likelihood.model.has_quasar]
    limits = np.column_stack([box.low[fluxes], box.high[fluxes]])
    uniforms, normals = rng.random((len(points), 2)), rng.standard_normal(pull.shape)
    amplitudes, log_drawn = draw_amplitudes(gram, pull, limits, uniforms, normals)
    points = likelihood.with_amplitudes(points, amplitudes)

    chi2 = likelihood.chi2_of(gram, pull, amplitudes)
    log_density = -(chi2 - likelihood.anchor_chi2) / 2 - log_drawn
    if likelihood.shifting and dipole:
        points[:, p.QUASAR_POSITION] = points[:, p.QUASAR_POSITION].clip(box.low[p.X], box.high[p.X])
    elif likelihood.shifting:  # flux × shift was drawn
        log_density -= 2 * np.log(points[:, p.QUASAR_FLUX])
    return log_density, points, chi2


def warm_pool(target: Target, proposal: Proposal, rng: np.random.Generator) -> Pool:
    """A pool whose proposal has learnt enough for a chain to start."""
    pool = Pool(target, proposal, rng)
    pool.fill(_WARM_DRAWS, _ROUND_DRAWS, _MAX_WARM_UP_ROUNDS)
    return pool


def chain_of(pool: Pool, watched: list[int], min_ess: float) -> Chain:
    """Run on until the chain is long enough in each watched column, or hopeless."""
    max_steps = int(_MAX_DRAWS_PER_SAMPLE * max(min_ess, _BUDGET_SAMPLES) / WALKERS)
    return independence_chain(pool, watched, min_ess, max_steps)
