"""The default likelihood, against galaxies that are simulated one by one."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import farm
from farm.relation.options import set_up
from tests.relation import universe
from tests.relation.brute_force import made_up_campaign, made_up_omega
from tests.relation.universe import Truth

CUTS = {"limit_lbol": 43.5, "limit_fwhm": 1000}
FLAT = {"population.flat": [6, 13]}
QUICK = {"sampler.effective_samples": 300}
TRUTHS = [Truth(), Truth(0.7, 6.6, 0.3, 0.45, -0.5, 0.25), Truth(1.5, 5.0, 1.2, 0.2, -1.6, 0.6)]
HOSTS = {"log_mstar": [9.2, 9.6, 10.0, 10.4, 9.8], "log_mstar_err": [0.3, 0.1, 0.5, 0.2, 0.3]}


def per_object(likelihood, truth):
    others = {name: getattr(truth, name) for name in likelihood.held}
    return likelihood.per_object([truth.slope, truth.norm, truth.scatter], **others)


def simulated(truth, row):
    """Galaxies that would be observed with that row's stellar mass."""

    def hosts(count, rng):
        return rng.normal(HOSTS["log_mstar"][row], HOSTS["log_mstar_err"][row], count)

    true = universe.galaxies(truth, 300_000, np.random.default_rng(row), hosts)
    return true | {"virial": universe.virial(true["log_luminosity"], true["fwhm_kms"])}


def assert_mean(log_value, terms, share):
    """That exp(log_value) is the mean of `terms` over `share`, within the simulation's noise."""
    noise = terms.std() / terms.mean() / len(terms) ** 0.5
    assert noise < 0.05
    assert log_value == pytest.approx(np.log(terms.mean() / share), abs=5 * noise + 0.01)


def misses(fit, truth, names=("slope", "norm", "scatter")):
    """In σ."""
    return [abs(fit[name][1] - getattr(truth, name)) / fit.posterior[name].std() for name in names]


@pytest.mark.parametrize("truth", TRUTHS)
def test_a_quoted_error_counts_for_its_excess_and_an_upper_limit_is_censored(truth):
    masses, errors = [6.6, 6.9, 7.4, 7.2, 7.0], np.array([0.37, 0.5, 0.4, 0.8, 0.4])
    table = HOSTS | {"log_mbh": masses, "log_mbh_err": errors, "log_mbh_limit": [0, 0, 0, 0, 1]}
    ours = per_object(farm.relation_likelihood(table, overrides=FLAT, **CUTS), truth)
    for row, excess in enumerate(np.sqrt(errors**2 - 0.35**2)):
        true = simulated(truth, row)
        measure = stats.norm.cdf if row == 4 else stats.norm.pdf
        passes = universe.passes(true)
        assert_mean(ours[row], measure(masses[row], true["virial"], excess) * passes, passes.mean())


@pytest.mark.parametrize("truth", TRUTHS)
def test_lines_and_non_detections_match_simulated_galaxies(truth):
    truth, rng = replace(truth, p_ac=0.6), np.random.default_rng(99)
    luminosities, widths = np.array([41.3, 41.5, 41.9, np.nan, np.nan]), np.array([1500, 1900, 1800, 0, 0])
    table = HOSTS | {"log_luminosity": luminosities, "log_luminosity_err": [0.15] * 5, "fwhm_kms": widths}
    table |= {"fwhm_kms_err": widths * 0.06 * np.log(10), "detected": [1, 1, 1, 0, 0]}
    parent = per_object(farm.relation_likelihood(table, overrides=FLAT, **CUTS), truth)
    alone = {name: np.resize(values[:3], 5) for name, values in table.items()}
    alone = per_object(farm.relation_likelihood(alone, overrides=FLAT, **CUTS), truth)
    for row in range(5):
        true = simulated(truth, row)
        bright = rng.normal(true["log_luminosity"], 0.15) > universe.halpha(43.5)
        found = np.mean(bright & (rng.normal(np.log10(true["fwhm_kms"]), 0.06) > 3))
        if row >= 3:
            assert np.exp(parent[row]) == pytest.approx(1 - truth.p_ac * found, abs=0.004)
            continue
        # Per dex² of Eddington and virial mass, and with no second factor for the selection.
        density = stats.norm.pdf(luminosities[row], true["log_luminosity"], 0.15) * 1.157 / 2.06
        density *= stats.norm.pdf(np.log10(widths[row]), np.log10(true["fwhm_kms"]), 0.06)
        assert_mean(parent[row], density * truth.p_ac, 1)
        assert_mean(alone[row], density, found)


def test_a_broad_line_store_selects_on_the_virial_mass():
    table = HOSTS | {"log_mbh": [6.9, 7.1, 7.4, 7.6, 7.2], "log_mbh_err": [0.45] * 5, "z": [4] * 5}
    campaign = made_up_campaign(false_rate=0, trials=10**7)
    likelihood = farm.relation_likelihood(table | {"noise": [1e-20] * 5}, selection=campaign, overrides=FLAT)
    assert list(likelihood.held) == ["virial_scatter"]
    for row, ours in enumerate(per_object(likelihood, TRUTHS[1])):
        true = simulated(TRUTHS[1], row)
        chance = made_up_omega(true["log_mstar"], true["virial"], 4, 1e-20)
        density = stats.norm.pdf(table["log_mbh"][row], true["virial"], (0.45**2 - 0.35**2) ** 0.5)
        assert_mean(ours, density * chance, chance.mean())


