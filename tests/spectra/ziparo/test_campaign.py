import math
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from farm.errors import InputError
from farm.settings import validate
from farm.spectra.job import BroadLineJob
from farm.spectra.ziparo.detection import judge
from farm.testing import check_job
from tests.spectra.campaigns import job_file, random_cells
from tests.spectra.ziparo.reference import INSTRUMENT, gaussians, make_job

#: p_detect at z = 5 from an independent prototype, to 0.01: log M★ = 8, 10, 11, 12 deep, then shallow.
PROTOTYPE = {
    6.0: [0.20, 0.13, 0.02, 0.00, 0.01, 0.01, 0.00, 0.00],
    6.5: [0.65, 0.61, 0.40, 0.00, 0.20, 0.15, 0.07, 0.00],
    7.0: [0.99, 0.99, 0.94, 0.04, 0.62, 0.59, 0.52, 0.01],
    7.5: [1.00, 1.00, 1.00, 0.73, 0.97, 0.97, 0.94, 0.35],
}


def rule(**changes):
    return make_job(selection=changes).settings.selection


@pytest.fixture(scope="module")
def job():
    return make_job()


def test_the_contract(tmp_path):
    check_job(job_file(preset="ziparo"), tmp_path)


@pytest.mark.parametrize("name", ["quickstart_spectra", "ziparo", "survey"])
def test_the_shipped_job_files_are_valid(name):
    text = (Path(__file__).parents[3] / "jobs" / f"{name}.toml").read_text(encoding="utf-8")
    assert BroadLineJob(validate(BroadLineJob.Settings, tomllib.loads(text))).prepared["area_cm2"].min() > 0


@pytest.mark.parametrize("log_mbh", PROTOTYPE)
def test_detection_rates_match_the_prototype(job, log_mbh):
    points = [{"noise": noise, "log_mstar": host} for noise in (6e-21, 2.4e-20) for host in (8, 10, 11, 12)]
    measured = (
        job.compute(random_cells(10_000, i, log_mbh=log_mbh, **point)) for i, point in enumerate(points)
    )
    rates = [judge(values, rule()).detected.mean() for values in measured]
    np.testing.assert_allclose(rates, PROTOTYPE[log_mbh], atol=0.03)


def test_false_positives_are_rare_unless_the_width_rule_may_fit_noise(job):
    controls = job.compute(random_cells(30_000, log_mbh=None))
    assert judge(controls, rule()).detected.mean() < 0.005
    assert judge(controls, rule(width_delta_chi2=0)).detected.mean() > 0.03


def test_a_spectrum_is_the_papers_equations():
    job = make_job(host={"sfr": [10, 10]}, agn={"eddington_ratio": [0.5, 0.5]})
    cell = random_cells(1, noise=1e-23, log_mstar=10, log_mbh=7.5)
    measured = {name: values[0] for name, values in job.compute(cell).items()}
    luminosity = 5e42 * (0.1 * 0.5 * 1.26e38 * 10**7.5 / 1e44) ** 1.157
    fwhm = 1000 * 10 ** ((7.5 - 6.6 - 0.47 * math.log10(luminosity / 1e42)) / 2.06)
    sigma_dyn = math.sqrt(4.300917e-6 * 1e10 / (8.06 * 1.02 * 10 ** (-0.070 + 0.231)))
    area_cm2 = 4 * math.pi * (47_677.76 * 3.085678e24) ** 2  # Planck18 at z = 5
    expected = 0
    for line_luminosity, sigma in ((1.86e42, sigma_dyn), (luminosity, fwhm / 2.35482)):
        observed = math.hypot(sigma, INSTRUMENT)
        sigma_angstrom = 6563 * 6 * observed / 299_792.458
        expected += gaussians(
            line_luminosity / area_cm2 / (math.sqrt(2 * math.pi) * sigma_angstrom), 0, observed
        )
    residual = (job.spectrograph.curves(cell).flux - expected) / 1e-23
    assert residual.std() == pytest.approx(1, abs=0.15)
    assert measured["sigma_dyn_kms"] == pytest.approx(60, abs=0.3)
    for kind in ("true", "fit"):
        assert measured[f"broad_fwhm_{kind}_kms"] == pytest.approx(fwhm, rel=1e-3)
        assert measured[f"broad_luminosity_{kind}"] == pytest.approx(luminosity, rel=1e-3)


