"""Finds damaged, deleted and stale files, and makes their blocks pending."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from farm.store.files import PREPARED, read_file
from farm.store.reader import Store
from farm.store.writer import writing


@dataclass(frozen=True)
class Verdict:
    """What `verify` found.

    Attributes:
        blocks_checked: Written blocks, in all cubes.
        problems: The `file` and `fault` of each, and for a block's files its `cube` and `block`.
        repaired: Whether bad files were discarded.
    """

    blocks_checked: int
    problems: list[dict[str, str | int | None]]
    repaired: bool = False

    @property
    def ok(self) -> bool:
        return not self.problems


def verify(store: str | Path, repair: bool = False) -> Verdict:
    """Check every file's checksum.

    Args:
        store: The campaign's folder.
        repair: Discard what is bad, so that `resume` restores it.
    """
    if not repair:
        return _inspect(Store.open(store))
    with writing(store) as writer:
        opened = writer.store
        verdict = _inspect(opened)
        for problem in verdict.problems:
            if isinstance(block := problem["block"], int):
                opened.blocks(str(problem["cube"])).erase(block)
        # `resume` makes the prepared arrays again, since that takes the job's code.
        if any(each["block"] is None and each["file"] != PREPARED.as_posix() for each in verdict.problems):
            writer.restore_metadata()
    return Verdict(verdict.blocks_checked, verdict.problems, repaired=not verdict.ok)


def _inspect(store: Store) -> Verdict:
    files = store.damaged_files() + ([] if _root_is_sound(store) else ["zarr.json"])
    faults = dict.fromkeys(files, "missing or damaged")
    faults |= dict.fromkeys(store.stale_reductions(), "left from an earlier reduction")
    problems: list[dict[str, str | int | None]] = [
        {"file": name, "fault": fault, "cube": None, "block": None} for name, fault in faults.items()
    ]
    checked = 0
    for layout in store.manifest.layouts:
        blocks = store.blocks(layout.name)
        checked += int(np.count_nonzero(blocks.states))
        for block, damage in blocks.damage(thorough=True):
            name = damage.path.relative_to(store.path).as_posix()
            problems.append({"file": name, "fault": damage.fault, "cube": layout.name, "block": block})
    return Verdict(checked, problems)


def _root_is_sound(store: Store) -> bool:
    """The root holds a copy of each array's metadata, and that copy is what xarray reads."""
    nodes = [name for name in store.manifest.checksums if name.endswith("/zarr.json")]
    try:
        copies = json.loads(read_file(store.path / "zarr.json"))["consolidated_metadata"]["metadata"]
        for name in set(nodes) - set(store.damaged_files()):
            original = json.loads((store.path / name).read_bytes())
            copy = copies[name.removesuffix("/zarr.json")]
            if any(copy[key] != value for key, value in original.items() if key != "consolidated_metadata"):
                return False
    except (OSError, ValueError, KeyError, TypeError):
        return False
    return True
