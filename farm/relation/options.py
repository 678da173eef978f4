"""The keywords that `fit_relation` and `relation_likelihood` share, and what they stand for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from farm.inputs.tables.reader import ColumnChoices
from farm.relation.selection import SelectionSource
from farm.relation.settings import FitSettings
from farm.settings import resolve


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """A user's choices beside the catalogue. `fit_relation` says what each means."""

    method: str | None = None
    preset: str | None = None
    selection: SelectionSource | None = None
    limit_lbol: float | None = None
    limit_fwhm: float | None = None
    limit_mbh: float | None = None
    columns: ColumnChoices = None
    seed: int | None = None
    overrides: Mapping[str, Any] | None = None

    def settings(self) -> FitSettings:
        """The settings that they amount to. A selection function takes the place of a preset's cuts."""
        named = {
            "method": self.method,
            "preset": self.preset,
            "seed": self.seed,
            "cuts.log_lbol": self.limit_lbol,
            "cuts.fwhm_kms": self.limit_fwhm,
            "cuts.log_mbh": self.limit_mbh,
        }
        no_cuts = {} if self.selection is None else {"cuts.log_lbol": None, "cuts.fwhm_kms": None}
        return resolve(FitSettings, named, {**no_cuts, **(self.overrides or {})})
