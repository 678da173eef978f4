"""What a catalogue's columns mean, and which of its rows can be fitted."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from farm.errors import InputError
from farm.inference.provenance import Input
from farm.inputs.tables.reader import LOG_MBH_SPELLINGS, ColumnChoices, Measured, UserTable, read_table
from farm.published import bundled_rows
from farm.relation.sample import Sample
from farm.relation.selection import Selection
from farm.relation.settings import FitSettings

BUNDLED = ("jades", "jdeep")
LEAST_OBJECTS = 5
#: No error on a logarithm of a mass is greater, in dex.
GREATEST_ERROR = 4.0
#: Where cuts leave less than this, Ω counts as zero.
_NO_CHANCE = 1e-6

SPELLINGS: dict[str, Sequence[str]] = {
    "log_mbh": LOG_MBH_SPELLINGS,
    "log_mstar": [
        *("log_m", "log_ms", "log_mass", "log_mstellar", "log_stellar_mass", "log_mass_star", "lg_mstar"),
        *("log_mgal", "log_mass_gal", "log_mstar_gal", "log_mhost", "mstar", "stellar_mass"),
    ],
    "z": ["redshift", "z_spec", "spec_z"],
    "noise": [],
}


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The rows to fit, with an account of every change that was made to the table."""

    sample: Sample
    names: list[str]
    skipped: list[str]
    errors_raised: int
    notes: list[str]
    inputs: list[Input]


def read_catalogue(
    source: Any, columns: ColumnChoices, settings: FitSettings, selection: Selection | None
) -> Catalogue:
    """Read a table, a path or a bundled catalogue's name, and refuse rows that the fit could not explain."""
    table = _open(source, columns)
    mbh, mstar = table.log_masses("log_mbh"), table.log_masses("log_mstar")
    z, noise = _redshifts(table, settings, selection), _depths(table, selection)

    keep, notes, skipped = np.ones(len(table), bool), [], []
    for reason, rows in {
        "without both masses": np.isnan(mbh.value) | np.isnan(mstar.value),
        "without a redshift": np.isnan(z),
        "with a limit on M_BH or a lower limit on M*": (mbh.limit != 0) | (mstar.limit > 0),
        "with an upper limit on M*": (mstar.limit < 0) & (settings.upper_limits == "drop"),
    }.items():
        if (rows := rows & keep).any():
            notes.append(f"skipped {_rows(rows)} {reason}: {table.describe(rows)}")
            skipped += [table.names[row] for row in np.flatnonzero(rows)]
            keep &= ~rows
    if keep.sum() < LEAST_OBJECTS:
        usable = f" ({table.describe(keep)})" if keep.any() else ""
        raise InputError(
            f"{table.label} has too few rows to fit: {keep.sum()} usable{usable}, and a fit needs at least "
            + "; ".join([str(LEAST_OBJECTS), *notes])
        )
    if repeated := table.repeated_names():
        notes.append(f"repeated names, each row fitted as its own object: {', '.join(repeated[:5])}")

    mbh_errors = _errors(table, "log_mbh", mbh, settings.mbh_error, settings.default_error, keep, notes)
    mstar_errors = _errors(
        table, "log_mstar", mstar, settings.mstar_error, settings.default_error, keep, notes
    )
    if not settings.split_errors:
        mbh_errors[:], mstar_errors[:] = mbh_errors.mean(axis=1)[:, None], mstar_errors.mean(axis=1)[:, None]
    floor = settings.mbh_error_floor if settings.mbh_error is None else 0
    if (raised := keep & (mbh_errors < floor).any(axis=1)).any():
        notes.append(f"raised the log_mbh errors of {_rows(raised)} to mbh_error_floor, {floor:g} dex")
    is_limit = (mstar.limit < 0) & (settings.upper_limits == "censor")

    arrays = mbh.value, np.maximum(mbh_errors, floor), mstar.value, mstar_errors, is_limit, z, noise
    sample = Sample(*(array[keep] for array in arrays))
    for rows, reason in _unexplained(sample, settings, selection):
        in_table = np.zeros(len(table), bool)
        in_table[keep] = rows
        table.refuse(in_table, reason)
    notes += _stand_ins(sample, settings, selection)
    names = [table.names[row] for row in np.flatnonzero(keep)]
    if isinstance(source, str) and source in BUNDLED:
        inputs = [Input("catalogue", source, None, table.columns_used)]
    else:
        inputs = [Input.of("catalogue", source, table.columns_used)]
    if selection is not None and selection.source:
        inputs.append(selection.source)
    return Catalogue(sample, names, skipped, int(raised.sum()), notes, inputs)


def _open(source: Any, columns: ColumnChoices) -> UserTable:
    if isinstance(source, str) and source in BUNDLED:
        table = read_table(bundled_rows(f"{source}_agn.csv"), SPELLINGS, columns)
        table.label = source
        return table
    if isinstance(source, str) and source.isalnum() and not os.path.lexists(source):
        raise InputError(f"{source} is neither a file nor a bundled catalogue ({', '.join(BUNDLED)})")
    return read_table(source, SPELLINGS, columns)


