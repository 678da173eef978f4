"""What goes wrong with several hosts, shared disks and a site's rules. Each test has a cluster to itself."""

import shutil
import signal
import sys
import time

import pytest

import farm
from tests.command import FARM
from tests.engine.toy import assert_same_store, done_cells, run_toy, toy, wait_until
from tests.slurm.cluster import campaign, finish, wait_for_progress

pytestmark = pytest.mark.nodes

SLOW = {"TOY_SLEEP": "0.1"}
SHORT_DRIVER = {"jobs": 1, "driver_walltime": "00:01:00"}
LIMIT = "sbatch: error: QOSMaxSubmitJobPerUserLimit\nsbatch: error: Batch job submission failed: Job violates"


def status_when(own, store, condition, seconds=300):
    return wait_until(lambda: condition(now := own.farm("status", store)) and now, seconds, pause=5)


def all_jobs(own, store, role):
    return own.jobs(store, role, states="all")


def hide(own, folder, *nodes):
    for node in nodes:
        own.call("mount", "-t", "tmpfs", "tmpfs", folder, host=node)


def pretend_pending(own, reason):
    """Worker jobs never start, and squeue gives this reason, which needs accounting or a broken node."""
    own.stand_in("sbatch", '[[ "$*" = *-worker-* ]] && set -- --begin=now+1hour "$@"; exec $REAL "$@"')
    own.stand_in("squeue", f'set -o pipefail; $REAL "$@" | sed "s/BeginTime/{reason}/"')


# Shared disks


def test_cached_look_ups_lose_nothing_in_a_short_run_or_its_growth(own, tmp_path):
    cached, disk = own.share(tmp_path)
    words, _ = campaign(tmp_path, toy(), out=cached)
    assert own.farm("run", *words)["done"] == 60
    assert own.farm("run", *words, "--set", "draws=11", host="node1")["computed"] == 6
    assert own.farm("run", *words, "--set", "draws=12")["computed"] == 6
    assert_same_store(disk / "s", run_toy(tmp_path / "fresh", draws=12).store)


def test_reading_a_running_campaign_on_the_drivers_host_does_no_harm(own, tmp_path, reference):
    cached, disk = own.share(tmp_path)
    words, store = campaign(tmp_path, out=cached)
    driver = own.start(*FARM, "run", *words, env=SLOW)
    wait_for_progress(disk / "s")
    own.call(sys.executable, "-c", f"import xarray; xarray.open_zarr('{store}', chunks=None).load()")
    assert "360 done" in finish(driver)
    assert not own.farm("verify", store, "--repair")["problems"]
    assert_same_store(disk / "s", reference)


@pytest.mark.parametrize("verb", ["run", "submit"])
def test_a_node_that_cannot_see_the_store_is_excluded(own, tmp_path, reference, verb):
    hide(own, tmp_path, "node1")
    words, store = campaign(tmp_path, jobs=1)
    first = own.start(*FARM, verb, *words, env={"TOY_SLEEP": "0.02"})
    errors = first.communicate(timeout=600)[1]
    assert first.returncode == 0 and "node1" in errors, errors
    own.wait_for_empty_queue(store)
    assert_same_store(store, reference)


def test_a_driver_leaves_a_node_without_the_store_when_nobody_watches(own, tmp_path, reference):
    hide(own, tmp_path, "node1")
    own.call("scontrol", "update", "PartitionName=debug", "State=DOWN")
    words, store = campaign(tmp_path, jobs=1)
    assert own.farm("submit", *words)["state"] == "queued"
    own.call("scontrol", "update", "PartitionName=debug", "State=UP")
    own.wait_for_empty_queue(store)
    assert [own.node_of(job) for job in sorted(all_jobs(own, store, "driver"), key=int)] == ["node1", "node2"]
    assert_same_store(store, reference)


@pytest.mark.parametrize("verb", ["run", "submit"])
def test_a_store_that_no_node_sees_is_reported(own, tmp_path, verb):
    hide(own, tmp_path, "node1", "node2")
    words, store = campaign(tmp_path)
    message = own.farm(verb, *words, status=1)
    assert "node1" in message and "node2" in message and "cannot see" in message
    own.wait_for_empty_queue(store, seconds=30)


@pytest.mark.parametrize("how", ["rm", "mv"])
def test_jobs_end_when_their_store_is_taken_away(own, tmp_path, reference, how):
    words, store = campaign(tmp_path)
    driver = own.start(*FARM, "run", *words, env={"TOY_SLEEP": "2"})
    wait_for_progress(store)
    store.rename(tmp_path / "moved")
    if how == "rm":
        shutil.rmtree(tmp_path / "moved")
    message = finish(driver, status=1)
    own.wait_for_empty_queue(store, seconds=60)
    assert "moved or deleted" in message and not store.exists()
    own.farm("run", *words)
    assert_same_store(store, reference)


