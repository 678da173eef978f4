import numpy as np
import pytest
from scipy import signal, stats

import farm
from farm.relation import sampler
from farm.relation.fit import ConvergenceWarning
from farm.relation.settings import Sampler

BOX = np.array([[0.0, 1.0]] * 3)


def sample(log_density, seed=0, **settings):
    rng = np.random.default_rng(seed)
    return sampler.sample_posterior(log_density, BOX, lambda points: points, Sampler(**settings), rng)


def curved(points):
    """A banana in the first two parameters, and a third piled against its bound."""
    x, y, z = points.T
    return -0.5 * ((x - 0.45) / 0.15) ** 2 - 0.5 * ((y - 0.2 - 2 * (x - 0.5) ** 2) / 0.02) ** 2 - z / 0.05


def test_a_curved_posterior_against_its_prior_is_sampled_exactly():
    x, y, z = sample(curved, effective_samples=8000).draws.reshape(-1, 3).T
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
    chains = [sample(curved, seed, effective_samples=500) for seed in range(24)]
    means = np.array([chain.draws.mean(axis=(0, 1)) for chain in chains])
    claimed = np.mean([chain.draws.var(axis=(0, 1)) / chain.effective_samples for chain in chains], axis=0)
    assert 0.6 < np.mean(means.var(axis=0, ddof=1) / claimed) < 1.5


def test_convergence_figures_on_known_chains():
    noise = np.random.default_rng(0).standard_normal((32, 4000, 1))
    correlated = signal.lfilter([1], [1, -0.8], noise, axis=1)
    assert sampler.effective_samples(correlated)[0] == pytest.approx(noise.size / 9, rel=0.1)
    assert sampler.split_r_hat(noise)[0] == pytest.approx(1, abs=0.002)
    noise[0] += 4  # a walker stuck elsewhere
    assert sampler.effective_samples(noise)[0] < 200
    assert sampler.split_r_hat(noise)[0] > 1.1


@pytest.mark.parametrize("options", [{"limit_lbol": 44.1, "limit_fwhm": 1000}, {"limit_mbh": 6.2}])
def test_a_prior_limited_fit_matches_its_posterior_on_a_grid(options):
    fit = farm.fit_relation("jdeep", overrides={"sampler.effective_samples": 6000}, **options)
    edges = [np.linspace(low, high, 37) for low, high in [(0.1, 2), (2, 9), (0.1, 2)]]
    if "limit_mbh" in options:  # finer where this posterior peaks
        edges = [0.1 + 1.9 * np.linspace(0, 1, 37) ** 2, np.r_[2:6.5:0.25, 6.5:8:0.05, 8, 9], edges[2]]
    centres = np.meshgrid(*((edge[1:] + edge[:-1]) / 2 for edge in edges), indexing="ij")
    volume = np.prod(np.meshgrid(*map(np.diff, edges), indexing="ij"), axis=0)
    probability = np.exp(fit.likelihood(np.stack(centres, axis=-1))) * volume
    for axis, name in enumerate(fit.likelihood.parameters):
        marginal = probability.sum(axis=tuple({0, 1, 2} - {axis}))
        ours = (fit.draws[name].ravel() < edges[axis][1:, None]).mean(axis=1)
        np.testing.assert_allclose(ours, marginal.cumsum() / marginal.sum(), atol=0.025)


def test_the_papers_sampler_gives_the_same_posterior(monkeypatch):
    monkeypatch.setattr(sampler, "PAPER_STEPS", 1700)
    monkeypatch.setattr(sampler, "PAPER_BURN_STEPS", 200)
    overrides = {"sampler.kind": "paper", "sampler.effective_samples": 500}
    paper = farm.fit_relation("jades", preset="ziparo", overrides=overrides)
    ours = farm.fit_relation("jades", preset="ziparo")
    assert paper.draws["slope"].shape == (32, 1500)
    for name, draws in ours.draws.items():
        np.testing.assert_allclose(paper[name], ours[name], atol=0.2 * draws.std())


def test_too_few_effective_samples_are_a_warning_and_a_flag():
    with pytest.warns(ConvergenceWarning, match="max_steps"):
        fit = farm.fit_relation("jades", preset="ziparo", overrides={"sampler.max_steps": 16})
    assert "not_converged" in fit.summary()["flags"]
