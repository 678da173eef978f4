"""The long studies of the correction, whose figures the docs quote."""

from argparse import Namespace

import pytest

from validation.host_correction import coverage, mismatch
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


def test_the_correction_removes_a_mismatched_psfs_bias(args, reference_data):
    bias, health = mismatch(args, reference_data)
    overall = [row for row in bias if row["true magnitude"] == "all"]
    assert len(overall) == 2
    for row in overall:
        assert row["their raw bias"] < -0.1
        assert row["removed"] >= 0.75
    for row in health:
        assert row["failed"] == row["under 400 samples, unflagged"] == 0


def test_a_star_fainter_than_the_quasar_scatters_the_host(args):
    widths = [row["observed − true"][2] - row["observed − true"][0] for row in star_test(args)]
    assert widths[-1] > 1.5 * widths[0]
