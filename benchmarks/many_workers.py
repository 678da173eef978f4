"""One driver with 64 real workers, whose cells sleep: its share of a core, and how busy it keeps them.

Blocks of 10 s are a large campaign's shortest. Blocks of 0.5 s make the traffic of twenty times the workers,
and the difference gives the cost of a block. The rest of the first run's cost is charged to the workers, as
if it grew with their number; in fact Dask spaces heartbeats out, to 200 a second.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

import farm
from benchmarks.harness import report

WORKERS = 64
DRIVER = f"""
import sys, farm
job = {{"kind": "benchmarks.trivial_job:Trivial", "seed": 1, "blocks": 10**5, "sleep": float(sys.argv[1])}}
farm.run(job, sys.argv[2], workers={WORKERS}, quiet=True)
"""


def steady_state(block_seconds, seconds):
    """The driver's share of a core and its blocks a second, once every worker has finished a block."""
    with tempfile.TemporaryDirectory() as store:
        words = [sys.executable, "-c", DRIVER, str(block_seconds), store]
        with psutil.Popen(words, stderr=subprocess.DEVNULL) as driver:
            try:
                while not warm(store):
                    time.sleep(0.5)
                before = sample(driver, store)
                time.sleep(seconds)
                wall, cpu, blocks = (
                    now - then for now, then in zip(sample(driver, store), before, strict=True)
                )
            finally:
                driver.terminate()
    return cpu / wall, blocks / wall


def warm(store):
    with suppress(farm.InputError):
        state = farm.status(store)
        return state.workers == WORKERS and state.done >= WORKERS
    return False


def sample(driver, store):
    return time.monotonic(), sum(driver.cpu_times()[:2]), farm.status(store).done


def main():
    measured = {10.0: steady_state(10.0, 30), 0.5: steady_state(0.5, 12)}
    for seconds, (share, rate) in measured.items():
        report(f"blocks of {seconds:g} s: the driver's share of a core", 100 * share, "%")
        report(f"blocks of {seconds:g} s: the workers' time in cells", 100 * rate * seconds / WORKERS, "%")
    (slow_share, slow_rate), (quick_share, quick_rate) = measured.values()
    block_cost = (quick_share - slow_share) / (quick_rate - slow_rate)
    report("the driver's CPU time for a block", 1000 * block_cost, "ms")
    report("workers that one driver keeps busy with blocks of 10 s", WORKERS / slow_share)


if __name__ == "__main__":
    main()
