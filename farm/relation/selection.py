"""Ω, the chance that a black hole of a given mass enters a sample: from cuts, boundaries or a campaign."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from scipy.special import bdtrc

from farm.errors import InputError
from farm.inference.provenance import Input
from farm.published import PIVOT, bundled_rows
from farm.relation.agn import LUMINOSITY_SLOPE
from farm.relation.cuts import Cuts
from farm.relation.sample import Sample
from farm.spectra.grid import interpolate, locate

if TYPE_CHECKING:
    import xarray as xr

#: The Ω at which Ziparo draws a boundary.
BOUNDARY_LEVEL = 0.1
#: Detections count as real when false positives would give as many less often than this.
SIGNIFICANCE = 0.01
#: Past these, Ω at the grid's least and greatest log M_BH does not say what it is beyond them.
UNSATURATED_FLOOR, UNSATURATED_TOP = 0.02, 0.9
#: Objects whose boundaries agree to this, in dex, share the mean Ω of some of them.
_CLASS_WIDTH, _MOST_MEMBERS = 0.05, 16


class Chance(NamedTuple):
    """Ω, and any window of Eddington masses: [least, greatest, the variance of both]."""

    omega: np.ndarray
    window: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class MassSelection:
    """Ω on a grid over (z, noise, log M★, log M_BH), multilinear between its nodes (noise in log).

    Ω is 0 below the least `log_mbh` and is held at every other edge. An axis with one value applies
    everywhere. `boundary` and `undefined` are over the first three axes. For virial masses, the last axis is
    the virial mass.
    """

    label: str
    z: np.ndarray
    noise: np.ndarray
    log_mstar: np.ndarray
    log_mbh: np.ndarray
    omega: np.ndarray
    boundary: np.ndarray
    undefined: np.ndarray
    by_luminosity: bool = True
    source: Input | None = None
    note: str | None = None  # a caution about how it was made

    @property
    def ceiling(self) -> float:
        """The mass above which nothing changes."""
        return float(self.log_mbh[-1])

    @property
    def by_mass(self) -> Self:
        """Itself, as a `LineSelection` has a counterpart on masses."""
        return self

    def classes(self, sample: Sample) -> np.ndarray:
        """A number for each row; rows that share one share a selection."""
        boundary = np.nan_to_num(self.at(self.boundary, np.array(PIVOT), sample.z, sample.noise))
        of_any_depth = np.isnan(sample.noise) & (len(self.noise) > 1)
        return 2 * np.round(boundary / _CLASS_WIDTH).astype(int) + of_any_depth

    def chance(self, members: Sample, log_mstar: np.ndarray, log_mbh: np.ndarray) -> Chance:
        """For one class of rows, at masses that broadcast."""
        places = np.column_stack(self._places(members.z, members.noise))
        spread = np.linspace(0, len(places) - 1, min(len(places), _MOST_MEMBERS)).round().astype(int)
        z, noise = places[np.lexsort(places.T)][spread].T[:, :, None, None]
        whole_map = np.indices(self.omega.shape[2:], float, sparse=True)
        mean_map = interpolate(_with_mean_depth(self.omega), (z, noise, *whole_map)).mean(axis=0)
        omega = interpolate(mean_map, (locate(self.log_mstar, log_mstar), locate(self.log_mbh, log_mbh)))
        return Chance(omega * (log_mbh >= self.log_mbh[0]))

    def shallower(self, dex: float) -> Self | None:
        """The selection if every line had to be brighter by `dex`; None if luminosity does not matter."""
        in_mass = dex / LUMINOSITY_SLOPE
        shifted = replace(self, log_mbh=self.log_mbh + in_mass, boundary=self.boundary + in_mass)
        return shifted if self.by_luminosity else None

    def at(self, values: np.ndarray, log_mstar: np.ndarray, z: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Interpolate something over (z, noise, log M★), such as `boundary`, to each object."""
        return interpolate(
            _with_mean_depth(values), (*self._places(z, noise), locate(self.log_mstar, log_mstar))
        )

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

    def _places(self, z: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fractional indices. A NaN noise stands for the mean over depths, which comes after the last."""
        depth = np.where(np.isnan(noise), len(self.noise), locate(np.log(self.noise), np.log(noise)))
        return locate(self.z, z), depth


def from_cuts(cuts: Cuts) -> MassSelection:
    """Li's selection. With no limits at all, every black hole above 1 M☉ is selected."""
    log_mbh = np.arange(cuts.log_mbh or 0.0, 16, 0.02)
    omega = cuts.passing(log_mbh)
    stop = max(int(np.searchsorted(np.maximum.accumulate(omega), 0.9999)) + 1, 2)
    log_mbh, omega = log_mbh[:stop], omega[:stop]
    boundary = np.full((1, 1, 1), np.interp(BOUNDARY_LEVEL, omega, log_mbh))
    one = np.ones(1)
    undefined = np.zeros_like(boundary)
    grid = one, one, one, log_mbh, omega.reshape(1, 1, 1, -1)
    return MassSelection(cuts.label or "none", *grid, boundary, undefined, cuts.least_log_lbol is not None)


def ziparo_boundaries() -> MassSelection:
    """The two boundaries of jobs/ziparo.toml. As an Ω, each is a step that rises over 0.1 dex."""
    rows = bundled_rows("ziparo_boundaries.csv")
    columns = {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}
    log_mstar = columns.pop("log_mstar")
    boundary = np.array([list(columns.values())])
    log_mbh = np.arange(np.floor(10 * boundary.min() - 1) / 10, boundary.max() + 0.2, 0.025)
    omega = np.clip((log_mbh - boundary[..., None]) / 0.1 + 0.5, 0, 1)
    noise = np.array([float(name) for name in columns])
    label = "the boundaries of Ziparo's campaign at z = 5"
    return MassSelection(label, np.array([5.0]), noise, log_mstar, log_mbh, omega, boundary, 0 * boundary)


def from_campaign(dataset: xr.Dataset) -> MassSelection:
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
    return MassSelection(label, z, noise, log_mstar, log_mbh, omega, boundary, undefined.astype(float))


def _with_mean_depth(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values, values.mean(axis=1, keepdims=True)], axis=1)
