"""The pieces of the host sampler, each against something slow and obvious."""

import numpy as np
import pytest
from scipy import optimize

from farm.imaging.fit import parameters as p
from farm.imaging.fit.amplitudes import draw_amplitudes, solve_bounded
from farm.imaging.fit.likelihood import DETAILS, Likelihood, Quadrature
from farm.imaging.fit.model import Model, Pixels
from farm.imaging.scene import FitOptions
from tests.imaging.plain_posterior import flux, make_scene


def test_bounded_solutions_match_scipys():
    rng = np.random.default_rng(0)
    design, data = rng.normal(size=(100, 12, 6)) + 2, 3 * rng.normal(size=(100, 12))
    low = rng.uniform(-1, 0.3, (100, 6))
    high = low + rng.uniform(0.1, 2, low.shape)
    low[:, -1], high[:, -1] = -np.inf, np.inf
    ours = solve_bounded(design.mT @ design, np.einsum("rij,ri->rj", design, data), low, high)
    for row in range(100):
        theirs = optimize.lsq_linear(design[row], data[row], (low[row], high[row]), method="bvls").x
        assert ours[row] == pytest.approx(theirs, abs=1e-7)


@pytest.mark.parametrize("best", [(30, 50), (0.5, 50), (-8, 50), (130, 50), (30, 25), (30, 78)])
def test_weighted_amplitudes_have_the_posteriors_mean_and_mass(best):
    rng, count = np.random.default_rng(0), 20_000
    gram, limits = np.array([[1.0, 0.8], [0.8, 1.0]]) / 4, np.array([[0.01, 100], [30, 70]])

    def log_likelihood(fluxes):
        return -np.vecdot((fluxes - best) @ gram, fluxes - best) / 2

    rows = np.tile(gram, (count, 1, 1)), np.tile(gram @ best, (count, 1))
    fluxes, log_density = draw_amplitudes(*rows, limits, rng.random((count, 2)), np.zeros((count, 2)))
    weights = np.exp(log_likelihood(fluxes) - log_density)
    axes = np.r_[np.geomspace(0.01, 2, 200), np.linspace(2.04, 100, 2450)], np.linspace(30, 70, 400)
    grid = np.stack(np.meshgrid(*((axis[1:] + axis[:-1]) / 2 for axis in axes), indexing="ij"), axis=-1)
    density = np.exp(log_likelihood(grid)) * np.outer(*(np.diff(np.log(axis)) for axis in axes))
    assert weights.mean() == pytest.approx(density.sum(), rel=0.01)
    mean = np.average(grid, (0, 1), density)
    assert np.all(np.abs(np.average(fluxes, 0, weights) - mean) < 0.04 * fluxes.std(axis=0))
    assert weights.std() < 0.3 * weights.mean()


@pytest.mark.parametrize("moving", [False, True])
def test_the_likelihood_follows_the_exact_chi2(moving):
    rng = np.random.default_rng(0)
    pixels = Pixels(make_scene(rng, 24.5, shape=(121, 110), index=2))
    model = Model(pixels, p.prior_box(FitOptions(sky=True), pixels.frame, 1e4, 1e4))
    unit = pixels.frame.flux_unit
    anchor = np.array([0.5, -0.3, 4, 2.4, 0.5, 1, 0.3, -0.45, flux(24.6) / unit, flux(22) / unit, 0])
    spread = np.array([0.1, 0.1, 0.2, 0.2, 0.1, 0, 0.003, 0.003, 40, 40, 0.01])
    points = anchor + spread * rng.standard_normal((20, p.COUNT))
    weights = model.weights(anchor)
    exact = np.array([weights.chi2(model.draw(point).residual) for point in points])
    assert exact.std() > 10
    for detail, tolerance in zip(DETAILS, (0.03, 0.01, 0.01), strict=True):
        likelihood = Likelihood(Quadrature(model, detail, moving), weights, model.draw(anchor, slopes=True))
        assert likelihood.chi2(points) == pytest.approx(exact, abs=tolerance * exact.std())
        assert sum(likelihood.errors(points)) == pytest.approx(likelihood.chi2(points) - exact, abs=1e-6)