def test_workers_in_the_middle_of_a_long_cell_end_with_their_driver(own, tmp_path, reference):
    words, store = campaign(tmp_path, jobs=1)
    driver = own.start(*FARM, "run", *words, env={"TOY_HANG": "one"})
    wait_until(lambda: done_cells(store) >= 120, 300)
    time.sleep(2)
    driver.kill()
    wait_until(lambda: not own.jobs(store), 90, pause=1)
    shutil.rmtree(store)
    own.farm("run", *words)
    assert_same_store(store, reference)


# Stuck workers


@pytest.mark.parametrize(
    ("how", "site"),
    [("suspend", {}), ("suspend", {"jobs": 1}), ("stop", {"jobs": 1, "cores": 2}), ("cable", {})],
    ids=["suspended", "the only job suspended", "one worker stopped", "cable pulled"],
)
def test_the_blocks_of_a_frozen_worker_go_to_others(own, tmp_path, reference, how, site):
    words, store = campaign(tmp_path, **site)
    driver = own.start(*FARM, "run", *words, env=SLOW)
    wait_for_progress(store)
    wait_until(lambda: done_cells(store) > 60, 300)
    victim = own.jobs(store, states="RUNNING")[0]
    if how == "suspend":
        own.call("scontrol", "suspend", victim)
    elif how == "stop":
        own.processes(victim)[-1].send_signal(signal.SIGSTOP)
    else:
        own.control("link", node := own.node_of(victim), "down")
    assert "360 done" in finish(driver, seconds=300)
    if how == "cable":
        own.control("link", node, "up")
    own.wait_for_empty_queue(store)
    assert_same_store(store, reference)


def test_a_hanging_cell_is_shown_and_then_failed_by_name(own, tmp_path):
    """With the default time limit."""
    words, store = campaign(tmp_path, toy(labels={"a": 0}), jobs=3)
    driver = own.start(*FARM, "run", *words, env={"TOY_HANG": "one"})
    wait_for_progress(store)
    wait_until(lambda: len(own.jobs(store)) < 3, 120, pause=1)  # idle jobs are released
    state = status_when(own, store, lambda now: now["running"] and now["running"][0]["seconds"] > 45)
    assert state["seconds_left"] is None and state["running"][0]["node"] in state["nodes"]
    assert "oldest blocks" in own.call(*FARM, "status", store)
    out = driver.communicate(timeout=600)[0]
    assert "29 done, 1 failed" in out and "x=2.0 label=a draw=3" in out and "time limit" in out
    own.wait_for_empty_queue(store, seconds=30)


def test_a_cell_that_gets_its_whole_job_killed_is_failed_by_name(own, tmp_path):
    words, store = campaign(tmp_path, toy(labels={"a": 0}), jobs=1, cores=2)
    out, errors = own.start(*FARM, "run", *words, env={"TOY_KILL_JOB": "one"}).communicate(timeout=600)
    assert "29 done, 1 failed" in out and "x=2.0 label=a draw=3" in out and "memory" in out, errors
    own.wait_for_empty_queue(store, seconds=30)


# Jobs that never start


@pytest.mark.parametrize(
    "reason",
    [
        "JobHeldAdmin",
        "JobHoldMaxRequeue",
        "launch failed requeued held",
        "AssocGrpCPUMinutesLimit",
        "QOSMaxJobsPerUserLimit",
        "Job's account not permitted to use this partition (debug allows a,b not c)",
    ],
)
def test_drivers_do_not_hand_over_for_ever_without_progress(own, tmp_path, reason):
    pretend_pending(own, reason)
    words, store = campaign(tmp_path, **SHORT_DRIVER)
    own.start(*FARM, "submit", *words).communicate(timeout=300)
    own.wait_for_empty_queue(store, seconds=400)
    state = own.farm("status", store)
    assert state["state"] == "stopped" and reason in state["message"]
    assert len(list(store.glob("_farm/logs/driver-*"))) <= 3


def test_a_job_that_is_really_held_stops_a_run_with_the_reason(own, tmp_path):
    words, store = campaign(tmp_path, extra_directives=["--hold"])
    assert "JobHeld" in finish(own.start(*FARM, "run", *words), status=1, seconds=240)
    own.wait_for_empty_queue(store, seconds=30)


