"""The one reader of users' tables: finds columns by their usual spellings and says what they hold."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from farm.errors import InputError
from farm.inputs.tables import cells
from farm.inputs.tables.cells import ABOVE, BELOW, plain_name
from farm.inputs.tables.sources import load
from farm.inputs.tables.text import RawTable

MAX_ROWS = 10**5
#: Numbers that catalogues write for "no value".
SENTINELS = (-99.0, -99.9, -99.99, -999.0, -9999.0)
#: No black hole or galaxy has a logarithm of its mass in M☉ beyond these.
LOG_MASS_RANGE = (1.0, 15.0)

NAME_SPELLINGS = (
    "name",
    "id",
    "object",
    "objectname",
    "objectid",
    "objid",
    "galaxy",
    "target",
    "quasar",
    "source",
    "sourceid",
)

#: For every table that may hold black-hole masses.
LOG_MBH_SPELLINGS = (
    "log_mass_bh",
    "log_bh_mass",
    "lg_mbh",
    "log_black_hole_mass",
    "mbh",
    "mass_bh",
    "bh_mass",
)

Floats = NDArray[np.float64]
ColumnChoices = Mapping[str, str | int] | Iterable[str] | None

#: A power of ten in a heading or a unit, as in `M_BH [10^8 Msun]`.
_SCALE = re.compile(r"10\s*(?:\^|\*\*|[¹²³⁴-⁹])|1(?:\.0*)?e\+?\d", re.I)
_ERROR = ("err", "error", "errors", "e", "sigma", "sig", "unc", "uncertainty", "std")
_DOWN = ("lo", "low", "lower", "dn", "down", "minus", "neg", "m", "l")
_UP = ("hi", "high", "upper", "up", "plus", "pos", "p", "u")
_LIMIT = ("limit", "lim", "upperlimit", "upperlim", "uplim", "ulim", "ul")


def _sided(sides: Sequence[str]) -> set[str]:
    return {word for error in _ERROR for side in sides for word in (error + side, side + error)}


def _flagged(words: Sequence[str]) -> set[str]:
    return {spelling for word in words for spelling in (word, "is" + word, word + "flag")}


#: The words that, before or after a column's name, make another column its companion.
_COMPANIONS = {
    "err": set(_ERROR),
    "err_lo": _sided(_DOWN),
    "err_hi": _sided(_UP),
    "limit": _flagged(_LIMIT) | {"l"},
    "lower_limit": _flagged(("lowerlimit", "lowerlim", "lolim", "llim")),
}


@dataclass(frozen=True)
class Measured:
    """Values with their errors, NaN where absent. `limit` is -1 for `<`, +1 for `>`, else 0."""

    value: Floats
    err_lo: Floats
    err_hi: Floats
    limit: NDArray[np.int8]


def read_table(
    source: Any,
    spellings: Mapping[str, Sequence[str]],
    columns: ColumnChoices = None,
    max_rows: int = MAX_ROWS,
) -> "UserTable":
    """Read a path, an astropy Table, a DataFrame, a dict of arrays or a list of dicts.

    `spellings` gives each quantity's other usual names. `columns` is the user's choice of a column,
    by name or by number from 1, as a mapping or as `NAME=COLUMN` words.
    """
    names = {key: [plain_name(name) for name in (key, *others)] for key, others in spellings.items()}
    names["name"] = [*NAME_SPELLINGS, *names.get("name", [])]
    chosen = column_choices(columns)
    if unknown := set(chosen) - {*names, *(f"{key}_{role}" for key in names for role in _COMPANIONS)}:
        raise InputError(
            f"--column {min(unknown)}: the name before = must be one of {', '.join(names)}, "
            "alone or followed by _err, _err_lo, _err_hi or _limit"
        )
    known = {name for group in names.values() for name in group}
    known |= {plain_name(column) for column in chosen.values() if not column.isdigit()}
    return UserTable(*load(source, known - {""}, max_rows), names, chosen)


def column_choices(columns: ColumnChoices) -> dict[str, str]:
    """The user's choices as a mapping, in whichever form they came."""
    if isinstance(columns, Mapping):
        pairs = list(columns.items())
    else:
        words = [columns] if isinstance(columns, str) else list(columns or [])
        if bad := [word for word in words if "=" not in word]:
            raise InputError(f"--column {bad[0]}: write it as NAME=COLUMN")
        pairs = [word.partition("=")[::2] for word in words]
    return {key.strip().lower(): str(column).strip() for key, column in pairs}


