"""Broad lines planted in a known spectrum, with fresh noise, and searched for as in any file."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from farm.job import Arrays
from farm.spectra.lines import FWHM_PER_SIGMA
from farm.spectra.noise import fill_normal
from farm.spectra.rule import measurements
from farm.spectra.search.channels import Channels, search
from farm.spectra.shapes import FWHM_PER_WING, add_lines

LineShape = Literal["gaussian", "exponential"]
#: Spectra are made and searched so many at a time, which stay in the processor's cache.
SPECTRA_AT_ONCE = 128


def noise_spectra(seeds: np.ndarray, rms: np.ndarray, correlation: float = 0.0) -> np.ndarray:
    """A row of noise for each seed, with each channel's `rms` and this correlation between neighbours."""
    white = np.empty((len(seeds), len(rms) + bool(correlation)), np.float32)
    fill_normal(np.array(seeds, np.uint64), white)
    if not correlation:
        return np.multiply(white, rms.astype(np.float32), out=white)
    # Mixing neighbours, as resampling does, gives up to ½. Beyond it the noise on a line's scale is kept.
    mixed = min(correlation, 0.5)
    angle, gain = math.asin(2 * mixed) / 2, math.sqrt((1 + 2 * correlation) / (1 + 2 * mixed))
    own, next_one = (
        np.float32(gain * share) * rms.astype(np.float32) for share in (math.cos(angle), math.sin(angle))
    )
    return own * white[:, :-1] + next_one * white[:, 1:]


def add_broad_lines(
    spectra: np.ndarray,
    channels: Channels,
    flux: ArrayLike,
    centre_kms: ArrayLike,
    fwhm_kms: ArrayLike,
    shape: LineShape,
) -> None:
    """Add a line to each of `spectra`, as the instrument blurs it. Its flux is in their unit times km/s."""
    lines = np.zeros((len(spectra), 4))
    lines[:, 0], lines[:, 1], lines[:, 2] = flux, centre_kms, channels.resolution.sigma_kms
    if shape == "exponential":
        lines[:, 3] = np.divide(fwhm_kms, FWHM_PER_WING)
    else:
        lines[:, 2] = np.hypot(lines[:, 2], np.divide(fwhm_kms, FWHM_PER_SIGMA))
    add_lines(spectra, channels.edges_kms, lines)


@dataclass(frozen=True, eq=False)
class Backdrop:
    """A real spectrum without its noise, and without any broad line that it has.

    Attributes:
        channels: Its channels, errors, masks and resolution.
        flux: Its fitted narrow lines, outflow and continuum on `channels.needed`, in the errors' unit.
        centre_kms: Where a broad line goes: on narrow Hα.
        noise_scale: Its measured scatter over its errors.
        noise_correlation: The measured correlation of neighbouring channels.
        luminosity_per_flux: The luminosity, erg/s, of a line of one of that unit times km/s.
    """

    channels: Channels
    flux: np.ndarray
    centre_kms: float
    noise_scale: float
    noise_correlation: float
    luminosity_per_flux: float

    def spectra(
        self, seeds: np.ndarray, luminosity: ArrayLike, fwhm_kms: ArrayLike, shape: LineShape = "gaussian"
    ) -> np.ndarray:
        """A row like `flux` for each seed, with its own noise and line; NaN where masked."""
        rms = self.noise_scale * self.channels.error[self.channels.needed]
        spectra = noise_spectra(seeds, rms, self.noise_correlation)
        spectra += self.flux.astype(np.float32)
        flux = np.divide(luminosity, self.luminosity_per_flux)
        add_broad_lines(spectra, self.channels, flux, self.centre_kms, fwhm_kms, shape)
        return spectra

    def plant(
        self, seeds: np.ndarray, luminosity: ArrayLike, fwhm_kms: ArrayLike, shape: LineShape = "gaussian"
    ) -> Arrays:
        """Plant a line for each seed, search for it, and return the measurements that `rule.judge` takes.

        Args:
            seeds: One 64-bit seed a spectrum, on which alone its noise depends.
            luminosity: Of each broad line, or of all, erg/s. With 0 there is none.
            fwhm_kms: Their intrinsic FWHM, km/s.
            shape: "gaussian", or "exponential" with the same FWHM.
        """
        luminosities, widths, _ = np.broadcast_arrays(luminosity, fwhm_kms, seeds)
        parts = [
            slice(start, start + SPECTRA_AT_ONCE) for start in range(0, max(len(seeds), 1), SPECTRA_AT_ONCE)
        ]
        found = [
            search(self.channels, self.spectra(seeds[at], luminosities[at], widths[at], shape))
            for at in parts
        ]
        return measurements(np.concatenate(found), self.luminosity_per_flux)
