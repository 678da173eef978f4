"""The whole `farm fit-host` command, start-up included, once its kernels are compiled.

Each figure is the best wall time of two runs. The scene is a 22 mag quasar on a 24 mag disc with a
neighbour and correlated noise, so that every step has work to do. The same scene is then cut, by its sky
position, from a 10,000² mosaic with SCI and ERR extensions (800 MB, sparse on disk); the baseline for
its peak memory is the run on the small file. The Python twin is timed warm, in CPU seconds.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from astropy.io import fits
from threadpoolctl import threadpool_limits

import farm
from benchmarks.harness import FARM, cpu_seconds, report, run_command
from tests.imaging.observations import airy_camera, observe

SIDE, MOSAIC_SIDE, CORNER = 195, 10_000, 7000


def header(shape, middle):
    cards = fits.ImageHDU(np.zeros((1, 1), dtype=np.float32)).header
    cards.update(NAXIS1=shape[1], NAXIS2=shape[0], BUNIT="nJy", CTYPE1="RA---TAN", CTYPE2="DEC--TAN")
    cards.update(CRVAL1=150.0, CRVAL2=2.0, CRPIX1=middle, CRPIX2=middle)
    cards.update(CD1_1=-0.031 / 3600, CD2_2=0.031 / 3600)
    return cards


def write_frame(path, planes, side, corner):
    """A frame of `side`² zeros with the scene at `corner`. Only the scene's rows are written."""
    fits.PrimaryHDU().writeto(path)
    with path.open("r+b") as file:
        for name, plane in planes.items():
            cards = header((side, side), corner + (SIDE + 1) / 2)
            cards["EXTNAME"] = name
            file.seek(0, 2)
            file.write(cards.tostring().encode())
            start = file.tell()
            for number, row in enumerate(plane.astype(">f4")):
                file.seek(start + 4 * ((corner + number) * side + corner))
                file.write(row.tobytes())
            file.truncate(start - (-4 * side**2 // 2880) * 2880)
    return path


def best_run(*words):
    return min((run_command(*FARM, "fit-host", *words) for _ in range(2)), key=lambda run: run.wall_seconds)


def main():
    camera, rng = airy_camera(), np.random.default_rng(1)
    light = camera.draw((SIDE, SIDE), (97.3, 96.8), 22, 24, axis_ratio=0.6, angle_deg=40)
    light += camera.draw((SIDE, SIDE), (140, 60), host_mag=24.5)
    image, error = observe(light, rng, blur_pixels=0.6)
    with tempfile.TemporaryDirectory() as name:
        folder, planes = Path(name), {"SCI": image, "ERR": error}
        fits.writeto(folder / "psf.fits", camera.psf, fits.Header({"OVERSAMP": 4}))
        psf = ["--psf", folder / "psf.fits"]
        stamp = write_frame(folder / "stamp.fits", planes, SIDE, 0)
        mosaic = write_frame(folder / "mosaic.fits", planes, MOSAIC_SIDE, CORNER)
        run_command(*FARM, "fit-host", stamp, *psf)  # compiles
        small, large = best_run(stamp, *psf), best_run(mosaic, *psf, "--radec", 150, 2)
        report("fit-host, 195² image", small.wall_seconds, "s", ceiling=5)
        report("fit-host, 10,000² mosaic", large.wall_seconds, "s", ceiling=5)
        report("peak memory, 195² image", small.peak_mb, "MB")
        report("peak memory, 10,000² mosaic", large.peak_mb, "MB", ceiling=small.peak_mb + 100)
        report(
            "fit-host, free index",
            best_run(stamp, *psf, "--sersic-index", "free").wall_seconds,
            "s",
            ceiling=5,
        )
        figures = ["--figure", folder / "fit.png", "--corner", folder / "corner.png"]
        report("fit-host with both figures", best_run(stamp, *psf, *figures).wall_seconds, "s")
    wide = observe(np.pad(light, (414, 415)), rng, blur_pixels=0.6)
    with threadpool_limits(1):
        for (pixels, sigma), size in (((image, error), None), (wide, 1024 * 0.031)):
            fit = partial(farm.fit_host, pixels, camera.psf, error=sigma, size=size, **camera.options)
            report(f"farm.fit_host, {len(pixels)}² stamp", cpu_seconds(fit, repeats=2), "CPU s")


if __name__ == "__main__":
    main()
