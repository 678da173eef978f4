"""The `host-bias` campaign: mock hosts under quasars, simulated (Berger et al.) or planted in real images."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from farm.errors import InputError
from farm.imaging.mocks.apertures import photometry
from farm.imaging.mocks.cube import (
    IMAGE_VARIABLES,
    IMAGES,
    cube_variables,
    fit_values,
    image_values,
    mock_values,
)
from farm.imaging.mocks.observatory import Draw, Observatory, prepare_target, target_details
from farm.imaging.mocks.settings import HostBiasSettings
from farm.imaging.mocks.targets import ImageTarget, Target
from farm.imaging.scene import FitOptions, Scene, SceneFit
from farm.job import Arrays, Axis, Cells, Cube, Job, Results
from farm.settings import fingerprint

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

    from farm.figures import Part
    from farm.imaging.mocks.planting import Field

#: Reading a mosaic, finding its stars and fitting its quasar.
_IMAGE_SECONDS = 3.0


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

    # Only the latest of each is kept, since cells come target by target and each holds megabytes.
    _observatory: Observatory | None = None
    _field: tuple[str, Field | str] | None = None

    def cubes(self) -> Sequence[Cube]:
        settings = self.settings
        details = dict(zip((target.label for target in settings.targets), self._details, strict=True))
        imaged = [target.label for target in settings.image_targets]

        def targets(labels: list[str]) -> Axis:
            # An image that was mended or replaced is measured again.
            own = [details[label] for label in labels]
            return Axis("target", labels, "1", "quasar and filter", own, renewable=bool(imaged))

        axes = targets(list(details)), Axis("galaxy", np.arange(settings.galaxies), long_name="mock galaxy")
        seconds = 0.15 * settings.min_ess / 400 + 0.2 * (not settings.trusts_the_scene)
        seconds = (60 if settings.sampler == "paper" else seconds) * (1 + (settings.sersic_index == "free"))
        mocks = Cube(axes, cube_variables(settings), seconds, together=int(bool(imaged)))
        if not imaged:
            return [mocks]
        return [mocks, Cube((targets(imaged),), IMAGE_VARIABLES, _IMAGE_SECONDS, IMAGES)]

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
        variables = IMAGE_VARIABLES if cells.cube == IMAGES else cube_variables(self.settings)
        values = {variable.name: variable.pending((len(cells),)) for variable in variables}
        for cell in range(len(cells)):
            row = self._row(cells, cell)
            for name in row.keys() & values.keys():
                values[name][cell] = row[name]
        return values

    def _row(self, cells: Cells, cell: int) -> dict[str, Any]:
        """What is known of one cell. An image that cannot be used has no mocks, and fails none."""
        target = self.settings.target(str(cells.coords["target"][cell]))
        if isinstance(target, Target):
            draw, truth, observed = self.simulate(cells, cell)
            scale = self.observatory(target.label).kpc_per_pixel
            r_half_kpc, mag_aperture = photometry(draw.mock.alone.image, draw.mock.position, scale)
            apertures = {"r_half_kpc": r_half_kpc, "mag_aperture": mag_aperture}
            return draw.inputs | fit_values("truth", truth) | mock_values(observed) | apertures
        field = self.field(target)
        if cells.cube == IMAGES:
            return image_values(field if isinstance(field, str) else field.fit)
        if isinstance(field, str):
            return {}
        planted, measured = field.trial(int(cells.coords["galaxy"][cell]), cells.rng(cell))
        return planted.inputs | mock_values(measured.fit) | {"detected": measured.detected}

    def field(self, target: ImageTarget) -> Field | str:
        """The real image's fit, ready for planting; or why it has none."""
        from farm.imaging.mocks.planting import Field

        if self._field is None or self._field[0] != target.label:
            self._field = None
            try:
                self._field = target.label, Field(self.settings, target, self.prepared)
            except InputError as error:
                self._field = target.label, str(error)
        return self._field[1]

    def observatory(self, label: str) -> Observatory:
        if self._observatory is None or self._observatory.target.label != label:
            target = next(target for target in self.settings.typed_targets if target.label == label)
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

        magnitudes = reduce_magnitudes(self.settings, results)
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
        from farm.imaging.mocks.panels import draw_panels, draw_planted
        from farm.imaging.observed.figures import draw_images

        target = self.settings.target(str(cell.coords["target"][0]))
        if isinstance(target, Target):
            draw_panels(figure, target.label, *self.simulate(cell))
        elif isinstance(field := self.field(target), str):
            figure.suptitle(f"{target.label} has no usable image", parse_math=False)
        elif cell.cube == IMAGES:
            draw_images(figure.subplots(1, 4), field.fit)
        else:
            draw_planted(figure, target.label, *field.trial(int(cell.coords["galaxy"][0]), cell.rng(0)))
