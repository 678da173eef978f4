"""Finds the header and the data among rows of text, from a delimited file, LaTeX or a workbook."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from farm.errors import InputError
from farm.inputs.tables import cells
from farm.text import counted

DELIMITERS = ("\t", ",", ";", "|", " ")
SAMPLE_ROWS = 40

_RULE = re.compile(r"[-=:]{3,}|(\(\d+\) *)+")
# Between blanks, "6.25 ± 0.11" and "< 9.1" are each one cell, and so are "B − V" and "Dist. (Mpc)".
_WORD = re.compile(r'"([^"]*)"|((?:[<>] +)?\S+(?: +(?:±|\+/-) *\S+| +\([^()]*\))*)')
_BRACKETED = r"\([^()]*\)|\[[^\[\]]*\]"
_HEADING = re.compile(rf'"([^"]*)"|([A-Z] [−-] [A-Z]\S*|\w(?: *(?:{_BRACKETED})|\S)*+|(?:{_BRACKETED}|\S)++)')


@dataclass(frozen=True)
class RawTable:
    """Columns as the source holds them: lists of text, or arrays. Headings may repeat."""

    headings: list[str]
    columns: list[Any]
    units: list[str | None]
    lines: Sequence[int] | None = None
    decimal_comma: bool = False
    notes: list[str] = field(default_factory=list)
    meta: dict[str, Any] = field(default_factory=dict)


class Row(NamedTuple):
    """The cells of one line. Those of a comment are what follows its `#`."""

    line: int
    cells: list[str]
    is_comment: bool = False
    #: A line that starts as `#12` does may be a comment, or a row about an object of that name.
    in_doubt: bool = False

    @property
    def numbers(self) -> int:
        return sum(map(cells.is_number, self.cells))


def split_table(lines: list[str], known: Collection[str], label: str) -> RawTable:
    """The table in delimited text. `known` holds the plain names that mark a line as the header."""
    try:
        delimiter = max(DELIMITERS, key=lambda each: _find_header(_rows(lines, each), known)[1])
        rows = list(_rows(lines, delimiter, strict=True))
    except csv.Error as error:
        raise InputError(f"{label} is not a table ({error}); look for an unclosed quotation mark") from None
    return table_of_rows(rows, known, label, delimiter)


def table_of_rows(rows: list[Row], known: Collection[str], label: str, delimiter: str = "") -> RawTable:
    """The columns below the header. Without a `delimiter` to have gone astray, short rows are filled up."""
    header, _ = _find_header(rows, known)
    headings, rows = list(header.cells), [row for row in rows if row.line > header.line]
    units = _take_units(rows)
    data = [row for row in rows if not row.is_comment]
    while header.line and not headings[-1] and not any(any(r.cells[len(headings) - 1 :]) for r in data):
        headings.pop()
    width = len(headings)
    # Among plain numbers, #12 is a row that was commented out. Among names, it is one of them.
    among_numbers = any(cells.is_number(row.cells[0]) for row in data[:SAMPLE_ROWS])
    data = [
        row for row in data if not (row.in_doubt and (among_numbers or len(row.cells) != len(header.cells)))
    ]
    for line, texts, *_ in data:
        if any(texts[width:]) or (delimiter and len(texts) < width):
            raise InputError(
                f"{label}, line {line}: {len(texts)} values where the table has {width} columns. Put text "
                "that holds the separator in quotes, write nan for a missing value, and start comments with #"
            )
        texts.extend([""] * (width - len(texts)))
    unread = {row.line for row in rows if len(row.cells) == width} - {row.line for row in data}
    left_out = [row.line for row in rows if row.line in unread and row.numbers]
    return RawTable(
        headings,
        [[row.cells[index] for row in data] for index in range(width)],
        [unit or None for unit in (units + [""] * width)[:width]],
        [row.line for row in data],
        _has_decimal_commas([cell for row in data[:1000] for cell in row.cells], delimiter),
        [
            f"left out {counted(len(left_out), 'row')} commented out with #, from line {n}"
            for n in left_out[:1]
        ],
    )


def _words(line: str) -> list[str]:
    if line.isascii() and not re.search(r'["(\[<>#\f]|/-| - ', line):
        return line.split()
    pattern = _WORD if re.search(r"(?<!\S)[<>+−-]?\.?\d", line) else _HEADING
    words = [quoted or bare for quoted, bare in pattern.findall(line.replace("\xa0", " "))]
    return words[: words.index("#")] if "#" in words else words


def _rows(lines: list[str], delimiter: str, strict: bool = False) -> Iterator[Row]:
    """Each row that is not blank. The `csv` module splits them."""
    first_line, comments = 0, []

    def split(source: Iterable[str]) -> Iterator[list[str]]:
        rows = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
        return ([cell.strip() for cell in row] for row in (map(_words, source) if delimiter == " " else rows))

    def feed() -> Iterator[str]:
        nonlocal first_line
        for number, line in enumerate(lines, 1):
            # Within a quoted cell, a line that starts with # is no comment.
            if first_line or not line.lstrip().startswith(("#", "```")):
                first_line = first_line or number
                yield line
            elif any(texts := next(split([line.strip().lstrip("#")]), [])):
                comments.append(_comment(Row(number, texts, True), line))
        if first_line and strict:
            raise csv.Error(f"the row on line {first_line} never ends")

    for texts in split(feed()):
        yield from comments
        if any(texts):
            yield Row(first_line, texts)
        first_line, comments = 0, []
    yield from comments


def _comment(row: Row, line: str) -> Row:
    """The comment as it is, unless it is a row of data about an object with a name such as #12."""
    first, *others = row.cells
    counts_columns = row.cells == [str(place + 1) for place in range(len(row.cells))]
    is_data = first.isdigit() and line.lstrip().startswith(f"#{first}") and row.numbers > 1
    return Row(row.line, [f"#{first}", *others], in_doubt=True) if is_data and not counts_columns else row


