import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from farm.magnitude_posterior import MagnitudePosterior
from farm.sed.likelihood import censored_band, measured_band, posterior_band
from farm.sed.model import GalaxyModel
from farm.sed.posterior import mass_posterior, prior_bounds
from farm.sed.settings import SedSettings
from validation.sed_coverage import BANDS, ERRORS_MAG, coverage

SETTINGS = SedSettings(effective_samples=3000)
LEVELS = [0.16, 0.5, 0.84]
GRID = np.linspace(22, 29, 141)
SKEWED = norm.pdf(GRID, 24, 0.15) + 0.5 * norm.pdf(GRID, 25, 0.4)

CASES = {  # the red band as we take it, and its likelihood written out
    "normal": (measured_band("F356W", 24, 0.2, 0.2), lambda m: norm.pdf(m, 24, 0.2)),
    "two-sided": (
        measured_band("F356W", 24, 0.1, 0.6),
        lambda m: norm.pdf((m - 24) / np.where(m < 24, 0.1, 0.6)),
    ),
    "limit": (censored_band("F356W", 24.5, 0.1), lambda m: norm.cdf(m, 24.5, 0.1)),
    "posterior": (
        posterior_band("F356W", MagnitudePosterior(GRID, SKEWED)),
        lambda m: np.interp(m, GRID, SKEWED, 0, 0),
    ),
    "open posterior": (
        posterior_band("F356W", MagnitudePosterior(GRID[:60], norm.cdf(GRID[:60], 24, 0.2))),
        lambda m: norm.cdf(m, 24, 0.2),
    ),
}


def plain_draws(model, count):
    rng = np.random.default_rng(5)
    log_mass = rng.uniform(8, 12, count)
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
    blue = censored_band("F150W", 25.5, 0.3) if blue_is_limit else measured_band("F150W", 25.5, 0.3, 0.3)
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
    bands = [measured_band(name, mag, err, err) for name, mag in zip(BANDS[8], observed, strict=True)]
    assert_allclose(
        mass_posterior(bands, model, SETTINGS).posterior.quantiles("log_mstar"),
        expected,
        atol=0.1 * np.ptp(expected),
    )


def assert_covers(objects, *case, **options):
    covered = coverage(*case, objects, **options)["covered"]
    assert abs(covered - 0.68) < 3 * np.sqrt(0.68 * 0.32 / objects)


def test_coverage():
    assert_covers(300, 2, 0.2, limit_mag=26)


@pytest.mark.validate
@pytest.mark.parametrize("err_mag", ERRORS_MAG)
@pytest.mark.parametrize("bands", BANDS)
def test_coverage_at_length(bands, err_mag):
    assert_covers(1000, bands, err_mag)
