"""Small surveys, written without any of the product's code."""

import csv

import xarray as xr

import farm

#: Coarse, but from nothing found to everything found for `Galaxy`'s errors.
GRID = {"log_luminosity": [40, 41.8, 42.2, 42.6, 45], "fwhm_kms": [900, 1500, 4000]}


def write_spectrum(path, galaxy, seed=0, depth=1):
    """`depth` multiplies the errors and the noise."""
    table = galaxy.table(galaxy.observed(seed, scale=depth))
    table["error"] *= depth
    table.write(path, overwrite=True)
    return path.name


def write_parent(folder, rows):
    with (folder / "parent.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)


def write_survey(folder, galaxies):
    """A file and a row for each galaxy, by name. Returns the rows."""
    rows = [
        {"name": name, "file": write_spectrum(folder / f"{name}.fits", galaxy, seed), "z": galaxy.z}
        for seed, (name, galaxy) in enumerate(galaxies.items())
    ]
    write_parent(folder, rows)
    return rows


def job(folder, **settings):
    small = {"grid": GRID, "realizations": 6, "controls": 20}
    return {"kind": "line-census", "seed": 1, "spectra": str(folder / "parent.csv")} | small | settings


def run(folder, out="s.zarr", **settings):
    return farm.run(job(folder, **settings), folder / out, workers=0, quiet=True)


def assert_same_groups(first, second):
    """Every cube and reduction is the same, though the job files may differ."""
    for name in (None, "spectra", "controls", "catalogue", "completeness"):
        xr.testing.assert_equal(group(first, name), group(second, name))


def group(store, name=None):
    return xr.open_zarr(store, group=name, chunks=None).load()
