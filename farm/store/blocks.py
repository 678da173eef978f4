"""One block on disk: a chunk of each variable, then the mark that says that they are whole."""

import json
import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from farm.job import DONE, FAILED, PENDING, Arrays
from farm.store.chunks import DamagedStore, check_stamp, encode_chunk, read_chunk
from farm.store.files import MARKS, present, read_file, write_durably
from farm.store.layout import Layout

UNWRITTEN, UNFINISHED, HAS_FAILURES, WHOLE = range(4)
_SECONDS_BEFORE_SECOND_LOOK = 1.5


@dataclass(frozen=True)
class Mark:
    """A written block's count of done cells, and the C-order offsets of its failed ones by reason."""

    done: int
    failures: dict[str, list[int]] = field(default_factory=dict)

    @property
    def failed(self) -> int:
        return sum(map(len, self.failures.values()))

    @property
    def reasons(self) -> dict[int, str]:
        return {offset: reason for reason, offsets in self.failures.items() for offset in offsets}


@dataclass(frozen=True)
class Blocks:
    """The blocks of one cube in the store at `root`, as they were when first asked for."""

    root: Path
    layout: Layout

    @property
    def marks_folder(self) -> Path:
        return self.root / MARKS / ".".join(filter(None, [self.layout.name or "_root", self.layout.stamp]))

    def chunk_path(self, block: int, variable: str) -> Path:
        place = self.layout.position(block) + (0,) * len(self.layout.variables[variable].extra)
        return self.root / self.layout.name / variable / ".".join(map(str, ("c", *place)))

    @cached_property
    def states(self) -> np.ndarray:
        """UNWRITTEN, UNFINISHED or WHOLE for each block, from one listing of the marks."""
        self.layout.refuse_too_many_blocks()
        states = np.full(len(self.layout), UNWRITTEN, np.uint8)
        for name in _names(self.marks_folder):
            number, _, ending = name.partition(".")
            if number.isdigit() and ending in ("done", "json") and (block := int(number)) < len(states):
                states[block] = WHOLE if ending == "done" else max(UNFINISHED, states[block])
        return states

    def mark(self, block: int) -> Mark | None:
        """None for a block that has not been written, whatever chunks of it exist."""
        if self.states[block] == WHOLE:
            return self._whole_mark(block)
        return self.read_mark(block) if self.states[block] else None

    def read_mark(self, block: int) -> Mark | None:
        """One mark, for a worker, to whom a listing of all would be too dear."""
        whole, mixed = self._mark_paths(block)
        try:
            return self._whole_mark(block) if whole.exists() else Mark(**json.loads(read_file(mixed)))
        except FileNotFoundError:
            return self._whole_mark(block) if self.is_whole(block) else None
        except (ValueError, TypeError):
            raise DamagedStore(mixed, "unreadable") from None

    def is_whole(self, block: int) -> bool:
        return present(self._mark_paths(block)[0])

    def read(self, block: int, variables: Iterable[str]) -> Arrays:
        """These variables' values. An unmarked block reads as pending."""
        return self.read_marked(block, self.mark(block), list(variables))

    def read_marked(self, block: int, mark: Mark | None, variables: list[str]) -> Arrays:
        shape = self.layout.shape_of(block)
        if mark is None:
            return {name: self.layout.variables[name].pending(shape) for name in variables}
        values = dict.fromkeys(variables, np.empty(0))
        # `status` is read first and written last, so a rewrite cannot make it claim more than we read.
        for name in sorted(variables, key=lambda name: name != "status"):
            try:
                chunk = self._chunk(block, name, mark.done)
            except DamagedStore as damage:
                _prepare_second_look([damage])
                chunk = self._chunk(block, name, mark.done)
            values[name] = chunk[tuple(map(slice, shape))]
        if "status" in values:  # the mark decides: a rewrite may have been killed just before it
            values["status"][values["status"] == FAILED] = PENDING
            values["status"].flat[list(mark.reasons)] = FAILED
        return values

    def damage(self, thorough: bool) -> list[tuple[int, DamagedStore]]:
        """Each file that is missing or stale at two looks. Only `thorough` reads whole chunks."""
        if not (suspects := [damage for _, damage in self._damage(thorough)]):
            return []
        _prepare_second_look(suspects)
        return list(self._damage(thorough))

    def write(self, block: int, values: Arrays, reasons: dict[int, str], staging: Path) -> None:
        """Make every variable durable, and only then the mark. `reasons` has each failed cell's offset."""
        shape = self.layout.shape_of(block)
        mark = Mark(int(np.count_nonzero(values["status"] == DONE)))
        for name, variable in self.layout.variables.items():
            chunk = values[name]
            if shape != self.layout.block_shape:
                chunk = variable.pending(self.layout.block_shape)
                chunk[tuple(map(slice, shape))] = values[name]
            write_durably(
                self.chunk_path(block, name), encode_chunk(chunk, self.layout.stamp, mark.done), staging
            )
        for offset, reason in sorted(reasons.items()):
            mark.failures.setdefault(reason, []).append(offset)
        whole, mixed = self._mark_paths(block)
        if mark.done == math.prod(shape):
            write_durably(whole, b"", staging)
            mixed.unlink(missing_ok=True)
        else:
            write_durably(mixed, json.dumps(asdict(mark)).encode(), staging)

    def erase(self, block: int) -> None:
        """Make the block pending, in the reverse order of writing."""
        chunks = [self.chunk_path(block, name) for name in reversed(self.layout.variables)]
        for path in (*self._mark_paths(block), *chunks):
            path.unlink(missing_ok=True)

    def _damage(self, thorough: bool) -> Iterator[tuple[int, DamagedStore]]:
        done = {}
        for block in np.flatnonzero(self.states).tolist():
            try:
                done[block] = mark.done if (mark := self.mark(block)) else 0
            except DamagedStore as damage:
                yield block, damage
        for name in self.layout.variables:
            listed = self._chunks_present(name)
            for block in sorted(done.keys() | listed):
                try:
                    if block not in listed:
                        raise DamagedStore(self.chunk_path(block, name), "missing")
                    if thorough:
                        self._chunk(block, name, done.get(block, 0))
                    else:
                        check_stamp(self.chunk_path(block, name), self.layout.stamp, done.get(block, 0))
                except DamagedStore as damage:
                    yield block, damage

    def _chunks_present(self, variable: str) -> set[int]:
        """The blocks that have a chunk. No reader looks at chunks outside the grid."""
        grid, found = self.layout.grid, set()
        for name in _names(self.root / self.layout.name / variable):
            with suppress(ValueError):
                place = [int(along) for along in name.split(".")[1 : 1 + len(grid)]]
                block = int(np.ravel_multi_index(place, grid))
                if self.chunk_path(block, variable).name == name:
                    found.add(block)
        return found

    def _chunk(self, block: int, name: str, done: int) -> np.ndarray:
        variable = self.layout.variables[name]
        shape = self.layout.block_shape + tuple(map(len, variable.extra))
        return read_chunk(self.chunk_path(block, name), shape, variable.dtype, self.layout.stamp, done)

    def _whole_mark(self, block: int) -> Mark:
        return Mark(math.prod(self.layout.shape_of(block)))

    def _mark_paths(self, block: int) -> tuple[Path, Path]:
        return self.marks_folder / f"{block}.done", self.marks_folder / f"{block}.json"


def _prepare_second_look(suspects: list[DamagedStore]) -> None:
    """A shared disk may give the old size or contents of a file that another host has replaced."""
    time.sleep(_SECONDS_BEFORE_SECOND_LOOK)
    for damage in suspects:
        if damage.fault != "missing":  # which a listing has shown
            present(damage.path)


def _names(folder: Path) -> Iterator[str]:
    if present(folder):
        with os.scandir(folder) as entries:
            yield from (entry.name for entry in entries)
