"""The real spectra of the reference data, and their own noise to plant lines in."""

import csv
import math
from contextlib import suppress

import numpy as np
from scipy.special import ndtr

from farm import InputError, fit_spectrum
from farm.inputs.spectrum import read_spectrum
from farm.spectra import lines

C, HALPHA = 299_792.458, 6564.61
KNOWN = [*lines.PERMITTED_ANGSTROM, *lines.OTHER_ANGSTROM, *(w for m in lines.MULTIPLETS.values() for w in m)]


def index(folder):
    """The rows of known/index.csv, with each file's path."""
    text = (folder / "spectra/known/index.csv").read_text(encoding="utf-8")
    rows = csv.DictReader(text.splitlines())
    return [row | {"path": folder / "spectra/known" / row["file"], "z": float(row["z"])} for row in rows]


def planted_narrow_lines(row, rng, count):
    """Fits of narrow Hα put at up to `count` line-free wavelengths of a file, which is all noise to them."""
    data = read_spectrum(row["path"], row["z"])
    wave, valid = data.wave_angstrom, np.isfinite(data.flux)
    clear = np.abs(np.log(wave[:, None] / (1 + row["z"]) / KNOWN)).min(axis=1) * C > 8000
    places = np.flatnonzero(clear & valid & (wave > 1.02 * HALPHA))
    edges = np.concatenate([wave[:1], (wave[1:] + wave[:-1]) / 2, wave[-1:]])
    table = {"wave [Angstrom]": wave, "error": data.error, "R": data.resolving_power}
    options = {"flux_unit": "flam", "disperser": data.disperser}
    for at in rng.choice(places, min(count, len(places)), replace=False):
        step = edges[at + 1] - edges[at]
        sigma = math.hypot(rng.uniform(0.7, 1) * step, wave[at] * rng.uniform(30, 120) / C)
        shape = np.diff(ndtr((edges - wave[at] - rng.uniform(-0.5, 0.5) * step) / sigma))
        flux = data.flux + 10 ** rng.uniform(0.7, 2) * data.error[at] * shape / shape.max()
        with suppress(InputError):  # too near a gap or an end
            yield fit_spectrum(table | {"flux": flux}, wave[at] / HALPHA - 1, **options)
