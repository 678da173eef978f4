"""`farm.fit_relation` and its result."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from farm.inference.flag import Flag, Flags
from farm.inference.posterior import Posterior, Quantity
from farm.inference.provenance import Provenance
from farm.inference.result import Fit
from farm.published import PIVOT, Relation
from farm.relation.latex import latex_table
from farm.relation.likelihood import RelationLikelihood
from farm.relation.options import SetUp, set_up
from farm.relation.posterior import counted, draw_posterior, reported
from farm.relation.prior import QUANTITIES
from farm.relation.verdict import Variation, Verdict, judge
from farm.text import interval, table

if TYPE_CHECKING:
    from farm.relation.checks import ModelCheck
    from farm.relation.functions import NumberDensity

PRIOR_LIMITED = Flag("prior_limited", "the prior shapes some parameters; quote their intervals, not medians")
NOT_CONVERGED = Flag("not_converged", "too few effective samples; raise sampler.max_steps")
POOR_FIT = Flag("poor_fit", "the model does not describe the data; check the selection and look for outliers")
CONTRADICTED = Flag(
    "contradicts_selection", "rows lie where the selection allows none (see the notes); check it"
)
_LABELS = QUANTITIES | {
    "log_ratio": ("dex", f"log M_BH/M* at log M* = {PIVOT:g}"),
    "evolution": ("1", "slope of log M_BH against log(1 + z)"),
    "p_ac": ("1", "fraction of black holes that are unobscured broad-line AGN"),
    "n_obs": ("1", "AGN expected in the survey"),
    "virial_scatter": ("dex", "scatter of virial masses about true ones"),
    "eddington_mean": ("dex", "mean log Eddington ratio"),
    "eddington_scatter": ("dex", "scatter of the log Eddington ratio"),
}


class ConvergenceWarning(UserWarning):
    """A chain stopped short of the effective samples that were asked for."""


@dataclass(frozen=True, kw_only=True, eq=False)
class RelationFit(Fit):
    """A fitted relation and the verdict on it. `fit["slope"]` is a posterior's [p16, p50, p84].

    Attributes:
        verdict: How the relation stands against a local one.
        model_check: Whether the model describes the data; None but for `forward`.
        mass_function: With `luminosity_function`, None without a parent sample, counts or an area.
        ess: The effective samples of each parameter; `r_hat` is Gelman and Rubin's statistic.
        acceptance: The share of the chain's moves that were accepted.
        converged: Whether every parameter has the effective samples that were asked for.
        prior_limited: The parameters whose posterior the prior shapes.
        n_errors_raised: Rows whose error in log M_BH was raised to the floor.
        skipped: The names of the rows that were left out.
        likelihood: What was sampled.
    """

    quantities: ClassVar[Mapping[str, Quantity]] = {name: Quantity(*text) for name, text in _LABELS.items()}

    verdict: Verdict
    model_check: ModelCheck | None
    mass_function: NumberDensity | None = field(repr=False)
    luminosity_function: NumberDensity | None = field(repr=False)
    ess: dict[str, float]
    r_hat: dict[str, float]
    acceptance: float
    converged: bool
    prior_limited: list[str]
    n_errors_raised: int
    skipped: list[str]
    likelihood: RelationLikelihood = field(repr=False)

    @property
    def relation(self) -> Relation:
        """At the posterior's medians."""
        return Relation(self["slope"][1], self["norm"][1], self["scatter"][1], "This fit")

    def answer(self) -> str:
        settings = self.likelihood.settings
        words = self.verdict.sentence(f" and z = {self.likelihood.pivot_z:g}" * settings.evolution)
        doubts = {
            POOR_FIT: "the model does not describe the data",
            CONTRADICTED: "rows contradict their selection",
        }
        if raised := [text for flag, text in doubts.items() if flag in self.flags]:
            words += f" But {', and '.join(raised)}."
        if any(
            survey.selection is None or survey.selection.label == "none" for survey in self.likelihood.surveys
        ):
            words += " No selection is allowed for." if len(self.likelihood.surveys) == 1 else ""
        return words

    def details(self) -> Iterator[tuple[str, str]]:
        yield from self.caveats()
        if self.verdict.variations:
            yield "", "\n" + table(self.variation_rows())
        yield "", "\n" + table(self.parameter_rows()) + "\n"
        yield "norm", "log M_BH, and log_ratio log M_BH/M*, at M* = 1e9 Msun"
        yield "method", self.likelihood.settings.method
        for survey in self.survey_rows():
            among = f" among {survey['galaxies']} galaxies" if survey["galaxies"] else ""
            hosts = f"; hosts: {survey['population']}" if survey["population"] else ""
            masses = "virial" if survey["virial"] else "not virial"
            counts = f"{survey['name']}: {survey['objects']} black holes{among}, masses {masses}"
            yield "survey", f"{counts}; selection: {survey['selection'] or 'ignored'}{hosts}"

    def caveats(self) -> Iterator[tuple[str, str]]:
        """What would explain the offset away, and whether the model holds, as labelled lines."""
        verdict, needed = self.verdict, "no scatter within the priors would make the local relation fit"
        if verdict.scatter_needed:
            needed = (
                f"the local relation would need a scatter of {interval(verdict.scatter_needed)} dex, "
                f"and would then fit worse by a chi-squared of {verdict.scatter_delta_chi2:.1f}"
            )
        yield "scatter", needed
        yield (
            "mass scale",
            f"a shift of {interval(verdict.virial_shift)} dex in every M_BH would erase the offset",
        )
        if self.model_check:
            yield "check", str(self.model_check)

    def variation_rows(self) -> list[dict[str, Any]]:
        """The offset as fitted, and under each other assumption."""
        verdict = self.verdict
        fitted = Variation("as fitted", verdict.offset, verdict.p_above, verdict.scatter_needed)
        return [
            {"assumption": change, "offset": offset, "p_above": f"{p_above:.3f}", "scatter needed": scatter}
            for change, offset, p_above, scatter in (fitted, *verdict.variations)
        ]

    def parameter_rows(self) -> list[dict[str, Any]]:
        """Each posterior, with its convergence."""
        return [
            {
                "parameter": name,
                "posterior": interval(self[name], self.digits(name)),
                "ess": int(self.ess[name]) if name in self.ess else None,
                "r_hat": self.r_hat.get(name),
                "flag": "limited by its prior" if name in self.prior_limited else "",
            }
            for name in self.posterior
        ]

    def survey_rows(self) -> list[dict[str, Any]]:
        """What each survey holds, and how it was modelled."""
        forward = self.likelihood.forward
        return [
            {
                "name": survey.name,
                "objects": int(survey.sample.detected.sum()),
                "galaxies": len(survey.sample) if survey.is_parent else None,
                "virial": bool(survey.virial_scatter),
                "selection": survey.selection.label if survey.selection else None,
                "population": forward[place].hosts.label if forward else None,
            }
            for place, survey in enumerate(self.likelihood.surveys)
        ]

    def digits(self, name: str) -> int:
        """The decimals that show a posterior's width: two, or more if it is narrow."""
        low, middle, high = self[name]
        return int(np.clip(np.ceil(0.5 - np.log10(max(min(middle - low, high - middle), 1e-9))), 2, 5))

    def latex(self) -> str:
        """The parameters and the verdict, as a LaTeX table that needs no package."""
        rows = [(name, self[name], self.digits(name)) for name in self.posterior]
        return latex_table(rows, self.verdict, self.survey_rows())

    def summary(self) -> dict[str, Any]:
        likelihood, surveys = self.likelihood, self.survey_rows()
        verdict = asdict(self.verdict) | {"sentence": self.answer()}
        verdict["variations"] = [each._asdict() for each in self.verdict.variations]
        functions = {"mass_function": self.mass_function, "luminosity_function": self.luminosity_function}
        return (
            {"verdict": verdict}
            | super().summary()
            | {
                "verdict": verdict,
                "model_check": self.model_check and asdict(self.model_check),
                "pivot": PIVOT,
                "pivot_z": likelihood.pivot_z if likelihood.settings.evolution else None,
                "method": likelihood.settings.method,
                **{key: _listed(survey[key] for survey in surveys) for key in ("selection", "population")},
                "surveys": surveys,
                "n_objects": len(likelihood.detections),
                "n_galaxies": len(likelihood.sample),
                "n_upper_limits": int(likelihood.detections.mstar_is_limit.sum()),
                "n_mbh_upper_limits": int(likelihood.sample.mbh_is_limit.sum()),
                **{name: function and function.summary() for name, function in functions.items()},
                "settings": likelihood.settings.model_dump(mode="json"),
            }
        )


