"""The one reader of users' spectra. It gives wavelengths in Å and flux densities in erg/s/cm²/Å."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units

from farm.errors import InputError
from farm.inference.provenance import Input
from farm.inputs.spectrum_fits import DISPERSER_KEYWORDS, Unpacked, split_choice, unpack_fits
from farm.inputs.tables.cells import plain_name, split_unit
from farm.inputs.tables.reader import (
    MAX_ROWS,
    SENTINELS,
    ColumnChoices,
    UserTable,
    column_choices,
    read_table,
)
from farm.inputs.tables.sources import FITS_SUFFIXES, load
from farm.inputs.units import parse_unit

FLAM = units.erg / units.s / units.cm**2 / units.AA
_FLAM_PER_JANSKY_AT_1_ANGSTROM = 2.997_924_58e-5

_WAVE = ("wave", "wavelength", "wavelengths", "lambda", "lam", "wav", "wl", "λ")
_FLUX = ("flux", "fluxdensity", "flam", "flambda", "fnu", "spec", "data")
_ERROR = ("error", "err", "errors", "unc", "uncertainty", "sigma", "noise", "rms")
_VARIANCE = ("var", "variance")
_INVERSE_VARIANCE = ("ivar", "invvar", "inversevariance", "invvariance", "ivariance")


def _of_flux(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for flux in _FLUX for word in words for name in (flux + word, word + flux))


#: The ways to give a channel's uncertainty, in order of preference, and the power that makes each an error.
_UNCERTAINTIES = {"error": 1.0, "ivar": -0.5, "variance": 0.5}
_SPELLINGS = {
    "wave": (*_WAVE, "loglam"),
    "flux": _FLUX,
    "error": (*_ERROR, *_of_flux((*_ERROR, "e"))),
    "ivar": (*_INVERSE_VARIANCE, *_of_flux(_INVERSE_VARIANCE)),
    "variance": (*_VARIANCE, *_of_flux(_VARIANCE)),
    "resolving_power": ("r", "resolution"),
    "dq": (),
    "valid": (),
}
_PLAIN_SPELLINGS = {key: [plain_name(name) for name in (key, *names)] for key, names in _SPELLINGS.items()}
#: As in msaexp, an error under this share of the median of so many neighbours marks a bad channel.
_LEAST_ERROR, _NEIGHBOURS = 0.2, 11
#: What may stand beside a quantity's name in a heading, as in `rest_wavelength_A` or `flam_obs_1e-20`.
_UNIT_WORD = re.compile(r"[_ ](a|å|aa|ang|angstroms?|nm|[uµμ]m|microns?|m|[nuµμm]?jy)$", re.I)
_SCALE = re.compile(r"[_ ](1e-?\d+)$", re.I)
_QUALIFIER = re.compile(rf"rest(?:_?frame)?|obs(?:erved)?|vac(?:uum)?|{_SCALE.pattern}", re.I)


@dataclass(frozen=True)
class Spectrum:
    """Channels by ascending wavelength. A masked one has NaN for its flux and its error."""

    label: str
    wave_angstrom: np.ndarray
    flux: np.ndarray
    error: np.ndarray
    resolving_power: np.ndarray  # NaN where the file gives none
    disperser: str | None  # as the file names it
    origins: dict[str, str]
    skipped: list[str]  # rows with no wavelength
    notes: list[str]
    record: Input


def read_spectrum(
    source: Any,
    z: float,
    *,
    wave_unit: str | None = None,
    flux_unit: str | None = None,
    rest_frame: bool = False,
    columns: ColumnChoices = None,
) -> Spectrum:
    """Read a DAWN JWST Archive, pipeline, JADES or SDSS file, any table, or `(wave, flux, error)` arrays.

    `FILE[2]` is the second of a file's spectra.
    Wavelengths that are in the rest frame, by `rest_frame` or by their heading, are moved to redshift `z`.
    Fluxes are always those observed.
    """
    label = str(source) if isinstance(source, str | os.PathLike) else "the spectrum"
    path, choice = split_choice(label) if isinstance(source, str | os.PathLike) else (None, None)
    unpacked = _unpack(path or source, choice)
    table, keys, power = _columns(unpacked.source, label, columns)
    headings = {role: table.heading(key) for role, key in keys.items()}
    # Pipelines mark a bad channel with infinity as readily as with NaN or -99.
    cells = np.array([table.numbers(key, sentinels=False) for key in keys.values()])
    wave, flux, error = np.where(np.isin(cells, SENTINELS) | np.isinf(cells), np.nan, cells)
    error = np.sign(error) * np.abs(np.where(error == 0, np.nan, error)) ** power
    file_units = unpacked.units
    if plain_name(headings["wave"]) == "loglam":
        table.refuse(wave > 9, "loglam must be log10 of the wavelength in Å")
        wave, file_units = 10**wave, {**file_units, "wave": "Angstrom"}
    table.refuse((wave <= 0) & (error > 0), "the wavelength is not positive")
    table.refuse((error < 0) & np.isfinite(flux), "the error is negative")
    good = np.isfinite(flux) & np.isfinite(error) & (error > 0)
    good &= np.nan_to_num(table.numbers("dq", default=0)) % 2 == 0  # the pipeline's DO_NOT_USE bit
    if table.has("valid"):
        good &= table.flags("valid")
    table.skip(~(wave > 0), "with no wavelength")
    keep = table.kept
    if not (good & keep).any():
        raise InputError(f"{label} has no channel with a wavelength, a flux and an error above 0")
    order = np.flatnonzero(keep)[np.argsort(wave[keep], kind="stable")]
    repeated = np.zeros(len(wave), bool)
    repeated[order[1:]] = np.diff(wave[order]) == 0
    table.refuse(repeated, "the wavelength is repeated; give one spectrum, with enough digits")

    usable = order[good[order]]
    good[usable] = error[usable] >= _LEAST_ERROR * running_median(error[usable], _NEIGHBOURS)

    if "rest" in headings["flux"].lower():
        raise InputError(
            f"{label}: {headings['flux']} is in the rest frame, and authors differ on its factors of 1 + z; "
            "give the observed flux density and its error"
        )
    length, density, error_density = _units(table, keys, power, file_units, wave_unit, flux_unit)
    rest_frame = rest_frame or "rest" in headings["wave"].lower()
    angstrom = _to_angstrom(wave[order], length, label) * (1 + z if rest_frame else 1)
    flux, error = (
        _to_flam(np.where(good, values, np.nan)[order], unit, angstrom, label)
        for values, unit in ((flux, density), (error, error_density))
    )
    origins = {
        "wave": f"{headings['wave']}, in {length}" + (", rest frame" if rest_frame else ""),
        "flux": f"{headings['flux']}, in {density}",
        "error": headings["error"]
        + ("" if power == 1 else f" to the power {power:g}")
        + f", in {error_density}",
    }
    resolving_power = table.numbers("resolving_power", default=np.nan)[order]
    named = [str(value) for key, value in table.meta.items() if str(key).upper() in DISPERSER_KEYWORDS]
    disperser = unpacked.disperser or next(iter(named), None)
    record = Input.of(
        "spectrum", path or source, table.columns_used | ({"spectrum": choice} if choice else {})
    )
    return Spectrum(
        label, angstrom, flux, error, resolving_power, disperser, origins, table.skipped, table.notes, record
    )


def running_median(values: np.ndarray, count: int) -> np.ndarray:
    """The median of each value and its neighbours, an odd `count` in all."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, count // 2, "symmetric"), count)
    return np.sort(windows, axis=1)[:, count // 2]


def read_resolving_power(source: Any, wave_angstrom: float) -> float:
    """R at one wavelength, from a table such as NIRSpec's `disp.fits`. Bare wavelengths are in µm."""
    table = read_table(source, {key: _SPELLINGS[key] for key in ("wave", "resolving_power")})
    wave = _to_angstrom(table.numbers("wave"), _parse_unit(table.unit("wave") or "um"), table.label)
    power = table.numbers("resolving_power")
    table.refuse(~((power > 0) & (wave > 0)), "the wavelength and R must be numbers above 0")
    if not wave.min() <= wave_angstrom <= wave.max():
        raise InputError(
            f"{table.label} covers {wave.min() / 1e4:.4g} to {wave.max() / 1e4:.4g} µm, and the line is at "
            f"{wave_angstrom / 1e4:.4g} µm; give the file of the grating that was used"
        )
    order = np.argsort(wave)
    return float(np.interp(wave_angstrom, wave[order], power[order]))


def _unpack(source: Any, choice: str | None) -> Unpacked:
    if isinstance(source, tuple | list) and len(source) == 3 and not isinstance(source[0], Mapping):
        return Unpacked(dict(zip(("wave", "flux", "error"), source, strict=True)))
    if isinstance(source, Path) and source.is_file():
        if source.name.lower().endswith(FITS_SUFFIXES):
            return unpack_fits(source, choice)
        if choice is not None:
            raise InputError(f"{source} is no FITS file, and so holds one spectrum; leave out [{choice}]")
    return Unpacked(source)


def _columns(source: Any, label: str, columns: ColumnChoices) -> tuple[UserTable, dict[str, str], float]:
    """The table, its keys for the wavelength, flux and error, and the power that makes the last an error."""
    chosen = column_choices(columns)
    if unknown := set(chosen) - set(_SPELLINGS):
        raise InputError(f"--column {min(unknown)}: the name before = must be one of {', '.join(_SPELLINGS)}")
    spellings = {key: list(names) for key, names in _PLAIN_SPELLINGS.items()}
    known = {name for key in ("wave", "flux", *_UNCERTAINTIES) for name in spellings[key]}
    raw, _ = load(source, known | {plain_name(column) for column in chosen.values()}, MAX_ROWS)
    asked = [key for key in _UNCERTAINTIES if key in chosen]
    if len(asked) > 1:
        raise InputError(f"give --column for only one of {', '.join(asked)}")
    if len(raw.headings) == 3 and not any(raw.headings):
        chosen = {"wave": "1", "flux": "2", (asked or ["error"])[0]: "3"} | chosen
    stems = {name: _stem(name) for name in raw.headings}
    for key in ("wave", "flux", *_UNCERTAINTIES):
        spellings[key] += [plain_name(name) for name, stem in stems.items() if stem in spellings[key]]
    table = UserTable(raw, label, spellings, chosen)

    key = (asked or [next((key for key in _UNCERTAINTIES if table.has(key)), "error")])[0]
    # `--column error=ivar` says which column to use, and its heading still says what it holds.
    heading = plain_name(table.heading(key)) if key == "error" else ""
    kind = "ivar" if re.search("i(nv(erse)?)?var", heading) else "variance" if "var" in heading else key
    return table, {"wave": "wave", "flux": "flux", "error": key}, _UNCERTAINTIES[kind]


def _stem(heading: str) -> str:
    return plain_name(_QUALIFIER.sub("", _UNIT_WORD.sub("", split_unit(heading.strip())[0])))


def _units(
    table: UserTable,
    keys: Mapping[str, str],
    power: float,
    file_units: Mapping[str, str | None],
    wave_unit: str | None,
    flux_unit: str | None,
) -> tuple[units.UnitBase, units.UnitBase, units.UnitBase]:
    """Those of the wavelength, the flux and the error. An option wins over the file."""
    headings = {role: table.heading(key) for role, key in keys.items()}
    stated = {
        role: table.unit(keys[role]) or file_units.get(name) or _unit_in_name(name) or file_units.get(role)
        for role, name in headings.items()
    }
    asked = {
        "--wave-unit (such as um or Angstrom)": wave_unit or stated["wave"],
        '--flux-unit (such as uJy or "1e-20 erg/s/cm2/A")': flux_unit or stated["flux"],
    }
    if missing := [option for option, unit in asked.items() if not unit]:
        raise InputError(f"{table.label} does not state its units; give {' and '.join(missing)}")
    length, density = (_parse_unit(str(unit)) for unit in asked.values())
    if stated["error"] and not flux_unit:
        unit = _parse_unit(stated["error"])
        # A variance is often labelled with the flux's own unit.
        return length, density, unit if unit.is_equivalent((FLAM, units.Jy)) else unit**power
    scales = {float(found[1]) for key in ("flux", "error") if (found := _SCALE.search(headings[key]))}
    if len(scales) > 1:
        raise InputError(
            f"{table.label}: {headings['flux']} and {headings['error']} differ in scale; use one unit"
        )
    return length, density, density


def _unit_in_name(heading: str) -> str | None:
    """As in `flux_uJy` or `flam_1e-20`. Any other scale, as in `flux_1e-3_uJy`, makes us ask the user."""
    if _stem(heading) == "flam" and (scale := _SCALE.search(heading.strip())) and "-" in scale[1]:
        return f"{scale[1].lower()} flam"
    match = _UNIT_WORD.search(heading.strip())
    return match[1] if match and not re.search(r"\d", heading) else None


@lru_cache
def _parse_unit(text: str) -> units.UnitBase:
    return parse_unit(text, '--wave-unit or --flux-unit as, for example, um, uJy or "1e-20 erg/s/cm2/A"')


def _to_angstrom(values: np.ndarray, unit: units.UnitBase, label: str) -> np.ndarray:
    if not unit.is_equivalent(units.AA):
        raise InputError(f"{label}: the wavelength's unit, {unit}, is not a length; give --wave-unit")
    return unit.to(units.AA, values)


def _to_flam(values: np.ndarray, unit: units.UnitBase, angstrom: np.ndarray, label: str) -> np.ndarray:
    if not (isinstance(unit, units.UnitBase) and unit.is_equivalent((FLAM, units.Jy))):
        raise InputError(
            f"{label}: the flux's unit, {unit}, is not a flux density per wavelength or frequency; "
            "convert it, or give --flux-unit"
        )
    if unit.is_equivalent(FLAM):
        return unit.to(FLAM, values)
    return unit.to(units.Jy, values) * (_FLAM_PER_JANSKY_AT_1_ANGSTROM / angstrom**2)
