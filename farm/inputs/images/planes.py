"""Finding a two-dimensional image, and its pixel scale, in a FITS file."""

import gzip
import re
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, PlainSerializer, SerializationInfo, ValidationInfo

from farm.errors import InputError
from farm.inference.provenance import Input
from farm.settings import checksum, resolve_path

#: An image: a FITS path, `FILE[EXTENSION]` or an array.
Source = str | PathLike[str] | np.ndarray

#: Keywords that give a pixel's side in arcseconds, in order of trust.
SCALE_KEYWORDS = ("PIXELSCL", "PIXSCL", "PIXSCALE")
_ARCSEC_PER_UNIT = {"deg": 3600.0, "arcmin": 60.0, "arcsec": 1.0, "mas": 1e-3, "rad": 206264.806}
_EVERYTHING = (slice(None), slice(None))


@dataclass(frozen=True)
class Plane:
    """An image whose pixels have not been read yet."""

    label: str  # how messages name it
    name: str  # of its extension
    header: Any
    shape: tuple[int, int]
    pixels: Any  # anything that can be sliced
    leading: tuple[int, ...] = ()  # the lengths of any further axes
    layer: int = 0  # which of a cube's images this is

    def read(self, window: tuple[slice, slice] = _EVERYTHING, dtype: type = float) -> NDArray[np.floating]:
        """The pixels in `window`, as native floats, with NaN where an array's own mask is set."""
        layer = tuple(map(int, np.unravel_index(self.layer, self.leading))) if self.leading else ()
        with reading_fits(self.label):
            # Whole rows are one read; astropy would unpack a gzipped file afresh for each part of a row.
            values = self.pixels[layer + window[:1]][:, window[1]]
        return np.ma.filled(np.ma.array(values, dtype=dtype, copy=True), np.nan)

    def layers(self) -> list["Plane"]:
        """Each image of a cube, or else this one."""
        count = int(np.prod(self.leading))
        return (
            [replace(self, layer=i, label=f"{self.label} plane {i + 1}") for i in range(count)]
            if count > 1
            else [self]
        )

    def number(self, keyword: str) -> float | None:
        """The finite number under a header keyword, if the keyword is there."""
        value = self.header.get(keyword)
        if value is None or value == "":
            return None
        try:
            if np.isfinite(float(value)):
                return float(value)
        except (TypeError, ValueError):
            pass
        raise InputError(f"{self.label}: the header's {keyword} = {value!r} is not a number; mend it")


def split_extension(source: str | PathLike[str]) -> tuple[Path, str | None]:
    """Take `FILE[ERR]`, `FILE[SCI,2]` or `FILE[2]` apart, unless a file has just that name."""
    path = Path(source).expanduser()
    named = re.fullmatch(r"(.+)\[([^\[\]]+)\]", str(path))
    if not named or path.exists():
        return path, None
    return Path(named[1]), re.sub(r"\s*,\s*", ",", named[2].strip().upper())


def _resolve_image(value: Any, info: ValidationInfo) -> Path:
    path, extension = split_extension(value) if isinstance(value, str | Path) else (value, None)
    resolved = resolve_path(path, info)
    return Path(f"{resolved}[{extension}]") if extension else resolved


def _dump_image(source: Path, info: SerializationInfo) -> str:
    if not (info.context or {}).get("checksums"):
        return str(source)
    path, extension = split_extension(source)
    return checksum(path) + (f"[{extension}]" if extension else "")


#: A setting's `InputPath` that may name an extension, as `FILE[0]`.
ImagePath = Annotated[Path, BeforeValidator(_resolve_image), PlainSerializer(_dump_image, when_used="json")]


def matching(source: Source) -> list[Source]:
    """The files that a pattern with `*` matches, in order; or else the source itself."""
    if not isinstance(source, str | PathLike) or "*" not in str(source) or Path(source).exists():
        return [source]
    path, extension = split_extension(source)
    found = sorted(Path(path.anchor).glob(str(path.relative_to(path.anchor))))
    if not found:
        raise InputError(f"no file matches {source}")
    return [f"{each}[{extension}]" if extension else each for each in found]


