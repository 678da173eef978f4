"""A census of one small, untidy survey: its catalogue, its rules, its growth and its report."""

import csv
import shutil

import numpy as np
import pytest

import farm
from farm.spectra.census import job as census_job
from farm.testing import check_job
from tests.census.surveys import (
    GRID,
    assert_same_groups,
    group,
    job,
    run,
    write_parent,
    write_spectrum,
    write_survey,
)
from tests.command import farm_json, refusal
from tests.engine.toy import write_toml
from tests.spectra.observed import Galaxy

GALAXIES = {
    "agn": Galaxy().with_snr(60, 2500),
    "quiet": Galaxy(),
    "windy": Galaxy(flux=6e4, outflow=(0.4, -150, 1100)),
    "slim": Galaxy(flux=3000, sigma=40).with_snr(200, 880),  # between the cuts of Taylor et al. and ours
    "prism": Galaxy(flux=1e5, disperser="PRISM"),
}
UNUSABLE = {
    "gone": "gone.fits is missing",
    "junk": "junk.fits",
    "far": "falls off the end of the spectrum",
    "noz": "needs a redshift",
    "nofile": "names no file",
}


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """The folder, with its finished store, and the table's rows."""
    folder = tmp_path_factory.mktemp("survey")
    rows = write_survey(folder, GALAXIES)
    (folder / "junk.fits").write_bytes(b"not a spectrum")
    rows[0] |= {"log_mstar": "9.5", "log(M/Msun)": "<9.4", "log_mbh": "7", "note": "=<b>x</b>", "id": "12"}
    rows += [
        {"name": "gone", "file": "gone.fits", "z": 5.5},
        {"name": "junk", "file": "junk.fits", "z": 5.5},
        {"name": "far", "file": "quiet.fits", "z": 9},
        {"name": "noz", "file": "quiet.fits", "z": "?"},
        {"name": "nofile", "file": "", "z": 5.5},
    ]
    write_parent(folder, rows)
    assert run(folder).ok
    return folder, rows


@pytest.fixture
def copy(survey, tmp_path):
    return shutil.copytree(survey[0], tmp_path / "copy"), [dict(row) for row in survey[1]]


@pytest.fixture
def measured(monkeypatch):
    """The names of the galaxies whose files are measured, each time that they are."""
    names, measure = [], census_job.measure_galaxy
    monkeypatch.setattr(
        census_job, "measure_galaxy", lambda rows, *rest: names.append(rows[0].name) or measure(rows, *rest)
    )
    return names


@pytest.mark.parametrize("preset", [None, "taylor", "harikane", "matthee"])
def test_under_each_rule_the_catalogue_is_what_fit_spectrum_gives(copy, preset):
    folder, _ = copy
    farm.reduce(folder / "s.zarr", {"preset": preset} if preset else None)
    catalogue = group(folder / "s.zarr", "catalogue")
    assert catalogue.detected.sel(spectrum="slim") == (preset == "taylor")
    for name, galaxy in GALAXIES.items():
        fit = farm.fit_spectrum(folder / f"{name}.fits", galaxy.z, preset=preset)
        row = catalogue.sel(spectrum=name)
        assert (row.verdict, row.detected, row.noise) == (fit.verdict, fit.detected, fit.noise)
        if fit.detected:
            assert [row.log_mbh - row.log_mbh_err_lo, row.log_mbh] == pytest.approx(fit.log_mbh[:2])
            assert row.fwhm_kms == fit.broad_fwhm_kms[1] and row.profile == fit.profile
            assert 10**row.log_luminosity == pytest.approx(fit.broad_luminosity[1])
        else:
            assert np.isnan([row.log_mbh, row.fwhm_kms, row.log_luminosity]).all()
        if fit.detected or not preset:
            assert row.flags.item().split() == fit.flags


def test_reduce_switches_both_groups_as_a_new_run_would(copy):
    folder, _ = copy
    before = group(folder / "s.zarr", "completeness").p_detect
    farm.reduce(folder / "s.zarr", {"preset": "taylor"})
    assert_same_groups(folder / "s.zarr", run(folder, "taylor.zarr", preset="taylor").store)
    between_the_cuts = {"spectrum": "quiet", "log_luminosity": 45, "fwhm_kms": 900}
    after = group(folder / "s.zarr", "completeness").p_detect
    assert (before.sel(between_the_cuts), after.sel(between_the_cuts)) == (0, 1)


