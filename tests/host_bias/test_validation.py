"""The long studies of the correction, whose figures the docs quote."""

from argparse import Namespace

import pytest

from validation.host_correction import coverage, mismatch
from validation.host_images import study
from validation.host_psfs import star_test

pytestmark = pytest.mark.validate


@pytest.fixture
def args(tmp_path):
    return Namespace(out=tmp_path, site=None, workers=None)


def test_the_default_method_covers_fresh_mocks(args):
    rows = [row for row in coverage(args) if row["method"] == "default"]
    assert len(rows) == 4
    for row in rows:
        assert row["given a number"] > 900
        assert 0.63 <= row["in 68%"] <= 0.73, row
        assert 0.93 <= row["in 95%"] <= 0.97, row


def test_corrected_errors_hold_on_real_stars(args, reference_data):
    scores, each, masses = study(args, reference_data)
    assert 0.7 <= scores[-1]["error / quoted, corrected"] <= 1.4
    assert all(row["category"] for row in each)
    assert not any("not_corrected" in mass.flags for mass in masses)


def test_the_correction_removes_a_mismatched_psfs_bias(args, reference_data):
    bias, health = mismatch(args, reference_data)
    overall = [row for row in bias if row["true magnitude"] == "all"]
    assert len(overall) == 2
    for row in overall:
        assert row["their raw bias"] < -0.1
        assert row["removed"] >= 0.75
    for row in health:
        assert row["failed"] == row["under 400 samples, unflagged"] == 0


def test_a_star_fainter_than_the_quasar_brightens_the_host(args):
    medians = {row["star"]: row["observed − true"][1] for row in star_test(args)}
    assert all(abs(medians[star]) < 0.15 for star in (16, 17, 18))
    assert all(medians[star] < -0.3 for star in (21, 22))
