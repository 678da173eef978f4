"""From a campaign's measurements to detection probabilities: Ziparo et al. (2026), §2.3."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from farm.job import DONE, FAILED, PENDING, Arrays, Cube, Results, described
from farm.spectra.settings import Selection

INSIDE, BELOW_GRID, ABOVE_GRID = 0, -1, 1
_WHERE = {INSIDE: "in the grid", BELOW_GRID: "below the grid", ABOVE_GRID: "above the grid"}

LONG_NAMES = {
    "p_detect": "probability of detecting the broad line",
    "p_detect_lo": "lower end of the 68% interval of p_detect",
    "p_detect_hi": "upper end of the 68% interval of p_detect",
    "n_detected": "spectra with a detection",
    "n_done": "spectra measured",
    "n_failed": "spectra that failed",
    "n_pending": "spectra not yet run",
    "false_positive": "probability of a detection with no black hole",
    "false_positive_lo": "lower end of the 68% interval of false_positive",
    "false_positive_hi": "upper end of the 68% interval of false_positive",
    "n_control_detected": "controls with a detection",
    "n_control_done": "controls measured",
    "boundary": "log10 black hole mass at which p_detect crosses boundary_level",
    "boundary_flag": "0 inside the grid, -1 held at its lower edge, 1 held at its upper edge",
}


def selection_dataset(grid: Cube, counts: Arrays, control: Arrays, settings: Selection) -> xr.Dataset:
    """The `selection` group, from each cube's `count`. Probabilities are NaN where nothing has run."""
    coords = {
        axis.name: described(axis.name, axis.values, axis.units, axis.long_name) for axis in grid.axes[:-1]
    }
    rates = binomial("p_detect", counts["n_detected"], counts["n_done"])
    boundary, flag = trace_boundary(coords["log_mstar"][1], coords["log_mbh"][1], rates["p_detect"], settings)
    values = {
        **rates,
        **counts,
        **binomial("false_positive", control["n_detected"], control["n_done"]),
        "n_control_detected": control["n_detected"],
        "n_control_done": control["n_done"],
        "boundary": boundary,
        "boundary_flag": flag,
    }
    units = {"boundary": coords["log_mbh"][2]["units"]}
    variables = {
        name: described(tuple(coords)[: array.ndim], array, units.get(name, "1"), LONG_NAMES[name])
        for name, array in values.items()
    }
    return xr.Dataset(variables, coords, attrs=settings.model_dump(exclude_none=True))


def count(
    results: Results, cube: Cube, measurements: Sequence[str], judge: Callable[[Arrays], np.ndarray]
) -> Arrays:
    """Tally each grid point's realizations, which are the cube's last axis."""
    names = ("n_detected", "n_done", "n_failed", "n_pending")
    counts = {name: np.zeros(cube.shape[:-1], np.int32) for name in names}
    for tile in results.tiles(*measurements, cube=cube.name):
        status = tile.values["status"]
        detected = judge(tile.values) & (status == DONE)
        for name, found in zip(
            names, (detected, status == DONE, status == FAILED, status == PENDING), strict=True
        ):
            counts[name][tile.where[:-1]] += found.sum(axis=-1)
    return counts


def binomial(name: str, hits: np.ndarray, trials: np.ndarray) -> Arrays:
    """A proportion with its 68% Wilson score interval, which stays honest at 0 and 1."""
    n = np.where(trials > 0, trials, np.nan)
    half_width = np.sqrt(hits * (n - hits) / n + 0.25)
    return {
        name: hits / n,
        f"{name}_lo": (hits + 0.5 - half_width) / (n + 1),
        f"{name}_hi": (hits + 0.5 + half_width) / (n + 1),
    }


def trace_boundary(
    log_mstar: np.ndarray, log_mbh: np.ndarray, p_detect: np.ndarray, settings: Selection
) -> tuple[np.ndarray, np.ndarray]:
    """The smooth log M_BH at which each map crosses its level, with a flag where it does not."""
    crossings, flags = np.full(p_detect.shape[:-1], np.nan), np.zeros(p_detect.shape[:-1], np.int8)
    for at in np.ndindex(crossings.shape):
        if (measured := np.isfinite(p_detect[at])).any():
            crossings[at], flags[at] = _crossing(
                log_mbh[measured], p_detect[at][measured] - settings.boundary_level
            )
    smooth, side = (
        _smoothed(log_mstar, np.where(np.isnan(crossings), np.nan, values), settings.boundary_smoothing_dex)
        for values in (crossings, flags)
    )
    flag = np.select([side < -0.5, side > 0.5], [BELOW_GRID, ABOVE_GRID], INSIDE).astype(np.int8)
    held = np.select([flag == BELOW_GRID, flag == ABOVE_GRID], [log_mbh[0], log_mbh[-1]], smooth)
    return held.clip(log_mbh[0], log_mbh[-1]), flag


def _smoothed(x: np.ndarray, values: np.ndarray, sigma: float) -> np.ndarray:
    """Local linear regression along the last axis, which unlike a blur is unbiased at the ends. NaN stays."""
    smooth, known = values.copy(), np.isfinite(values)
    for index, centre in enumerate(x if sigma else []):
        near = np.abs(x - centre) <= 4 * sigma
        t = (x[near] - centre) / sigma
        powers = np.exp(-0.5 * t**2) * t ** np.arange(3)[:, None]
        n0, n1, n2 = np.tensordot(powers, known[..., near], (1, -1))
        y0, y1, _ = np.tensordot(powers, np.nan_to_num(values[..., near]), (1, -1))
        n2 = n2 + 1e-9  # a point on its own has no slope
        np.divide(n2 * y0 - n1 * y1, n0 * n2 - n1**2, out=smooth[..., index], where=known[..., index])
    return smooth


def _crossing(log_mbh: np.ndarray, excess: np.ndarray) -> tuple[float, int]:
    # The running sum is least where the best rising curve through the points crosses, whatever strays.
    above = int(np.argmin(np.cumsum(np.append(0.0, excess))))
    if above == 0:
        return log_mbh[0], BELOW_GRID
    if above == len(log_mbh):
        return log_mbh[-1], ABOVE_GRID
    pair = slice(above - 1, above + 1)
    return float(np.interp(0.0, excess[pair], log_mbh[pair])), INSIDE


def headlines(selection: xr.Dataset) -> list[dict[str, Any]]:
    """For each redshift and depth: pooled rates, and the middle of the boundary."""
    rows = []
    middle = selection.sizes["log_mstar"] // 2
    for z in range(selection.sizes["z"]):
        for noise in range(selection.sizes["noise"]):
            panel = {name: array.values[z, noise] for name, array in selection.data_vars.items()}
            rows.append(
                {
                    "z": float(selection.z[z]),
                    "noise": float(selection.noise[noise]),
                    "detected_fraction": _pooled(panel["n_detected"], panel["n_done"]),
                    "false_positive": _pooled(panel["n_control_detected"], panel["n_control_done"]),
                    "boundary_log_mbh": float(panel["boundary"][middle]),
                    "boundary_is": _WHERE[panel["boundary_flag"][middle]],
                    "at_log_mstar": float(selection.log_mstar[middle]),
                }
            )
    return rows


def spread(length: int, most: int) -> np.ndarray:
    """Up to `most` indices spaced evenly along an axis, from end to end."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(int)


def _pooled(hits: np.ndarray, trials: np.ndarray) -> float | None:
    return float(hits.sum() / trials.sum()) if trials.any() else None