class UserTable:
    """A table whose columns are asked for by the product's own names.

    `columns_used` gives, for each quantity that has been read, the heading that it came from.
    """

    def __init__(self, raw: RawTable, label: str, spellings: dict[str, list[str]], chosen: dict[str, str]):
        self.label = label
        self.meta = raw.meta
        self.columns_used: dict[str, str] = {}
        self._raw = raw
        self._spellings = spellings
        self._plain = [plain_name(heading) for heading in raw.headings]
        self._chosen = {key: self._choose(key, column) for key, column in chosen.items()}

    def __len__(self) -> int:
        return len(self._raw.columns[0])

    def has(self, key: str) -> bool:
        return self._find(key) is not None

    def text(self, key: str) -> list[str]:
        texts = self._cells(self._require(key))
        return list(map(cells.users_text, texts)) if self._raw.lines else texts

    def heading(self, key: str) -> str:
        index = self._require(key)
        return self._raw.headings[index] or f"column {index + 1}"

    def unit(self, key: str) -> str | None:
        index = self._require(key)
        return self._raw.units[index] or cells.split_unit(self._raw.headings[index])[1]

    def numbers(self, key: str, default: float | None = None, sentinels: bool = True) -> Floats:
        """The values, NaN where missing. `default` stands in for a column that the table lacks.

        Without `sentinels`, -99 and infinity are numbers like any other.
        """
        if default is not None and not self.has(key):
            return np.full(len(self), default, dtype=float)
        return self._exact(self._require(key), sentinels)

    def flags(self, key: str) -> NDArray[np.bool_]:
        """True or false for each row; false where empty, or without such a column."""
        return self._signs(self._require(key) if self.has(key) else None, 1) != 0

    def measured(self, key: str) -> Measured:
        """The values with the errors and limits that their own cells or their companion columns give."""
        index = self._require(key)
        found = self._parse(index, sentinels=True)
        beside = self._companions(key, index)
        for role, column in beside.items():
            if column is not None:
                self.columns_used[f"{key}_{role}"] = self._raw.headings[column] or f"column {column + 1}"
        errors = []
        for in_cell, side in ((found.err_lo, "err_lo"), (found.err_hi, "err_hi")):
            error = in_cell
            for column in (beside[side], beside["err"]):
                if column is not None:
                    error = np.where(np.isnan(error), self._exact(column, sentinels=True), error)
            errors.append(error)
        negative = ((errors[0] < 0) | (errors[1] < 0)) & ~np.isnan(found.value)
        self.refuse(negative, f"{key} has a negative error; give errors as positive offsets")
        limit = found.limit
        for role, sign in (("limit", BELOW), ("lower_limit", ABOVE)):
            limit = np.where(limit != 0, limit, self._signs(beside[role], sign))
        return Measured(found.value, errors[0], errors[1], limit)

    def log_masses(self, key: str, has_other_limits: bool = False) -> Measured:
        """`measured`, for a column that must hold log₁₀ of a mass in M☉.

        Limit flags that name no column are refused, unless the caller knows that they are not a mass's.
        """
        if _SCALE.search(f"{self.heading(key)} {self.unit(key)}"):
            raise InputError(
                f"{self.label}: {self.heading(key)} is in multiples of a power of ten; "
                "give log10 of the mass in Msun"
            )
        if not has_other_limits:
            self._refuse_loose_limits()
        masses = self.measured(key)
        low, high = LOG_MASS_RANGE
        self.refuse(masses.value > high, f"{key} looks like a linear mass; give log10 of the mass in Msun")
        self.refuse(
            masses.value < low, f"{key} is under {low:g}; give log10 of the mass in Msun, or leave it empty"
        )
        return masses

    @cached_property
    def names(self) -> list[str]:
        """Each row's name, or failing that its place in the source."""
        return [name or self._place(row) for row, name in enumerate(self._given_names)]

    def repeated_names(self) -> list[str]:
        return [name for name, count in Counter(self.names).items() if count > 1]

    def describe(self, rows: ArrayLike, most: int = 5) -> str:
        """The rows of a mask, for a message."""
        indices = np.flatnonzero(rows)
        more = f" and {len(indices) - most} more" if len(indices) > most else ""
        return ", ".join(map(self._describe, indices[:most])) + more

    def refuse(self, rows: ArrayLike, reason: str) -> None:
        """Raise if the mask holds any row."""
        if np.any(rows):
            raise InputError(f"{self.label}, {self.describe(rows)}: {reason}")

    def complete(self, *needed: Floats) -> tuple[NDArray[np.bool_], list[str]]:
        """The mask of rows that have every needed value, and the others by name."""
        keep = np.isnan(needed).sum(axis=0) == 0
        return keep, [self._describe(row) for row in np.flatnonzero(~keep).tolist()]

    @cached_property
    def _given_names(self) -> list[str]:
        return self.text("name") if self.has("name") else [""] * len(self)

    def _place(self, row: int) -> str:
        return f"line {self._raw.lines[row]}" if self._raw.lines else f"row {row + 1}"

    def _describe(self, row: int) -> str:
        name = self._given_names[row]
        return f"{name} ({self._place(row)})" if name else self._place(row)

    def _listing(self, indices: Iterable[int] | None = None) -> str:
        headings, columns = self._raw.headings, self._raw.columns
        return ", ".join(
            f"{index + 1}: "
            + (repr(headings[index]) if headings[index] else f"unnamed ({columns[index][0]}, …)")
            for index in list(range(len(headings)) if indices is None else indices)[:40]
        )

    def _only(self, key: str, indices: Sequence[int]) -> int | None:
        if len(indices) > 1:
            raise InputError(
                f"{self.label}: several columns could be {key} ({self._listing(indices)}); "
                f"choose with --column {key}=NUMBER"
            )
        return indices[0] if indices else None

    def _choose(self, key: str, column: str) -> int:
        exact = [index for index, heading in enumerate(self._raw.headings) if heading == column]
        if not exact and column.isdecimal() and 1 <= int(column) <= len(self._plain):
            return int(column) - 1
        index = self._only(key, exact or self._called({plain_name(column)} - {""}))
        if index is None:
            raise InputError(f"{self.label} has no column {column!r}; its columns are {self._listing()}")
        return index

    def _called(self, names: Iterable[str]) -> list[int]:
        wanted = set(names)
        return [index for index, name in enumerate(self._plain) if name in wanted]

    def _find(self, key: str) -> int | None:
        if key in self._chosen:
            return self._chosen[key]
        spellings = self._spellings.get(key) or [plain_name(key)]
        if key == "name":  # tables often have several, and any will do
            return next((self._plain.index(name) for name in spellings if name in self._plain), None)
        # Our own spelling wins, so that a redshift z may stand beside a metallicity Z.
        exact = [index for index, heading in enumerate(self._raw.headings) if heading == key]
        return self._only(key, exact or self._called(spellings[:1]) or self._called(spellings))

    def _require(self, key: str) -> int:
        index = self._find(key)
        if index is None:
            raise InputError(
                f"{self.label} has no {key} column; name it with --column {key}=COLUMN, by its name or "
                f"number. The columns are {self._listing()}"
            )
        self.columns_used[key] = self._raw.headings[index] or f"column {index + 1}"
        return index

    def _companions(self, key: str, index: int) -> dict[str, int | None]:
        """The columns that hold the errors and the limit flags of column `index`."""
        spellings = self._spellings.get(key) or [plain_name(key)]
        # If another column has one of the usual names, the errors under such a name are that column's.
        usual = set(self._called(spellings)) <= {index}
        stems = {self._plain[index], *(spellings if usual else [])} - {""}
        adjacent = []
        for following in range(index + 1, len(self._plain)):
            if not any(self._plain[following] in words - {"e", "l"} for words in _COMPANIONS.values()):
                break
            adjacent.append(following)

        found: dict[str, list[int]] = {}
        for role, words in _COMPANIONS.items():
            bases = stems | {stem.removeprefix("log") for stem in stems} if "limit" in role else stems
            names = {name for base in bases for word in words for name in (base + word, word + base)}
            if role in ("err_lo", "err_hi"):  # err_logMBH_lo
                sides = _DOWN if role == "err_lo" else _UP
                names |= {error + stem + side for stem in stems for error in _ERROR for side in sides}
            names.update(self._spellings.get(f"{key}_{role}", []) if usual else [])
            # A bare "sigma" is as likely a velocity dispersion.
            found[role] = self._called(names) or [
                i for i in adjacent if self._plain[i] in words - {"sigma", "sig"}
            ]
        # Journals' tables have e_X for the lower error where E_X holds the upper.
        if sorted(self._raw.headings[i][:2] for i in found["err"]) == ["E_", "e_"]:
            upper, lower = sorted(found["err"], key=self._raw.headings.__getitem__)
            found.update(err=[], err_lo=[lower], err_hi=[upper])
        return {
            role: self._chosen[name]
            if (name := f"{key}_{role}") in self._chosen
            else None
            if role.startswith("err") and f"{key}_err" in self._chosen
            else self._only(name, indices)
            for role, indices in found.items()
        }

    def _refuse_loose_limits(self) -> None:
        """To ignore a column such as `upper_limit` would turn limits into measurements."""
        masses = [key for key in self._spellings if key.startswith("log_") and self.has(key)]
        taken = {index for key in masses for index in self._companions(key, self._require(key)).values()}
        for index in self._called((_COMPANIONS["limit"] | _COMPANIONS["lower_limit"]) - {"l"}):
            if index not in taken and any(cells.flag(text, 1) for text in set(self._cells(index))):
                heading = self._raw.headings[index]
                raise InputError(
                    f"{self.label}: {heading} does not say which value is a limit; rename it to "
                    f"{' or '.join(f'{key}_{heading}' for key in masses)}, or after the column it is about"
                )

    def _column(self, index: int) -> Any:
        column = self._raw.columns[index]
        if getattr(column, "ndim", 1) > 1:
            raise InputError(
                f"{self.label}: column {self._listing([index])} holds arrays; give one value a row"
            )
        return column

    def _cells(self, index: int) -> list[str]:
        column = self._column(index)
        if isinstance(column, list):
            return column
        return [
            ""
            if item is None or (isinstance(item, float) and np.isnan(item))
            else item.decode(errors="replace").strip()
            if isinstance(item, bytes)
            else str(item).strip()
            for item in column.tolist()
        ]

    def _refuse_cells(self, index: int, rows: ArrayLike, problem: str) -> None:
        if np.any(rows):
            cell = self._cells(index)[np.flatnonzero(rows)[0]]
            heading = self._raw.headings[index] or f"column {index + 1}"
            raise InputError(f"{self.label}, {self.describe(rows, 1)}: {heading} = {cell[:60]!r} {problem}")

    def _parse(self, index: int, sentinels: bool) -> Measured:
        column = self._column(index)
        parts = np.full((len(self), 4), [np.nan, np.nan, np.nan, 0])
        if not isinstance(column, list) and column.dtype.kind in "fiu":
            parts[:, 0] = column.astype(float).filled(np.nan)
        else:
            texts = self._cells(index)
            try:
                if self._raw.decimal_comma or "_" in "".join(texts):  # Python reads 1_0 as ten
                    raise ValueError
                parts[:, 0] = [float(text or "nan") for text in texts]
            except ValueError:
                meaning = {text: cells.measurement(text, self._raw.decimal_comma) for text in set(texts)}
                mark = "comma" if self._raw.decimal_comma else "point"
                self._refuse_cells(
                    index,
                    [meaning[text] is None for text in texts],
                    f"is not a number; use a decimal {mark} and no unit or thousands mark, or leave it empty",
                )
                parts[:] = [meaning[text] for text in texts]
        value, err_lo, err_hi, limit = parts.T.copy()
        if sentinels:
            self._refuse_cells(index, np.isinf(value), "is not finite; correct it or leave it empty")
            value[np.isin(np.round(value.clip(-1e5, 0), 3), SENTINELS)] = np.nan
        return Measured(value, err_lo, err_hi, limit.astype(np.int8))

    def _exact(self, index: int, sentinels: bool) -> Floats:
        found = self._parse(index, sentinels)
        self._refuse_cells(index, found.limit != 0, "is a limit, where a value is needed")
        return found.value

    def _signs(self, index: int | None, sign: int) -> NDArray[np.int8]:
        if index is None:
            return np.zeros(len(self), np.int8)
        texts = self._cells(index)
        meaning = {text: cells.flag(text, sign) for text in set(texts)}
        self._refuse_cells(index, [meaning[text] is None for text in texts], "is not a flag; write 0 or 1")
        return np.array([meaning[text] for text in texts], np.int8)
