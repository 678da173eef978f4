"""The objects to fit, each with the bands that the models can serve."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from farm.inputs.tables.bands import Measurement
from farm.sed.bands import REDSHIFT_RANGE, why_unusable


@dataclass(frozen=True, slots=True)
class Host:
    """An object. From a store it has `corrected` bands too, unless `message` says why not."""

    name: str
    z: float
    measured: Sequence[Measurement]
    corrected: Sequence[Measurement] = ()
    message: str = ""


def with_usable_bands(hosts: Iterable[Host]) -> tuple[list[Host], dict[str, list[str]]]:
    """The hosts less the bands that the models cannot serve, and for each note, the names it is about."""
    kept, skipped = [], defaultdict(list)
    low, high = REDSHIFT_RANGE
    outside = f"skipped, as outside the model grids, which need a redshift from {low:g} to {high:g}:"
    for host in hosts:
        if not low <= host.z <= high:
            skipped[outside].append(f"{host.name} (z = {host.z:g})")
            continue
        usable = []
        for band in host.measured:
            if reason := why_unusable(band.filter, host.z):
                skipped[f"skipped {band.filter}, {reason}, for"].append(host.name)
            else:
                usable.append(band)
        if usable:
            kept.append(replace(host, measured=usable))
        else:
            skipped["skipped, with no band left:"].append(host.name)
    return kept, skipped
