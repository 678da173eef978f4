"""GALFIT's five Sérsic images, and exact pixel integrals of the same profiles, fitted with the index fixed.

Needs the test images of psfMC in `$FARM_REFERENCE_DATA/images/galfit_sersic`.
"""

import os
from pathlib import Path

import numpy as np
from astropy.io import fits

from farm.imaging.fit import fit_scene
from farm.imaging.scene import FitOptions, SampledPsf, Scene
from tests.imaging.brute_force import sersic_pixels
from validation.harness import arguments, write_table

INDICES = (0.5, 1.0, 3.1, 4.0, 6.5)
MAG, ZEROPOINT, R_EFF, AXIS_RATIO, ANGLE, CENTRE = 21.72, 26.2303, 6.3, 0.82, 25.35, 63.5
SCALE = 0.031
SIGNAL_TO_NOISE = 1000


def errors(image, index):
    """The fit's errors in magnitude, and in percent of the size, with every pixel weighted alike."""
    variance = np.full(image.shape, np.sum(image**2) / SIGNAL_TO_NOISE**2)
    # The images have no PSF, so the pixel is all that blurs them. An even factor rings least.
    scene = Scene(image, variance, SampledPsf(np.ones((1, 1)), 12), SCALE, ZEROPOINT)
    best = fit_scene(
        scene, FitOptions(quasar=False, sersic_index=index, min_ess=10), np.random.default_rng(0)
    ).best
    return best["host_mag"] - MAG, 100 * (best["r_eff_arcsec"] / SCALE / R_EFF - 1)


def compare(reference_data, index):
    galfit = fits.getdata(reference_data / f"images/galfit_sersic/gfsim_n{index}.fits.gz").astype(float)
    exact = sersic_pixels(galfit.shape, CENTRE, CENTRE, R_EFF, AXIS_RATIO, ANGLE, index) * 10 ** (
        0.4 * (ZEROPOINT - MAG)
    )
    # The cusp lies at the corner that these four pixels share.
    centre, mended = np.s_[63:65, 63:65], galfit.copy()
    mended[centre] = exact[centre]
    row = {"index": index, "GALFIT's centre, %": 100 * (galfit[centre].sum() / exact[centre].sum() - 1)}
    for name, image in (("GALFIT", galfit), ("mended", mended), ("exact", exact)):
        row[f"{name}: Δmag"], row[f"{name}: Δsize, %"] = errors(image, index)
    return {name: round(float(value), 4 if "mag" in name else 2) + 0.0 for name, value in row.items()}


if __name__ == "__main__":
    out = arguments(__doc__).out
    write_table(
        out / "host_galfit.md", [compare(Path(os.environ["FARM_REFERENCE_DATA"]), index) for index in INDICES]
    )
