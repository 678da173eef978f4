"""The `broad-line` campaign: how often a broad Hα line is detected, over mass, redshift and depth."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from farm.errors import InputError
from farm.job import Arrays, Axis, Cells, Cube, Job, Results, Variable
from farm.spectra import mock, physics, rule
from farm.spectra.settings import ZIPARO, BroadLineSettings
from farm.spectra.ziparo import detection as paper_rule
from farm.spectra.ziparo import mock as paper_mock

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

    from farm.figures import Plot

#: For a spectrum of 500 channels.
SEARCH_SECONDS, PAPER_SECONDS = 6e-5, 8e-6
NOISE_UNITS = "erg / (s cm2 Angstrom)"

_HOST = (
    Variable("sfr", "solMass / yr", "star formation rate"),
    Variable("sigma_dyn_kms", "km / s", "velocity dispersion of the host"),
)
_BLACK_HOLE = (
    Variable("eddington_ratio", "1", "Eddington ratio"),
    Variable("broad_fwhm_true_kms", "km / s", "true FWHM of the broad line"),
    Variable("broad_luminosity_true", "erg / s", "true luminosity of the broad line", "float64"),
)


class BroadLineJob(Job[BroadLineSettings]):
    """Mock spectra, searched for broad Hα as real ones are, give the probability of a detection."""

    Settings = BroadLineSettings
    example: ClassVar[Mapping[str, Any]] = {
        "grid": {
            "log_mstar": {"start": 8, "stop": 12, "num": 50},
            "log_mbh": {"start": 6, "stop": 10, "num": 50},
        }
    }
    axis_settings = ("grid", "realizations", "controls")
    reduction_settings = ("selection", "preset")

    @property
    def is_paper(self) -> bool:
        """Whether this is the experiment of Ziparo et al. Other presets change only the rule."""
        return self.settings.preset == ZIPARO

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"preset": ZIPARO if self.is_paper else None}

    def cubes(self) -> Sequence[Cube]:
        settings, grid = self.settings, self.settings.grid
        hosts = (
            Axis("z", grid.z, "1", "redshift"),
            Axis(
                "noise",
                grid.noise,
                NOISE_UNITS,
                f"rms of one {'40 km/s ' * bool(settings.instrument.disperser)}channel",
            ),
            Axis("log_mstar", grid.log_mstar, "dex(solMass)", "log10 stellar mass"),
        )
        black_holes = Axis("log_mbh", grid.log_mbh, "dex(solMass)", "log10 black hole mass")
        realizations, controls = (
            Axis("realization", np.arange(count), "1", "realization")
            for count in (settings.realizations, settings.controls)
        )
        length = 1.0 if settings.instrument.disperser else max(1.0, settings.instrument.channels / 501)
        seconds = length * (PAPER_SECONDS if self.is_paper else SEARCH_SECONDS)
        variables = _HOST + (paper_rule.MEASURED if self.is_paper else rule.MEASURED)
        return [
            Cube((*hosts, black_holes, realizations), variables + _BLACK_HOLE, seconds),
            Cube((*hosts, controls), variables, seconds, name="controls"),
        ]

    def prepare(self) -> Arrays:
        z = np.array(self.settings.grid.z)
        areas_cm2 = physics.luminosity_per_flux_cm2(z, self.settings.cosmology)
        if self.is_paper:
            paper_mock.Spectrograph(self.settings, z, areas_cm2).check_brightness()
        return {"z": z, "area_cm2": areas_cm2}

    @cached_property
    def spectrograph(self) -> mock.Spectrograph | paper_mock.Spectrograph:
        kind = paper_mock.Spectrograph if self.is_paper else mock.Spectrograph
        return kind(self.settings, self.prepared["z"], self.prepared["area_cm2"])

    def compute(self, cells: Cells) -> Arrays:
        return self.spectrograph.measure(cells)

    def detected(self, measured: Mapping[str, np.ndarray]) -> np.ndarray:
        """Which of these cells the job's rule finds a broad line in."""
        return (paper_rule if self.is_paper else rule).judge(measured, self.settings.selection).detected

    def reduce(self, results: Results) -> Mapping[str, xr.Dataset]:
        from farm.spectra.selection import count, selection_dataset

        if self.is_paper != ("width_delta_chi2" in results.dataset()):
            raise InputError(
                f'the preset "{ZIPARO}" has its own fits, so changing to or from it needs a new run'
            )
        names = (paper_rule if self.is_paper else rule).MEASUREMENTS
        grid, controls = self.cubes()
        counts = [count(results, cube, names, self.detected) for cube in (grid, controls)]
        selection = selection_dataset(grid, counts[0], counts[1], self.settings.selection)
        return {"selection": selection.assign_attrs(preset=self.settings.preset or "none")}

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
        if self.is_paper:
            verdict = "broad" if self.detected(measured) else "narrow"
        else:
            verdict = rule.VERDICTS[rule.judge(measured, self.settings.selection).code]
        widths_kms = (measured.get("broad_fwhm_true_kms", 0), 2 * measured["sigma_dyn_kms"])
        curves = self.spectrograph.curves(cell)
        reach_kms = max(1500, 2.5 * max(widths_kms), 7 * np.median(np.diff(curves.velocity_kms)))
        curves.draw(figure, title, verdict, measured["delta_bic"], reach_kms)
