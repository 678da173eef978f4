"""`farm.predict`: what a survey would see of a given relation (Li §5.1–5.2, §6.1 and appendix)."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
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
from farm.relation import agn
from farm.relation.counts import JDEEP_FOOTPRINT, WHOLE_SKY_ARCMIN2, ExpectedCount, Footprint
from farm.relation.cuts import Cuts
from farm.relation.line_selection import LineSelection, Selection
from farm.relation.mock import TrueMasses, Universe
from farm.relation.population import Population
from farm.relation.relation_choice import choose_relation
from farm.relation.sources import SelectionSource, check_place, choose_selection
from farm.settings import Settings, layered, validate, with_overrides
from farm.spectra.grid import interpolate, locate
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
    counts: Footprint = Field(Footprint.model_validate(JDEEP_FOOTPRINT), description="Where AGN are counted")
    population: Population = Field(Population(), description="The parent galaxies")
    z: float = Field(5.2, ge=0, le=20, description="Redshift of the distributions and mocks")
    noise: float | None = Field(
        None, gt=0, description="Depth within a simulated selection; unset, the mean of all"
    )
    virial: bool = Field(False, description="Whether masses come from the selected lines, as a fit assumes")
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
        selection: What the limits, or the selection function that was given, amount to.
    """

    relation: Relation
    survey: str
    settings: PredictSettings
    selection: Selection = field(repr=False)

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
        has_range = self.survey == "jdeep" or self.settings.counts.n_obs != JDEEP_FOOTPRINT["n_obs"]
        return has_range and not self.settings.population.flat

    def count(self, slope: Any, norm: Any, scatter: Any) -> np.ndarray:
        """`n_obs` for other relations. The arguments broadcast."""
        named = {"slope": slope, "norm": norm, "scatter": scatter, "evolution": 0.0}
        named |= self.settings.cuts.activity._asdict()
        shape = np.broadcast_shapes(*map(np.shape, named.values()))
        values = {name: np.broadcast_to(value, shape).ravel().astype(float) for name, value in named.items()}
        return self.settings.p_ac * self._expected(values).reshape(shape)

    def distribution(self) -> xr.DataArray:
        """The density of detected AGN over observed masses (Li eq. 6), averaged over 0.1 dex bins."""
        import xarray as xr

        true, settings = self._true, self.settings
        log_mbh = np.arange(0, 141) / round(1 / _BIN)
        excess = math.sqrt(max(settings.mbh_error**2 - self._virial_scatter**2, 0))
        probability = softmax(true.log_probability)
        binned = _binning(self.log_mstar, true.log_mstar, settings.mstar_error) @ probability
        binned = binned @ _binning(log_mbh, true.log_mbh, excess).T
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
        exact = self._universe.detections(count, rng)
        seen = self._universe.observe(
            exact, settings.mstar_error, settings.mbh_error, rng, None, self._virial_scatter
        )
        if settings.virial:
            log_lbol = exact.eddington_mass + agn.LOG_EDDINGTON
            fwhm_kms = 10 ** agn.log_fwhm(exact.log_mbh, agn.log_luminosity(exact.eddington_mass))
        else:
            log_lbol, fwhm_kms = settings.cuts.draw(exact.log_mbh, rng)
        return {
            "z": seen.z,
            "log_mbh": seen.log_mbh,
            "log_mbh_err": seen.mbh_errors[:, 0],
            "log_mstar": seen.log_mstar,
            "log_mstar_err": seen.mstar_errors[:, 0],
            "log_lbol": log_lbol,
            "fwhm_kms": fwhm_kms,
            "log_eddington_ratio": log_lbol - seen.log_mbh - agn.LOG_EDDINGTON,
            "true_log_mbh": exact.true_log_mbh,
            "true_log_mstar": exact.log_mstar,
            "true_log_eddington_ratio": log_lbol - exact.true_log_mbh - agn.LOG_EDDINGTON,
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
        yield "selection", self.selection.label
        yield "errors", f"{settings.mbh_error:g} dex in M_BH and {settings.mstar_error:g} dex in M*"

    def summary(self) -> dict[str, Any]:
        """All that `--json` prints."""
        relation, (low, high), n_obs = self.relation, self.settings.counts.n_obs, self.n_obs
        return super().summary() | {
            "relation": relation.label,
            **{name: getattr(relation, name) for name in ("slope", "intercept", "scatter", "norm")},
            "survey": self.survey,
            "selection": self.selection.label,
            "n_obs": n_obs,
            "permitted": low < n_obs < high if self.has_permitted_region else None,
            "log_mstar": self.log_mstar.tolist(),
            "intrinsic_log_mbh": relation.log_mbh(self.log_mstar).tolist(),
            "observed_log_mbh": self.observed_log_mbh.tolist(),
            "settings": self.settings.model_dump(mode="json"),
        }

    @property
    def _virial_scatter(self) -> float:
        return self.settings.cuts.activity.virial_scatter * self.settings.virial

    @cached_property
    def _universe(self) -> Universe:
        settings = self.settings
        selects = self.selection.label != "none" or settings.active_gamma
        return Universe(
            self.relation,
            settings.cuts.activity if settings.virial else None,
            settings.population,
            self.selection if selects else None,
            settings.z,
            settings.noise or math.nan,
        )

    @cached_property
    def _true(self) -> TrueMasses:
        return self._universe.true_masses()

    @cached_property
    def _expected(self) -> ExpectedCount:
        settings = self.settings
        return ExpectedCount(
            settings.counts, self.selection, settings.population, settings.virial, settings.noise
        )


def predict(
    relation: Any = "kh13",
    survey: str = "jdeep",
    *,
    selection: bool | SelectionSource = True,
    errors: bool = True,
    overrides: Mapping[str, Any] | None = None,
) -> Prediction:
    """What a survey would see, as `farm predict` gives it.

    Args:
        relation: A published one's name, (slope, intercept, scatter), or a fit's `relation`.
        survey: "jdeep", "shellqs" or "quasars".
        selection: A store, an exported file or a `SelectionFunction` takes the place of the survey's limits.
            False switches them off.
        errors: False switches measurement errors off.
        overrides: Changes to the survey's settings, by dotted key.
    """
    if survey not in SURVEYS:
        raise InputError(
            f"unknown survey {survey!r}; choose from {', '.join(SURVEYS)}, and change its numbers"
        )
    off: dict[str, Any] = {} if errors else {"mbh_error": 0.0, "mstar_error": 0.0}
    no_limits = dict.fromkeys(("cuts.log_lbol", "cuts.log_luminosity", "cuts.fwhm_kms", "cuts.log_mbh"))
    source, changes = None if isinstance(selection, bool) else selection, dict(overrides or {})
    if source is not None:
        changes = no_limits | changes
    elif not selection:
        off |= no_limits
    elif changes.get("cuts.log_luminosity") is not None:
        changes.setdefault("cuts.log_lbol", None)
    numbers = layered({"counts": JDEEP_FOOTPRINT}, SURVEYS[survey])
    settings = validate(PredictSettings, with_overrides(numbers, changes | off))
    if settings.virial and (settings.active_gamma or settings.cuts.log_mbh is not None):
        raise InputError("active_gamma and a limit on M_BH act on true masses; leave out virial")

    chosen = choose_selection(source, settings.cuts, settings.virial)
    check_place(chosen, settings.z, settings.noise)
    provenance = Provenance(settings, [chosen.source] if chosen.source else [])
    if settings.active_gamma:
        chosen = _with_activity(chosen, settings.active_gamma)
    return Prediction(choose_relation(relation), survey, settings, chosen, provenance=provenance)


def _with_activity(selection: Selection, gamma: float) -> Selection:
    """Li's appendix: p_ac ∝ (0.1 m − 0.4)^γ, and 0 below m = 4."""
    assert not isinstance(selection, LineSelection)
    log_mbh = np.arange(selection.log_mbh[0], 15, 0.02)
    others = np.indices((*selection.omega.shape[:3], 1), float, sparse=True)[:3]
    omega = interpolate(selection.omega, (*others, locate(selection.log_mbh, log_mbh)))
    return replace(selection, log_mbh=log_mbh, omega=omega * (np.maximum(log_mbh - 4, 0) / 3) ** gamma)


def _binning(centres: np.ndarray, true: np.ndarray, error: float) -> np.ndarray:
    """The chance that each true value is observed in each bin, over (bin, true value)."""
    offsets, error = centres[:, None] - true, max(error, 1e-6)
    return ndtr((offsets + _BIN / 2) / error) - ndtr((offsets - _BIN / 2) / error)
