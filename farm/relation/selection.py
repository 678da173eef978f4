"""Ω, the chance that an AGN enters a sample: from cuts, from boundaries or from a simulated campaign."""

from __future__ import annotations

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from scipy.special import bdtrc

from farm.errors import InputError
from farm.inference.provenance import Input
from farm.published import bundled_rows
from farm.relation.cuts import Cuts
from farm.spectra.grid import interpolate, locate

if TYPE_CHECKING:
    import xarray as xr

    from farm.spectra.selection_function import SelectionFunction

SelectionSource: TypeAlias = "str | PathLike[str] | SelectionFunction | xr.Dataset"

#: The Ω at which Ziparo draws a boundary.
BOUNDARY_LEVEL = 0.1
#: Detections count as real when false positives would give as many less often than this.
SIGNIFICANCE = 0.01
#: Past these, Ω at the grid's least and greatest log M_BH does not say what it is beyond them.
UNSATURATED_FLOOR, UNSATURATED_TOP = 0.02, 0.9


@dataclass(frozen=True, eq=False)
class Selection:
    """Ω on a grid over (z, noise, log M★, log M_BH), multilinear between its nodes (noise in log).

    Ω is 0 below the least `log_mbh` and is held at every other edge. An axis with one value applies
    everywhere. `boundary` and `undefined` are over the first three axes.
    """

    label: str
    z: np.ndarray
    noise: np.ndarray
    log_mstar: np.ndarray
    log_mbh: np.ndarray
    omega: np.ndarray
    boundary: np.ndarray
    undefined: np.ndarray
    source: Input | None = None

    def mix(self, z: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each object, four of `maps` and their weights. A NaN noise stands for the mean over depths."""
        z_nodes, z_weights = _bracket(self.z, z)
        depths, depth_weights = _bracket(np.log(self.noise), np.log(noise))
        depths[np.isnan(noise)] = len(self.noise)
        which = z_nodes[:, :, None] * (len(self.noise) + 1) + depths[:, None, :]
        return which.reshape(-1, 4), (z_weights[:, :, None] * depth_weights[:, None, :]).reshape(-1, 4)

    def maps(self, which: np.ndarray, log_mstar: np.ndarray, log_mbh: np.ndarray) -> np.ndarray:
        """Ω over (map, log M★, log M_BH) for maps numbered as by `mix`."""
        positions = (
            1.0 * which[:, None, None],
            locate(self.log_mstar, log_mstar)[:, None],
            locate(self.log_mbh, log_mbh),
        )
        return interpolate(_by_map(self.omega), positions) * (log_mbh >= self.log_mbh[0])

    def map_at(
        self, log_mstar: np.ndarray, log_mbh: np.ndarray, z: float, noise: float = np.nan
    ) -> np.ndarray:
        """Ω over (log M★, log M_BH) at one redshift and depth."""
        (which,), (weights,) = self.mix(np.array([z]), np.array([noise]))
        return np.tensordot(weights[weights > 0], self.maps(which[weights > 0], log_mstar, log_mbh), 1)

    def at(self, values: np.ndarray, log_mstar: np.ndarray, z: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Interpolate something over (z, noise, log M★), such as `boundary`, to each object."""
        which, weights = self.mix(z, noise)
        corners = interpolate(_by_map(values), (1.0 * which, locate(self.log_mstar, log_mstar)[:, None]))
        return (corners * weights).sum(axis=1)

    def boundaries(self, log_mstar: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Each object's boundary at every depth, over (object, depth)."""
        by_depth = [self.at(self.boundary, log_mstar, z, np.full(len(z), noise)) for noise in self.noise]
        return np.stack(by_depth, axis=1)

    def least_mass(self, level: float) -> np.ndarray:
        """The log M_BH below which Ω is under `level`, over (z, noise, log M★)."""
        reached = self.omega > level
        first = np.where(reached.any(axis=-1), reached.argmax(axis=-1), len(self.log_mbh))
        return self.log_mbh[np.maximum(first - 1, 0)]

    @property
    def sharpness(self) -> float:
        """Roughly the least width in dex over which Ω rises, as the σ of a Gaussian edge."""
        if self.omega[..., 0].max() > BOUNDARY_LEVEL:
            return 0.0
        steepest = np.max(np.diff(self.omega, axis=-1) / np.diff(self.log_mbh))
        return 0.4 / max(float(steepest), 0.4)


def choose_selection(source: SelectionSource | None, cuts: Cuts) -> Selection | None:
    """The selection that a user named: "ziparo", a store, an exported file, a `SelectionFunction` or cuts."""
    if source is None:
        return from_cuts(cuts) if cuts.label else None
    if cuts.label:
        raise InputError(f"give a selection function or limits ({cuts.label}), not both")
    if isinstance(source, str) and source == "ziparo":
        return ziparo_boundaries()
    from farm.spectra.selection_function import SelectionFunction

    function = source if isinstance(source, SelectionFunction) else SelectionFunction(source)
    return replace(from_campaign(function.dataset), source=_record(source))


def _record(source: SelectionSource) -> Input:
    if isinstance(source, str | PathLike) and not Path(source).is_file():
        from farm.store import Store

        return Store.open(Path(source)).as_input("selection")
    return Input.of("selection", source)


def from_cuts(cuts: Cuts) -> Selection:
    log_mbh = np.arange(cuts.log_mbh or 0.0, 16, 0.02)
    omega = cuts.passing(log_mbh)
    stop = max(int(np.searchsorted(np.maximum.accumulate(omega), 0.9999)) + 1, 2)
    log_mbh, omega = log_mbh[:stop], omega[:stop]
    boundary = np.full((1, 1, 1), np.interp(BOUNDARY_LEVEL, omega, log_mbh))
    one = np.ones(1)
    undefined = np.zeros_like(boundary)
    return Selection(cuts.label, one, one, one, log_mbh, omega.reshape(1, 1, 1, -1), boundary, undefined)


def ziparo_boundaries() -> Selection:
    """The two boundaries of jobs/ziparo.toml. As an Ω, each is a step that rises over 0.1 dex."""
    rows = bundled_rows("ziparo_boundaries.csv")
    columns = {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}
    log_mstar = columns.pop("log_mstar")
    boundary = np.array([list(columns.values())])
    log_mbh = np.arange(np.floor(10 * boundary.min() - 1) / 10, boundary.max() + 0.2, 0.025)
    omega = np.clip((log_mbh - boundary[..., None]) / 0.1 + 0.5, 0, 1)
    noise = np.array([float(name) for name in columns])
    label = "the boundaries of Ziparo's campaign at z = 5"
    return Selection(label, np.array([5.0]), noise, log_mstar, log_mbh, omega, boundary, 0 * boundary)


def from_campaign(dataset: xr.Dataset) -> Selection:
    """A `broad-line` campaign's detection probability, less its false positives.

    A spectrum with no black hole is "detected" at the false-positive rate f, so Ω = (p − f) / (1 − f).
    That difference is noisy, and the faint population is vast enough for the noise to outweigh all real
    detections. So Ω is exactly 0 from the greatest mass, below its peak, at which p is consistent with f.
    """
    axes = ("z", "noise", "log_mstar", "log_mbh")
    names = ("n_detected", "n_done", "n_control_detected", "n_control_done", "boundary")
    if missing := [name for name in names if name not in dataset]:
        raise InputError(f"the selection function lacks {', '.join(missing)}; use a broad-line store")
    if dataset.sizes["log_mbh"] < 2:
        raise InputError("the selection function has one log_mbh; run its campaign on a grid of them")
    found, tried, false_found, false_tried, boundary = (
        dataset[name].transpose(*axes, missing_dims="ignore").to_numpy() for name in names
    )
    if not (tried.all() and false_tried.all()):
        raise InputError(
            "the selection function has grid points with no result; finish or retry its campaign"
        )
    found, false_found = found.astype(np.int64), false_found.astype(np.int64)[..., None]
    tried, false_tried = tried.astype(float), false_tried[..., None]
    false_rate = false_found / false_tried
    omega = (found / tried - false_rate) / np.maximum(1 - false_rate, 1e-9)

    # If both rates are the same, the detections split binomially between mocks and controls.
    chance = bdtrc(found - 1, found + false_found, tried / (tried + false_tried))
    below_peak = np.arange(omega.shape[-1]) <= omega.argmax(axis=-1)[..., None]
    consistent = (chance > SIGNIFICANCE) & below_peak
    omega[np.logical_or.accumulate(consistent[..., ::-1], axis=-1)[..., ::-1] | (omega < 0)] = 0

    undefined = (omega[..., 0] > UNSATURATED_FLOOR) | (omega[..., -1] < UNSATURATED_TOP)
    z, noise, log_mstar, log_mbh = (dataset[axis].to_numpy().astype(float) for axis in axes)
    label = "a simulated selection function, less its false positives"
    return Selection(label, z, noise, log_mstar, log_mbh, omega, boundary, undefined.astype(float))


def _by_map(values: np.ndarray) -> np.ndarray:
    """Flatten (z, noise) into one axis, with the mean over depths after each redshift's last depth."""
    with_mean = np.concatenate([values, values.mean(axis=1, keepdims=True)], axis=1)
    return with_mean.reshape(-1, *values.shape[2:])


def _bracket(grid: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two nodes about each point and their linear weights, held beyond the grid's ends."""
    position = locate(grid, points)
    low = position.astype(np.int64)
    share = position - low
    return np.stack([low, np.minimum(low + 1, len(grid) - 1)], 1), np.stack([1 - share, share], 1)
