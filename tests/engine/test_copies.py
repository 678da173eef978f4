"""Stale files, from copies laid over each other and from growth that was cut short, never pass as data."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import farm
from farm.store import Store
from tests.engine.toy import assert_same_store, run_toy, toy

GROWN = {"x": [0.5, 1, 2, 3]}  # every finished cell moves along by one


class Crash(BaseException):
    pass


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return run_toy(tmp_path_factory.mktemp("small") / "s").store


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    return run_toy(tmp_path_factory.mktemp("grown") / "s", **GROWN).store


def copy(source, target, **options):
    return Path(shutil.copytree(source, target, dirs_exist_ok=True, **options))


def resume(store):
    return farm.resume(store, workers=0, quiet=True)


@pytest.fixture
def overlaid(small, tmp_path, monkeypatch):
    """A copy, beneath a later copy of the same store that was grown and interrupted."""

    def crash(*_):
        raise Crash

    original = copy(small, tmp_path / "original")
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr("tests.engine.toy.Toy.compute", crash)
        run_toy(original, **GROWN)
    return copy(original, copy(small, tmp_path / "copy"))


def test_stale_marks_count_for_nothing(overlaid, grown):
    assert (farm.status(overlaid).state, farm.status(overlaid).pending) == ("stopped", 20)
    with pytest.raises(farm.RunError, match="another layout"):
        Store.open(overlaid).dataset()
    assert resume(overlaid).computed == 21 and farm.verify(overlaid).ok
    assert_same_store(overlaid, grown)


def test_stale_chunks_and_reductions_are_found_and_removed(overlaid, grown):
    files = {problem["file"] for problem in farm.verify(overlaid).problems}
    assert files >= {"value/c.0.0.0", "counts"}
    farm.verify(overlaid, repair=True)
    cube, truth = xr.open_zarr(overlaid).load(), xr.open_zarr(grown).load()
    assert farm.verify(overlaid).ok and cube.value.isnull().sum() == (cube.status == 0).sum() == 20
    xr.testing.assert_equal(cube.value, truth.value.where(cube.status == farm.DONE))


def test_a_copy_that_broke_off_after_the_marks_is_found(small, grown, tmp_path):
    store = copy(grown, copy(small, tmp_path / "copy"), ignore=shutil.ignore_patterns("c.1.0.*"))
    with pytest.raises(farm.RunError, match="another layout"):
        farm.reduce(store)
    assert farm.verify(store, repair=True).repaired and resume(store).computed == 10
    assert_same_store(store, grown)


def test_an_old_copy_laid_over_a_grown_store_is_the_old_store(small, grown, tmp_path):
    store = copy(small, copy(grown, tmp_path / "copy"))
    assert farm.status(store).done == 60 and farm.verify(store).ok
    assert_same_store(store, small)


def test_chunks_from_before_a_retry_do_not_pass_under_its_mark(small, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TOY_FAIL", "one")
        failed = run_toy(tmp_path / "failed").store
    store = copy(failed, copy(small, tmp_path / "copy"))
    assert farm.verify(store, repair=True).repaired and resume(store).ok
    assert_same_store(store, small)


def test_xarray_may_fail_during_growth_but_never_lies(small, grown, tmp_path, monkeypatch):
    """Looks at the store before and after every rename and deletion that puts the growth in place."""
    store, looks = copy(small, tmp_path / "s"), []
    truth = {group: xr.open_zarr(grown, group=group).load() for group in (None, "controls")}
    counts = [xr.open_zarr(each, group="counts").load() for each in (small, grown)]

    def opened(group):
        with warnings.catch_warnings(action="ignore"):
            try:
                return xr.open_zarr(store, group=group, chunks=None).load()
            except (OSError, ValueError, KeyError):
                return None

    def look():
        looks.append(opened(None) is not None)
        assert (reduction := opened("counts")) is None or any(map(reduction.equals, counts))
        for group, expected in truth.items():
            if (cube := opened(group)) is not None:
                for name in expected.data_vars:
                    wrong = cube[name] != expected[name].sel(x=cube.x)
                    assert not (wrong & (cube.status == farm.DONE)).any()

    def watched(change):
        def changing(path, *arguments, **options):
            result = change(path, *arguments, **options)
            if (store / "_farm/ready").exists():
                look()
            return result

        return changing

    for name in ("rename", "replace", "unlink"):
        monkeypatch.setattr(Path, name, watched(getattr(Path, name)))
    run_toy(store, **GROWN)
    assert len(looks) > 20 and looks[0]


def test_a_format_1_store_becomes_format_2_when_it_grows(tmp_path):
    frozen = Path(__file__).parents[2] / "storage/frozen/v1/broad-line.zarr"
    store, before = copy(frozen, tmp_path / "s"), xr.open_zarr(frozen).load()
    settings = json.loads(before.attrs["settings"])
    assert resume(store).ok and xr.open_zarr(store).attrs["format_version"] == 1
    old = copy(store, tmp_path / "old")
    farm.run(settings, store, workers=0, quiet=True, overrides={"grid.log_mstar": [8, 9, 11]})
    after, finished = xr.open_zarr(store).load(), (before.status == farm.DONE).values
    assert after.attrs["format_version"] == 2 and farm.verify(store).ok
    for name, values in before.data_vars.items():
        np.testing.assert_array_equal(after[name][:, :, 1:].values[finished], values.values[finished])
    shutil.copy(old / "status/c.0.0.0.0.0", store / "status")
    assert [problem["fault"] for problem in farm.verify(store).problems] == ["from another layout"]


@pytest.mark.parametrize("verb", [farm.plan, farm.run])
def test_too_many_blocks_are_refused(tmp_path, verb):
    job = toy(draws=10**7, x={"start": 0, "stop": 1, "num": 400}, cell_seconds=100)
    with pytest.raises(farm.InputError, match=r"8e\+09 blocks"):
        verb(job, tmp_path / "s")
    assert not (tmp_path / "s").exists()
