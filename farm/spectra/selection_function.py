"""The probability of detecting a broad line, at any mass, redshift and depth that a campaign spans."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from farm.errors import InputError
from farm.spectra.grid import interpolate, locate
from farm.spectra.selection_table import AXES, read_selection, write_selection

Outside = Literal["raise", "nan", "edge"]

#: An edge of the map has saturated if it is this near 0 or 1; false positives keep it off 0 itself.
SATURATION = 0.02
#: Detection gets easier (+1) or harder (−1) as each mass grows.
_TREND = {"log_mbh": 1, "log_mstar": -1}
_EDGE_TOLERANCE = 1e-6
PAPERS_NOTE = (
    'the selection function is that of preset = "ziparo", the paper\'s idealised experiment, which finds '
    "more broad lines than fit-spectrum does in real spectra"
)


class SelectionFunction:
    """A `broad-line` campaign's `selection` group, interpolated linearly in log masses, z and log noise.

    `source` is the store, a file from `export`, or the group itself. Every method broadcasts its arguments,
    and needs `z` and `noise` only if the campaign has several. For points that the grid cannot answer,
    `outside` chooses an `InputError` ("raise"), NaN ("nan") or the nearest edge's value ("edge").
    """

    def __init__(self, source: str | PathLike[str] | xr.Dataset) -> None:
        dataset = source if isinstance(source, xr.Dataset) else _load(Path(source))
        if "p_detect" not in dataset or not set(AXES) == set(dataset.p_detect.dims) <= set(dataset.coords):
            raise InputError(f"a selection function needs p_detect over {', '.join(AXES)}")
        self.dataset = dataset.transpose(*AXES, ...).sortby(list(AXES)).compute()
        self.z, self.noise, self.log_mstar, self.log_mbh = (self.dataset[name].values for name in AXES)

    @classmethod
    def open(cls, path: str | PathLike[str]) -> SelectionFunction:
        return cls(path)

    @property
    def note(self) -> str | None:
        """A caution, if this was made by the experiment of Ziparo et al., which alone has a width rule."""
        return PAPERS_NOTE if "width_ratio" in self.dataset.attrs else None

    def __repr__(self) -> str:
        return f"SelectionFunction({', '.join(f'{name} {self._span(name)}' for name in AXES)})"

    def p_detect(
        self,
        log_mstar: ArrayLike,
        log_mbh: ArrayLike,
        z: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        outside: Outside = "raise",
    ) -> np.ndarray:
        """The probability of detection, false positives included.

        A mass beyond the grid has an answer where the edge has saturated and going on could only confirm
        it: at 1 toward heavier black holes or lighter hosts, and at 0 the other way.
        """
        return self._evaluate("p_detect", (z, noise, log_mstar, log_mbh), outside)

    __call__ = p_detect

    def false_positive(
        self,
        log_mstar: ArrayLike,
        z: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        outside: Outside = "raise",
    ) -> np.ndarray:
        """The probability of a detection in a galaxy with no black hole."""
        return self._evaluate("false_positive", (z, noise, log_mstar), outside)

    def boundary(
        self,
        log_mstar: ArrayLike,
        z: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        outside: Outside = "raise",
    ) -> np.ndarray:
        """The log M_BH at which p_detect crosses 0.1, or the grid's edge if `boundary_flag` is set."""
        return self._evaluate("boundary", (z, noise, log_mstar), outside)

    def export(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write one row a grid point, as ECSV or FITS by the file's ending."""
        write_selection(self.dataset, Path(path), overwrite)

    def _span(self, name: str) -> str:
        axis = self.dataset[name].values
        return f"{axis[0]:g}" if len(axis) == 1 else f"{axis[0]:g} to {axis[-1]:g}"

    def _evaluate(self, variable: str, arguments: Sequence[ArrayLike | None], outside: Outside) -> np.ndarray:
        if outside not in get_args(Outside):
            raise InputError(f"outside = {outside!r}: choose from {', '.join(get_args(Outside))}")
        if variable not in self.dataset:
            raise InputError(f"this selection function has no {variable}")
        points = {name: self._points(name, given) for name, given in zip(AXES, arguments, strict=False)}
        positions, sides = zip(*(self._locate(name, values) for name, values in points.items()), strict=True)
        result = interpolate(self.dataset[variable].values, positions)

        for (name, values), side in zip(points.items(), sides, strict=True):
            unknown = np.isnan(side) if outside == "edge" else side != 0
            if not unknown.any():
                continue
            if variable == "p_detect" and name in _TREND:
                saturated = np.abs(result - (side * _TREND[name] > 0)) <= SATURATION + 1e-9
                unknown = unknown & (np.isnan(side) | ~saturated)
            unknown = np.broadcast_to(unknown, result.shape)
            if outside == "raise" and unknown.any():
                raise InputError(
                    f"{name} = {np.broadcast_to(values, result.shape)[unknown][0]:g} is outside the "
                    f"selection function's grid ({self._span(name)}), at {unknown.sum():,} of "
                    f'{result.size:,} points; run a campaign that covers it, or pass outside="nan" or "edge"'
                )
            result[unknown] = np.nan
        return result[()]

    def _points(self, name: str, given: ArrayLike | None) -> np.ndarray:
        if given is not None:
            return np.asarray(np.ma.filled(np.ma.asarray(given, float), np.nan))
        if self.dataset.sizes[name] > 1:
            raise InputError(f"give {name}: this selection function spans {self._span(name)}")
        return self.dataset[name].values[0]

    def _locate(self, name: str, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fractional indices held within the axis, and the side: 0 inside, ∓1 beyond it, NaN for NaN."""
        axis = getattr(self, name)
        if name == "noise":
            axis, values = np.log(axis), np.log(np.maximum(values, np.finfo(float).tiny))
        beyond = values - np.clip(values, axis[0] - _EDGE_TOLERANCE, axis[-1] + _EDGE_TOLERANCE)
        return locate(axis, values), np.sign(beyond)


def _load(path: Path) -> xr.Dataset:
    if path.is_file():
        return read_selection(path)
    from farm.store import Store

    store = Store.open(path)
    store.require_kind("broad-line")
    return store.reduction("selection")
