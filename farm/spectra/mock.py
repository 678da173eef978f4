"""A campaign's mock spectra, which go through the search as a file's would."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from farm.job import Arrays, Cells
from farm.spectra import lines
from farm.spectra.drawing import Curves
from farm.spectra.lines import FWHM_PER_SIGMA, HALPHA_ANGSTROM, LIGHT_KMS, OIII_ANGSTROM
from farm.spectra.planting import SPECTRA_AT_ONCE, add_broad_lines, noise_spectra
from farm.spectra.resolution import Resolution, disperser
from farm.spectra.rule import MEASURED, measurements
from farm.spectra.search.channels import Channels, search
from farm.spectra.search.fitted import Searched
from farm.spectra.settings import NOISE_CHANNEL_KMS, BroadLineSettings
from farm.spectra.shapes import add_lines
from farm.spectra.sources import draw_sources, uniform_draws

#: An outflow is blueshifted by up to this share of its FWHM.
_BLUESHIFT = 0.2


@dataclass(frozen=True)
class Spectrograph:
    """Observes cells. `areas_cm2` is 4π D_L² at each of `redshifts`."""

    settings: BroadLineSettings
    redshifts: np.ndarray
    areas_cm2: np.ndarray
    _channels: dict[float, Channels] = field(default_factory=dict)

    def channels(self, z: float) -> Channels:
        """The spectrum's channels at this redshift, with errors of 1."""
        if z not in self._channels:
            instrument = self.settings.instrument
            if instrument.disperser:
                optics = disperser(instrument.disperser)
                velocity = lines.velocity_kms(optics.channels_angstrom() / (1 + z))
                resolutions = [optics.resolution(wave * (1 + z)) for wave in (HALPHA_ANGSTROM, OIII_ANGSTROM)]
            else:
                velocity = (
                    np.arange(instrument.channels) - instrument.channels // 2
                ) * instrument.channel_kms
                resolutions = [Resolution.stated(instrument.resolving_power)] * 2
            self._channels[z] = Channels.within(
                velocity, np.ones_like(velocity), resolutions, instrument.window_kms, self.settings.fit
            )
        return self._channels[z]

    def error(self, z: float, noise: np.ndarray) -> np.ndarray:
        """The rms of a channel, erg/s/cm²/Å, at each of these depths."""
        if not self.settings.instrument.disperser:
            return noise
        return noise * math.sqrt(NOISE_CHANNEL_KMS / self.channels(z).channel_kms())

    def measure(self, cells: Cells) -> Arrays:
        """Every variable of the cube."""
        sources = draw_sources(cells, self.settings.host, self.settings.agn)
        measured = {variable.name: variable.pending((len(cells),)) for variable in MEASURED}
        for z, which in _by_redshift(cells):
            here = cells[which]
            units = self._unit_luminosity(z, here)
            drawn = self._lines(here, {name: values[which] for name, values in sources.items()}, units)
            parts = (slice(start, start + SPECTRA_AT_ONCE) for start in range(0, len(here), SPECTRA_AT_ONCE))
            found = [search(self.channels(z), self._spectra(z, here.seeds[at], drawn[:, at])) for at in parts]
            for name, values in measurements(np.concatenate(found), units).items():
                measured[name][which] = values
        return sources | measured

    def spectrum(
        self, cell: Cells, sources: Arrays | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One cell's wavelengths in Å, and its flux density and error in erg/s/cm²/Å, as in a file.

        `sources` stand in for those that `draw_sources` gives it.
        """
        z = float(cell.coords["z"][0])
        channels, error = self.channels(z), self.error(z, cell.coords["noise"])
        wave = HALPHA_ANGSTROM * (1 + z) * (1 + channels.velocity_kms[channels.needed] / LIGHT_KMS)
        return wave, error * self._flux(z, cell, sources), np.full_like(wave, error[0])

    def curves(self, cell: Cells) -> Curves:
        """One cell's spectrum and fits."""
        z = float(cell.coords["z"][0])
        return Searched.of(self.channels(z), self._flux(z, cell)).curves(
            self.error(z, cell.coords["noise"])[0]
        )

    def _flux(self, z: float, cell: Cells, sources: Arrays | None = None) -> np.ndarray:
        sources = sources or draw_sources(cell, self.settings.host, self.settings.agn)
        return self._spectra(z, cell.seeds, self._lines(cell, sources, self._unit_luminosity(z, cell)))[0]

    def _unit_luminosity(self, z: float, cells: Cells) -> np.ndarray:
        """That of a line whose flux is one channel's error times 1 km/s."""
        instrument = self.settings.instrument
        stretch = 1 if instrument.disperser else instrument.rest_wavelength_angstrom / HALPHA_ANGSTROM
        area_cm2 = self.areas_cm2[np.searchsorted(self.redshifts, z)]
        return self.error(z, cells.coords["noise"]) * (stretch * lines.angstrom_per_kms(z) * area_cm2)

    def _lines(self, cells: Cells, sources: Arrays, units: np.ndarray) -> np.ndarray:
        """Each cell's lines, indexed [line, cell, flux or centre or width]. The first is the broad one.

        Its width is its FWHM, and those of the others are their σ as observed.
        """
        host, channels = self.settings.host, self.channels(float(cells.coords["z"][0]))
        ratios, winds = uniform_draws(cells, 1), uniform_draws(cells, 2)
        fluxes = {
            "halpha": np.ones(len(cells)),
            "nii": _between(host.nii_ratio, ratios[0]),
            "oiii": _between(host.oiii_ratio, ratios[1]) * bool(self.settings.instrument.disperser),
        }
        narrow = sources["sfr"] * host.halpha_per_sfr / units
        motions = [(narrow, np.zeros(len(cells)), sources["sigma_dyn_kms"])]
        if host.outflow_fraction:
            share = _between(host.outflow_share, winds[0]) * (ratios[2] < host.outflow_fraction)
            fwhm_kms = _between(host.outflow_fwhm_kms, winds[1])
            motions.append((narrow * share, -_BLUESHIFT * fwhm_kms * winds[2], fwhm_kms / FWHM_PER_SIGMA))

        nothing = np.zeros(len(cells))
        luminosity, width = (
            sources.get(name, nothing) for name in ("broad_luminosity_true", "broad_fwhm_true_kms")
        )
        drawn = [(luminosity / units, nothing, width, nothing)]
        for name, ratio in fluxes.items():
            blur_kms = channels.resolution.sigma_kms / (channels.oiii_power if name == "oiii" else 1)
            for wave, strength in lines.MULTIPLETS[name].items() if ratio.any() else ():
                stretch = wave / HALPHA_ANGSTROM
                for flux, centre, sigma in motions:
                    place = lines.velocity_kms(wave) + stretch * centre
                    drawn.append(
                        (flux * ratio * strength, place, stretch * np.sqrt(sigma**2 + blur_kms**2), nothing)
                    )
        return np.ascontiguousarray(np.swapaxes(drawn, 1, 2))

    def _spectra(self, z: float, seeds: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """A row over the channels that the search needs for each seed, in units of the error."""
        channels = self.channels(z)
        spectra = noise_spectra(seeds, np.ones(len(channels.needed)))
        add_broad_lines(spectra, channels, drawn[0, :, 0], 0.0, drawn[0, :, 2], self.settings.agn.profile)
        for line in drawn[1:]:
            add_lines(spectra, channels.edges_kms, line)
        return spectra


def _by_redshift(cells: Cells) -> Iterator[tuple[float, np.ndarray]]:
    for z in np.unique(cells.coords["z"]).tolist():
        yield z, np.flatnonzero(cells.coords["z"] == z)


def _between(limits: list[float], uniform: np.ndarray) -> np.ndarray:
    return limits[0] + (limits[1] - limits[0]) * uniform
