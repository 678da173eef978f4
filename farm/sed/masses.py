"""The stellar masses of a table or a store, and the catalogue that `fit-relation` takes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from farm.inference.posterior import Posterior
from farm.inference.result import Fit, Result
from farm.inputs.tables.black_holes import CARRIED
from farm.inputs.tables.writer import check_table_path, write_table
from farm.sed.posterior import QUANTITIES, MassDraws
from farm.text import interval, table


class RepeatedPosterior(Posterior):
    """Holds a posterior's percentiles, and gets the very same draws from `repeat` when they are wanted.

    The draws of a catalogue of 10⁵ objects would fill gigabytes, and one object's take milliseconds.
    """

    def __init__(self, posterior: Posterior, repeat: Callable[[], MassDraws]) -> None:
        self.percentiles = posterior.percentiles
        self._repeat = repeat

    @cached_property
    def _repeated(self) -> Posterior:
        return self._repeat().posterior

    def __getitem__(self, name: str) -> np.ndarray:
        return self._repeated[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.percentiles)

    def __len__(self) -> int:
        return len(self.percentiles)

    def __contains__(self, name: object) -> bool:
        return name in self.percentiles


@dataclass(frozen=True, kw_only=True, eq=False)
class StellarMass(Fit):
    """One object's fit. Masses are log₁₀ M☉.

    `log_mstar` (surviving), `log_mstar_formed`, `age_gyr` and `tau_5500` are each `[p16, p50, p84]`, and
    `posterior` has their draws. From a store they are those of the corrected magnitudes.

    Attributes:
        name: The object's name.
        z: Its redshift.
        filters: The bands that were fitted.
        imf: The initial mass function that the masses are for.
        log_mstar_upper: The 95th percentile of `log_mstar`, among the draws within 2 dex below it.
        log_mstar_upper_err: If that is a limit, how soft it is: the 98th percentile less the 90th.
        chi2: −2 ln L of the best draw.
        ess: The effective number of samples.
        unconstrained: Whether only `log_mstar_upper` may be quoted.
        log_mstar_measured: From a store, `log_mstar` of the measured magnitudes.
        shift: From a store, the median of `log_mstar_measured` less that of `log_mstar`, in dex.
    """

    quantities = QUANTITIES

    name: str
    z: float
    filters: list[str]
    imf: str
    log_mstar_upper: float = math.nan
    log_mstar_upper_err: float | None = None
    chi2: float = math.nan
    ess: float = 0.0
    unconstrained: bool = True
    log_mstar_measured: list[float] | None = None
    shift: float | None = None

    def answer(self) -> str:
        equals = "" if self.unconstrained else "= "
        return f"{self.name} has log M★ {equals}{self.quoted()} ({self.imf.title()} IMF)."

    def quoted(self) -> str:
        """The mass as a paper would give it: a value with its errors, or an upper limit."""
        if math.isnan(self.log_mstar_upper):
            return "unknown"
        return f"< {self.log_mstar_upper:.2f}" if self.unconstrained else interval(self.log_mstar)

    def summary(self) -> dict[str, Any]:
        record = {"name": self.name} | super().summary()
        return {key: value for key, value in record.items() if value is not None and key != "notes"}


@dataclass(frozen=True, kw_only=True, eq=False)
class StellarMasses(Result):
    """The fits of a table or a store; index them by position or by name. `flags` has all that any raised.

    Attributes:
        objects: Each `StellarMass`, in the input's order.
        black_holes: By name, the black-hole mass and its errors that `catalogue` carries along.
    """

    objects: list[StellarMass] = field(repr=False)
    black_holes: dict[str, list[float]] = field(repr=False)

    def __len__(self) -> int:
        return len(self.objects)

    def __iter__(self) -> Iterator[StellarMass]:
        return iter(self.objects)

    def __getitem__(self, which: int | str) -> StellarMass:
        return self._by_name[which] if isinstance(which, str) else self.objects[which]

    @cached_property
    def _by_name(self) -> dict[str, StellarMass]:
        return {mass.name: mass for mass in self}

    def answer(self) -> str:
        if len(self) == 1:
            return self[0].answer()
        measured = sum(not mass.unconstrained for mass in self)
        return (
            f"The stellar mass is measured for {measured} of {len(self)} objects ({self[0].imf.title()} IMF)."
        )

    def details(self) -> Iterator[tuple[str, str]]:
        rows = []
        for mass in self:
            row: dict[str, Any] = {"name": mass.name, "z": mass.z, "log_mstar": mass.quoted()}
            row["log_mstar_formed"] = None if mass.unconstrained else mass.log_mstar_formed
            if mass.shift is not None:
                row |= {"log_mstar_measured": mass.log_mstar_measured, "shift": f"{mass.shift:z.2f}"}
            rows.append(row | {"flags": mass.flags})
        yield "", table(rows) + "\n"

    def records(self) -> list[dict[str, Any]]:
        """What `--json` prints: each object's `summary`."""
        return [mass.summary() for mass in self]

    def catalogue(self) -> dict[str, np.ndarray]:
        """Columns for `farm.fit_relation`. An unconstrained mass is given as an upper limit."""
        low, middle, high = self._column("log_mstar").T
        is_limit = self._column("unconstrained")
        # The width of a posterior that is open below is the prior's, and would blur the limit.
        softness = self._column("log_mstar_upper_err").astype(float)
        err_lo, err_hi = np.where(np.isnan(softness), [middle - low, high - middle], softness).round(4)
        columns = {
            "name": self._column("name"),
            "z": self._column("z"),
            "log_mstar": np.where(is_limit, self._column("log_mstar_upper"), middle).round(4),
            "log_mstar_err_lo": err_lo,
            "log_mstar_err_hi": err_hi,
            "mstar_is_upper_limit": is_limit.astype(int),
            **self._black_hole_columns(),
            "log_mstar_median": middle.round(4),
            "log_mstar_formed": self._column("log_mstar_formed")[:, 1].round(4),
        }
        if self[0].shift is not None:
            columns["log_mstar_measured"] = self._column("log_mstar_measured")[:, 1].round(4)
            columns["shift"] = self._column("shift").round(4)
        return columns | {
            "imf": self._column("imf"),
            "flags": np.array([" ".join(mass.flags) for mass in self]),
        }

    def write(self, path: str | Path) -> None:
        """Save the catalogue to `path`, as .csv, .tsv, .ecsv, .fits or .vot. No input is overwritten."""
        inputs = [each.source for each in self.provenance.inputs]
        write_table(check_table_path(path, inputs), self.catalogue())

    def _column(self, name: str) -> np.ndarray:
        return np.array([getattr(mass, name) for mass in self])

    def _black_hole_columns(self) -> dict[str, np.ndarray]:
        """Those of the carried columns that hold anything."""
        absent = [math.nan] * len(CARRIED)
        carried = np.array([self.black_holes.get(mass.name, absent) for mass in self]).T
        columns = {name: row for name, row in zip(CARRIED, carried, strict=True) if np.nan_to_num(row).any()}
        if (sign := columns.get("log_mbh_limit")) is not None:
            columns["log_mbh_limit"] = np.select([sign < 0, sign > 0], ["<", ">"], "")
        return columns
