"""A census's completeness against `fit-spectrum` on other files and in real noise, and beside Taylor's.

The real files are those of `FARM_REFERENCE_DATA`/spectra/known, and are left out if that is not set.
"""

import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from astropy.table import Table
from scipy.special import ndtr

import farm
from farm.inputs.spectrum import read_spectrum
from tests.census.surveys import group, run, write_parent
from tests.census.universe import line_flux
from tests.spectra.observed import FWHM, HALPHA, C, star_forming
from tests.spectra.real import KNOWN, index
from validation.harness import arguments, write_table

GRID = {"log_luminosity": {"start": 41, "stop": 44, "num": 16}, "fwhm_kms": [1250, 2200, 5000]}
REALIZATIONS, TRIALS = 32, 16
#: The share of broad lines that Taylor et al. (2025) detect, by log M_BH.
TAYLOR = {6.25: 0.18, 6.75: 0.29, 7.25: 0.53, 7.75: 0.87, 8.25: 1.0}


def varied(rng, profile):
    """A galaxy, and its noise's scale and correlation."""
    outflow = (rng.uniform(0.1, 0.5) * (rng.random() < 0.3), rng.uniform(-300, 0), rng.uniform(400, 1300))
    disperser = str(rng.choice(["G395M", "G395H"], p=[0.8, 0.2]))
    given = {"z": rng.uniform(3.6, 6.7), "flux": 10 ** rng.uniform(3.4, 4.7), "disperser": disperser}
    galaxy = star_forming(rng, outflow=outflow, exponential=profile == "exponential", **given)
    return galaxy, (10 ** rng.uniform(-0.2, 0.2), rng.uniform(0, 0.25))


def against_files(folder, count, profile="gaussian"):
    """Each galaxy's p_detect at a grid point on the rise, and the share of `TRIALS` files that are found.

    A second census chooses the point, so that the choice does not favour the first one's lucky draws.
    """
    rng = np.random.default_rng(0)
    galaxies = [varied(rng, profile) for _ in range(count)]
    for number, (galaxy, noise) in enumerate(galaxies):
        galaxy.table(galaxy.observed(rng, *noise)).write(folder / f"{number}.fits", overwrite=True)
    write_parent(
        folder, [{"file": f"{number}.fits", "z": each.z} for number, (each, _) in enumerate(galaxies)]
    )
    ours, guide = (
        group(
            run(folder, f"{profile}{seed}.zarr", grid=GRID, profile=profile, seed=seed, realizations=n).store,
            "completeness",
        )
        for seed, n in ((1, REALIZATIONS), (2, 4))
    )
    pairs = []
    for number, (galaxy, noise) in enumerate(galaxies):
        column = {"spectrum": number, "fwhm_kms": number % 3}
        node = column | {"log_luminosity": int(abs(guide.p_detect[column].values - 0.5).argmin())}
        if abs(guide.p_detect[node] - 0.5) == 0.5:
            node["log_luminosity"] = int(guide.p_detect[column].values.argmax())
        p_detect = ours.p_detect[node]
        line = (1e20 * line_flux(float(p_detect.log_luminosity), galaxy.z), 0, float(p_detect.fwhm_kms))
        active = replace(galaxy, broad=line)
        found = [active.fit(active.observed(rng, *noise), profile="gaussian").detected for _ in range(TRIALS)]
        pairs.append((float(p_detect), np.mean(found)))
    expected, shares = np.transpose(pairs)
    both = (REALIZATIONS * expected + TRIALS * shares) / (REALIZATIONS + TRIALS)
    variance = np.mean(both * (1 - both)) * (1 / REALIZATIONS + 1 / TRIALS)
    return _pooled(expected, shares) | {
        "rms over sampling error": float(np.sqrt(np.mean((expected - shares) ** 2) / variance))
    }


