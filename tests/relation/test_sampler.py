import numpy as np
import pytest

import farm
from farm.relation import posterior
from farm.relation.fit import ConvergenceWarning


@pytest.mark.parametrize("options", [{"limit_lbol": 44.1, "limit_fwhm": 1000}, {"limit_mbh": 6.2}])
def test_a_prior_limited_fit_matches_its_posterior_on_a_grid(options):
    settings = {
        "sampler.effective_samples": 6000,
        "virial": False,
        "population.mass_function": "navarro-carrera",
    }
    fit = farm.fit_relation("jdeep", overrides=settings, **options)
    edges = [np.linspace(low, high, 37) for low, high in [(0.1, 2), (2, 9), (0.1, 2)]]
    if "limit_mbh" in options:  # finer where this posterior peaks
        edges = [0.1 + 1.9 * np.linspace(0, 1, 37) ** 2, np.r_[2:6.5:0.25, 6.5:8:0.05, 8, 9], edges[2]]
    centres = np.meshgrid(*((edge[1:] + edge[:-1]) / 2 for edge in edges), indexing="ij")
    volume = np.prod(np.meshgrid(*map(np.diff, edges), indexing="ij"), axis=0)
    probability = np.exp(fit.likelihood(np.stack(centres, axis=-1))) * volume
    for axis, name in enumerate(fit.likelihood.parameters):
        marginal = probability.sum(axis=tuple({0, 1, 2} - {axis}))
        ours = (fit.posterior[name].ravel() < edges[axis][1:, None]).mean(axis=1)
        np.testing.assert_allclose(ours, marginal.cumsum() / marginal.sum(), atol=0.025)


def test_the_papers_sampler_gives_the_same_posterior(monkeypatch):
    monkeypatch.setattr(posterior, "PAPER_STEPS", 1700)
    monkeypatch.setattr(posterior, "PAPER_BURN_STEPS", 200)
    overrides = {"sampler.kind": "paper", "sampler.effective_samples": 500}
    paper = farm.fit_relation("jades", preset="ziparo", overrides=overrides)
    ours = farm.fit_relation("jades", preset="ziparo")
    assert paper.posterior["slope"].shape == (32, 1500)
    for name, draws in ours.posterior.items():
        np.testing.assert_allclose(paper[name], ours[name], atol=0.2 * draws.std())


def test_too_few_effective_samples_are_a_warning_and_a_flag():
    with pytest.warns(ConvergenceWarning, match="max_steps"):
        fit = farm.fit_relation("jades", preset="ziparo", overrides={"sampler.max_steps": 16})
    assert "not_converged" in fit.summary()["flags"]
