"""From mosaics to masses: `farm run` and `farm fit-sed` on two workers, start-up included.

Each of three mosaics of 10,000² pixels, 1.2 GB in the temporary folder, has a quasar and ten stars. Ten rows
name that quasar, and each is read, searched for stars and fitted afresh, with default settings. A number on
the command line runs only so many rows.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import FARM, report, run_command
from tests.host_bias.mosaics import source, write_mosaic

SIDE, PIXEL_ARCSEC, QUASARS, STARS = 10_000, 0.03, 10, 10
#: The PSF's FWHM in pixels, and the host's contrast in mag.
BANDS = {"F150W": (2.2, 2.5), "F277W": (3.2, 2.0), "F444W": (4.8, 1.5)}


def write_job(folder, quasars, bands=BANDS):
    rng, rows = np.random.default_rng(1), ["name,z,image,x,y"]
    places = [(500 + 850 * place, int(rng.integers(500, SIDE - 500))) for place in range(1 + STARS)]
    for band in bands:
        fwhm, contrast = BANDS[band]
        mags = [(20.5, 20.5 + contrast)] + [(mag, None) for mag in rng.uniform(19, 21, STARS)]
        light = [source(rng, *pair, r_eff_pixels=7, fwhm_pixels=fwhm, side=151) for pair in mags]
        write_mosaic(
            folder / f"{band}.fits", SIDE, dict(zip(places, light, strict=True)), rng, PIXEL_ARCSEC, band
        )
        rows += [f"Q{place},6,{band}.fits,{places[0][0]},{places[0][1]}" for place in range(quasars)]
    (folder / "quasars.csv").write_text("\n".join(rows))
    (folder / "job.toml").write_text('kind = "host-bias"\nseed = 1\ntargets = "quasars.csv"\n')
    return folder / "job.toml"


def main():
    quasars = int(sys.argv[1]) if len(sys.argv) > 1 else QUASARS
    with tempfile.TemporaryDirectory() as name:
        job, store = write_job(Path(name), quasars), Path(name) / "hosts.zarr"
        steps = [
            run_command(*FARM, "run", job, "--out", store, "--workers", 2),
            run_command(*FARM, "fit-sed", store),
        ]
    print(*(step.output for step in steps), sep="\n")
    minutes = sum(step.wall_seconds for step in steps) / 60
    report(f"{quasars} quasars in three bands", minutes, "min", ceiling=15 * quasars / QUASARS)
    report("Largest process", max(step.peak_mb for step in steps), "MB", ceiling=600)


if __name__ == "__main__":
    main()
