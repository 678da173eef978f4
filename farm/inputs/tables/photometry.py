"""Tables of host photometry: one row for each object in each filter."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.errors import InputError
from farm.inputs.tables.cells import BELOW
from farm.inputs.tables.reader import (
    LOG_MBH_SPELLINGS,
    ColumnChoices,
    Floats,
    Measured,
    UserTable,
    read_table,
)

BUNDLED = {"berger": "berger_hosts.csv"}
#: The error that a limit without one carries (Berger et al., §2.4).
LIMIT_ERROR_MAG = 1.0
MAGNITUDE_RANGE = (5.0, 40.0)

SPELLINGS = {
    "z": ["redshift", "z_spec", "z_sys"],
    "filter": ["band", "filter_name"],
    "exposure_s": ["exposure", "exposure_time", "exptime", "t_exp"],
    "quasar_mag": ["m_qso", "qso_mag", "mag_qso", "agn_mag", "quasar_magnitude"],
    "host_mag": [
        "m_gal",
        "m_host",
        "mag_host",
        "gal_mag",
        "galaxy_mag",
        "host_magnitude",
        "mag",
        "magnitude",
    ],
    "is_limit": [
        "non_detection",
        "limit_flag",
        *(a + b + c for a in ("", "is_") for b in ("", "lower_", "upper_", "up") for c in ("lim", "limit")),
    ],
    "sed_err": [],
    "star_mag": [],
    "depth_njy": [],
    "sky_rms_njy": [],
    "category": [],
    "log_mbh": list(LOG_MBH_SPELLINGS),
    "noise": [],
}
_PLAIN_NUMBERS = ("z", "exposure_s", "quasar_mag", "sed_err", "star_mag", "depth_njy", "sky_rms_njy")
_NUMBERS = (*_PLAIN_NUMBERS, "host_mag", "host_mag_err")


@dataclass(frozen=True)
class Photometry:
    """One entry a row, NaN where the table has no value. Magnitudes are AB.

    `is_limit` marks a host that is fainter than `host_mag`. `host_mag_err` is the mean of the
    error's two sides. `category` is Berger's A to D, or empty.
    """

    label: str
    name: list[str]
    filter: list[str]
    z: Floats
    exposure_s: Floats
    quasar_mag: Floats
    host_mag: Floats
    host_mag_err: Floats
    host_mag_err_lo: Floats
    host_mag_err_hi: Floats
    sed_err: Floats
    star_mag: Floats
    depth_njy: Floats
    sky_rms_njy: Floats
    is_limit: NDArray[np.bool_]
    category: list[str]
    skipped: list[str]
    columns_used: dict[str, str]

    def rows(self) -> list[dict[str, Any]]:
        """Plain values, with None for what is absent."""
        numbers = {key: [None if x != x else x for x in getattr(self, key).tolist()] for key in _NUMBERS}
        columns: dict[str, Any] = {"name": self.name, "filter": self.filter, **numbers}
        columns["is_limit"] = self.is_limit.tolist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def bundled_or(source: Any) -> Any:
    """The path of a bundled table for its name; anything else as it is."""
    if isinstance(source, str | os.PathLike) and str(source) in BUNDLED:
        return str(files("farm.data") / BUNDLED[str(source)])
    return source


def open_photometry(source: Any, columns: ColumnChoices = None) -> UserTable:
    """A table, or the bundled `berger`, whose columns are found by photometry's usual names."""
    return read_table(bundled_or(source), SPELLINGS, columns)


def read_photometry(
    source: Any, columns: ColumnChoices = None, needs: Sequence[str] = ("host_mag",)
) -> Photometry:
    """Read what `open_photometry` takes or gives. Rows without a z, filter or one of `needs` are skipped."""
    table = source if isinstance(source, UserTable) else open_photometry(source, columns)
    names = table.text("name")
    filters = [_filter_name(text) for text in table.text("filter")]
    values = {
        key: table.numbers(key, default=None if key in ("z", *needs) else np.nan) for key in _PLAIN_NUMBERS
    }
    values["exposure_s"] *= _seconds_per_unit(table)
    # Papers print an object's name and redshift on its first row only, but guessing whose row
    # the next one is could join two objects.
    table.refuse(
        [bool(band) and not name for name, band in zip(names, filters, strict=True)],
        "the name is empty; repeat the object's name on each of its rows",
    )
    _share_redshifts(table, names, values["z"])
    host, is_limit = _host_magnitudes(table, required="host_mag" in needs)
    values |= host
    _check_ranges(table, values)

    has_filter = np.array([1.0 if band else np.nan for band in filters])
    keep, skipped = table.complete(has_filter, values["z"], *(values[key] for key in needs))
    if not keep.any():
        raise InputError(f"{table.label}: no row has all of filter, z, {', '.join(needs)}")
    pairs = list(zip(names, filters, keep.tolist(), strict=True))
    counts = Counter(pairs)
    table.refuse(
        [pair[2] and counts[pair] > 1 for pair in pairs],
        "an object has two rows in one filter; keep one, or give them different names",
    )
    categories = (
        [text.upper() for text in table.text("category")] if table.has("category") else [""] * len(table)
    )
    rows = np.flatnonzero(keep)
    return Photometry(
        label=table.label,
        name=[names[row] for row in rows],
        filter=[filters[row] for row in rows],
        is_limit=is_limit[keep],
        category=[categories[row] for row in rows],
        skipped=skipped,
        columns_used=table.columns_used,
        **{key: column[keep] for key, column in values.items()},
    )


