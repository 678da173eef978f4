"""Timing and reporting that all benchmarks share. Run one with `python -m benchmarks.NAME`."""

import os
import subprocess
import sys
import tempfile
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


def run_command(*words, env=None):
    """Run a command to its end, which must be a success."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, words)), stdout=out, stderr=errors, env=env)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{words} failed:\n{errors.read()}")
        return Usage(wall, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), out.read())


def report(name, value, unit="", floor=None, ceiling=None):
    """Print one figure, with the bound that it has to keep."""
    verdict = ""
    if floor is not None:
        verdict = f"  ({'meets' if value >= floor else 'MISSES'} the floor of {floor:g})"
    if ceiling is not None:
        verdict = f"  ({'meets' if value <= ceiling else 'MISSES'} the ceiling of {ceiling:g})"
    print(f"{name}: {value:.4g} {unit}{verdict}", flush=True)