def test_unusable_files_are_listed_and_count_nowhere(survey):
    store = survey[0] / "s.zarr"
    catalogue, completeness = group(store, "catalogue"), farm.Completeness(store)
    for name, reason in UNUSABLE.items():
        row = catalogue.sel(spectrum=name)
        assert row.verdict == "unusable" and not row.usable and reason in row.reason.item()
        assert str(survey[0]) not in row.reason.item()
        assert np.isnan(completeness.dataset.p_detect.sel(spectrum=name)).all()
    assert completeness.names == list(GALAXIES) and completeness.p_detect(45, 4000) == 1


def test_a_spectrums_own_broad_line_is_not_in_its_mocks(survey):
    completeness = farm.Completeness(survey[0] / "s.zarr")
    assert completeness.false_positive("agn") == 0 == completeness.p_detect(40, 4000, "agn")


def test_the_tables_other_columns_are_carried(survey):
    row = group(survey[0] / "s.zarr", "catalogue").sel(spectrum="agn")
    assert (row.log_mstar, row["log(M／Msun)"], row.table_log_mbh, row.note) == (9.5, "<9.4", 7, "=<b>x</b>")


def test_the_most_sensitive_spectrum_stands_for_a_galaxy(tmp_path):
    files = {
        "shallow": write_spectrum(tmp_path / "shallow.fits", Galaxy().with_snr(200, 2500), depth=2),
        "prism": write_spectrum(tmp_path / "p.ecsv", Galaxy(disperser="PRISM").with_snr(99, 6000), depth=0.3),
        "deep": write_spectrum(tmp_path / "deep.fits", Galaxy()),
        "gone": "gone.fits",
    }
    rows = [{"name": "one", "file": file, "z": 5.5, "log_mstar": ""} for file in files.values()]
    rows[0]["log_mstar"] = 9.1
    write_parent(tmp_path, rows)
    row = group(run(tmp_path).store, "catalogue").squeeze()
    assert (row.file, row.verdict, row.log_mstar) == ("deep.fits", "narrow", 9.1) and row.usable
    assert "gone.fits is missing" in row.reason.item()


def test_each_file_is_measured_once_and_added_rows_compute_only_themselves(copy, measured):
    folder, rows = copy
    added = {"name": "new", "file": write_spectrum(folder / "new.fits", Galaxy(), seed=9), "z": 5.5}
    again = {"name": "quiet", "file": write_spectrum(folder / "deep.fits", Galaxy(), depth=0.5), "z": 5.5}
    write_parent(folder, [added, *rows, again])
    assert run(folder).computed == 2 * (np.prod([*map(len, GRID.values()), 6]) + 20 + 1)
    assert measured == ["new", "quiet"]
    assert_same_groups(folder / "s.zarr", run(folder, "whole.zarr").store)


def test_a_changed_or_arrived_file_is_measured_again_and_an_edited_column_is_not(copy, measured):
    folder, rows = copy
    rows[0]["log_mstar"] = "10.25"
    write_parent(folder, rows)
    assert run(folder).computed == 0
    assert group(folder / "s.zarr", "catalogue").log_mstar[0] == 10.25

    for name in ("quiet", "gone"):
        write_spectrum(folder / f"{name}.fits", GALAXIES["agn"])
    farm.resume(folder / "s.zarr", workers=0, quiet=True)
    assert measured == ["quiet", "gone", "far", "noz"]  # the last two share the first one's file
    assert group(folder / "s.zarr", "catalogue").detected.sel(spectrum=["quiet", "gone"]).all()


def test_a_file_that_changes_during_the_run_fails_and_is_no_non_detection(tmp_path, monkeypatch):
    write_survey(tmp_path, {name: GALAXIES[name] for name in ("agn", "quiet")})
    measure = census_job.measure_galaxy

    def change_then_measure(*arguments):
        (tmp_path / "quiet.fits").write_bytes(b"half of a new file")
        return measure(*arguments)

    monkeypatch.setattr(census_job, "measure_galaxy", change_then_measure)
    outcome = run(tmp_path)
    assert not outcome.ok and "has changed or gone" in str(outcome.failures)
    assert group(outcome.store, "catalogue").verdict.values.tolist() == ["broad", "unusable"]


def test_the_finished_store_needs_none_of_the_files(survey, copy):
    folder, _ = copy
    store = run(folder).store  # which notes where the files now lie
    for spectrum in folder.glob("*.fits"):
        spectrum.unlink()
    assert run(folder).computed == 0
    (folder / "parent.csv").unlink()
    assert farm.resume(store, workers=0, quiet=True).computed == 0
    assert farm.reduce(store).ok
    assert_same_groups(store, survey[0] / "s.zarr")

    cell = {"spectrum": "agn", "log_luminosity": 42.2, "fwhm_kms": 1500, "realization": 3}
    assert farm.replay(store, cell, figure=folder / "cell.png").identical
    assert run(folder, realizations=7).ok

    report = farm.report(store)
    page = report.page.read_text("utf-8")
    assert "<p>Broad Hα is detected in 1 of 5 galaxies" in page and "<b>x" not in page
    assert {"completeness", "detections-1", "doubtful-1"} == {path.stem for path in report.figures}
    rows = list(csv.DictReader((report.page.parent / "catalogue.csv").read_text("utf-8").splitlines()))
    assert [row["name"] for row in rows] == [*GALAXIES, *UNUSABLE] and rows[0]["log_mstar"] == "9.5"


