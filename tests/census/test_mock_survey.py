import numpy as np
import pytest
from astropy.table import Table

import farm
from farm.settings import resolve
from farm.spectra.census.mock_survey import MockSurveySettings, draw_truth
from tests.census.surveys import GRID, group
from tests.command import farm_json, refusal


def test_the_truth_follows_the_stated_relation():
    settings = resolve(MockSurveySettings, {"galaxies": 50_000, "norm": 7.0, "scatter": 0.5, "p_ac": 0.3})
    truth = draw_truth(settings, np.random.default_rng(0))
    slope, norm = np.polyfit(truth["log_mstar"] - 9, truth["log_mbh"], 1)
    scatter = np.std(truth["log_mbh"] - slope * truth["log_mstar"])
    assert [slope, norm, scatter, truth["active"].mean()] == pytest.approx([1.05, 7.0, 0.5, 0.3], abs=0.01)
    virial = 6.6 + 0.47 * (truth["log_luminosity"] - 42) + 2.06 * np.log10(truth["fwhm_kms"] / 1000)
    error = (virial - truth["log_mbh"])[truth["active"]]
    assert [error.mean(), error.std()] == pytest.approx([0, 0.35], abs=0.01)


def test_a_census_finds_what_was_put_in(tmp_path):
    folder = tmp_path / "mock"
    written = farm_json("mock-survey", folder, "--galaxies", 16, "--norm", 8.8, "--p-ac", 0.5)
    small = {"grid": GRID, "realizations": 1, "controls": 20}
    store = farm.run(written["job"], tmp_path / "s.zarr", workers=0, overrides=small, quiet=True).store
    catalogue, truth = group(store, "catalogue"), Table.read(written["truth"])
    found = catalogue.detected.values
    assert found.sum() >= 0.75 * written["active"] > 2 and truth["active"][found].all()
    assert catalogue.noise.values == pytest.approx(np.array(truth["noise"]), rel=0.2)
    assert np.median(np.abs(catalogue.log_mbh.values - truth["log_mbh_virial"].filled(0))[found]) < 0.05
    assert 0.1 < np.std(catalogue.log_mstar.values - truth["log_mstar"]) < 0.3
    assert "not an empty folder" in refusal("mock-survey", folder)


@pytest.mark.parametrize(
    ("overrides", "words"), [({"z": 9}, "G395M covers Hα from"), ({"relation": "x"}, "unknown relation 'x'")]
)
def test_bad_settings_write_nothing(tmp_path, overrides, words):
    with pytest.raises(farm.InputError, match=words):
        farm.mock_survey(tmp_path / "mock", overrides=overrides)
    assert not (tmp_path / "mock").exists()
