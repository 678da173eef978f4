"""Spectra as a user would bring them, drawn without any of the product's code.

Lines are drawn on a fine grid, blurred by the instrument and averaged over the pixels. Fluxes are in units of
the error, which is 1e-20 erg/s/cm²/Å, and a line's flux in that times km/s.
"""

import math
from dataclasses import dataclass

import numpy as np
from astropy.table import Table
from scipy.ndimage import gaussian_filter1d

from farm import fit_spectrum

C, HALPHA, FWHM = 299_792.458, 6564.61, 2.354_820_045
FINE = 10
#: Pixels and the range in Å, and the filled slit's R at 4 µm with the power of wavelength that it goes as.
DISPERSERS = {
    "G395M": (17.9, 28_700, 52_700, 1013, 1),
    "G395H": (6.65, 28_700, 52_700, 2737, 1),
    "PRISM": (100.0, 20_000, 53_000, 180, 2),
}


@dataclass
class Galaxy:
    """`flux` is narrow Hα's. The outflow is (share, velocity, FWHM), and `sharpness` is R over the slit's."""

    flux: float = 5000
    sigma: float = 70
    nii: float = 0.1
    oiii: float = 1.5
    outflow: tuple = (0, 0, 500)
    halpha_outflow: float = 1  # its share in Hα over that in the forbidden lines
    broad: tuple = (0, 0, 2000)  # flux, velocity, FWHM
    exponential: bool = False
    absorber: tuple = (0, -200, 100)  # optical depth, velocity, σ
    continuum: float = 1
    shift: float = 0
    z: float = 5.5
    disperser: str = "G395M"
    sharpness: float = 1.33

    @property
    def wave(self):
        pixel, low, high, *_ = DISPERSERS[self.disperser]
        return np.arange(low, high, pixel)

    def noiseless(self):
        pixel, *_, power, slope = DISPERSERS[self.disperser]
        fine = (self.wave[:, None] + pixel * ((np.arange(FINE) + 0.5) / FINE - 0.5)).ravel()
        blur = lambda rest: C / FWHM / (self.sharpness * power * (rest * (1 + self.z) / 4e4) ** slope)  # noqa: E731
        velocity = C * (fine / (HALPHA * (1 + self.z)) - 1) - self.shift

        flux, centre, fwhm = self.broad
        if self.exponential:
            behind = flux * math.log(2) / fwhm * 2 ** -np.minimum(2 * np.abs(velocity - centre) / fwhm, 100)
        else:
            behind = flux * gaussian(velocity, centre, fwhm / FWHM)
        depth, centre, sigma = self.absorber
        behind += self.continuum * (fine / fine.mean()) ** -1.5
        behind *= np.exp(-depth * math.sqrt(2 * math.pi) * sigma * gaussian(velocity, centre, sigma))
        total = gaussian_filter1d(behind, blur(HALPHA) / (velocity[1] - velocity[0]), mode="nearest")

        share, motion, width = self.outflow
        others = {6585.27: self.nii, 6549.86: self.nii / 2.96, 6718.29: self.nii / 2, 6732.67: self.nii / 3}
        others |= {5008.24: self.oiii, 4960.30: self.oiii / 2.98, 4862.7: 0.3}
        for rest, ratio in {HALPHA: 1, **others}.items():
            offset = C * (fine / (rest * (1 + self.z)) - 1) - self.shift
            near, area = np.abs(offset) < 12_000, self.flux * ratio * HALPHA / rest
            total[near] += area * gaussian(offset[near], 0, math.hypot(self.sigma, blur(rest)))
            area *= share * (self.halpha_outflow if rest == HALPHA else 1)
            total[near] += area * gaussian(offset[near], motion, math.hypot(width / FWHM, blur(rest)))
        return total.reshape(-1, FINE).mean(axis=1)

    def with_snr(self, snr, fwhm, centre=0):
        """Give it a broad line of this signal-to-noise ratio, √Σ(line / error)²."""
        alone = Galaxy(0, broad=(1, centre, fwhm), continuum=0, exponential=self.exponential)
        alone.z, alone.disperser = self.z, self.disperser
        self.broad = (snr / np.linalg.norm(alone.noiseless()), centre, fwhm)
        return self

    def observed(self, seed=0, scale=1, correlation=0):
        """The flux, with noise `scale` times the errors whose neighbours correlate."""
        white = np.random.default_rng(seed).normal(size=len(self.wave) + 1)
        angle = math.asin(2 * correlation) / 2
        return self.noiseless() + scale * (math.cos(angle) * white[1:] + math.sin(angle) * white[:-1])

    def table(self, flux=None):
        flux = self.observed() if flux is None else flux
        units = {"wave": "Angstrom", "flux": "1e-20 erg / (s cm2 Angstrom)"}
        columns = {"wave": self.wave, "flux": flux, "error": np.ones_like(flux)}
        return Table(columns, units=units, meta={"GRATING": self.disperser})

    def fit(self, flux=None, **options):
        return fit_spectrum(self.table(flux), self.z, **options)

    def channel(self, velocity):
        return int(np.searchsorted(self.wave, HALPHA * (1 + self.z) * (1 + velocity / C)))

    @property
    def log_mbh(self):
        """By Reines & Volonteri (2015), at z = 5.5 in Planck18."""
        flux, _, fwhm = self.broad
        luminosity = flux * 1e-20 * HALPHA * 6.5 / C * 4 * math.pi * (53_296.2 * 3.085678e24) ** 2
        return 6.6 + 0.47 * math.log10(luminosity / 1e42) + 2.06 * math.log10(fwhm / 1e3)


def gaussian(x, centre, sigma):
    return np.exp(-0.5 * np.minimum(((x - centre) / sigma) ** 2, 200)) / (math.sqrt(2 * math.pi) * sigma)


def star_forming(rng, **given):
    """A galaxy at random, whose narrow Hα has a signal-to-noise ratio of about 10 to 400."""
    drawn = {
        "flux": 10 ** rng.uniform(3.4, 5),
        "sigma": rng.uniform(30, 150),
        "nii": rng.uniform(0, 0.3),
        "oiii": rng.uniform(0.7, 3),
        "continuum": rng.uniform(0, 3),
        "shift": rng.uniform(-150, 150),
        "sharpness": rng.uniform(1, 1.7),
    }
    return Galaxy(**drawn | given)
