"""A `line-census` store as a parent sample, with each galaxy's own completeness as its selection."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from farm.errors import InputError
from farm.relation import agn
from farm.relation.line_selection import GREATEST_MASS, OPEN_ENDS, LineSelection

if TYPE_CHECKING:
    import xarray as xr

    from farm.spectra.completeness import Completeness
    from farm.store import Store

#: Galaxies whose limiting luminosities agree to this, in dex, share their mean completeness.
_CLASS_WIDTH, _MOST_CLASSES = 0.15, 12
_VIRIAL_MASSES = np.append(np.arange(3, 12.01, 0.05), GREATEST_MASS)
_STEP = 0.02
_EDDINGTON_MASSES = np.arange(1, 13, _STEP)
#: A completeness under this is the noise of the false-positive rate.
_NEGLIGIBLE = 0.01
#: False positives lie about the limiting luminosity by this σ, and at this mean and σ of log FWHM.
_FALSE_LUMINOSITY_WIDTH, _FALSE_LOG_FWHM = 0.25, (3.25, 0.25)


@dataclass(frozen=True, eq=False)
class Census:
    """What a fit takes from a census.

    Attributes:
        table: The columns of the usable galaxies, for the table reader.
        columns: Those of `Sample` that come from the completeness, for the same rows.
        selection: Its first class is the whole survey's mean.
        unusable: The names of the other galaxies.
    """

    table: dict[str, np.ndarray]
    columns: dict[str, np.ndarray]
    selection: LineSelection
    unusable: list[str]


def read_census(store: Store) -> Census:
    """From the groups `catalogue` and `completeness` of a store."""
    from farm.spectra.completeness import Completeness

    return census_of(
        store.reduction("catalogue"), Completeness(store.reduction("completeness")).like_detections(), store
    )


def census_of(catalogue: xr.Dataset, completeness: Completeness, store: Store | None = None) -> Census:
    """From the catalogue and the completeness themselves."""
    measured = completeness.dataset.p_detect.notnull().all(["log_luminosity", "fwhm_kms"])
    usable = measured.reindex(spectrum=catalogue.spectrum, fill_value=False).values
    usable = usable & (catalogue["usable"].values.astype(bool) if "usable" in catalogue else True)
    if not usable.any():
        raise InputError("the census has no galaxy with a measured completeness; finish its run")
    names = catalogue.spectrum.values[usable]
    table = {"name": names} | {
        str(name): column.values[usable]
        for name, column in catalogue.items()
        if column.dims == ("spectrum",) and not _is_derived(str(name))
    }

    grids = completeness.dataset.sel(spectrum=names)
    depth_class = _depth_classes(grids)
    members = [np.ones(len(names), bool), *(depth_class == each for each in range(1, depth_class.max() + 1))]
    rates = grids.false_positive.values.astype(float)
    false_density, windows = np.zeros(len(names)), []
    log_luminosity = agn.log_luminosity(_EDDINGTON_MASSES)
    fwhm_kms = 10 ** agn.log_fwhm(_VIRIAL_MASSES[:, None], log_luminosity)
    for rows in members:
        rate, chosen = rates[rows].mean(), names[rows].tolist()
        p_detect = completeness.p_detect(log_luminosity, fwhm_kms, chosen)
        windows.append(_windows((p_detect - rate) / max(1 - rate, 1e-6)))
        found = rows & table["detected"].astype(bool)
        line = table["log_luminosity"][found], table["fwhm_kms"][found]
        false_density[found] = _false_density(completeness, chosen, *line)

    omega, faint, narrow, blur = np.array(windows).swapaxes(0, 1)
    if not omega.any():
        raise InputError("the census finds none of its planted lines, so it says nothing of any black hole")
    first = max(int(omega.any(axis=0).argmax()) - 1, 0)
    selection = LineSelection(
        label="the census's own completeness",
        log_mbh=_VIRIAL_MASSES[first:],
        omega=omega[:, first:],
        faint=faint[:, first:],
        narrow=narrow[:, first:],
        blur=blur[:, first:],
        ceiling=10.5,
        source=store.as_input("selection") if store else None,
    )
    trials = np.broadcast_to(grids.n_control.values, rates.shape)
    columns = {
        "depth_class": depth_class,
        "false_positive": _shrunk(rates, trials),
        "false_density": false_density,
    }
    return Census(table, columns, selection, catalogue.spectrum.values[~usable].tolist())


def _is_derived(name: str) -> bool:
    """The census's masses are those of its lines, and its limits are in its completeness."""
    return name.startswith(("log_mbh", "name")) or (name.startswith(("log_lum", "fwhm")) and "limit" in name)


