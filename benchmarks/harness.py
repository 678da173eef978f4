"""Timing and reporting that all benchmarks share. Run one with `python -m benchmarks.NAME`."""

import subprocess
import sys
import time
from dataclasses import dataclass

FARM = [sys.executable, "-P", "-m", "farm"]


def cpu_seconds(work, repeats=1):
    """The least CPU time that `work()` takes in this process."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    peak_mb: float  # of the largest process, workers included
    output: str


# A child's peak memory starts at that of its parent, so the parent has to be a small process.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss}", file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def run_command(*words, env=None):
    """Run a command to its end, which must be a success."""
    command = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, words)]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{words} failed:\n{done.stderr}")
    wall, peak = map(float, done.stderr.split()[-2:])
    return Usage(wall, peak / (2**20 if sys.platform == "darwin" else 2**10), done.stdout)


def report(name, value, unit="", floor=None, ceiling=None):
    """Print one figure, with the bound that it has to keep."""
    verdict = ""
    if floor is not None:
        verdict = f"  ({'meets' if value >= floor else 'MISSES'} the floor of {floor:g})"
    if ceiling is not None:
        verdict = f"  ({'meets' if value <= ceiling else 'MISSES'} the ceiling of {ceiling:g})"
    print(f"{name}: {value:.4g} {unit}{verdict}", flush=True)
