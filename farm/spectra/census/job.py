"""The `line-census` job: three cubes over a survey's galaxies."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from farm.job import DONE, Arrays, Axis, Cells, Cube, Job, Results, Tile
from farm.seeds import make_cells
from farm.spectra import physics
from farm.spectra.census import record
from farm.spectra.census.injection import SKIPPED, plant_grid
from farm.spectra.census.measuring import measure_galaxy
from farm.spectra.census.parent import Parent, read_parent
from farm.spectra.census.settings import CensusSettings
from farm.spectra.lines import angstrom_per_kms
from farm.spectra.planting import Backdrop
from farm.spectra.rule import MEASURED, VERDICTS, judge
from farm.spectra.search.fitted import Searched

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

    from farm.figures import Part

SPECTRA, CONTROLS = "spectra", "controls"
_FILE_SECONDS, _SEARCH_SECONDS = 0.025, 8e-5
#: Luminosities within about this many dex of one another are neither too faint nor too bright to plant.
_DOUBTFUL_DEX = 2.5


class CensusJob(Job[CensusSettings]):
    """Every spectrum of a survey is searched for broad Hα, and lines planted in it give its completeness."""

    Settings = CensusSettings
    example: ClassVar[Mapping[str, Any]] = {"spectra": "parent.csv"}
    axis_settings = ("spectra", "columns", "grid", "realizations", "controls")
    reduction_settings = ("selection", "preset")
    prepares_afresh = True

    _latest: tuple[str, Backdrop | None] | None = None
    _reported: tuple[Results, Mapping[str, xr.Dataset]] | None = None
    _tile: Tile | None = None

    def prepare(self) -> Arrays:
        return read_parent(self.settings, self.earlier)

    @cached_property
    def parent(self) -> Parent:
        return Parent(self.prepared)

    def cubes(self) -> Sequence[Cube]:
        names = list(self.parent.places)
        details = [{"files": [row.details() for row in self.parent.rows(name)]} for name in names]
        return self._cubes(details)

    def _cubes(self, details: list[dict[str, Any]] | None) -> tuple[Cube, Cube, Cube]:
        settings, grid = self.settings, self.settings.grid
        galaxies = Axis(
            "spectrum", list(self.parent.places), "1", "name of the galaxy", details, renewable=True
        )
        lines = (
            Axis(
                "log_luminosity", grid.log_luminosity, "dex(erg / s)", "log10 luminosity of the planted line"
            ),
            Axis("fwhm_kms", grid.fwhm_kms, "km / s", "FWHM of the planted line, before the instrument"),
            Axis("realization", range(settings.realizations), "1", "realization"),
        )
        trials = Axis("realization", range(settings.controls), "1", "realization")
        span_dex = np.ptp(grid.log_luminosity) if settings.skip_certain else 0
        planted = _DOUBTFUL_DEX / max(span_dex, _DOUBTFUL_DEX)
        return (
            Cube((galaxies, *lines), (*MEASURED, SKIPPED), planted * _SEARCH_SECONDS, together=3),
            Cube((galaxies,), record.VARIABLES, _FILE_SECONDS, SPECTRA, early=True),
            Cube((galaxies, trials), MEASURED, _SEARCH_SECONDS, CONTROLS, together=1),
        )

    @cached_property
    def _root(self) -> Cube:
        return self._cubes(None)[0]

    def compute(self, cells: Cells) -> Arrays:
        if cells.cube == SPECTRA:
            records = [self._measure(name)[0] for name in cells.coords["spectrum"].tolist()]
            return {name: np.array([each[name] for each in records]) for name in records[0]}
        ends = np.flatnonzero(np.diff(cells.indices["spectrum"], prepend=-1, append=-1))
        parts = [self._plant(cells[start:stop]) for start, stop in pairwise(ends)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _measure(self, name: str) -> tuple[Arrays, Backdrop | None]:
        return measure_galaxy(self.parent.rows(name), self.parent.folder, self.settings)

    def _plant(self, cells: Cells) -> Arrays:
        """Cells of one galaxy, of the root cube or of the controls."""
        backdrop, shape = self._backdrop(cells), self.settings.profile
        if backdrop is None:
            blank = {variable.name: variable.pending((len(cells),)) for variable in MEASURED}
            return blank if cells.cube else blank | {SKIPPED.name: np.ones(len(cells), bool)}
        if cells.cube == CONTROLS:
            return backdrop.plant(cells.seeds, 0.0, 0.0)
        luminosity = self._luminosities[cells.indices["log_luminosity"]]
        if not self.settings.skip_certain:
            measured = backdrop.plant(cells.seeds, luminosity, cells.coords["fwhm_kms"], shape)
            return measured | {SKIPPED.name: np.zeros(len(cells), bool)}
        place = cells.indices["log_luminosity"] * len(self.settings.grid.fwhm_kms) + cells.indices["fwhm_kms"]
        _, one, node = np.unique(place, return_index=True, return_inverse=True)
        *indices, realization = cells[one].indices.values()
        first = make_cells(self._root, self.settings.seed, [*indices, np.zeros_like(realization)])
        return plant_grid(
            backdrop, luminosity[one], first.coords["fwhm_kms"], node, cells.seeds, first.seeds, shape
        )

    @cached_property
    def _luminosities(self) -> np.ndarray:
        return np.array([10.0**exponent for exponent in self.settings.grid.log_luminosity])

    def _backdrop(self, cells: Cells) -> Backdrop | None:
        """That of the first cell's galaxy: from the store if it has been measured, or else from its files."""
        name = str(cells.coords["spectrum"][0])
        if self._latest is None or self._latest[0] != name:
            stored = self._stored(int(cells.indices["spectrum"][0]))
            backdrop = record.backdrop(stored) if stored else None
            if backdrop is None and (stored is None or stored["usable"]):
                backdrop = self._measure(name)[1]
            self._latest = name, backdrop
        return self._latest[1]

    def _stored(self, index: int) -> Arrays | None:
        """A galaxy's cell of the cube `spectra`, if that is done."""

        def from_tile() -> Arrays | None:
            if self._tile is None or not (span := self._tile.where[0]).start <= index < span.stop:
                return None
            cell = {name: values[index - span.start] for name, values in self._tile.values.items()}
            return cell if cell["status"] == DONE else None

        if self.results is not None and from_tile() is None:
            names = ("usable", *(variable.name for variable in record.BACKDROP))
            self._tile = self.results.tile_at((index,), *names, cube=SPECTRA)
        return from_tile()

    def reduce(self, results: Results) -> Mapping[str, xr.Dataset]:
        from farm.spectra.census.groups import census_groups

        return census_groups(results, self._cubes(None), self.parent, self.settings)

    def summarize(self, reductions: Mapping[str, xr.Dataset]) -> list[dict[str, Any]]:
        from farm.spectra.census.groups import headline

        return [headline(reductions)]

    def answer(self, results: Results) -> str:
        from farm.spectra.census.groups import in_words

        return in_words(self._groups(results))

    def report(self, results: Results) -> Iterator[Part]:
        from farm.spectra.census.figures import census_parts

        return census_parts(results, self._groups(results))

    def _groups(self, results: Results) -> Mapping[str, xr.Dataset]:
        """One reduction serves a report's opening and its parts."""
        if self._reported is None or self._reported[0] is not results:
            self._reported = results, self.reduce(results)
        return self._reported[1]

    def draw(self, cell: Cells, figure: Figure) -> None:
        name = str(cell.coords["spectrum"][0])
        if cell.cube == SPECTRA:
            values, backdrop = self._measure(name)
        else:
            backdrop = self._backdrop(cell)
        if backdrop is None:
            figure.suptitle(f"{name} has no usable file", parse_math=False)
            return
        if cell.cube == SPECTRA:
            title, curves = name, record.curves(values)
        else:
            luminosity, fwhm_kms, title = 0.0, 0.0, f"{name}, with no line planted"
            if not cell.cube:
                luminosity = self._luminosities[cell.indices["log_luminosity"][0]]
                fwhm_kms = cell.coords["fwhm_kms"][0]
                title = f"{name}, with a line of {luminosity:.2g} erg/s and {fwhm_kms:,.0f} km/s"
            planted = (cell.seeds, luminosity, fwhm_kms, self.settings.profile)
            values = {key: each[0] for key, each in backdrop.plant(*planted).items()}
            searched = Searched.of(backdrop.channels, backdrop.spectra(*planted)[0])
            curves = searched.curves(self._flux_unit(name, backdrop))
        verdict = VERDICTS[judge(values, self.settings.selection).code]
        curves.draw(figure, title, verdict, float(values["delta_bic"]))

    def _flux_unit(self, name: str, backdrop: Backdrop) -> float:
        """That of a backdrop, erg/s/cm²/Å."""
        z = next(row.z for row in self.parent.rows(name) if row.z > 0)
        area_cm2 = float(physics.luminosity_per_flux_cm2(z, self.settings.cosmology))
        return backdrop.luminosity_per_flux / (area_cm2 * angstrom_per_kms(z))