def fit_relation(catalogue: Any, **options: Any) -> RelationFit:
    """Fit the M_BH–M★ relation and say whether it lies above a local one, as `farm fit-relation` does.

    Args:
        catalogue: A census store, a table or its path, a dict of arrays, "jades" or "jdeep"; a list of
            those; or a TOML file that lists surveys.
        options: Any of the following, as keywords.
        method: "forward" (the default), "truncated" or "uncorrected".
        preset: A paper's whole set-up, "ziparo" or "li".
        selection: A broad-line store, a file exported from one, a `SelectionFunction`, a census or "ziparo";
            or a list with one for each table.
        limit_lbol: The least log L_bol, erg/s.
        limit_luminosity: The least log L of broad Hα, erg/s.
        limit_fwhm: The least FWHM of the broad line, km/s.
        limit_mbh: The least true log M_BH, M☉. Masses are then not taken as virial.
        no_selection: True if every black hole is in the sample, whatever its mass.
        against: The local relation of the verdict; "rv15" by default.
        evolution: True to fit a term in log(1 + z).
        area: The survey's area in arcmin², for mass and luminosity functions.
        targeted: The share of that area's galaxies that were searched.
        columns: The table's own names for columns, as in `{"log_mstar": "logM"}`.
        missing: Numbers or words that stand for no value in the table.
        seed: Fixes the random numbers.
        overrides: Changes to settings, by dotted key.
    """
    fit = fit_surveys(set_up(catalogue, **options))
    if not fit.converged:
        warnings.warn(f"the chain has {NOT_CONVERGED.advice}", ConvergenceWarning, stacklevel=2)
    return fit


