"""Stores, computed in this process: format, resume, refusal, growth, failures and repair."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import farm
from farm.store import Store, lock
from farm.store.writer import writing
from farm.testing import check_job
from tests.engine.toy import Toy, assert_same_store, run_toy, snapshot, toy, write_toml


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return run_toy(tmp_path_factory.mktemp("reference") / "s").store


@pytest.fixture
def store(reference, tmp_path):
    return Path(shutil.copytree(reference, tmp_path / "copy"))


def resume(store, **options):
    return farm.resume(store, workers=0, quiet=True, **options)


def test_xarray_opens_every_group_without_farm_or_warnings(reference):
    script = f"""
import sys, xarray
for group in (None, "controls", "counts"):
    data = xarray.open_zarr({str(reference)!r}, group=group).load()
    assert all({{"units", "long_name"}} <= set(each.attrs) for each in data.variables.values())
cube = xarray.open_zarr({str(reference)!r})
assert cube.pair.sel(x=2, label="é$(x)", draw=9, side=0.25) == 2 and (cube.status == 1).all()
assert "farm" not in sys.modules
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)


def test_the_cube_holds_what_each_cell_computes(reference):
    opened = Store.open(reference)
    cells = opened.cells({"x": 2, "label": 1, "draw": np.arange(10)})
    expected = [np.random.default_rng(int(seed)).random() for seed in cells.seeds]
    np.testing.assert_array_equal(xr.open_zarr(reference).value[2, 1], np.float32(expected))


def test_blocks_of_another_shape_give_the_same_values(reference, tmp_path):
    other = run_toy(tmp_path / "s", cell_seconds=1e-3).store
    assert len(Store.open(other).blocks().layout) != len(Store.open(reference).blocks().layout)
    xr.testing.assert_equal(xr.open_zarr(other), xr.open_zarr(reference))


def test_the_mark_not_the_chunks_means_done(store, reference):
    blocks = Store.open(store).blocks()
    (blocks.marks_folder / "1.done").unlink()
    blocks.chunk_path(1, "value").write_bytes(b"half written")
    before = farm.status(store)
    assert (before.state, before.pending) == ("stopped", 3)
    assert resume(store).computed == 3
    assert_same_store(store, reference)


def test_an_incomplete_cube_reads_as_nan_and_reduces_only_when_partial(store):
    Store.open(store).blocks().erase(0)
    cube = xr.open_zarr(store)
    assert (cube.value.isnull() == (cube.status == farm.PENDING)).all() and cube.value.isnull().sum() == 3
    with pytest.raises(farm.InputError, match="--partial"):
        farm.reduce(store)
    farm.reduce(store, partial=True)
    assert Store.open(store).reduction("counts", partial=True).pending.sum() == 3
    with pytest.raises(farm.InputError, match="incomplete"):
        Store.open(store).reduction("counts")


def test_other_thresholds_need_no_simulation_and_outlast_a_resume(store, reference):
    farm.reduce(store, {"cut.above": 0.9})
    expected = (xr.open_zarr(store).value > 0.9).sum(["label", "draw"])
    assert resume(store).computed == 0
    np.testing.assert_array_equal(xr.open_zarr(store, group="counts").above, expected)
    with pytest.raises(farm.InputError, match="not a setting of the reduction"):
        farm.reduce(store, {"scale": 2})
    farm.reduce(store)
    assert_same_store(store, reference)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": 2}, r"scale: 1.0 in the store, 2.0 now"),
        ({"seed": 2}, r"seed: 1 in the store, 2 now"),
        ({"labels": {"a b": 1, "é$(x)": 10}}, r"label 'a b': 0.0 in the store, 1.0 now"),
        ({"draws": 9}, "the store has 9, which the job lacks"),
        ({"x": [1, 2, 4]}, "the store has 3.0"),
    ],
)
def test_changed_science_is_refused_and_the_store_untouched(store, change, message):
    before = snapshot(store)
    with pytest.raises(farm.InputError, match=message):
        run_toy(store, **change)
    assert snapshot(store) == before


def test_inputs_count_by_content_not_by_place(tmp_path):
    (tmp_path / "one").write_text("5")
    store = run_toy(tmp_path / "s", table=tmp_path / "one").store
    moved = (tmp_path / "one").rename(tmp_path / "two")
    assert farm.reduce(store).ok
    with pytest.raises(farm.InputError, match="if files have moved"):
        resume(store)
    assert run_toy(store, table=moved).computed == 0
    moved.write_text("6")
    with pytest.raises(farm.InputError, match="table: the contents have changed"):
        resume(store)


