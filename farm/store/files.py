"""Names of a store's own files, writes that survive a crash, and looks that see through caches."""

import errno
import os
import time
import uuid
from contextlib import suppress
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

_LONGEST_CACHE_SECONDS = 120  # twice NFS's default


def present(path: Path) -> bool:
    """Whether `path` exists. Use it wherever another host may have made the file.

    Shared disks remember for up to a minute what a name stood for, or that it was missing, but list a
    folder afresh. So only a listing proves absence, and a listed name is waited for.
    """
    deadline = time.monotonic() + _LONGEST_CACHE_SECONDS
    while True:
        with suppress(OSError):
            os.link(path.parent, path)  # a folder cannot be linked, but Linux first forgets what it knew
        if os.path.lexists(path):
            return True
        if not _is_listed(path):
            return False
        if time.monotonic() > deadline:
            raise OSError(errno.ESTALE, "it is listed, but cannot be opened", str(path))
        time.sleep(0.1)


def _is_listed(path: Path) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        return present(path.parent) and path.name in os.listdir(path.parent)  # noqa: PTH208
    return False


def read_file(path: Path) -> bytes:
    """Raises `FileNotFoundError` only for a file that is truly absent."""
    present(path)
    return path.read_bytes()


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