def fit_surveys(given: SetUp) -> RelationFit:
    """Sample the posterior of catalogues that have been read, and judge it."""
    likelihood, catalogues = given.likelihood, given.catalogues
    settings, rng = likelihood.settings, np.random.default_rng([likelihood.seed, 1])
    draws, chain = draw_posterior(likelihood, likelihood.space, settings.sampler, rng)
    derived = {"log_ratio": draws["norm"] - PIVOT} | counted(likelihood, draws, rng)
    watched = reported(likelihood.space)
    limited = settings.prior.limited({name: draws[name] for name in watched})
    draws |= derived

    check, masses, luminosities = None, None, None
    if likelihood.forward:  # these load numba
        from farm.relation.checks import check_model
        from farm.relation.functions import number_densities

        check = check_model(likelihood, draws, rng)
        masses, luminosities = number_densities(likelihood, draws, rng)
    converged = bool(chain.effective_samples.min() >= settings.sampler.effective_samples)
    doubts = {
        PRIOR_LIMITED: limited,
        NOT_CONVERGED: not converged,
        POOR_FIT: check and not check.passed,
        CONTRADICTED: any(each.contradicted for each in catalogues),
    }
    return RelationFit(
        posterior=Posterior({name: draws[name] for name in _LABELS if name in watched or name in derived}),
        verdict=judge(likelihood, draws, rng),
        model_check=check,
        mass_function=masses,
        luminosity_function=luminosities,
        ess=dict(zip(watched, chain.effective_samples.round().tolist(), strict=True)),
        r_hat=dict(zip(watched, chain.r_hat.tolist(), strict=True)),
        acceptance=chain.acceptance,
        converged=converged,
        prior_limited=limited,
        n_errors_raised=sum(each.errors_raised for each in catalogues),
        skipped=[name for each in catalogues for name in each.table.skipped],
        likelihood=likelihood,
        flags=Flags.where(doubts),
        notes=given.notes(),
        provenance=Provenance(settings, given.inputs),
    )


def _listed(labels: Iterable[str | None]) -> str | None:
    return "; ".join(dict.fromkeys(filter(None, labels))) or None
