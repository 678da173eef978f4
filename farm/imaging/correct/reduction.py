"""The `magnitudes` group of a `host-bias` store: writing it, and reading it back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from farm.imaging.correct.calibrator import GRID_STEP_MAG, Calibration
from farm.imaging.correct.result import Correction
from farm.imaging.mocks.settings import HostBiasSettings
from farm.imaging.scene import UNCONVERGED, has_flag
from farm.inference.posterior import QUANTILES
from farm.job import FAILED, PENDING, described
from farm.magnitude_posterior import stored_posteriors

if TYPE_CHECKING:
    import xarray as xr

#: `mock_bias` is the median over the mocks whose truth is this close to the measured magnitude.
NEARBY_MAG = 0.5

_COORDINATES = {"name": ("1", "quasar"), "filter": ("1", "NIRCam filter"), "z": ("1", "redshift")}
# Attributes of a `Correction`.
_FIELDS = {
    "measured": ("mag", "measured host magnitude"),
    "measured_err": ("mag", "its error"),
    "is_limit": ("1", "whether the measurement is a limit"),
    "limit": ("mag", "in category D, the magnitude that the host is fainter than"),
    "offset": ("mag", "measured minus corrected"),
    "category": ("1", "A confirmed, B biased, C limit taken as a detection, D limit"),
    "scatter": ("mag", "scatter of the mocks that come out at the measured magnitude"),
    "galaxies": ("1", "mocks behind the correction"),
    "message": ("1", "why there is no number, and what to run"),
}
_COUNTS = {
    "mock_bias": ("mag", f"median observed minus true, within {NEARBY_MAG:g} mag of the measured"),
    "pending": ("1", "mocks that have not run"),
    "failed": ("1", "mocks that failed"),
    "unconverged": ("1", "mocks with a fit that did not converge"),
}


def reduce_magnitudes(settings: HostBiasSettings, cube: xr.Dataset) -> xr.Dataset:
    """Correct each target's own measurement. One target's mocks are in memory at a time."""
    import xarray as xr

    by_label = {target.label: target for target in settings.targets}
    results, counts = [], []
    for label in cube["target"].values.tolist():
        target = by_label[label]
        calibration = Calibration.from_cube(settings, target, cube)
        results.append(calibration.correct(target.host_mag, target.error, target.is_limit))
        counts.append(_counts(calibration, cube.sel(target=label)))

    grids = [result.posterior.grid if result.posterior else np.full(2, np.nan) for result in results]
    edges = np.array([grid[[0, -1]] for grid in grids])
    spanned = np.append(edges, [result.measured for result in results]) / GRID_STEP_MAG
    mag = np.arange(round(np.nanmin(spanned)), round(np.nanmax(spanned)) + 1) * GRID_STEP_MAG
    density = [r.posterior.density(mag) if r.posterior else np.full(len(mag), np.nan) for r in results]

    def fields(names: dict[str, tuple[str, str]]) -> dict[str, Any]:
        return {key: described("target", [getattr(r, key) for r in results], *names[key]) for key in names}

    corrected = [result.corrected for result in results]
    variables = {
        "posterior": described(("target", "mag"), density, "1/mag", "P(true magnitude | measurement)"),
        "corrected": described(("target", "quantile"), corrected, "mag", "corrected host magnitude"),
        "prior_bright": described("target", edges[:, 0], "mag", "bright end of the flat prior"),
        "prior_faint": described("target", edges[:, 1], "mag", "faint end of the flat prior"),
        **fields(_FIELDS),
        **{key: described("target", [row[key] for row in counts], *_COUNTS[key]) for key in _COUNTS},
    }
    coordinates = {
        "target": described("target", [result.target for result in results], "1", "quasar and filter"),
        "mag": described("mag", mag, "mag", "true host magnitude"),
        "quantile": described("quantile", QUANTILES, "1", "posterior quantile"),
        **fields(_COORDINATES),
    }
    return xr.Dataset(variables, coordinates, {"method": settings.method, "truth": settings.truth})


def _counts(calibration: Calibration, cells: xr.Dataset) -> dict[str, Any]:
    nearby = np.abs(calibration.truth - calibration.target.host_mag) <= NEARBY_MAG
    errors = (calibration.observed - calibration.truth)[nearby]
    status, flags = cells["status"].values, cells["flags"].values | cells["flags_truth"].values
    return {
        "mock_bias": float(np.median(errors)) if errors.size else np.nan,
        "pending": np.count_nonzero(status == PENDING),
        "failed": np.count_nonzero(status == FAILED),
        "unconverged": np.count_nonzero(has_flag(flags, UNCONVERGED)),
    }


def read_corrections(magnitudes: xr.Dataset) -> list[Correction]:
    """The group's targets, in its order."""
    columns = {key: magnitudes[key].values.tolist() for key in (*_COORDINATES, *_FIELDS) if key != "offset"}
    results = []
    for row, posterior in enumerate(stored_posteriors(magnitudes)):
        values = {key: column[row] for key, column in columns.items()}
        results.append(Correction(**values, method=magnitudes.attrs["method"], posterior=posterior))
    return results


def summary_rows(magnitudes: xr.Dataset) -> list[dict[str, Any]]:
    """One row a target, with only what may be quoted, and only the columns that some target needs."""
    rows = []
    for place, result in enumerate(read_corrections(magnitudes)):
        row: dict[str, Any] = {"target": result.target, "measured": result.measured}
        if result.category == "D":
            row["limit"] = round(result.limit, 2)
        elif result.category:
            row |= {"corrected": result.corrected, "offset": round(result.offset, 3)}
        elif np.isfinite(bias := float(magnitudes["mock_bias"][place])):
            row["mock_bias"] = round(bias, 3)
        row |= {"category": result.category or None, "galaxies": result.galaxies}
        row |= {key: count for key in ("failed", "unconverged") if (count := int(magnitudes[key][place]))}
        if magnitudes.attrs.get("ism_dust") == "off":
            row["note"] = "ISM dust is off: the particles have no metal column densities"
        rows.append(row | ({"message": result.message} if result.message else {}))
    return rows
