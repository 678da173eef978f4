"""The one reader of users' tables: the values, errors and limits in their columns, and which rows count."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from farm.errors import InputError
from farm.inputs.tables import cells
from farm.inputs.tables.cells import ABOVE, BELOW, plain_name
from farm.inputs.tables.columns import COMPANIONS, ColumnChoices, Columns, column_choices
from farm.inputs.tables.sources import load
from farm.inputs.tables.text import RawTable
from farm.text import counted

MAX_ROWS = 10**5
#: Numbers that catalogues write for "no value".
SENTINELS = (-99.0, -99.9, -99.99, -99.999, -999.0, -999.9, -999.99, -9999.0, -9999.9, -99999.0)
#: No black hole or galaxy has a logarithm of its mass in M☉ beyond these.
LOG_MASS_RANGE = (1.0, 15.0)
#: A column that is mostly above this holds masses in M☉, and not their logarithms.
LINEAR_MASS = 1000.0

NAME_SPELLINGS = ["name", "id", "object", "objectname", "objectid", "objid"]
NAME_SPELLINGS += ["galaxy", "target", "quasar", "source", "sourceid"]
#: For every table that may hold black-hole masses.
LOG_MBH_SPELLINGS = ["log_mass_bh", "log_bh_mass", "lg_mbh", "log_black_hole_mass"]
LOG_MBH_SPELLINGS += ["mbh", "mass_bh", "bh_mass"]

Floats = NDArray[np.float64]
#: Further numbers or words that mean "no value" in a table: one, or several.
MissingValues = float | str | Sequence[float | str] | None

#: A power of ten in a heading or a unit, as in `M_BH [10^8 Msun]`.
_SCALE = re.compile(r"(?<!log)(?<!log_)10\s*(?:\^|\*\*|\+)\(?(\d\d?)|1(?:\.0*)?e\+?(\d\d?)")
_MISSING_HINT = "; if that stands for no value, name it with --missing"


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
    missing: MissingValues = None,
) -> "UserTable":
    """Read a path, an astropy Table, a DataFrame, a dict of arrays or a list of dicts.

    `spellings` gives each quantity's other usual names. `columns` and `missing` are the user's options.
    """
    names = {key: [plain_name(name) for name in (key, *others)] for key, others in spellings.items()}
    names["name"] = [*NAME_SPELLINGS, *names.get("name", [])]
    chosen = column_choices(columns)
    if unknown := set(chosen) - {*names, *(f"{key}_{role}" for key in names for role in COMPANIONS)}:
        raise InputError(
            f"--column {min(unknown)}: the name before = must be one of {', '.join(names)}, "
            "alone or followed by _err, _err_lo, _err_hi, _16, _84 or _limit"
        )
    known = {name + end for group in names.values() for name in group for end in ("", "50")}
    known |= {plain_name(column) for column in chosen.values() if not column.isdigit()}
    return UserTable(*load(source, known - {""}, max_rows), names, chosen, missing)


class UserTable(Columns):
    """A table whose values are asked for by the product's own names.

    Attributes:
        kept: The mask of the rows that have not been skipped; `skipped` names the others.
        notes: What was skipped or converted, in words, for the result.
    """

    def __init__(
        self,
        raw: RawTable,
        label: str,
        spellings: dict[str, list[str]],
        chosen: dict[str, str],
        missing: MissingValues = None,
    ):
        super().__init__(raw, label, spellings, chosen)
        self.kept, self.notes = np.ones(len(self), bool), list(raw.notes)
        self.skipped: list[str] = []
        self._held: list[tuple[ArrayLike, str | Callable[[int], str]]] | None = None
        self._missing = [str(word).strip() for word in np.ravel([] if missing is None else missing)]
        self._missing_numbers = [found[0] for word in self._missing if (found := cells.measurement(word))]

    def __len__(self) -> int:
        return len(self._raw.columns[0])

    def text(self, key: str) -> list[str]:
        texts = self._cells(self.index(key))
        return list(map(cells.users_text, texts)) if self._raw.lines else texts

    def numbers(self, key: str, default: float | None = None, sentinels: bool = True) -> Floats:
        """The values, NaN where missing. `default` stands in for a column that the table lacks.

        Without `sentinels`, -99 and infinity are numbers like any other.
        """
        if default is not None and not self.has(key):
            return np.full(len(self), default, dtype=float)
        return self._exact(self.index(key), sentinels)

    def flags(self, key: str) -> NDArray[np.bool_]:
        """True or false for each row; false where empty, or without such a column."""
        return self._signs(self.index(key), 1) != 0 if self.has(key) else np.zeros(len(self), bool)

    def measured(self, key: str) -> Measured:
        """The values with the errors and limits that their own cells or their companion columns give.

        An error that is given on one side only serves for both.
        """
        found, beside = self._parse(self.index(key)), self._companions(key)
        for role, column in beside.items():
            self._record(f"{key}_{role}", column)
        value, limit = found.value, found.limit
        low, high = self._errors_beside(key, value, beside)
        err_lo, err_hi = _filled(found.err_lo, low), _filled(found.err_hi, high)
        negative = ((err_lo < 0) | (err_hi < 0)) & ~np.isnan(value)
        self.refuse(negative, f"{key} has a negative error; give errors as positive offsets{_MISSING_HINT}")
        for role, sign in (("limit", BELOW), ("lower_limit", ABOVE)):
            if role not in beside:
                continue
            if self._holds_flags(beside[role]):
                signs = self._signs(beside[role], sign)
            else:  # the limit's own value, for rows without a measurement
                bound = self._parse(beside[role])
                value = _filled(value, bound.value)
                signs = (value == bound.value) * np.where(bound.limit, bound.limit, sign)
            limit = np.where(limit != 0, limit, signs).astype(np.int8)
        return Measured(value, _filled(err_lo, err_hi), _filled(err_hi, err_lo), limit)

    def others(self) -> dict[str, np.ndarray]:
        """The columns that have not been read, by heading: numbers where all are plain, or else text."""
        found = {}
        for index in sorted(set(range(len(self.headings))) - self._read):
            texts = self._cells(index)
            parsed = {
                cells.measurement(text, self._raw.decimal_comma) for text in set(texts) - {*self._missing}
            }
            plain = all(
                each and np.isnan(each[1]) and not each[3] and abs(each[0]) != np.inf for each in parsed
            )
            # Identifiers such as 007 would not survive as numbers.
            is_numeric = plain and not any(re.fullmatch(r"0\d+|\d{16,}", text) for text in texts)
            found[self.headings[index]] = self._exact(index) if is_numeric else np.array(texts)
        return found

    def log_masses(self, key: str, has_other_limits: bool = False) -> Measured:
        """`measured` as log₁₀ M☉, from logarithms or linear masses. A mass of 0 is missing.

        Limit flags that name no column are refused, unless the caller knows that they are not a mass's.
        """
        if not has_other_limits:
            self._refuse_loose_limits()
        masses = self.measured(key)
        masses.value[masses.value == 0] = np.nan
        scale = _SCALE.search(described := cells.tidy(f"{self.heading(key)} {self.unit(key)}"))
        if scale and re.search("log|lg|dex", described):
            raise InputError(f"{self.label}: {described} has both a logarithm and a power of ten; keep one")
        if scale or np.sum(masses.value > LINEAR_MASS) > np.sum(masses.value <= LINEAR_MASS):
            unit_msun = 10.0 ** int(scale[1] or scale[2]) if scale else 1.0
            self.notes.append(f"took {self.heading(key)} as linear masses, in units of {unit_msun:g} Msun")
            self.refuse(masses.value * unit_msun < 100, f"{key} is under 100 Msun{_MISSING_HINT}")
            masses = _logarithms(masses, unit_msun)
        low, high = LOG_MASS_RANGE
        self.refuse(
            masses.value > high, f"{key} is too large; give masses all as log10 or all linear, in Msun"
        )
        self.refuse(masses.value < low, f"{key} is under {low:g}, too small for log10 Msun{_MISSING_HINT}")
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

    def skip(self, rows: ArrayLike, reason: str) -> None:
        """Leave out the rows of a mask, with a note that gives the `reason`, such as "without a redshift"."""
        if count := int(np.count_nonzero(rows := self.kept & rows)):
            self.notes.append(f"skipped {counted(count, 'row')} {reason}: {self.describe(rows)}")
            self.skipped += [self.names[row] for row in np.flatnonzero(rows)]
            self.kept = self.kept & ~rows

    def refuse(self, rows: ArrayLike, reason: str | Callable[[int], str]) -> None:
        """Raise if the mask holds any row that is kept. A function gives the reason for the first of them."""
        if self._held is not None:
            self._held.append((rows, reason))
        elif (rows := self.kept & rows).any():
            if isinstance(reason, str):
                raise InputError(f"{self.label}, {self.describe(rows)}: {reason}")
            raise InputError(f"{self.label}, {self.describe(rows, 1)}: {reason(int(rows.argmax()))}")

    @contextmanager
    def sparing_skipped_rows(self) -> Iterator[None]:
        """Hold refusals until the block ends, so that a bad value in a row that it skips stops nothing.

        Until then, a cell that is no number reads as infinity, and so not as missing.
        """
        outer, self._held = self._held, []
        with np.errstate(all="ignore"):
            yield
        held, self._held = self._held, outer
        for rows, reason in held:
            self.refuse(rows, reason)

    @cached_property
    def _given_names(self) -> list[str]:
        return self.text("name") if self.has("name") else [""] * len(self)

    def _place(self, row: int) -> str:
        return f"line {self._raw.lines[row]}" if self._raw.lines else f"row {row + 1}"

    def _describe(self, row: int) -> str:
        name = self._given_names[row]
        return f"{name} ({self._place(row)})" if name else self._place(row)

    def _errors_beside(self, key: str, value: Floats, beside: dict[str, int]) -> tuple[Floats, Floats]:
        """The offsets below and above `value` that its companion columns give."""
        sides = [beside.get("16", beside.get("err_lo")), beside.get("84", beside.get("err_hi"))]
        absent = np.full(len(self), np.nan)
        low, high, both = (absent if i is None else self._exact(i) for i in (*sides, beside.get("err")))
        # X_lo and X_hi are offsets in some tables and bounds in others. Only bounds enclose the values.
        given = np.isfinite([value, low, high]).all(axis=0)
        encloses = np.sum((low <= value) & (value <= high) & given) > np.sum(given) / 2
        chosen = f"{key}_err_lo" in self.chosen and "err" not in self._plain[beside["err_lo"]]
        if encloses and ("16" in beside or chosen):
            if chosen:
                self.notes.append(f"took the errors of {key} as bounds, since they enclose its values")
            low, high = value - low, high - value
        elif not np.any(low > 0) and not np.any(high < 0):  # typed with their sign, as in print
            low = np.abs(low)
        return _filled(low, both), _filled(high, both)

    def _refuse_loose_limits(self) -> None:
        """To ignore a column such as `upper_limit` would turn limits into measurements."""
        masses = self._masses()
        taken = {index for key in masses for index in self._companions(key).values()}
        for index in self._called(COMPANIONS["limit"] | COMPANIONS["lower_limit"]):
            if index not in taken and any(cells.flag(text, 1) != 0 for text in set(self._cells(index))):
                heading = self.headings[index]
                raise InputError(
                    f"{self.label}: {heading} does not say which value is a limit; rename it to "
                    f"{' or '.join(f'{key}_{heading}' for key in masses)}, or after the column it is about"
                )

    def _column(self, index: int) -> Any:
        column = self._raw.columns[index]
        if getattr(column, "ndim", 1) > 1:
            raise InputError(
                f"{self.label}: column {self.listing([index])} holds arrays; give one value a row"
            )
        return column

    def _cells(self, index: int) -> list[str]:
        column = self._column(index)
        return column if isinstance(column, list) else [_text(item) for item in column.tolist()]

    def _refuse_cells(self, index: int, rows: ArrayLike, problem: str) -> None:
        self.refuse(rows, lambda row: f"{self.headings[index]} = {self._cells(index)[row][:60]!r} {problem}")

    def _parse(self, index: int, sentinels: bool = True) -> Measured:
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
                meaning |= dict.fromkeys(self._missing, cells.measurement(""))
                mark = "comma" if self._raw.decimal_comma else "point"
                self._refuse_cells(
                    index,
                    [meaning[text] is None for text in texts],
                    f"is not a number; use a decimal {mark} and no unit or thousands mark, or leave it empty",
                )
                parts[:] = [meaning[text] or (np.inf, np.nan, np.nan, 0) for text in texts]
        value, err_lo, err_hi, limit = parts.T.copy()
        for marker in (*self._missing_numbers, *(SENTINELS if sentinels else ())):
            value[(value == marker) | (value == np.float32(marker))] = np.nan
        if sentinels:
            self._refuse_cells(index, np.isinf(value), "is not finite; correct it or leave it empty")
        return Measured(value, err_lo, err_hi, limit.astype(np.int8))

    def _exact(self, index: int, sentinels: bool = True) -> Floats:
        found = self._parse(index, sentinels)
        self._refuse_cells(index, found.limit != 0, "is a limit, where a value is needed")
        return found.value

    def _flag(self, text: str, sign: int) -> int | None:
        number = (cells.measurement(text) or [None])[0]
        is_missing = text in self._missing or number in (*self._missing_numbers, *SENTINELS)
        return 0 if is_missing else cells.flag(text, sign)

    def _holds_flags(self, index: int) -> bool:
        """Whether a column of limits has flags, even unknown ones such as -1, and not limits."""
        meanings = {text: self._flag(text, 1) for text in set(self._cells(index))}
        others = [text for text, flag in meanings.items() if flag is None and cells.is_number(text)]
        return any(meanings.values()) or all(re.fullmatch(r"-?[1-3](\.0*)?", text) for text in others)

    def _signs(self, index: int, sign: int) -> NDArray[np.int8]:
        texts = self._cells(index)
        meaning = {text: self._flag(text, sign) for text in set(texts)}
        self._refuse_cells(index, [meaning[text] is None for text in texts], "is not a flag; write 0 or 1")
        return np.array([meaning[text] or 0 for text in texts], np.int8)


def _logarithms(masses: Measured, unit_msun: float) -> Measured:
    with np.errstate(all="ignore"):
        # An error bar that reaches zero has no length in dex, so none is taken as over 1 dex.
        below = -np.log10(np.maximum(1 - masses.err_lo / masses.value, 0.1))
        above = np.log10(1 + masses.err_hi / masses.value)
        # No mass is known to 10 M☉, so such errors are in dex already.
        in_dex = np.fmax(masses.err_lo, masses.err_hi) * unit_msun < 10
        errors = np.where(in_dex, [masses.err_lo, masses.err_hi], [below, above])
        return Measured(np.log10(masses.value * unit_msun), errors[0], errors[1], masses.limit)


def _filled(values: Floats, others: Floats) -> Floats:
    return np.where(np.isnan(values), others, values)


def _text(item: object) -> str:
    if item is None or (isinstance(item, float) and np.isnan(item)):
        return ""
    return (item.decode(errors="replace") if isinstance(item, bytes) else str(item)).strip()
