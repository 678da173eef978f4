import math

import numpy as np
import pytest

from farm.inputs.spectrum import read_spectrum
from farm.spectra.observation import observe
from farm.spectra.planting import noise_spectra
from farm.spectra.search import fits, model
from farm.spectra.search.channels import search
from farm.spectra.search.fitted import Searched
from farm.spectra.settings import SpectrumSettings
from tests.spectra.observed import Galaxy
from tests.spectra.reference import Reference
from validation.line_search import DECOYS, LINES, agreement, detected_share, line_share, planted_in_real_noise


def observation(galaxy, flux=None):
    return observe(read_spectrum(galaxy.table(flux), galaxy.z), galaxy.z, SpectrumSettings())


def counts(quick, thorough):
    return pytest.mark.parametrize("count", [quick, pytest.param(thorough, marks=pytest.mark.validate)])


@counts(200, 1000)
@pytest.mark.parametrize("name", DECOYS)
def test_what_imitates_a_broad_line_is_not_called_one(name, count):
    assert detected_share(DECOYS[name], count) < 0.01


@counts(150, 1000)
@pytest.mark.parametrize("name", LINES)
def test_broad_lines_are_found(name, count):
    assert line_share(name, count) >= LINES[name][2]


@counts(5, 200)
def test_verdicts_agree_with_lmfit(count):
    agree, detected = agreement(count)
    assert agree >= 0.99 and 0.2 <= detected <= 0.8


@counts(6, 30)
def test_narrow_lines_in_real_noise_are_not_broad(reference_data, count):
    verdicts = planted_in_real_noise(reference_data, count)
    assert len(verdicts) > 30 * count and np.mean(verdicts) < 0.01


@pytest.mark.parametrize(("disperser", "sharpness"), [("G395M", 1.7), ("G395H", 1), ("PRISM", 1.7)])
def test_the_model_is_the_exact_integral_over_the_pixels(disperser, sharpness):
    galaxy = Galaxy(3e4, 20, nii=0.5, outflow=(0.3, -200, 900), disperser=disperser, sharpness=sharpness)
    seen = observation(galaxy.with_snr(60, 4000))
    searched = Searched.of(seen.channels, seen.flux)
    fitted = searched.model(fits.CANDIDATE)
    names = {"ha": model.HALPHA, "nii": model.NII, "sii_a": model.SII_6718, "sii_b": model.SII_6733}
    names |= {"hei": model.HEI, "oi": model.OI, "centre": model.CENTRE, "sigma": model.SIGMA}
    names |= {"broad": model.BROAD_FLUX, "broad_centre": model.BROAD_CENTRE, "broad_sigma": model.BROAD_SIGMA}
    names |= {"w1_centre": model.OUTFLOW + model.MOTION, "w1_sigma": model.OUTFLOW + model.SPREAD}
    value = fitted["value"][0]
    values = {name: value[at] / 1e3 for name, at in names.items()}
    values |= {"w1_share": value[model.OUTFLOW], "w1_more": value[model.OUTFLOW + model.MORE_NII]}
    reference, real = Reference(searched), seen.channels.fitted >= 0
    exact, ours = reference.model(values), (searched.curve(fitted) - searched.continuum(fitted))[real]
    assert np.abs(ours - exact)[reference.red].max() < 2e-3 * exact.max()


@pytest.mark.parametrize(("scale", "correlation"), [(0.91, 0), (1.16, 0.25), (3, 0.45)])
def test_noise_is_measured_beneath_lines_spikes_and_a_continuum(scale, correlation):
    galaxy = Galaxy(1e5, continuum=200).with_snr(300, 3000)
    channels = observation(galaxy).channels
    fluxes = np.array([galaxy.observed(seed, scale, correlation) for seed in range(40)])
    fluxes[:, ::97] += 50
    found = search(channels, fluxes[:, channels.needed])
    assert found["noise_scale"].mean() == pytest.approx(scale, rel=0.03)
    assert found["noise_correlation"].mean() == pytest.approx(correlation, abs=0.03)


def test_correlated_noise_does_not_inflate_the_evidence():
    """Over many channels, noise of 1.16 with a correlation of 0.25 is as white noise of 1.42."""
    galaxy = Galaxy().with_snr(40, 3000)
    channels, gains = observation(galaxy).channels, []
    for scale, correlation in ((1.16, 0.25), (1.16 * math.sqrt(1.5), 0)):
        fluxes = np.array([galaxy.observed(seed, scale, correlation) for seed in range(60)])
        gains.append(search(channels, fluxes[:, channels.needed])["delta_bic"].mean())
    assert gains[0] == pytest.approx(gains[1], rel=0.08)


@pytest.mark.parametrize("correlation", [0, 0.3, 0.5])
def test_drawn_noise_has_its_correlation(correlation):
    noise = noise_spectra(np.arange(300, dtype=np.uint64), np.full(500, 2.0), correlation)
    assert noise.std() == pytest.approx(2, rel=0.01)
    assert np.mean(noise[:, 1:] * noise[:, :-1]) / 4 == pytest.approx(correlation, abs=0.01)


@pytest.mark.parametrize("level", [0, -5, 1e6])
def test_a_spectrum_with_nothing_in_it_gives_finite_measurements(level):
    channels = observation(Galaxy()).channels
    (found,) = search(channels, np.full((1, len(channels.needed)), level))
    assert np.isfinite(found.tolist()).all() and found["delta_bic"] < 0
