"""Mock Hα spectra and what is measured on them: Ziparo et al. (2026), §2.1–2.2."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from farm.errors import InputError
from farm.job import Arrays, Cells
from farm.spectra import physics
from farm.spectra.drawing import Curves
from farm.spectra.lines import FWHM_PER_SIGMA, HALPHA_ANGSTROM, LIGHT_KMS
from farm.spectra.noise import fill_normal
from farm.spectra.settings import BroadLineSettings
from farm.spectra.sources import draw_sources
from farm.spectra.ziparo.detection import delta_bic
from farm.spectra.ziparo.gaussians import COLUMNS, MAX_PEAK, add_lines, fit_spectra
from farm.spectra.ziparo.templates import Bounds, Templates, build_templates

#: Spectra are made and fitted so many channels at a time, which stay in the processor's cache.
CHANNELS_AT_ONCE = 2**17


@dataclass(frozen=True)
class Spectrograph:
    """Observes cells. `areas_cm2` is 4π D_L² at each of `redshifts`."""

    settings: BroadLineSettings
    redshifts: np.ndarray
    areas_cm2: np.ndarray

    @cached_property
    def velocity_kms(self) -> np.ndarray:
        instrument = self.settings.instrument
        return (np.arange(instrument.channels) - instrument.channels // 2) * instrument.channel_kms

    @cached_property
    def bounds(self) -> Bounds:
        instrument, fit = self.settings.instrument, self.settings.fit
        middle, channel = instrument.channels // 2, instrument.channel_kms
        offset = fit.max_offset_kms / channel
        return Bounds(
            middle - offset, middle + offset, instrument.sigma_kms / channel, fit.max_sigma_kms / channel
        )

    @cached_property
    def templates(self) -> Templates:
        return build_templates(self.settings.instrument.channels, self.bounds)

    def unit_luminosity(self, z: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Luminosity, erg/s, of a Gaussian that is one noise rms high and has a σ of one channel."""
        instrument = self.settings.instrument
        channel_angstrom = instrument.rest_wavelength_angstrom * (1 + z) * instrument.channel_kms / LIGHT_KMS
        area_cm2 = self.areas_cm2[np.searchsorted(self.redshifts, z)]
        return math.sqrt(2 * math.pi) * channel_angstrom * noise * area_cm2

    def check_brightness(self) -> None:
        """Refuse a campaign whose narrow lines are too bright for the fits."""
        host, z, noise = self.settings.host, self.redshifts, self.settings.grid.noise[0]
        unit = self.unit_luminosity(z, np.array(noise)).min()
        peak = host.sfr[1] * host.halpha_per_sfr / (unit * self.bounds.min_sigma)
        if peak > MAX_PEAK:
            raise InputError(
                f"at z = {z[0]:g} and noise = {noise:g} the narrow line is {peak:.2g} times the "
                f"noise, and the fits hold only to {MAX_PEAK:g}; raise grid.noise or grid.z"
            )

    def sources(self, cells: Cells) -> Arrays:
        """Draw each cell's galaxy and, unless it is a control, its black hole."""
        return draw_sources(cells, self.settings.host, self.settings.agn)

    def lines(self, cells: Cells, sources: Arrays) -> np.ndarray:
        """Indexed [line, amplitude or σ, cell], in units of the noise and in channels. Line 0 is narrow."""
        emitted = [(sources["sfr"] * self.settings.host.halpha_per_sfr, sources["sigma_dyn_kms"])]
        if "broad_luminosity_true" in sources:
            emitted.append(
                (sources["broad_luminosity_true"], sources["broad_fwhm_true_kms"] / FWHM_PER_SIGMA)
            )
        luminosity, sigma_kms = np.swapaxes(emitted, 0, 1)
        instrument = self.settings.instrument
        sigma = np.sqrt(sigma_kms**2 + instrument.sigma_kms**2) / instrument.channel_kms
        unit = self.unit_luminosity(cells.coords["z"], cells.coords["noise"])
        return np.stack([luminosity / (unit * sigma), sigma], axis=1)

    def spectra(self, seeds: np.ndarray, lines: np.ndarray) -> np.ndarray:
        """Each cell's spectrum, in units of its noise."""
        spectra = np.empty((len(seeds), len(self.velocity_kms)))
        fill_normal(np.array(seeds), spectra)
        for amplitudes, sigmas in lines:
            add_lines(spectra, amplitudes, sigmas)
        return spectra

    def fits(self, seeds: np.ndarray, lines: np.ndarray) -> Arrays:
        """Observe and fit each cell. The result has the `COLUMNS`, in units of the noise and in channels."""
        fitted = np.empty((len(seeds), len(COLUMNS)))
        at_once = CHANNELS_AT_ONCE // len(self.velocity_kms)
        for start in range(0, len(seeds), at_once):
            part = slice(start, start + at_once)
            spectra = self.spectra(seeds[part], lines[..., part])
            fitted[part] = fit_spectra(spectra, lines[0, 1, part], self.bounds, self.templates)
        return dict(zip(COLUMNS, fitted.T, strict=True))

    def measure(self, cells: Cells) -> Arrays:
        """Every variable of the cube."""
        sources = self.sources(cells)
        fit = self.fits(cells.seeds, self.lines(cells, sources))
        single_kms, broad_kms = (
            self.settings.instrument.channel_kms * physics.intrinsic_sigma(fit[name], self.bounds.min_sigma)
            for name in ("single_sigma", "broad_sigma")
        )
        unit = self.unit_luminosity(cells.coords["z"], cells.coords["noise"])
        return sources | {
            "sigma_single_kms": single_kms,
            "delta_bic": delta_bic(fit["double_gain"] - fit["single_gain"], len(self.velocity_kms)),
            "width_delta_chi2": fit["single_gain"] - fit["host_gain"],
            "broad_fwhm_fit_kms": FWHM_PER_SIGMA * broad_kms,
            "broad_luminosity_fit": unit * fit["broad_amplitude"] * fit["broad_sigma"],
        }

    def spectrum(self, cell: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One cell's wavelengths in Å, and its flux density and error in erg/s/cm²/Å, as in a file."""
        curves = self.curves(cell)
        wave = HALPHA_ANGSTROM * (1 + cell.coords["z"][0]) * (1 + self.velocity_kms / LIGHT_KMS)
        return wave, curves.flux, curves.error

    def curves(self, cell: Cells) -> Curves:
        """One cell's spectrum and fits."""
        lines, noise = self.lines(cell, self.sources(cell)), cell.coords["noise"][0]
        fit, channel = self.fits(cell.seeds, lines), np.arange(len(self.velocity_kms))
        single, narrow, broad = (
            noise
            * fit[f"{name}_amplitude"]
            * np.exp(-0.5 * ((channel - fit[f"{name}_centre"]) / fit[f"{name}_sigma"]) ** 2)
            for name in ("single", "narrow", "broad")
        )
        flux = noise * self.spectra(cell.seeds, lines)[0]
        return Curves(self.velocity_kms, flux, np.full_like(flux, noise), single, narrow + broad, broad)
