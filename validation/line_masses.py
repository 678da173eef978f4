"""Broad-line masses against their truth on mocks, and against those of Taylor et al. (2025) on real files."""

import os
from pathlib import Path

import numpy as np

from farm import InputError, fit_spectrum
from tests.spectra.observed import star_forming
from tests.spectra.real import index
from validation.harness import arguments, write_table

KINDS = ("Gaussian", "Gaussian, absorbed", "exponential", "exponential, absorbed")


def galaxy_of(kind, rng):
    """A broad line of S/N 30–150 and FWHM 1,500–4,000 km/s in G395M."""
    galaxy = star_forming(rng, flux=10 ** rng.uniform(3.6, 4.4), sharpness=1.33, exponential="exp" in kind)
    if "absorbed" in kind:
        galaxy.absorber = (rng.uniform(0.5, 2), rng.uniform(-500, -150), rng.uniform(80, 180))
    return galaxy.with_snr(10 ** rng.uniform(1.48, 2.18), rng.uniform(1500, 4000), rng.normal(0, 50))


def coverage(kind, count):
    """How often the 68% interval holds the true mass, the median error, and how often the shape is right."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(count):
        galaxy = galaxy_of(kind, rng)
        fit = galaxy.fit(galaxy.observed(rng))
        low, middle, high = np.subtract(fit.log_mbh or [np.nan] * 3, galaxy.log_mbh)
        shape = fit.profile == kind.split(",")[0].lower() and bool(fit.absorption) == ("absorbed" in kind)
        rows.append((low < 0 < high, middle, (high - low) / 2, shape))
    covered, error, stated, shape = np.transpose(rows)
    return {
        "line": kind,
        "covered": covered.mean(),
        "median error": np.nanmedian(error),
        "median stated error": np.nanmedian(stated),
        "shape found": shape.mean(),
    }


def real_rows(folder):
    """Each known file's verdict, and its mass by Taylor et al.'s calibration with both profiles."""
    for row in index(folder):
        shown = {"file": row["file"], "expected": row["expected"]}
        try:
            best = fit_spectrum(row["path"], row["z"], calibration="reines13")
        except InputError:
            yield shown | {"verdict": "refused"}
            continue
        shown |= {"verdict": best.verdict, "reduced chi2": best.chi2 / best.channels}
        if best.log_mbh:
            single = fit_spectrum(row["path"], row["z"], calibration="reines13", profile="gaussian")
            shown |= {"profile": best.profile, "best": best.log_mbh[1], "gaussian": single.log_mbh[1]}
            if row["published_log_mbh"]:
                shown["less published"] = single.log_mbh[1] - float(row["published_log_mbh"])
        yield shown


if __name__ == "__main__":
    out = arguments(__doc__).out
    write_table(out / "mass_coverage.md", [coverage(kind, 400) for kind in KINDS])
    if folder := os.environ.get("FARM_REFERENCE_DATA"):
        write_table(out / "real_spectra.md", list(real_rows(Path(folder))))
