import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from scipy import stats

import farm
from tests.relation import universe as simulator
from tests.relation.brute_force import made_up_campaign, made_up_omega, schechter

AT_Z5 = {"z": 5.0, "population.log_mstar": [7.5, 12.5]}


@pytest.fixture(scope="module")
def universe():
    """Galaxies of Li's KH13 relation, drawn evenly in log mass and weighted by the mass function."""
    rng, count = np.random.default_rng(3), 1_000_000
    s = rng.uniform(7.5, 12.5, count)
    m = rng.normal(8.84 + 1.17 * (s - 11), 0.3)
    luminosity = m + 38.1 + rng.normal(-1, 0.4, count)
    width = rng.normal(0.5 * m - 0.25 * luminosity + 10.8, 0.14)
    return {
        "s": s,
        "m": m,
        "s_obs": rng.normal(s, 0.45),
        "m_obs": rng.normal(m, 0.35),
        "luminosity": luminosity,
        "width": width,
        "weight": schechter(s),
        "passes": (luminosity > 44.1) & (width > 3),
    }


@pytest.mark.parametrize(
    ("selection", "errors", "gamma"), [(True, True, 0), (True, False, 0), (False, True, 0), (False, True, 5)]
)
def test_the_observed_relation_and_distribution_match_a_simulation(universe, selection, errors, gamma):
    seen = farm.predict("kh13", selection=selection, errors=errors, overrides=AT_Z5 | {"active_gamma": gamma})
    s, m = (universe[name + "_obs" * errors] for name in "sm")
    weight = universe["weight"] * (universe["passes"] | (not selection))
    weight = weight * np.maximum(0.1 * universe["m"] - 0.4, 0) ** gamma
    for at in (9.0, 10.0, 10.8):
        near = np.abs(s - at) < 0.04
        expected = np.average(m[near], weights=weight[near])
        assert np.interp(at, seen.log_mstar, seen.observed_log_mbh) == pytest.approx(expected, abs=0.03)
    box = seen.distribution().sel(log_mstar=slice(8.99, 9.51), log_mbh=slice(6.49, 7.01))
    inside = (np.abs(s - 9.25) < 0.3) & (np.abs(m - 6.75) < 0.3)
    assert float(box.sum()) * 0.01 == pytest.approx(np.average(inside, weights=weight), rel=0.04)


def test_without_selection_or_errors_the_relation_is_the_intrinsic_one():
    seen = farm.predict("g20", selection=False, errors=False)
    np.testing.assert_allclose(seen.observed_log_mbh, 7.43 + 1.61 * (seen.log_mstar - 10.477), atol=0.025)


def test_a_prediction_reaches_both_ends_of_its_population():
    seen = farm.predict("rv15", overrides={"population.flat": [8.1, 11.2]})
    assert seen.log_mstar[[0, -1]].tolist() == [8.1, 11.2]


def test_mock_catalogues_match_a_simulation(universe):
    mock = farm.predict("kh13", overrides=AT_Z5).mock(20_000)
    assert mock["log_lbol"].min() > 44.1
    assert mock["fwhm_kms"].min() > 1000
    weight = universe["weight"] * universe["passes"]
    drawn = np.random.default_rng(0).choice(len(weight), 20_000, p=weight / weight.sum())
    for ours, expected in (
        (mock["log_mstar"], universe["s_obs"]),
        (mock["log_mbh"], universe["m_obs"]),
        (mock["log_lbol"], universe["luminosity"]),
        (np.log10(mock["fwhm_kms"]), universe["width"]),
        (mock["log_eddington_ratio"], universe["luminosity"] - universe["m_obs"] - 38.1),
    ):
        assert stats.ks_2samp(ours, expected[drawn]).statistic < 0.02


def test_the_count_matches_a_simulated_slice_of_the_universe(universe):
    seen = farm.predict("kh13", overrides={"counts.z": [4.995, 5.005]})
    shell = np.diff(FlatLambdaCDM(70, 0.3).comoving_volume([4.995, 5.005]).value)[0]
    counted = universe["passes"] & (universe["s"] > 7.8) & (universe["s"] < 10.6)
    per_mpc3 = np.log(10) * 9.6e-5 * 5 * np.mean(universe["weight"] * counted)
    assert seen.n_obs == pytest.approx(0.1 * per_mpc3 * shell * 100 / 3600 / 41253, rel=0.015)


def test_jdeep_counts_and_the_permitted_region_are_lis():
    for name, printed, permitted in (("kh13", 40, True), ("g20", 10, False)):
        seen = farm.predict(name)
        assert seen.n_obs == pytest.approx(printed, rel=0.2)
        here = {"intercept": seen.relation.intercept, "scatter": seen.relation.scatter}
        assert bool(seen.permitted_region().permitted.sel(here, method="nearest")) is permitted


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["kh31"], "unknown relation.*kh13"),
        (["rv15-ellipticals"], "scatter is missing"),
        ([(1.1, 8.7, 0.3)], "intercept is at log M★ = 0"),
        ([(1.1, -3)], "three numbers"),
        (["kh13", "jades"], "jdeep, shellqs, quasars"),
    ],
)
def test_bad_choices_are_refused(arguments, message):
    with pytest.raises(farm.InputError, match=message):
        farm.predict(*arguments)


def test_a_selection_function_takes_the_place_of_the_limits(universe):
    overrides = AT_Z5 | {"noise": 1e-20}
    seen = farm.predict("kh13", selection=made_up_campaign(false_rate=0, trials=10**6), overrides=overrides)
    weight = universe["weight"] * made_up_omega(universe["s"], universe["m"], 5, 1e-20)
    near = np.abs(universe["s_obs"] - 9) < 0.04
    expected = np.average(universe["m_obs"][near], weights=weight[near])
    assert np.interp(9, seen.log_mstar, seen.observed_log_mbh) == pytest.approx(expected, abs=0.03)
    assert seen.n_obs > 1.3 * farm.predict("kh13", overrides=AT_Z5).n_obs
    with pytest.raises(farm.InputError, match="z = 8 is outside"):
        farm.predict("kh13", selection=made_up_campaign(), overrides={"z": 8})


def test_virial_mocks_match_the_independent_simulator():
    overrides = {"virial": True, "population.flat": [8, 11.5], "cuts.log_lbol": 43.5}
    mock = farm.predict((1.05, -4.1, 0.7), overrides=overrides).mock(20_000)
    true = simulator.galaxies(simulator.Truth(), 200_000, np.random.default_rng(0))
    true["log_mbh"] = simulator.virial(true["log_luminosity"], true["fwhm_kms"])
    true["true_log_mstar"], passes = true["log_mstar"], simulator.passes(true)
    for name in ("true_log_mstar", "true_log_mbh", "log_mbh", "log_lbol", "fwhm_kms"):
        assert stats.ks_2samp(mock[name], true[name][passes]).statistic < 0.02, name
