"""Real samples: several surveys in one fit, and rows that disagree with their selection."""

import numpy as np
import pytest

import farm
from farm.inputs.tables.writer import write_table
from farm.relation.options import set_up
from tests.relation import universe
from tests.relation.brute_force import made_up_campaign
from tests.relation.universe import Truth

CUTS = {"limit_lbol": 43.5, "limit_fwhm": 1000}
THETA = [[1.0, 6.0, 0.7], [1.3, 5.0, 1.0]]
QUICK = {"sampler.effective_samples": 100}


def rows(log_mbh, **columns):
    count = len(log_mbh)
    table = {"name": list("ABCDEFGH")[:count], "z": [5.0] * count, "log_mstar": np.linspace(8.5, 10.5, count)}
    return table | {"log_mbh": log_mbh, "log_mbh_err": [0.3] * count} | columns


def test_each_survey_of_a_file_has_its_own_selection(tmp_path):
    (folder := tmp_path / "data").mkdir()
    deep = universe.parent(Truth(p_ac=0.5), 200, np.random.default_rng(0), lines=True)
    write_table(folder / "deep.csv", deep)
    write_table(folder / "local.csv", rows([6.0, 7.1, 6.6, 8.0, 7.7], M=[9, 10, 9.5, 11, 10.5]))
    (folder / "all.toml").write_text(
        '[[survey]]\nname = "deep"\ncatalogue = "deep.csv"\nlimit_lbol = 43.5\nlimit_fwhm = 1000\n'
        '[[survey]]\ncatalogue = "jades"\nselection = "ziparo"\n'
        '[[survey]]\ncatalogue = "local.csv"\nno_selection = true\nvirial = false\n'
        'columns = {log_mstar = "M"}\n'
    )
    parts = [
        farm.relation_likelihood(deep, **CUTS),
        farm.relation_likelihood("jades", selection="ziparo"),
        farm.relation_likelihood(
            folder / "local.csv", no_selection=True, columns={"log_mstar": "M"}, overrides={"virial": False}
        ),
    ]
    fit = farm.fit_relation(folder / "all.toml", overrides=QUICK)
    np.testing.assert_allclose(fit.likelihood(THETA), sum(part(THETA) for part in parts), atol=1e-3)
    assert [each["virial"] for each in fit.summary()["surveys"]] == [True, True, False]
    assert [each.role for each in fit.provenance.inputs] == ["surveys", *["catalogue"] * 3]


def test_selections_pair_with_tables_and_none_is_dropped():
    table, selections = rows([7.0, 7.4, 7.9, 8.1, 7.2]), ["ziparo", made_up_campaign()]
    both = set_up([table, table], selection=selections)
    apart = sum(farm.relation_likelihood(table, selection=each)(THETA) for each in selections)
    np.testing.assert_allclose(both.likelihood(THETA), apart, atol=1e-3)
    assert "5 names are in several surveys" in both.notes()[-1]
    with pytest.raises(farm.InputError, match="2 selections, and the tables number 1"):
        set_up(table, selection=selections)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('catalogue = "jades"', r"must hold a \[\[survey\]\]"),
        ("[[survey]]\nlimit_lbol = 44", "survey 1: give its table"),
        (
            '[[survey]]\ncatalogue = "jades"\nlimit_lum = 42',
            "unknown key limit_lum; choose.*limit_luminosity",
        ),
        ('[[survey]]\ncatalogue = "jades"', "jades: .*needs a selection"),
        ("[[survey]\n", "cannot read"),
    ],
)
def test_a_bad_list_of_surveys_is_refused(tmp_path, text, message):
    (tmp_path / "all.toml").write_text(text)
    with pytest.raises(farm.InputError, match=message):
        set_up(tmp_path / "all.toml")


def test_rows_below_a_mass_limit_are_named_and_flagged():
    fit = farm.fit_relation(rows([6.5, 6.6, 6.7, 6.8, 6.9, 6.6, 7.8]), limit_mbh=7, overrides=QUICK)
    assert "contradicts_selection" in fit.flags
    assert any("6 rows below" in note and "F (row 6)" in note and "G (" not in note for note in fit.notes)


def test_rows_that_the_cuts_could_not_have_passed_are_left_out_by_name():
    by_mass = set_up(rows([5.6, 6.1, 6.7, 6.8, 6.9, 6.6, 7.8]), **CUTS)  # nothing under 6.11 passes
    lines = {"log_luminosity": [42, 42, 40.2, *[42] * 5], "fwhm_kms": [700, 980, 3000, *[2000] * 5]}
    by_line = set_up(rows([7.0] * 8, fwhm_kms_err=[40] * 8, **lines), **CUTS)
    for read, skipped in ((by_mass, ["A"]), (by_line, ["A", "C"])):
        assert read.catalogues[0].table.skipped == skipped and read.catalogues[0].contradicted
        assert any("kept 1 row below" in note and "B (row 2)" in note for note in read.notes())


def test_a_line_takes_the_place_of_its_mass_row_by_row():
    lines = {"log_luminosity": [42.0, 42.5, np.nan, 43, 42], "fwhm_kms": [2000, 3000, 1500, 2500, np.nan]}
    first, second = (set_up(rows(masses, **lines), **CUTS) for masses in ([7.0] * 5, [9, 9, 7, 9, 7]))
    assert first.likelihood.sample.has_line.tolist() == [True, True, False, True, False]
    np.testing.assert_array_equal(first.likelihood(THETA), second.likelihood(THETA))
    assert "differs from theirs by +1.18 dex" in "".join(second.notes())


def test_a_non_detection_needs_only_a_host_and_an_empty_cell_is_none():
    table = rows([7.0, np.nan, np.nan, 7.5, 6.0, np.nan], detected=["1", "no", "", "", "0", "0"])
    read = set_up(table, **CUTS)
    assert read.likelihood.sample.detected.tolist() == [True, False, True, False, False]
    assert read.catalogues[0].table.skipped == ["C"]


def test_a_parent_sample_without_detections_still_has_a_verdict():
    table = universe.parent(Truth(p_ac=0), 300, np.random.default_rng(0))
    fit = farm.fit_relation(table, overrides=QUICK, **CUTS)
    assert fit.verdict.answer == "undecided" and "p_ac" in fit.prior_limited


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overrides": {"counts.n_obs": [10, 30]}}, "counts.area_arcmin2 is missing.*counts.z is missing"),
        ({"no_selection": True}, "no limit"),
        ({"targeted": 0.5}, "--area"),
        ({"method": "truncated", "evolution": True}, "only forward"),
        ({"limit_mbh": 6, "overrides": {"virial": True}}, "not on M_BH"),
    ],
)
def test_choices_that_would_be_ignored_or_borrowed_are_refused(options, message):
    with pytest.raises(farm.InputError, match=message):
        set_up("jades", **CUTS, **options)
