"""Campaigns on real SLURM. Each ends in the cube of an undisturbed local run, and an empty queue."""

import json
import os
import shlex
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import farm
from farm.engine.clusters.slurm.queue import keys_path
from tests.census import surveys
from tests.command import FARM
from tests.engine.test_store import flip_bit, truncate
from tests.engine.toy import assert_same_store, done_cells, wait_until, write_toml
from tests.slurm.cluster import campaign, wait_for_progress
from tests.spectra.observed import Galaxy

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="mounting a file system takes root")


WALLTIME_CASES = {
    "one process": ({"jobs": 1, "walltime": "00:01:00", "driver_walltime": "00:10:00"}, 0.28),
    "two processes": ({"jobs": 1, "cores": 2, "walltime": "00:01:00", "driver_walltime": "00:10:00"}, 0.56),
    "driver": ({"jobs": 1, "driver_walltime": "00:01:00"}, 0.2),
}


@pytest.fixture(scope="module", autouse=True)
def outlasting(request, slurm, tmp_path_factory):
    """Campaigns that outlast a real minute. They mostly sleep, so they run beside the other tests."""
    stores = {}
    if any("walltime_is_outlasted" in item.name for item in request.session.items):
        for name, (site, sleep) in WALLTIME_CASES.items():
            words, stores[name] = campaign(tmp_path_factory.mktemp("walltime"), **site)
            slurm.farm("submit", *words, env={"TOY_SLEEP": str(sleep)})
    return stores


HOST = {"name": "J2236+0032", "filter": "F356W", "z": 6.4, "exposure_s": 3100, "quasar_mag": 21.95}
REAL_JOBS = {
    "broad-line": {
        "realizations": 50,
        "grid": {"z": [5], "noise": [6e-21], "log_mstar": [9, 11], "log_mbh": [6, 7]},
    },
    "host-bias": {"galaxies": 4, "targets": [{**HOST, "host_mag": 23.12, "host_mag_err": 0.2}]},
}


@pytest.mark.parametrize("kind", REAL_JOBS)
def test_both_kinds_run_through_submit(slurm, tmp_path, kind):
    job = {"kind": kind, "seed": 1, **REAL_JOBS[kind]}
    local = farm.run(job, tmp_path / "local", workers=0, quiet=True).store
    words, store = campaign(tmp_path, job)
    slurm.farm("submit", *words)
    slurm.wait_for_empty_queue(store)
    assert_same_store(store, local)


def test_a_census_runs_through_submit(slurm, tmp_path):
    surveys.write_survey(tmp_path, {"agn": Galaxy().with_snr(60, 2500), "quiet": Galaxy()})
    words, store = campaign(tmp_path, surveys.job(tmp_path))
    local = surveys.run(tmp_path).store
    slurm.farm("submit", *words)
    slurm.wait_for_empty_queue(store)
    assert_same_store(store, local)


def test_cancelled_worker_jobs_are_replaced_five_times_over(slurm, tmp_path, reference):
    words, store = campaign(tmp_path)
    driver = slurm.start(*FARM, "run", *words, env={"TOY_SLEEP": "0.05"})
    cancelled = set()
    for _ in range(5):
        wait_until(lambda: set(slurm.jobs(store, states="RUNNING")) - cancelled, pause=0.2)
        wait_for_progress(store)
        slurm.call("scancel", *(victims := slurm.jobs(store)))
        cancelled.update(victims)
        assert done_cells(store) < 360
    assert "360 done, 0 failed" in driver.communicate(timeout=200)[0]
    assert len(cancelled) >= 10 and not slurm.jobs(store)
    assert_same_store(store, reference)


