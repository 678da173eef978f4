"""How many blocks a second one driver serves, and its memory, at 10³ and 10⁵ blocks.

Each block is one cell of a trivial job, written durably like any other, by two workers. On a
cluster the driver has a core to itself, so its capacity is blocks for each second of its own CPU
time (scheduler and client together, start-up subtracted). The rate on the clock, with the workers
on the same cores and disk, is given too.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import FARM, report, run_command

DRIVER = """
import json, resource, sys, time, farm
job = {"kind": "benchmarks.trivial_job:Trivial", "seed": 1, "blocks": int(sys.argv[1])}
farm.run(job, sys.argv[2], workers=2)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(json.dumps([time.process_time(), peak]))
"""


def drive(blocks, store):
    usage = run_command(sys.executable, "-c", DRIVER, blocks, store)
    return usage.wall_seconds, *json.loads(usage.output)


def main(large=100_000, small=1000):
    with tempfile.TemporaryDirectory() as folder:
        few, many = drive(small, Path(folder) / "few"), drive(large, Path(folder) / "many")
        capacity = (large - small) / (many[1] - few[1])
        report("blocks for each second of the driver's CPU", capacity)
        report("blocks a second on the clock", (large - small) / (many[0] - few[0]))
        report(f"driver's memory at {small:,} blocks", few[2], "MB")
        report(f"driver's memory at {large:,} blocks", many[2], "MB", ceiling=round(1.2 * few[2]))
        status = run_command(*FARM, "status", Path(folder) / "many")
        report(f"farm status at {large:,} blocks", status.wall_seconds, "s", ceiling=2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