def _find_header(rows: Iterable[Row], known: Collection[str]) -> tuple[Row, tuple[int, ...]]:
    """The likeliest header, or one of blanks on line 0, and how well the rows make a table with it."""
    sample, written = [], 0
    for row in rows:
        sample.append(row)
        if (written := written + (not row.is_comment)) == SAMPLE_ROWS:
            break
    data = [row for row in sample if not row.is_comment and row.numbers]
    width = Counter(len(row.cells) for row in data).most_common(1)[0][0] if data else 0
    first_data = next((row.line for row in data if len(row.cells) == width), float("inf"))

    ranks: dict[tuple[int, ...], Row] = {}
    for row in sample:
        if row.is_comment and not (row.line < first_data and len(row.cells) == (width or len(row.cells))):
            continue  # prose can hold known words, so in a comment the count of cells must be right too
        hits, fits = sum(cells.plain_name(cell) in known for cell in row.cells), len(row.cells) == width
        above_data = fits and row.line < first_data and not any(map(_RULE.fullmatch, row.cells))
        if not (hits > row.numbers if hits else above_data):
            continue
        if not row.is_comment and (hits > 1 or (fits and not any(map(_is_unit_or_blank, row.cells)))):
            # Above a real header, a commented one is stale.
            ranks = {rank: other for rank, other in ranks.items() if not other.is_comment}
        order = (1, hits, -row.line) if hits and not row.is_comment else (0, not row.is_comment, row.line)
        ranks[min(hits, 2), fits, *order] = row
    if not ranks:
        return Row(0, [""] * width), (bool(data), 0, False, sum(row.numbers for row in data))
    best = max(ranks)
    return ranks[best], (bool(data), best[0], best[1] and width > 1, 0)


def _is_unit_or_blank(cell: str) -> bool:
    return cell.lower() in cells.MISSING or cell[0] + cell[-1] in ("[]", "()")


def _take_units(rows: list[Row]) -> list[str]:
    """Remove the rules, column numbers and units that follow a header, and return the units."""

    def is_rule(row: Row) -> bool:
        marks = [cell for cell in row.cells if cell.strip("-")] or row.cells
        return any(map(_RULE.fullmatch, marks)) and all(_RULE.fullmatch(c) or not c.strip("-") for c in marks)

    units: list[str] = []
    while rows:
        row = rows[0]
        if not is_rule(row):
            marked = _is_unit_or_blank(row.cells[0]) or (not row.is_comment and any(map(is_rule, rows[1:2])))
            if units or not marked or any(cells.is_number(c) for c in row.cells if not _is_unit_or_blank(c)):
                break
            units = [cell.strip("[]()-") for cell in row.cells]
        del rows[0]
    return units


def _has_decimal_commas(texts: list[str], delimiter: str) -> bool:
    with_comma = [cell for cell in texts if "," in cell and cells.is_number(cell)]
    commas = sum(delimiter == ";" or not cells.may_group_thousands(cell) for cell in with_comma)
    return commas > 0 and commas > sum("." in cell and cells.is_number(cell) for cell in texts)
