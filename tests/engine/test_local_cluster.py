"""Real Dask workers on loopback, and what happens when they or their driver are killed."""

import json
import os
import pty
import random
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress

import psutil
import pytest

import farm
from tests.command import FARM, farm_command, farm_json, refusal
from tests.engine.toy import assert_same_store, done_cells, run_toy, toy, wait_until, write_toml

SIZE = {"draws": 60}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return run_toy(tmp_path_factory.mktemp("reference") / "s", **SIZE).store


@pytest.fixture
def job(tmp_path):
    return write_toml(tmp_path / "job.toml", toy(**SIZE))


@contextmanager
def driver(job, *words, sleep=0.05, **options):
    """A `farm run` in the background, slow enough to be caught at work."""
    command = [*FARM, "run", str(job), "--out", str(job.parent / "s"), *map(str, words)]
    env = {**os.environ, "TOY_SLEEP": str(sleep)}
    with psutil.Popen(command, env=env, **{"stderr": subprocess.PIPE, "text": True, **options}) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def at_work(job, process):
    """Wait for one more finished block, and return the driver's descendants."""
    before = done_cells(job.parent / "s")
    wait_until(lambda: done_cells(job.parent / "s") > before)
    return process.children(recursive=True)


def gone(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return not any(map(alive, processes))


def test_a_plain_script_runs_on_single_threaded_workers(job, reference, tmp_path):
    """No `__main__` guard, a hostile environment, and a farm.py in the working folder."""
    (tmp_path / "farm.py").write_text("raise SystemExit('the wrong farm')")
    script = """
import socket, farm
connect = socket.socket.connect
def loopback_only(self, address):
    assert address[0] == "127.0.0.1", address
    return connect(self, address)
socket.socket.connect = loopback_only
assert farm.run("job.toml", workers=2).ok
"""
    env = {**os.environ, "TOY_LOG": str(tmp_path / "log"), "TOY_SLEEP": "0.005", "OPENBLAS_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-P", "-W", "error", "-c", script], cwd=tmp_path, env=env, check=True)
    assert_same_store(tmp_path / "storage/job.zarr", reference)
    pids, threads = zip(*map(str.split, (tmp_path / "log").read_text().splitlines()), strict=True)
    assert (len(pids), len(set(pids)), set(threads)) == (360, 2, {"1"})


def test_killing_drivers_and_workers_at_random_changes_no_bit(job, reference):
    rng, store = random.Random(1), job.parent / "s"
    for workers in (2, 3, 1):
        with driver(job, "--workers", workers, sleep=0.1) as process:
            rng.choice(at_work(job, process)).kill()
            family = at_work(job, process)
            time.sleep(rng.uniform(0, 0.4))
            finished = done_cells(store)
            process.kill()
        wait_until(lambda family=family: gone(family))
        after = farm.status(store)
        assert finished <= after.done < after.total
        assert (after.state, after.message) == ("stopped", "the driver was killed")
    assert farm_json("resume", store, "--workers", 2)["computed"] == after.pending + 3
    assert_same_store(store, reference)


@pytest.mark.parametrize("stop", ["cancel", signal.SIGTERM, signal.SIGINT])
def test_a_stopped_driver_says_why_and_leaves_nothing_running(job, stop):
    def heed_interrupts():  # a shell has its background jobs ignore them
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with driver(job, "--workers", 2, sleep=0.2, preexec_fn=heed_interrupts) as process:
        family = at_work(job, process)
        farm.cancel(job.parent / "s") if stop == "cancel" else process.send_signal(stop)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and "farm resume" in errors and "Traceback" not in errors
    assert gone(family)
    assert farm.status(job.parent / "s").state == "stopped"


def test_a_running_cluster_is_closed_to_others(job):
    from distributed import Client, Security

    with driver(job, "--workers", 1, sleep=0.3) as process:
        family = at_work(job, process)
        assert "in use by another driver" in refusal("resume", job.parent / "s")
        state = wait_until(lambda: (now := farm.status(job.parent / "s")).rate and now)
        assert (state.state, state.workers) == ("running", 1) and state.seconds_left > 0
        listening = [
            [each.laddr for each in member.net_connections() if each.status == psutil.CONN_LISTEN]
            for member in (process, *family)
        ]
        assert sorted(address.ip for each in listening for address in each) == ["127.0.0.1"] * 2  # no HTTP
        port = listening[0][0].port
        for address, security in (
            (f"tcp://127.0.0.1:{port}", None),
            (f"tls://127.0.0.1:{port}", Security.temporary()),
        ):
            with pytest.raises((OSError, RuntimeError)):
                Client(address, security=security, timeout=1, set_as_default=False)
        at_work(job, process)


def test_the_dashboard_is_served_on_loopback(job):
    with driver(job, "--workers", 1, "--dashboard", sleep=0.3) as process:
        address = process.stderr.readline().split()[-1]
        assert address.startswith("http://127.0.0.1:")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address, timeout=60) as page:
            assert b"Dask" in page.read()


def test_a_cell_that_crashes_its_process_merely_fails(tmp_path):
    job = write_toml(tmp_path / "job.toml", toy(labels={"only": 0}, draws=4))
    env = {**os.environ, "TOY_CRASH": "one"}
    outcome = farm_json("run", job, "--workers", 1, status=1, env=env, cwd=tmp_path)
    assert (outcome["done"], outcome["failed"]) == (11, 1)
    assert "crashes its process" in next(iter(outcome["failures"]))


def test_workers_that_die_outside_any_cell_stop_the_run(tmp_path):
    (tmp_path / "greedy.py").write_text("""
import os
from tests.engine import toy
class Toy(toy.Toy):
    def __init__(self, settings, prepared=None):
        super().__init__(settings) if prepared is None else os._exit(1)
""")
    job = write_toml(tmp_path / "job.toml", {**toy(x=[1], draws=1, labels={"a": 0}), "kind": "greedy:Toy"})
    assert "workers keep dying" in farm_command("run", job, "--workers", 1, status=1, cwd=tmp_path).stderr


def test_an_import_error_on_the_workers_is_shown(tmp_path):
    (tmp_path / "fickle.py").write_text(
        "import sys\nif 'worker' in sys.argv[0]: import missing_on_nodes\nfrom tests.engine.toy import Toy"
    )
    job = write_toml(tmp_path / "job.toml", {**toy(), "kind": "fickle:Toy"})
    assert "No module named 'missing_on_nodes'" in farm_command("run", job, status=1, cwd=tmp_path).stderr


def test_an_existing_client_is_used_and_left_running(job, reference, tmp_path):
    script = """
import farm, distributed
if __name__ == "__main__":
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    loopback["worker_dashboard_address"] = "127.0.0.1:0"
    cluster = distributed.LocalCluster(n_workers=1, threads_per_worker=2, **loopback)
    with cluster, distributed.Client(cluster) as client:
        assert farm.run("job.toml", "s", client=client).ok
        assert client.submit(abs, -1).result() == 1
"""
    (tmp_path / "script.py").write_text(script)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)
    assert_same_store(tmp_path / "s", reference)


def test_a_terminal_gets_a_bar_and_json_stays_clean(job):
    terminal, line = pty.openpty()
    with driver(job, "--workers", 0, "--json", sleep=0.002, stderr=line, stdout=subprocess.PIPE) as process:
        os.close(line)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(terminal, 65536):
                shown += chunk
        os.close(terminal)
        assert json.load(process.stdout)["done"] == 360
    assert b"363 of 363 cells" in shown
