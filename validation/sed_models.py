"""Band magnitudes of prior draws at z = 4 to 7.5, against bagpipes' own `model_galaxy`.

By default bagpipes samples spectra and filters every 0.5% in wavelength, on a grid that depends on
the list of filters. So we also compare with it at ten times that resolution, and it with itself.
"""

import numpy as np

from farm.sed.model import GalaxyModel
from farm.sed.posterior import prior_bounds
from farm.sed.settings import SedSettings
from validation import harness
from validation.peers import bagpipes_peer

FILTERS = ("F115W", "F150W", "F200W", "F277W", "F356W", "F444W", "F335M", "F410M")
#: Beyond this, Lyα and the forest are in F115W.
LYMAN_ALPHA_Z = 7.2
TOLERANCE_MAG = 0.02


def differences(z, resolution, filters=FILTERS):
    """For one prior draw at each z, our magnitudes less bagpipes', and the same for log surviving mass."""
    settings = SedSettings(cosmology=bagpipes_peer.COSMOLOGY)
    cosmology, rng = settings.cosmology.build(), np.random.default_rng(0)
    parameters, ours = [], []
    for one, distance, age in zip(
        z, cosmology.luminosity_distance(z).value, cosmology.age(z).value, strict=True
    ):
        # bagpipes interpolates the age of the universe, and refuses stars that are older.
        parameters.append(rng.uniform(*prior_bounds(settings, 0.999 * age)))
        ours.append(GalaxyModel(filters, one, distance, age, settings.tau_5500[1])(parameters[-1][None]))
    mags, surviving = map(np.concatenate, zip(*ours, strict=True))
    theirs = bagpipes_peer.apart(bagpipes_peer.model_magnitudes, filters, z, parameters, resolution)
    return mags - theirs[0], np.log10(surviving / theirs[1])


def main():
    args = harness.arguments(__doc__)
    z = np.random.default_rng(1).uniform(4, 7.5, 2000)
    fine, default = differences(z, 1000)[0], differences(z, 100)[0]
    with_f090w = differences(z, 100, (*FILTERS, "F090W"))[0][:, :-1]
    groups = [(name, np.s_[:, band]) for band, name in enumerate(FILTERS)]
    groups.insert(1, (f"F115W, z > {LYMAN_ALPHA_Z}", np.s_[z > LYMAN_ALPHA_Z, 0]))

    def cell(offsets):
        return f"{np.mean(np.abs(offsets) < TOLERANCE_MAG):.1%} ({np.abs(offsets).max():.3f})"

    rows = [
        {
            "Band": name,
            "Ours and bagpipes at R = 1000": cell(fine[where]),
            "Ours and bagpipes at R = 100": cell(default[where]),
            "bagpipes at R = 100 with and without F090W": cell((default - with_f090w)[where]),
        }
        for name, where in groups
    ]
    harness.write_table(args.out / "sed_models.md", rows)


if __name__ == "__main__":
    main()