def _redshifts(table: UserTable, settings: FitSettings, selection: Selection | None) -> np.ndarray:
    """NaN where a row lacks one that the fit needs."""
    for_population = settings.method == "forward" and not settings.population.flat
    if not for_population and (selection is None or len(selection.z) == 1):
        return np.zeros(len(table))
    if settings.z is None and not table.has("z"):
        raise InputError(
            f"{table.label} has no z column, which the {'mass' if for_population else 'selection'} function "
            "needs; name it with --column z=COLUMN, or give one redshift for all with --set z=5"
            + ("; --set population.flat=[LOW,HIGH] needs no mass function" if for_population else "")
        )
    z = table.numbers("z", default=np.nan)
    table.refuse((z < 0) | (z > 30), "z must lie between 0 and 30")
    return z if settings.z is None else np.where(np.isnan(z), settings.z, z)


def _depths(table: UserTable, selection: Selection | None) -> np.ndarray:
    if selection is None or len(selection.log_mstar) == len(selection.noise) == 1:
        return np.full(len(table), np.nan)
    noise = table.numbers("noise", default=np.nan)
    table.refuse(noise <= 0, "noise must be above 0, or empty")
    return noise


def _errors(
    table: UserTable,
    key: str,
    masses: Measured,
    replacement: float | None,
    default: float,
    keep: np.ndarray,
    notes: list[str],
) -> np.ndarray:
    if replacement is not None:
        return np.full((len(table), 2), replacement)
    errors = np.stack([masses.err_lo, masses.err_hi], axis=1)
    table.refuse(
        keep & (errors > GREATEST_ERROR).any(axis=1),
        f"the error of {key} is over {GREATEST_ERROR:g} dex; give offsets in dex, not bounds or masses",
    )
    errors = np.where(np.isnan(errors), errors[:, ::-1], errors)
    if (missing := keep & np.isnan(errors[:, 0])).any():
        notes.append(f"took default_error, {default:g} dex, for {key} in {_rows(missing)} without an error")
    return np.nan_to_num(errors, nan=default)


def _unexplained(
    sample: Sample, settings: FitSettings, selection: Selection | None
) -> list[tuple[np.ndarray, str]]:
    """Rows, with the reason, that lie where the model has no objects or knows nothing."""
    # Errors scatter a few objects of a large catalogue far; a sound one is refused once in a thousand times.
    reach = -ndtri(1e-3 / len(sample))
    least_mstar = np.where(sample.is_limit, -np.inf, sample.log_mstar - reach * sample.mstar_errors[:, 0])
    greatest_mstar = sample.log_mstar + reach * sample.mstar_errors[:, 1]
    problems = []
    if settings.method == "forward":
        low, high = settings.population.range
        key = "population.flat" if settings.population.flat else "population.log_mstar"
        reason = f"log_mstar lies outside the parent population, {low:g} to {high:g}; widen {key}"
        problems.append(((greatest_mstar < low) | (least_mstar > high), reason))
    if selection is None:
        return problems

    undefined = "the selection function is undefined"
    for name, values, grid in (("z", sample.z, selection.z), ("noise", sample.noise, selection.noise)):
        if len(grid) > 1:
            outside = (values < grid[0] * (1 - 1e-6)) | (values > grid[-1] * (1 + 1e-6))
            reason = f"{undefined} outside {name} = {grid[0]:g} to {grid[-1]:g}; extend its grid"
            problems.append((outside, reason))
    where = sample.log_mstar, sample.z, sample.noise
    if len(grid := selection.log_mstar) > 1:
        reason = f"{undefined} outside log_mstar = {grid[0]:g} to {grid[-1]:g}; extend its grid"
        problems.append(((greatest_mstar < grid[0]) | (least_mstar > grid[-1]), reason))
    if settings.method == "forward":
        reason = (
            f"{undefined} beyond log_mbh = {selection.log_mbh[0]:g} to {selection.log_mbh[-1]:g}, as it has "
            "not reached 0 and 1 there; extend its grid, as jobs/survey.toml does"
        )
        problems.append((selection.at(selection.undefined, *where) > 0, reason))

    # The most lenient reading: the lightest host that the errors allow, and the deepest of unknown depths.
    floors = selection.least_mass(_NO_CHANCE)
    deepest = np.where(np.isnan(sample.noise), selection.noise[0], sample.noise)
    hosts = sample.log_mstar, np.maximum(least_mstar, selection.log_mstar[0])
    floor = np.min([selection.at(floors, host, sample.z, deepest) for host in hosts], axis=0)
    reason = f"the selection ({selection.label}) is zero at such a log_mbh; remove the rows or relax it"
    problems.append((sample.log_mbh + reach * sample.mbh_errors[:, 1] < floor, reason))
    return problems


def _stand_ins(sample: Sample, settings: FitSettings, selection: Selection | None) -> list[str]:
    """Notes on where the model is used at a redshift or depth that is not the objects' own."""
    notes = []
    if settings.method == "forward" and not settings.population.flat:
        low, high = settings.population.redshifts
        if (beyond := (sample.z < low) | (sample.z > high)).any():
            advice = "; a local sample needs population.flat" if np.median(sample.z) < 1 else ""
            notes.append(
                f"the mass function spans z = {low:g} to {high:g}, and is held at the nearer end for "
                f"{_rows(beyond)}{advice}"
            )
    if selection is not None and len(selection.log_mstar) > 1:
        if len(selection.z) == 1:
            notes.append(f"the selection has one redshift, {selection.z[0]:g}, and every object uses it")
        if len(selection.noise) == 1 and np.isfinite(sample.noise).any():
            notes.append(f"the selection has one depth, {selection.noise[0]:g}, and every object uses it")
    return notes


def _rows(mask: np.ndarray) -> str:
    return "1 row" if mask.sum() == 1 else f"{mask.sum()} rows"
