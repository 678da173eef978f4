"""The verdict, the check of the model, and what papers print."""

import json

import numpy as np
import pytest
from astropy.cosmology import Planck18

import farm
from farm.relation.verdict import Variation, _answer
from tests.command import farm_command
from tests.relation import universe
from tests.relation.universe import Truth
from validation import relation_verdict

CUTS = {"limit_lbol": 43.5, "limit_fwhm": 1000}
QUICK = {"sampler.effective_samples": 500}
ABOVE = Truth(norm=7.1, scatter=0.5, p_ac=0.1)
AREA, SHARE = 400, 0.25


def survey(truth=ABOVE, seed=0, **options):
    return universe.parent(truth, 3000, np.random.default_rng(seed), universe.targeted_hosts, **options)


@pytest.fixture(scope="module")
def fit():
    overrides = QUICK | {"z_range": [3.5, 6.5]}
    return farm.fit_relation(survey(lines=True), area=AREA, targeted=SHARE, overrides=overrides, **CUTS)


def test_an_overmassive_population_is_called_so_first(fit):
    verdict = fit.summary()["verdict"]
    assert verdict["answer"] == "overmassive" and verdict["p_above"] > 0.99
    assert verdict["offset"][1] == pytest.approx(1.75, abs=0.2)
    assert verdict["virial_shift"][1] == -verdict["offset"][1]
    assert verdict["scatter_needed"][0] > 1 and verdict["scatter_delta_chi2"] > 20
    changes = [each["change"].split()[-2:] for each in verdict["variations"]]
    expected = ["at 0.25", "at 0.45", "at -1.30", "at -0.70", "-0.1 dex", "+0.1 dex"]
    assert [" ".join(words) for words in changes] == expected
    assert str(fit).startswith("Overmassive: at log M* = ") and "Reines & Volonteri 2015" in fit.answer()
    assert fit.model_check.passed and not fit.flags


@pytest.mark.parametrize(
    ("eddington_error", "place", "change"),
    [
        (0.5, 3, {"cuts.eddington_mean": -0.7}),
        (0.0, 3, {"cuts.eddington_mean": -0.7}),
        (0.0, 4, {"cuts.log_lbol": 43.5 - 0.1 / 1.157}),
    ],
)
def test_a_variation_gives_what_a_fit_with_that_change_gives(eddington_error, place, change):
    table = survey(Truth(scatter=0.9, p_ac=0.3))
    settings = QUICK | {"cuts.log_lbol": 43.5, "prior.eddington_mean_error": eddington_error}
    variation = farm.fit_relation(table, limit_fwhm=1000, overrides=settings).verdict.variations[place]
    refitted = farm.fit_relation(table, limit_fwhm=1000, overrides=settings | change).verdict
    for name in ("offset", "scatter_needed"):
        low, middle, high = getattr(refitted, name)
        # Three σ of the difference between two medians, of 300 and 900 effective samples.
        assert getattr(variation, name)[1] == pytest.approx(middle, abs=0.25 * (high - low) / 2)


def test_another_local_relation_gives_another_answer():
    fit = farm.fit_relation(survey(Truth(p_ac=0.5), lines=True), against="P23", overrides=QUICK, **CUTS)
    assert fit.verdict.answer == "undermassive" and "below that of Pacucci" in fit.answer()
    with pytest.raises(farm.InputError, match=r"against.*rv15"):
        farm.fit_relation("jades", against="rv16", **CUTS)


@pytest.mark.parametrize(
    ("mean", "sigma", "weakest", "answer"),
    [
        (0.3, 0.1, 1.0, "consistent"),  # surely positive, but small
        (0.3, 0.14, 1.0, "undecided"),
        (1.0, 0.4, 0.96, "overmassive"),
        (1.0, 0.4, 0.94, "undecided"),
        (1.0, 0.46, 1.0, "undecided"),
        (-1.0, 0.4, 0.04, "undermassive"),
        (-1.0, 0.4, 0.06, "undecided"),
    ],
)
def test_the_answers_thresholds(mean, sigma, weakest, answer):
    offsets = np.random.default_rng(0).normal(mean, sigma, 200_000)
    assert _answer(offsets, iter([Variation("", [], weakest)])) == answer


def test_a_model_that_does_not_describe_the_data_says_so():
    table = survey()
    bent = table | {"log_mbh": table["log_mbh"] + np.minimum(abs(table["log_mstar"] - 9.3), 1.5)}
    # No AGN is found in a band of host masses, as if its galaxies had not been searched.
    gap = table | {"detected": table["detected"] & (np.abs(table["log_mstar"] - 8.8) > 0.3)}
    for changed, feature in ((bent, "curvature"), (gap, "counts")):
        fit = farm.fit_relation(changed, overrides=QUICK, **CUTS)
        assert fit.model_check.p_values[feature] < 0.005
        assert "poor_fit" in fit.flags and "does not describe" in fit.answer()