def test_a_killed_driver_is_resumed_at_once_while_its_workers_live(slurm, tmp_path, reference):
    words, store = campaign(tmp_path)
    driver = slurm.start(*FARM, "run", *words, env={"TOY_SLEEP": "0.2"})
    wait_for_progress(store)
    assert stat.S_IMODE(keys_path(store).stat().st_mode) == 0o600
    assert "in use by another driver" in slurm.farm("resume", store, status=2)
    state = slurm.farm("status", store)
    assert state["state"] == "running" and {job["role"] for job in state["queue"]} == {"worker"}
    driver.kill()
    driver.communicate()
    assert slurm.jobs(store)
    assert 0 < slurm.farm("resume", store, *words[3:])["computed"] < 360
    slurm.wait_for_empty_queue(store, seconds=0)
    assert_same_store(store, reference)


def test_a_terminated_driver_cancels_its_jobs(slurm, tmp_path):
    words, store = campaign(tmp_path)
    driver = slurm.start(*FARM, "run", *words, env={"TOY_SLEEP": "0.2"})
    wait_for_progress(store)
    driver.send_signal(signal.SIGTERM)
    assert "stopped by SIGTERM" in driver.communicate(timeout=60)[1]
    slurm.wait_for_empty_queue(store, seconds=0)


def test_cancel_stops_this_campaign_alone_and_a_stranger_cannot_join(slurm, tmp_path, reference):
    bystander = slurm.call("sbatch", "--parsable", "--output=/dev/null", "--wrap=sleep 300").strip()
    words, store = campaign(tmp_path)
    slurm.farm("submit", *words, env={"TOY_SLEEP": "0.3"})
    wait_for_progress(store)
    assert "already has a driver" in slurm.farm("submit", *words, status=2)
    address = json.loads(keys_path(store).read_text())["address"]
    assert address.startswith("tls://10.77.0.")
    stranger = f"""
from distributed import Client, Security
try:
    Client({address!r}, security=Security.temporary(), timeout=2).submit(print).result()
except OSError:
    print("shut out")
"""
    assert slurm.call(sys.executable, "-c", stranger) == "shut out\n"
    assert slurm.farm("cancel", store)["state"] == "stopped"
    slurm.wait_for_empty_queue(store, seconds=0)
    assert slurm.call("squeue", "--noheader", f"--jobs={bystander}", "--format=%T") == "RUNNING\n"
    slurm.call("scancel", bystander)
    slurm.farm("submit", store, *words[3:])
    slurm.wait_for_empty_queue(store)
    assert_same_store(store, reference)


@pytest.mark.parametrize("verb", ["run", "submit"])
@pytest.mark.parametrize(
    ("site", "status", "message"),
    [
        ({"partition": "nowhere"}, 2, "nvalid partition"),
        (
            {"walltime": "02:00:00"},
            2,
            "and partition debug allows walltime 1:00:00",
        ),
        ({"python": "/no/such/python"}, 1, "/no/such/python: No such file"),
    ],
    ids=["partition", "walltime", "python"],
)
def test_a_bad_site_stops_with_its_cause(slurm, tmp_path, verb, site, status, message):
    words, store = campaign(tmp_path, **site)
    assert message in slurm.farm(verb, *words, status=status)
    slurm.wait_for_empty_queue(store, seconds=0)
    assert store.exists() != ("partition" in site)


def test_an_import_error_on_a_node_is_shown(slurm, tmp_path):
    words, store = campaign(tmp_path, prologue=[f"export PYTHONPATH={tmp_path}"])
    (tmp_path / "distributed.py").write_text("raise ImportError('no Dask on this node')")
    errors = slurm.start(*FARM, "run", *words).communicate(timeout=120)[1]
    assert "worker jobs end without finishing a block" in errors and "no Dask on this node" in errors
    slurm.wait_for_empty_queue(store, seconds=0)


def test_jobs_that_end_without_working_are_not_replaced_for_ever(slurm, tmp_path):
    words, store = campaign(tmp_path, jobs=1, prologue=["echo no such module", "exit 0"])
    assert "no such module" in slurm.farm("run", *words, status=1)
    assert "no such module" in slurm.farm("status", store)["message"]


