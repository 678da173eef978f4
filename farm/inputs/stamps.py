"""FITS files with one noiseless galaxy in each extension, such as the BlueTides mock catalogue.

A file may hold tens of thousands, so it is indexed once and each stamp is then read by itself.
"""

import gzip
import os
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from farm.errors import InputError
from farm.inputs.fits_planes import Plane, header_pixel_scale

MAX_STAMP_SIDE = 4096
#: The columns of an index. A stamp's pixel is known in kpc or in arcsec, and the other is NaN.
START, STOP, FLUX, PIXEL_KPC, PIXEL_ARCSEC, REDSHIFT = range(6)
_REMEDY = "set source.stamp_pixel_kpc"


def index_stamps(path: Path, pixel_kpc: float | None = None) -> np.ndarray:
    """One row for each image in the file: where it lies, its total flux and its scale."""
    from astropy.io import fits

    rows = []
    with _opened(path) as file:
        file.seek(0, os.SEEK_END)  # astropy takes a gzip stream that breaks off for the end of the file
    with _opened(path) as file, fits.open(file, memmap=False, disable_image_compression=True) as hdus:
        for number, hdu in enumerate(hdus):
            if hdu.header.get("ZIMAGE"):
                raise InputError(f"the stamps in {path} are tile-compressed; unpack them with funpack")
            if not hdu.is_image or len(hdu.shape) < 2 or min(hdu.shape) < 2:
                continue
            label = f"{path}[{number}]"
            if len(hdu.shape) > 2 or max(hdu.shape) > MAX_STAMP_SIDE:
                raise InputError(f"{label} is {hdu.shape}; a stamp is one plane of at most {MAX_STAMP_SIDE}²")
            flux = hdu.data.sum(dtype=float)
            del hdu.data
            if number == 0 and not flux > 0:  # a placeholder that carries the header
                continue
            if not 0 < flux < np.inf:
                raise InputError(f"{label} sums to {flux:g}; a stamp is a noiseless galaxy without NaNs")
            where = hdu.fileinfo()
            scale = _scale(label, hdu, hdus[0]) if pixel_kpc is None else (pixel_kpc, np.nan, np.nan)
            rows.append((where["hdrLoc"], where["datLoc"] + where["datSpan"], flux, *scale))
    if not rows:
        raise InputError(f"{path} holds no image; give a FITS file with one galaxy in each extension")
    return np.array(rows, float)


def read_stamp(path: Path, row: np.ndarray) -> np.ndarray:
    """The pixels of the stamp that a row of the index describes."""
    from astropy.io import fits

    with _opened(path) as file:
        file.seek(int(row[START]))
        kind = fits.ImageHDU if row[START] else fits.PrimaryHDU
        return np.array(kind.fromstring(file.read(int(row[STOP] - row[START]))).data, float)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    from astropy.io import fits
    from astropy.utils.exceptions import AstropyUserWarning, AstropyWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AstropyWarning)
        # Astropy only warns when a file ends early, and drops the stamps that follow.
        warnings.filterwarnings("error", "(?s).*(truncated|validating header)", AstropyUserWarning)
        try:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
                yield file
        except InputError:
            raise
        except (OSError, EOFError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise _damaged(path, error) from None
        except (zlib.error, fits.VerifyError, AstropyUserWarning) as error:
            raise _damaged(path, error) from None


def _damaged(path: Path, error: Exception) -> InputError:
    reason = str(error).partition("\n")[0].partition(". ")[0]
    return InputError(f"the stamps {path} are not FITS, or are cut short or damaged: {reason}")


def _scale(label: str, hdu: Any, primary: Any) -> tuple[float, float, float]:
    """A pixel in kpc, or else in arcsec with the redshift, if any, at which it is that."""
    planes = [Plane(label, "", unit.header, hdu.shape, None) for unit in (hdu, primary)]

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
