"""Names of a store's own files, and writes that survive a crash."""

import errno
import os
import uuid
from pathlib import Path

from google_crc32c import value as crc32c

BOOKKEEPING = Path("_farm")
MANIFEST = BOOKKEEPING / "manifest.json"
PREPARED = BOOKKEEPING / "prepared.npz"
MARKS = BOOKKEEPING / "marks"
LOCK = BOOKKEEPING / "lock"
RUNS = BOOKKEEPING / "runs.json"
LOGS = BOOKKEEPING / "logs"
CANCEL = BOOKKEEPING / "cancel"
STAGING = BOOKKEEPING / "staging"
READY = BOOKKEEPING / "ready"

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_durably(path: Path, contents: bytes, staging: Path) -> None:
    """Replace `path` in one step, and return only when that is on the disk.

    The file is made in the driver's `staging` folder. Each new driver removes earlier drivers'
    folders, so a worker that outlived its driver fails here instead of touching the store.
    """
    draft = staging / uuid.uuid4().hex
    with draft.open("wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def file_checksums(root: Path) -> dict[str, int]:
    """The CRC32C of each file below `root`, but for the root's own metadata, which consolidation rewrites."""
    files = sorted(path for path in root.rglob("*") if path.is_file() and path != root / "zarr.json")
    return {path.relative_to(root).as_posix(): crc32c(path.read_bytes()) for path in files}
