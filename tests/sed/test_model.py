import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose

from farm.sed.attenuation import calzetti, igm_transmission
from farm.sed.bands import band_response, load_filter
from farm.sed.library import AGE_EDGES_YR, LOG_U, METALLICITIES, YOUNG_BINS, grid_folder, library
from farm.sed.model import GalaxyModel
from validation.sed_models import TOLERANCE_MAG, differences


def test_magnitudes_and_surviving_mass_agree_with_bagpipes():
    z = np.append(np.linspace(4, 7.2, 150), np.linspace(7.2, 7.5, 50))
    mags, log_surviving = differences(z, resolution=500)
    assert np.all(np.mean(np.abs(mags) < TOLERANCE_MAG, axis=0) >= 0.99)
    assert np.abs(mags[150:, 0]).max() < TOLERANCE_MAG  # F115W across Lyα
    assert np.abs(log_surviving).max() < 0.002


def test_a_band_flux_agrees_with_sedpy_on_the_unbinned_spectrum():
    from sedpy import observate

    z, distance_cm, age_bin = 6.0, 60000 * 3.0857e24, 25
    with fits.open(grid_folder() / "bc03_miles_stellar_grids.fits") as hdus:
        wavelength, ages = hdus[-1].data.astype(float), hdus[-2].data
        nearest = [
            np.abs(ages - age).argmin() for age in np.linspace(*AGE_EDGES_YR[age_bin : age_bin + 2], 200)
        ]
        spectrum = hdus[3].data[nearest].mean(axis=0) * 3.826e33 / (4 * np.pi * distance_cm**2 * (1 + z))
    span, response = band_response("F356W", z, 60000)
    ours = 31.4 - 2.5 * np.log10(response @ library().stars[span, 2, age_bin])
    assert ours == pytest.approx(
        observate.Filter("jwst_f356w").ab_mag(wavelength * (1 + z), spectrum), abs=0.003
    )


@pytest.mark.parametrize("depth", [0.0, 0.7, 2.0])
def test_the_tables_agree_with_a_spectrum_summed_the_slow_way(depth):
    filters, models, age_gyr, tau_gyr = ["F090W", "F150W2", "F356W"], library(), 0.4, 0.1
    lookback = (np.arange(400_000) + 0.5) * 1e3
    t = age_gyr * 1e9 - lookback
    rate = t * np.exp(-t / (tau_gyr * 1e9))
    mass = np.histogram(lookback, AGE_EDGES_YR, weights=rate / rate.sum())[0]
    stars, gas = models.stars[:, 2:4].mean(axis=1), models.gas[:, 4, 3:5].mean(axis=1)
    light = (stars @ mass + gas @ mass[:YOUNG_BINS]) * np.exp(-depth * calzetti(models.wavelength_aa))
    slow = [response @ light[span] for span, response in (band_response(name, 6, 6e4) for name in filters)]

    row = [age_gyr, tau_gyr, np.log10(METALLICITIES[2:4].mean()), depth, 0.0, LOG_U[3:5].mean()]
    mags, _ = GalaxyModel(filters, 6, 6e4, 0.9, deepest=2)(np.array([row]))
    assert_allclose(mags[0], 31.4 - 2.5 * np.log10(slow), atol=0.003)


def test_attenuation_at_known_points():
    assert calzetti(np.array([5500.0])) == pytest.approx(1, abs=0.002)
    # Lyα alone: exp(−2.354e-3 × 4^3.7), from eq. 21 of Inoue et al. (2014).
    assert igm_transmission(np.array([1215.0, 1217.0]), 3, library().lyman_series) == pytest.approx(
        [0.67, 1], abs=0.02
    )


def test_filters_by_their_usual_names():
    assert load_filter("F356W").pivot_aa == pytest.approx(35650, rel=0.003)
    assert load_filter("F160W").pivot_aa == pytest.approx(15370, rel=0.003)
    assert load_filter("SDSS_R0").pivot_aa == pytest.approx(6170, rel=0.01)