def test_sources_follow_their_distributions(job):
    cells = random_cells(5000)
    drawn = job.spectrograph.sources(cells)
    normal = make_job(agn={"eddington_distribution": "log-normal"}).spectrograph.sources(cells)
    assert stats.kstest(np.log10(drawn["sfr"]), stats.uniform(-1, math.log10(2000)).cdf).pvalue > 1e-3
    assert stats.kstest(np.log10(drawn["eddington_ratio"]), stats.uniform(-1, 1).cdf).pvalue > 1e-3
    assert stats.kstest(np.log10(normal["eddington_ratio"]), stats.norm(-1, 0.4).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"instrument": {"resolving_power": 100, "channel_kms": 1300, "window_kms": 30_000}},
        {"instrument": {"resolving_power": 1000, "channel_kms": 290, "window_kms": 2100}},
        {"instrument": {"resolving_power": 10_000, "channel_kms": 5}, "fit": {"max_offset_kms": 0}},
    ],
)
def test_any_instrument_finds_heavy_black_holes_whatever_the_batch(changes):
    job, cells = make_job(**changes), random_cells(600, log_mbh=9, log_mstar=9)
    whole, order = job.compute(cells), np.random.default_rng(0).permutation(600)
    assert judge(whole, rule()).detected.all()
    fwhm = np.where(whole["delta_bic"] > 10, whole["broad_fwhm_fit_kms"], 2.35482 * whole["sigma_single_kms"])
    assert np.median(fwhm / whole["broad_fwhm_true_kms"]) == pytest.approx(1, abs=0.01)
    for which in (order, order[:1], slice(3, 400, 7)):
        for name, values in job.compute(cells[which]).items():
            np.testing.assert_array_equal(values, whole[name][which])


@pytest.mark.parametrize("log_mbh", [None, 12])
def test_rounding_neither_makes_nor_hides_a_line_at_the_limit_of_brightness(log_mbh):
    job = make_job(grid={"noise": [1e-24]}, host={"sfr": [200, 200]})
    measured = job.compute(random_cells(2000, noise=1e-24, log_mbh=log_mbh))
    assert all(np.isfinite(values).all() for values in measured.values())
    assert judge(measured, rule()).detected.mean() == pytest.approx(1 if log_mbh else 0, abs=0.002)


def test_the_width_cut_reads_the_model_that_the_data_prefer():
    measured = {
        "delta_bic": np.array([50, 50, -9, -9, -9]),
        "broad_fwhm_fit_kms": np.array([1500, 800, 9000, 300, 9000]),
        "sigma_single_kms": np.array([40, 900, 300, 600, 600]),
        "width_delta_chi2": np.array([0, 99, 99, 99, 5]),
        "sigma_dyn_kms": 60,
    }
    assert judge(measured, rule()).detected.tolist() == [True, True, True, True, False]
    assert judge(measured, rule(min_fwhm_kms=1000)).detected.tolist() == [True, False, False, True, False]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": {"log_mstar": [1e10]}}, "grid.log_mstar.*log10"),
        ({"grid": {"noise": [0.6]}}, "grid.noise.*erg/s"),
        ({"grid": {"z": [-1]}}, "grid.z"),
        ({"grid": {"z": [0.01]}}, "raise grid.noise or grid.z"),
        ({"controls": 10}, "controls"),
        ({"host": {"sfr": [0, 200]}}, "host.sfr"),
        ({"agn": {"eddington_ratio": [-1, 0]}}, "not their logarithms"),
        ({"agn": {"log_eddington_mean": -0.5}}, "log_eddington_mean does nothing"),
        ({"instrument": {"channel_kms": 0.1}}, "200,001 channels"),
        ({"instrument": {"channel_kms": 400}}, "wider than the instrument"),
        ({"fit": {"max_sigma_kms": 10}}, "raise fit.max_sigma_kms"),
        ({"fit": {"max_offset_kms": 9000}}, "lower fit.max_offset_kms"),
    ],
)
def test_unphysical_settings_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        make_job(**changes).prepare()


def test_workers_import_nothing_heavy():
    heavy = {"astropy", "xarray", "matplotlib", "lmfit"}
    code = f"import sys, farm.spectra.job; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
