"""The parent table: a survey's galaxies, their files, and whatever else it says of them."""

import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from farm.errors import InputError
from farm.inputs.spectrum_fits import split_choice
from farm.inputs.tables.cells import plain_name
from farm.inputs.tables.reader import MAX_ROWS, NAME_SPELLINGS, UserTable, column_choices
from farm.inputs.tables.sources import load
from farm.job import Arrays
from farm.settings import checksum
from farm.spectra.census.settings import CensusSettings
from farm.spectra.resolution import DISPERSERS

#: What a row may say of its own file.
_OPTIONS = ("wave_unit", "flux_unit", "disperser")
_SPELLINGS = {
    # Rows that share a name are merged, and `source` or `target` as often names a paper or a programme.
    "name": [name for name in NAME_SPELLINGS if name not in ("source", "target")],
    "file": ["file", "filename", "path", "filepath", "spectrum"],
    "z": ["z", "redshift", "zspec", "specz"],
    **{option: [plain_name(option)] for option in _OPTIONS},
}
_CHECKSUM_THREADS = 4


class Row(NamedTuple):
    """One file of a galaxy. Text that the table lacks is empty, as is an unreadable file's checksum."""

    name: str
    path: str
    z: float
    checksum: str
    wave_unit: str
    flux_unit: str
    disperser: str

    @property
    def label(self) -> str:
        """The file without its folders, which may change."""
        return PurePath(self.path).name

    def details(self) -> dict[str, Any]:
        """All that its measurement depends on."""
        given = {"file": self.label} | self._asdict() | {"name": "", "path": "", "z": str(self.z)}
        return {key: value for key, value in given.items() if value}


@dataclass(frozen=True, eq=False)
class Parent:
    """The table, held as the arrays from `read_parent` that a store keeps."""

    arrays: Arrays

    @property
    def folder(self) -> Path:
        return Path(self.arrays["table"].item()).parent

    @cached_property
    def places(self) -> dict[str, list[int]]:
        """The rows of each galaxy, in the table's order."""
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.arrays["name"].tolist()):
            places.setdefault(name, []).append(place)
        return places

    def rows(self, name: str) -> list[Row]:
        return [Row(*(self.arrays[field][at].item() for field in Row._fields)) for at in self.places[name]]

    def carried(self, chosen: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Each other column, for every galaxy: from its `chosen` row or, if that is empty, another."""
        for number, heading in enumerate(self.arrays["headings"].tolist()):
            column = self.arrays[f"column_{number}"]
            given = (column != "" if column.dtype.kind == "U" else ~np.isnan(column)).tolist()
            rows = [
                next((at for at in (first, *places) if given[at]), first)
                for first, places in zip(chosen.tolist(), self.places.values(), strict=True)
            ]
            yield heading, column[rows]


def read_parent(settings: CensusSettings, earlier: Mapping[str, np.ndarray]) -> Arrays:
    """The table, with each file's checksum. What has gone since `earlier` was read is taken as unchanged."""
    path = settings.spectra
    if earlier and earlier["table"] == str(path) and not path.exists():
        return dict(earlier)
    chosen = column_choices(settings.columns)
    known = {name for names in _SPELLINGS.values() for name in names} | set(map(plain_name, chosen.values()))
    table = UserTable(*load(path, known, MAX_ROWS), _SPELLINGS, chosen)
    for key in ("file", "z"):
        if not table.has(key):
            raise InputError(
                f'{path} has no {key} column; name it in the job file, as columns = {{{key} = "HEADING"}}. '
                f"The columns are {table.listing()}"
            )
    files = table.text("file")
    given = {key: table.text(key) if table.has(key) else [""] * len(table) for key in ("name", *_OPTIONS)}
    given["name"] = _names(given["name"], files, table.names)
    given["disperser"] = [_disperser(text) for text in given["disperser"]]
    with table.sparing_skipped_rows():  # a row without a redshift is listed, and stops nothing
        z = table.numbers("z")
        table.skip(~np.isfinite(z), "without a redshift")

    with ThreadPoolExecutor(_CHECKSUM_THREADS) as threads:
        checksums = list(
            threads.map(_checksum, (str(path.parent / Path(file).expanduser()) for file in files))
        )
    before = Parent(dict(earlier)) if earlier else None
    for at, (name, file) in enumerate(zip(given["name"], files, strict=True)):
        if not checksums[at] and before and name in before.places:
            same = (row.checksum for row in before.rows(name) if row.label == PurePath(file).name)
            checksums[at] = next(same, "")

    others = table.others()
    columns = {f"column_{number}": values for number, values in enumerate(others.values())}
    texts = given | {"table": str(path), "path": files, "checksum": checksums, "headings": list(others)}
    return {key: np.array(values, str) for key, values in texts.items()} | {"z": z} | columns


def _names(given: list[str], files: list[str], places: list[str]) -> list[str]:
    """A row with no name takes its file's, and the folders too if an earlier file elsewhere has that."""
    first: dict[str, PurePath] = {}
    names = []
    for name, file, place in zip(given, map(PurePath, files), places, strict=True):
        own = file.name if first.setdefault(file.name, file) == file else str(file)
        names.append(name or own or place)
    return names


def _disperser(text: str) -> str:
    """The one that a cell such as `g395m-f290lp` names. Other instruments are known from their files."""
    found = re.search("|".join(DISPERSERS), text.upper())
    return found[0] if found else ""


def _checksum(file: str) -> str:
    with suppress(OSError, ValueError):
        if (path := split_choice(file)[0]).is_file():
            return checksum(path)
    return ""
