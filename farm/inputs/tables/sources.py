"""Loads the columns of a file or of a table in memory, within the stated limits."""

import os
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from farm.errors import InputError
from farm.inputs.tables.cells import without_tex
from farm.inputs.tables.text import RawTable, Row, split_table, table_of_rows

MAX_BYTES = 200 * 10**6
#: Room for comments, blank lines and a description, beyond the limit on rows.
SPARE_LINES = 10_000

FITS_SUFFIXES = (".fits", ".fit", ".fits.gz")
VOTABLE_SUFFIXES = (".vot", ".votable", ".xml")
_LATEX_ROW_END = (
    r"\\\\\*?(?:\[[-\d.]+\w\w\])?|\\(?:begin|end|cline|cmidrule|noalign|cutinhead|sidehead)\b[^&\n]*\}"
    r"|\\(?:hline|tableline|(?:top|mid|bottom)rule|startdata|enddata|end\w*head|tablehead\s*\{)"
)


def load(source: Any, known: Collection[str], max_rows: int) -> tuple[RawTable, str]:
    """The source's columns, and what messages call it."""
    if isinstance(source, str | os.PathLike):
        label = str(source)
        raw = _from_file(Path(source).expanduser(), known, max_rows)
    else:
        label = "the table"
        raw = _from_memory(source)
    rows = len(raw.columns[0]) if raw.columns else 0
    _check_rows(rows, max_rows, label)
    if not rows:
        raise InputError(f"{label} has no rows of data")
    return raw, label


def _check_rows(rows: int, max_rows: int, label: object) -> None:
    if rows > max_rows:
        raise InputError(
            f"{label} has more than {max_rows:,} rows, which is the limit; split it or select rows"
        )


