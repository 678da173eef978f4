"""Stellar masses against bagpipes' own fit, and images of star particles.

The baseline is one whole bagpipes fit (nautilus, its default settings, our priors) of J2236+0032's two
bands, in CPU time and without bagpipes' import. Ours is the CPU time of `farm.fit_sed` once the model
grids are loaded, on objects that each have a redshift of their own, so every one pays for its table of
band fluxes. The precise eight-band objects are our slowest case; bagpipes takes longer on those too, so
that ratio is a lower bound. The whole command is timed as well, start-up included.
"""

import numpy as np

import farm
from benchmarks.harness import FARM, cpu_seconds, report, run_command
from farm.cosmology import Cosmology
from farm.inputs.particles import Particles
from farm.sed.particles import band_table, particle_image
from validation.peers import bagpipes_peer
from validation.sed_coverage import BANDS, mock_table

HOST = {"name": "J2236+0032", "filter": BANDS[2], "host_mag": [25.12, 23.12], "host_mag_err": [0.29, 0.2]}
Z = 6.4


def fits(rng):
    overrides = {"cosmology": bagpipes_peer.COSMOLOGY}
    universe_gyr = Cosmology(**bagpipes_peer.COSMOLOGY).build().age(Z).value
    baseline, theirs = bagpipes_peer.apart(
        bagpipes_peer.own_fit, HOST["filter"], Z, HOST["host_mag"], HOST["host_mag_err"], universe_gyr
    )
    report("bagpipes' fit", baseline, "s")
    ours = farm.fit_sed(HOST | {"z": Z}, overrides=overrides)[0].log_mstar
    print(f"log M* by bagpipes {np.round(theirs, 2)}, by us {np.round(ours, 2)}")

    one = cpu_seconds(lambda: farm.fit_sed(HOST | {"z": Z + rng.uniform(-0.01, 0.01)}), repeats=5)
    report("one object at a new redshift", 1e3 * one, "ms")
    report("  speed-up", baseline / one, "x", floor=200)
    for objects, bands, err_mag in ((1000, 2, 0.25), (100, 8, 0.2), (40, 8, 0.02)):
        table, _ = mock_table(objects, BANDS[bands], err_mag, rng)
        each = cpu_seconds(lambda table=table: farm.fit_sed(table)) / objects
        report(f"{objects} objects, {bands} bands of {err_mag} mag, each", 1e3 * each, "ms")
        report("  speed-up", baseline / each, "x", floor=200)
    report("farm fit-sed berger, 15 objects", run_command(*FARM, "fit-sed", "berger").wall_seconds, "s")


def particles(rng, count=10**6):
    x_kpc, y_kpc = rng.normal(0, 1, (2, count))
    ages, metals, columns = rng.uniform(0, [[800], [0.02], [3e-5]], (3, count))
    galaxy = Particles(x_kpc, y_kpc, np.full(count, 1e4), ages, metals, columns)
    seconds = cpu_seconds(lambda: particle_image(galaxy, band_table("F356W", Z, Cosmology()), 0.05, 500), 3)
    report("a million particles imaged, with their table of fluxes", seconds, "s", ceiling=1)


if __name__ == "__main__":
    fits(np.random.default_rng(0))
    particles(np.random.default_rng(0))
