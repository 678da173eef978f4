"""A campaign's table of targets, whose rows give an image or else typed-in magnitudes."""

import difflib
import re
from pathlib import Path
from typing import Any

import numpy as np

from farm.errors import InputError
from farm.inputs.tables.cells import plain_name
from farm.inputs.tables.photometry import SPELLINGS, bundled_or, read_photometry, read_redshifts
from farm.inputs.tables.reader import UserTable, read_table

_FILES = {
    "image": ["sci", "image_file", "mosaic"],
    "psf": ["psfs", "psf_file"],
    "stars": [],
    "error": ["err", "error_map", "sigma"],
    "variance": ["var"],
    "weight": ["wht", "ivm", "ivar"],
    "mask": [],
    "psf_error": [],
    "psf_weight": [],
}
_NUMBERS = {
    "zeropoint": ["zp", "magzp", "magzpt"],
    "pixel_scale": ["pixscale", "pixel_scale_arcsec"],
    **{key: [] for key in ("gain", "size", "psf_oversampling", "max_offset", "noise_factor", "min_ess")},
    "sed_err": [],
}
#: Two values in one cell.
_PAIRS = ("xy", "radec", "size_range", "mag_range")
#: Or in two columns.
_HALVES = {"xy": ("x", "y"), "radec": ("ra", "dec")}
_FLAGS = ("psf_effective", "mask_neighbours")
_OTHERS = ("sersic_index", *_PAIRS, *_FLAGS, "x", "y")
_SPELLINGS = {
    **{key: SPELLINGS[key] for key in ("z", "filter", "host_mag")},
    **_FILES,
    **_NUMBERS,
    **{key: [] for key in _OTHERS},
    "ra": ["ra_deg", "raj2000"],
    "dec": ["dec_deg", "dej2000"],
}


def read_targets(source: Any, folder: Path) -> list[dict[str, Any]]:
    """Each row as a job file's `[[targets]]` entry. Files that it names are taken from `folder`."""
    table = read_table(bundled_or(source), SPELLINGS | _SPELLINGS)
    has_image = np.array([bool(text) for text in _texts(table, "image")])
    if not has_image.any():
        return _typed_rows(source, 0)
    has_mag = np.array([bool(text) for text in _texts(table, "host_mag")])
    table.refuse(
        has_image & has_mag, "it has both an image and a host_mag; the image is measured, so keep one"
    )
    table.refuse(~has_image & ~has_mag, "it has neither an image nor a host_mag; give one")
    _refuse_misspellings(table)
    names, z = read_redshifts(table)
    table.refuse(np.isnan(z), "z is missing")
    columns = {"name": names, "z": z.tolist()} | _image_columns(table, folder)
    typed = iter([] if has_image.all() else _typed_rows(source, int(has_image.sum())))
    return [
        {key: cells[row] for key, cells in columns.items() if cells[row] is not None}
        if has_image[row]
        else next(typed)
        for row in range(len(table))
    ]


def _typed_rows(source: Any, images: int) -> list[dict[str, Any]]:
    table = read_photometry(source, needs=("host_mag", "exposure_s", "quasar_mag"))
    if len(table.skipped) > images:
        which = "some rows without an image" if images else ", ".join(table.skipped[:5])
        raise InputError(
            f"{which} lack a filter, z, exposure_s, quasar_mag or host_mag; fill them in or remove the rows"
        )
    return table.rows()


def _image_columns(table: UserTable, folder: Path) -> dict[str, list[Any]]:
    """Each option's values, with None for an empty cell."""
    columns: dict[str, list[Any]] = {key: [_files(t, folder) for t in _texts(table, key)] for key in _FILES}
    for key in _NUMBERS:
        columns[key] = _numbers(table, key)
    for key in _FLAGS:
        flags = zip(table.flags(key).tolist(), _texts(table, key), strict=True)
        columns[key] = [flag if text else None for flag, text in flags]
    for key in _PAIRS:
        columns[key] = [_pair(text) for text in _texts(table, key)]
    for key, names in _HALVES.items():
        halves = zip(columns[key], *(_coordinates(table, name) for name in names), strict=True)
        columns[key] = [pair or [each for each in two if each is not None] or None for pair, *two in halves]
    columns["filter"] = [text or None for text in _texts(table, "filter")]
    columns["sersic_index"] = [_number(text) if text else None for text in _texts(table, "sersic_index")]
    return columns


def _texts(table: UserTable, key: str) -> list[str]:
    texts = table.text(key) if table.has(key) else [""] * len(table)
    return ["" if text.lower() in ("nan", "--", "-") else text for text in texts]


def _numbers(table: UserTable, key: str) -> list[Any]:
    return [None if np.isnan(x) else x for x in table.numbers(key, np.nan).tolist()]


def _coordinates(table: UserTable, key: str) -> list[Any]:
    """Numbers as the table writes them, unless some are sexagesimal."""
    texts = _texts(table, key)
    if any(re.search("[:hd ]", text) for text in texts):
        return [_number(text) if text else None for text in texts]
    return _numbers(table, key)


def _number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _pair(text: str) -> list[float | str] | None:
    parts = re.split(r"\s*[,;]\s*" if re.search("[,;]", text) else r"\s+", text.strip("()[] "))
    return [_number(part) for part in parts] if text else None


def _files(text: str, folder: Path) -> Any:
    """A path, a number, or several that semicolons separate."""
    parts = [_number(part.strip()) for part in text.split(";") if part.strip()]
    # A star's position is no path.
    paths = [
        str(folder / Path(part).expanduser()) if isinstance(part, str) and not is_position(part) else part
        for part in parts
    ]
    return paths[0] if len(paths) == 1 else paths or None


def is_position(text: str) -> bool:
    """Whether it reads as `865,332`, `34.42d,-5.11d` or `2:17:41,-5:06:40`."""
    return bool(re.fullmatch(r"\s*[-+.\d][-+.\d:hmsd]*[,\s]+[-+.\d][-+.\d:dms]*\s*", text))


def _refuse_misspellings(table: UserTable) -> None:
    """An option that was ignored would change the result unseen."""
    known = {plain_name(name): key for key, others in _SPELLINGS.items() for name in (key, *others)}
    typed = {plain_name(name) for key, others in SPELLINGS.items() for name in (key, *others)}
    for heading in table.headings:
        name = plain_name(heading)
        close = difflib.get_close_matches(name, known, 1, cutoff=0.85)
        if close and name not in known.keys() | typed and not table.has(known[close[0]]):
            raise InputError(f"{table.label}: unknown column {heading}; did you mean {known[close[0]]}?")