def test_a_folder_that_is_no_store_is_never_overwritten(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    for out in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(farm.InputError, match="is not a farm store"):
            run_toy(out)
    assert snapshot(tmp_path) == {tmp_path / "thesis.tex": b"years of work"}


@pytest.mark.parametrize("name", ["zarr.json", "_farm/manifest.json"])
def test_a_newer_format_is_refused_by_name(store, name):
    (store / name).write_text(
        (store / name).read_text().replace('"format_version": 2', '"format_version": 7')
    )
    with pytest.raises(farm.InputError, match="store format 7"):
        farm.status(store)


def test_a_store_supplies_no_code(store):
    (store / "planted.py").write_text("raise SystemExit('ran')")
    manifest = json.loads((store / "_farm/manifest.json").read_text())
    manifest["settings"]["kind"], manifest["import_folder"] = "planted:Job", str(store)
    (store / "_farm/manifest.json").write_text(json.dumps(manifest))
    assert farm.status(store).done == 60 and farm.verify(store).ok
    with pytest.raises(farm.InputError, match="No module named 'planted'"):
        resume(store)


LARGER = {"draws": 23, "x": [0.5, 1, 2, 2.5, 3], "labels": {"new": 3.0, "é$(x)": 10.0, "a b": 0.0}}


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    return run_toy(tmp_path_factory.mktemp("larger") / "s", **LARGER).store


def test_growth_computes_only_new_cells_and_equals_a_fresh_run(store, larger, tmp_path, monkeypatch):
    (store / "notes.txt").write_text("mine")
    monkeypatch.setenv("TOY_LOG", str(tmp_path / "log"))
    run_toy(store, **LARGER)
    assert len((tmp_path / "log").read_text().splitlines()) == 5 * 3 * 23 - 60
    assert_same_store(store, larger)
    assert (store / "notes.txt").read_text() == "mine" and farm.verify(store).ok


class Crash(BaseException):
    pass


@pytest.mark.parametrize("renames", range(1, 24, 2))
def test_growth_survives_a_crash_at_any_rename(store, larger, monkeypatch, renames):
    """Counts only the renames that commit and install, since those before them touch nothing."""
    left = [renames]

    def crashing(original):
        def rename(source, target):
            if "ready" in (*source.parts, Path(target).name) or source.parent == store:
                left[0] -= 1
                if left[0] <= 0:
                    raise Crash
            return original(source, target)

        return rename

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Path, "rename", crashing(Path.rename))
        patch.setattr(Path, "replace", crashing(Path.replace))
        run_toy(store, **LARGER)
    assert run_toy(store, **LARGER).computed <= 5 * 3 * 23 - 60 + 2
    assert_same_store(store, larger)


@pytest.mark.parametrize(("fault", "failed"), [("draw", 6), ("plane", 20)])
def test_failed_cells_keep_their_reason_until_retried(
    reference, larger, tmp_path, monkeypatch, fault, failed
):
    with monkeypatch.context() as patch:
        patch.setenv("TOY_FAIL", fault)
        outcome = run_toy(tmp_path / "s")
        with pytest.raises(ArithmeticError):
            farm.replay(outcome.store, {"x": 1, "label": "a b", "draw": 3})
    assert (outcome.ok, outcome.done, outcome.pending) == (False, 60 - failed, 0)
    assert outcome.failures == {"ArithmeticError: no good": failed}
    cube = xr.open_zarr(outcome.store)
    assert (cube.value.isnull() == (cube.status == farm.FAILED)).all()
    assert resume(outcome.store).computed == 0
    assert run_toy(outcome.store, **LARGER).failures == outcome.failures
    assert (
        farm.replay(outcome.store, {"x": 1, "label": "a b", "draw": 3}).reason == "ArithmeticError: no good"
    )
    assert resume(outcome.store, retry_failed=True).computed == failed
    assert_same_store(outcome.store, larger)


def test_a_job_that_always_fails_stops_with_its_traceback(tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_FAIL", "all")
    with pytest.raises(farm.RunError, match=r'toy.py", line \d+, in compute'):
        run_toy(tmp_path / "s", draws=1000)
    after = farm.status(tmp_path / "s")
    assert after.pending == after.total and "ArithmeticError" in after.message


def flip_bit(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("damage", [flip_bit, truncate, Path.unlink])
@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("pair/c.1.0.3.0", 1),
        ("controls/status/c.0", 2),
        ("x/c.0", 0),
        ("value/zarr.json", 0),
        ("counts/above/c.0", 0),
        ("_farm/prepared.npz", 0),
    ],
)
def test_damage_is_found_and_repaired(store, reference, damage, name, cells):
    damage(store / name)
    assert [problem["file"] for problem in farm.verify(store).problems] == [name]
    assert farm.verify(store, repair=True).repaired
    assert resume(store).computed == cells
    assert farm.verify(store).ok
    assert_same_store(store, reference)


