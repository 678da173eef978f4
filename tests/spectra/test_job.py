import json

import numpy as np
import pytest
import xarray as xr
from astropy.table import Table

import farm
from farm.errors import InputError
from farm.spectra.rule import VERDICTS, judge
from farm.testing import check_job
from tests.spectra.campaigns import job_file, make_job, random_cells
from tests.spectra.observed import Galaxy
from validation.line_search import searched

G395M = {"instrument": {"disperser": "G395M"}}
UNTIDY = {"host": {"nii_ratio": [0, 0.5], "outflow_fraction": 0.5}, "agn": {"profile": "exponential"}}


def test_the_contract(tmp_path):
    check_job(job_file(**G395M, **UNTIDY, grid={"log_mstar": [9], "noise": [1e-20]}), tmp_path)


@pytest.mark.parametrize("count", [25, pytest.param(300, marks=pytest.mark.validate)])
@pytest.mark.parametrize("changes", [{}, G395M | UNTIDY, {"instrument": {"disperser": "prism"}}])
def test_a_mock_in_a_file_gets_the_campaigns_verdict(tmp_path, changes, count):
    job, cells = make_job(**changes), random_cells(count)
    measured, instrument = job.compute(cells), job.settings.instrument
    options = {"disperser": instrument.disperser} if instrument.disperser else {"resolving_power": 2700}
    fits, path = [], tmp_path / "mock.csv"
    for at in range(count):
        Table(job.spectrograph.spectrum(cells[at : at + 1]), names=["wave", "flux", "error"]).write(
            path, overwrite=True
        )
        fits.append(
            farm.fit_spectrum(path, 5, wave_unit="A", flux_unit="flam", profile="gaussian", **options)
        )
    ours = [VERDICTS[code] for code in judge(measured, job.settings.selection).code]
    assert 0 < ours.count("broad") < count
    assert np.mean([fit.verdict == verdict for fit, verdict in zip(fits, ours, strict=True)]) >= 0.99
    assert np.median([fit.noise for fit in fits] / cells.coords["noise"]) == pytest.approx(1, abs=0.1)


def test_its_rate_is_that_of_independent_spectra_of_the_same_kind():
    host = {"sfr": [8, 8], "oiii_ratio": 1.5}
    job = make_job(**G395M, host=host, agn={"eddington_ratio": [0.3, 0.3]}, grid={"z": [5.5]})
    measured = job.compute(random_cells(600, z=5.5, noise=1.2e-20, log_mstar=10, log_mbh=6.95))
    unit = (
        Galaxy().fit().backdrop.luminosity_per_flux * 1.2 * np.sqrt(40 / 126)
    )  # G395M's channels are 126 km/s
    broad = (measured["broad_luminosity_true"][0] / unit, 0, measured["broad_fwhm_true_kms"][0])
    galaxy = Galaxy(8 * 1.86e41 / unit, measured["sigma_dyn_kms"][0], nii=0, broad=broad, continuum=0)
    theirs = job.detected(searched(lambda rng: (galaxy, galaxy.observed(rng)), 600)[1]).mean()
    assert 0.2 < theirs < 0.9 and job.detected(measured).mean() == pytest.approx(theirs, abs=0.08)


@pytest.mark.parametrize("changes", [{}, G395M, {"instrument": {"disperser": "G395H"}}])
def test_heavy_black_holes_are_measured_whatever_the_batch(changes):
    job = make_job(**changes, grid={"z": [4, 6]})
    cells = random_cells(400, log_mbh=9, log_mstar=9)
    cells.coords["z"][:] = np.tile([4.0, 6.0], 200)
    whole, order = job.compute(cells), np.random.default_rng(0).permutation(400)
    assert job.detected(whole).all()
    for name in ("broad_fwhm_{}_kms", "broad_luminosity_{}"):
        assert np.median(whole[name.format("fit")] / whole[name.format("true")]) == pytest.approx(
            1, abs=0.005
        )
    for which in (order[:200], order[:1]):
        for name, values in job.compute(cells[which]).items():
            np.testing.assert_array_equal(values, whole[name][which])


