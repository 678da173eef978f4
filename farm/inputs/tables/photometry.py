"""Tables of host photometry: one row for each object in each filter."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from farm.errors import InputError
from farm.inputs.tables.cells import BELOW, tidy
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
#: What SExtractor writes for a source that it did not measure.
_NO_MAGNITUDE = (99, 99.9, 99.99)

SPELLINGS = {
    "z": ["redshift", "z_spec", "z_sys", "spec_z"],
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
    "flux": ["fnu", "host_flux", "flux_density", "flux_njy", "flux_ujy", "fnu_njy", "fnu_ujy"],
    "flux_err": ["flux_err_njy", "flux_err_ujy", "fnu_err_njy", "fnu_err_ujy"],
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
_PLAIN_NUMBERS = ("exposure_s", "quasar_mag", "sed_err", "star_mag", "depth_njy", "sky_rms_njy")
_NUMBERS = ("z", *_PLAIN_NUMBERS, "host_mag", "host_mag_err")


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


def read_photometry(
    source: Any, columns: ColumnChoices = None, needs: Sequence[str] = ("host_mag",)
) -> Photometry:
    """Read a table or the bundled `berger`. Rows without a z, a filter or one of `needs` are skipped."""
    table = read_table(bundled_or(source), SPELLINGS, columns)
    with table.sparing_skipped_rows():
        values = {key: table.numbers(key, default=None if key in needs else np.nan) for key in _PLAIN_NUMBERS}
        values["exposure_s"] *= _seconds_per_unit(table)
        for key in ("exposure_s", "sed_err", "depth_njy", "sky_rms_njy"):
            table.refuse(values[key] <= 0, f"{key} must be above zero")
        for key in ("quasar_mag", "star_mag"):
            _check_magnitudes(table, key, values[key])
        wanted = "host_mag" in needs or table.has("host_mag")
        host = read_magnitudes(table, "host_mag", table.flags("is_limit")) if wanted else _absent(len(table))
        is_limit = host.limit != 0
        low, high = (np.where(is_limit & ~(e > 0), LIMIT_ERROR_MAG, e) for e in (host.err_lo, host.err_hi))
        values |= {"host_mag": host.value, "host_mag_err": (low + high) / 2}
        values |= {"host_mag_err_lo": low, "host_mag_err_hi": high}
        for key in needs:
            table.skip(np.isnan(values[key]), f"without {key}")
        names, filters, values["z"] = read_objects(table)
    if not (rows := np.flatnonzero(table.kept)).size:
        raise InputError(f"{table.label}: no row has all of filter, z, {', '.join(needs)}")
    categories = table.text("category") if table.has("category") else [""] * len(table)
    return Photometry(
        label=table.label,
        name=[names[row] for row in rows],
        filter=[filters[row] for row in rows],
        is_limit=is_limit[rows],
        category=[categories[row].upper() for row in rows],
        skipped=table.skipped,
        columns_used=table.columns_used,
        **{key: column[rows] for key, column in values.items()},
    )


def read_objects(table: UserTable) -> tuple[list[str], list[str], Floats]:
    """Each row's name, filter and redshift. Skips rows that lack one, after any other rows that go."""
    filters = [filter_name(text) for text in table.text("filter")]
    table.skip([not band for band in filters], "without a filter")
    names, z = read_redshifts(table)
    table.skip(np.isnan(z) & [bool(name) for name in names], "without a redshift")

    pairs = list(zip(names, filters, table.kept.tolist(), strict=True))
    counts = Counter(pairs)
    repeated = [counts[pair] > 1 for pair in pairs]
    table.refuse(repeated, "an object has two rows in one filter; keep one, or give them different names")
    return names, filters, z


def read_redshifts(table: UserTable) -> tuple[list[str], Floats]:
    """Each row's name, and its object's redshift, which any of its rows may give."""
    names = table.text("name")
    # Papers print an object's name on its first row only, but guessing whose row the next one is could
    # join two objects.
    unnamed = [not name for name in names]
    table.refuse(unnamed, "the name is empty; repeat the object's name on each of its rows")

    given = table.numbers("z")
    first = {name: value for name, value in zip(names[::-1], given[::-1], strict=True) if not np.isnan(value)}
    z = np.array([first.get(name, np.nan) for name in names])
    table.refuse(
        np.abs(given - z) > 1e-6, "z differs from that on the object's first row; give it one redshift"
    )
    table.refuse(z <= 0, "z must be above zero")
    return names, z


def read_magnitudes(table: UserTable, key: str, is_limit: ArrayLike = False) -> Measured:
    """A column of apparent AB magnitudes. Any limit is a non-detection, as are the rows of `is_limit`."""
    found = table.measured(key)
    if (found.limit == BELOW).any():
        brighter = [tidy(text).startswith(("<", "≤", "≲")) for text in table.text(key)]
        table.refuse(brighter, f"{key} is given as brighter than a limit; write a non-detection as >26.3")
    value = np.where(np.isin(found.value.round(3), _NO_MAGNITUDE), np.nan, found.value)
    _check_magnitudes(table, key, value)
    limit = np.logical_or(found.limit, is_limit).astype(np.int8)
    exact = (np.fmin(found.err_lo, found.err_hi) == 0) & (limit == 0) & ~np.isnan(value)
    table.refuse(exact, f"{key} has an error of zero; give its real error")
    return Measured(value, found.err_lo, found.err_hi, limit)


def filter_name(text: str) -> str:
    """F356W, however it is written: `f356w`, `NIRCam/F356W` or `jwst_f356w`."""
    name = re.sub(r"^((JWST|NIRCAM|MIRI|HST)[\W_]+)+", "", text.upper())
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


def _check_magnitudes(table: UserTable, key: str, values: Floats) -> None:
    if table.has(key) and "vega" in f"{table.heading(key)} {table.unit(key)}".lower():
        raise InputError(f"{table.label}: {table.heading(key)} is on the Vega system; give AB magnitudes")
    low, high = MAGNITUDE_RANGE
    outside = (values < low) | (values > high)
    table.refuse(
        outside, f"{key} is outside {low:g} to {high:g}; give an apparent AB magnitude, or leave it empty"
    )