def against_real_noise(folder, reference, per_file=10):
    """A census of narrow lines put at line-free wavelengths of real files, to which broad ones are added."""
    rng, rows, patches = np.random.default_rng(0), [], []
    for row in index(reference):
        data = read_spectrum(row["path"], row["z"])
        wave = data.wave_angstrom
        clear = np.abs(np.log(wave[:, None] / (1 + row["z"]) / KNOWN)).min(axis=1) * C > 10_000
        places = np.flatnonzero(clear & np.isfinite(data.flux) & (wave > 1.02 * HALPHA))
        for at in rng.choice(places, min(per_file, len(places)), replace=False):
            table = Table(
                {"wave": wave, "flux": data.flux, "error": data.error, "R": data.resolving_power},
                units={"wave": "Angstrom", **dict.fromkeys(("flux", "error"), "erg / (s cm2 Angstrom)")},
                meta={"GRATING": data.disperser or ""},
            )
            step_kms = C * np.gradient(wave)[at] / wave[at]
            narrow = _line(wave, wave[at], math.hypot(0.8 * step_kms, rng.uniform(30, 120)))
            table["flux"] += 10 ** rng.uniform(0.7, 1.7) * data.error[at] * narrow / narrow.max()
            table.write(folder / f"{len(rows)}.fits", overwrite=True)
            rows.append({"file": f"{len(rows)}.fits", "z": wave[at] / HALPHA - 1})
            patches.append(table)
    write_parent(folder, rows)
    grid = GRID | {"log_luminosity": {"start": 38, "stop": 44, "num": 31}}
    ours = group(run(folder, "real.zarr", grid=grid, realizations=8).store, "completeness").p_detect
    pairs = []
    for number, (row, table) in enumerate(zip(rows, patches, strict=True)):
        curve = ours[number, :, number % 3]
        if not curve.max() > 0.5:  # in a gap, or too narrow for the prism
            continue
        sigma_kms = math.hypot(curve.fwhm_kms, C / farm.fit_spectrum(table, row["z"]).resolving_power) / FWHM
        shape = _line(table["wave"].value, HALPHA * (1 + row["z"]), sigma_kms)
        rise = int((curve.values > 0.5).argmax())
        points, found = curve[max(rise - 2, 0) : rise + 2], []
        for log_luminosity in points.log_luminosity.values:
            active = table.copy()
            active["flux"] += line_flux(log_luminosity, row["z"]) * shape
            found.append(farm.fit_spectrum(active, row["z"], profile="gaussian").detected)
        pairs.append((float(points.mean()), np.mean(found)))
    return _pooled(*np.transpose(pairs))


def _line(wave, centre, sigma_kms):
    """A Gaussian of unit area in km/s, averaged over each channel."""
    padded = np.pad(wave, 1, "reflect", reflect_type="odd")
    edges_kms = C * ((padded[1:] + padded[:-1]) / 2 / centre - 1)
    return np.diff(ndtr(edges_kms / sigma_kms)) / np.diff(edges_kms)


def _pooled(expected, shares):
    error = np.std(expected - shares) / math.sqrt(len(shares))
    return {"spectra": len(shares), "census": expected.mean(), "fit-spectrum": shares.mean(), "error": error}


def beside_taylor(folder, reference):
    """The completeness of the RUBIES G395M spectra at Taylor et al.'s redshifts, by their rule and ours."""
    job = {"kind": "line-census", "seed": 1, "spectra": str(reference / "spectra/known/index.csv")}
    store = farm.run(job, folder / "known.zarr", workers=0, quiet=True).store
    redshifts = group(store, "catalogue").z
    rows = [{"rule": "Taylor et al.", "log Eddington ratio": "", **TAYLOR}]
    for preset, mean in (("taylor", -1.0), ("taylor", 0.0), ("none", -1.0)):
        farm.reduce(store, {"preset": preset})
        survey = farm.Completeness(store)
        names = [
            name
            for name in survey.names
            if "rubies" in name and "g395m" in name and redshifts.loc[name] < 6.8
        ]
        shares = survey.against_mass(list(TAYLOR), names, log_eddington_mean=mean, calibration="reines13")
        rows.append(
            {
                "rule": f"{preset}, {len(names)} spectra",
                "log Eddington ratio": mean,
                **dict(zip(TAYLOR, shares.round(2), strict=True)),
            }
        )
    return [{str(key): value for key, value in row.items()} for row in rows]


def main():
    out = arguments(__doc__).out
    folders = {name: out / f"census-{name}" for name in ("gaussian", "exponential", "real")}
    for folder in folders.values():
        folder.mkdir(exist_ok=True)
    rows = [{"lines": name} | against_files(folders[name], 100, name) for name in ("gaussian", "exponential")]
    if reference := os.environ.get("FARM_REFERENCE_DATA"):
        rows.append({"lines": "in real noise"} | against_real_noise(folders["real"], Path(reference)))
        write_table(out / "census_taylor.md", beside_taylor(folders["real"], Path(reference)))
    write_table(out / "census.md", rows)


if __name__ == "__main__":
    main()
