"""The one writer of tables. What it writes, `read_table` reads back the same."""

import csv
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from farm.errors import InputError
from farm.inputs.tables.cells import FORMULA

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_ASTROPY_FORMATS = {".ecsv": "ascii.ecsv", ".fits": "fits", ".vot": "votable"}


def check_table_path(path: str | Path, inputs: Iterable[Any] = ()) -> Path:
    return check_output_path(path, [*_DELIMITERS, *_ASTROPY_FORMATS], inputs)


def check_output_path(path: str | Path, suffixes: Sequence[str], inputs: Iterable[Any] = ()) -> Path:
    """Refuse, before the work, a path that cannot be written or that is one of the `inputs`."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: end its name with one of {', '.join(suffixes)}")
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist or is read-only")
    for source in inputs:
        given = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
        if given and path.exists() and given.exists() and path.samefile(given):
            raise InputError(f"{path} is an input; write the result under another name")
    return path


def write_table(
    path: str | Path,
    columns: Mapping[str, Any],
    units: Mapping[str, str] | None = None,
    comments: Sequence[str] = (),
) -> None:
    """Write in the format that the suffix names. CSV and TSV have no place for `units`."""
    path = check_table_path(path)
    suffix = path.suffix.lower()
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    comments = [line for comment in comments for line in comment.splitlines()]
    # An interrupted write must not cost the file that was there.
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        if suffix in _DELIMITERS:
            _write_text(draft, arrays, _DELIMITERS[suffix], comments)
        else:
            from astropy.table import Table

            table = Table(arrays, units=dict(units or {}), meta={"comments": comments} if comments else None)
            if suffix == ".ecsv" and any(str(first).lstrip().startswith("#") for first in table.columns[0]):
                raise ValueError("in ECSV, a row that starts with # is a comment")
            table.write(draft, format=_ASTROPY_FORMATS[suffix])
        draft.replace(path)
    except ValueError as error:  # FITS holds only ASCII
        raise InputError(f"cannot write {path} ({error}); use .csv") from None
    finally:
        draft.unlink(missing_ok=True)


def _write_text(
    path: Path, arrays: Mapping[str, np.ndarray], delimiter: str, comments: Sequence[str]
) -> None:
    rows = zip(*([_cell(item) for item in array.tolist()] for array in arrays.values()), strict=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        # A spreadsheet splits comments into cells too.
        file.writelines(f"# {line.replace(delimiter, ' ')}\n" for line in comments)
        plain, quoting = (
            csv.writer(file, delimiter=delimiter, lineterminator="\n", quoting=rule)
            for rule in (csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC)
        )
        plain.writerow(arrays)
        for row in rows:
            # Unquoted, a name such as #7 would make its row a comment.
            (quoting if str(row[0]).lstrip().startswith(("#", "```")) else plain).writerow(row)


def _cell(item: Any) -> Any:
    if isinstance(item, str):
        return "'" + item if FORMULA.match(item) else item
    if item is None or item != item:
        return ""
    return int(item) if isinstance(item, bool) else item