def recorded(sources: Mapping[str, object]) -> list[Input]:
    """The provenance of the sources, or lists of them, that were given for each role."""
    inputs = []
    for role, given in sources.items():
        for source in given if isinstance(given, list | tuple) else [given]:
            if isinstance(source, str | PathLike) and split_extension(source)[0].exists():
                path, extension = split_extension(source)
                inputs.append(Input.of(role, path, {"extension": extension} if extension else None))
            elif isinstance(source, np.ndarray):
                inputs.append(Input.of(role, source))
    return inputs


@contextmanager
def open_planes(
    source: Source, role: str, maps: Collection[str] = (), *, cubes: bool = False, unpack: bool = False
) -> Iterator[list[Plane]]:
    """The images in a file, the one that `FILE[EXTENSION]` names, or an array as an image.

    Args:
        role: What messages call it.
        maps: A SCI extension that is named comes with those of its version that are called one of these.
        cubes: Stacks of images count too.
        unpack: Many parts will be read, so a gzipped file is unpacked once, into the temporary folder.
    """
    if not isinstance(source, str | PathLike):
        yield [_array_plane(source, role, cubes)]
        return
    from astropy.io import fits

    path, wanted = split_extension(source)
    if not path.is_file():
        raise InputError(f"the {role} {path} {'is not a file' if path.exists() else 'does not exist'}")
    with ExitStack() as stack:
        with reading_fits(f"the {role} {path}"):
            readable = path
            if unpack and path.suffix == ".gz":
                readable = Path(stack.enter_context(tempfile.TemporaryDirectory())) / path.stem
                with gzip.open(path) as packed, readable.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
            # An open file, so that astropy takes no name for an address to download from.
            hdus = stack.enter_context(fits.open(stack.enter_context(readable.open("rb")), memmap=False))
            planes = _file_planes(hdus, path, wanted, role, maps, cubes)
        try:
            yield planes
        except fits.VerifyError as error:  # a card is parsed only when it is asked for
            raise InputError(f"the {role} {path} has a damaged header: {error}") from None


@contextmanager
def reading_fits(label: str) -> Iterator[None]:
    """Turn whatever a bad FITS file raises within the block into one message."""
    from astropy.io.fits import VerifyError
    from astropy.utils.exceptions import AstropyWarning

    with warnings.catch_warnings(action="ignore", category=AstropyWarning):  # odd header cards
        try:
            yield
        except InputError:
            raise
        except (OSError, EOFError, ValueError, TypeError, KeyError, zlib.error, VerifyError) as error:
            reason = str(error).partition(".")[0]
            raise InputError(f"{label} is not FITS, or is cut short or damaged: {reason}") from None


def _array_plane(source: Any, role: str, cubes: bool) -> Plane:
    unit = getattr(source, "unit", None)
    array = np.asanyarray(source if unit is None else getattr(source, "value", source))
    if array.ndim not in (2, 2 + cubes) or array.size == 0 or array.dtype.kind not in "biuf":
        raise InputError(f"the {role} must be a FITS file's path or a two-dimensional array of numbers")
    header = {} if unit is None else {"BUNIT": str(unit)}
    return Plane(f"the {role}", "", header, array.shape[-2:], array, array.shape[:-2])


