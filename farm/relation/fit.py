"""`farm.fit_relation` and its result."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from farm.inference.flag import Flag, Flags
from farm.inference.posterior import Posterior, Quantity
from farm.inference.provenance import Provenance
from farm.inference.result import Fit
from farm.published import PIVOT, Relation
from farm.relation.likelihood import RelationLikelihood, set_up
from farm.relation.posterior import COUNT_QUANTITIES, draw_posterior
from farm.relation.prior import QUANTITIES
from farm.text import interval, table

PRIOR_LIMITED = Flag("prior_limited", "the prior shapes the parameters marked above; quote their intervals")
NOT_CONVERGED = Flag("not_converged", "too few effective samples; raise sampler.max_steps")
_LABELS = QUANTITIES | {"log_ratio": ("dex", f"log M_BH/M* at log M* = {PIVOT:g}")} | COUNT_QUANTITIES


class ConvergenceWarning(UserWarning):
    """A chain stopped short of the effective samples that were asked for."""


@dataclass(frozen=True, kw_only=True, eq=False)
class RelationFit(Fit):
    """A fitted relation. `fit["slope"]` is a posterior's [p16, p50, p84].

    Attributes:
        ess: The effective samples of each parameter; `r_hat` is Gelman and Rubin's statistic.
        acceptance: The share of the chain's moves that were accepted.
        converged: Whether every parameter has the effective samples that were asked for.
        prior_limited: The parameters whose posterior the prior shapes.
        n_errors_raised: Rows whose error in log M_BH was raised to the floor.
        skipped: The names of the rows that were left out.
    """

    quantities: ClassVar[Mapping[str, Quantity]] = {name: Quantity(*text) for name, text in _LABELS.items()}

    likelihood: RelationLikelihood = field(repr=False)
    ess: dict[str, float]
    r_hat: dict[str, float]
    acceptance: float
    converged: bool
    prior_limited: list[str]
    n_errors_raised: int = 0
    skipped: list[str] = field(default_factory=list)

    @property
    def relation(self) -> Relation:
        """At the posterior's medians."""
        return Relation(self["slope"][1], self["norm"][1], self["scatter"][1], "This fit")

    def answer(self) -> str:
        return (
            f"By the {self.likelihood.settings.method} method, {len(self.likelihood.sample)} objects give "
            f"log M_BH = {interval(self['norm'])} at M* = 1e9 Msun, and a slope of {interval(self['slope'])}."
        )

    def details(self) -> Iterator[tuple[str, str]]:
        rows = [
            {
                "parameter": name,
                "posterior": self[name],
                "ess": self.ess.get(name),
                "r_hat": self.r_hat.get(name),
                "flag": "limited by its prior" if name in self.prior_limited else "",
            }
            for name in self.posterior
        ]
        yield "", table(rows) + "\n"
        summary = self.summary()
        yield from ((key, summary[key]) for key in ("selection", "population") if summary[key])

    def summary(self) -> dict[str, Any]:
        settings, selection = self.likelihood.settings, self.likelihood.selection
        return super().summary() | {
            "pivot": PIVOT,
            "method": settings.method,
            "selection": selection.label if selection else None,
            "population": settings.population.label if settings.method == "forward" else None,
            "n_objects": len(self.likelihood.sample),
            "n_upper_limits": int(self.likelihood.sample.is_limit.sum()),
            "settings": settings.model_dump(mode="json"),
        }


def fit_relation(catalogue: Any, **options: Any) -> RelationFit:
    """Fit the M_BH–M★ relation, as `farm fit-relation` does.

    Args:
        catalogue: A path, a table, a dict of arrays, "jades" or "jdeep".
        method: "forward" (the default), "truncated" or "uncorrected".
        preset: A paper's whole set-up, "ziparo" or "li".
        selection: A broad-line store, a file exported from one, a `SelectionFunction` or "ziparo".
        limit_lbol: The least log L_bol, erg/s.
        limit_fwhm: The least FWHM of the broad line, km/s.
        limit_mbh: The least true log M_BH, M☉.
        columns: The table's own names for columns, as in `{"log_mstar": "logM"}`.
        seed: Fixes the random numbers.
        overrides: Changes to settings, by dotted key.
    """
    read, likelihood = set_up(catalogue, **options)
    fit = fit_likelihood(likelihood, np.random.default_rng([likelihood.settings.seed, 1]))
    if not fit.converged:
        warnings.warn(f"the chain has {NOT_CONVERGED.advice}", ConvergenceWarning, stacklevel=2)
    provenance = Provenance(likelihood.settings, read.inputs)
    return replace(
        fit, notes=read.notes, skipped=read.skipped, n_errors_raised=read.errors_raised, provenance=provenance
    )


def fit_likelihood(likelihood: RelationLikelihood, rng: np.random.Generator) -> RelationFit:
    """Sample the posterior of a real catalogue or of a mock one."""
    settings = likelihood.settings
    draws, chain = draw_posterior(likelihood, rng)
    converged = bool(chain.effective_samples.min() >= settings.sampler.effective_samples)
    limited = settings.prior.limited(draws)
    return RelationFit(
        likelihood=likelihood,
        posterior=Posterior(draws | {"log_ratio": draws["norm"] - PIVOT}),
        ess=dict(zip(QUANTITIES, chain.effective_samples.round().tolist(), strict=True)),
        r_hat=dict(zip(QUANTITIES, chain.r_hat.tolist(), strict=True)),
        acceptance=chain.acceptance,
        converged=converged,
        prior_limited=limited,
        flags=Flags.where({PRIOR_LIMITED: limited, NOT_CONVERGED: not converged}),
    )