@pytest.mark.parametrize("name", ["mass_function", "luminosity_function"])
def test_mock_functions_come_back_within_their_errors(fit, name):
    volume = np.diff(Planck18.comoving_volume([3.5, 6.5]).value)[0] * AREA / 3600 / 41253 * SHARE
    true = universe.galaxies(ABOVE, 1_000_000, np.random.default_rng(1), universe.targeted_hosts)
    values = true["log_luminosity"]
    values = universe.virial(values, true["fwhm_kms"]) if name == "mass_function" else values

    def phi(centre, width):
        return np.mean(np.abs(values - centre) < width / 2) * ABOVE.p_ac * 3000 / volume / width

    function = getattr(fit, name)
    pulls = [
        np.log(each.phi[1] / phi(each.centre, 0.5)) / np.log(each.phi[2] / each.phi[0]) * 2
        for each in function.bins
    ]
    assert len(pulls) >= 5 and np.abs(pulls).max() < 3 and np.mean(np.square(pulls)) < 2.5
    assert min(each.completeness for each in function.bins) < 0.6
    for each in function.bins:
        low, middle, high = function.model[function.grid.index(each.centre)]
        assert abs(np.log(middle / phi(each.centre, 0.1))) < 1.5 * np.log(high / low)


def test_detections_with_an_area_give_the_same_bins(fit):
    table = survey(lines=True)
    table = {name: values[table["detected"]] for name, values in table.items()}
    overrides = QUICK | {"z_range": [3.5, 6.5]}
    alone = farm.fit_relation(table, area=AREA, targeted=SHARE, overrides=overrides, **CUTS)
    parents = {each.centre: each.phi[1] for each in fit.mass_function.bins}
    for each in alone.mass_function.bins:
        assert abs(np.log(each.phi[1] / parents[each.centre])) < np.log(each.phi[2] / each.phi[0])


def test_the_page_and_the_latex_table_hold_the_verdict(fit, tmp_path):
    report = farm.report(fit, out=tmp_path)
    assert "Overmassive: at log M*" in report.page.read_text(encoding="utf-8")
    assert {"verdict", "mass_function", "luminosity_function"} < {path.stem for path in report.figures}
    latex = fit.latex()
    assert r"Reines \& Volonteri" in latex and r"verdict & overmassive \\" in latex
    assert f"slope & ${fit['slope'][1]:.2f}^" in latex and latex.count("{") == latex.count("}")


def test_the_fitted_relation_is_drawn_straight():
    from farm.relation.figures.fit import relation_plot

    fit = farm.fit_relation("jades", limit_lbol=44.1, overrides=QUICK)
    lines = {line.get_label(): line for line in relation_plot(fit).figure.axes[0].lines}
    np.testing.assert_allclose(np.diff(lines["forward fit"].get_ydata(), 2), 0, atol=1e-9)


def test_the_command_fits_a_parent_table_and_writes_what_papers_print(tmp_path):
    table = survey()
    cells = np.column_stack(list(table.values())).astype(str)
    rows = [",".join(table), *(",".join(row).replace("nan", "") for row in cells)]
    (tmp_path / "my_parent.csv").write_text("\n".join(rows))
    words = "--limit-luminosity", 40.96, "--limit-fwhm", 1000, "--area", AREA, "--targeted", SHARE
    words += "--set", "sampler.effective_samples=300", "--out", "fit"
    printed = farm_command("fit-relation", "my_parent.csv", *words, cwd=tmp_path).stdout
    summary = json.loads((tmp_path / "fit/summary.json").read_text())
    assert printed.splitlines()[0] == summary["verdict"]["sentence"]
    assert summary["verdict"]["answer"] == "overmassive" and summary["mass_function"]["bins"]
    assert r"my\_parent.csv" in (tmp_path / "fit/table.tex").read_text()
    assert (tmp_path / "fit/mass_function.csv").read_text().startswith("kind,x,phi_16")


@pytest.mark.validate
@pytest.mark.parametrize("name", relation_verdict.COVERAGE)
def test_intervals_cover_truths_from_the_prior(name):
    for inner, outer in relation_verdict.coverage(name).values():
        assert 0.63 <= inner <= 0.73 and outer >= 0.92


@pytest.mark.validate
def test_overmassive_is_said_when_it_is_true_and_hardly_ever_else():
    assert relation_verdict.answers("local")["overmassive"] <= 0.02
    assert relation_verdict.answers("above")["overmassive"] >= 0.8
