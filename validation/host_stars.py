"""Whether a host's error bar holds under real and simulated stars, and with real galaxies as hosts.

Writes the first tables of docs/agreement/real-images.md. It needs FARM_REFERENCE_DATA.
"""

import os
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import farm
from validation.harness import arguments, write_table
from validation.host_planting import (
    disc_on,
    galaxy_trials,
    real_sets,
    rms,
    score,
    simulated_set,
    trials,
    uds_galaxies,
)

PSF_COUNTS = {"the others": None, "one other": 1}


def _table(sets, rng):
    rows = []
    for label, count in PSF_COUNTS.items():
        outcomes = {stars.name: trials(stars, count, rng) for stars in sets}
        outcomes["pooled"] = [row for each in outcomes.values() for row in each]
        rows += [{"stars": name, "PSF": label, **score(each)} for name, each in outcomes.items()]
    return rows


def real_stars(data):
    return _table(real_sets(data), np.random.default_rng(14))


def simulated_stars():
    """Other filters, samplings and wavefronts than those that the allowance was set on."""
    rng = np.random.default_rng(15)
    fields = [("F277W", 0.04, 30, 0.5), ("F115W", 0.031, 20, 0.4), ("F410M", 0.063, 80, 0.35)]
    return _table([simulated_set(*field, rng, first_screen=10) for field in fields], rng)


def real_galaxies(data):
    cosmos, galaxies, rng = real_sets(data)[0], uds_galaxies(data), np.random.default_rng(16)
    rows = []
    for label, count in PSF_COUNTS.items():
        outcomes = galaxy_trials(cosmos, galaxies, count, rng)
        bias = np.mean([row["error"] for row in outcomes if row["detected"]])
        rows.append({"PSF": label, **score(outcomes), "bias (mag)": round(bias, 2)})
    return rows


def neighbours(data):
    """A 21 mag disc 0.8″ from each F090W star, beside a host 1.5 mag fainter than the star."""
    stars, rng, shifts = real_sets(data)[1], np.random.default_rng(17), {"fit": [], "mask": []}
    for place, star in 2 * list(enumerate(stars.stars)):
        image, psfs = star + disc_on(star, 0.031, 1.5, rng)[0], stars.others(place)
        offset = 0.8 / 0.031 * np.exp(2j * np.pi * rng.random())
        other, _ = disc_on(
            star, 0.031, 21 - stars.magnitude(star.sum()), rng, None, (offset.real, offset.imag)
        )
        alone = stars.fit(image, psfs).host_mag[1]
        for how, found in shifts.items():
            found.append(stars.fit(image + other, psfs, overrides={"neighbours": how}).host_mag[1] - alone)
    return [
        {"neighbours": how, "mean shift (mag)": round(np.mean(found), 3), "rms": round(rms(found), 3)}
        for how, found in shifts.items()
    ]


def plain_galaxies(data):
    """UDS galaxies, fitted as if they held a quasar."""
    star = farm.fit_host(
        data / "images/uds/A_f444w_sci.fits", weight=data / "images/uds/A_f444w_wht.fits", xy=(892, 477)
    ).band.psfs[0]
    results = [
        farm.fit_host(path, star.image, weight=path.replace("_sci", "_wht"), xy=(x, y), size=4)
        for path, x, y in uds_galaxies(data)
    ]
    return [
        {
            "galaxies": len(results),
            "galaxy_alone_fits": sum("galaxy_alone_fits" in fit.flags for fit in results),
        }
    ]


def main():
    out, data = arguments(__doc__).out, Path(os.environ["FARM_REFERENCE_DATA"])
    with threadpool_limits(1):
        for table in (real_stars, real_galaxies, neighbours, plain_galaxies):
            write_table(out / f"{table.__name__}.md", table(data))
        write_table(out / "simulated_stars.md", simulated_stars())


if __name__ == "__main__":
    main()