@pytest.mark.parametrize("lines", [False, True])
def test_it_is_finite_at_every_corner_and_stable_on_finer_grids(lines):
    rng = np.random.default_rng(3)
    table = universe.detections(Truth(), 20, rng, lines=lines)
    coarse, fine = (farm.relation_likelihood(table, overrides={"refine": each}, **CUTS) for each in (1, 3))
    corners = np.stack(np.meshgrid([0.1, 2], [2, 9], [0.1, 2]), axis=-1)
    assert np.isfinite(coarse(corners, virial_scatter=0.05, eddington_scatter=0.05)).all()
    theta = rng.uniform([0.1, 2, 0.1], [2, 9, 2], (64, 3))
    ours, finer = coarse.per_object(theta), fine.per_object(theta)
    assert np.quantile(np.abs(ours - finer)[finer > -6], 0.95) < 0.03


@pytest.mark.parametrize("lines", [False, True])
def test_the_local_relation_comes_back_from_agn_that_are_cut_on_width(lines):
    table = universe.detections(Truth(), 2000, np.random.default_rng(11), lines=lines)
    fit = farm.fit_relation(table, overrides=QUICK, **CUTS)
    assert max(misses(fit, Truth())) < 3
    assert fit.model_check.passed and fit.verdict.answer != "overmassive"


def test_taking_those_masses_as_independent_of_the_cut_makes_them_overmassive():
    table = universe.detections(Truth(), 2000, np.random.default_rng(11))
    fit = farm.fit_relation(
        table, overrides=QUICK | {"mbh_error_floor": 0, "population.flat": [8, 11.5]}, **CUTS
    )
    assert fit.virial_scatter is None and fit["norm"][1] - Truth().norm > 5 * fit.posterior["norm"].std()


def test_reines_and_volonteris_agn_give_their_relation(reference_data):
    fit = farm.fit_relation(reference_data / "tables/rv15_agn271.csv", no_selection=True)
    assert fit["slope"][1] == pytest.approx(1.05, abs=0.11)
    assert np.median(fit.posterior["norm"] + 2 * fit.posterior["slope"]) == pytest.approx(7.45, abs=0.08)
    assert fit.verdict.answer == "consistent"


def test_hosts_are_fitted_as_they_are_and_not_as_they_are_observed():
    def two_kinds(count, rng):
        return rng.normal(rng.choice([8.5, 10.3], count, p=[0.7, 0.3]), 0.25)

    table = universe.parent(Truth(), 4000, np.random.default_rng(0), two_kinds, mstar_error=0.4)
    hosts = set_up(table, **CUTS).likelihood.forward[0].hosts
    log_mstar = np.linspace(7.5, 11.5, 81)
    true = 0.7 * stats.norm.pdf(log_mstar, 8.5, 0.25) + 0.3 * stats.norm.pdf(log_mstar, 10.3, 0.25)
    np.testing.assert_allclose(np.exp(hosts.log_density(log_mstar)), true, atol=0.1)


def test_non_detections_narrow_the_relation_and_give_the_active_fraction():
    truth = Truth(scatter=0.9, p_ac=0.3)
    table = universe.parent(truth, 3000, np.random.default_rng(2), universe.targeted_hosts)
    parent = farm.fit_relation(table, overrides=QUICK, **CUTS)
    alone = farm.fit_relation(
        {name: values[table["detected"]] for name, values in table.items()}, overrides=QUICK, **CUTS
    )
    assert max(misses(parent, truth, ("slope", "norm", "scatter", "p_ac"))) < 3
    assert alone.p_ac is None and parent.posterior["slope"].std() < 0.5 * alone.posterior["slope"].std()
    summary = parent.summary()
    assert (summary["n_galaxies"], summary["n_objects"]) == (3000, table["detected"].sum())


def test_evolution_is_recovered_at_the_samples_own_redshift():
    truth = Truth(norm=6.8, scatter=0.4, evolution=3.0)
    table = universe.detections(truth, 300, np.random.default_rng(4), lines=True)
    fit = farm.fit_relation(table, evolution=True, overrides=QUICK, **CUTS)
    there = replace(truth, norm=truth.norm + 3 * np.log10((1 + fit.summary()["pivot_z"]) / 6))
    assert max(misses(fit, there, ("norm", "evolution"))) < 3
    assert fit["evolution"][0] > 1.5


def test_documented_names_keep_a_meaning():
    def held(**options):
        return farm.relation_likelihood("jdeep", **options).held

    assert held(limit_lbol=44.1) == {"virial_scatter": 0.35, "eddington_mean": -1, "eddington_scatter": 0.4}
    moved = {"cuts.eddington_mean": -0.5, "cuts.eddington_scatter": 0.3, "cuts.width_scatter": 0.1}
    assert list(held(limit_lbol=44.1, overrides=moved).values()) == pytest.approx([0.206, -0.5, 0.3])
    assert held(limit_mbh=6) == held(limit_lbol=44.1, overrides={"mbh_error_floor": 0}) == {}
    with pytest.raises(farm.InputError, match="has no p_ac"):
        farm.relation_likelihood("jdeep", limit_lbol=44.1)([1, 7, 1], p_ac=0.1)


@pytest.mark.parametrize("overrides", [{}, {"virial": False}])
def test_a_limit_on_halpha_is_one_on_the_bolometric_luminosity(overrides):
    limits = {"limit_lbol": 44.1}, {"limit_luminosity": universe.halpha(44.1)}
    first, second = (
        farm.relation_likelihood("jdeep", overrides=overrides, **each)([1, 6, 1]) for each in limits
    )
    assert first == pytest.approx(second, abs=0.01)


def test_the_mass_functions_are_on_one_imf():
    def log_density(imf, log_mstar):
        overrides = {"population.mass_function": "song", "population.imf": imf}
        return farm.predict(overrides=overrides).settings.population.log_density(log_mstar, 5)

    assert log_density("chabrier", 10 + np.log10(0.61)) == pytest.approx(log_density("published", 10))
    assert farm.predict().settings.population.imf == "chabrier"