def _filter_name(text: str) -> str:
    """F356W, however it is written: `f356w`, `NIRCam/F356W` or `jwst_f356w`."""
    name = re.sub(r"^((JWST|NIRCAM)[\W_]+)+", "", text.upper())
    return "" if name in ("NAN", "--") else name


def _absent(rows: int) -> Measured:
    nothing = np.full(rows, np.nan)
    return Measured(nothing, nothing, nothing, np.zeros(rows, np.int8))


def _seconds_per_unit(table: UserTable) -> float:
    unit = (table.unit("exposure_s") if table.has("exposure_s") else None) or "s"
    seconds = {"s": 1, "sec": 1, "seconds": 1, "ks": 1000, "min": 60, "h": 3600, "hr": 3600, "hours": 3600}
    if unit.lower() not in seconds:
        raise InputError(f"{table.label}: the exposure is in {unit!r}; give it in seconds")
    return seconds[unit.lower()]


def _share_redshifts(table: UserTable, names: list[str], z: Floats) -> None:
    """Give each object's redshift to those of its rows that leave it out."""
    first = {name: value for name, value in zip(names[::-1], z[::-1], strict=True) if not np.isnan(value)}
    shared = np.array([first.get(name, np.nan) for name in names])
    table.refuse(
        np.abs(z - shared) > 1e-6, "z differs from that on the object's first row; give it one redshift"
    )
    z[:] = shared


def _host_magnitudes(table: UserTable, required: bool) -> tuple[dict[str, Floats], NDArray[np.bool_]]:
    host = table.measured("host_mag") if required or table.has("host_mag") else _absent(len(table))
    if table.has("host_mag"):
        table.refuse(
            [
                text.startswith(("<", "≤", "≲")) and sign == BELOW
                for text, sign in zip(table.text("host_mag"), host.limit, strict=True)
            ],
            "host_mag is given as brighter than a limit; write a non-detection as >26.3 or with is_limit",
        )
    is_limit = table.flags("is_limit") | (host.limit != 0)
    # One side alone stands for both.
    low = np.where(np.isnan(host.err_lo), host.err_hi, host.err_lo)
    high = np.where(np.isnan(host.err_hi), host.err_lo, host.err_hi)
    low, high = (np.where(is_limit & ~(side > 0), LIMIT_ERROR_MAG, side) for side in (low, high))
    return {
        "host_mag": np.where(
            np.isin(host.value, (99, 99.9, 99.99)), np.nan, host.value
        ),  # SExtractor's "none"
        "host_mag_err": (low + high) / 2,
        "host_mag_err_lo": low,
        "host_mag_err_hi": high,
    }, is_limit


def _check_ranges(table: UserTable, values: dict[str, Floats]) -> None:
    for key in ("z", "exposure_s", "sed_err", "depth_njy", "sky_rms_njy"):
        table.refuse(values[key] <= 0, f"{key} must be above zero")
    low, high = MAGNITUDE_RANGE
    for key in ("quasar_mag", "host_mag", "star_mag"):
        if table.has(key) and "vega" in (table.unit(key) or "").lower():
            raise InputError(f"{table.label}: {table.heading(key)} is on the Vega system; give AB magnitudes")
        outside = (values[key] < low) | (values[key] > high)
        table.refuse(outside, f"{key} is outside {low:g} to {high:g}; give an apparent AB magnitude")
    zero = np.minimum(values["host_mag_err_lo"], values["host_mag_err_hi"]) == 0
    table.refuse(zero & ~np.isnan(values["host_mag"]), "host_mag has an error of zero; give its real error")