def _depth_classes(grids: xr.Dataset) -> np.ndarray:
    """From 1 up, by the span of log L over which each galaxy's lines are found."""
    span = grids.p_detect.integrate("log_luminosity").transpose("spectrum", "fwhm_kms").values
    typical = span.mean(axis=0)
    depth = span[:, typical >= typical.max() / 2].mean(axis=1)
    # A few very deep or shallow spectra need no classes of their own.
    depth = np.clip(depth, *np.quantile(depth, [0.005, 0.995]))
    width = max(_CLASS_WIDTH, np.ptp(depth) / _MOST_CLASSES * 1.001)
    return 1 + np.unique((depth - depth.min()) // width, return_inverse=True)[1]


def _windows(omega: np.ndarray) -> np.ndarray:
    """Ω over (virial mass, Eddington mass) as the tables of a `LineSelection`.

    Each edge is placed so that the area under Ω is kept, and blurred so that its variance is.
    """
    windows = np.zeros((4, len(omega)))
    for place, profile in enumerate(omega):
        high = np.flatnonzero(profile >= 0.9 * profile.max())
        if profile.max() < _NEGLIGIBLE:
            continue
        margin = min(round(0.3 / _STEP), (high[-1] - high[0]) // 2)
        first, last = high[0] + margin, high[-1] - margin
        level = profile[first : last + 1].mean()
        below, faint_blur = _edge(profile[:first][::-1] / level)
        above, narrow_blur = _edge(profile[last + 1 :] / level)
        faint = _EDDINGTON_MASSES[first] - _STEP / 2 - below
        narrow, blur = _EDDINGTON_MASSES[last] + _STEP / 2 + above, (faint_blur + narrow_blur) / 2
        if high[-1] == len(profile) - 1:
            narrow, blur = OPEN_ENDS[1], faint_blur
        windows[:, place] = level, faint, narrow, blur
    # Where nothing is found the window is that of its neighbour, so that it can be interpolated.
    found = np.flatnonzero(windows[0])
    if len(found):
        windows[1:] = [np.interp(np.arange(len(omega)), found, row[found]) for row in windows[1:]]
    return windows


def _edge(falling: np.ndarray) -> tuple[float, float]:
    """The mean and variance of the distance at which a profile falls from 1 to 0."""
    falling = np.where(np.minimum.accumulate(falling) > 0, falling, 0)
    distance = _STEP * (np.arange(len(falling)) + 0.5)
    mean = _STEP * falling.sum()
    return mean, max(2 * _STEP * falling @ distance - mean**2, 0.0)


def _false_density(
    completeness: Completeness, names: list[str], log_luminosity: np.ndarray, fwhm_kms: np.ndarray
) -> np.ndarray:
    """Per dex² of Eddington and virial mass. Noise passes for a line only near the limit of detection."""
    grid = np.arange(38, 46, 0.05)
    p_detect = completeness.p_detect(grid, np.clip(np.nan_to_num(fwhm_kms), 1200, 10_000)[:, None], names)
    limit = grid[np.argmax(p_detect >= p_detect.max(axis=1, keepdims=True) / 2, axis=1)]
    centre, width = _FALSE_LOG_FWHM
    squares = ((log_luminosity - limit) / _FALSE_LUMINOSITY_WIDTH) ** 2 + (
        (np.log10(fwhm_kms) - centre) / width
    ) ** 2
    density = np.exp(-squares / 2) / (math.tau * _FALSE_LUMINOSITY_WIDTH * width)
    return density * agn.LUMINOSITY_SLOPE / agn.VIRIAL_WIDTH_SLOPE


def _shrunk(rates: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Each galaxy's few controls, joined with a gamma prior about the survey's rate."""
    hits = rates * trials
    pooled = (hits.sum() + 0.5) / (trials.sum() + 1)
    return (hits + 0.5) / (trials + 0.5 / pooled)
