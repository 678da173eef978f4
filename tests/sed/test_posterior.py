import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from farm.magnitude_posterior import MagnitudePosterior
from farm.sed.likelihood import Flux, censored_band, measured_band, posterior_band
from farm.sed.model import GalaxyModel
from farm.sed.posterior import mass_posterior, prior_bounds
from farm.sed.settings import SedSettings
from validation.sed_coverage import BANDS, ERRORS_MAG, coverage

SETTINGS = SedSettings(effective_samples=3000, log_mass=[7.0, 12.0])
LEVELS = [0.16, 0.5, 0.84]
GRID = np.linspace(22, 29, 141)
SKEWED = norm.pdf(GRID, 24, 0.15) + 0.5 * norm.pdf(GRID, 25, 0.4)


def njy(mag):
    return 3631e9 * 10 ** (-0.4 * mag)


CASES = {  # the red band as we take it, and its likelihood written out
    "normal": (measured_band(24, 0.2, 0.2), lambda m: norm.pdf(m, 24, 0.2)),
    "two-sided": (
        measured_band(24, 0.1, 0.6),
        lambda m: norm.pdf((m - 24) / np.where(m < 24, 0.1, 0.6)),
    ),
    "limit": (censored_band(24.5, 0.1), lambda m: norm.cdf(m, 24.5, 0.1)),
    "flux": (Flux(900, 100, 100), lambda m: norm.pdf(njy(m), 900, 100)),
    "weak flux": (Flux(300, 100, 100), lambda m: norm.pdf(njy(m), 300, 100)),
    "negative flux": (Flux(-150, 100, 100), lambda m: norm.pdf(njy(m), -150, 100)),
    "blurred posterior": (
        posterior_band(MagnitudePosterior(GRID, norm.pdf(GRID, 24, 0.1)), 0.3),
        lambda m: norm.pdf(m, 24, np.hypot(0.1, 0.3)),
    ),
    "posterior": (
        posterior_band(MagnitudePosterior(GRID, SKEWED)),
        lambda m: np.interp(m, GRID, SKEWED, 0, 0),
    ),
    "open posterior": (
        posterior_band(MagnitudePosterior(GRID[:60], norm.cdf(GRID[:60], 24, 0.2))),
        lambda m: norm.cdf(m, 24, 0.2),
    ),
}


def plain_draws(model, count):
    rng = np.random.default_rng(5)
    log_mass = rng.uniform(*SETTINGS.log_mass, count)
    mags, surviving = model(rng.uniform(*prior_bounds(SETTINGS, model.oldest_gyr), (count, 6)))
    return mags - 2.5 * log_mass[:, None], log_mass + np.log10(surviving)


@pytest.fixture(scope="module")
def two_bands():
    model = GalaxyModel(BANDS[2], 6.3, 62000, 0.87, 2)
    return model, *plain_draws(model, 500_000)


@pytest.mark.parametrize("blue_is_limit", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_the_posterior_is_that_of_plain_prior_draws(two_bands, case, blue_is_limit):
    (model, mags, log_mstar), (red, likelihood) = two_bands, CASES[case]
    blue = censored_band(25.5, 0.3) if blue_is_limit else measured_band(25.5, 0.3, 0.3)
    weights = likelihood(mags[:, 1]) * (norm.cdf if blue_is_limit else norm.pdf)(mags[:, 0], 25.5, 0.3)
    expected = np.quantile(log_mstar, LEVELS, weights=weights, method="inverted_cdf")
    assert_allclose(
        mass_posterior([blue, red], model, SETTINGS).posterior.quantiles("log_mstar"), expected, atol=0.03
    )


def test_precise_photometry_gives_the_posterior_of_many_prior_draws():
    model = GalaxyModel(BANDS[8], 6.3, 62000, 0.87, 2)
    observed, err = model(np.array([[0.4, 8, -0.7, 0.9, -0.5, -2]]))[0][0] - 25, 0.03
    mags, log_mstar = plain_draws(model, 600_000)
    residual = mags - observed  # with the mass integrated out by hand
    log_mstar += 0.4 * (residual.mean(axis=1) + np.random.default_rng(0).normal(0, err / 8**0.5, len(mags)))
    weights = np.exp(-0.5 * 8 * residual.var(axis=1) / err**2)
    expected = np.quantile(log_mstar, LEVELS, weights=weights, method="inverted_cdf")
    bands = [measured_band(mag, err, err) for mag in observed]
    assert_allclose(
        mass_posterior(bands, model, SETTINGS).posterior.quantiles("log_mstar"),
        expected,
        atol=0.1 * np.ptp(expected),
    )


def assert_covers(objects, *case, **options):
    found = coverage(*case, objects, **options)
    assert abs(found["covered"] - 0.68) < 3 * np.sqrt(0.68 * 0.32 / found["measured"])


def test_coverage():
    assert_covers(300, 2, 0.2, limit_mag=26)


@pytest.mark.validate
@pytest.mark.parametrize("err_mag", ERRORS_MAG)
@pytest.mark.parametrize("bands", BANDS)
def test_coverage_at_length(bands, err_mag):
    assert_covers(1000, bands, err_mag)
