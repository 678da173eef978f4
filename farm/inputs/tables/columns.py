"""Finds a table's columns by their usual spellings, and the columns that hold their errors and limits."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from farm.errors import InputError
from farm.inputs.tables.cells import plain_name, split_unit
from farm.inputs.tables.text import RawTable

#: The user's choice of columns, by name or by number from 1: a mapping, or `NAME=COLUMN` words.
ColumnChoices = Mapping[str, str | int] | Iterable[str] | None

ERROR_WORDS = ("err", "error", "errors", "e", "sigma", "sig", "unc", "uncertainty", "std")
_SIDES = {
    "lo": ("lo", "low", "lower", "dn", "down", "minus", "neg", "m", "l"),
    "hi": ("hi", "high", "upper", "up", "plus", "pos", "p", "u"),
}
_LIMIT = ("limit", "lim", "upperlimit", "upperlim", "uplim", "ulim", "ul")


def _sided(side: str) -> set[str]:
    return {word for error in ERROR_WORDS for end in _SIDES[side] for word in (error + end, end + error)}


def _percentile(level: int) -> set[str]:
    return {f"{level}", f"p{level}", f"q{level}", f"{level}th"}


def _flagged(words: Sequence[str]) -> set[str]:
    return {spelling for word in words for spelling in (word, "is" + word, word + "flag")}


#: For each role, the words that, before or after a column's name, make another column its companion.
COMPANIONS = {
    "err": set(ERROR_WORDS),
    "err_lo": _sided("lo"),
    "err_hi": _sided("hi"),
    "16": _percentile(16) | {"lo", "low", "lower"},
    "84": _percentile(84) | {"hi", "high", "upper", "up"},
    "limit": _flagged(_LIMIT),
    "lower_limit": _flagged(("lowerlimit", "lowerlim", "lolim", "llim")),
}
_MEDIAN = sorted(_percentile(50) | {"med", "median"})


def column_choices(columns: ColumnChoices) -> dict[str, str]:
    """The user's choices as a mapping, in whichever form they came."""
    if isinstance(columns, Mapping):
        pairs = list(columns.items())
    else:
        words = [columns] if isinstance(columns, str) else list(columns or [])
        if bad := [word for word in words if "=" not in word]:
            raise InputError(f"--column {bad[0]}: write it as NAME=COLUMN")
        pairs = [word.partition("=")[::2] for word in words]
    return {key.strip().lower().removesuffix("_50"): str(column).strip() for key, column in pairs}


