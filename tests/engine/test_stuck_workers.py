"""Workers on this machine that hang, die at birth or run other code than their driver."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

import farm
from tests.command import FARM, farm_command, farm_json
from tests.engine.test_local_cluster import at_work, driver, gone
from tests.engine.toy import assert_same_store, run_toy, toy, wait_until, write_toml

EDITED = """
import numpy as np
import helper
from tests.engine import toy
class Toy(toy.Toy):
    def compute(self, cells):
        return {**super().compute(cells), "value": np.full(len(cells), helper.VALUE * 1.0)}
"""
OWN_CLUSTER = """
import importlib, pathlib, farm, distributed
def refused(*arguments, **options):
    try:
        farm.run(*arguments, client=client, **options)
    except farm.RunError as error:
        return str(error)
if __name__ == "__main__":
    loopback = {{"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}}
    loopback["worker_dashboard_address"] = "127.0.0.1:0"
    cluster = distributed.LocalCluster(n_workers=1, threads_per_worker=2, **loopback)
    with cluster, distributed.Client(cluster) as client:
{}
"""


def on_own_cluster(folder, *lines, env=None):
    (folder / "script.py").write_text(OWN_CLUSTER.format("\n".join(" " * 8 + line for line in lines)))
    subprocess.run([sys.executable, "-B", "script.py"], cwd=folder, env=env, check=True, timeout=400)


@pytest.fixture
def edited(tmp_path):
    (tmp_path / "edited.py").write_text(EDITED)
    (tmp_path / "helper.py").write_text("VALUE = 1")
    return write_toml(tmp_path / "job.toml", {**toy(), "kind": "edited:Toy"})


def test_workers_that_still_hold_a_jobs_old_code_are_refused(edited, tmp_path):
    on_own_cluster(
        tmp_path,
        "assert farm.run('job.toml', 'first', client=client).ok",
        "pathlib.Path('helper.py').write_text('VALUE = 22')",
        "importlib.reload(importlib.import_module('helper'))",
        "assert 'restart' in refused('job.toml', 'second') and farm.status('second').done == 0",
        "client.restart()",
        "assert len(farm.run('job.toml', 'second', client=client).sources) == 1",
        "assert (farm.Store.open('second').dataset().value == 22).all()",
    )


def test_status_says_when_cells_come_from_two_versions_of_a_job(edited, tmp_path):
    words = ["run", edited, "--out", tmp_path / "s", "--workers", 0]
    assert "versions of the job" not in farm_command(*words).stdout
    (tmp_path / "edited.py").write_text(EDITED.replace("1.0", "2.50"))
    assert len(farm_json(*words, "--set", "draws=11")["sources"]) == 2
    assert "2 versions of the job" in farm_command("status", tmp_path / "s").stdout


def test_a_hanging_cell_fails_by_name_and_can_be_retried(tmp_path):
    job, store = write_toml(tmp_path / "job.toml", toy(labels={"a": 0})), tmp_path / "s"
    words = ["run", job, "--out", store, "--workers", 1, "--cell-timeout", 3]
    outcome = farm_json(*words, status=1, env={**os.environ, "TOY_HANG": "one"})
    (reason,) = outcome["failures"]
    assert outcome["done"] == 29 and "x=2.0 label=a draw=3" in reason and "time limit of 3 s" in reason
    assert farm.resume(store, workers=0, retry_failed=True).computed == 1
    assert_same_store(store, run_toy(tmp_path / "fresh", labels={"a": 0}).store)


def test_a_hanging_cell_fails_on_a_cluster_that_is_not_ours_to_kill(tmp_path):
    write_toml(tmp_path / "job.toml", toy(labels={"a": 0}))
    on_own_cluster(
        tmp_path,
        "assert farm.run('job.toml', 's', client=client, cell_timeout=3).failed == 1",
        "assert client.submit(abs, -1).result() == 1",
        env={**os.environ, "TOY_HANG": "one"},
    )


@pytest.mark.nodes
@pytest.mark.parametrize("workers", [1, 2])
def test_stopped_workers_do_not_stall_a_run(tmp_path, workers):
    """A lone worker is stopped with its supervisor, and one of two by itself."""
    job = write_toml(tmp_path / "job.toml", toy(draws=30))
    with driver(job, "--workers", workers) as process:
        at_work(job, process)
        family = at_work(job, process)
        for victim in family if workers == 1 else family[-1:]:
            victim.send_signal(signal.SIGSTOP)
        try:
            assert process.wait(240) == 0
            wait_until(lambda: gone(family))
        finally:
            for victim in family:
                gone([victim]) or victim.kill()
    assert_same_store(tmp_path / "s", run_toy(tmp_path / "fresh", draws=30).store)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("os.register_at_fork(after_in_child=os.abort)", "before they join"),
        ("'worker' in sys.argv[0] and os.abort()", "status -6"),
    ],
    ids=["after the fork", "on import"],
)
def test_workers_that_die_at_birth_are_not_restarted_for_ever(tmp_path, fault, message):
    (tmp_path / "frail.py").write_text(f"import os, sys\n{fault}\nfrom tests.engine.toy import Toy")
    job = write_toml(tmp_path / "job.toml", {**toy(), "kind": "frail:Toy"})
    done = subprocess.run([*FARM, "run", job], cwd=tmp_path, capture_output=True, text=True, timeout=150)
    assert done.returncode == 1 and message in done.stderr


def test_a_deleted_store_stops_its_run_and_stays_deleted(tmp_path):
    job = write_toml(tmp_path / "job.toml", toy(draws=60))
    with driver(job, "--workers", 2, sleep=0.2) as process:
        family = at_work(job, process)
        shutil.rmtree((tmp_path / "s").rename(tmp_path / "bin"))
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "moved or deleted" in errors
    wait_until(lambda: gone(family))
    assert not (tmp_path / "s").exists()