def test_an_ordinary_queue_wait_is_shown_and_waited_out(slurm, tmp_path, reference):
    words, store = campaign(tmp_path, extra_directives=["--begin=now+4"])
    out, errors = slurm.start(*FARM, "run", *words).communicate(timeout=120)
    assert "pending (BeginTime)" in errors and "360 done" in out
    assert_same_store(store, reference)


def test_names_and_paths_stay_text(slurm, tmp_path, reference):
    nasty = "a 'b' \"c\" $(touch pwned) `touch pwned` %j\ntouch pwned #"
    (folder := tmp_path / nasty).mkdir()
    words, store = campaign(folder, job_name=nasty, scratch=str(folder), cores=2, jobs=1)
    script = slurm.farm("plan", *words)["batch_script"]
    assert str(keys_path(store)) in shlex.split(script[script.index("\nexec ") :])
    slurm.farm("submit", *words, cwd=tmp_path)
    slurm.wait_for_empty_queue(store)
    assert_same_store(store, reference)
    assert not list(tmp_path.rglob("pwned"))
    assert len(list((store / "_farm/logs").iterdir())) == 2


@pytest.fixture
def disk(tmp_path):
    """A small one. Hosts see only what was mounted before their cluster started."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=600k", "tmpfs", tmp_path], check=True)
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@needs_root
def test_a_full_disk_and_then_damaged_chunks_are_recovered_from(disk, own, reference):
    words, store = campaign(disk)
    assert "the disk is full" in own.farm("run", *words, status=1)
    state = own.farm("status", store)
    assert 0 < state["done"] < 360 and "the disk is full" in state["message"] and not state["queue"]
    subprocess.run(["mount", "-o", "remount,size=20m", disk], check=True)
    assert own.farm("resume", store, *words[3:])["computed"] == state["pending"] + 3
    assert_same_store(store, reference)

    flip_bit(store / "value/c.0.0.0")
    truncate(store / "pair/c.1.0.0.0")
    (store / "odd/c.2.0.0").unlink()
    assert len(farm.verify(store, repair=True).problems) == 3
    own.farm("resume", store, *words[3:])
    own.wait_for_empty_queue(store, seconds=0)
    assert_same_store(store, reference)


@needs_root
def test_nothing_but_the_store_need_be_writable(tmp_path):
    """In a private mount namespace, every file system but the output folder is read-only.

    Kernels are then compiled afresh, so this also shows that they give the same bits as cached ones.
    """
    job = write_toml(tmp_path / "job.toml", {"kind": "broad-line", "seed": 1, **REAL_JOBS["broad-line"]})
    (out := tmp_path / "out").mkdir()
    places = {
        "/",
        *(str(mount_of(Path(path))) for path in (farm.__file__, sys.prefix, tmp_path, Path.home())),
    }
    script = f"""set -e
        mount --bind {out} {out}
        for place in {shlex.join(places)}; do mount -o remount,bind,ro "$place"; done
        if touch {Path(farm.__file__).with_name("probe")} 2>/dev/null; then exit 9; fi
        cd /; {shlex.join(FARM)} run {job} --out {out}/s --workers 1"""
    subprocess.run(["unshare", "--mount", "sh", "-c", script], check=True)
    assert_same_store(out / "s", farm.run(job, tmp_path / "local", workers=0, quiet=True).store)


def mount_of(path):
    return next(parent for parent in path.resolve().parents if parent.is_mount())


@pytest.mark.parametrize("case", WALLTIME_CASES)
def test_a_real_walltime_is_outlasted(slurm, outlasting, reference, case):
    store = outlasting[case]
    slurm.wait_for_empty_queue(store)
    logs = [log.read_text() for log in (store / "_farm/logs").iterdir()]
    assert any(("near the walltime" if case == "driver" else "DUE TO TIME LIMIT") in log for log in logs)
    assert_same_store(store, reference)
