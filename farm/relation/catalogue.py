"""What a catalogue's columns mean, and which of its rows can be fitted."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from farm.errors import InputError
from farm.inputs.tables.columns import ColumnChoices
from farm.inputs.tables.reader import LOG_MBH_SPELLINGS, Measured, MissingValues, UserTable, read_table
from farm.published import bundled_rows
from farm.relation import agn
from farm.relation.contradictions import check_rows
from farm.relation.counts import volume_shells
from farm.relation.line_selection import Selection
from farm.relation.population import LN10
from farm.relation.sample import Sample
from farm.relation.selection import MassSelection
from farm.relation.settings import FitSettings
from farm.relation.survey import Survey
from farm.text import counted

BUNDLED = ("jades", "jdeep")
LEAST_OBJECTS = 5
#: No error on a logarithm of a mass is greater, in dex. Up to this share of such rows are skipped.
GREATEST_ERROR, _MOST_HUGE_ERRORS = 4.0, 0.05
#: Quoted masses that differ from their lines' by more than this, in dex, are worth a note.
_CALIBRATION_TOLERANCE = 0.1

SPELLINGS: dict[str, Sequence[str]] = {
    "log_mbh": LOG_MBH_SPELLINGS,
    "log_mstar": [
        *("log_m", "log_ms", "log_mass", "log_mstellar", "log_stellar_mass", "log_mass_star", "lg_mstar"),
        *("log_mgal", "log_mass_gal", "log_mstar_gal", "log_mhost", "mstar", "stellar_mass"),
    ],
    "z": ["redshift", "z_spec", "spec_z"],
    "noise": [],
    "detected": ["is_detected", "detection"],
    "log_luminosity": ["log_l_halpha", "log_l_ha", "log_l_broad", "log_l_broad_halpha", "log_l_halpha_broad"],
    "fwhm_kms": ["fwhm", "fwhm_broad", "broad_fwhm", "broad_fwhm_kms", "fwhm_halpha", "fwhm_ha"],
}


@dataclass(frozen=True, eq=False)
class Catalogue:
    """A survey as it was read. Its `table` has the names of the rows that were skipped, and the notes.

    Attributes:
        errors_raised: How many rows had their error in log M_BH raised to the floor.
        contradicted: Whether the rows cast doubt on the stated selection.
    """

    survey: Survey
    table: UserTable
    errors_raised: int
    contradicted: bool


def open_table(source: Any, columns: ColumnChoices, missing: MissingValues) -> UserTable:
    """A table, a path or a bundled catalogue's name."""
    if is_bundled(source):
        table = read_table(bundled_rows(f"{source}_agn.csv"), SPELLINGS, columns, missing=missing)
        table.label = source
        return table
    if isinstance(source, str) and source.isalnum() and not os.path.lexists(source):
        raise InputError(f"{source} is neither a file nor a bundled catalogue ({', '.join(BUNDLED)})")
    return read_table(source, SPELLINGS, columns, missing=missing)


def is_bundled(source: object) -> bool:
    """Whether it names one of our own catalogues, even if a file has that name too."""
    return isinstance(source, str) and source in BUNDLED


def read_catalogue(
    table: UserTable,
    settings: FitSettings,
    selection: Selection | None,
    census: Mapping[str, np.ndarray] = {},
) -> Catalogue:
    """The rows that can be fitted. `census` has the columns of `Sample` that only a census knows."""
    with table.sparing_skipped_rows():
        mstar, z = table.log_masses("log_mstar"), _redshifts(table, settings, selection)
        line = _lines(table, settings)
        mbh = _black_holes(table, line)
        detected = _detected(table)
        noise = _depths(table, selection)
        _skip_unusable(table, settings, detected, mbh, mstar, z)

    from_line = ~np.isnan(line.log_luminosity)
    mbh_errors, raised = _mbh_errors(table, settings, mbh, detected & ~from_line)
    if from_line.any():
        variance = agn.line_covariance(*line.errors[from_line].T)[:, 1:2]
        mbh_errors[from_line] = np.sqrt(variance + (settings.virial_scatter or settings.mbh_error_floor) ** 2)
    # A selection on masses says nothing of luminosities, so under it a line counts only as a mass.
    by_mass = not settings.virial_scatter or (
        isinstance(selection, MassSelection) and selection.by_luminosity
    )
    censored = settings.upper_limits == "censor"
    columns = {
        "mstar_errors": _errors(table, "log_mstar", mstar, settings, table.kept),
        "mstar_is_limit": (mstar.limit < 0) & censored,
        "log_mbh": np.where(detected, mbh.value, np.nan),
        "mbh_errors": mbh_errors,
        "mbh_is_limit": (mbh.limit < 0) & censored & detected,
        "log_luminosity": np.where(from_line & (not by_mass), line.log_luminosity, np.nan),
        "line_errors": line.errors,
    }
    sample = Sample.of(mstar.value, z=z, noise=noise, detected=detected, **columns, **census)
    is_parent = bool(census) or not detected[table.kept].all()
    survey = Survey(sample, selection, settings.virial_scatter, is_parent, name=table.label)

    _require_rows(table)
    contradicted = check_rows(table, survey, settings)
    _require_rows(table)
    if repeated := table.repeated_names():
        table.notes.append(f"repeated names, each row fitted as its own object: {', '.join(repeated[:5])}")
    kept = sample[table.kept]
    survey = replace(survey, sample=kept, volume_mpc3=_volume(kept, settings))
    return Catalogue(survey, table, int((raised & table.kept).sum()), contradicted)


