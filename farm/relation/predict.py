"""`farm.predict`: what a survey would see of a given relation (Li §5.1–5.2, §6.1 and appendix)."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field
from scipy.special import ndtr, softmax

from farm.errors import InputError
from farm.inference.provenance import Provenance
from farm.inference.result import Result
from farm.job import described
from farm.published import Relation
from farm.relation.counts import WHOLE_SKY_ARCMIN2, ExpectedCount, Footprint
from farm.relation.cuts import LOG_EDDINGTON, Cuts
from farm.relation.mock import TrueMasses, observe, true_masses
from farm.relation.population import Population
from farm.relation.relation_choice import choose_relation
from farm.relation.selection import Selection, from_cuts
from farm.settings import Settings, validate, with_overrides
from farm.text import table

if TYPE_CHECKING:
    import xarray as xr

MOST_MOCKS = 10**6
_BIN = 0.1

#: Li §4 and §5.2. It gives no area for SHELLQs, so that count is for one square degree.
SURVEYS: dict[str, dict[str, Any]] = {
    "jdeep": {"cuts": {"log_lbol": 44.1, "fwhm_kms": 1000.0}},
    "shellqs": {
        "cuts": {"log_lbol": 46.2, "fwhm_kms": 1000.0},
        "counts": {"area_arcmin2": 3600.0, "z": [6.0, 6.4], "log_mstar": [6.0, 12.5]},
    },
    "quasars": {
        "cuts": {"log_lbol": 47.2, "fwhm_kms": 1000.0},
        "counts": {"area_arcmin2": WHOLE_SKY_ARCMIN2 / 2, "z": [5.0, 7.0], "log_mstar": [9.8, 11.5]},
    },
}


class PredictSettings(Settings):
    """All that `--set` can change."""

    cuts: Cuts = Field(Cuts(), description="The survey's limits")
    counts: Footprint = Field(Footprint(), description="Where AGN are counted")
    population: Population = Field(Population(), description="The parent galaxies")
    z: float = Field(5.2, ge=0, le=20, description="Redshift of the distributions and mocks")
    mbh_error: float = Field(0.35, ge=0, le=3, description="Error of log M_BH, dex")
    mstar_error: float = Field(0.45, ge=0, le=3, description="Error of log M★, dex")
    p_ac: float = Field(0.1, gt=0, le=1, description="Active fraction, at M_BH = 10⁷ M☉")
    active_gamma: float = Field(0.0, ge=0, le=10, description="The active fraction goes as (log M_BH − 4)^γ")
    seed: int = Field(1, ge=0, description="Fixes the mock catalogue")


@dataclass(frozen=True, eq=False)
class Prediction(Result):
    """What a survey would see.

    Attributes:
        relation: The intrinsic relation.
        survey: The name of the survey whose numbers `settings` started from.
        settings: The survey's limits, footprint and errors.
    """

    relation: Relation
    survey: str
    settings: PredictSettings

    @property
    def log_mstar(self) -> np.ndarray:
        """The observed log M★ at which relations and distributions are given."""
        low, high = (round(end / _BIN, 6) for end in self.settings.population.range)
        return np.arange(math.ceil(low), math.floor(high) + 1) / round(1 / _BIN)

    @cached_property
    def observed_log_mbh(self) -> np.ndarray:
        """The mean observed log M_BH at each `log_mstar` (Li eq. 7)."""
        return self._true.mean_log_mbh(self.log_mstar, self.settings.mstar_error)

    @property
    def n_obs(self) -> float:
        """AGN expected in the footprint; NaN for a flat population, which has no number density."""
        if self.settings.population.flat:
            return math.nan
        return float(self.count(self.relation.slope, self.relation.norm, self.relation.scatter))

    @property
    def has_permitted_region(self) -> bool:
        """Li gives a range of acceptable counts for JDEEP alone."""
        has_range = self.survey == "jdeep" or "n_obs" in self.settings.counts.model_fields_set
        return has_range and not self.settings.population.flat

    def count(self, slope: Any, norm: Any, scatter: Any) -> np.ndarray:
        """`n_obs` for other relations. The arguments broadcast."""
        theta = np.stack(np.broadcast_arrays(slope, norm, scatter), axis=-1)
        return self.settings.p_ac * self._expected(theta.reshape(-1, 3)).reshape(theta.shape[:-1])

    def distribution(self) -> xr.DataArray:
        """The density of detected AGN over observed masses (Li eq. 6), averaged over 0.1 dex bins."""
        import xarray as xr

        true, settings = self._true, self.settings
        log_mbh = np.arange(0, 141) / round(1 / _BIN)
        probability = softmax(true.log_probability)
        binned = _binning(self.log_mstar, true.log_mstar, settings.mstar_error) @ probability
        binned = binned @ _binning(log_mbh, true.log_mbh, settings.mbh_error).T
        coords = {
            "log_mstar": described("log_mstar", self.log_mstar, "dex", "observed log M*"),
            "log_mbh": described("log_mbh", log_mbh, "dex", "observed log M_BH"),
        }
        attrs = {"units": "dex-2", "long_name": "probability density of detected AGN"}
        return xr.DataArray(binned / _BIN**2, coords, list(coords), "density", attrs)

    def permitted_region(self) -> xr.Dataset:
        """Counts over intercept and scatter at this slope, and which are acceptable (Li Fig. 4)."""
        import xarray as xr

        intercept, scatter = self.relation.intercept + np.linspace(-4, 3, 141), np.linspace(0.1, 2, 39)
        norm = intercept + self.relation.norm - self.relation.intercept
        n_obs = self.count(self.relation.slope, norm, scatter[:, None])
        low, high = self.settings.counts.n_obs
        dims = "scatter", "intercept"
        variables = {
            "n_obs": described(dims, n_obs, "1", "AGN expected"),
            "permitted": described(dims, (n_obs > low) & (n_obs < high), "1", "permitted"),
            "scatter": described("scatter", scatter, "dex", "intrinsic scatter"),
            "intercept": described("intercept", intercept, "dex", "log M_BH at log M* = 0"),
        }
        return xr.Dataset(variables)

    def to_xarray(self) -> xr.Dataset:
        """The distribution, the observed relation and, if there is one, the permitted region."""
        dataset = self.distribution().to_dataset()
        dataset["observed_log_mbh"] = described(
            "log_mstar", self.observed_log_mbh, "dex", "mean observed log M_BH"
        )
        return dataset.merge(self.permitted_region()) if self.has_permitted_region else dataset

    def mock(self, count: int) -> dict[str, np.ndarray]:
        """A catalogue of detected AGN (Li Fig. 6), in columns that `fit_relation` reads."""
        if not 1 <= count <= MOST_MOCKS:
            raise InputError(f"a mock catalogue has from 1 to {MOST_MOCKS:,} rows, not {count}")
        settings, rng = self.settings, np.random.default_rng(self.settings.seed)
        log_mstar, log_mbh = self._true.draw(count, rng)
        log_lbol, fwhm_kms = settings.cuts.draw(log_mbh, rng)
        seen = observe(
            log_mstar, log_mbh, settings.mstar_error, settings.mbh_error, settings.z, math.nan, rng
        )
        return {
            "z": seen.z,
            "log_mbh": seen.log_mbh,
            "log_mbh_err": seen.mbh_errors[:, 0],
            "log_mstar": seen.log_mstar,
            "log_mstar_err": seen.mstar_errors[:, 0],
            "log_lbol": log_lbol,
            "fwhm_kms": fwhm_kms,
            "log_eddington_ratio": log_lbol - seen.log_mbh - LOG_EDDINGTON,
            "true_log_mbh": log_mbh,
            "true_log_mstar": log_mstar,
            "true_log_eddington_ratio": log_lbol - log_mbh - LOG_EDDINGTON,
        }

    def answer(self) -> str:
        relation, counts = self.relation, self.settings.counts
        opening = (
            f"{relation.label} (slope {relation.slope:.3g}, intercept {relation.intercept:.3g}, "
            f"scatter {relation.scatter:.3g}) in {self.survey}"
        )
        if self.settings.population.flat:
            return f"{opening}: a flat population has no number density, and so no count."
        return (
            f"{opening}: n_obs = {self.n_obs:.3g} in {counts.area_arcmin2:.4g} arcmin2 at p_ac = "
            f"{self.settings.p_ac:g}, for z {counts.z[0]:g} to {counts.z[1]:g} and "
            f"log M* {counts.log_mstar[0]:g} to {counts.log_mstar[1]:g}."
        )

    def details(self) -> Iterator[tuple[str, str]]:
        settings, summary = self.settings, self.summary()
        names = "log_mstar", "intrinsic_log_mbh", "observed_log_mbh"
        shown = np.flatnonzero(self.log_mstar % 0.5 == 0)
        yield "", table([{name: f"{summary[name][row]:.2f}" for name in names} for row in shown]) + "\n"
        yield "selection", settings.cuts.label or "none"
        yield "errors", f"{settings.mbh_error:g} dex in M_BH and {settings.mstar_error:g} dex in M*"

    def summary(self) -> dict[str, Any]:
        """All that `--json` prints."""
        relation, (low, high), n_obs = self.relation, self.settings.counts.n_obs, self.n_obs
        return super().summary() | {
            "relation": relation.label,
            **{name: getattr(relation, name) for name in ("slope", "intercept", "scatter", "norm")},
            "survey": self.survey,
            "n_obs": n_obs,
            "permitted": low < n_obs < high if self.has_permitted_region else None,
            "log_mstar": self.log_mstar.tolist(),
            "intrinsic_log_mbh": relation.log_mbh(self.log_mstar).tolist(),
            "observed_log_mbh": self.observed_log_mbh.tolist(),
            "settings": self.settings.model_dump(mode="json"),
        }

    @cached_property
    def _selection(self) -> Selection:
        cuts = from_cuts(self.settings.cuts)
        if not self.settings.active_gamma:
            return cuts
        # Li's appendix: p_ac ∝ (0.1 m − 0.4)^γ, and 0 below m = 4.
        log_mbh = np.arange(cuts.log_mbh[0], 15, 0.02)
        omega = np.interp(log_mbh, cuts.log_mbh, cuts.omega.ravel())
        omega *= (np.maximum(log_mbh - 4, 0) / 3) ** self.settings.active_gamma
        return replace(cuts, log_mbh=log_mbh, omega=omega.reshape(1, 1, 1, -1))

    @cached_property
    def _true(self) -> TrueMasses:
        settings = self.settings
        selection = self._selection if settings.cuts.label or settings.active_gamma else None
        return true_masses(self.relation, settings.population, selection, settings.z)

    @cached_property
    def _expected(self) -> ExpectedCount:
        return ExpectedCount(self.settings.counts, self._selection, self.settings.population)


def predict(
    relation: Any = "kh13",
    survey: str = "jdeep",
    *,
    selection: bool = True,
    errors: bool = True,
    overrides: Mapping[str, Any] | None = None,
) -> Prediction:
    """What a survey would see, as `farm predict` gives it.

    Args:
        relation: A published one's name, (slope, intercept, scatter), or a fit's `relation`.
        survey: "jdeep", "shellqs" or "quasars".
        selection: False switches the survey's limits off.
        errors: False switches measurement errors off.
        overrides: Changes to the survey's settings, by dotted key.
    """
    if survey not in SURVEYS:
        raise InputError(
            f"unknown survey {survey!r}; choose from {', '.join(SURVEYS)}, and change its numbers"
        )
    off: dict[str, Any] = {} if errors else {"mbh_error": 0.0, "mstar_error": 0.0}
    if not selection:
        off |= dict.fromkeys(("cuts.log_lbol", "cuts.fwhm_kms", "cuts.log_mbh"))
    settings = validate(PredictSettings, with_overrides(SURVEYS[survey], {**(overrides or {}), **off}))
    return Prediction(choose_relation(relation), survey, settings, provenance=Provenance(settings))


def _binning(centres: np.ndarray, true: np.ndarray, error: float) -> np.ndarray:
    """The chance that each true value is observed in each bin, over (bin, true value)."""
    offsets, error = centres[:, None] - true, max(error, 1e-6)
    return ndtr((offsets + _BIN / 2) / error) - ndtr((offsets - _BIN / 2) / error)
