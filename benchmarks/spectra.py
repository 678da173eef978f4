"""The spectral campaign against the paper's method, and the commands and calls that follow it.

The baseline draws a spectrum's noise with NumPy and fits it with two unbounded `curve_fit` calls, which is
the quickest way to use it. It is timed on 1,500 cells drawn from the paper's grid, and scaled. Ours is timed
on 100,000 such cells in this process, then as a whole `farm run` of jobs/ziparo.toml on two workers, whose
100,000 controls count against it, and again at ten times the realizations.
"""

import tempfile
import tomllib
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy.optimize import curve_fit

import farm
from benchmarks.harness import FARM, cpu_seconds, report, run_command
from farm.seeds import make_cells
from farm.settings import validate
from farm.spectra.job import BroadLineJob

JOB = Path(__file__).parents[1] / "jobs" / "ziparo.toml"
WORKERS = 2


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


def main():
    rng = np.random.default_rng(0)
    job = BroadLineJob(validate(BroadLineJob.Settings, tomllib.loads(JOB.read_text(encoding="utf-8"))))
    cube = job.cubes()[0]
    cells = make_cells(cube, 1, [rng.integers(length, size=100_000) for length in cube.shape])
    sample = cells[:1500]
    lines = job.spectrograph.lines(sample, job.compute(sample))
    baseline = cpu_seconds(lambda: curve_fit_loop(lines, rng)) / len(sample)
    ours = cpu_seconds(lambda: job.compute(cells), repeats=3) / len(cells)
    report("curve_fit loop", 1e3 * baseline, "ms a spectrum")
    report("kernel, with its noise", 1e6 * ours, "µs a spectrum")
    report("per core", baseline / ours, "× curve_fit", floor=150)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for scale in (1, 10):
            store, spectra = folder / f"{scale}.zarr", scale * cube.size
            options = ("--workers", WORKERS, "--set", f"realizations={scale * job.settings.realizations}")
            run = run_command(*FARM, "run", JOB, "--out", store, *options)
            report(f"farm run of {spectra:,}", run.wall_seconds, "s")
            report("  end to end", baseline * spectra / WORKERS / run.wall_seconds, "× curve_fit", floor=60)
            report("  largest process", run.peak_mb, "MB", ceiling=600)
            report("  farm reduce", run_command(*FARM, "reduce", store).wall_seconds, "s")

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