def test_damaged_root_metadata_is_repaired(store, reference):
    (store / "zarr.json").write_text((store / "zarr.json").read_text().replace("a uniform", "a unifork"))
    assert [problem["file"] for problem in farm.verify(store, repair=True).problems] == ["zarr.json"]
    resume(store)
    assert_same_store(store, reference)


def test_a_flipped_bit_is_never_read_as_data(store):
    flip_bit(store / "value/c.0.0.0")
    with pytest.raises(ValueError, match="checksum"):
        xr.open_zarr(store, chunks=None).value.load()
    with pytest.raises(farm.RunError, match="farm verify --repair"):
        farm.reduce(store)


def test_a_deleted_chunk_is_never_read_as_pending_values(store):
    (store / "odd/c.0.0.0").unlink()
    with pytest.raises(farm.RunError, match=r"odd/c\.0\.0\.0 is missing"):
        Store.open(store).dataset()


def test_a_value_too_large_for_its_type_is_not_stored_as_infinity(tmp_path):
    with pytest.raises(farm.RunError, match="value does not fit float32"):
        run_toy(tmp_path / "s", scale=1e50)


def test_a_setting_newer_than_the_store_is_accepted_at_its_default(store):
    manifest = json.loads((store / "_farm/manifest.json").read_text())
    del manifest["settings"]["scale"], manifest["identity"]["scale"]
    (store / "_farm/manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(farm.InputError, match="scale"):
        run_toy(store, scale=2)
    assert resume(store).ok


def test_a_corrected_cost_cuts_the_store_anew(reference, tmp_path):
    store = run_toy(tmp_path / "s", cell_seconds=1e-6).store
    assert len(Store.open(store).blocks().layout) == 1
    assert run_toy(store).computed == 0
    assert len(Store.open(store).blocks().layout) == 24
    assert_same_store(store, reference)


def test_two_modules_of_one_name_are_not_confused(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "namesake.py").write_text("from tests.engine.toy import Toy")
        write_toml(tmp_path / folder / "job.toml", {**toy(), "kind": "namesake:Toy"})
    farm.run(tmp_path / "a/job.toml", tmp_path / "s", workers=0)
    with pytest.raises(farm.InputError, match="the name namesake is taken"):
        farm.run(tmp_path / "b/job.toml", tmp_path / "t", workers=0)


def test_replay_compares_with_the_store(store):
    cell = {"x": 2.0001, "label": "a b", "draw": 7}
    assert farm.replay(store, cell).identical
    blocks = Store.open(store).blocks()
    shutil.copy(blocks.chunk_path(0, "value"), blocks.chunk_path(blocks.layout.locate((1, 0, 7))[0], "value"))
    assert farm.replay(store, cell).identical is False
    with pytest.raises(farm.InputError, match=r"x = 2.4 is not on its axis.*2.0, 3.0"):
        farm.replay(store, {**cell, "x": 2.4})
    with pytest.raises(farm.InputError, match="draw is needed"):
        farm.replay(store, {"x": 2, "label": "a b"})


def test_an_earlier_drivers_workers_cannot_write(store):
    blocks = Store.open(store).blocks()
    values = blocks.read(1, blocks.layout.variables)
    (earlier := store / "_farm/staging/killed").mkdir(parents=True)
    with writing(store), pytest.raises(FileNotFoundError):
        blocks.write(0, values, {}, earlier)


def test_without_flock_the_heartbeat_is_the_lock(store, monkeypatch):
    monkeypatch.setattr(lock, "_flock", lambda *_: None)
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(lock, "_SILENT_SECONDS", 1.0)
    with writing(store) as first:
        assert farm.status(store).state == "running"
        with pytest.raises(farm.InputError, match="in use by another driver"):
            resume(store)
        first.lock._released.set()  # as after kill -9: the record says active, and beats no more
        first.lock._heart.join()
        assert resume(store).ok


def test_running_works_outside_the_main_thread(tmp_path):
    thread = threading.Thread(target=run_toy, args=[tmp_path / "s"])
    thread.start()
    thread.join()
    assert farm.status(tmp_path / "s").ok


def test_the_toy_and_the_custom_job_keep_the_contract(tmp_path):
    check_job(toy(), tmp_path / "toy")
    check_job(Path(__file__).parents[2] / "jobs/custom_job.toml", tmp_path / "custom")


def test_the_contract_catches_a_job_that_seeds_by_batch(tmp_path, monkeypatch):
    honest = Toy.compute

    def by_batch(self, cells):
        return {**honest(self, cells), "value": cells.rng(0).random(len(cells))}

    monkeypatch.setattr(Toy, "compute", by_batch)
    with pytest.raises(AssertionError, match="depend only on its seed"):
        check_job(toy(), tmp_path)
