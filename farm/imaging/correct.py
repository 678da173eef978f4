"""Corrected host magnitudes from a finished `host-bias` store."""

import difflib
import math
from collections.abc import Sequence
from pathlib import Path

from farm.errors import InputError
from farm.imaging.campaign_settings import HostBiasSettings, Target
from farm.imaging.correction import Calibration
from farm.imaging.magnitudes import read_corrections
from farm.imaging.posterior import Correction
from farm.inputs.tables.photometry import LIMIT_ERROR_MAG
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

    Without `mag` it is the target's own measurement, and a store with one target needs no `target`.
    `method` and `truth` default to the store's. Raises `InputError` if the mocks cannot give a number.
    """
    if mag is not None and not math.isfinite(mag):
        raise InputError(f"mag = {mag}: give an AB magnitude")
    if err is not None and not 0 <= err <= 5:
        raise InputError(f"err = {err}: give an error from 0 to 5 mag")
    if mag is not None and err is None and not is_limit:
        raise InputError("give the measurement's error (--err, which may be 0), or call it a limit (--limit)")
    mocks = calibration(store, target, method=method, truth=truth)
    if mag is None:
        mag, is_limit = mocks.target.host_mag, is_limit or mocks.target.is_limit
        err = mocks.target.error if err is None else err
    result = mocks.correct(float(mag), LIMIT_ERROR_MAG if err is None else float(err), is_limit)
    result.require_posterior()
    return result


def calibration(
    store: Store | Path | str,
    target: str | None = None,
    *,
    method: str | None = None,
    truth: str | None = None,
) -> Calibration:
    """A target's mocks, read once. Their `correct(mag, err)` takes about a millisecond."""
    store = _opened(store)
    store.require_complete()
    changes = {key: value for key, value in (("method", method), ("truth", truth)) if value is not None}
    settings = validate(HostBiasSettings, store.settings | changes)
    chosen: Target = settings.targets[_find(target, [known.label for known in settings.targets])]
    return Calibration.from_cube(settings, chosen, store.dataset())


def corrections(store: Store | Path | str) -> list[Correction]:
    """Every target's own correction, as the store's latest reduction made it."""
    return read_corrections(_opened(store).reduction("magnitudes"))


def stored_correction(store: Store | Path | str, target: str) -> Correction:
    """One of `corrections`."""
    results = corrections(store)
    return results[_find(target, [result.target for result in results])]


def _opened(store: Store | Path | str) -> Store:
    store = Store.open(store)
    store.require_kind("host-bias")
    return store


def _find(label: str | None, labels: Sequence[str]) -> int:
    """The place of a target, whose name may be typed in any case or pasted with a paper's minus sign."""
    if label in labels:
        return labels.index(label)

    def plain(text: str) -> str:
        return " ".join(text.casefold().replace("−", "-").replace("–", "-").split())

    found = [i for i, known in enumerate(labels) if label is None or plain(known) == plain(label)]
    if len(found) == 1:
        return found[0]
    nearest = difflib.get_close_matches(label or "", labels, n=8, cutoff=0) if label else labels[:8]
    listed = ", ".join(f'"{known}"' for known in nearest) + (", …" if len(labels) > 8 else "")
    problem = "the store has several targets" if label is None else f"the store has no target {label!r}"
    raise InputError(f'{problem}; name one as "NAME FILTER": {listed}')