def test_a_job_held_after_a_failed_launch_is_replaced(own, tmp_path, reference):
    own.stand_in("squeue", '$REAL "$@" | sed -E "s/JobHeld(User|Admin)/launch failed requeued held/"')
    first = f'[[ "$*" != *--test-only* ]] && mkdir {tmp_path}/once 2>/dev/null && set -- --hold "$@"'
    own.stand_in("sbatch", f'{first}; exec $REAL "$@"')
    words, store = campaign(tmp_path, jobs=1)
    finish(own.start(*FARM, "run", *words), seconds=180)
    own.wait_for_empty_queue(store, seconds=30)
    assert_same_store(store, reference)


def test_jobs_that_are_requeued_and_held_strand_nothing(own, tmp_path, reference):
    """First the only worker job, and then a driver that has just queued its successor."""
    first_handover = f'[[ $SLURM_JOB_ID && "$*" = *-driver-* ]] && mkdir {tmp_path}/once'
    own.stand_in("sbatch", f'$REAL "$@" || exit; {first_handover} && scontrol requeuehold $SLURM_JOB_ID; :')
    words, store = campaign(tmp_path, **SHORT_DRIVER)
    own.farm("submit", *words, env={"TOY_SLEEP": "0.3", "TOY_HURRY": str(tmp_path / "once")})
    wait_for_progress(store)
    own.call("scontrol", "requeuehold", *own.jobs(store, "worker"))
    own.wait_for_empty_queue(store)
    assert (tmp_path / "once").exists()
    assert_same_store(store, reference)


def test_an_ordinary_wait_outlasts_several_drivers(own, tmp_path, reference):
    pretend_pending(own, "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority")
    words, store = campaign(tmp_path, **SHORT_DRIVER)
    own.farm("submit", *words)
    wait_until(lambda: len(list(store.glob("_farm/logs/driver-*"))) >= 3, 400, pause=1)
    own.stand_in("sbatch", 'exec $REAL "$@"')
    own.call("scancel", *own.jobs(store, "worker"))
    own.wait_for_empty_queue(store)
    assert_same_store(store, reference)


def test_an_interface_that_leads_nowhere_is_shown_and_stops_the_run(own, tmp_path):
    words, store = campaign(tmp_path, interface="eth1", prologue=["sleep 5"])
    driver = own.start(*FARM, "run", *words)
    wait_until(lambda: own.jobs(store, states="RUNNING"), pause=1)
    wait_until(lambda: "no worker has joined" in own.call(*FARM, "status", store), 60, pause=2)
    assert "interface" in finish(driver, status=1, seconds=200)


# A controller that stumbles


@pytest.mark.parametrize("verb", ["run", "submit"])
def test_an_sbatch_that_timed_out_may_have_queued_its_job(own, tmp_path, reference, verb):
    failure = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
    own.stand_in(
        "sbatch", f'[[ "$*" = *--test-only* ]] && exec $REAL "$@"; $REAL "$@" >&2; echo {failure} >&2; exit 1'
    )
    words, store = campaign(tmp_path, jobs=1)
    finish(own.start(*FARM, verb, *words, env={"TOY_SLEEP": "0.05"}), seconds=180)
    own.wait_for_empty_queue(store)
    assert len(all_jobs(own, store, "worker")) == 1 and len(all_jobs(own, store, "driver")) <= 1
    assert_same_store(store, reference)


def test_workers_are_fed_while_the_controller_is_down(own, tmp_path):
    words, store = campaign(tmp_path, toy(draws=20_000, cell_seconds=1.0, labels={"a": 0}), jobs=1)
    driver = own.start(*FARM, "run", *words, env={"TOY_SLEEP": "0.003"})
    wait_for_progress(store)
    own.control("daemon", "slurmctld", "stop")
    time.sleep(3)
    three_windows = done_cells(store) + 3 * 64 * 20
    wait_until(lambda: done_cells(store) > three_windows, 120, pause=1)
    state = own.start(*FARM, "status", store)
    assert "does not answer" in finish(state, seconds=45)
    driver.send_signal(signal.SIGTERM)
    assert "stopped by SIGTERM" in finish(driver, status=1, seconds=45)
    own.control("daemon", "slurmctld", "start")
    own.wait_for_empty_queue(store)


def test_a_submitted_driver_bears_errors_of_squeue(own, tmp_path, reference):
    failure = "slurm_load_jobs error: Zero Bytes were transmitted or received"
    flaky = f"[ $SLURM_JOB_ID ] && echo >>{tmp_path}/calls && (($(wc -l <{tmp_path}/calls) % 4))"
    own.stand_in("squeue", f'{flaky} && echo {failure} >&2 && exit 1; exec $REAL "$@"')
    words, store = campaign(tmp_path)
    own.farm("submit", *words)
    own.wait_for_empty_queue(store)
    assert_same_store(store, reference)


