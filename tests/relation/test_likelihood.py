import itertools

import numpy as np
import pytest
from scipy import special, stats

import farm
from farm.relation.cuts import Cuts
from tests.relation.brute_force import (
    li_omega,
    li_passes,
    made_up_campaign,
    monte_carlo,
    schechter,
    split_normal,
)

LI = {"limit_lbol": 44.1, "limit_fwhm": 1000}
#: Li's likelihood, for masses that are not virial.
KNOWN_HOSTS = {"virial": False, "population.mass_function": "navarro-carrera"}
NO_FLOOR = {"mbh_error_floor": 0, "population.mass_function": "navarro-carrera"}
KEYS = ("log_mbh", "log_mbh_err_lo", "log_mbh_err_hi", "log_mstar", "log_mstar_err_lo", "log_mstar_err_hi")
#: Errors from 0.03 to 1.7 dex, lopsided both ways, and an upper limit.
ROWS = [
    dict(zip(KEYS, values, strict=True), z=5.0, mstar_is_upper_limit=limit)
    for *values, limit in [
        (7.2, 0.03, 0.03, 9.1, 0.03, 0.03, 0),
        (7.5, 1.7, 1.7, 8.7, 1.7, 1.7, 0),
        (7.0, 0.03, 0.03, 9.4, 1.7, 1.7, 0),
        (8.1, 1.7, 1.7, 10.2, 0.03, 0.03, 0),
        (6.9, 0.3, 0.6, 8.6, 0.9, 0.3, 0),
        (7.9, 0.5, 0.1, 10.6, 0.1, 0.4, 0),
        (7.4, 0.35, 0.35, 9.3, 0.4, 0.4, 1),
    ]
]
RELATIONS = np.array([[1.1, 6.8, 0.4], [0.6, 6.2, 0.9], [1.6, 7.0, 0.7]])


def assert_matches_monte_carlo(likelihood, rows, passes_for, relations=RELATIONS):
    rng = np.random.default_rng(1)
    for theta, ours in zip(relations, likelihood.per_object(relations), strict=True):
        for row, value in zip(rows, ours, strict=True):
            expected, error = monte_carlo(row, theta, passes_for(row, rng), rng)
            assert error < 0.06
            assert value == pytest.approx(expected, abs=4 * error + 0.005), (row, theta)


def test_forward_with_cuts_matches_simulated_galaxies():
    likelihood = farm.relation_likelihood(ROWS, overrides=NO_FLOOR, **LI)
    assert_matches_monte_carlo(likelihood, ROWS, lambda row, rng: lambda s, m: li_passes(m, rng))


def test_forward_with_a_mass_limit_matches_simulated_galaxies():
    likelihood = farm.relation_likelihood(ROWS, limit_mbh=6.63, overrides=NO_FLOOR)
    assert_matches_monte_carlo(likelihood, ROWS, lambda row, rng: lambda s, m: m > 6.63, RELATIONS[:2])


def test_each_object_is_selected_at_its_own_redshift_and_depth():
    function = farm.SelectionFunction(made_up_campaign(false_rate=0, trials=10**7))
    depths = [1e-20, 1.7e-20, 4e-20, np.nan, 3e-20, 1e-20, np.nan]
    rows = [row | {"noise": noise} for row, noise in zip(ROWS, depths, strict=True)]

    def passes_for(row, rng):
        noises = function.noise if np.isnan(row["noise"]) else [row["noise"]]
        return lambda s, m: np.mean([function(s, m, 5.0, noise, outside="edge") for noise in noises], axis=0)

    likelihood = farm.relation_likelihood(rows, selection=function, overrides=NO_FLOOR)
    assert_matches_monte_carlo(likelihood, rows, passes_for, RELATIONS[:1])

    flat = {"population.flat": [7, 12], "virial": False}  # so that z acts through the selection alone
    mixed = [row | {"z": 4.0 + 2 * (index % 2)} for index, row in enumerate(rows)]
    at = {
        z: farm.relation_likelihood([row | {"z": z} for row in rows], selection=function, overrides=flat)
        for z in (4.0, 6.0)
    }
    ours = farm.relation_likelihood(mixed, selection=function, overrides=flat).per_object(RELATIONS[0])
    low, high = (at[z].per_object(RELATIONS[0]) for z in (4.0, 6.0))
    np.testing.assert_allclose(ours, np.where(np.arange(len(rows)) % 2, high, low), atol=1e-4)
    assert np.abs(low - high).max() > 0.1


def test_sums_too_small_for_single_precision_match_a_direct_integral():
    rows = [ROWS[4] | {"log_mbh": mass, "log_mbh_err_hi": 0.4} for mass in (6.0, 6.1, 6.2, 6.3, 6.4)]
    theta = [0.2, 2.0, 0.3]  # 14σ under the limit
    ours = farm.relation_likelihood(rows, limit_mbh=6.2, overrides=KNOWN_HOSTS | {"refine": 8}).per_object(
        theta
    )
    s, m = np.linspace(6, 12.5, 651)[:, None], np.arange(6.2005, 7.5, 0.001)
    weight = (
        np.log(schechter(s) * split_normal(s, 8.6, 0.9, 0.3)) - 0.5 * ((m - 2 - 0.2 * (s - 9)) / 0.3) ** 2
    )
    expected = [
        np.log(np.sum(special.softmax(weight) * split_normal(m, row["log_mbh"], 0.3, 0.4))) for row in rows
    ]
    np.testing.assert_allclose(ours, expected, atol=0.003)


