"""A census as a parent sample: every galaxy with its own completeness, and false positives."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import farm
from farm.relation.catalogue import open_table, read_catalogue
from farm.relation.census import census_of
from farm.relation.fit import fit_surveys
from farm.relation.likelihood import RelationLikelihood
from farm.relation.options import SetUp
from farm.relation.settings import FitSettings
from farm.spectra.completeness import Completeness
from tests.relation import universe
from tests.relation.universe import Truth


def set_up(rows, completeness, **settings):
    """As for a store with these groups."""
    census, chosen = census_of(rows, Completeness(completeness)), FitSettings(**settings)
    read = read_catalogue(open_table(census.table, None, None), chosen, census.selection, census.columns)
    return SetUp(RelationLikelihood([read.survey], chosen, 1), [read], [])


@pytest.mark.parametrize(
    "truth", [Truth(), Truth(1.0, 7.1, 0.5, 0.25, -0.4, 0.3), Truth(1.5, 7.5, 0.3, 0.45, -1.8, 0.5)]
)
def test_as_many_are_expected_as_each_galaxys_own_completeness_finds(truth):
    rng = np.random.default_rng(0)
    likelihood = set_up(*universe.census(replace(truth, p_ac=0), 5000, rng)).likelihood
    others = {name: getattr(truth, name) for name in likelihood.held}
    expected = 1 - np.exp(likelihood.per_object([truth.slope, truth.norm, truth.scatter], **others))

    # The same hosts many times over, so that only the completeness is tested.
    hosts = universe.galaxies(truth, 5000, np.random.default_rng(0), universe.targeted_hosts)["log_mstar"]
    true = universe.galaxies(truth, 500_000, rng, lambda count, rng: np.resize(hosts, count))
    limits = universe.depths(true["log_mstar"], rng)
    found = universe.completeness(true["log_luminosity"], true["fwhm_kms"], limits)
    assert expected.mean() == pytest.approx(found.mean(), rel=0.04)


def test_false_positives_are_allowed_for():
    truth = Truth(scatter=0.6, p_ac=0.4)
    rows, completeness = universe.census(truth, 6000, np.random.default_rng(1), false_rate=0.01)
    # As if the census had run no controls, and its faint cells showed nothing.
    clean = (completeness.p_detect - 0.01).clip(0).where(completeness.p_detect > 0.3, 0)
    blind = completeness.assign(p_detect=clean, false_positive=0 * completeness.false_positive)
    misses = []
    for each in (completeness, blind):
        fit = fit_surveys(set_up(rows, each, sampler={"effective_samples": 300}))
        names = "slope", "norm", "scatter", "p_ac"
        misses.append(
            max(abs(fit[name][1] - getattr(truth, name)) / fit.posterior[name].std() for name in names)
        )
    assert misses[0] < 3 < misses[1]


def test_an_unusable_spectrum_is_no_non_detection():
    rows, completeness = universe.census(Truth(p_ac=0.5), 50, np.random.default_rng(2))
    completeness.p_detect[3] = np.nan
    census = census_of(rows.assign(usable=rows.spectrum != "G7"), Completeness(completeness))
    assert census.unusable == ["G3", "G7"] and len(census.table["z"]) == 48


def test_a_real_store_is_fitted_alone_and_serves_as_a_selection(tmp_path):
    mock = farm.mock_survey(tmp_path / "mock", galaxies=16, norm=7.8, scatter=0.4, p_ac=0.5)
    next(iter(sorted((tmp_path / "mock/spectra").iterdir()))).unlink()
    store = farm.run(mock.job, tmp_path / "census.zarr", workers=0, overrides={"realizations": 2}).store
    rows = xr.open_zarr(store, group="catalogue").load()

    fit = farm.fit_relation(store, overrides={"sampler.effective_samples": 300})
    summary = fit.summary()
    assert (summary["n_galaxies"], summary["n_objects"]) == (15, rows.detected.sum())
    assert fit.skipped == [rows.spectrum.values[0]] and fit.provenance.inputs[0].role == "census"
    assert abs(fit["norm"][1] - 7.8) < 3 * fit.posterior["norm"].std()

    theta = [1.0, 7.0, 0.5]
    twice = farm.relation_likelihood([store, store])(theta)
    assert twice == pytest.approx(2 * fit.likelihood(theta))
    assert farm.predict("kh13", selection=store, overrides={"virial": True}).n_obs > 1
    assert np.isfinite(farm.relation_likelihood("jdeep", selection=store)(theta))
    for options, message in (({"limit_lbol": 44}, "its own selection"), ({"method": "truncated"}, "virial")):
        with pytest.raises(farm.InputError, match=message):
            farm.fit_relation(store, **options)
