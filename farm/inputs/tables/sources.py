"""Loads the columns of a file or of a table in memory, within the stated limits."""

import os
import warnings
from collections.abc import Collection, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from farm.errors import InputError
from farm.inputs.tables.text import RawTable, split_table

MAX_BYTES = 200 * 10**6
#: Room for comments, blank lines and a description, beyond the limit on rows.
SPARE_LINES = 10_000

FITS_SUFFIXES = (".fits", ".fit", ".fits.gz")
VOTABLE_SUFFIXES = (".vot", ".votable", ".xml")


def load(source: Any, known: Collection[str], max_rows: int) -> tuple[RawTable, str]:
    """The source's columns, and what messages call it."""
    if isinstance(source, str | os.PathLike):
        label = str(source)
        raw = _from_file(Path(source).expanduser(), known, max_rows)
    else:
        label = "the table"
        raw = _from_memory(source, max_rows)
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
        return _through_astropy(path, "fits", max_rows)
    if name.endswith((".xlsx", ".xls", ".ods", ".numbers")):
        raise InputError(f"{path} is a workbook; save the sheet as CSV UTF-8")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is too large: the limits are {max_rows:,} rows and {MAX_BYTES // 10**6} MB")
    if name.endswith(VOTABLE_SUFFIXES):
        with path.open("rb") as stream:
            _check_rows(sum(line.count(b"<TR>") for line in stream), max_rows, path)
        return _through_astropy(path, "votable", max_rows)
    try:
        with path.open(encoding="utf-8-sig") as file:
            # Twice, because some programs write a blank line after each row.
            lines = list(islice(file, 2 * max_rows + SPARE_LINES))
            filled = sum(not line.isspace() and line[0] != "#" for line in lines)
            _check_rows(max_rows + 1 if file.read(1) else filled - SPARE_LINES, max_rows, path)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    if lines and lines[0].startswith("# %ECSV"):
        return _through_astropy(path, "ascii.ecsv", max_rows, lines)
    if any(line.lower().startswith("byte-by-byte description") for line in lines[:200]):
        return _through_astropy(path, "ascii.cds", max_rows, lines)
    return split_table(lines, known, str(path))


def _through_astropy(path: Path, kind: str, max_rows: int, lines: list[str] | None = None) -> RawTable:
    from astropy.io import fits
    from astropy.table import Table

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about units and keywords that break a standard
            if kind == "fits":
                with path.open("rb") as stream, fits.open(stream) as hdus:
                    hdu = next((h for h in hdus if isinstance(h, fits.BinTableHDU | fits.TableHDU)), None)
                    if hdu is None:
                        raise InputError(f"{path} holds no table")
                    _check_rows(hdu.header["NAXIS2"], max_rows, path)
                    table = Table.read(hdu).copy()
            else:
                table = Table.read([line.rstrip("\n") for line in lines] if lines else path, format=kind)
    except InputError:
        raise
    except Exception as error:  # astropy's parsers raise many kinds
        raise InputError(f"{path} cannot be read as {kind.removeprefix('ascii.').upper()}: {error}") from None
    return _from_memory(table, max_rows)


def _from_memory(source: Any, max_rows: int) -> RawTable:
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
        _check_rows(len(source), max_rows, "the table")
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
