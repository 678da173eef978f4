"""Spectra from a known relation, through a census and `fit-relation` with default settings."""

import numpy as np
import pytest

from tests.census import universe
from tests.command import farm_json
from tests.engine.toy import write_toml
from validation.closed_loop import GALAXIES, Surveys

pytestmark = pytest.mark.validate


def test_the_two_commands_recover_the_relation(tmp_path):
    rng = np.random.default_rng(7)
    hosts = list(universe.targets(rng, GALAXIES))
    active = {target.name: target for target in universe.activated(hosts, rng)}
    job = universe.write(tmp_path, [active.get(host.name, host) for host in hosts], rng)
    farm_json("run", write_toml(tmp_path / "job.toml", job), "--out", tmp_path / "s.zarr")
    fit = farm_json("fit-relation", tmp_path / "s.zarr")
    for name, truth in universe.TRUTH.items():
        low, middle, high = fit[name]
        assert middle - 3 * (middle - low) < truth < middle + 3 * (high - middle), name
    assert fit["verdict"]["answer"] == "overmassive"


def test_quoted_errors_are_the_real_ones_over_40_surveys(tmp_path):
    for row in Surveys(tmp_path).recovery(40):
        assert 0.7 < row["rms of error over quoted"] < 1.3, row
