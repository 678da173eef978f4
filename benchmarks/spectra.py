"""The search and the spectral campaigns against the paper's method, and the calls that follow them.

The baseline draws a spectrum's noise with NumPy and fits it with two unbounded `curve_fit` calls, which is
the quickest way to use it. It is timed on 1,500 cells drawn from the paper's grid, and scaled. The search
and the paper's own fits are timed on cells of that grid in this process, with their lines and noise. Whole
runs of jobs/ziparo.toml, and of the same grid with the search and G395M, use two workers; their 100,000
controls count against them. `--long` adds a run of ten times the realizations. `fit_spectrum` is timed,
reading included, on each file of `FARM_REFERENCE_DATA`/spectra/known.
"""

import os
import sys
import tempfile
import tomllib
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from scipy.optimize import curve_fit

import farm
from benchmarks.harness import FARM, cpu_seconds, report, run_command
from farm.seeds import make_cells
from farm.settings import validate, with_overrides
from farm.spectra.job import BroadLineJob
from tests.spectra.real import index

JOB = Path(__file__).parents[1] / "jobs" / "ziparo.toml"
WORKERS = 2
SEARCH = {"preset": "none", "instrument.disperser": "G395M"}


def single(x, amplitude, centre, sigma):
    return amplitude * np.exp(-0.5 * ((x - centre) / sigma) ** 2)


def double(x, *values):
    return single(x, *values[:3]) + single(x, *values[3:])


def curve_fit_loop(lines, rng):
    x = np.arange(-250.0, 251.0)
    for (amplitude, sigma), (broad_amplitude, broad_sigma) in lines.transpose(2, 0, 1):
        flux = double(x, amplitude, 0, sigma, broad_amplitude, 0, broad_sigma) + rng.normal(size=x.size)
        peak = flux.max()
        for model, start in ((single, [peak, 0, sigma]), (double, [peak, 0, sigma, peak / 5, 0, 20])):
            with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
                np.sum((flux - model(x, *curve_fit(model, x, flux, start)[0])) ** 2)


def job_and_cells(count, changes=None):
    settings = with_overrides(tomllib.loads(JOB.read_text(encoding="utf-8")), changes)
    job, rng = BroadLineJob(validate(BroadLineJob.Settings, settings)), np.random.default_rng(0)
    cube = job.cubes()[0]
    return job, make_cells(cube, 1, [rng.integers(length, size=count) for length in cube.shape])


def baseline_seconds():
    """The time of the `curve_fit` loop for one spectrum."""
    job, cells = job_and_cells(1500)
    lines = job.spectrograph.lines(cells, job.compute(cells))
    return cpu_seconds(lambda: curve_fit_loop(lines, np.random.default_rng(0))) / len(cells)


def time_real_files(folder):
    times = {True: [], False: []}
    for row in index(folder):
        with suppress(farm.InputError):
            fit = partial(farm.fit_spectrum, row["path"], row["z"])
            times[fit().detected].append(1e3 * cpu_seconds(fit, repeats=2))
    report("fit_spectrum, median detection", np.median(times[True]), "ms")
    report("  slowest", max(times[True]), "ms")
    report("fit_spectrum, median non-detection", np.median(times[False]), "ms")
    report("  slowest", max(times[False]), "ms", ceiling=20)


def main():
    rng, baseline = np.random.default_rng(0), baseline_seconds()
    report("curve_fit loop", 1e3 * baseline, "ms a spectrum")
    for name, changes, floor in (("the search, G395M", SEARCH, 50), ("the preset ziparo", {}, 150)):
        job, cells = job_and_cells(20_000, changes)
        seconds = cpu_seconds(partial(job.compute, cells), repeats=3) / len(cells)
        report(name, 1e6 * seconds, "µs a spectrum")
        report("  per core", baseline / seconds, "× curve_fit", floor=floor)
    if data := os.environ.get("FARM_REFERENCE_DATA"):
        time_real_files(Path(data))

    with tempfile.TemporaryDirectory() as name:
        folder, runs = Path(name), {"the search": (SEARCH, None), "jobs/ziparo.toml": ({}, 150)}
        if "--long" in sys.argv:
            runs["ten times that"] = ({"realizations": 1000}, 150)
        for number, (name, (changes, floor)) in enumerate(runs.items()):
            store, spectra = folder / f"{number}.zarr", job_and_cells(1, changes)[0].cubes()[0].size
            options = [word for key, value in changes.items() for word in ("--set", f"{key}={value}")]
            run = run_command(*FARM, "run", JOB, "--out", store, "--workers", WORKERS, *options)
            report(f"farm run of {name}, {spectra:,} spectra", run.wall_seconds, "s")
            report(
                "  end to end", baseline * spectra / WORKERS / run.wall_seconds, "× curve_fit", floor=floor
            )
            report("  largest process", run.peak_mb, "MB", ceiling=600)

        selection = farm.SelectionFunction(store)
        points = rng.uniform([8, 6, 5, 6e-21], [12, 10, 5, 2.4e-20], (10**6, 4)).T
        report("SelectionFunction on 10⁶ points", cpu_seconds(lambda: selection(*points)), "s", ceiling=1)

        wave = np.linspace(3.8, 4.1, 500)
        flux = double(wave, 20, 3.9388, 0.001, 3, 3.9388, 0.01) + rng.normal(size=wave.size)
        np.savetxt(
            folder / "line.txt", np.c_[wave, flux, np.ones_like(wave)], header="wave[um] flux[uJy] error"
        )
        words = ("fit-spectrum", folder / "line.txt", "--z", 5, "--figure", folder / "line.png")
        report("farm fit-spectrum, with its figure", run_command(*FARM, *words).wall_seconds, "s", ceiling=5)


if __name__ == "__main__":
    main()
