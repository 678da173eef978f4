"""The variance of an image's pixels, from an error map, a weight map or the extensions beside it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from farm.errors import InputError
from farm.inputs.images.planes import Plane, named_plane, open_planes

#: For each kind of map: its usual extension names, and the power that makes a variance of it.
_KINDS = {
    "error": (("ERR", "ERROR", "RMS", "SIGMA", "UNCERT"), 2),
    "variance": (("VAR", "VARIANCE"), 1),
    "weight": (("WHT", "WEIGHT", "IVM", "IVAR"), -1),
}
MAP_NAMES = {name for names, _ in _KINDS.values() for name in names} | {"DQ", "MASK", "CON", "CTX"}


def main_plane(planes: Sequence[Plane], names: Sequence[str], role: str) -> Plane:
    """The extension with the first of `names` that the file has, or its only image that is no noise map."""
    if (plane := named_plane(planes, names)) is not None:
        return plane
    candidates = [plane for plane in planes if plane.name not in MAP_NAMES]
    if len(candidates) != 1:
        found = ", ".join(plane.name or "unnamed" for plane in planes[:8])
        raise InputError(f"{planes[0].label}: the file's images are {found}; give the {role} as FILE[NAME]")
    return candidates[0]


def read_variance(
    image: Plane,
    beside: Sequence[Plane],
    window: tuple[slice, slice] = (slice(None), slice(None)),
    *,
    error: Any = None,
    weight: Any = None,
    prefix: str = "",
) -> tuple[NDArray[np.float64] | None, str]:
    """The variance in `window`, NaN where it is unusable, and where it came from. `prefix` names options."""
    if error is not None and weight is not None:
        raise InputError(f"give --{prefix}error or --{prefix}weight, not both")
    for kind, source in (("error", error), ("weight", weight)):
        if source is not None:
            with open_planes(source, f"{kind} map") as planes:
                plane = matching_plane(planes, _KINDS[kind][0], image, f"{kind} map")
                if plane.name and plane.label == image.label:
                    raise InputError(f"{plane.label} is the image itself, not its {kind} map")
                for other, (names, _) in _KINDS.items():
                    if other != kind and plane.name in names:
                        raise InputError(f"{plane.label} holds {other}s, but was given as --{prefix}{kind}")
                units = [str(each.header.get("BUNIT")).lower().replace(" ", "") for each in (plane, image)]
                if kind == "error" and all("jy" in unit for unit in units) and units[0] != units[1]:
                    raise InputError(f"{plane.label} and {image.label} differ in BUNIT; convert one")
                return _variance(plane, kind, window)
    for kind, (names, _) in _KINDS.items():
        if (found := named_plane(beside, names)) is not None and found is not image:
            return _variance(matching_plane([found], names, image, f"{kind} map"), kind, window)
    return None, ""


def matching_plane(planes: Sequence[Plane], names: Sequence[str], image: Plane, role: str) -> Plane:
    """The extension with one of `names`, or the only one; it must have the image's shape."""
    plane = named_plane(planes, names) or (planes[0] if len(planes) == 1 else None)
    if plane is None:
        raise InputError(
            f"{planes[0].label}: no extension is named {names[0]}; give the {role} as FILE[NAME]"
        )
    if plane.shape != image.shape:
        (height, width), (image_height, image_width) = plane.shape, image.shape
        raise InputError(
            f"{plane.label} is {width} × {height} pixels, but {image.label} is {image_width} × "
            f"{image_height}; the {role} must match it"
        )
    return plane


def _variance(plane: Plane, kind: str, window: tuple[slice, slice]) -> tuple[NDArray[np.float64], str]:
    values = plane.read(window)
    if np.count_nonzero(values < 0) > 0.3 * values.size and len(np.unique(values[values < 0])) > 10:
        raise InputError(f"{plane.label} is no {kind} map: much of it is negative; are two files swapped?")
    with np.errstate(all="ignore"):
        variance = values ** _KINDS[kind][1]
    usable = (values > 0) & (variance > 0) & np.isfinite(variance)
    return np.where(usable, variance, np.nan), f"{kind}s from {plane.label}"
