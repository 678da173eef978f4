"""The statistics of both corrections, on mocks whose truth is known."""

import numpy as np
import pytest
from scipy import stats

from farm import InputError, MagnitudePosterior
from tests.host_bias import toys
from tests.host_bias.toys import calibration, even


def made(model, count=300, seed=0, low=22.0, high=27.0, **changes):
    truth = even(count, low, high)
    return calibration(truth, model(truth, np.random.default_rng(seed)), **changes)


def ranks(mocks, model, rng, count):
    """Where each fresh truth falls in its posterior; uniform if the posterior is right."""
    truth = rng.uniform(22, 27, count)
    results = [mocks.correct(mag, 0) for mag in model(truth, rng)]
    return np.array([r.posterior.cdf(t) for r, t in zip(results, truth, strict=True) if r.posterior])


@pytest.mark.parametrize("count", [60, 300])
@pytest.mark.parametrize(
    "model", [toys.gaussian, toys.skewed, toys.with_failures, toys.spurious_host, toys.undetected]
)
def test_intervals_cover(model, count):
    rng = np.random.default_rng(100)
    found = np.concatenate([ranks(made(model, count, seed), model, rng, 30) for seed in range(25)])
    assert len(found) > 0.9 * 750
    assert 0.63 < np.mean(np.abs(found - 0.5) < 0.34) < 0.74
    assert 0.92 < np.mean(np.abs(found - 0.5) < 0.475) < 0.985
    assert abs(found.mean() - 0.5) < 0.04


@pytest.mark.parametrize(("error", "width"), [(0, 0.1), (0.05, 0.1), (0.1, 0.1), (0.3, 0.3)])
def test_only_the_errors_excess_is_added(error, width):
    result = made(toys.gaussian, 5000).correct(24.2, error)
    assert result.corrected == pytest.approx([24.5 - width, 24.5, 24.5 + width], abs=0.015)
    assert result.offset == pytest.approx(-0.3, abs=0.015)
    assert result.category == "B"


def test_an_offset_within_the_error_is_category_a():
    assert made(toys.gaussian, 1000).correct(24.2, 0.45).category == "A"


def test_the_prior_is_flat_however_the_truths_are_distributed():
    rng = np.random.default_rng(1)
    truth = 27 - np.minimum(rng.exponential(1.0, 20000), 5)
    mocks = calibration(truth, truth + rng.normal(0, 0.4, len(truth)), truth="mag_truth")
    # Weighting by the mocks' own density would give 25.16.
    assert mocks.correct(25, 0).corrected[1] == pytest.approx(25, abs=0.03)


def test_a_detection_does_not_depend_on_the_range():
    narrow, wide = (made(toys.gaussian, 3000, low=24.5 - r, high=24.5 + r).correct(24.2, 0.3) for r in (2, 4))
    assert narrow.corrected == pytest.approx(wide.corrected, abs=0.02)


@pytest.mark.parametrize("high", [26.0, 29.0])
def test_a_limit_stays_a_limit_whatever_the_range(high):
    result = made(toys.gaussian, 3000, high=high).correct(25, 1.0, is_limit=True)
    assert result.category == "D"
    assert result.limit == pytest.approx(25.3 + 0.1 * stats.norm.ppf(0.16), abs=0.02)
    assert result.posterior.likelihood([22, 35]) == pytest.approx([0, 1], abs=1e-3)


def test_a_host_that_the_psf_error_could_be_is_only_a_limit():
    mocks = made(toys.spurious_host, high=28.5)
    assert mocks.correct(24.9, 0.05).category == "D"
    assert mocks.correct(24, 0.05).corrected[1] == pytest.approx(24.55, abs=0.05)


def test_the_papers_method_counts_the_noise_three_times():
    mocks = made(lambda t, rng: t + rng.normal(0, 0.3, len(t)), 5000, fit_error=0.3, method="paper")
    low, middle, high = mocks.correct(24.5, 0.3).corrected
    assert middle == pytest.approx(24.5, abs=0.02)
    # Its steps of 1σ and its bins of 0.25 mag add a little more.
    assert (high - low) / 2 == pytest.approx(np.sqrt(3 * 0.3**2 + (0.3**2 + 0.25**2) / 12), abs=0.02)


def test_the_papers_method_takes_a_limit_as_a_measurement():
    mocks = made(toys.gaussian, low=21, high=28, method="paper")
    assert mocks.correct(24.2, 1.0, is_limit=True).category == "C"
    open_ended = mocks.correct(27, 1.0, is_limit=True)
    assert open_ended.category == "D"
    assert open_ended.limit == open_ended.corrected[0]
    assert mocks.correct(24.2, 0).corrected[1] == pytest.approx(24.5, abs=0.15)


@pytest.mark.parametrize("method", ["default", "paper"])
@pytest.mark.parametrize(
    ("count", "mag", "error", "remedy"),
    [
        (49, 24, 0.1, "galaxies = 98"),
        (300, 20, 0.1, "mag_range = [18.0, 27.0]"),
        (300, 28, 0.1, "mag_range = [22.0, 30.5]"),
        (300, 22, 0.5, "bright end"),
    ],
)
def test_no_number_without_the_mocks_for_it(count, mag, error, remedy, method):
    result = made(toys.gaussian, count, method=method).correct(mag, error)
    assert (result.posterior, result.category) == (None, "")
    assert np.isnan(result.corrected).all()
    with pytest.raises(InputError) as refusal:
        result.require_posterior()
    assert remedy in str(refusal.value)


def test_mocks_of_one_magnitude_give_a_message():
    assert "span" in calibration(np.full(60, 24.0), even(60, 23.9, 24.1)).correct(24, 0.1).message


def test_mocks_without_scatter_give_the_measurement_back():
    result = calibration(even(60), even(60)).correct(24.3217, 0)
    assert result.corrected == pytest.approx([24.3217] * 3, abs=0.006)


def test_posterior_against_a_gaussian():
    exact, grid = stats.norm(24, 0.2), np.linspace(22, 26, 801)
    posterior = MagnitudePosterior(grid, 7 * exact.pdf(grid))
    assert posterior.density([24.1, 30]) == pytest.approx([exact.pdf(24.1), 0], rel=1e-3)
    assert posterior.quantiles() == pytest.approx(exact.ppf([0.16, 0.5, 0.84]), abs=1e-3)
    assert stats.kstest(posterior.samples(5000, rng=1), exact.cdf).pvalue > 0.01
    assert posterior.likelihood([24, 30]) == pytest.approx([1, 0])


@pytest.mark.parametrize(
    ("grid", "values"), [([2, 1], [1, 1]), ([1, 2], [1]), ([1, 2], [0, 0]), ([1, 2], [1, np.nan]), ([1], [1])]
)
def test_posterior_refuses_what_is_no_density(grid, values):
    with pytest.raises(InputError):
        MagnitudePosterior(grid, values)
