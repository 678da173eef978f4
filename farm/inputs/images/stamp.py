"""The one reader of users' images: a stamp with its variance, pixel scale and zero point."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.errors import InputError
from farm.inputs.images.noise_maps import (
    MAP_NAMES,
    NoiseMap,
    main_plane,
    matching_plane,
    open_noise,
    pixel_scatter,
)
from farm.inputs.images.planes import Plane, Source, header_pixel_scale, named_plane, open_planes
from farm.inputs.images.world import World, sky_to_pixel
from farm.inputs.images.zeropoints import header_zeropoint

MAX_STAMP_SIDE = 1024
MIN_STAMP_SIDE = 15
#: A stamp's side when none is asked for: the larger of the two.
DEFAULT_SIDE_ARCSEC, DEFAULT_SIDE_PIXELS = 6.0, 129
_EXTENSIONS = ("SCI", "SCIENCE", "IMAGE", "DATA", "PRIMARY")

_FILTER_KEYWORDS = ("PUPIL", "FILTER", "FILTER1", "FILTER2")

#: A pixel's x and y, or a right ascension and a declination.
Place = tuple[Any, Any]


@dataclass(frozen=True)
class Stamp:
    """A cut from an image, in the image's own unit. A pixel that is masked has a variance of NaN."""

    image: NDArray[np.floating]
    variance: NDArray[np.floating]
    pixel_scale_arcsec: float
    zeropoint: float  # AB
    #: The (x, y) in the whole image of the stamp's first pixel, counted from 0.
    corner: tuple[int, int]
    #: The (x, y) in the stamp that was asked for, or else the image's middle.
    position: tuple[float, float]
    header: Any
    label: str
    #: Where the pixel scale, the zero point and the noise came from.
    origins: dict[str, str]
    #: The variance gives only the pattern of the sky's noise, and not its scale.
    relative: bool = False

    @cached_property
    def world(self) -> World | None:
        """The whole image's coordinates, if it has usable ones."""
        return World.of(Plane(self.label, "", self.header, (0, 0), None))

    @property
    def pixel_noise(self) -> float:
        """Roughly the σ of the sky in one pixel."""
        good = np.isfinite(self.variance)
        return (
            pixel_scatter(self.image, good)
            if self.relative
            else float(np.sqrt(np.median(self.variance[good])))
        )

    def in_image(self, x: Any, y: Any) -> tuple[Any, Any]:
        """A place in the stamp as users count it: in the whole image, from 1."""
        return x + self.corner[0] + 1, y + self.corner[1] + 1


@dataclass(frozen=True)
class Image:
    """An open image or mosaic. Only the rows that a stamp covers are read. Pixels count from 0."""

    plane: Plane
    noise: NoiseMap
    mask: Plane | None
    pixel_scale_arcsec: float
    zeropoint: float
    origins: dict[str, str]

    def target(self, xy: Place | None, radec: Place | None, size_arcsec: float | None) -> Stamp:
        """The stamp about a pixel counted from 1, as in DS9, a place on the sky, or the middle."""
        require_between("--size", size_arcsec, 0, 1e5, "arcsec")
        x, y = _position(self.plane, xy, radec, size_arcsec)
        scale = self.pixel_scale_arcsec
        side = min(max(round(DEFAULT_SIDE_ARCSEC / scale) | 1, DEFAULT_SIDE_PIXELS), MAX_STAMP_SIDE)
        side = side if size_arcsec is None else round(size_arcsec / scale)
        height, width = (part.stop - part.start for part in self._window(x, y, side))
        if min(height, width) < MIN_STAMP_SIDE or max(height, width) > MAX_STAMP_SIDE:
            raise InputError(
                f"{self.plane.label}: the stamp would be {width} × {height} pixels of {scale:g} arcsec, "
                "and must "
                f"have {MIN_STAMP_SIDE} to {MAX_STAMP_SIDE} a side; check the image, --size and --pixel-scale"
            )
        stamp = self.cut(x, y, side)
        if np.isnan(stamp.variance).all():
            raise InputError(
                f"{self.plane.label}: every pixel of the stamp is masked (NaN, non-zero in the mask, or "
                "with an "
                "error or weight that is not positive)"
            )
        return stamp

    def cut(self, x: float, y: float, side: int) -> Stamp:
        """A square of `side` pixels about (x, y), which stops at the image's edges."""
        rows, columns = window = self._window(x, y, side)
        image, variance = self.plane.read(window), self.noise.variance(window)
        image[~np.isfinite(image)] = np.nan
        variance[np.isnan(image)] = np.nan
        if self.mask:
            variance[self.mask.read(window) != 0] = np.nan
        if (
            self.noise.plane is None and self.noise.relative
        ):  # with no map to say so, a mosaic's gaps are runs of zeros
            variance[_runs_of_zeros(image)] = np.nan
        return Stamp(
            image,
            variance,
            self.pixel_scale_arcsec,
            self.zeropoint,
            (columns.start, rows.start),
            (x - columns.start, y - rows.start),
            self.plane.header,
            self.plane.label,
            self.origins,
            self.noise.relative,
        )

    def pixel_of(self, ra: float | str, dec: float | str) -> tuple[float, float]:
        """The (x, y) of a place in degrees, or sexagesimal with the right ascension in hours."""
        return sky_to_pixel(self.plane, ra, dec)

    def _window(self, x: float, y: float, side: int) -> tuple[slice, slice]:
        top, left = (int(np.floor(middle - side / 2 + 1)) for middle in (y, x))
        height, width = self.plane.shape
        rows, columns = np.clip([top, top + side], 0, height), np.clip([left, left + side], 0, width)
        return slice(*rows.tolist()), slice(*columns.tolist())


