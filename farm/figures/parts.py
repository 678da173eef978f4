"""What a report is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure


@dataclass(frozen=True)
class Plot:
    """A figure of a report. `name` is its file's stem, so it never holds users' text."""

    name: str
    caption: str
    figure: Figure


@dataclass(frozen=True)
class Table:
    """A table of a report. A list of three numbers in it is shown as a posterior."""

    caption: str
    rows: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Download:
    """A table that is written beside a report's page, as `name`.csv."""

    name: str
    caption: str
    columns: Mapping[str, Any]


Part = Plot | Table | Download
