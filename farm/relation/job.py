"""The `recovery` job: fits mock surveys of known relations by each method (Ziparo §3.2)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from farm.errors import InputError
from farm.job import Arrays, Axis, Cells, Cube, Job, Results, Variable
from farm.published import PIVOT, Relation
from farm.relation.likelihood import RelationLikelihood
from farm.relation.mock import observe, true_masses
from farm.relation.prior import QUANTITIES
from farm.relation.recovery import QUANTILES, RecoverySettings, bias_and_coverage
from farm.relation.sample import Sample
from farm.relation.selection import Selection, choose_selection
from farm.relation.settings import METHODS

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

    from farm.figures import Part


class RecoveryJob(Job[RecoverySettings]):
    Settings = RecoverySettings
    example: ClassVar[Mapping[str, Any]] = {
        "relations": [{"name": "kh13", "slope": 1.17, "intercept": -4.03, "scatter": 0.3}],
        "cuts": {"log_lbol": 44.1, "fwhm_kms": 1000.0},
    }
    axis_settings = ("relations", "surveys")

    def cubes(self) -> Sequence[Cube]:
        settings = self.settings
        details = [None if truth is None else truth.model_dump() for truth in settings.truths.values()]
        axes = (
            Axis("relation", list(settings.truths), long_name="the true relation", details=details),
            Axis("survey", np.arange(settings.surveys), long_name="mock survey"),
        )
        # Not "method", which is an argument of xarray's `sel`.
        method = Axis("fitter", settings.methods, long_name="fitting method")
        parameter = Axis("parameter", list(QUANTITIES), long_name="parameter of the relation")
        quantile = Axis("quantile", QUANTILES, long_name="quantile of the posterior")
        variables = (
            Variable("truth", "1", "true value", extra=(parameter,)),
            Variable("posterior", "1", "quantiles of the posterior", extra=(method, parameter, quantile)),
            Variable("ess", "1", "least effective sample size of any parameter", extra=(method,)),
        )
        per_draw = 3e-5 * len(settings.methods) + 8e-7 * settings.objects
        return [Cube(axes, variables, seconds_per_cell=(settings.fit.effective_samples + 1000) * per_draw)]

    def prepare(self) -> Arrays:
        settings = self.settings
        selection = choose_selection(
            "ziparo" if settings.ziparo_boundaries else settings.selection, settings.cuts
        )
        assert selection is not None
        for name, grid in (("z", selection.z), ("noise", selection.noise)):
            value = getattr(settings, name)
            if value is not None and len(grid) > 1 and not grid[0] <= value <= grid[-1]:
                raise InputError(f"{name} = {value:g} is outside the selection's {grid[0]:g} to {grid[-1]:g}")
        return {name: np.asarray(value) for name, value in vars(selection).items() if name != "source"}

    def compute(self, cells: Cells) -> Mapping[str, np.ndarray]:
        truth, posterior, ess = zip(*(self._recover(cells, cell) for cell in range(len(cells))), strict=True)
        return {"truth": np.array(truth), "posterior": np.array(posterior), "ess": np.array(ess)}

    def reduce(self, results: Results) -> Mapping[str, xr.Dataset]:
        return {"recovery": bias_and_coverage(results.dataset(), self.settings.fit.effective_samples)}

    def summarize(self, reductions: Mapping[str, xr.Dataset]) -> list[dict[str, Any]]:
        recovery, rows = reductions["recovery"], []
        for relation in recovery.relation.values:
            for method in recovery.fitter.values:
                one = recovery.sel(relation=relation, fitter=method)
                row = {"relation": str(relation), "method": str(method), "surveys": int(one.surveys)}
                for figure, digits in (("bias", 3), ("coverage", 2)):
                    for parameter in RelationLikelihood.parameters:
                        value = float(one[figure].sel(parameter=parameter))
                        row[f"{parameter}_{figure}"] = round(value, digits) if math.isfinite(value) else None
                rows.append(row)
        return rows

    def report(self, results: Results) -> Iterable[Part]:
        from farm.relation.figures.recovery import recovery_report

        return recovery_report(self, results)

    def draw(self, cell: Cells, figure: Figure) -> None:
        """The mock survey with its true relation and each method's fit (Ziparo Fig. 3)."""
        relation, sample = self.survey(cell, 0)
        medians = self._recover(cell, 0)[1][..., QUANTILES.index(0.5)]
        axes = figure.subplots()
        log_mstar = np.linspace(sample.log_mstar.min() - 0.3, sample.log_mstar.max() + 0.3, 100)
        axes.plot(sample.log_mstar, sample.log_mbh, "o", color="0.55", ms=3, mew=0, label="detected")
        boundaries = self._selection.boundaries(log_mstar, np.full_like(log_mstar, self.settings.z))
        axes.plot(log_mstar, boundaries, ":", color="0.3", lw=1)[0].set_label("10% detected")
        axes.plot(log_mstar, relation.log_mbh(log_mstar), "k", label="true relation")
        for method, row in zip(self.settings.methods, medians, strict=True):
            median = dict(zip(QUANTITIES, row, strict=True))
            fitted = median["norm"] + median["slope"] * (log_mstar - PIVOT)
            axes.plot(log_mstar, fitted, "--", color=f"C{METHODS.index(method)}", label=method)
        axes.set(xlabel=r"$\log\,M_\star/M_\odot$", ylabel=r"$\log\,M_\mathrm{BH}/M_\odot$")
        axes.set_title(f"{relation.label}, survey {cell.coords['survey'][0]:g}", parse_math=False)
        axes.legend()

    def survey(self, cells: Cells, cell: int) -> tuple[Relation, Sample]:
        """One cell's true relation and the objects detected."""
        settings, rng, name = self.settings, cells.rng(cell), str(cells.coords["relation"][cell])
        truth = settings.truths[name]
        if truth is None:
            slope, norm, scatter = settings.fit.prior.draw(rng)
            relation = Relation(slope, norm, scatter, name)
        else:
            relation = truth.build()
        where = settings.z, settings.noise or math.nan
        masses = true_masses(relation, settings.population, self._selection, *where).draw(
            settings.objects, rng
        )
        return relation, observe(*masses, settings.mstar_error, settings.mbh_error, *where, rng)

    def _recover(self, cells: Cells, cell: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        from farm.relation.fit import fit_likelihood  # emcee takes a second to import

        relation, sample = self.survey(cells, cell)
        quantiles, ess = [], []
        for method in self.settings.methods:
            # A stream a method, so that its result does not depend on which others run.
            rng = np.random.default_rng([int(cells.seeds[cell]), 1 + METHODS.index(method)])
            likelihood = RelationLikelihood(sample, self.settings.for_method(method), self._selection, rng)
            fit = fit_likelihood(likelihood, rng)
            quantiles.append([fit.posterior.quantiles(name, QUANTILES) for name in QUANTITIES])
            ess.append(min(fit.ess.values()))
        return np.array([getattr(relation, name) for name in QUANTITIES]), np.array(quantiles), np.array(ess)

    @cached_property
    def _selection(self) -> Selection:
        arrays: dict[str, Any] = dict(self.prepared)
        return Selection(label=str(arrays.pop("label")), **arrays)