@contextmanager
def open_image(
    source: Source,
    *,
    error: Source | float | None = None,
    variance: Source | float | None = None,
    weight: Source | None = None,
    mask: Source | None = None,
    zeropoint: float | None = None,
    pixel_scale_arcsec: float | None = None,
    many_cuts: bool = False,
) -> Iterator[Image]:
    """Open a FITS file or an array.

    Args:
        error: Each pixel's σ, or one for all; or give `variance` or `weight`. Maps have the image's shape.
        mask: Non-zero pixels are left out.
        zeropoint: AB. It and `pixel_scale_arcsec` replace the header's.
        many_cuts: Unpack gzipped files first, since stars will be cut too.
    """
    require_between("--zeropoint", zeropoint, -30, 60)
    require_between("--pixel-scale", pixel_scale_arcsec, 1e-3, 100, "arcsec")
    origins = {"pixel_scale": "--pixel-scale", "zeropoint": "--zeropoint"}
    with ExitStack() as stack:
        planes = stack.enter_context(open_planes(source, "image", MAP_NAMES, unpack=many_cuts))
        plane = main_plane(planes, _EXTENSIONS, "image")
        if pixel_scale_arcsec is None:
            pixel_scale_arcsec = header_pixel_scale(plane, "give --pixel-scale")
            origins["pixel_scale"] = "the header"
        if pixel_scale_arcsec is None:
            raise InputError(f"{plane.label} has no pixel scale; give it in arcsec with --pixel-scale")
        if zeropoint is None:
            zeropoint, origins["zeropoint"] = header_zeropoint(plane, pixel_scale_arcsec)
        maps = {"error": error, "variance": variance, "weight": weight}
        noise = open_noise(stack, plane, planes, maps, unpack=many_cuts) or NoiseMap("weight")
        origins["noise"] = noise.origin
        masks = _open_mask(stack, mask, plane, planes, many_cuts)
        yield Image(plane, noise, masks, float(pixel_scale_arcsec), float(zeropoint), origins)


def read_stamp(
    source: Source,
    *,
    xy: Place | None = None,
    radec: Place | None = None,
    size_arcsec: float | None = None,
    **options: Any,
) -> Stamp:
    """One `Image.target` from a source, which `open_image` opens with the other options."""
    with open_image(source, **options) as image:
        return image.target(xy, radec, size_arcsec)


def read_header(source: Source) -> Any:
    """The header that `read_stamp` would give, without the pixels."""
    with open_planes(source, "image") as planes:
        return main_plane(planes, _EXTENSIONS, "image").header


def header_filter(header: Any) -> str | None:
    """The filter that a header names, in either wheel."""
    names = (
        re.search(r"F\d{3,4}(W2?|M|N|LP|X)", str(header.get(key, "")).upper()) for key in _FILTER_KEYWORDS
    )
    return next((name[0] for name in names if name), None)


def require_between(option: str, value: float | None, low: float, high: float, unit: str = "") -> None:
    """Refuse an option's value, if one is given, outside `low` to `high`."""
    if value is not None and not low <= value <= high:
        raise InputError(f"{option} is {value:g}; it must lie between {low:g} and {high:g} {unit}".strip())


def _position(plane: Plane, xy: Any, radec: Any, size_arcsec: float | None) -> tuple[float, float]:
    height, width = plane.shape
    if xy is not None and radec is not None:
        raise InputError("give --xy or --radec, not both")
    if xy is None and radec is None:
        if max(plane.shape) > MAX_STAMP_SIDE and size_arcsec is None:
            raise InputError(
                f"{plane.label} is {width} × {height} pixels, and a stamp may have {MAX_STAMP_SIDE} a side; "
                "say where to cut one with --xy or --radec"
            )
        return (width - 1) / 2, (height - 1) / 2
    x, y = (xy[0] - 1.0, xy[1] - 1.0) if radec is None else sky_to_pixel(plane, *radec)
    if not (-0.5 <= x < width - 0.5 and -0.5 <= y < height - 0.5):
        raise InputError(
            f"the position, pixel ({x + 1:.1f}, {y + 1:.1f}), is outside {plane.label}, "
            f"which is {width} × {height}"
        )
    return x, y


def _runs_of_zeros(image: np.ndarray) -> np.ndarray:
    """Pixels in 3 × 3 blocks of exact zeros."""
    from scipy import ndimage

    return ndimage.binary_opening(image == 0, np.ones((3, 3)))


def _open_mask(
    stack: ExitStack, mask: Source | None, image: Plane, beside: list[Plane], unpack: bool
) -> Plane | None:
    if mask is None:
        own = named_plane(beside, ["MASK"])
        return own and matching_plane([own], (), image, "mask")
    if str(mask).lower().endswith(".reg"):
        raise InputError(f"the mask {mask} is a region file; give a FITS image, non-zero where masked")
    planes = stack.enter_context(open_planes(mask, "mask", unpack=unpack))
    return matching_plane(planes, ("MASK", "DQ"), image, "mask")
