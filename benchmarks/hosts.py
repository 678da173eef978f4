"""Core time of one host fit within a `berger` campaign, against the paper's chain on a plain likelihood.

Ours is `HostBiasJob.compute` on galaxies of one target, divided by two fits a galaxy. It includes the
mocks, the photometry, the search for the mode and at least 400 effective samples. The galaxies span the
campaign's whole range of magnitudes. Building the PSF, once a campaign, and compiling are not counted.

The baseline is 256,000 evaluations (128 walkers × 2000 steps) of a NumPy Sérsic profile and a point source
on 145² pixels, convolved with a 65² PSF by `scipy.signal.fftconvolve`. It is timed on 1,000 of
them and scaled, and emcee's own time is left out.
"""

import numpy as np
from scipy import signal, special

from benchmarks.harness import cpu_seconds, report
from farm.imaging.job import HostBiasJob
from farm.imaging.mocks.observatory import prepare_target
from farm.imaging.scene import UNCONVERGED, has_flag
from farm.seeds import make_cells
from farm.settings import validate

GALAXIES = 32
SIDE, PSF_SIDE, PAPER_EVALUATIONS, TIMED_EVALUATIONS = 145, 65, 256_000, 1000
J2236 = {"name": "J2236+0032", "z": 6.4, "exposure_s": 3100}
F356W = J2236 | {"filter": "F356W", "quasar_mag": 21.95, "host_mag": 23.12, "host_mag_err": 0.2}
F150W = J2236 | {"filter": "F150W", "quasar_mag": 22.73, "host_mag": 25.12, "host_mag_err": 0.29}
FAINT = F356W | {
    "name": "J1120+0641",
    "z": 7.085,
    "exposure_s": 1578,
    "quasar_mag": 19.632,
    "host_mag": 25.72,
}


def plain_chain_seconds():
    rng = np.random.default_rng(0)
    (image, weights), psf = rng.random((2, SIDE, SIDE)), rng.random((PSF_SIDE, PSF_SIDE))
    rows, columns = np.indices(image.shape)

    def log_likelihood(x, y, r_eff, axis_ratio, angle, brightness, quasar, index=1.0):
        along = (columns - x) * np.cos(angle) + (rows - y) * np.sin(angle)
        across = (rows - y) * np.cos(angle) - (columns - x) * np.sin(angle)
        radius = np.sqrt(along**2 + (across / axis_ratio) ** 2) / r_eff
        model = brightness * np.exp(-special.gammaincinv(2 * index, 0.5) * (radius ** (1 / index) - 1))
        model[SIDE // 2, SIDE // 2] += quasar
        return -np.sum(weights * (image - signal.fftconvolve(model, psf, mode="same")) ** 2) / 2

    # Once a large block has been freed, glibc keeps its heap. Page faults would otherwise slow the baseline.
    np.ones(2**21).sum()
    walkers = rng.normal([72, 72, 5, 0.6, 1, 1, 100], 0.05, (TIMED_EVALUATIONS, 7))
    seconds = cpu_seconds(lambda: [log_likelihood(*walker) for walker in walkers], repeats=2)
    return seconds * PAPER_EVALUATIONS / TIMED_EVALUATIONS


def fit_seconds(name, target, prepared, **settings):
    settings = {"preset": "berger", **settings}
    settings = validate(
        HostBiasJob.Settings,
        {"kind": "host-bias", "seed": 1, "galaxies": GALAXIES, "targets": [target], **settings},
    )
    prepare_target(settings, settings.targets[0], prepared)
    job = HostBiasJob(settings, prepared)
    cells = make_cells(job.cubes()[0], 1, [np.zeros(GALAXIES, int), np.arange(GALAXIES)])
    job.compute(cells[:1])
    values = {}
    seconds = cpu_seconds(lambda: values.update(job.compute(cells))) / (2 * GALAXIES)
    unconverged = np.count_nonzero(has_flag(np.r_[values["flags"], values["flags_truth"]], UNCONVERGED))
    report(f"{name}, one fit ({unconverged} of {2 * GALAXIES} unconverged)", 1e3 * seconds, "ms")
    return seconds


def main():
    baseline, prepared = plain_chain_seconds(), {}
    report("The paper's chain on the plain likelihood", baseline, "s")
    standard = fit_seconds("J2236+0032 F356W", F356W, prepared)
    report("  faster than that chain", baseline / standard, "×", floor=3500)
    faint = fit_seconds("J1120+0641 F356W (faint hosts, a bright quasar)", FAINT, prepared)
    report("  faster than that chain", baseline / faint, "×", floor=3500)
    free = fit_seconds("J2236+0032 F356W with a free index", F356W, prepared, sersic_index="free")
    report("  against the fixed index", free / standard, "×", ceiling=3)
    short_wave = fit_seconds("J2236+0032 F150W", F150W, prepared)
    report("  against F356W", short_wave / standard, "×", ceiling=3)
    default = fit_seconds("J2236+0032 F356W by the defaults", F356W, prepared, preset=None)
    report("  faster than that chain", baseline / default, "×")


if __name__ == "__main__":
    main()
