"""The one sampler, on posteriors that are known exactly."""

import numpy as np
import pytest
from scipy import signal, special, stats

from farm.inference.chains import independence_chain, stretch_chain
from farm.inference.convergence import effective_ranks, split_r_hat
from farm.inference.proposal import Proposal, log_prior
from farm.inference.sampling import Pool


def filled(log_density, dimensions, effective, draws, seed=0):
    rng = np.random.default_rng(seed)
    pool = Pool(lambda points: (log_density(points), points), Proposal.prior(dimensions), rng)
    pool.fill(effective, draws, 40)
    return pool


def sample(log_density, seed=0, min_ess=2000):
    return independence_chain(filled(log_density, 3, 300, 384, seed), range(3), min_ess, 4000)


def curved(points):
    """A banana in the first two parameters, and a third piled against its bound."""
    x, y, z = points.T
    return -0.5 * ((x - 0.45) / 0.15) ** 2 - 0.5 * ((y - 0.2 - 2 * (x - 0.5) ** 2) / 0.02) ** 2 - z / 0.05


def test_a_curved_posterior_against_its_prior_is_sampled_exactly():
    x, y, z = sample(curved, min_ess=8000).draws.reshape(-1, 3).T
    for values, exact in (
        (x, stats.truncnorm(-3, 0.55 / 0.15, 0.45, 0.15)),
        (y - 2 * (x - 0.5) ** 2, stats.norm(0.2, 0.02)),
        (z, stats.expon(0, 0.05)),
    ):
        assert stats.kstest(values, exact.cdf).statistic < 0.02


def test_a_posterior_a_billionth_of_the_prior_is_found():
    centre, width = np.array([0.83, 0.11, 0.5]), np.array([1e-4, 2e-3, 5e-4])
    draws = sample(lambda points: -0.5 * (((points - centre) / width) ** 2).sum(axis=1)).draws
    scaled = (draws.reshape(-1, 3) - centre) / width
    np.testing.assert_allclose(scaled.mean(axis=0), 0, atol=0.08)
    np.testing.assert_allclose(scaled.std(axis=0), 1, atol=0.06)


def test_the_effective_sample_size_predicts_the_scatter_between_runs():
    chains = [sample(curved, seed, min_ess=500) for seed in range(24)]
    means = np.array([chain.draws.mean(axis=(0, 1)) for chain in chains])
    claimed = np.mean([chain.draws.var(axis=(0, 1)) / chain.effective_samples for chain in chains], axis=0)
    assert 0.6 < np.mean(means.var(axis=0, ddof=1) / claimed) < 1.5


def test_stretch_moves_give_the_same_posterior():
    ours, rng = sample(curved).draws.reshape(-1, 3), np.random.default_rng(0)

    def log_probability(points):
        return np.where(((points > 0) & (points < 1)).all(axis=1), curved(points), -np.inf)

    start = rng.permutation(np.unique(ours, axis=0))[:32]
    chain = stretch_chain(log_probability, start, np.copy, range(3), rng, steps=2000, burn_steps=200)
    assert chain.draws.shape == (32, 1800, 3)
    assert np.all(np.abs(chain.draws.mean(axis=(0, 1)) - ours.mean(axis=0)) < 0.15 * ours.std(axis=0))


@pytest.mark.parametrize("seed", range(4))
def test_two_narrow_modes_are_weighed_rightly(seed):
    def log_density(points):
        modes = [
            np.log(share) + stats.norm.logpdf(points, at, 0.02).sum(axis=1)
            for share, at in ((0.3, 0.3), (0.7, 0.6))
        ]
        return np.logaddexp(*modes)

    pool = filled(log_density, 4, 2000, 2560, seed)
    assert pool.effective >= 2000
    assert np.mean(pool.values[pool.choose(4000), 0] < 0.45) == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("dimensions", [1, 2, 7])
def test_a_proposals_density_is_scipys(dimensions):
    rng = np.random.default_rng(0)
    roots, scores = rng.normal(size=(2, dimensions, 20)), rng.normal(size=(50, dimensions))
    proposal = Proposal(np.array([0.6, 0.3, 0.1]), rng.normal(size=(2, dimensions)), roots @ roots.mT / 20)
    spreads = {1: 0.87, 4: 0.11, 16: 0.02}
    parts = [
        sum(
            share * stats.multivariate_normal(mean, spread * shape).pdf(scores)
            for spread, share in spreads.items()
        )
        for mean, shape in zip(proposal.means, proposal.shapes, strict=True)
    ]
    parts.append(stats.norm.pdf(scores).prod(axis=1))
    assert proposal.density(scores) == pytest.approx(proposal.shares @ parts)


def test_a_proposal_draws_from_its_own_density_and_learns_a_target():
    rng = np.random.default_rng(0)
    proposal = Proposal.about(np.array([[0.5, 0.5]]), np.array([np.eye(2) / 20]), np.zeros(1))
    hills = [stats.multivariate_normal(mean, 0.04) for mean in ([1.5, 0], [-1, 1])]
    for _ in range(5):
        scores = proposal.draw(2000, rng)
        log_weights = special.logsumexp([hill.logpdf(scores) for hill in hills], 0) - np.log(
            proposal.density(scores)
        )
        proposal = proposal.refitted(scores, log_weights)
    weights = np.exp(log_weights) / 2
    assert weights.mean() == pytest.approx(1, abs=0.04)
    assert weights.std() < 0.6
    assert np.exp(log_prior(scores)) == pytest.approx(stats.norm.pdf(scores).prod(axis=1))


@pytest.mark.parametrize(("steps", "memory"), [(40, 0.0), (40, 0.5), (4000, 0.9)])
def test_effective_samples_of_an_autoregressive_chain(steps, memory):
    noise = np.random.default_rng(0).standard_normal((steps + 200, 256))
    chain = signal.lfilter([1], [1, -memory], noise, axis=0)[200:]
    assert effective_ranks(chain) == pytest.approx(chain.size * (1 - memory) / (1 + memory), rel=0.15)


def test_walkers_that_stay_apart_count_once_each():
    chain = np.arange(32) + 1e-3 * np.random.default_rng(0).standard_normal((500, 32))
    assert effective_ranks(chain) == pytest.approx(32, rel=0.05)


def test_r_hat_shows_a_walker_stuck_elsewhere():
    noise = np.random.default_rng(0).standard_normal((32, 4000, 1))
    assert split_r_hat(noise)[0] == pytest.approx(1, abs=0.002)
    noise[0] += 4
    assert split_r_hat(noise)[0] > 1.1
