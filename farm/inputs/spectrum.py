"""The one reader of users' spectra. It gives wavelengths in Å and flux densities in erg/s/cm²/Å."""

import os
import re
import unicodedata
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units

from farm.errors import InputError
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

FLAM = units.erg / units.s / units.cm**2 / units.AA

_WAVE = ("wave", "wavelength", "wavelengths", "lambda", "lam", "wav", "wl", "λ")
_FLUX = ("flux", "fluxdensity", "flam", "flambda", "fnu", "spec", "data")
_ERROR = ("error", "err", "errors", "unc", "uncertainty", "sigma", "noise", "rms")
_SPELLINGS = {
    "wave": _WAVE,
    "flux": _FLUX,
    "error": (*_ERROR, *(name for f in _FLUX for e in (*_ERROR, "e") for name in (f + e, e + f))),
    "resolving_power": ("r", "resolution"),
    "dq": (),
    "valid": (),
}
#: What may stand beside a quantity's name in a heading, as in `rest_wavelength_A` or `flam_obs_1e-20`.
_UNIT_WORD = re.compile(r"[_ ](a|å|aa|ang|angstroms?|nm|[uµμ]m|microns?|m|[nuµμm]?jy)$", re.I)
_SCALE = re.compile(r"[_ ](1e-?\d+)$", re.I)
_QUALIFIER = re.compile(rf"rest(?:_?frame)?|obs(?:erved)?|vac(?:uum)?|{_SCALE.pattern}", re.I)
_UNIT_NAMES = {
    r"(?i:aa?|å|ang(?:stroms?)?)": "Angstrom",
    r"(?i:[uμ]m|microns?)": "um",
    r"(?i:[uμ]jy|microjansky)": "uJy",
    r"(?i:njy|nanojansky)": "nJy",
    r"(?i:jy)": "Jy",
    r"(?i:flam)": "erg / (s cm2 Angstrom)",
    r"ergs": "erg",
}


@dataclass(frozen=True)
class Spectrum:
    """Channels by ascending wavelength. A masked one has NaN for its flux and its error."""

    label: str
    wave_angstrom: np.ndarray
    flux: np.ndarray
    error: np.ndarray
    resolving_power: np.ndarray  # NaN where the file gives none
    origins: dict[str, str]
    skipped: list[str]  # rows with no wavelength


def read_spectrum(
    source: Any,
    z: float,
    *,
    wave_unit: str | None = None,
    flux_unit: str | None = None,
    rest_frame: bool = False,
    columns: ColumnChoices = None,
) -> Spectrum:
    """Read a DAWN JWST Archive, pipeline `x1d` or JADES file, any table, or `(wave, flux, error)` arrays.

    Wavelengths that are in the rest frame, by `rest_frame` or by their heading, are moved to redshift `z`.
    Fluxes are always those observed.
    """
    label = str(source) if isinstance(source, str | os.PathLike) else "the spectrum"
    source, file_units = _unwrap(source, label)
    table, headings = _columns(source, label, columns)
    # Pipelines mark a bad channel with infinity as readily as with NaN or -99.
    cells = np.array([table.numbers(key, sentinels=False) for key in ("wave", "flux", "error")])
    wave, flux, error = np.where(np.isin(cells, SENTINELS) | np.isinf(cells), np.nan, cells)
    table.refuse((wave <= 0) & (error > 0), "the wavelength is not positive")
    table.refuse((error < 0) & np.isfinite(flux), "the error is negative")
    good = np.isfinite(flux) & np.isfinite(error) & (error > 0)
    good &= np.nan_to_num(table.numbers("dq", default=0)) % 2 == 0  # the pipeline's DO_NOT_USE bit
    if table.has("valid"):
        good &= table.flags("valid")
    keep, skipped = table.complete(np.where(wave > 0, wave, np.nan))
    if not (good & keep).any():
        raise InputError(f"{label} has no channel with a wavelength, a flux and an error above 0")
    order = np.flatnonzero(keep)[np.argsort(wave[keep], kind="stable")]
    repeated = np.zeros(len(wave), bool)
    repeated[order[1:]] = np.diff(wave[order]) == 0
    table.refuse(repeated, "the wavelength is repeated; give one spectrum, with enough digits")

    if "rest" in headings["flux"].lower():
        raise InputError(
            f"{label}: {headings['flux']} is in the rest frame, and authors differ on its factors of 1 + z; "
            "give the observed flux density and its error"
        )
    length, density, error_density = _units(table, headings, file_units, wave_unit, flux_unit)
    rest_frame = rest_frame or "rest" in headings["wave"].lower()
    angstrom = _to_angstrom(wave[order], length, label) * (1 + z if rest_frame else 1)
    flux, error = (
        _to_flam(np.where(good, values, np.nan)[order], unit, angstrom, label)
        for values, unit in ((flux, density), (error, error_density))
    )
    origins = {
        "wave": f"{headings['wave']}, in {length}" + (", rest frame" if rest_frame else ""),
        "flux": f"{headings['flux']}, in {density}",
        "error": f"{headings['error']}, in {error_density}",
    }
    power = table.numbers("resolving_power", default=np.nan)[order]
    return Spectrum(label, angstrom, flux, error, power, origins, skipped)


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


