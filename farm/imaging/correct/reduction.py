"""The `magnitudes` group of a `host-bias` store: writing it, and reading it back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from farm.imaging.correct.calibrator import GRID_STEP_MAG, Calibration
from farm.imaging.correct.planted import PlantedCalibration
from farm.imaging.correct.result import Correction
from farm.imaging.mocks.cube import IMAGES
from farm.imaging.mocks.settings import HostBiasSettings
from farm.imaging.mocks.targets import ImageTarget
from farm.imaging.scene import UNCONVERGED, has_flag
from farm.inference.posterior import QUANTILES
from farm.job import FAILED, PENDING, Results, described
from farm.magnitude_posterior import stored_posteriors

if TYPE_CHECKING:
    import xarray as xr

#: `mock_bias` is the median over the mocks whose truth is this close to the measured magnitude.
NEARBY_MAG = 0.5

_COORDINATES = {"name": ("1", "quasar"), "filter": ("1", "filter"), "z": ("1", "redshift")}
# Attributes of a `Correction`.
_FIELDS = {
    "measured": ("mag", "measured host magnitude"),
    "measured_err": ("mag", "its error"),
    "is_limit": ("1", "whether the measurement is a limit"),
    "limit": ("mag", "in category D, the magnitude that the host is fainter than"),
    "offset": ("mag", "measured minus corrected"),
    "category": ("1", "A confirmed, B not confirmed, C limit taken as a detection, D limit"),
    "doubt": ("1", "in category B, why the measurement is not confirmed"),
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
_OF_IMAGES = {
    "stars": ("1", "stars or models that made the PSF"),
    "psf_error": ("1", "calibrated on stars, or the fit's allowance"),
    "flags": ("1", "doubts about the image's own fit"),
    "found": ("1", "how often a host of the corrected magnitude, or at the limit, would be detected"),
}


def calibrations(
    settings: HostBiasSettings, results: Results, labels: Iterable[str]
) -> Iterator[Calibration]:
    """The mocks of each of those targets in turn."""
    cube, targets = results.dataset(), {target.label: target for target in settings.targets}
    images = results.dataset(IMAGES).load() if settings.image_targets else None
    for label in labels:
        if isinstance(target := targets[label], ImageTarget):
            assert images is not None
            yield PlantedCalibration.from_cubes(settings, target, cube, images)
        else:
            yield Calibration.from_cube(settings, target, cube)


def reduce_magnitudes(settings: HostBiasSettings, store: Results) -> xr.Dataset:
    """Correct each target's own measurement. One target's mocks are in memory at a time."""
    import xarray as xr

    cube = store.dataset()
    results, counts = [], []
    for mocks in calibrations(settings, store, cube["target"].values.tolist()):
        results.append(mocks.correct(*mocks.measured))
        counts.append(_counts(mocks, cube.sel(target=mocks.target.label)) | _of_image(mocks, results[-1]))

    grids = [result.posterior.grid if result.posterior else np.full(2, np.nan) for result in results]
    edges = np.array([grid[[0, -1]] for grid in grids])
    spanned = np.append(edges, [result.measured for result in results])
    steps = np.round(spanned[np.isfinite(spanned)] / GRID_STEP_MAG)
    mag = np.arange(steps.min(), steps.max() + 1) * GRID_STEP_MAG if steps.size else np.zeros(1)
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
    if settings.image_targets:
        variables |= {
            key: described("target", [row[key] for row in counts], *_OF_IMAGES[key]) for key in _OF_IMAGES
        }
        curves = (row["curve"] for row in counts)
        chances = [np.interp(mag, grid, chance, left=np.nan, right=np.nan) for grid, chance in curves]
        variables["p_detect"] = described(
            ("target", "mag"), chances, "1", "how often such a host is detected"
        )
    coordinates = {
        "target": described("target", [result.target for result in results], "1", "quasar and filter"),
        "mag": described("mag", mag, "mag", "true host magnitude"),
        "quantile": described("quantile", QUANTILES, "1", "posterior quantile"),
        **fields(_COORDINATES),
    }
    return xr.Dataset(variables, coordinates, {"method": settings.method, "truth": settings.truth})


def _counts(calibration: Calibration, cells: xr.Dataset) -> dict[str, Any]:
    nearby = np.abs(calibration.truth - calibration.measured.mag) <= NEARBY_MAG
    errors = (calibration.observed - calibration.truth)[nearby]
    status, flags = cells["status"].values, cells["flags"].values | cells["flags_truth"].values
    return {
        "mock_bias": float(np.median(errors)) if errors.size else np.nan,
        "pending": np.count_nonzero(status == PENDING),
        "failed": np.count_nonzero(status == FAILED),
        "unconverged": np.count_nonzero(has_flag(flags, UNCONVERGED)),
    }


def _of_image(mocks: Calibration, result: Correction) -> dict[str, Any]:
    """`_OF_IMAGES` and the `curve` of detections. They are empty for a target that has no image."""
    row: dict[str, Any] = {
        "stars": 0,
        "psf_error": "",
        "flags": "",
        "found": np.nan,
        "curve": ([0], [np.nan]),
    }
    if isinstance(mocks, PlantedCalibration):
        row |= {key: getattr(mocks.real, key) for key in ("stars", "psf_error", "flags")}
        if not mocks.shortage():
            row["curve"] = mocks.grid, mocks.p_detect
            mag = result.limit if result.category == "D" else result.corrected[1]
            row["found"] = float(np.interp(mag, *row["curve"]))
    return row


def read_corrections(magnitudes: xr.Dataset) -> list[Correction]:
    """The group's targets, in its order."""
    stored = [key for key in (*_COORDINATES, *_FIELDS) if key != "offset" and key in magnitudes.variables]
    columns = {key: magnitudes[key].values.tolist() for key in stored}
    results = []
    for row, posterior in enumerate(stored_posteriors(magnitudes)):
        values = {key: column[row] for key, column in columns.items()}
        results.append(Correction(**values, method=magnitudes.attrs["method"], posterior=posterior))
    return results


def summary_rows(magnitudes: xr.Dataset) -> list[dict[str, Any]]:
    """One row a target, with only what may be quoted, and only the columns that some target needs."""
    rows = []
    for place, result in enumerate(read_corrections(magnitudes)):
        row: dict[str, Any] = {"target": result.target, "measured": round(result.measured, 3)}
        if "stars" in magnitudes:
            row["measured_err"] = np.nan if result.is_limit else round(result.measured_err, 3)
        if result.category == "D":
            row["limit"] = round(result.limit, 2)
        elif result.category:
            row |= {"corrected": result.corrected, "offset": round(result.offset, 3)}
        elif np.isfinite(bias := float(magnitudes["mock_bias"][place])):
            row["mock_bias"] = round(bias, 3)
        row |= {"category": result.category or None, "galaxies": result.galaxies}
        row |= {key: count for key in ("failed", "unconverged") if (count := int(magnitudes[key][place]))}
        if "stars" in magnitudes and magnitudes["stars"][place]:
            image = {key: magnitudes[key].values.item(place) for key in _OF_IMAGES}
            row |= {key: value for key, value in image.items() if value != ""} | {
                "found": round(image["found"], 2)
            }
        if result.doubt:
            row["doubt"] = result.doubt
        if magnitudes.attrs.get("ism_dust") == "off":
            row["note"] = "ISM dust is off: the particles have no metal column densities"
        rows.append(row | ({"message": result.message} if result.message else {}))
    return rows
