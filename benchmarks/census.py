"""A whole `farm run` of a census on two workers, against the `curve_fit` loop of `benchmarks.spectra`.

`python -m benchmarks.census [GALAXIES...]` times G395M mock surveys of those sizes, with default settings.
Only lines that were really planted count. The controls, and measuring the files, count against it.
"""

import sys
import tempfile
from pathlib import Path

import xarray as xr

import farm
from benchmarks.harness import FARM, report, run_command
from benchmarks.spectra import WORKERS, baseline_seconds


def main():
    baseline = baseline_seconds()
    report("curve_fit loop", 1e3 * baseline, "ms a spectrum")
    for galaxies in map(int, sys.argv[1:] or [1500]):
        with tempfile.TemporaryDirectory() as name:
            survey, store = (
                farm.mock_survey(Path(name) / "mock", galaxies=galaxies, norm=6.5),
                Path(name) / "s",
            )
            run = run_command(*FARM, "run", survey.job, "--out", store, "--workers", WORKERS)
            planted = int(xr.open_zarr(store, group="completeness").n_planted.sum(dtype=int))
            report(f"farm run of {galaxies:,} spectra", run.wall_seconds, "s", ceiling=max(60, galaxies / 5))
            report("  lines planted in each", planted / galaxies)
            report("  end to end", baseline * planted / WORKERS / run.wall_seconds, "× curve_fit", floor=40)
            report("  largest process", run.peak_mb, "MB", ceiling=600)
            report("  farm report", run_command(*FARM, "report", store).wall_seconds, "s")


if __name__ == "__main__":
    main()
