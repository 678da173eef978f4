import numpy as np
import pytest

from farm.spectra.ziparo.gaussians import COLUMNS, add_lines, fit_spectra
from tests.spectra.campaigns import random_cells
from tests.spectra.ziparo.reference import INSTRUMENT, gaussians, make_job
from validation.ziparo_fits import compare


@pytest.fixture(scope="module")
def spectrograph():
    return make_job().spectrograph


def fit(spectrograph, flux):
    (row,) = fit_spectra(flux[None], np.array([2.0]), spectrograph.bounds, spectrograph.templates)
    return dict(zip(COLUMNS, row, strict=True))


def line(fitted, name):
    return fitted[f"{name}_amplitude"], 40 * (fitted[f"{name}_centre"] - 250), 40 * fitted[f"{name}_sigma"]


@pytest.mark.parametrize("sigma", [0.43, 1.18, 7.7, 41.0, 250.0, 5000.0])
def test_the_recurrence_draws_a_gaussian(sigma):
    drawn = np.zeros((1, 501))
    add_lines(drawn, np.array([3.0]), np.array([sigma]))
    np.testing.assert_allclose(drawn[0], gaussians(3, 0, 40 * sigma), rtol=1e-9, atol=5e-8)


@pytest.mark.parametrize(
    ("narrow", "broad"),
    [
        ((300, 0, 60), (20, 0, 600)),
        ((50, -310, 50), (900, 220, 3000)),
        ((1e4, 130, 350), (3e3, 90, 480)),
        ((80, 400, 48), (70, -400, 90)),
        ((5e6, 0, 55), (40, 0, 8000)),
    ],
)
def test_noiseless_lines_are_recovered(spectrograph, narrow, broad):
    fitted = fit(spectrograph, gaussians(*narrow, *broad))
    for name, truth in (("narrow", narrow), ("broad", broad)):
        np.testing.assert_allclose(line(fitted, name), truth, rtol=0.005, atol=0.5)


def test_reported_gains_are_those_of_the_reported_lines_within_their_bounds(spectrograph):
    cells = random_cells(300)
    lines = spectrograph.lines(cells, spectrograph.sources(cells))
    fits = spectrograph.fits(cells.seeds, lines)
    for index, flux in enumerate(spectrograph.spectra(cells.seeds, lines)):
        fitted = {name: values[index] for name, values in fits.items()}
        single, narrow, broad = (line(fitted, name) for name in ("single", "narrow", "broad"))
        for name, model in (("single_gain", single), ("double_gain", narrow + broad)):
            assert fitted[name] == pytest.approx(
                flux @ flux - np.sum((flux - gaussians(*model)) ** 2), abs=1e-3
            )
        assert fitted["host_gain"] <= fitted["single_gain"] <= fitted["double_gain"]
        for amplitude, centre, sigma in (single, narrow, broad):
            assert amplitude >= 0 and abs(centre) <= 500 and INSTRUMENT - 1e-6 <= sigma <= 1e4


def test_the_single_fit_beats_every_point_of_a_fine_grid(spectrograph):
    grid = np.array(
        [gaussians(1, v, s) for v in np.linspace(-500, 500, 101) for s in np.geomspace(INSTRUMENT, 1e4, 60)]
    )
    grid /= np.linalg.norm(grid, axis=1, keepdims=True)
    cells = random_cells(1000, noise=1e-19)  # faint, so with many minima
    lines = spectrograph.lines(cells, spectrograph.sources(cells))
    best = (spectrograph.spectra(cells.seeds, lines) @ grid.T).max(axis=1).clip(0) ** 2
    assert (best - spectrograph.fits(cells.seeds, lines)["single_gain"]).max() < 0.5


@pytest.mark.parametrize("flux", [np.zeros(501), -np.ones(501)])
def test_no_emission_gives_no_line(spectrograph, flux):
    fitted = fit(spectrograph, flux)
    assert fitted["double_gain"] == fitted["broad_amplitude"] == 0
    assert np.isfinite(list(fitted.values())).all()


@pytest.mark.parametrize("count", [60, pytest.param(2000, marks=pytest.mark.validate)])
def test_verdicts_agree_with_lmfit(count):
    row = compare(count)
    assert 0.4 < row["detected"] < 0.8
    assert row["verdicts agree"] >= 0.995
    assert row["single: lmfit better"] <= 0.002 and row["double: lmfit better"] <= 0.02