@dataclass(frozen=True)
class _Lines:
    """NaN where a row lacks a measured luminosity or width. The errors are of their logarithms."""

    log_luminosity: np.ndarray
    log_fwhm: np.ndarray
    errors: np.ndarray


def _lines(table: UserTable, settings: FitSettings) -> _Lines:
    has = [key for key in ("log_luminosity", "fwhm_kms") if table.has(key)]
    unwanted = not settings.virial_scatter and table.has("log_mbh")
    if len(has) < 2 or unwanted:
        if has:
            reason = (
                "the masses are not taken as virial"
                if unwanted
                else "a line needs log_luminosity and fwhm_kms"
            )
            table.notes.append(f"did not use {' or '.join(map(table.heading, has))}: {reason}")
        return _Lines(np.full(len(table), np.nan), np.full(len(table), np.nan), np.zeros((len(table), 2)))

    luminosity, width = table.measured("log_luminosity"), table.measured("fwhm_kms")
    known = ~np.isnan(luminosity.value + width.value) & (luminosity.limit == 0) & (width.limit == 0)
    known &= _detected(table)
    table.refuse(
        known & (abs(luminosity.value - 45) > 15), "log_luminosity must be log10 of broad Hα in erg/s"
    )
    table.refuse(known & (width.value < 50), "fwhm_kms must be a width in km/s")
    errors = np.column_stack([luminosity.err_lo + luminosity.err_hi, width.err_lo + width.err_hi]) / 2
    errors[:, 1] /= LN10 * width.value
    if (exact := known & np.isnan(errors).any(axis=1)).any():
        table.notes.append(
            f"took the luminosity or width as exact in {counted(exact.sum(), 'row')} without an error"
        )
    errors = np.where(known[:, None], np.nan_to_num(errors), 0)
    table.refuse(errors[:, 0] > GREATEST_ERROR, "the error of log_luminosity must be an offset in dex")
    return _Lines(
        np.where(known, luminosity.value, np.nan), np.log10(np.where(known, width.value, np.nan)), errors
    )


def _black_holes(table: UserTable, line: _Lines) -> Measured:
    """Each line's virial mass, and elsewhere the quoted one."""
    virial = agn.virial_mass(line.log_luminosity, line.log_fwhm)
    from_line, nothing = ~np.isnan(virial), np.full(len(table), np.nan)
    if not table.has("log_mbh") and table.has("log_luminosity") and table.has("fwhm_kms"):
        return Measured(virial, nothing, nothing, np.zeros(len(table), np.int8))
    quoted = table.log_masses("log_mbh")
    if (both := from_line & ~np.isnan(quoted.value)).any():
        gap = np.median((quoted.value - virial)[both])
        differ = f", though it differs from theirs by {gap:+.2f} dex" * int(abs(gap) > _CALIBRATION_TOLERANCE)
        table.notes.append(f"fitted the lines of {counted(both.sum(), 'row')}, and not their log_mbh{differ}")
    return replace(quoted, value=np.where(from_line, virial, quoted.value), limit=quoted.limit * ~from_line)


def _detected(table: UserTable) -> np.ndarray:
    """An empty cell is never a non-detection: the row has a mass, or else it is skipped."""
    if not table.has("detected"):
        return np.ones(len(table), bool)
    return table.flags("detected") | (np.array(table.text("detected")) == "")


def _skip_unusable(
    table: UserTable,
    settings: FitSettings,
    detected: np.ndarray,
    mbh: Measured,
    mstar: Measured,
    z: np.ndarray,
) -> None:
    dropped = settings.upper_limits == "drop"
    table.skip(~detected & (settings.method != "forward"), "without a detection, which only forward uses")
    table.skip(detected & np.isnan(mbh.value + mstar.value), "without both masses")
    table.skip(np.isnan(mstar.value), "without a stellar mass")
    table.skip(np.isnan(z), "without a redshift")
    table.skip((detected & (mbh.limit > 0)) | (mstar.limit > 0), "with a lower limit on a mass")
    table.skip(detected & (mbh.limit < 0) & dropped, "with an upper limit on M_BH")
    table.skip((mstar.limit < 0) & dropped, "with an upper limit on M*")


