"""The `host-bias` campaign: mock hosts, each fitted with and without its quasar (Berger et al.)."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from farm.imaging.mocks.apertures import photometry
from farm.imaging.mocks.cube import LEVELS, cube_variables, fit_values
from farm.imaging.mocks.observatory import Draw, Observatory, prepare_target, target_details
from farm.imaging.mocks.settings import HostBiasSettings
from farm.imaging.scene import FitOptions, Scene, SceneFit
from farm.job import Arrays, Axis, Cells, Cube, Job, Results
from farm.settings import fingerprint

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

    from farm.figures import Part


class HostBiasJob(Job[HostBiasSettings]):
    """How far subtracting a quasar moves its host's magnitude."""

    Settings = HostBiasSettings
    example: ClassVar[Mapping[str, Any]] = {
        "targets": [
            {
                "name": "J2236+0032",
                "filter": "F356W",
                "z": 6.4,
                "exposure_s": 3100,
                "quasar_mag": 21.95,
                "host_mag": 23.12,
                "host_mag_err": 0.2,
            }
        ]
    }
    # All but the first are in the target axis' details, filter by filter.
    axis_settings = ("galaxies", "targets", "psf", "source", "filters")
    reduction_settings = ("method", "truth", "min_galaxies")

    _observatory: Observatory | None = None

    def cubes(self) -> Sequence[Cube]:
        settings = self.settings
        labels = [target.label for target in settings.targets]
        axes = (
            Axis("target", labels, long_name="quasar and filter", details=self._details),
            Axis("galaxy", np.arange(settings.galaxies), long_name="mock galaxy"),
        )
        seconds = (
            60
            if settings.sampler == "paper"
            else 0.15 * settings.min_ess / 400 + 0.2 * (not settings.trusts_the_scene)
        )
        return [Cube(axes, cube_variables(settings), seconds * (2 if settings.sersic_index == "free" else 1))]

    @cached_property
    def _details(self) -> list[dict[str, Any]]:
        checksummed = {key: fingerprint(getattr(self.settings, key)) for key in ("psf", "source")}
        return [target_details(self.settings, target, checksummed) for target in self.settings.targets]

    def prepare(self) -> Arrays:
        prepared: Arrays = {}
        for target in self.settings.targets:
            prepare_target(self.settings, target, prepared)
        return prepared

    def compute(self, cells: Cells) -> Mapping[str, np.ndarray]:
        rows = []
        for cell in range(len(cells)):
            draw, truth, observed = self.simulate(cells, cell)
            scale = self.observatory(str(cells.coords["target"][cell])).kpc_per_pixel
            r_half_kpc, mag_aperture = photometry(draw.mock.alone.image, draw.mock.position, scale)
            rows.append(
                draw.inputs
                | fit_values("truth", truth)
                | fit_values("observed", observed)
                | {
                    "mag_observed_quantiles": np.quantile(observed.samples["host_mag"], LEVELS),
                    "delta_chi2": observed.hostless.chi2 - observed.chi2,
                    "r_half_kpc": r_half_kpc,
                    "mag_aperture": mag_aperture,
                }
            )
        return {
            variable.name: np.array([row[variable.name] for row in rows], variable.dtype)
            for variable in cube_variables(self.settings)
        }

    def observatory(self, label: str) -> Observatory:
        """Only the latest is kept, since cells come target by target and each holds megabytes."""
        if self._observatory is None or self._observatory.target.label != label:
            target = next(target for target in self.settings.targets if target.label == label)
            self._observatory = Observatory(self.settings, target, self.prepared)
        return self._observatory

    def simulate(self, cells: Cells, cell: int = 0) -> tuple[Draw, SceneFit, SceneFit]:
        """One cell's mock, and its fits without and with the quasar."""
        observatory = self.observatory(str(cells.coords["target"][cell]))
        mock_rng, truth_rng, observed_rng = cells.rng(cell).spawn(3)
        draw = observatory.draw(observatory.input_mag(int(cells.coords["galaxy"][cell])), mock_rng)
        without, with_quasar = (self.settings.fit_options(observatory.target, on) for on in (False, True))
        truth = self._fit(draw.mock.alone, without, truth_rng)
        return draw, truth, self._fit(draw.mock.with_quasar, with_quasar, observed_rng)

    def _fit(self, scene: Scene, options: FitOptions, rng: np.random.Generator) -> SceneFit:
        from farm.imaging.fit import fit_scene
        from farm.imaging.observed.measure import measure
        from farm.imaging.observed.observation import Observation

        if self.settings.trusts_the_scene:  # there is nothing to appraise
            return fit_scene(scene, options, rng)
        return measure(Observation.of(scene), self.settings, rng, options).fit

    def reduce(self, results: Results) -> Mapping[str, xr.Dataset]:
        from farm.imaging.correct.reduction import reduce_magnitudes

        magnitudes = reduce_magnitudes(self.settings, results.dataset())
        if self.settings.source.particles:
            magnitudes.attrs["ism_dust"] = "on" if self.prepared["ism_dust"][0] else "off"
        return {"magnitudes": magnitudes}

    def summarize(self, reductions: Mapping[str, xr.Dataset]) -> list[dict[str, Any]]:
        from farm.imaging.correct.reduction import summary_rows

        return summary_rows(reductions["magnitudes"])

    def report(self, results: Results) -> Iterable[Part]:
        from farm.imaging.report import report_parts

        return report_parts(self, results)

    def draw(self, cell: Cells, figure: Figure) -> None:
        from farm.imaging.mocks.panels import draw_panels

        draw_panels(figure, str(cell.coords["target"][0]), *self.simulate(cell))
