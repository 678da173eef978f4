"""World coordinates: where an image's pixels lie on the sky."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from farm.errors import InputError
from farm.inputs.images.planes import Plane, header_pixel_scale

if TYPE_CHECKING:
    from astropy.coordinates import SkyCoord
    from astropy.wcs import WCS


@dataclass(frozen=True)
class World:
    """An image's celestial coordinates. Pixels count from 0."""

    wcs: WCS

    @classmethod
    def of(cls, plane: Plane) -> World | None:
        """Those in the header, unless there are none or they are mangled."""
        if not plane.header.get("CTYPE1"):
            return None
        from astropy.wcs import WCS

        try:
            header_pixel_scale(plane, "")
            with warnings.catch_warnings(action="ignore"):  # about the dates and keywords that it mends
                wcs = WCS(plane.header, naxis=2)
        except (ValueError, TypeError, MemoryError):
            return None
        return cls(wcs) if wcs.has_celestial else None

    def place(self, x: float, y: float) -> SkyCoord:
        """Where a pixel lies."""
        return self.wcs.pixel_to_world(x, y)

    def pixel(self, place: SkyCoord) -> tuple[float, float]:
        """The (x, y) of a place, which is NaN if the projection does not reach it."""
        from astropy.wcs import NoConvergence

        try:
            with warnings.catch_warnings(action="ignore"):
                x, y = self.wcs.world_to_pixel(place)
        except NoConvergence:
            return np.nan, np.nan
        return float(x), float(y)

    def compass(self, x: float, y: float) -> np.ndarray:
        """Two columns: the unit vectors in the image that point east and north at that pixel."""
        from astropy import units

        here = self.place(x, y).icrs
        steps = [
            self.pixel(here.directional_offset_by(angle * units.deg, 0.1 * units.arcsec)) for angle in (90, 0)
        ]
        columns = np.subtract(steps, (x, y)).T
        return columns / np.linalg.norm(columns, axis=0)


def sky_to_pixel(plane: Plane, ra: float | str, dec: float | str) -> tuple[float, float]:
    """The (x, y) of an ICRS place in degrees, or sexagesimal with the right ascension in hours."""
    from astropy.coordinates import SkyCoord

    try:
        in_hours = any(mark in str(ra).strip() for mark in ":h ")
        place = SkyCoord(ra, dec, unit=("hourangle" if in_hours else "deg", "deg"))
    except ValueError:
        raise InputError(
            f"the position {ra} {dec} is neither degrees nor like 22:36:44.58 +00:32:56.9"
        ) from None
    header_pixel_scale(plane, "give the position with --xy")
    world = World.of(plane)
    if world is None or np.isnan(pixel := world.pixel(place)).any():
        raise InputError(f"{plane.label} has no usable world coordinates there; give --xy instead")
    return pixel
