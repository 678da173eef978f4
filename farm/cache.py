"""Arrays kept on disk between runs, where making them needs a slow import or a large file."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4
from zipfile import BadZipFile

import numpy as np

from farm import __version__


def cached(name: str, key: object, compute: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """What `compute` gives, from `~/.cache/agn-farm` if it has run for this `key` and this version before.

    The folder may be deleted at any time, and need not be writable.
    """
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "agn-farm"  # noqa: PTH111
    path = folder / f"{name}-{hashlib.sha256(repr((__version__, key)).encode()).hexdigest()[:16]}.npz"
    with suppress(OSError, ValueError, EOFError, BadZipFile), path.open("rb") as file, np.load(file) as kept:
        return dict(kept)
    arrays = compute()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(draft := folder / f".{uuid4().hex}.npz", **arrays)  # type: ignore[arg-type]
        draft.replace(path)
    return arrays


def stamp(*paths: str | Path) -> list[tuple[str, int, int]]:
    """A key that changes when any of these files does."""
    return [(str(path), (found := Path(path).stat()).st_size, found.st_mtime_ns) for path in paths]