def _unwrap(source: Any, label: str) -> tuple[Any, Mapping[str, str]]:
    """The source as something that the table reader takes, and units that its columns do not carry."""
    if isinstance(source, tuple | list) and len(source) == 3 and not isinstance(source[0], Mapping):
        return dict(zip(("wave", "flux", "error"), source, strict=True)), {}
    if not (label.lower().endswith(FITS_SUFFIXES) and (path := Path(label).expanduser()).is_file()):
        return source, {}
    from astropy.io import fits

    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as stream, fits.open(stream) as hdus:
            names = [hdu.name for hdu in hdus]
            if {"DATA", "ERR", "WAVELENGTH"} <= set(names):  # JADES
                planes = {"wave": hdus["WAVELENGTH"], "flux": hdus["DATA"], "error": hdus["ERR"]}
                if any(len(hdu.shape) != 1 or hdu.shape[0] > MAX_ROWS for hdu in planes.values()):
                    raise InputError(
                        f"{label} is not a one-dimensional spectrum of up to {MAX_ROWS:,} channels"
                    )
                found = {key: hdu.header.get("BUNIT") for key, hdu in planes.items()}
                found["flux"] = found["flux"] or hdus[0].header.get("UNIT")
                return {key: np.array(hdu.data) for key, hdu in planes.items()}, found
            if (count := names.count("EXTRACT1D")) > 1:
                raise InputError(f"{label} holds {count} spectra; save the one to fit in a file of its own")
            if "SPEC1D" in names:  # the DAWN JWST Archive, whose newer files leave the columns' units out
                return source, {"wave": "um", "flux": hdus["SPEC1D"].header.get("BUNIT")}
            return source, {}
    except (OSError, TypeError, AttributeError, KeyError) as error:
        raise InputError(f"{label} cannot be read as FITS: {error}") from None


def _columns(source: Any, label: str, columns: ColumnChoices) -> tuple[UserTable, dict[str, str]]:
    """The table, and the headings of its wavelength, flux and error."""
    chosen = column_choices(columns)
    if unknown := set(chosen) - set(_SPELLINGS):
        raise InputError(f"--column {min(unknown)}: the name before = must be one of {', '.join(_SPELLINGS)}")
    spellings = {key: [plain_name(name) for name in (key, *names)] for key, names in _SPELLINGS.items()}
    known = {name for key in ("wave", "flux", "error") for name in spellings[key]}
    raw, _ = load(source, known | {plain_name(column) for column in chosen.values()}, MAX_ROWS)
    for place, key in enumerate(("wave", "flux", "error"), start=1):
        if len(raw.headings) == 3 and not any(raw.headings):
            chosen.setdefault(key, str(place))
        spellings[key] += [plain_name(name) for name in raw.headings if _stem(name) in spellings[key]]
    table = UserTable(raw, label, spellings, chosen)
    return table, {key: table.heading(key) for key in ("wave", "flux", "error")}


def _stem(heading: str) -> str:
    return plain_name(_QUALIFIER.sub("", _UNIT_WORD.sub("", split_unit(heading.strip())[0])))


def _units(
    table: UserTable,
    headings: Mapping[str, str],
    file_units: Mapping[str, str],
    wave_unit: str | None,
    flux_unit: str | None,
) -> tuple[units.UnitBase, units.UnitBase, units.UnitBase]:
    """Those of the wavelength, the flux and the error. An option wins over the file."""
    stated = {
        key: table.unit(key) or _unit_in_name(name) or file_units.get(key) for key, name in headings.items()
    }
    asked = {
        "--wave-unit (such as um or Angstrom)": wave_unit or stated["wave"],
        '--flux-unit (such as uJy or "1e-20 erg/s/cm2/A")': flux_unit or stated["flux"],
    }
    if missing := [option for option, unit in asked.items() if not unit]:
        raise InputError(f"{table.label} does not state its units; give {' and '.join(missing)}")
    length, density = map(_parse_unit, asked.values())
    if stated["error"] and not flux_unit:
        return length, density, _parse_unit(stated["error"])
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


def _parse_unit(text: Any) -> units.UnitBase:
    spelled = unicodedata.normalize("NFKC", re.sub("10(?=[⁻⁺])", "10^", str(text))).replace("−", "-")
    for pattern, name in _UNIT_NAMES.items():
        spelled = re.sub(rf"(?<![^\W\d])(?:{pattern})(?![^\W\d])", name, spelled)
    try:
        with warnings.catch_warnings(action="ignore"):  # about several slashes
            return units.Unit(spelled)
    except (ValueError, TypeError):
        raise InputError(
            f"the unit {str(text)!r} is not understood; give --wave-unit or --flux-unit as, for example, "
            'um, Angstrom, uJy or "1e-20 erg/s/cm2/A"'
        ) from None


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
    return unit.to(FLAM, values, units.spectral_density(angstrom * units.AA))
