"""When a measurement may be called confirmed, and what a few stars and planted galaxies can say."""

from dataclasses import replace

import numpy as np
import pytest

from farm.imaging.correct.calibrator import Measured
from farm.imaging.correct.planted import PlantedCalibration, RealFit
from farm.imaging.correct.psf_errors import PsfErrors
from tests.host_bias.toys import calibration, even, settings

TRUTH = even(300)


def unbiased(scatter, **changes):
    return replace(calibration(TRUTH, np.random.default_rng(0).normal(TRUTH, scatter)), **changes)


def half_width(result):
    return np.ptp(result.corrected) / 2


def test_an_error_that_the_mocks_belie_is_not_confirmed():
    assert unbiased(0.3).correct(24, 0.3).category == "A"
    result = unbiased(0.3).correct(24, 0.025)
    assert (result.category, result.doubt) == ("B", "its error is too small")
    assert "measurement confirmed" not in str(result)


@pytest.mark.parametrize(("every", "category"), [(50, "A"), (10, "B"), (2, "")])
def test_unconverged_mocks_confirm_nothing(every, category):
    result = unbiased(0.1, unconverged=np.arange(300) % every == 0).correct(24, 0.1)
    assert result.category == category
    assert ("did not converge" in result.doubt + result.message) == (category != "A")


def test_unconverged_mocks_count_where_the_measurement_is():
    mocks = unbiased(0.1, unconverged=TRUTH > 26.3)
    assert mocks.correct(26.5, 0.1).posterior is None and mocks.correct(23, 0.1).posterior is not None


def test_one_psf_error_confirms_nothing():
    result = unbiased(0.1, psf_errors=PsfErrors(np.zeros((2, 300), int))).correct(24, 0.1)
    assert (result.category, result.doubt) == ("B", "the mocks hold only 1 PSF error")


def test_few_stars_cover_a_new_one():
    """Taken as 120 independent mocks, four stars' 95% intervals miss far more often."""
    rng, truth, stars = np.random.default_rng(2), even(120), np.arange(120) % 4
    template, misses = calibration(truth, truth), {True: [], False: []}
    for _ in range(60):
        observed = truth + rng.normal(0, 0.15, 4)[stars] + rng.normal(0, 0.03, 120)
        for allowed, ranks in misses.items():
            mocks = replace(
                template, observed=observed, psf_errors=PsfErrors(stars[None]) if allowed else None
            )
            posterior = mocks.correct(24.5, 0).posterior
            ranks += list(np.abs(posterior.cdf(rng.normal(24.5, np.hypot(0.15, 0.03), 50)) - 0.5))
    assert np.mean(np.less(misses[False], 0.475)) < 0.85
    assert 0.9 < np.mean(np.less(misses[True], 0.475)) < 0.98
    assert 0.62 < np.mean(np.less(misses[True], 0.34)) < 0.78


def planted(rng, quoted=0.1, offset=0.0, excess=0.0, lost_at=30.0, stars=10, count=200):
    """Mocks whose own errors, of `quoted` mag, are right but for an `offset` and an `excess`."""
    truth, chosen = even(count), settings()
    observed = rng.normal(truth + offset, np.hypot(quoted, excess))
    return PlantedCalibration(
        chosen,
        chosen.targets[0],
        truth,
        observed,
        np.empty(0),
        psf_errors=PsfErrors(np.arange(count)[None] % stars),
        real=RealFit(Measured(24, 0.1, False), (22, 27), quasar_mag=21, stars=stars),
        detected=rng.normal(truth, 0.2) < lost_at,
        errors=np.full(count, quoted),
    )


@pytest.mark.parametrize(("quoted", "excess"), [(0.1, 0), (0.2, 0), (0.02, 0), (0.1, 0.2)])
def test_planted_mocks_add_only_what_their_own_errors_miss(quoted, excess):
    result = planted(np.random.default_rng(1), quoted, 0.2, excess, count=1000).correct(24, 0.1)
    assert result.offset == pytest.approx(0.2, abs=0.03)
    assert half_width(result) == pytest.approx(np.hypot(0.1, excess), rel=0.15)


def test_planted_intervals_cover():
    rng, ranks = np.random.default_rng(2), []
    for _ in range(40):
        posterior = planted(rng, 0.08, 0.1, 0.1, count=100).correct(24.5, 0.08).posterior
        ranks += list(np.abs(posterior.cdf(rng.normal(24.4, np.hypot(0.08, 0.1), 100)) - 0.5))
    assert 0.63 < np.mean(np.less(ranks, 0.34)) < 0.74
    assert 0.93 < np.mean(np.less(ranks, 0.475)) < 0.985


def test_how_often_a_host_is_found():
    mocks = planted(np.random.default_rng(3), lost_at=25)
    assert np.interp([23, 25, 26.5], mocks.grid, mocks.p_detect) == pytest.approx([1, 0.5, 0], abs=0.15)


def test_planted_hosts_can_weaken_a_limit_but_not_deepen_it():
    hidden = planted(np.random.default_rng(4), offset=2.0, lost_at=24)
    assert hidden.correct(25.5, 0, is_limit=True).limit == pytest.approx(23.8, abs=0.2)
    assert planted(np.random.default_rng(4), lost_at=26).correct(24, 0, is_limit=True).limit < 24.01


def test_with_no_planted_host_found_the_limit_is_the_whole_source():
    mocks = planted(np.random.default_rng(5), offset=9, lost_at=0)
    assert 20.7 < mocks.correct(25, 0, is_limit=True).limit < 21.5
    assert "few planted hosts" in mocks.correct(24, 0.1).doubt
