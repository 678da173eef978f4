"""One chunk's file, coded as its Zarr metadata declares: bytes, zstd, crc32c.

It is coded here because Zarr's own writer does not sync, and workers start sooner without it.
The stamp travels in a skippable frame (RFC 8878, section 3.1.2), which other readers pass over.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google_crc32c import value as crc32c
from numcodecs import zstd

from farm.errors import RunError
from farm.store.files import present

ZSTD_LEVEL = 1

_FRAME_START = struct.pack("<II", 0x184D2A50, 16)
_FRAME = struct.Struct("<8s8sQ")  # its start, the layout's stamp, and the block's done cells
_CRC_BYTES = 4


class DamagedStore(RunError):
    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(f"{path} is {fault}; run `farm verify --repair` and `farm resume` on its store")
        self.path, self.fault = path, fault

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        return type(self), (self.path, self.fault)


def encode_chunk(values: np.ndarray, stamp: str = "", done: int = 0) -> bytes:
    packed = zstd.compress(np.ascontiguousarray(values, values.dtype.newbyteorder("<")), ZSTD_LEVEL)
    if stamp:
        packed += _FRAME.pack(_FRAME_START, bytes.fromhex(stamp), done)
    return packed + crc32c(packed).to_bytes(_CRC_BYTES, "little")


def read_chunk(path: Path, shape: tuple[int, ...], dtype: str, stamp: str, done: int) -> np.ndarray:
    """The values of a sound chunk that has this stamp, and at least the `done` cells of its mark."""
    with _opened(path) as file:
        stored = file.read()
    packed = stored[:-_CRC_BYTES]
    if not packed or crc32c(packed) != int.from_bytes(stored[-_CRC_BYTES:], "little"):
        raise DamagedStore(path, "damaged or truncated")
    _check_frame(path, packed[-_FRAME.size :], stamp, done)
    values = np.empty(shape, np.dtype(dtype).newbyteorder("<"))
    return zstd.decompress(packed[: -_FRAME.size] if stamp else packed, values)


def check_stamp(path: Path, stamp: str, done: int) -> None:
    """Reads only the end of the file."""
    with _opened(path) as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _FRAME.size - _CRC_BYTES))
        _check_frame(path, file.read(_FRAME.size), stamp, done)


def _check_frame(path: Path, frame: bytes, stamp: str, done: int) -> None:
    found, cells = b"", done
    if len(frame) == _FRAME.size and frame.startswith(_FRAME_START):
        _, found, cells = _FRAME.unpack(frame)
    if found.hex() != stamp:
        raise DamagedStore(path, "from another layout")
    if cells < done:
        raise DamagedStore(path, "older than its mark")


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    if not (path.exists() or present(path)):
        raise DamagedStore(path, "missing")
    with path.open("rb") as file:
        yield file
