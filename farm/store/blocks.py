"""One block on disk: a chunk of each variable, then the mark that says that they are whole.

Chunks are coded here, as their Zarr metadata declares (bytes, zstd, crc32c), because Zarr's own
writer does not sync, and workers start sooner without it.
"""

import json
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from google_crc32c import value as crc32c
from numcodecs import zstd

from farm.errors import RunError
from farm.job import DONE, FAILED, PENDING, Arrays
from farm.store.files import MARKS, write_durably
from farm.store.layout import Layout

ZSTD_LEVEL = 1


class DamagedStore(RunError):
    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(f"{path} is {fault}; run `farm verify --repair` and `farm resume` on its store")
        self.path, self.fault = path, fault

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        return type(self), (self.path, self.fault)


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


def encode_chunk(values: np.ndarray) -> bytes:
    packed = zstd.compress(np.ascontiguousarray(values, values.dtype.newbyteorder("<")), ZSTD_LEVEL)
    return packed + crc32c(packed).to_bytes(4, "little")


@dataclass(frozen=True)
class Blocks:
    """The blocks of one cube in the store at `root`."""

    root: Path
    layout: Layout

    @property
    def marks_folder(self) -> Path:
        return self.root / MARKS / (self.layout.name or "_root")

    def chunk_path(self, block: int, variable: str) -> Path:
        place = self.layout.position(block) + (0,) * len(self.layout.variables[variable].extra)
        return self.root / self.layout.name / variable / ".".join(map(str, ("c", *place)))

    def require_chunks(self) -> None:
        """Zarr reads a deleted chunk as fill values, and scratch disks do purge old files."""
        for block, _ in self.marked():
            for variable in self.layout.variables:
                if not (path := self.chunk_path(block, variable)).exists():
                    raise DamagedStore(path, "missing")

    def marked(self) -> Iterator[tuple[int, bool]]:
        """Each written block, and whether all its cells are done. It needs only a listing."""
        with suppress(FileNotFoundError), os.scandir(self.marks_folder) as entries:
            for entry in entries:
                number, _, ending = entry.name.partition(".")
                if number.isdigit() and ending in ("done", "json"):
                    yield int(number), ending == "done"

    def mark(self, block: int) -> Mark | None:
        """None for a block that has not been written, whatever chunks of it exist."""
        whole, mixed = self._mark_paths(block)
        if whole.exists():
            return Mark(math.prod(self.layout.shape_of(block)))
        try:
            return Mark(**json.loads(mixed.read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            raise DamagedStore(mixed, "unreadable") from None

    def read(self, block: int, variables: Iterable[str]) -> Arrays:
        """These variables' values. An unmarked block reads as pending."""
        shape = self.layout.shape_of(block)
        if (mark := self.mark(block)) is None:
            return {name: self.layout.variables[name].pending(shape) for name in variables}
        values = {name: self.read_chunk(block, name)[tuple(map(slice, shape))] for name in variables}
        if "status" in values:  # the mark decides: a rewrite may have been killed just before it
            values["status"][values["status"] == FAILED] = PENDING
            values["status"].flat[list(mark.reasons)] = FAILED
        return values

    def read_chunk(self, block: int, name: str) -> np.ndarray:
        path, variable = self.chunk_path(block, name), self.layout.variables[name]
        try:
            stored = path.read_bytes()
        except FileNotFoundError:
            raise DamagedStore(path, "missing") from None
        packed = stored[:-4]
        if not packed or crc32c(packed) != int.from_bytes(stored[-4:], "little"):
            raise DamagedStore(path, "damaged or truncated")
        shape = self.layout.block_shape + tuple(map(len, variable.extra))
        return zstd.decompress(packed, np.empty(shape, np.dtype(variable.dtype).newbyteorder("<")))

    def write(self, block: int, values: Arrays, reasons: dict[int, str], staging: Path) -> None:
        """Make every variable durable, and only then the mark. `reasons` has each failed cell's offset."""
        shape = self.layout.shape_of(block)
        for name, variable in self.layout.variables.items():
            chunk = values[name]
            if shape != self.layout.block_shape:
                chunk = variable.pending(self.layout.block_shape)
                chunk[tuple(map(slice, shape))] = values[name]
            write_durably(self.chunk_path(block, name), encode_chunk(chunk), staging)
        mark = Mark(int(np.count_nonzero(values["status"] == DONE)))
        for offset, reason in sorted(reasons.items()):
            mark.failures.setdefault(reason, []).append(offset)
        whole, mixed = self._mark_paths(block)
        self.marks_folder.mkdir(parents=True, exist_ok=True)  # archives and git drop empty folders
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

    def _mark_paths(self, block: int) -> tuple[Path, Path]:
        return self.marks_folder / f"{block}.done", self.marks_folder / f"{block}.json"
