"""What every fitter returns, with the one way to serialise it and the one way to print it."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from farm.inference.flag import Flags
from farm.inference.posterior import Posterior, Quantity
from farm.inference.provenance import Provenance
from farm.text import labelled

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, kw_only=True, eq=False)
class Result(ABC):
    """An answer, its doubts and what went into it. `print(result)` shows what the command prints.

    Attributes:
        flags: The names of the doubts that were raised. Each has an `advice`.
        notes: What was skipped or assumed, in words.
        provenance: The files and their checksums, the columns chosen, the settings and the version.
    """

    flags: Flags = field(default_factory=Flags)
    notes: list[str] = field(default_factory=list)
    provenance: Provenance = field(default_factory=Provenance, repr=False)

    @abstractmethod
    def answer(self) -> str:
        """The result in words, which printed output opens with."""

    def details(self) -> Iterable[tuple[str, str]]:
        """The labelled lines that are printed under the answer. One with no label stands alone."""
        return ()

    def summary(self) -> dict[str, Any]:
        """What `--json` prints: every field that `repr` shows, and the provenance."""
        shown = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        return shown | {"flags": self.flags.names(), "provenance": self.provenance.summary()}

    def __str__(self) -> str:
        rows = [*self.details()]
        rows += [("flag", f"{flag}: {flag.advice}") for flag in self.flags]
        rows += [("note", note) for note in self.notes]
        rows += [(each.role, str(each)) for each in self.provenance.inputs]
        return f"{self.answer()}\n\n{labelled(rows)}".rstrip()


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit(Result):
    """A result with a posterior. `fit.NAME` and `fit["NAME"]` give a quantity's `[p16, p50, p84]`.

    Attributes:
        posterior: The draws by name. A quantity that was not fitted has none, and reads as None.
    """

    #: Every quantity that this kind of fit can give.
    quantities: ClassVar[Mapping[str, Quantity]] = {}

    posterior: Posterior = field(default_factory=Posterior, repr=False)

    def __getitem__(self, name: str) -> list[float]:
        return self.posterior.percentiles[name].tolist()

    def __getattr__(self, name: str) -> Any:
        if name not in self.quantities:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self[name] if name in self.posterior else None

    def summary(self) -> dict[str, Any]:
        """What `--json` prints: each quantity's percentiles, the other fields, and the provenance."""
        return {name: getattr(self, name) for name in self.quantities} | super().summary()

    def to_xarray(self) -> xr.Dataset:
        """The draws over (chain, draw), with their units, and the provenance in the attributes."""
        record = self.provenance.summary()
        return self.posterior.to_xarray(self.quantities).assign_attrs(
            farm_version=record["version"],
            settings=json.dumps(record["settings"]),
            inputs=json.dumps(record["inputs"]),
        )

    def save_chain(self, path: str | Path) -> None:
        """Write netCDF to `path`, with the draws in the root for xarray and in `posterior` for ArviZ."""
        dataset = self.to_xarray()
        dataset.to_netcdf(path, engine="h5netcdf")
        dataset.to_netcdf(path, mode="a", group="posterior", engine="h5netcdf")
