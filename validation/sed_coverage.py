"""How often `fit-sed`'s 68% interval holds the true mass, for galaxies of its model at z = 4 to 7.5."""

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
ERRORS_MAG = (0.001, 0.1, 0.5)
OBJECTS = 1000
#: Lighter galaxies would be far too faint to be in a catalogue.
LOG_MASS = (7.0, 12.0)


def mock_table(objects, filters, err_mag, rng, limit_mag=np.inf):
    """Photometry of prior draws, each at its own redshift, and their true log M★.

    Each band also scatters by the default error floor, as a model that is not exact would.
    A band that is measured fainter than `limit_mag` is given as that limit.
    """
    settings = SedSettings()
    cosmology, z = settings.cosmology, rng.uniform(4, 7.5, objects)
    formed = rng.uniform(*LOG_MASS, objects)
    draws = [
        GalaxyModel(filters, one, distance, age, settings.tau_5500[1])(
            rng.uniform(*prior_bounds(settings, age))[None]
        )
        for one, distance, age in zip(z, cosmology.distance_mpc(z), cosmology.age_gyr(z), strict=True)
    ]
    mags, surviving = map(np.concatenate, zip(*draws, strict=True))
    scatter_mag = np.hypot(err_mag, settings.error_floor_mag)
    mags = (mags - 2.5 * formed[:, None] + rng.normal(0, scatter_mag, mags.shape)).ravel()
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
    is_limit = np.array([mass.unconstrained for mass in masses])
    low, middle, high = np.array([mass.log_mstar for mass in masses])[~is_limit].T
    under = (truth < [mass.log_mstar_upper for mass in masses])[is_limit]
    return {
        "measured": len(middle),
        "covered": np.mean((low < truth[~is_limit]) & (truth[~is_limit] < high)),
        "bias": np.median(middle - truth[~is_limit]),
        "half_width": np.median(high - low) / 2,
        "limits": f"{under.sum()} of {under.size}",
        "poor_fits": sum("poor_fit" in mass.flags for mass in masses),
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
                "Upper limits that hold": found["limits"],
            }
        )
    harness.write_table(args.out / "sed_coverage.md", rows)


if __name__ == "__main__":
    main()
