"""The `broad-line` campaign: how often a broad Hα line is detected, over mass, redshift and depth."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from farm.errors import InputError
from farm.job import Arrays, Axis, Cells, Cube, Job, Results, Variable
from farm.spectra import physics
from farm.spectra.detection import judge
from farm.spectra.gaussians import MAX_PEAK
from farm.spectra.mock import Spectrograph
from farm.spectra.settings import BroadLineSettings

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

    from farm.figures import Plot

SECONDS_PER_SPECTRUM = 8e-6
NOISE_UNITS = "erg / (s cm2 Angstrom)"

_MEASURED = (
    Variable("sfr", "solMass / yr", "star formation rate"),
    Variable("sigma_dyn_kms", "km / s", "velocity dispersion of the host"),
    Variable("sigma_single_kms", "km / s", "sigma of the one-Gaussian fit, less the instrument's"),
    Variable("delta_bic", "1", "BIC of the one-Gaussian fit less that of the two-Gaussian fit"),
    Variable("width_delta_chi2", "1", "chi-square of the host's line less that of the one-Gaussian fit"),
    Variable(
        "broad_fwhm_fit_kms", "km / s", "FWHM of the wider of two fitted Gaussians, less the instrument's"
    ),
    Variable("broad_luminosity_fit", "erg / s", "luminosity of the wider of two fitted Gaussians", "float64"),
)
_BLACK_HOLE = (
    Variable("eddington_ratio", "1", "Eddington ratio"),
    Variable("broad_fwhm_true_kms", "km / s", "true FWHM of the broad line"),
    Variable("broad_luminosity_true", "erg / s", "true luminosity of the broad line", "float64"),
)


class BroadLineJob(Job[BroadLineSettings]):
    """Mock Hα spectra, fitted with one and two Gaussians, give the probability of detecting a black hole."""

    Settings = BroadLineSettings
    example: ClassVar[Mapping[str, Any]] = {
        "grid": {
            "log_mstar": {"start": 8, "stop": 12, "num": 50},
            "log_mbh": {"start": 6, "stop": 10, "num": 50},
        }
    }
    axis_settings = ("grid", "realizations", "controls")
    reduction_settings = ("selection",)

    def cubes(self) -> Sequence[Cube]:
        settings, grid = self.settings, self.settings.grid
        hosts = (
            Axis("z", grid.z, "1", "redshift"),
            Axis("noise", grid.noise, NOISE_UNITS, "rms of one channel"),
            Axis("log_mstar", grid.log_mstar, "dex(solMass)", "log10 stellar mass"),
        )
        black_holes = Axis("log_mbh", grid.log_mbh, "dex(solMass)", "log10 black hole mass")
        realizations, controls = (
            Axis("realization", np.arange(count), "1", "realization")
            for count in (settings.realizations, settings.controls)
        )
        seconds = SECONDS_PER_SPECTRUM * max(1.0, settings.instrument.channels / 501)
        return [
            Cube((*hosts, black_holes, realizations), _MEASURED + _BLACK_HOLE, seconds),
            Cube((*hosts, controls), _MEASURED, seconds, name="controls"),
        ]

    def prepare(self) -> Arrays:
        settings, grid = self.settings, self.settings.grid
        z = np.array(grid.z)
        areas_cm2 = physics.luminosity_per_flux_cm2(z, settings.cosmology)
        spectrograph = Spectrograph(settings, z, areas_cm2)
        unit = spectrograph.unit_luminosity(z, np.array(grid.noise[0])).min()
        peak = settings.host.sfr[1] * settings.host.halpha_per_sfr / (unit * spectrograph.bounds.min_sigma)
        if peak > MAX_PEAK:
            raise InputError(
                f"at z = {z[0]:g} and noise = {grid.noise[0]:g} the narrow line is {peak:.2g} times the "
                f"noise, and the fits hold only to {MAX_PEAK:g}; raise grid.noise or grid.z"
            )
        return {"z": z, "area_cm2": areas_cm2}

    @cached_property
    def spectrograph(self) -> Spectrograph:
        return Spectrograph(self.settings, self.prepared["z"], self.prepared["area_cm2"])

    def compute(self, cells: Cells) -> Arrays:
        return self.spectrograph.measure(cells)

    def reduce(self, results: Results) -> Mapping[str, xr.Dataset]:
        from farm.spectra.selection import selection_dataset

        grid, controls = self.cubes()
        return {"selection": selection_dataset(results, grid, controls, self.settings.selection)}

    def summarize(self, reductions: Mapping[str, xr.Dataset]) -> list[dict[str, Any]]:
        from farm.spectra.selection import headlines

        return headlines(reductions["selection"])

    def report(self, results: Results) -> Iterator[Plot]:
        from farm.spectra.figures import example_plots, selection_plots

        yield from selection_plots(self.reduce(results)["selection"])
        yield from example_plots(results, self.settings.host.halpha_per_sfr, self.draw)

    def draw(self, cell: Cells, figure: Figure) -> None:
        measured = {name: values[0] for name, values in self.compute(cell).items()}
        at = {name: values[0] for name, values in cell.coords.items()}
        black_hole = f"log M_BH = {at['log_mbh']:.2f}" if "log_mbh" in at else "no black hole"
        title = f"z = {at['z']:g}, noise {at['noise']:g}, log M★ = {at['log_mstar']:.2f}, {black_hole}"
        detected = bool(judge(measured, self.settings.selection).detected)
        widths_kms = (measured.get("broad_fwhm_true_kms", 0), 2 * measured["sigma_dyn_kms"])
        reach_kms = max(1500, 2.5 * max(widths_kms), 7 * self.settings.instrument.channel_kms)
        self.spectrograph.curves(cell).draw(figure, title, detected, measured["delta_bic"], reach_kms)
