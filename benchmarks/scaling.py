"""Two workers against one: whole `farm run` commands of jobs/ziparo.toml at twenty times its realizations."""

import tempfile

from benchmarks.harness import FARM, report, run_command
from benchmarks.spectra import JOB


def main():
    seconds = {}
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as store:
            options = ("--out", store, "--workers", workers, "--set", "realizations=2000")
            seconds[workers] = run_command(*FARM, "run", JOB, *options).wall_seconds
        report(f"10,000,000 spectra, workers = {workers}", seconds[workers], "s")
    report("two workers against one", seconds[1] / seconds[2], "×", floor=1.8)


if __name__ == "__main__":
    main()
