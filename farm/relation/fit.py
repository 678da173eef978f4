"""`farm.fit_relation` and its result."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from farm import __version__
from farm.inference.chains import Chain
from farm.published import PIVOT, Relation
from farm.relation.catalogue import Catalogue
from farm.relation.likelihood import RelationLikelihood, set_up
from farm.relation.posterior import COUNT_QUANTITIES, draw_posterior
from farm.relation.prior import QUANTITIES

if TYPE_CHECKING:
    import xarray as xr

PERCENTILES = (16, 50, 84)
_DESCRIPTIONS = QUANTITIES | COUNT_QUANTITIES | {"log_ratio": ("dex", f"log M_BH/M* at log M* = {PIVOT:g}")}


class ConvergenceWarning(UserWarning):
    """A chain stopped short of the effective samples that were asked for."""


@dataclass(frozen=True, eq=False)
class RelationFit:
    """`draws` are over (walker, step). `fit["slope"]` is a posterior's [p16, p50, p84]."""

    catalogue: Catalogue
    likelihood: RelationLikelihood
    draws: dict[str, np.ndarray]
    chain: Chain

    def __getitem__(self, name: str) -> list[float]:
        return np.percentile(self.draws[name], PERCENTILES).tolist()

    @property
    def converged(self) -> bool:
        return bool(self.chain.effective_samples.min() >= self.likelihood.settings.sampler.effective_samples)

    @property
    def prior_limited(self) -> list[str]:
        return self.likelihood.settings.prior.limited(self.draws)

    @property
    def relation(self) -> Relation:
        """At the posterior's medians."""
        return Relation(self["slope"][1], self["norm"][1], self["scatter"][1], "This fit")

    def summary(self) -> dict[str, Any]:
        """All that `--json` prints."""
        settings, selection = self.likelihood.settings, self.likelihood.selection
        return {
            **{name: self[name] for name in self.draws},
            "pivot": PIVOT,
            "method": settings.method,
            "selection": selection.label if selection else None,
            "population": settings.population.label if settings.method == "forward" else None,
            "n_objects": len(self.catalogue.sample),
            "n_upper_limits": int(self.catalogue.sample.is_limit.sum()),
            "n_errors_raised": self.catalogue.errors_raised,
            "skipped": self.catalogue.skipped,
            "converged": self.converged,
            "ess": dict(zip(QUANTITIES, self.chain.effective_samples.round().tolist(), strict=True)),
            "r_hat": dict(zip(QUANTITIES, self.chain.r_hat.tolist(), strict=True)),
            "acceptance": self.chain.acceptance,
            "prior_limited": self.prior_limited,
            "flags": ["prior_limited"] * bool(self.prior_limited) + ["not_converged"] * (not self.converged),
            "notes": self.catalogue.notes,
            "settings": settings.model_dump(mode="json"),
        }

    def to_xarray(self) -> xr.Dataset:
        """The draws over (chain, draw), as ArviZ names them."""
        import xarray as xr

        walkers, steps = self.draws["slope"].shape
        variables = {
            name: (
                ("chain", "draw"),
                draws,
                dict(zip(("units", "long_name"), _DESCRIPTIONS[name], strict=True)),
            )
            for name, draws in self.draws.items()
        }
        attributes = {"farm_version": __version__, "settings": self.likelihood.settings.model_dump_json()}
        return xr.Dataset(variables, {"chain": np.arange(walkers), "draw": np.arange(steps)}, attributes)

    def save_chain(self, path: str | Path) -> None:
        """netCDF, with the draws in the root for xarray and in the group `posterior` for ArviZ."""
        dataset = self.to_xarray()
        dataset.to_netcdf(path, engine="h5netcdf")
        dataset.to_netcdf(path, mode="a", group="posterior", engine="h5netcdf")


def fit_relation(
    catalogue: Any,
    *,
    method: str | None = None,
    preset: str | None = None,
    selection: Any = None,
    limit_lbol: float | None = None,
    limit_fwhm: float | None = None,
    limit_mbh: float | None = None,
    columns: Any = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> RelationFit:
    """Fit the M_BH–M★ relation, as `farm fit-relation` does.

    `catalogue` is a path, a table, a dict of arrays, "jades" or "jdeep". `selection` is a broad-line store,
    an exported file, a `SelectionFunction` or "ziparo". `overrides` changes settings by dotted key.
    """
    read, likelihood = set_up(
        catalogue,
        method=method,
        preset=preset,
        selection=selection,
        limit_lbol=limit_lbol,
        limit_fwhm=limit_fwhm,
        limit_mbh=limit_mbh,
        columns=columns,
        seed=seed,
        overrides=overrides,
    )
    draws, chain = draw_posterior(likelihood, np.random.default_rng([likelihood.settings.seed, 1]))
    fit = RelationFit(read, likelihood, draws | {"log_ratio": draws["norm"] - PIVOT}, chain)
    if not fit.converged:
        warnings.warn(
            f"the chain has only {chain.effective_samples.min():.0f} of the "
            f"{likelihood.settings.sampler.effective_samples} effective samples wanted; "
            "raise sampler.max_steps",
            ConvergenceWarning,
            stacklevel=2,
        )
    return fit
