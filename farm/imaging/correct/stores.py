"""Corrected host magnitudes from a finished `host-bias` store."""

import math
from dataclasses import replace
from pathlib import Path

from farm.errors import InputError
from farm.imaging.correct.calibrator import Calibration
from farm.imaging.correct.reduction import calibrations, read_corrections
from farm.imaging.correct.result import Correction
from farm.imaging.mocks.settings import HostBiasSettings
from farm.inference.provenance import Provenance
from farm.inputs.tables.photometry import LIMIT_ERROR_MAG
from farm.magnitude_posterior import find_target
from farm.settings import validate
from farm.store import Store


def correct(
    store: Store | Path | str,
    target: str | None = None,
    mag: float | None = None,
    err: float | None = None,
    *,
    is_limit: bool = False,
    method: str | None = None,
    truth: str | None = None,
) -> Correction:
    """Correct the measurement `mag` ± `err` with the mocks of a `target`, such as `"J2236+0032 F356W"`.

    Args:
        store: A finished `host-bias` store, or its path.
        target: Whose mocks to use. A store with one target needs none.
        mag: An AB magnitude; by default the target's own measurement.
        err: Its error, mag.
        is_limit: The host is fainter than `mag`.
        method: "default" or "paper"; by default the store's.
        truth: "mag_truth" or "mag_input"; by default the store's.

    Raises:
        InputError: If the mocks cannot give a number.
    """
    if mag is not None and not math.isfinite(mag):
        raise InputError(f"mag = {mag}: give an AB magnitude")
    if err is not None and not 0 <= err <= 5:
        raise InputError(f"err = {err}: give an error from 0 to 5 mag")
    if mag is not None and err is None and not is_limit:
        raise InputError("give the measurement's error (--err, which may be 0), or call it a limit (--limit)")
    store = _opened(store)
    mocks = calibration(store, target, method=method, truth=truth)
    if mag is None:
        mag, is_limit = mocks.measured.mag, is_limit or mocks.measured.is_limit
        err = mocks.measured.error if err is None else err
    result = mocks.correct(float(mag), LIMIT_ERROR_MAG if err is None else float(err), is_limit)
    result.require_posterior()
    return replace(result, provenance=Provenance(mocks.settings, [store.as_input("store")]))


def calibration(
    store: Store | Path | str,
    target: str | None = None,
    *,
    method: str | None = None,
    truth: str | None = None,
) -> Calibration:
    """A target's mocks, read once. Their `correct(mag, err)` takes milliseconds.

    Args:
        store: A finished `host-bias` store, or its path.
        target: Whose mocks to use. A store with one target needs none.
        method: "default" or "paper"; by default the store's.
        truth: "mag_truth" or "mag_input"; by default the store's.
    """
    store = _opened(store)
    store.require_complete()
    changes = {key: value for key, value in (("method", method), ("truth", truth)) if value is not None}
    settings = validate(HostBiasSettings, store.settings | changes)
    labels = [known.label for known in settings.targets]
    return next(calibrations(settings, store, [labels[find_target(target, labels)]]))


def corrections(store: Store | Path | str) -> list[Correction]:
    """Every target's own correction, as the latest reduction of the `store` made it."""
    return read_corrections(_opened(store).reduction("magnitudes"))


def _opened(store: Store | Path | str) -> Store:
    store = Store.open(store)
    store.require_kind("host-bias")
    return store
