"""The host fit with real stars as its PSF, with several bands, and with stars found in a large mosaic.

One fit is a star with a disc 2 mag fainter, fitted with the other stars of its field: the search, the noise,
the PSF's error and 400 effective samples. The stars are combined beforehand. The baseline is that of
`benchmarks.hosts`. The real stars need FARM_REFERENCE_DATA. The mosaic is 400 MB, in the temporary folder.
"""

import os
import resource
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from astropy.io import fits
from threadpoolctl import threadpool_limits

import farm
from benchmarks.harness import FARM, cpu_seconds, report, run_command
from benchmarks.hosts import plain_chain_seconds
from farm.imaging.observed.band import Band, load_band
from farm.imaging.observed.measure import measure
from farm.imaging.settings import HostFitSettings
from tests.imaging.observations import SKY_NJY, airy_camera, observe
from validation.host_bands import mock_bands
from validation.host_planting import disc_on, real_sets

MOSAIC_SIDE, CUT = 10_000, 81


def real_stars(data):
    baseline, settings, rng = plain_chain_seconds(), HostFitSettings(), np.random.default_rng(0)
    for stars in real_sets(data):
        times = []
        for place, star in enumerate(stars.stars):
            image = star + disc_on(star, stars.pixel_scale, 2, rng)[0]
            band = Band(
                image=image, psf=stars.others(place), zeropoint=stars.zeropoint, pixel_scale=stars.pixel_scale
            )
            fit = partial(measure, load_band(band, settings).observation, settings, rng)
            times.append(cpu_seconds(fit, repeats=1 if times else 2))
        report(f"{stars.name}, mean of {len(times)} fits", 1e3 * np.mean(times), "ms")
        report("  faster than the paper's chain", baseline / np.mean(times), "×", floor=1500)
        report("  the slowest", 1e3 * max(times), "ms")


def faint_star():
    camera, rng = airy_camera(), np.random.default_rng(0)
    image, error = observe(camera.draw((145, 145), (72.2, 71.9), 20, 23.5, 0.2), rng)
    for mag in (21, 22):
        star, _ = observe(camera.draw((101, 101), (50.3, 49.8), mag), rng)
        fit = partial(farm.fit_host, image, star, error=error, zeropoint=31.4, pixel_scale=0.031)
        report(f"A PSF star {mag - 20} mag fainter than the quasar", cpu_seconds(fit), "CPU s")


def several_bands():
    scenes = [mock_bands(np.random.default_rng(seed))[0] for seed in range(5)]
    joint = cpu_seconds(lambda: [farm.fit_host(bands) for bands in scenes])
    alone = cpu_seconds(lambda: [farm.fit_host(**band) for bands in scenes for band in bands])
    report("Two bands at once, against one after the other", joint / alone, "×", ceiling=1.5)


def mosaic():
    camera, rng = airy_camera(size=320), np.random.default_rng(1)
    image = np.tile(SKY_NJY * rng.standard_normal((MOSAIC_SIDE // 10, MOSAIC_SIDE), np.float32), (10, 1))
    for number, (x, y) in enumerate(rng.integers(200, MOSAIC_SIDE - 200, (11, 2))):
        magnitudes = (21, 23) if number == 10 else (rng.uniform(19, 22),)
        light = camera.draw((CUT, CUT), CUT // 2 + rng.uniform(-0.5, 0.5, 2), *magnitudes)
        image[y : y + CUT, x : x + CUT] = observe(light, rng)[0]
    with tempfile.TemporaryDirectory() as folder:
        fits.writeto(
            path := Path(folder) / "mosaic.fits", image, fits.Header({"BUNIT": "nJy", "PIXSCALE": 0.031})
        )
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        run = run_command(*FARM, "fit-host", path, "--xy", x + CUT // 2 + 1, y + CUT // 2 + 1)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    report(
        f"fit-host on a 10,000² mosaic, with {run.output.count('the star at')} stars found",
        seconds,
        "CPU s",
        ceiling=10,
    )
    report("  peak memory", run.peak_mb, "MB", ceiling=600)


def main():
    with threadpool_limits(1):
        if folder := os.environ.get("FARM_REFERENCE_DATA"):
            real_stars(Path(folder))
        faint_star()
        several_bands()
    mosaic()


if __name__ == "__main__":
    main()
