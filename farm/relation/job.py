"""The `recovery` job: fits mock surveys of known relations by each method (Ziparo §3.2)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from farm.errors import InputError
from farm.job import Arrays, Axis, Cells, Cube, Job, Results, Variable
from farm.published import Relation
from farm.relation.agn import Activity
from farm.relation.likelihood import RelationLikelihood
from farm.relation.line_selection import LineSelection, Selection
from farm.relation.mock import Universe
from farm.relation.parameters import RELATION, Parameters
from farm.relation.posterior import draw_posterior
from farm.relation.prior import QUANTITIES
from farm.relation.recovery import QUANTILES, RecoverySettings, bias_and_coverage
from farm.relation.sample import Sample
from farm.relation.selection import MassSelection
from farm.relation.settings import METHODS, FitSettings
from farm.relation.sources import check_place, choose_selection, require_virial
from farm.relation.survey import Survey
from farm.relation.verdict import ANSWERS, answer_alone

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

    from farm.figures import Part

_UNSTORED = ("source", "note", "by_mass")


class RecoveryJob(Job[RecoverySettings]):
    """Simulates a survey in each cell, and gives it to the fit that real catalogues get."""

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
        parameter = Axis("parameter", settings.parameters, long_name="parameter of the relation")
        quantile = Axis("quantile", QUANTILES, long_name="quantile of the posterior")
        variables: tuple[Variable, ...] = (
            Variable("truth", "1", "true value", extra=(parameter,)),
            Variable("posterior", "1", "quantiles of the posterior", extra=(method, parameter, quantile)),
            Variable("ess", "1", "least effective sample size of any parameter", extra=(method,)),
        )
        if settings.preset is None:  # the papers give no verdict
            meanings = {"flag_values": list(range(len(ANSWERS))), "flag_meanings": " ".join(ANSWERS)}
            variables += (
                Variable("verdict", "1", "the verdict's answer", "int8", (method,), meanings),
                Variable("detections", "1", "AGN detected", "int32"),
            )
        detections = settings.galaxies * settings.p_ac / 4 if settings.galaxies else settings.objects
        per_draw = 1e-4 + 3e-5 * len(settings.methods) + 8e-7 * detections
        return [Cube(axes, variables, seconds_per_cell=(settings.fit.effective_samples + 1000) * per_draw)]

    def prepare(self) -> Arrays:
        settings = self.settings
        source = "ziparo" if settings.ziparo_boundaries else settings.selection
        selection = choose_selection(source, settings.cuts, settings.virial)
        check_place(selection, settings.z, settings.noise)
        if isinstance(selection, LineSelection) and source is not None:
            for method in settings.methods:
                require_virial(bool(settings.for_method(method).virial))
        if settings.line_errors and isinstance(selection, MassSelection):
            raise InputError("line_errors need a selection on lines: cuts, or a census")
        return {name: np.asarray(value) for name, value in vars(selection).items() if name not in _UNSTORED}

    def compute(self, cells: Cells) -> Mapping[str, np.ndarray]:
        rows = [self._recover(cells, cell) for cell in range(len(cells))]
        return {each.name: np.array([row[each.name] for row in rows]) for each in self.cubes()[0].variables}

    def reduce(self, results: Results) -> Mapping[str, xr.Dataset]:
        return {"recovery": bias_and_coverage(results.dataset(), self.settings.fit.effective_samples)}

    def summarize(self, reductions: Mapping[str, xr.Dataset]) -> list[dict[str, Any]]:
        recovery, rows = reductions["recovery"], []
        for relation in recovery.relation.values:
            for method in recovery.fitter.values:
                one = recovery.sel(relation=relation, fitter=method)
                row = {"relation": str(relation), "method": str(method), "surveys": int(one.surveys)}
                for figure, digits in (("bias", 3), ("coverage", 2)):
                    for parameter in RELATION:
                        value = float(one[figure].sel(parameter=parameter))
                        row[f"{parameter}_{figure}"] = round(value, digits) if math.isfinite(value) else None
                for answer in ANSWERS if "answer_share" in one else ():
                    row[answer] = round(float(one.answer_share.sel(answer=answer)), 3)
                rows.append(row)
        return rows

    def report(self, results: Results) -> Iterable[Part]:
        from farm.relation.figures.recovery import recovery_report

        return recovery_report(self, results)

    def draw(self, cell: Cells, figure: Figure) -> None:
        """The mock survey with its true relation and each method's fit (Ziparo Fig. 3)."""
        from farm.relation.figures.recovery import draw_survey

        truth, sample = self.survey(cell, 0)
        medians = self._recover(cell, 0)["posterior"][..., QUANTILES.index(0.5)]
        fits: dict[str, Relation] = {}
        for method, row in zip(self.settings.methods, medians, strict=True):
            median = dict(zip(QUANTITIES, row, strict=False))
            fits[method] = _relation(median)
        title = f"{cell.coords['relation'][0]}, survey {cell.coords['survey'][0]:g}"
        draw_survey(figure.subplots(), sample, self._selection, _relation(truth, title), fits)

    def survey(self, cells: Cells, cell: int) -> tuple[dict[str, float], Sample]:
        """One cell's true parameters, and its galaxies as they are observed."""
        settings, rng = self.settings, cells.rng(cell)
        truth = self._truth(str(cells.coords["relation"][cell]), rng)
        activity = Activity(*(truth[name] for name in Activity._fields)) if settings.virial else None
        noise = settings.noise or math.nan
        universe = Universe(
            _relation(truth), activity, settings.population, self._selection, settings.z, noise
        )
        if settings.galaxies:
            exact, detected = universe.parent(settings.galaxies, truth["p_ac"], rng)
        else:
            exact, detected = universe.detections(settings.objects, rng), np.ones(settings.objects, bool)
        errors = settings.mstar_error, settings.mbh_error
        virial_scatter = settings.cuts.activity.virial_scatter * settings.virial
        sample = universe.observe(exact, *errors, rng, settings.line_errors, virial_scatter)
        unseen = {
            name: np.where(detected, getattr(sample, name), np.nan) for name in ("log_mbh", "log_luminosity")
        }
        return truth, replace(sample, detected=detected, **unseen)

    def _truth(self, name: str, rng: np.random.Generator) -> dict[str, float]:
        settings = self.settings
        if (chosen := settings.truths[name]) is None:
            needed = {*Activity._fields, "p_ac"}
            return Parameters.of(settings.fit.prior, settings.cuts.activity, needed, {}).draw(rng)
        relation = chosen.build()
        others = settings.cuts.activity._asdict() | {"p_ac": settings.p_ac}
        return {key: getattr(relation, key) for key in QUANTITIES} | others

    def _recover(self, cells: Cells, cell: int) -> Arrays:
        settings, (truth, sample) = self.settings, self.survey(cells, cell)
        posteriors, ess, verdicts = [], [], []
        for method in settings.methods:
            # A stream a method, so that its result does not depend on which others run.
            seed, chosen = int(cells.seeds[cell]), settings.for_method(method)
            rng = np.random.default_rng([seed, 1 + METHODS.index(method)])
            likelihood = RelationLikelihood([self._as_survey(sample, chosen)], chosen, seed)
            draws, chain = draw_posterior(likelihood, likelihood.space, chosen.sampler, rng)
            fitted = [*QUANTITIES, *likelihood.space.free]
            columns = [draws[name] if name in fitted else np.nan for name in settings.parameters]
            posteriors.append([np.quantile(column, QUANTILES) for column in columns])
            ess.append(chain.effective_samples.min())
            verdicts.append(0 if settings.preset else ANSWERS.index(answer_alone(likelihood, draws, rng)))
        return {
            "truth": np.array([truth[name] for name in settings.parameters]),
            "posterior": np.array(posteriors),
            "ess": np.array(ess),
            "verdict": np.array(verdicts),
            "detections": sample.detected.sum(),
        }

    def _as_survey(self, sample: Sample, fit: FitSettings) -> Survey:
        """As the catalogue reader would have it."""
        selection: Selection | None = self._selection
        if not fit.virial:
            sample = replace(sample, log_luminosity=np.full(len(sample), np.nan))
            selection = None if fit.method == "uncorrected" else self._selection.by_mass
        is_parent = fit.method == "forward" and self.settings.galaxies is not None
        return Survey(sample if is_parent else sample.detections, selection, fit.virial_scatter, is_parent)

    @cached_property
    def _selection(self) -> Selection:
        if self.settings.virial and self.settings.cuts.label:
            return choose_selection(None, self.settings.cuts, virial=True)
        arrays: dict[str, Any] = {name: array[()] for name, array in self.prepared.items()}
        return LineSelection(**arrays) if "faint" in arrays else MassSelection(**arrays)


def _relation(values: Mapping[str, float], label: str = "") -> Relation:
    return Relation(values["slope"], values["norm"], values["scatter"], label)