def test_it_keeps_the_contract(copy):
    folder, _ = copy
    check_job(job(folder), folder)
    assert farm.replay(
        folder / "contract.zarr", {"spectrum": "agn"}, cube="spectra", figure=folder / "a.png"
    ).identical


def test_workers_and_an_interruption_give_the_same_bits(copy):
    """With `spectra` erased while lines are planted, the files stand in for the store."""
    folder, _ = copy
    job_file = write_toml(folder / "job.toml", job(folder, spectra="parent.csv"))
    assert (
        farm_json("run", job_file, "--out", folder / "workers.zarr", "--workers", 2)["summary"][0]["broad"]
        == 1
    )
    assert_same_groups(folder / "workers.zarr", folder / "s.zarr")
    store = farm.Store.open(folder / "workers.zarr")
    for cube in ("", "spectra"):
        store.blocks(cube).erase(0)
    assert "not measured yet" in farm.report(store.path).page.read_text("utf-8")
    assert farm.resume(store.path, workers=0, quiet=True).ok
    assert_same_groups(store.path, folder / "s.zarr")


def test_plan_measures_only_the_galaxies_that_it_times(tmp_path, measured):
    write_spectrum(tmp_path / "one.fits", Galaxy())
    write_parent(tmp_path, [{"name": number, "file": "one.fits", "z": 5.5} for number in range(5000)])
    plan = farm.plan(job(tmp_path), tmp_path / "s.zarr")
    assert plan.cells == 5000 * 90 and len(measured) < 500


def test_names_come_from_files_and_never_from_a_source_column(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        table = Galaxy().table()
        np.savetxt(
            tmp_path / folder / "spec.txt", np.c_[tuple(table.columns.values())], header="wave flux err"
        )
    write_spectrum(tmp_path / "stated.fits", Galaxy())
    files = ["a/spec.txt", "b/spec.txt", "stated.fits"]
    write_parent(tmp_path, [{"Filename": file, "z_best": 5.5, "source": "a paper"} for file in files])
    with pytest.raises(farm.InputError, match=r'no z column.*columns = \{z = "HEADING"\}'):
        run(tmp_path)
    outcome = run(tmp_path, columns={"z": "z_best"}, wave_unit="A", flux_unit="1e-19 erg/s/cm2/A")
    catalogue = group(outcome.store, "catalogue")
    assert catalogue.spectrum.values.tolist() == ["spec.txt", "b/spec.txt", "stated.fits"]
    assert (catalogue.noise / catalogue.noise[2]).values == pytest.approx([10, 10, 1], rel=1e-3)


def test_a_survey_with_nothing_usable_says_so(tmp_path):
    write_parent(tmp_path, [{"file": "gone.fits", "z": 5}])
    outcome = run(tmp_path)
    assert outcome.summary[0]["unusable"] == 1 and "0 of 0" in farm.report(outcome.store).page.read_text(
        "utf-8"
    )
    with pytest.raises(farm.InputError, match="no usable galaxy"):
        farm.Completeness(outcome.store).p_detect(42, 2000)


def test_bad_jobs_are_refused_before_anything_is_written(tmp_path):
    job_file = write_toml(tmp_path / "job.toml", job(tmp_path))
    assert "parent.csv does not exist" in refusal("run", job_file, "--out", tmp_path / "s.zarr")
    write_parent(tmp_path, [{"file": "a.fits", "z": 5}])
    for settings, words in (
        ({"preset": "ziparo"}, "unknown preset"),
        ({"grid": {"log_luminosity": [1e42]}}, "log10"),
    ):
        with pytest.raises(farm.InputError, match=words):
            run(tmp_path, **settings)
    assert not (tmp_path / "s.zarr").exists()


def test_the_known_files_run_as_they_stand(reference_data, tmp_path):
    index = reference_data / "spectra/known/index.csv"
    catalogue = group(run(tmp_path, spectra=str(index), realizations=1).store, "catalogue")
    assert catalogue.sizes["spectrum"] == 44
    assert (catalogue.usable == (catalogue.expected != "no coverage"))[catalogue.z > 2].all()
    assert not catalogue.detected[catalogue.expected == "not broad"].any()
    assert (~catalogue.detected[catalogue.expected == "broad"]).sum() <= 2
