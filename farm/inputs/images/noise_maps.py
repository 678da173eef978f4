"""The variance of an image's pixels, from an error map, a weight map or the extensions beside it."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from farm.errors import InputError
from farm.inputs.images.planes import Plane, Source, named_plane, open_planes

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
        raise InputError(
            f"{planes[0].label}: the file's images are {found}; give the {role} as FILE[NAME] or FILE[0]"
        )
    return candidates[0]


@dataclass(frozen=True)
class NoiseMap:
    """An image's errors, variances or weights: a `plane`, or else one `value` for every pixel."""

    kind: str
    plane: Plane | None = None
    value: float = 1.0

    @property
    def relative(self) -> bool:
        """Whether its scale is in doubt. Archives' weights hold the sky's noise alone, or exposure time."""
        return self.kind == "weight"

    @property
    def origin(self) -> str:
        if self.plane:
            return f"{self.kind}s from {self.plane.label}"
        return "no map" if self.relative else f"one {self.kind} of {self.value:g}"

    def variance(self, window: tuple[slice, slice]) -> NDArray[np.floating]:
        """In `window`, whose slices have both ends; NaN where it is unusable."""
        shape = [part.stop - part.start for part in window]
        values = self.plane.read(window) if self.plane else np.full(shape, self.value)
        negative = values[values < 0]
        if self.plane and negative.size > 0.3 * values.size and len(np.unique(negative)) > 10:
            raise InputError(
                f"{self.plane.label} is no {self.kind} map: much of it is negative; are two files swapped?"
            )
        with np.errstate(all="ignore"):
            variance = values ** _KINDS[self.kind][1]
        return np.where((values > 0) & (variance > 0) & np.isfinite(variance), variance, np.nan)


def open_noise(
    stack: ExitStack,
    image: Plane,
    beside: Sequence[Plane],
    sources: Mapping[str, Source | float | None],
    prefix: str = "",
    unpack: bool = False,
) -> NoiseMap | None:
    """The map that `sources` gives as "error", "variance" or "weight", or else one `beside` the image.

    Its file stays open until `stack` closes. `prefix` starts the names of options.
    """
    given = {kind: source for kind, source in sources.items() if source is not None}
    if len(given) > 1:
        raise InputError(f"give {' or '.join(f'--{prefix}{kind}' for kind in given)}, not both")
    for kind, source in given.items():
        if isinstance(source, Real | float):
            if not 0 < float(source) < np.inf:
                raise InputError(f"--{prefix}{kind} is {source}; give a positive number or a FITS map")
            return NoiseMap(kind, value=float(source))
        planes = stack.enter_context(
            open_planes(source, f"{kind} map", cubes=bool(image.leading), unpack=unpack)
        )
        plane = matching_plane(planes, _KINDS[kind][0], image, f"{kind} map")
        _check_kind(plane, kind, image, prefix)
        return NoiseMap(kind, plane)
    for kind, (names, _) in _KINDS.items():
        if (found := named_plane(beside, names)) is not None and found is not image:
            return NoiseMap(kind, matching_plane([found], names, image, f"{kind} map"))
    return None


def _check_kind(plane: Plane, kind: str, image: Plane, prefix: str) -> None:
    if plane.name and plane.label == image.label:
        raise InputError(f"{plane.label} is the image itself, not its {kind} map")
    for other, (names, _) in _KINDS.items():
        if other != kind and plane.name in names:
            raise InputError(f"{plane.label} holds {other}s, but was given as --{prefix}{kind}")
    units = [str(each.header.get("BUNIT")).lower().replace(" ", "") for each in (plane, image)]
    if kind == "error" and all("jy" in unit for unit in units) and units[0] != units[1]:
        raise InputError(f"{plane.label} and {image.label} differ in BUNIT; convert one")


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


def pixel_scatter(image: np.ndarray, where: np.ndarray) -> float:
    """The σ of one pixel, from those `where` less their neighbours two away.

    Neither smooth light nor drizzling biases that much. It is NaN if no such pixel has finite neighbours.
    """
    around = image[:-4, 2:-2] + image[4:, 2:-2] + image[2:-2, :-4] + image[2:-2, 4:]
    rough = (image[2:-2, 2:-2] - around / 4)[where[2:-2, 2:-2]]
    rough = rough[np.isfinite(rough)]
    return float(1.4826 * np.median(np.abs(rough)) / np.sqrt(1.25)) if rough.size else np.nan