class Columns:
    """A table's headings, asked for by the product's own names.

    Attributes:
        label: What messages call the table.
        headings: Each column's heading, or its number where it has none.
        chosen: The place of each column that was chosen and not found by its name.
        columns_used: For each quantity that has been read, the heading that it came from.
    """

    def __init__(self, raw: RawTable, label: str, spellings: dict[str, list[str]], chosen: dict[str, str]):
        self.label, self._raw, self._spellings = label, raw, spellings
        self.meta = raw.meta
        self.headings = [
            " ".join(heading.split()) or f"column {index + 1}" for index, heading in enumerate(raw.headings)
        ]
        self._plain = [plain_name(heading) for heading in raw.headings]
        self.chosen = {key: self._choose(key, column) for key, column in chosen.items()}
        self.columns_used: dict[str, str] = {}
        self._read: set[int] = set()

    def has(self, key: str) -> bool:
        return self._find(key) is not None

    def heading(self, key: str) -> str:
        return self.headings[self.index(key)]

    def unit(self, key: str) -> str | None:
        return self._raw.units[self.index(key)] or split_unit(self.heading(key))[1]

    def listing(self, indices: Iterable[int] | None = None) -> str:
        """Columns with their numbers, for a message."""
        headings, columns = self._raw.headings, self._raw.columns
        return ", ".join(
            f"{index + 1}: "
            + (repr(headings[index]) if headings[index] else f"unnamed ({columns[index][0]}, …)")
            for index in list(range(len(headings)) if indices is None else indices)[:40]
        )

    def _only(self, key: str, indices: Sequence[int]) -> int | None:
        if len(indices) > 1:
            raise InputError(
                f"{self.label}: several columns could be {key} ({self.listing(indices)}); "
                f"choose with --column {key}=NUMBER"
            )
        return indices[0] if indices else None

    def _choose(self, key: str, column: str) -> int:
        exact = [index for index, heading in enumerate(self._raw.headings) if heading == column]
        if not exact and column.isdecimal() and 1 <= int(column) <= len(self._plain):
            return int(column) - 1
        index = self._only(key, exact or self._called({plain_name(column)} - {""}))
        if index is None:
            raise InputError(f"{self.label} has no column {column!r}; its columns are {self.listing()}")
        return index

    def _called(self, names: Iterable[str]) -> list[int]:
        wanted = set(names)
        return [index for index, name in enumerate(self._plain) if name in wanted]

    def _find(self, key: str) -> int | None:
        if key in self.chosen:
            return self.chosen[key]
        spellings = self._spellings.get(key) or [plain_name(key)]
        if key == "name":  # tables often have several, and any will do
            return next((self._plain.index(name) for name in spellings if name in self._plain), None)
        # Our own spelling wins, so that a redshift z may stand beside a metallicity Z.
        exact = [index for index, heading in enumerate(self._raw.headings) if heading == key]
        medians = (name + word for name in spellings for word in _MEDIAN)
        return self._only(
            key, exact or self._called(spellings[:1]) or self._called(spellings) or self._called(medians)
        )

    def index(self, key: str) -> int:
        """The place of a column that the table must have."""
        index = self._find(key)
        if index is None:
            raise InputError(
                f"{self.label} has no {key} column; name it with --column {key}=COLUMN, by its name or "
                f"number. The columns are {self.listing()}"
            )
        self._record(key, index)
        return index

    def _record(self, key: str, index: int) -> None:
        self._read.add(index)
        repeated = self.headings.count(heading := self.headings[index]) > 1
        self.columns_used[key] = f"{heading} (column {index + 1})" if repeated else heading

    def _masses(self) -> list[str]:
        return [key for key in self._spellings if key.startswith("log_m") and self.has(key)]

    def _companions(self, key: str) -> dict[str, int]:
        """By role, the columns that hold the errors, the bounds and the limits of `key`."""
        index = self.index(key)
        spellings = self._spellings.get(key) or [plain_name(key)]
        own = re.sub(f"({'|'.join(_MEDIAN)})$", "", self._plain[index])
        # If another column has one of the usual names, the errors under such a name are that column's.
        usual = set(self._called(spellings)) <= {index}
        stems = {own, self._plain[index], *(spellings if usual else [])} - {""}
        named = {role: self._called(_companion_names(role, stems)) for role in COMPANIONS}

        # Only with its underscore is l_X a journal's limit flag: lmass is a logarithm, and ML a ratio.
        named["limit"] += [
            i for i in self._called(f"l{stem}" for stem in stems) if self.headings[i][:2] == "l_"
        ]
        named = {role: [i for i in indices if i != index] for role, indices in named.items()}

        # A bare word belongs to the column before it, but a bare sigma is as likely a velocity dispersion.
        # After the errors of a second mass, it could be about the first.
        is_first = all((self._find(k) or 0) >= index for k in self._masses()) or key not in self._masses()
        bare = set().union(*COMPANIONS.values()) - {"e"}
        run = {*self._called(bare), *(i for role in named for i in named[role] if is_first)}
        stop = next(i for i in count(index + 1) if i not in run)
        for role, words in COMPANIONS.items():
            listed = self._called(self._spellings.get(f"{key}_{role}", []) if usual else [])
            after = [i for i in range(index + 1, stop) if self._plain[i] in words - {"sigma", "sig"}]
            named[role] = sorted({*named[role], *listed}) or after
        # Journals' tables have e_X for the lower error where E_X holds the upper.
        if sorted(self.headings[i][:2] for i in named["err"]) == ["E_", "e_"]:
            upper, lower = sorted(named["err"], key=self.headings.__getitem__)
            named.update(err=[], err_lo=[lower], err_hi=[upper])
        if not (named["16"] and named["84"]) or named["err"] or named["err_lo"]:
            named["16"] = named["84"] = []

        chosen = {role: self.chosen[name] for role in COMPANIONS if (name := f"{key}_{role}") in self.chosen}
        if chosen.keys() & {"err", "16", "84"}:
            named = {role: named[role] for role in ("limit", "lower_limit")}
        found = {role: self._only(f"{key}_{role}", named[role]) for role in named if role not in chosen}
        return {role: column for role, column in found.items() if column is not None} | chosen


def _companion_names(role: str, stems: set[str]) -> set[str]:
    if "limit" in role:
        stems = stems | {stem.removeprefix("log") for stem in stems}
    names = {name for stem in stems for word in COMPANIONS[role] for name in (stem + word, word + stem)}
    if role.startswith("err"):  # dlogMBH, err_BH and err_logMBH_lo
        stems = stems | {"bh"} if "logmbh" in stems else stems
        sides = _SIDES.get(role.removeprefix("err_"), [""])
        names |= {error + stem + side for stem in stems for error in (*ERROR_WORDS, "d") for side in sides}
    return names
