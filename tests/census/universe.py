"""Whole G395M surveys from a known relation, drawn without any of the product's code."""

import math
from dataclasses import dataclass, replace

from astropy.cosmology import Planck18

from tests.census.surveys import write_parent
from tests.spectra.observed import HALPHA, C, Galaxy, star_forming

TRUTH = {"norm": 7.0, "slope": 1.05, "scatter": 0.5, "p_ac": 0.1}
MASS_ERROR = 0.2


@dataclass
class Target:
    """A galaxy, and the depth of its spectrum, whose true noise is `scale` times its errors."""

    name: str
    log_mstar: float
    galaxy: Galaxy
    depth: float
    scale: float
    correlation: float

    def write(self, folder, rng):
        """Write its spectrum, and return its row of the parent table."""
        table = self.galaxy.table(self.galaxy.observed(rng, self.depth * self.scale, self.correlation))
        table["error"] *= self.depth
        table.write(folder / f"{self.name}.fits", overwrite=True)
        mass = {"log_mstar": rng.normal(self.log_mstar, MASS_ERROR), "log_mstar_err": MASS_ERROR}
        return {"name": self.name, "file": f"{self.name}.fits", "z": self.galaxy.z, **mass}


def line_flux(log_luminosity, z):
    """In erg/s/cm²/Å times km/s."""
    area_cm2 = 4 * math.pi * Planck18.luminosity_distance(z).to_value("cm") ** 2
    return 10**log_luminosity / area_cm2 / (HALPHA * (1 + z) / C)


def targets(rng, count):
    """Heavier galaxies have brighter narrow lines and more [N II], and three in ten have an outflow."""
    for number in range(count):
        log_mstar, z = rng.normal(9.2, 0.7), rng.uniform(3.8, 6.7)
        wind = (rng.uniform(0.1, 0.5) * (rng.random() < 0.3), rng.uniform(-300, 0), rng.uniform(400, 1300))
        flux = 1e20 * line_flux(rng.normal(42.2 + 0.5 * (log_mstar - 9), 0.3), z)
        nii = min(rng.uniform(0, 0.2) * 10 ** (0.4 * (log_mstar - 9)), 0.8)
        galaxy = star_forming(rng, z=z, flux=flux, nii=nii, outflow=wind)
        noise = (10 ** rng.uniform(-0.7, 0), rng.uniform(0.9, 1.2), rng.uniform(0, 0.25))
        yield Target(f"g{number}", log_mstar, galaxy, *noise)


def activated(hosts, rng, exponential=False, absorbed=0.0):
    """The hosts that have a broad line, each with it. A share `absorbed` of the lines is absorbed."""
    for host in hosts:
        if rng.random() >= TRUTH["p_ac"]:
            continue
        log_mbh = rng.normal(TRUTH["norm"] + TRUTH["slope"] * (host.log_mstar - 9), TRUTH["scatter"])
        log_l5100 = math.log10(1.26e37) + log_mbh + rng.normal(-1, 0.4)
        log_luminosity = math.log10(5e42) + 1.157 * (log_l5100 - 44)
        fwhm_kms = 1e3 * 10 ** ((rng.normal(log_mbh, 0.35) - 6.6 - 0.47 * (log_luminosity - 42)) / 2.06)
        line = (1e20 * line_flux(log_luminosity, host.galaxy.z), rng.normal(0, 50), fwhm_kms)
        absorber = (rng.uniform(1, 3) * (rng.random() < absorbed), rng.uniform(-350, 0), rng.uniform(70, 150))
        yield replace(
            host, galaxy=replace(host.galaxy, broad=line, exponential=exponential, absorber=absorber)
        )


def write(folder, chosen, rng):
    folder.mkdir(exist_ok=True)
    write_parent(folder, [target.write(folder, rng) for target in chosen])
    return {"kind": "line-census", "seed": 1, "spectra": str(folder / "parent.csv")}