def test_outflows_are_drawn_and_seen_for_what_they_are():
    job = make_job(**G395M, host={"sfr": [100, 100], "outflow_fraction": 0.5, "outflow_fwhm_kms": 900})
    measured = job.compute(random_cells(600, log_mbh=None, log_mstar=9, noise=6e-21))
    shown = measured["outflow_fwhm_kms"] > 0
    assert shown.mean() == pytest.approx(0.5, abs=0.06) and job.detected(measured).mean() < 0.01
    assert np.median(measured["outflow_fwhm_kms"][shown]) == pytest.approx(900, rel=0.03)


def test_reduce_switches_among_the_published_rules(tmp_path):
    grid = {"log_mstar": [9], "noise": [6e-21], "log_mbh": [6.2, 6.6, 7.0]}
    job = job_file(**G395M, realizations=300, grid=grid)
    store = farm.run(job, tmp_path / "s.zarr", workers=0, quiet=True).store
    cube = xr.open_zarr(store).load()
    sound = (cube.masked_delta_bic > 0) & (cube.at_limit == 0)
    surveyed = sound & ((cube.outflow_margin > 0) | (cube.outflow_fwhm_kms == 0))
    harikane = surveyed & (cube.broad_snr > 5) & (cube.broad_fwhm_fit_kms >= 1000)
    expected = {
        "taylor": surveyed & (cube.delta_bic > 6) & (cube.broad_snr > 4) & (cube.broad_fwhm_fit_kms >= 700),
        "matthee": harikane & (cube.broad_luminosity_fit > 2e42),
        "harikane": harikane,
        "none": sound & (cube.outflow_margin > 0) & (cube.delta_bic > 10) & (cube.broad_fwhm_fit_kms >= 1000),
    }
    assert len({int(found.sum()) for found in expected.values()}) == 4
    for preset, found in expected.items():
        farm.reduce(store, {"preset": preset})
        selection = farm.SelectionFunction(store)
        np.testing.assert_allclose(selection.dataset.p_detect, found.mean("realization"))
        assert selection.dataset.attrs["preset"] == preset and selection.note is None
        selection.export(tmp_path / f"{preset}.fits")
    assert farm.run(job | {"preset": "taylor", "realizations": 301}, store, workers=0, quiet=True).ok
    assert farm.SelectionFunction(store).dataset.attrs["min_fwhm_kms"] == 700
    assert json.loads(xr.open_zarr(store).attrs["settings"])["instrument"]["disperser"] == "G395M"
    assert farm.report(store).page.exists()


def test_the_papers_selection_says_what_it_is(spectra_store, tmp_path):
    with pytest.raises(InputError, match="needs a new run"):
        farm.reduce(spectra_store, {"preset": "taylor"})
    selection = farm.SelectionFunction(spectra_store)
    selection.export(tmp_path / "s.fits")
    assert "ziparo" in selection.note and farm.SelectionFunction(tmp_path / "s.fits").note == selection.note


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"selection": {"width_ratio": 2}}, 'selection.width_ratio is the width rule of preset = "ziparo"'),
        ({"selection": {"width_delta_chi2": 0}}, "selection.width_delta_chi2"),
        ({"preset": "ziparo", "selection": {"min_snr": 5}}, "selection.min_snr"),
        ({"preset": "ziparo", **G395M}, "have no disperser"),
        ({"preset": "ziparo", "host": {"outflow_fraction": 1}}, "have no outflow_fraction"),
        ({"preset": "tailor"}, "choose taylor"),
        ({**G395M, "grid": {"z": [5, 8]}}, "G395M covers Hα from z = 3.42 to 6.9.*has 8"),
        (
            {"instrument": {"disperser": "G395M", "resolving_power": 900}},
            "the disperser sets resolving_power",
        ),
        ({"instrument": {"disperser": "G999M"}}, "G395M"),
        ({"host": {"oiii_ratio": 1}}, "needs an instrument.disperser"),
        ({"host": {"outflow_share": 0.2}}, "outflow_share does nothing"),
    ],
)
def test_settings_that_cannot_apply_are_refused_by_name(changes, message):
    with pytest.raises(InputError, match=message):
        make_job(**changes)
