"""From images to masses, with real stars as the quasars and hosts that no Sérsic profile fits.

Each star of FARM_REFERENCE_DATA is given a clumpy galaxy with a bulge, or a real UDS galaxy, and the other
stars of its field are its PSFs. One job file runs them all, with the HST quasar, and `fit-sed` follows.
"""

import os
from pathlib import Path

import numpy as np
from astropy.io import fits
from scipy import ndimage, signal

import farm
from farm.imaging.correct import corrections
from tests.imaging.brute_force import sersic_pixels
from validation.harness import arguments, campaign, write_table
from validation.host_planting import real_sets, rms, uds_galaxies

CONTRASTS_MAG = (1.0, 2.0, 1.5)
UDS_PIXEL_ARCSEC = 0.04


def clumpy_host(star, pixel_scale, rng):
    """A disc, a bulge and three clumps, seen through that very star. Its light is the star's."""
    side = 2 * len(star) - 1
    r_eff, middle = rng.uniform(0.15, 0.3) / pixel_scale, side // 2
    shape = rng.uniform(0.5, 1), rng.uniform(0, 180)
    galaxy = sersic_pixels((side, side), middle, middle, r_eff, *shape, 1)
    galaxy += rng.uniform(0, 0.25) * sersic_pixels((side, side), middle, middle, r_eff / 3, 0.9, 0, 2)
    for x, y in rng.normal(middle, 0.8 * r_eff, (3, 2)).round().astype(int):
        galaxy[y, x] += rng.uniform(0, 0.1)
    return signal.fftconvolve(galaxy / galaxy.sum(), star, "valid")


def real_hosts(data, star, pixel_scale):
    """UDS galaxies on the pixels of such a star, without sky or neighbours. Each sums to one."""
    for path, x, y in uds_galaxies(data):
        psf = fits.getdata(data / "images/uds/A_f444w_psf.fits")[0]
        alone = farm.fit_host(path, psf, weight=path.replace("_sci", "_wht"), xy=(x, y), size=4, quasar=False)
        if 0.1 < alone.r_eff_arcsec[1] < 0.3:
            light, step = (
                alone.stamp.image - alone.neighbour_image - alone.best.sky_level,
                pixel_scale / UDS_PIXEL_ARCSEC,
            )
            start = (
                np.array([alone.best.best["host_y"], alone.best.best["host_x"]]) - step * (len(star) - 1) / 2
            )
            host = ndimage.affine_transform(light, [step] * 2, start, star.shape)
            yield host / host.sum()


def write_targets(data, folder, rng):
    """The job's targets, and each one's true magnitude and kind of host by its label."""
    targets, truths = [], {}
    for stars, band in zip(real_sets(data), ("F444W", "F090W"), strict=True):
        paths = [str(folder / f"{band}_star{place}.fits") for place in range(len(stars.stars))]
        real = real_hosts(data, stars.stars[0], stars.pixel_scale) if band == "F444W" else iter(())
        for place, star in enumerate(stars.stars):
            fits.writeto(paths[place], star, overwrite=True)
            hosts = {"clumpy": clumpy_host(star, stars.pixel_scale, rng), "UDS": next(real, None)}
            for kind, host in hosts.items():
                if host is None:
                    continue
                share, name = 10 ** (-0.4 * CONTRASTS_MAG[len(targets) % 3]), f"{kind} {place}"
                image = folder / f"{kind}{place}_{band}.fits"
                fits.writeto(
                    image, star + share * host * (star.sum() if kind == "UDS" else 1), overwrite=True
                )
                truths[f"{name} {band}"] = stars.magnitude(share * star.sum()), f"{kind}, {band}"
                files = {"image": str(image), "psf": paths[:place] + paths[place + 1 :]}
                units = {"pixel_scale": stars.pixel_scale, "zeropoint": float(stars.zeropoint)}
                targets.append({"name": name, "filter": band, "z": 3.0} | files | units)
    return targets, truths


def hst_target(data):
    folder = data / "images/J0005-0006_hst"
    files = {"image": "sci_J0005-0006", "weight": "ivm_J0005-0006", "psf": "sci_psf", "psf_weight": "ivm_psf"}
    return {"name": "J0005-0006", "z": 5.85} | {
        key: str(folder / f"{stem}.fits") for key, stem in files.items()
    }


def study(args, data, overrides=None):
    """A row for each kind of host and for all, a row for each target, and the masses."""
    folder = args.out / "host_images"
    folder.mkdir(exist_ok=True)
    targets, truths = write_targets(data, folder, np.random.default_rng(5))
    job = {"kind": "host-bias", "seed": 1, "targets": [*targets, hst_target(data)]}
    store = campaign(args, job, "host_images", overrides)
    each = [_row(result, *truths.get(result.target, (np.nan, "HST"))) for result in corrections(store)]
    kinds = dict.fromkeys(kind for _, kind in truths.values())
    groups = {kind: [row for row in each if row["hosts"] == kind] for kind in kinds} | {"all": each[:-1]}
    return [{"hosts": kind} | _score(rows) for kind, rows in groups.items()], each, farm.fit_sed(store)


def _row(result, truth, kind):
    low, middle, high = result.corrected
    row = {"target": result.target, "hosts": kind, "true": truth, "category": result.category}
    if result.category not in ("A", "B"):
        return row | {"limit": result.limit}
    measured = {"raw error": result.measured - truth, "raw quoted": result.measured_err}
    return row | measured | {"error": middle - truth, "quoted": (high - low) / 2}


def _score(rows):
    found, limits = ([row for row in rows if key in row] for key in ("error", "limit"))
    return {
        "number": len(rows),
        "detected": len(found),
        "mean error, measured": round(np.mean([row["raw error"] for row in found]), 3),
        "mean error, corrected": round(np.mean([row["error"] for row in found]), 3),
        "error / quoted, measured": round(rms([row["raw error"] / row["raw quoted"] for row in found]), 2),
        "error / quoted, corrected": round(rms([row["error"] / row["quoted"] for row in found]), 2),
        "limits that hold": f"{sum(row['true'] > row['limit'] for row in limits)} of {len(limits)}",
    }


def main():
    args = arguments(__doc__)
    if not (folder := os.environ.get("FARM_REFERENCE_DATA")):
        print("FARM_REFERENCE_DATA is not set, so the study of real stars is skipped")
        return
    scores, each, masses = study(args, Path(folder))
    write_table(args.out / "host_images.md", scores)
    write_table(args.out / "host_images_each.md", each)
    print(masses)


if __name__ == "__main__":
    main()