def _file_planes(
    hdus: Any, path: Path, wanted: str | None, role: str, maps: Collection[str], cubes: bool
) -> list[Plane]:
    chosen = [
        hdu
        for number, hdu in enumerate(hdus)
        if wanted in (None, hdu.name.upper(), str(number), f"{hdu.name.upper()},{hdu.ver}")
    ]
    if len(chosen) == 1 and chosen[0].name.upper() == "SCI":
        # Where several SCI share a version, nothing says whose the maps are.
        version = [hdu for hdu in hdus if hdu.ver == chosen[0].ver]
        if sum(hdu.name.upper() == "SCI" for hdu in version) == 1:
            chosen += [hdu for hdu in version if hdu.name.upper() in maps]
    planes, refused = [], []
    for number, hdu in enumerate(hdus):
        shape: Any = hdu.shape if hdu.is_image else ()
        if len(shape) < 2 or 0 in shape or hdu not in chosen:
            continue
        if max(shape[:-2], default=1) > 1 and not cubes:
            refused.append(shape)
            continue
        header = hdu.header.copy()
        if not hdus[0].shape:  # an empty first unit describes the whole file
            header.extend(hdus[0].header, unique=True)
        label = f"{path}[{hdu.name or number}]" if number else str(path)
        planes.append(Plane(label, hdu.name.upper(), header, shape[-2:], hdu.section, shape[:-2]))
    if not planes:
        found = f"a cube of shape {refused[0]}; save one of its planes" if refused else "no image"
        raise InputError(f"the {role} {path} holds {found}" + (f" in extension {wanted}" if wanted else ""))
    return planes


def named_plane(planes: Sequence[Plane], names: Sequence[str]) -> Plane | None:
    """The extension with the first of `names` that the file has."""
    for name in names:
        found = [plane for plane in planes if plane.name == name]
        if len(found) > 1:
            raise InputError(f"{found[0].label}: there are {len(found)} of these; name one as FILE[NUMBER]")
        if found:
            return found[0]
    return None


def header_pixel_scale(plane: Plane, remedy: str) -> float | None:
    """A pixel's side in arcseconds from the world coordinates, or else from a keyword for it."""
    scale = _world_pixel_scale(plane, remedy)
    for keyword in SCALE_KEYWORDS:
        scale = plane.number(keyword) if scale is None else scale
    for keyword, unit in (("PIXAR_A2", "arcsec"), ("PIXAR_SR", "rad")):
        if scale is None and (area := plane.number(keyword)) is not None:
            scale = max(area, 0) ** 0.5 * _ARCSEC_PER_UNIT[unit]
    if scale is not None and not 1e-4 <= scale <= 100:
        raise InputError(f"{plane.label}: its header gives pixels of {scale:g} arcsec; {remedy}")
    return scale


def _world_pixel_scale(plane: Plane, remedy: str) -> float | None:
    """Reads the linear part itself: `astropy.wcs` is slow to import, and passes a mangled matrix."""

    def matrix(prefix: str, default: NDArray[np.float64]) -> NDArray[np.float64]:
        given = np.array([[plane.number(f"{prefix}{i}_{j}") for j in (1, 2)] for i in (1, 2)], dtype=float)
        return np.where(np.isnan(given), default, given)

    unit = str(plane.header.get("CUNIT1") or "deg").strip().lower()
    steps = np.array([plane.number(f"CDELT{i}") or 1.0 for i in (1, 2)])
    linear = matrix("CD", np.zeros((2, 2)))
    if not linear.any():
        rotation = matrix("PC", np.eye(2))
        linear = steps[:, None] * rotation
        if np.all(np.abs(steps) != 1) and abs(abs(np.linalg.det(rotation)) - 1) > 0.02:
            raise InputError(
                f"{plane.label}: the pixel scale is ambiguous, since CDELT1 is {steps[0]:g} but the PC "
                f"matrix is no rotation (were PC1_2 and PC2_1 lost?); {remedy}"
            )
    sides = np.hypot(*linear)
    if unit not in _ARCSEC_PER_UNIT or (np.allclose(sides, 1) and unit == "deg"):
        return None  # the placeholders that many programs write
    scale = float(np.sqrt(abs(np.linalg.det(linear))))
    if not np.allclose(sides, scale, rtol=0.02, atol=0):
        raise InputError(f"{plane.label}: its pixels are not square; resample it, or {remedy}")
    return scale * _ARCSEC_PER_UNIT[unit]
