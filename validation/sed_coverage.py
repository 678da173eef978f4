"""How often `fit-sed`'s 68% interval holds the true mass, for draws from its prior at z = 4 to 7.5."""

import numpy as np

import farm
from farm.sed.model import GalaxyModel
from farm.sed.posterior import prior_bounds
from farm.sed.settings import SedSettings
from validation import harness

BANDS = {
    2: ("F150W", "F356W"),
    8: ("F115W", "F150W", "F200W", "F277W", "F335M", "F356W", "F410M", "F444W"),
}
ERRORS_MAG = (0.02, 0.1, 0.5)
OBJECTS = 1000


def mock_table(objects, filters, err_mag, rng, limit_mag=np.inf):
    """Photometry of prior draws, each at its own redshift, and their true log M★.

    A band that is measured fainter than `limit_mag` is given as that limit.
    """
    settings = SedSettings()
    cosmology, z = settings.cosmology.build(), rng.uniform(4, 7.5, objects)
    formed = rng.uniform(*settings.log_mass, objects)
    draws = [
        GalaxyModel(filters, one, distance, age, settings.tau_5500[1])(
            rng.uniform(*prior_bounds(settings, age))[None]
        )
        for one, distance, age in zip(
            z, cosmology.luminosity_distance(z).value, cosmology.age(z).value, strict=True
        )
    ]
    mags, surviving = map(np.concatenate, zip(*draws, strict=True))
    mags = (mags - 2.5 * formed[:, None] + rng.normal(0, err_mag, mags.shape)).ravel()
    table = {
        "name": np.repeat([f"mock-{index}" for index in range(objects)], len(filters)),
        "z": np.repeat(z, len(filters)),
        "filter": np.tile(filters, objects),
        "host_mag": np.minimum(mags, limit_mag),
        "host_mag_err": np.full(len(mags), err_mag),
        "is_limit": mags > limit_mag,
    }
    return table, formed + np.log10(surviving)


def coverage(bands, err_mag, objects=OBJECTS, limit_mag=np.inf):
    rng = np.random.default_rng([bands, round(100 * err_mag)])
    table, truth = mock_table(objects, BANDS[bands], err_mag, rng, limit_mag)
    masses = farm.fit_sed(table)
    low, middle, high = np.array([mass.log_mstar for mass in masses]).T
    return {
        "covered": np.mean((low < truth) & (truth < high)),
        "bias": np.median(middle - truth),
        "half_width": np.median(high - low) / 2,
        "poor_fits": sum("poor_fit" in mass.flags for mass in masses),
        "fewest_samples": min(mass.ess for mass in masses),
    }


def main():
    args = harness.arguments(__doc__)
    cases = [(bands, err, np.inf) for bands in BANDS for err in ERRORS_MAG] + [(2, 0.2, 26.0)]
    rows = []
    for bands, err, limit in cases:
        found = coverage(bands, err, limit_mag=limit)
        rows.append(
            {
                "Bands": f"{bands}" if np.isinf(limit) else f"{bands}, limits at {limit:g} mag",
                "Error, mag": err,
                "Covered": f"{found['covered']:.1%}",
                "Median offset, dex": f"{found['bias']:+.3f}",
                "Half-width, dex": f"{found['half_width']:.2f}",
                "Flagged `poor_fit`": found["poor_fits"],
                "Fewest effective samples": round(found["fewest_samples"]),
            }
        )
    harness.write_table(args.out / "sed_coverage.md", rows)


if __name__ == "__main__":
    main()
