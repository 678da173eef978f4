"""A store of an earlier release keeps its model, whatever the defaults have become since."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import farm
from tests.command import farm_command

FROZEN = Path(__file__).parents[1] / "storage/frozen/v1"
COUNTS = {"broad-line": "realizations", "host-bias": "galaxies", "recovery": "surveys"}


def keeps(settings, released):
    """Whether every released setting still has its value."""
    if isinstance(released, dict):
        return all(keeps(settings[key], value) for key, value in released.items())
    return settings == released


@pytest.mark.parametrize("kind", COUNTS)
def test_its_unchanged_job_file_resumes_and_grows_it(kind, tmp_path):
    store, job = shutil.copytree(FROZEN / f"{kind}.zarr", tmp_path / "s"), FROZEN / f"{kind}.toml"
    before = xr.open_zarr(store).load()
    released = json.loads(before.attrs["settings"])
    count = released.pop(COUNTS[kind])

    for overrides in ({}, {COUNTS[kind]: count + 1}, {COUNTS[kind]: count + 1}):
        assert farm.run(job, store, workers=0, overrides=overrides, quiet=True).ok
    after, done = xr.open_zarr(store).load(), before.status == farm.DONE
    assert after.status.size > before.status.size and set(after.data_vars) == set(before.data_vars)
    xr.testing.assert_equal(after.reindex_like(before).where(done), before.where(done))
    assert keeps(farm.Store.open(store).settings, released)


@pytest.mark.parametrize("kind", COUNTS)
def test_it_refuses_todays_model(kind, tmp_path):
    store = shutil.copytree(FROZEN / f"{kind}.zarr", tmp_path / "s")
    with pytest.raises(farm.InputError, match="different campaign"):
        farm.run(FROZEN / f"{kind}.toml", store, workers=0, overrides={"preset": "none"})


def test_replay_names_the_version_behind_a_difference(tmp_path):
    store = FROZEN / "recovery.zarr"
    cube = xr.open_zarr(store)
    cell = cube.status[tuple(np.argwhere(cube.status.values == farm.DONE)[0])]
    words = [f"{axis}={cell[axis].item()}" for axis in cube.status.dims]
    printed = farm_command("replay", store, *words, status=1, cwd=tmp_path).stdout
    assert f"from agn-farm 0.1.0: this is version {farm.__version__}" in printed