def _require_rows(table: UserTable) -> None:
    if (count := table.kept.sum()) < LEAST_OBJECTS:
        usable = f" ({table.describe(table.kept)})" if count else ""
        raise InputError(
            f"{table.label} has too few rows to fit: {count} usable{usable}, and a fit needs at least "
            + "; ".join([str(LEAST_OBJECTS), *table.notes])
        )


def _redshifts(table: UserTable, settings: FitSettings, selection: Selection | None) -> np.ndarray:
    """NaN where a row lacks one that the fit needs."""
    population = settings.population if settings.method == "forward" else None
    needs = {
        "the mass function": population is not None and not population.flat,
        "the selection function": isinstance(selection, MassSelection) and len(selection.z) > 1,
        "evolution": settings.evolution,
        "the survey's volume": settings.area_arcmin2 is not None,
    }
    need = next((name for name, does in needs.items() if does), None)
    if need is None and not table.has("detected"):
        return np.zeros(len(table))
    if need and settings.z is None and not table.has("z"):
        raise InputError(
            f"{table.label} has no z column, which {need} needs; name it with --column z=COLUMN, "
            "or give one redshift for all with --set z=5"
        )
    z = table.numbers("z", default=np.nan)
    table.refuse((z < 0) | (z > 30), "z must lie between 0 and 30")
    known = z[np.isfinite(z)]
    typical = np.nan if need else np.median(known) if len(known) else 0.0
    return np.where(np.isnan(z), typical if settings.z is None else settings.z, z)


def _depths(table: UserTable, selection: Selection | None) -> np.ndarray:
    if not isinstance(selection, MassSelection) or len(selection.log_mstar) == len(selection.noise) == 1:
        return np.full(len(table), np.nan)
    noise = table.numbers("noise", default=np.nan)
    table.refuse(noise <= 0, "noise must be above 0, or empty")
    return noise


def _mbh_errors(
    table: UserTable, settings: FitSettings, mbh: Measured, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """With the mask of those that were raised to the floor. No virial mass is better than its scatter."""
    errors = _errors(table, "log_mbh", mbh, settings, rows & table.kept)
    if settings.virial_scatter or settings.mbh_error:
        return np.maximum(errors, settings.virial_scatter), np.zeros(len(table), bool)
    floor = settings.mbh_error_floor
    if (raised := rows & table.kept & (errors < floor).any(axis=1)).any():
        table.notes.append(
            f"raised the log_mbh errors of {counted(raised.sum(), 'row')} to mbh_error_floor, {floor:g} dex"
        )
    return np.maximum(errors, floor), raised


def _errors(
    table: UserTable, key: str, masses: Measured, settings: FitSettings, rows: np.ndarray
) -> np.ndarray:
    if (replacement := getattr(settings, f"{key.removeprefix('log_')}_error")) is not None:
        return np.full((len(table), 2), replacement)
    errors = np.stack([masses.err_lo, masses.err_hi], axis=1)
    # A few such rows say nothing of their masses. Many are a sign of bounds or linear errors.
    huge = rows & (errors > GREATEST_ERROR).any(axis=1)
    if huge.sum() > _MOST_HUGE_ERRORS * rows.sum():
        table.refuse(
            huge, f"the error of {key} is over {GREATEST_ERROR:g} dex; give offsets in dex, not bounds"
        )
    table.skip(huge, f"with an error of over {GREATEST_ERROR:g} dex in {key}")
    name, default = "default_error", settings.default_error
    if key == "log_mbh" and settings.virial_scatter and "default_error" not in settings.model_fields_set:
        name, default = "the virial scatter", settings.virial_scatter
    if (missing := rows & np.isnan(errors[:, 0])).any():
        table.notes.append(
            f"took {name}, {default:g} dex, for {key} in {counted(missing.sum(), 'row')} without an error"
        )
    errors = np.nan_to_num(errors, nan=default)
    return errors if settings.split_errors else np.repeat(errors.mean(axis=1, keepdims=True), 2, axis=1)


def _volume(sample: Sample, settings: FitSettings) -> float | None:
    if settings.area_arcmin2 is None:
        return None
    z = settings.z_range or [sample.z.min(), sample.z.max()]
    if z[0] == z[1]:
        raise InputError("all rows have one redshift, so give those searched: --set z_range=[LOW,HIGH]")
    return settings.targeted * float(volume_shells(settings.area_arcmin2, z, settings.cosmology)[1].sum())
