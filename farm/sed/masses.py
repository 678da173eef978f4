"""The stellar masses of a table or a store, and the catalogue that `fit-relation` takes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from farm.inputs.tables.black_holes import CARRIED
from farm.inputs.tables.writer import check_table_path, write_table
from farm.sed.settings import SedSettings

NO_POSTERIOR = [math.nan] * 3


@dataclass(frozen=True)
class StellarMass:
    """One object. Masses are log₁₀ M☉, and each list of three is a 16th, 50th and 84th percentile.

    `log_mstar` is the surviving mass; from a store, that of the corrected magnitudes. There
    `log_mstar_measured` is that of the measured ones, and `shift` its median less `log_mstar`'s.
    """

    name: str
    z: float
    filters: list[str]
    log_mstar: list[float] = field(default_factory=NO_POSTERIOR.copy)
    log_mstar_formed: list[float] = field(default_factory=NO_POSTERIOR.copy)
    log_mstar_upper: float = math.nan
    age_gyr: list[float] = field(default_factory=NO_POSTERIOR.copy)
    tau_5500: list[float] = field(default_factory=NO_POSTERIOR.copy)
    chi2: float = math.nan
    ess: float = 0.0
    unconstrained: bool = True
    flags: list[str] = field(default_factory=list)
    log_mstar_measured: list[float] | None = None
    shift: float | None = None

    def as_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class StellarMasses:
    """The objects in the input's order; index them by position or by name.

    `notes` says what was skipped or assumed.
    """

    objects: list[StellarMass]
    settings: SedSettings
    notes: list[str]
    black_holes: dict[str, list[float]]
    inputs: list[Any] = field(repr=False)

    def __len__(self) -> int:
        return len(self.objects)

    def __iter__(self) -> Iterator[StellarMass]:
        return iter(self.objects)

    def __getitem__(self, which: int | str) -> StellarMass:
        return self._by_name[which] if isinstance(which, str) else self.objects[which]

    @cached_property
    def _by_name(self) -> dict[str, StellarMass]:
        return {mass.name: mass for mass in self}

    def records(self) -> list[dict[str, Any]]:
        return [mass.as_dict() for mass in self]

    def catalogue(self) -> dict[str, np.ndarray]:
        """Columns for `farm.fit_relation`. An unconstrained mass is given as an upper limit."""

        def column(name: str) -> np.ndarray:
            return np.array([getattr(mass, name) for mass in self])

        low, middle, high = column("log_mstar").T
        is_limit = column("unconstrained")
        columns = {
            "name": column("name"),
            "z": column("z"),
            "log_mstar": np.where(is_limit, column("log_mstar_upper"), middle).round(4),
            "log_mstar_err_lo": (middle - low).round(4),
            "log_mstar_err_hi": (high - middle).round(4),
            "mstar_is_upper_limit": is_limit.astype(int),
        }
        carried = np.array([self.black_holes.get(mass.name, [math.nan] * len(CARRIED)) for mass in self])
        for name, values in zip(CARRIED, carried.T, strict=True):
            if np.nan_to_num(values).any():
                columns[name] = values
        if "log_mbh_limit" in columns:
            columns["log_mbh_limit"] = np.array(["", ">", "<"])[
                np.nan_to_num(columns["log_mbh_limit"]).astype(int)
            ]
        columns["log_mstar_median"] = middle.round(4)
        columns["log_mstar_formed"] = column("log_mstar_formed")[:, 1].round(4)
        if self.objects[0].shift is not None:
            columns["log_mstar_measured"] = column("log_mstar_measured")[:, 1].round(4)
            columns["shift"] = column("shift").round(4)
        return columns | {"flags": np.array([" ".join(mass.flags) for mass in self])}

    def write(self, path: str | Path) -> None:
        """Save the catalogue as .csv, .tsv, .ecsv, .fits or .vot."""
        write_table(check_table_path(path, self.inputs), self.catalogue())