def _from_file(path: Path, known: Collection[str], max_rows: int) -> RawTable:
    if not path.is_file():
        raise InputError(f"{path} is a folder, not a table" if path.is_dir() else f"{path} does not exist")
    name = path.name.lower()
    if name.endswith(FITS_SUFFIXES):
        return _from_fits(path, max_rows)
    if name.endswith((".xls", ".ods", ".numbers")):
        raise InputError(f"{path} is a workbook that cannot be read; save it as .xlsx or CSV UTF-8")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is too large: the limits are {max_rows:,} rows and {MAX_BYTES // 10**6} MB")
    if name.endswith((".xlsx", ".xlsm")):
        return _from_workbook(path, known, max_rows)
    if name.endswith(VOTABLE_SUFFIXES):
        with path.open("rb") as stream:
            _check_rows(sum(line.count(b"<TR>") for line in stream), max_rows, path)
        return _through_astropy(path, path, "votable")
    try:
        with path.open(encoding="utf-8-sig") as file:
            # Twice, because some programs write a blank line after each row.
            lines = list(islice(file, 2 * max_rows + SPARE_LINES))
            filled = sum(not line.isspace() and line[0] != "#" for line in lines)
            _check_rows(max_rows + 1 if file.read(1) else filled - SPARE_LINES, max_rows, path)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    opening = "".join(lines[:200])
    if opening.startswith("# %ECSV"):
        return _through_astropy(path, "".join(lines).splitlines(), "ascii.ecsv")
    if re.search(r"^#? ?byte-by-byte description", opening, re.I | re.M):
        return _from_journal(path, lines)
    if re.search(r"^[^#&\n]*&.*\\\\\s*$|^\s*\\startdata", opening, re.M) or name.endswith(".tex"):
        if len(re.findall(r"(?m)^\s*\\end\{(?:tabular|deluxetable|longtable)", text := "".join(lines))) > 1:
            raise InputError(f"{path} holds several tables; save the one to read in a file of its own")
        return table_of_rows(_latex_rows(text), known, str(path))
    return split_table(lines, known, str(path))


@contextmanager
def _parsing(path: Path, kind: str) -> Iterator[None]:
    """Silence a library's warnings about what breaks a standard, and turn its many errors into one."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be read as {kind.removeprefix('ascii.').upper()}: {error}") from None


def _through_astropy(path: Path, source: Any, kind: str, **options: Any) -> RawTable:
    from astropy.table import Table

    with _parsing(path, kind):
        return _from_memory(Table.read(source, format=kind, **options).copy())


def _from_fits(path: Path, max_rows: int) -> RawTable:
    from astropy.io import fits

    with _parsing(path, "fits"), path.open("rb") as stream, fits.open(stream) as hdus:
        hdu = next((each for each in hdus if isinstance(each, fits.BinTableHDU | fits.TableHDU)), None)
        if hdu is None:
            raise InputError(f"{path} holds no table")
        _check_rows(hdu.header["NAXIS2"], max_rows, path)
        return _through_astropy(path, hdu, "fits")


def _from_journal(path: Path, lines: list[str]) -> RawTable:
    """A machine-readable table. Editing one for `loadtxt` comments its header and may squeeze its blanks."""
    from astropy.io.ascii import BaseSplitter

    header = [re.sub("^# ?", "", line) for line in takewhile(lambda line: line[0] in "#\n", lines)]
    lines = "".join(header + [line for line in lines if line[0] not in "#\n"]).strip("\n").splitlines()
    data = list(takewhile(lambda line: not line.startswith("------"), reversed(lines)))
    spans = re.findall(r"(?m)^\s*(?:(\d+)\s*-\s*)?(\d+)\s+[AIFE]\d", "\n".join(lines[: -len(data)]))
    gaps = {int(end) for _, end in spans} - {int(start or end) - 1 for start, end in spans}
    squeezed = any(row[gap : gap + 1].strip() for row in data[:100] for gap in gaps)
    options = {"data_splitter_cls": BaseSplitter} if squeezed else {}
    return _through_astropy(path, lines, "ascii.cds", guess=False, **options)


def _latex_rows(text: str) -> list[Row]:
    """The rows of a tabular or deluxetable. astropy's whole readers need one header line and full rows."""
    from astropy.io.ascii.latex import LatexSplitter

    text = re.sub(r"(?<!\\)%.*", "", text).replace(r"\&", "＆")
    text = re.sub(
        r"\\multicolumn\{(\d\d?)\}\{[^{}]*\}(\{.*?\}+)", lambda m: m[2] + "&" * (int(m[1]) - 1), text
    )
    rows, line = [], 1
    for chunk in re.split(_LATEX_ROW_END, text):
        if "&" in chunk:
            (texts,) = LatexSplitter()([" ".join(chunk.split())])
            first_line = line + chunk[: chunk.index("&")].count("\n")
            rows.append(Row(first_line, [without_tex(cell).replace("＆", "&") for cell in texts]))
        line += chunk.count("\n")
    # A row with only its first cell heads a section.
    return [row for row in rows if any(row.cells[1:])]


def _from_workbook(path: Path, known: Collection[str], max_rows: int) -> RawTable:
    """The sheet that was open when the workbook was saved."""
    from openpyxl import load_workbook

    with _parsing(path, "xlsx"), closing(load_workbook(path, read_only=True, data_only=True)) as book:
        sheet = book.active
        sheet.reset_dimensions()  # some programs state them wrongly
        rows = []
        for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if any(texts := ["" if value is None else str(value).strip() for value in values]):
                rows.append(Row(line, texts, is_comment=texts[0].startswith("# ")))
                _check_rows(len(rows) - SPARE_LINES, max_rows, path)
    width = max((len(row.cells) for row in rows), default=0)
    raw = table_of_rows(
        [row._replace(cells=row.cells + [""] * (width - len(row.cells))) for row in rows], known, str(path)
    )
    if len(book.sheetnames) > 1:
        raw.notes.append(f"read the sheet {sheet.title!r}; for another, save the workbook with that one open")
    return raw


def _from_memory(source: Any) -> RawTable:
    if hasattr(source, "colnames"):
        pairs = [(name, source[name]) for name in source.colnames]
    elif hasattr(source, "iloc") and hasattr(source, "columns"):
        frame = source.reset_index() if source.index.name and source.index.name not in source else source
        pairs = [(name, column.to_numpy()) for name, column in frame.items()]
    elif isinstance(source, Mapping):
        pairs = list(source.items())
    elif isinstance(source, np.ndarray) and source.dtype.names:
        pairs = [(name, source[name]) for name in source.dtype.names]
    elif isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        names = dict.fromkeys(name for row in source for name in row)
        pairs = [(name, [row.get(name) for row in source]) for name in names]
    else:
        raise InputError(
            f"give a path, an astropy Table, a DataFrame or a dict of arrays, not a {type(source).__name__}"
        )
    columns = [_column(values) for _, values in pairs]
    lengths = {
        str(name): len(column) for (name, _), column in zip(pairs, columns, strict=True) if column.ndim
    }
    if len(set(lengths.values())) > 1:
        raise InputError(f"the table's columns differ in length: {lengths}")
    rows = max(lengths.values(), default=1)
    return RawTable(
        [str(name) for name, _ in pairs],
        [column if column.ndim else column.repeat(rows) for column in columns],
        [str(getattr(values, "unit", None) or "") or None for _, values in pairs],
        meta=dict(source.meta) if hasattr(source, "colnames") else {},
    )


def _column(values: Any) -> np.ma.MaskedArray:
    try:
        data = np.asarray(getattr(values, "unmasked", values))
    except ValueError:  # entries of unequal length
        data = np.fromiter(values, dtype=object)
    mask = getattr(values, "mask", False)
    return np.ma.MaskedArray(data, mask=False if callable(mask) else mask)
