"""The record of what went into a result."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from farm import __version__
from farm.settings import checksum


@dataclass(frozen=True)
class Input:
    """One thing that a fit read.

    Attributes:
        role: What it served as, such as "catalogue" or "psf".
        source: A file's full path, a bundled table's name, or the type of an object in memory.
        checksum: The file's SHA-256; None for an object in memory.
        columns: For each quantity that was read, the column or extension that it came from.
    """

    role: str
    source: str
    checksum: str | None = None
    columns: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, role: str, source: object, columns: Mapping[str, str] | None = None) -> Self:
        """The record of an existing file's path, or of any object in memory."""
        if not isinstance(source, str | os.PathLike):
            return cls(role, f"{type(source).__name__} in memory", None, dict(columns or {}))
        path = Path(source).expanduser().resolve()
        return cls(role, str(path), checksum(path), dict(columns or {}))

    def __str__(self) -> str:
        pairs = self.columns.items()
        chosen = ", ".join(name if name == column else f"{name} = {column}" for name, column in pairs)
        return f"{self.source} ({chosen})" if chosen else self.source


@dataclass(frozen=True)
class Provenance:
    """Enough to repeat a fit.

    Attributes:
        settings: The fit's whole settings model, defaults included.
        inputs: Each file or table that it read.
        version: The version of agn-farm.
    """

    settings: BaseModel | None = None
    inputs: Sequence[Input] = ()
    version: str = __version__

    def summary(self) -> dict[str, Any]:
        """The record as JSON values."""
        return {
            "version": self.version,
            "inputs": [asdict(each) for each in self.inputs],
            "settings": self.settings.model_dump(mode="json") if self.settings else {},
        }
