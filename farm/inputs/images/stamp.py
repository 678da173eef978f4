"""The one reader of users' images: a stamp with its variance, pixel scale and zero point."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.errors import InputError
from farm.inputs.images.noise_maps import MAP_NAMES, main_plane, matching_plane, read_variance
from farm.inputs.images.planes import Plane, header_pixel_scale, named_plane, open_planes
from farm.inputs.images.zeropoints import header_zeropoint

MAX_STAMP_SIDE = 1024
MIN_STAMP_SIDE = 15
#: A stamp's side when none is asked for: the larger of the two.
DEFAULT_SIDE_ARCSEC, DEFAULT_SIDE_PIXELS = 6.0, 129
_EXTENSIONS = ("SCI", "SCIENCE", "IMAGE", "DATA", "PRIMARY")


@dataclass(frozen=True)
class Stamp:
    """A cut from an image, in the image's own unit. A pixel that is masked has a variance of NaN."""

    image: NDArray[np.float64]
    variance: NDArray[np.float64]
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

    def in_image(self, x: Any, y: Any) -> tuple[Any, Any]:
        """A place in the stamp as users count it: in the whole image, from 1."""
        return x + self.corner[0] + 1, y + self.corner[1] + 1


def read_stamp(
    source: Any,
    *,
    error: Any = None,
    weight: Any = None,
    mask: Any = None,
    zeropoint: float | None = None,
    pixel_scale_arcsec: float | None = None,
    xy: tuple[float, float] | None = None,
    radec: tuple[float | str, float | str] | None = None,
    size_arcsec: float | None = None,
) -> Stamp:
    """Cut a stamp from a FITS file or an array, reading only the rows that it covers.

    `error` (σ), `weight` (1/σ²) and `mask` (non-zero is left out) have the whole image's shape. `xy`
    counts from 1, as DS9 does; `radec` is in degrees, or sexagesimal with the right ascension in hours.
    """
    require_between("--zeropoint", zeropoint, -30, 60)
    require_between("--pixel-scale", pixel_scale_arcsec, 1e-3, 100, "arcsec")
    require_between("--size", size_arcsec, 0, 1e5, "arcsec")
    origins = {"pixel_scale": "--pixel-scale", "zeropoint": "--zeropoint"}
    with open_planes(source, "image", MAP_NAMES) as planes:
        plane = main_plane(planes, _EXTENSIONS, "image")
        if pixel_scale_arcsec is None:
            pixel_scale_arcsec = header_pixel_scale(plane, "give --pixel-scale")
            origins["pixel_scale"] = "the header"
        if pixel_scale_arcsec is None:
            raise InputError(f"{plane.label} has no pixel scale; give it in arcsec with --pixel-scale")
        if zeropoint is None:
            zeropoint, origins["zeropoint"] = header_zeropoint(plane, pixel_scale_arcsec)
        x, y = _position(plane, xy, radec, size_arcsec)
        rows, columns = window = _window(plane, x, y, size_arcsec, pixel_scale_arcsec)
        variance, origins["noise"] = read_variance(plane, planes, window, error=error, weight=weight)
        if variance is None:
            raise InputError(f"{plane.label} has no ERR or WHT extension; give --error or --weight")
        image = plane.read(window)
        masked = ~np.isfinite(image) | _read_mask(mask, plane, planes, window)
    variance[masked] = np.nan
    if np.isnan(variance).all():
        raise InputError(
            f"{plane.label}: every pixel of the stamp is masked (NaN, non-zero in the mask, or with an "
            "error or weight that is not positive)"
        )
    return Stamp(
        np.where(np.isfinite(image), image, np.nan),
        variance,
        float(pixel_scale_arcsec),
        float(zeropoint),
        (columns.start, rows.start),
        (x - columns.start, y - rows.start),
        plane.header,
        plane.label,
        origins,
    )


def read_header(source: Any) -> Any:
    """The header that `read_stamp` would give, without the pixels."""
    with open_planes(source, "image") as planes:
        return main_plane(planes, _EXTENSIONS, "image").header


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
    x, y = (xy[0] - 1.0, xy[1] - 1.0) if radec is None else _sky_to_pixel(plane, *radec)
    if not (-0.5 <= x < width - 0.5 and -0.5 <= y < height - 0.5):
        raise InputError(
            f"the position, pixel ({x + 1:.1f}, {y + 1:.1f}), is outside {plane.label}, "
            f"which is {width} × {height}"
        )
    return x, y


def _sky_to_pixel(plane: Plane, ra: float | str, dec: float | str) -> tuple[float, float]:
    from astropy.coordinates import SkyCoord
    from astropy.wcs import WCS, NoConvergence

    try:
        in_hours = any(mark in str(ra).strip() for mark in ":h ")
        place = SkyCoord(ra, dec, unit=("hourangle" if in_hours else "deg", "deg"))
    except ValueError:
        raise InputError(f"--radec {ra} {dec} is neither degrees nor like 22:36:44.58 +00:32:56.9") from None
    header_pixel_scale(plane, "give the position with --xy")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the dates and keywords that it mends
            x, y = WCS(plane.header, naxis=2).world_to_pixel(place)
    except (ValueError, TypeError, MemoryError, NoConvergence):
        raise InputError(f"{plane.label} has no usable world coordinates there; give --xy instead") from None
    return float(x), float(y)


def _window(plane: Plane, x: float, y: float, size_arcsec: float | None, scale: float) -> tuple[slice, slice]:
    """The stamp's rows and columns, which stop at the image's edges."""
    if size_arcsec is None:
        side = min(max(round(DEFAULT_SIDE_ARCSEC / scale) | 1, DEFAULT_SIDE_PIXELS), MAX_STAMP_SIDE)
    else:
        side = round(size_arcsec / scale)
    starts = [int(np.floor(middle - side / 2 + 1)) for middle in (y, x)]
    rows, columns = (
        slice(max(start, 0), min(start + side, length))
        for start, length in zip(starts, plane.shape, strict=True)
    )
    height, width = rows.stop - rows.start, columns.stop - columns.start
    if min(height, width) < MIN_STAMP_SIDE or max(height, width) > MAX_STAMP_SIDE:
        raise InputError(
            f"{plane.label}: the stamp would be {width} × {height} pixels of {scale:g} arcsec, and must have "
            f"{MIN_STAMP_SIDE} to {MAX_STAMP_SIDE} a side; check the image, --size and --pixel-scale"
        )
    return rows, columns


def _read_mask(mask: Any, image: Plane, beside: list[Plane], window: tuple[slice, slice]) -> Any:
    if mask is None:
        own = named_plane(beside, ["MASK"])
        return False if own is None else matching_plane([own], (), image, "mask").read(window) != 0
    if str(mask).lower().endswith(".reg"):
        raise InputError(f"the mask {mask} is a region file; give a FITS image, non-zero where masked")
    with open_planes(mask, "mask") as planes:
        return matching_plane(planes, ("MASK", "DQ"), image, "mask").read(window) != 0
