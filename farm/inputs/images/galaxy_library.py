"""FITS files with one noiseless galaxy in each extension, such as the BlueTides mock catalogue.

A file may hold tens of thousands, so it is indexed once and each stamp is then read by itself.
"""

import gzip
import itertools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from farm.errors import InputError
from farm.inputs.images.planes import Plane, header_pixel_scale, reading_fits

MAX_STAMP_SIDE = 4096
#: The columns of an index. A stamp's pixel is known in kpc or in arcsec, and the other is NaN.
START, FLUX, PIXEL_KPC, PIXEL_ARCSEC, REDSHIFT = range(5)
_REMEDY = "set source.stamp_pixel_kpc"


def index_stamps(path: Path, pixel_kpc: float | None = None) -> np.ndarray:
    """One row for each image in the file: where it starts, its total flux and its scale."""
    rows = []
    headers: list[Any] = []
    with _opened(path) as file:
        for number in itertools.count():
            start, label = file.tell(), f"{path}[{number}]"
            if number and not file.peek(1).strip(b"\0"):
                break
            header, pixels = _next_unit(file, label)
            headers = [header, *headers[-1:]]  # its own, and the primary one
            flux = 0 if pixels is None else pixels.sum()
            if pixels is None or (number == 0 and not flux > 0):  # or a placeholder for the header
                continue
            if not 0 < flux < np.inf:
                raise InputError(f"{label} sums to {flux:g}; a stamp is a noiseless galaxy without NaNs")
            rows.append(
                (start, flux, *((pixel_kpc, np.nan, np.nan) if pixel_kpc else _scale(label, headers)))
            )
    if not rows:
        raise InputError(f"{path} holds no image; give a FITS file with one galaxy in each extension")
    return np.array(rows, float)


def read_stamp(path: Path, row: np.ndarray) -> np.ndarray:
    """The pixels of the stamp that a row of the index describes."""
    with _opened(path) as file:
        file.seek(int(row[START]))
        _, pixels = _next_unit(file, str(path))
    if pixels is None:
        raise InputError(f"{path} has changed since the campaign began")
    return pixels


def _next_unit(file: Any, label: str) -> tuple[Any, np.ndarray | None]:
    """A header and its image, if it has one. `fits.open` would keep 25 kB of every unit that it passed."""
    from astropy.io import fits

    header = fits.Header.fromfile(file)
    if header.get("ZIMAGE"):
        raise InputError(f"{label} is tile-compressed; unpack the file with funpack")
    shape = tuple(header[f"NAXIS{axis}"] for axis in range(header["NAXIS"], 0, -1))
    if header.get("XTENSION", "IMAGE") != "IMAGE" or len(shape) < 2 or min(shape[-2:]) < 2:
        file.seek(header.data_size_padded, os.SEEK_CUR)
        return header, None
    if math.prod(shape[:-2]) != 1 or max(shape) > MAX_STAMP_SIDE:
        raise InputError(f"{label} is {shape}; a stamp is one plane of at most {MAX_STAMP_SIDE}²")
    dtype = np.dtype(fits.BITPIX2DTYPE[header["BITPIX"]]).newbyteorder(">")
    pixels = np.frombuffer(file.read(header.data_size_padded), dtype, math.prod(shape)).astype(float)
    return header, pixels.reshape(shape[-2:]) * header.get("BSCALE", 1) + header.get("BZERO", 0)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    opener = gzip.open if path.suffix == ".gz" else open
    with reading_fits(f"the file of stamps {path}"), opener(path, "rb") as file:
        if not file.peek(6).startswith(b"SIMPLE"):
            raise ValueError("it does not open with a FITS header")
        yield file


def _scale(label: str, headers: list[Any]) -> tuple[float, float, float]:
    """A pixel in kpc, or else in arcsec with the redshift, if any, at which it is that."""
    planes = [Plane(label, "", header, (0, 0), None) for header in headers]

    def first(keyword: str) -> float | None:
        return next((value for plane in planes if (value := plane.number(keyword)) and value > 0), None)

    if kpc := first("RESOLUTION_PKPC"):
        return kpc, np.nan, np.nan
    arcsec = first("RESOLUTION_ARCSEC")
    for plane in planes:
        arcsec = arcsec or header_pixel_scale(plane, _REMEDY)
    if not arcsec:
        raise InputError(f"{label} has no RESOLUTION_PKPC, RESOLUTION_ARCSEC or other pixel scale; {_REMEDY}")
    return np.nan, arcsec, first("REDSHIFT") or np.nan
