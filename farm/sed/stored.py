"""The measured and the corrected magnitudes of a host-bias store."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np

from farm.errors import InputError
from farm.inputs.tables.bands import Measurement
from farm.magnitude_posterior import MagnitudePosterior, stored_posteriors
from farm.sed.bands import why_unusable
from farm.sed.hosts import Host
from farm.sed.settings import SedSettings
from farm.store import Store

_STORED = ("name", "filter", "z", "measured", "measured_err", "is_limit", "limit", "category", "message")


@dataclass(frozen=True, slots=True)
class Corrected(Measurement):
    """A corrected magnitude, with its whole posterior."""

    posterior: MagnitudePosterior | None = None


def hosts_of_store(store: Store, settings: SedSettings) -> tuple[list[Host], list[str]]:
    """The objects of a host-bias store's `magnitudes` group, and notes on what it lacks.

    Targets that share a name are one object.
    """
    store.require_kind("host-bias")
    group = store.reduction("magnitudes")
    sed_err = {(each["name"], each["filter"]): each.get("sed_err") for each in store.settings["targets"]}
    by_name, notes = defaultdict(list), []
    for row, posterior in enumerate(stored_posteriors(group)):
        target = SimpleNamespace(**{key: group[key].values.item(row) for key in _STORED}, posterior=posterior)
        if math.isnan(target.measured):
            notes.append(f"skipped {target.name} {target.filter}, which was not measured. {target.message}")
        else:
            by_name[target.name].append(target)
    hosts = []
    for name, targets in by_name.items():
        if np.ptp([target.z for target in targets]) > 1e-6:
            raise InputError(f"{store.path}: the targets named {name} differ in z, so are not one object")
        measured = [_measured(target, sed_err.get((name, target.filter))) for target in targets]
        # A band that will be skipped needs no correction.
        usable = [target for target in targets if not why_unusable(target.filter, target.z)]
        message = "; ".join(f"{each.filter}: {each.message}" for each in usable if each.posterior is None)
        corrected = [] if message else [_corrected(target, settings) for target in usable]
        hosts.append(Host(name, targets[0].z, measured, corrected, message))
        if message:
            notes.append(f"{name} has no corrected mass. {message}")
    return hosts, notes


def _measured(target: SimpleNamespace, sed_err: float | None) -> Measurement:
    err = sed_err or target.measured_err
    return Measurement(target.filter, target.measured, err, err, bool(target.is_limit))


def _corrected(target: SimpleNamespace, settings: SedSettings) -> Corrected:
    low, middle, high = target.posterior.quantiles()
    # In category C the mocks show that what was published as a limit is a detection.
    band = Corrected(target.filter, middle, middle - low, high - middle, category=target.category)
    if target.category == "D":
        band = replace(band, value=target.limit, err_lo=math.nan, err_hi=math.nan, is_limit=True)
    return replace(band, posterior=target.posterior) if settings.corrected == "posterior" else band
