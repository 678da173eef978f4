"""Decides whether a job continues a store, and carries finished cells into a larger one."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from farm.job import FAILED, PENDING, Axis
from farm.seeds import coordinates
from farm.store.blocks import Blocks
from farm.store.manifest import Manifest, as_json, describe_variable


def conflicts(old: Manifest, new: Manifest) -> list[str]:
    """The reasons why cells of the old campaign would not be cells of the new one."""
    if old.settings["kind"] != new.settings["kind"]:
        return list(_differences("kind", old.settings["kind"], new.settings["kind"]))
    if found := list(_differences("", old.identity, _known(new.identity, old.identity, new.chosen))):
        return found
    if _outputs(old) != _outputs(new):
        return ["the job's axes or outputs are not those in the store"]
    for before, after in zip(old.layouts, new.layouts, strict=True):
        for old_axis, new_axis in zip(before.cube.axes, after.cube.axes, strict=True):
            found += _axis_conflicts(old_axis, new_axis)
    return list(dict.fromkeys(found))


def keeps_layout(old: Manifest, new: Manifest) -> bool:
    """False for new or renewed cells, and for blocks that a new `seconds_per_cell` shows to be too long."""
    return all(
        np.array_equal(coordinates(old_axis), coordinates(new_axis))
        and not (new_axis.renewable and (_sources(new_axis, old_axis) < 0).any())
        and np.prod(before.block_shape) <= 4 * np.prod(after.block_shape)
        for before, after in zip(old.layouts, new.layouts, strict=True)
        for old_axis, new_axis in zip(before.cube.axes, after.cube.axes, strict=True)
    )


def carry_over(old: Blocks, new: Blocks, staging: Path) -> None:
    """Copy done and failed cells to their places in the new cube, one new block at a time."""
    sources = [_sources(*pair) for pair in zip(new.layout.cube.axes, old.layout.cube.axes, strict=True)]
    for block in range(len(new.layout)):
        shape = new.layout.shape_of(block)
        wanted = [source[span] for source, span in zip(sources, new.layout.where(block), strict=True)]
        places = [index // step for index, step in zip(wanted, old.layout.block_shape, strict=True)]
        values = {name: variable.pending(shape) for name, variable in new.layout.variables.items()}
        reasons = np.empty(shape, object)
        for place in itertools.product(*(np.unique(along[along >= 0]) for along in places)):
            old_block = int(np.ravel_multi_index(place, old.layout.grid))
            if (mark := old.mark(old_block)) is None:
                continue
            inside = [along == here for along, here in zip(places, place, strict=True)]
            spans = old.layout.where(old_block)
            within = [at[pick] - span.start for at, pick, span in zip(wanted, inside, spans, strict=True)]
            take = np.ix_(*within)
            for name, chunk in old.read(old_block, values).items():
                values[name][np.ix_(*inside)] = chunk[take]
            old_reasons = np.empty(old.layout.shape_of(old_block), object)
            for reason, offsets in mark.failures.items():
                old_reasons.flat[offsets] = reason
            reasons[np.ix_(*inside)] = old_reasons[take]
        if (values["status"] != PENDING).any():
            failed = np.flatnonzero(values["status"] == FAILED).tolist()
            new.write(block, values, {offset: reasons.flat[offset] for offset in failed}, staging)


def _positions(axis: Axis, other: Axis) -> np.ndarray:
    """Where each value of `axis` lies on `other`, or -1."""
    values, known = coordinates(axis), coordinates(other)
    order = np.argsort(known)
    nearest = order[np.minimum(np.searchsorted(known, values, sorter=order), len(known) - 1)]
    return np.where(known[nearest] == values, nearest, -1)


def _sources(new: Axis, old: Axis) -> np.ndarray:
    """Where on the old axis each value's cells lie, or -1 if it is new or its details have changed."""
    positions = _positions(new, old)
    if new.renewable and new.details is not None and old.details is not None:
        pairs = zip(as_json(new.details), positions.tolist(), strict=True)
        positions[[details != old.details[position] for details, position in pairs]] = -1
    return positions


def _axis_conflicts(old: Axis, new: Axis) -> Iterator[str]:
    positions = _positions(old, new)
    if (lost := coordinates(old)[positions < 0]).size:
        more = f" and {lost.size - 3:,} more" if lost.size > 3 else ""
        shown = ", ".join(map(repr, lost[:3].tolist())) + more
        yield f"{old.name}: the store has {shown}, which the job lacks (a campaign can only grow)"
    elif old.details is not None and new.details is not None and not new.renewable:
        for label, details, position in zip(old.values, old.details, positions, strict=True):
            yield from _differences(f"{old.name} {label!r}", as_json(details), as_json(new.details[position]))


def _outputs(manifest: Manifest) -> list[Any]:
    return [
        (
            layout.name,
            [axis.name for axis in layout.cube.axes],
            [
                (each["name"], each["dtype"], [axis["values"] for axis in each["extra"]])
                for each in map(describe_variable, layout.cube.variables)
            ],
        )
        for layout in manifest.layouts
    ]


def _known(new: Any, old: Any, chosen: Any) -> Any:
    """`new` less the settings that came into being after the store did, while they keep their defaults."""
    if not (isinstance(new, dict) and isinstance(old, dict) and isinstance(chosen, dict)):
        return new
    kept = new.keys() & (old.keys() | chosen.keys())
    return {key: _known(new[key], old.get(key), chosen.get(key, {})) for key in new if key in kept}


def _differences(key: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            yield from _differences(f"{key}.{name}" if key else name, old.get(name), new.get(name))
    elif old != new:
        what = "the contents have changed: " if "sha256:" in f"{old}{new}" else ""
        yield f"{key}: {what}{old!r} in the store, {new!r} now"