@pytest.mark.parametrize("obstacle", ["submit limit", "drained partition", "drained nodes"])
def test_a_handover_outlasts_an_obstacle(own, tmp_path, reference, obstacle):
    words, store = campaign(tmp_path, **SHORT_DRIVER)
    own.farm("submit", *words, env={"TOY_SLEEP": "0.2"})
    wait_for_progress(store)
    (driver,) = own.jobs(store, "driver")
    if obstacle == "submit limit":
        own.stand_in("sbatch", f'echo "{LIMIT}" >&2; exit 1')
    elif obstacle == "drained partition":
        own.call("scontrol", "update", "PartitionName=debug", "State=DRAIN")
    else:
        own.call("scontrol", "update", "NodeName=node[1-2]", "State=DRAIN", "Reason=test")
    wait_until(lambda: driver not in own.jobs(store, states="RUNNING"), 200, pause=1)
    assert own.jobs(store, "driver")
    if obstacle != "drained nodes":
        cause = "QOSMaxSubmitJobPerUserLimit" if obstacle == "submit limit" else "drain"
        status_when(own, store, lambda now: cause in f"{now['note']}{now['message']}")
    own.stand_in("sbatch", 'exec $REAL "$@"')
    own.call("scontrol", "update", "PartitionName=debug", "State=UP")
    if obstacle == "drained nodes":
        own.call("scontrol", "update", "NodeName=node[1-2]", "State=RESUME")
    own.wait_for_empty_queue(store)
    assert_same_store(store, reference)


def test_a_campaign_can_be_submitted_to_drained_nodes(own, tmp_path, reference):
    own.call("scontrol", "update", "NodeName=node[1-2]", "State=DRAIN", "Reason=test")
    words, store = campaign(tmp_path)
    assert own.farm("submit", *words)["state"] == "queued"
    own.call("scontrol", "update", "NodeName=node[1-2]", "State=RESUME")
    own.wait_for_empty_queue(store)
    assert_same_store(store, reference)


def test_a_requeued_driver_takes_over_from_its_cut_off_predecessor(own, tmp_path, reference):
    cached, disk = own.share(tmp_path)
    words, store = campaign(tmp_path, out=cached, jobs=1)
    own.farm("submit", *words, env={"TOY_SLEEP": "0.1"})
    wait_for_progress(disk / "s")
    (driver,) = own.jobs(store, "driver")
    own.control("link", node := own.node_of(driver), "down")
    own.call("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
    wait_until(lambda: done_cells(disk / "s") == 360, 400, pause=1)
    own.control("link", node, "up")
    own.wait_for_empty_queue(store)
    assert_same_store(disk / "s", reference)


# Sites


def test_the_site_file_wins_over_the_users_own_defaults(own, tmp_path):
    (tmp_path / "jobqueue.yaml").write_text("jobqueue: {slurm: {job-cpu: 2, job-mem: 500MB, queue: urgent}}")
    env = {"DASK_CONFIG": str(tmp_path / "jobqueue.yaml"), "SBATCH_MEM_PER_NODE": "400", "SBATCH_WAIT": "1"}
    env |= {"SBATCH_TIMELIMIT": "3", "SBATCH_ARRAY_INX": "1-2", "SBATCH_ACCOUNT": "mine"}
    words, _ = campaign(tmp_path, toy(), jobs=1, cores=3, memory="16GB")
    finish(own.start(*FARM, "run", *words, env=env), seconds=180)
    asked = own.call("squeue", "--noheader", "--states=all", "--format=%C %m %l %P %a")
    assert asked == "3 16G 30:00 debug mine\n"  # where the site names no account, the user's stands


@pytest.mark.parametrize("directives", [[], ["--mem-per-cpu=700M"]], ids=["no memory", "memory a core"])
def test_a_site_may_forbid_asking_for_memory(own, tmp_path, reference, directives):
    refusal = "grep -q -e --mem= <<<$script && echo 'sbatch: error: --mem is not allowed' >&2 && exit 1"
    own.stand_in("sbatch", f'script=$(cat); {refusal}; exec $REAL "$@" <<<$script')
    words, store = campaign(tmp_path, memory=None, extra_directives=directives)
    own.farm("submit", *words)
    own.wait_for_empty_queue(store)
    assert_same_store(store, reference)
    assert farm.verify(store).ok
