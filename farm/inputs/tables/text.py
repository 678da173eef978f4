"""Finds the header and the rows in a delimited text file. The `csv` module splits the lines."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from farm.errors import InputError
from farm.inputs.tables import cells

DELIMITERS = ("\t", ",", ";", "|", " ")
SAMPLE_ROWS = 40

_RULE = re.compile(r"[-=:]{3,}|#? ?\(\d+\)")
# Between blanks, "6.25 ± 0.11", "B − V", "< 9.1" and "Dist. (Mpc)" are each one cell.
_WORD = re.compile(r'"([^"]*)"|((?:[<>] +)?[^ \t]+(?: +(?:±|\+/-) *[^ \t]+| +\([^()]*\))*)')
_HEADING = re.compile(r'"([^"]*)"|([^ \t]+(?: +[−-] +[^ \t]+| +\([^()]*\)| +\[[^\[\]]*\])*)')


@dataclass(frozen=True)
class RawTable:
    """Columns as the source holds them: lists of text, or arrays. Headings may repeat."""

    headings: list[str]
    columns: list[Any]
    units: list[str | None]
    lines: Sequence[int] | None = None
    decimal_comma: bool = False
    meta: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    headings: list[str]
    start: int
    merit: tuple[int, ...]


def split_table(lines: list[str], known: Collection[str], label: str) -> RawTable:
    """The table in `lines`. `known` holds the plain names that mark a line as the header."""
    try:
        layout = max((_layout(lines, delimiter, known) for delimiter in DELIMITERS), key=lambda it: it.merit)
        rows = list(_rows(lines, layout.delimiter, layout.start, strict=True))
    except csv.Error as error:
        raise InputError(f"{label} is not a table ({error}); look for an unclosed quotation mark") from None
    headings = list(layout.headings)
    units = _take_units(rows)
    while (
        headings
        and layout.start
        and not headings[-1]
        and not any(any(r[len(headings) - 1 :]) for _, r in rows)
    ):
        headings.pop()
    width = len(headings)
    for line, row in rows:
        if len(row) < width or any(row[width:]):
            raise InputError(
                f"{label}, line {line}: {len(row)} values where the table has {width} columns. Put text that "
                "holds the separator in quotes, write nan for a missing value, and start a comment with #"
            )
    return RawTable(
        headings,
        [[row[index] for _, row in rows] for index in range(width)],
        [unit or None for unit in (units + [""] * width)[:width]],
        [line for line, _ in rows],
        _has_decimal_commas([row for _, row in rows[:1000]], layout.delimiter),
    )


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "```"))


def _words(line: str, pattern: re.Pattern[str] = _WORD) -> list[str]:
    if line.isascii() and not re.search(r'["(\[<>#\f]|/-| - ', line):
        return line.split()
    words = [quoted or bare for quoted, bare in pattern.findall(line.replace("\xa0", " ").strip())]
    return words[: next((i for i, word in enumerate(words) if word == "#"), None)]


def _rows(
    lines: list[str], delimiter: str, start: int = 0, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is neither blank nor a comment, with its line number."""
    first_line = 0

    def feed() -> Iterator[str]:
        # Within a quoted cell, a line that starts with # is no comment.
        nonlocal first_line
        for number, line in enumerate(islice(lines, start, None), start + 1):
            if first_line or not _is_comment(line):
                first_line = first_line or number
                yield line
        if first_line and strict:
            raise csv.Error(f"the row on line {first_line} never ends")

    split = (
        map(_words, feed())
        if delimiter == " "
        else csv.reader(feed(), delimiter=delimiter, skipinitialspace=True)
    )
    for row in split:
        if any(row := [cell.strip() for cell in row]):
            yield first_line, row
        first_line = 0


def _layout(lines: list[str], delimiter: str, known: Collection[str]) -> _Layout:
    """The likeliest header if `delimiter` parts the cells, and how well that reading fits."""
    sample = [
        (line, row, sum(map(cells.is_number, row)))
        for line, row in islice(_rows(lines, delimiter), SAMPLE_ROWS)
    ]
    data = [(line, row) for line, row, numbers in sample if numbers]
    width = Counter(len(row) for _, row in data).most_common(1)[0][0] if data else 0
    first_data = next((line for line, row in data if len(row) == width), len(lines) + 1)

    candidates = {line: row for line, row, _ in sample}
    for line in range(max(1, first_data - 200), first_data):
        if _is_comment(lines[line - 1]):
            bare = [lines[line - 1].lstrip().lstrip("#")]
            candidates[line] = next(_rows(bare, delimiter), (0, []))[1]

    best = _Layout(delimiter, [""] * width, 0, (bool(data), 0, False, sum(n for *_, n in sample)))
    best_rank: tuple[int, ...] = ()
    for line, row in candidates.items():
        commented = _is_comment(lines[line - 1])
        if delimiter == " ":
            row = _words(lines[line - 1].lstrip().lstrip("#"), _HEADING)
        hits = sum(cells.plain_name(cell) in known for cell in row)
        fits = len(row) == width
        if hits:
            # Prose in a comment can hold known words, so there the count of cells must be right too.
            usable = hits > sum(map(cells.is_number, row)) and (fits or not commented or not data)
        else:
            usable = fits and line < first_data and not any(_RULE.fullmatch(cell) for cell in row)
        # Without a known name, the header is the last line before the data.
        rank = (hits, fits, not commented, -line if hits and not commented else line)
        if usable and rank > best_rank:
            best, best_rank = _Layout(delimiter, row, line, (bool(data), hits, fits and width > 1, 0)), rank
    return best


def _take_units(rows: list[tuple[int, list[str]]]) -> list[str]:
    """Remove the rules, column numbers and units that follow a header, and return the units."""

    def is_rule(index: int) -> bool:
        row = rows[index][1] if index < len(rows) else []
        return any(map(_RULE.fullmatch, row)) and all(_RULE.fullmatch(c) or not c.strip("-") for c in row)

    units: list[str] = []
    while rows:
        row = rows[0][1]
        bracketed = all(cell[0] + cell[-1] in ("[]", "()") for cell in row if cell.strip("-"))
        if not is_rule(0):
            if units or any(map(cells.is_number, row)) or not (bracketed or is_rule(1)):
                break
            units = [cell.strip("[]()-") for cell in row]
        del rows[0]
    return units


def _has_decimal_commas(rows: list[list[str]], delimiter: str) -> bool:
    with_comma = [cell for row in rows for cell in row if "," in cell and cells.is_number(cell)]
    commas = sum(delimiter == ";" or not cells.may_group_thousands(cell) for cell in with_comma)
    return commas > 0 and commas > sum("." in cell and cells.is_number(cell) for row in rows for cell in row)