@pytest.mark.parametrize("error", [0.03, 0.1, 0.4, 1.7])
@pytest.mark.parametrize("selection", ["cuts", "mass", "simulated"])
def test_forward_is_finite_at_every_corner_and_stable_on_a_finer_grid(error, selection):
    options = {
        "cuts": LI,
        "mass": {"limit_mbh": 6.5},
        "simulated": {"selection": made_up_campaign()},
    }[selection]
    overrides = KNOWN_HOSTS | {"mbh_error": error, "mstar_error": error}
    coarse = farm.relation_likelihood(ROWS, overrides=overrides, **options)
    corners = np.array(list(itertools.product([0.1, 2], [2, 9], [0.1, 2])))
    assert np.isfinite(coarse.per_object(corners)).all()

    fine = farm.relation_likelihood(ROWS, overrides=overrides | {"refine": 4}, **options)
    theta = np.random.default_rng(0).uniform([0.1, 2, 0.1], [2, 9, 2], (48, 3))
    ours, finer = coarse.per_object(theta), fine.per_object(theta)
    difference = np.abs(ours - finer)[finer > -8]  # beyond that, no posterior has weight
    assert np.quantile(difference, 0.9) < 0.01
    assert difference.max() < 0.1


def test_forward_is_a_density_in_the_observed_black_hole_mass():
    masses = np.arange(5.2, 12, 0.05)
    rows = [ROWS[4] | {"log_mbh": mass, "log_mbh_err_lo": 0.3, "log_mbh_err_hi": 0.3} for mass in masses]
    terms = farm.relation_likelihood(rows, overrides=KNOWN_HOSTS, **LI).per_object(RELATIONS)
    np.testing.assert_allclose(np.exp(terms).sum(axis=1) * 0.05, 1, atol=0.003)


def test_li_cuts_match_adaptive_quadrature_far_into_the_tail():
    log_mbh = np.array([3.0, 5.0, 6.0, 6.5, 7.0, 8.0, 10.0])
    np.testing.assert_allclose(
        Cuts(log_lbol=44.1, fwhm_kms=1000).passing(log_mbh), li_omega(log_mbh), rtol=3e-3
    )


def test_truncated_is_equation_8_as_printed():
    errors = {"mbh_error": 0.3, "mstar_error": 0.5}
    truncated = farm.relation_likelihood(ROWS[:6], method="truncated", limit_mbh=6.4, overrides=errors)
    uncorrected = farm.relation_likelihood(ROWS[:6], method="uncorrected", overrides=errors)
    x, y = (np.array([row[key] for row in ROWS[:6]]) for key in ("log_mstar", "log_mbh"))
    alpha, beta, intrinsic = -4.0, 1.2, 0.6
    angle = np.arctan(beta)
    sigma = np.sqrt((np.sin(angle) * 0.5) ** 2 + (np.cos(angle) * 0.3) ** 2 + intrinsic**2)
    plain = stats.norm.logpdf((y - alpha - beta * x) * np.cos(angle), 0, sigma).sum()
    cut = np.log(1 - stats.norm.cdf((6.4 - alpha - beta * x) * np.cos(angle) / (sigma + 0.3))).sum()
    theta = [beta, alpha + 9 * beta, intrinsic / np.cos(angle)]
    assert uncorrected(theta) == pytest.approx(plain)
    assert truncated(theta) == pytest.approx(plain - cut)


@pytest.mark.parametrize("method", ["forward", "truncated"])
def test_the_callable_takes_any_shape_and_impossible_values(method):
    likelihood = farm.relation_likelihood("jades", method=method, **LI)
    theta = np.random.default_rng(2).uniform([0.5, 5, 0.2], [1.5, 8, 1], (3, 50, 3))
    together = likelihood(theta)
    assert together.shape == (3, 50)
    assert isinstance(likelihood(theta[2, 7]), float)
    assert likelihood(theta[2, 7]) == pytest.approx(together[2, 7], abs=1e-3)
    assert (likelihood([[1, 7, 0], [1, 7, -1], [np.nan, 7, 1]]) == -np.inf).all()
    with pytest.raises(farm.InputError, match="last axis"):
        likelihood(np.ones((3, 5)))


@pytest.mark.parametrize("truth", [(1.17, 6.5, 0.3), (1.05, 5.35, 0.24), (1.07, 5.88, 0.9)])
def test_an_endless_survey_peaks_at_the_true_relation(truth):
    """Objects on a grid of observed masses, weighted by how often each is seen, leave no sampling noise."""
    s, m = np.arange(6.01, 12.5, 0.02), np.arange(4, 12.5, 0.05)
    s_obs, m_obs = np.arange(5.1, 13, 0.2), np.arange(4.9, 11.5, 0.2)
    true = schechter(s)[:, None] * stats.norm.pdf(m, truth[1] + truth[0] * (s[:, None] - 9), truth[2])
    true *= Cuts(log_lbol=44.1, fwhm_kms=1000).passing(m)
    seen = stats.norm.pdf(s_obs[:, None], s, 0.4) @ true @ stats.norm.pdf(m_obs, m[:, None], 0.4)
    rows = dict(
        zip(("log_mstar", "log_mbh"), map(np.ravel, np.meshgrid(s_obs, m_obs, indexing="ij")), strict=True)
    )
    likelihood = farm.relation_likelihood(rows, overrides=KNOWN_HOSTS | {"z": 5}, **LI)

    steps = 0.003 * np.eye(3)
    scores = (likelihood.per_object(truth + steps) - likelihood.per_object(truth - steps)) / 0.006
    weights = seen.ravel() / seen.sum()
    fisher = (scores * weights) @ scores.T
    np.testing.assert_allclose(np.linalg.solve(fisher, scores @ weights), 0, atol=0.01)
