"""Finds the spectrum in a FITS file, whichever archive laid it out."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from farm.errors import InputError
from farm.inputs.images.planes import reading_fits
from farm.inputs.tables.reader import MAX_ROWS

#: The pipeline's, the DAWN JWST Archive's and SDSS's. Without one of these, the first table is read.
_SPECTRUM_TABLES = ("EXTRACT1D", "COMBINE1D", "SPEC1D", "COADD")
_JADES_PLANES = ("WAVELENGTH", "DATA", "ERR")
DISPERSER_KEYWORDS = ("GRATING", "GWA_POS", "DISPERSR")
#: SDSS gives the instrument's σ in pixels of 10⁻⁴ dex. R is this over that.
_SDSS_POWER = 1e4 / np.log(10) / np.sqrt(8 * np.log(2))


@dataclass(frozen=True)
class Unpacked:
    """Something that the table reader takes, and what the file says beside it.

    Attributes:
        source: A path, or columns by heading.
        units: The units that the file gives, by heading, or for "wave" and "flux" by its format.
        disperser: As the header names it.
    """

    source: Any
    units: dict[str, str | None] = field(default_factory=dict)
    disperser: str | None = None


def split_choice(name: str) -> tuple[Path, str | None]:
    """`FILE[2]` as the file and "2", unless a file has that very name."""
    path, match = Path(name).expanduser(), re.fullmatch(r"(.+)\[([^\[\]]+)\]", name)
    return (Path(match[1]).expanduser(), match[2].strip()) if match and not path.exists() else (path, None)


def unpack_fits(path: Path, choice: str | None) -> Unpacked:
    """The file's one spectrum, or the one that `choice` names: a number from 1, or `id=SOURCE`."""
    with reading_fits(str(path)), path.open("rb") as stream, fits.open(stream) as hdus:
        names = {hdu.name for hdu in hdus}
        if set(_JADES_PLANES) <= names:
            _choose(path, [None], choice)
            return _jades(hdus, path)
        tables = [hdu for hdu in hdus if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)]
        if not tables:
            raise InputError(_no_table(path, hdus[0].header))
        tables = [hdu for hdu in tables if hdu.name in _SPECTRUM_TABLES] or tables[:1]
        spectra = [(hdu, row, source) for hdu in tables for row, source in _rows(hdu, path)]
        hdu, row, _ = spectra[_choose(path, [source for *_, source in spectra], choice)]
        return _table(hdu, row, hdus[0].header)


def _no_table(path: Path, header: fits.Header) -> str:
    kind = "an IRAF spectrum, held as an image" if "WAT0_001" in header else "an image"
    return f"{path} is {kind}, which is not read; save wavelength, flux and error as a table"


def _jades(hdus: fits.HDUList, path: Path) -> Unpacked:
    planes = [hdus[name] for name in _JADES_PLANES]
    if any(len(hdu.shape) != 1 or hdu.shape[0] > MAX_ROWS for hdu in planes):
        raise InputError(f"{path} is not a one-dimensional spectrum of up to {MAX_ROWS:,} channels")
    units = {hdu.name: hdu.header.get("BUNIT") for hdu in planes} | {"flux": hdus[0].header.get("UNIT")}
    return Unpacked({hdu.name: np.array(hdu.data) for hdu in planes}, units, _disperser(hdus[0].header))


def _rows(hdu: fits.BinTableHDU, path: Path) -> list[tuple[int | None, Any]]:
    """Each spectrum in a table: its row, or None if it is the whole table, and any source's id."""
    if hdu.header["NAXIS2"] > MAX_ROWS:
        raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit")
    names = {name.upper(): name for name in hdu.data.names}
    if "FLUX" not in names or hdu.data[names["FLUX"]].ndim == 1:
        return [(None, hdu.header.get("SOURCEID"))]
    return list(enumerate(hdu.data["SOURCE_ID"].tolist() if "SOURCE_ID" in names else [None] * len(hdu.data)))


def _choose(path: Path, sources: list[Any], choice: str | None) -> int:
    if choice is None:
        places = list(range(len(sources)))
    elif choice.lower().startswith("id="):
        places = [place for place, source in enumerate(sources) if str(source) == choice[3:].strip()]
    else:
        places = [int(choice) - 1] if choice.isdecimal() and 1 <= int(choice) <= len(sources) else []
    if len(places) == 1:
        return places[0]
    if not sources:
        raise InputError(f"{path} holds no spectrum")
    shown = [place for place in places or range(len(sources)) if sources[place] is not None][:8]
    listing = "".join(f"; [{place + 1}] is source {sources[place]}" for place in shown)
    problem = "" if choice is None else f", of which [{choice}] names {len(places) or 'none'}"
    raise InputError(
        f"{path} holds {len(sources)} {'spectra' if len(sources) > 1 else 'spectrum'}{problem}; "
        f"choose which as '{path.name}[N]', with N from 1 to {len(sources)}, "
        f"or as '{path.name}[id=SOURCE]'{listing}"
    )


def _table(hdu: fits.BinTableHDU, row: int | None, primary: fits.Header) -> Unpacked:
    data = hdu.data
    arrays = {name: np.array(data[name] if row is None else data[name][row]) for name in data.names}
    columns = {name: values for name, values in arrays.items() if values.ndim == 1}
    units = {column.name: column.unit for column in data.columns if column.unit}
    if hdu.name == "SPEC1D":  # newer files leave the columns' units out
        units = {"wave": "um", "flux": hdu.header.get("BUNIT")} | units
    elif hdu.name in ("EXTRACT1D", "COMBINE1D"):
        units = {"wave": "um", "flux": "Jy"} | units
    names = {name.lower(): name for name in columns}
    if "loglam" in names and "wdisp" in names:
        sigma = columns[names["wdisp"]]
        columns["resolving_power"] = _SDSS_POWER / np.where(sigma > 0, sigma, np.nan)
        units["flux"] = units.get("flux") or primary.get("BUNIT") or "1e-17 flam"
    return Unpacked(columns, units, _disperser(hdu.header) or _disperser(primary))


def _disperser(header: fits.Header) -> str | None:
    return next((str(header[keyword]) for keyword in DISPERSER_KEYWORDS if header.get(keyword)), None)
