"""Changes a store's structure, under the driver's lock.

Creation, growth and reduction all build their files aside and commit them with one rename, to
`READY`. Moving them into place can then be repeated, so the next writer completes it after a crash.
"""

from __future__ import annotations

import json
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from farm.errors import InputError
from farm.job import Arrays
from farm.store import growth
from farm.store.blocks import Blocks
from farm.store.files import (
    BOOKKEEPING,
    CANCEL,
    MANIFEST,
    PREPARED,
    READY,
    RUNS,
    STAGING,
    file_checksums,
    sync,
    write_durably,
)
from farm.store.lock import DriverLock
from farm.store.manifest import Manifest
from farm.store.reader import Store

if TYPE_CHECKING:
    import xarray as xr


def existing_store(root: Path, manifest: Manifest) -> Store | None:
    """The store at `root` if this campaign continues it, or None if the place is free. Writes nothing."""
    if (root / MANIFEST).exists():
        store = Store(root, Manifest.read(root)) if (root / READY).exists() else Store.open(root)
        if found := growth.conflicts(store.manifest, manifest):
            listed = "".join(f"\n  {conflict}" for conflict in found[:10])
            raise InputError(
                f"{root} holds a different campaign; undo the change or choose another --out:{listed}"
            )
        return store
    if not root.exists() or (root / READY).exists():
        return None
    if not root.is_dir() or any(path.name != BOOKKEEPING.name for path in root.iterdir()):
        raise InputError(f"{root} exists and is not a farm store; choose another --out")
    return None


def settled_store(path: str | Path) -> Store:
    """Open a store, first completing any change that a killed driver had committed."""
    if (Path(path).expanduser() / READY).exists():
        with writing(path) as writer:
            return writer.store
    return Store.open(path)


@contextmanager
def writing(path: str | Path, create: bool = False) -> Iterator[Writer]:
    """Become the store's only driver. Why the work stopped, if it does, stays for `farm status`."""
    root = Path(path).expanduser().resolve()
    if create:
        (root / BOOKKEEPING).mkdir(parents=True, exist_ok=True)
    elif not (root / READY).exists():
        Store.open(root)
    lock, message = DriverLock(root), None
    try:
        yield Writer(root, lock)
    except BaseException as error:
        message = str(error) or f"interrupted ({type(error).__name__})"
        raise
    finally:
        shutil.rmtree(root / STAGING, ignore_errors=True)
        lock.release(message)


class Writer:
    def __init__(self, root: Path, lock: DriverLock) -> None:
        self.root, self.lock = root, lock
        (root / CANCEL).unlink(missing_ok=True)
        self.staging = root / STAGING / uuid.uuid4().hex
        self.staging.mkdir(parents=True)
        for earlier in (root / STAGING).iterdir():
            if earlier != self.staging:
                # A rename shuts out an earlier driver's workers at once; deletion alone could race them.
                shutil.rmtree(earlier.rename(self.staging / earlier.name), ignore_errors=True)
        self._install()

    @property
    def store(self) -> Store:
        return Store.open(self.root)

    def adopt(self, manifest: Manifest, prepare: Callable[[], Arrays]) -> None:
        """Make this the store of that campaign: create it, grow it, or take over moved paths."""
        old = existing_store(self.root, manifest)
        if old and growth.keeps_layout(old.manifest, manifest):
            kept = replace(old.manifest, settings=manifest.settings, import_folder=manifest.import_folder)
            if old.damaged_files(PREPARED.as_posix()):
                draft = self._draft(prepare())
                self._commit(draft, replace(kept, checksums=kept.checksums | file_checksums(draft)))
            elif kept != old.manifest:
                self._commit(self._draft(), kept)
            return
        from farm.store.metadata import write_skeleton

        draft = self._draft(prepare())
        write_skeleton(draft, manifest)
        manifest = replace(manifest, checksums=file_checksums(draft))
        if old:
            # The release that made a store goes on saying what its job file means.
            manifest = replace(manifest, versions=old.manifest.versions)
            for layout in manifest.layouts:
                growth.carry_over(old.blocks(layout.name), Blocks(draft, layout), self.staging)
        self._commit(draft, manifest)

    def replace_reductions(
        self, reductions: Mapping[str, xr.Dataset], thresholds: dict[str, Any] | None, partial: bool = False
    ) -> None:
        from farm.store.metadata import write_reduction

        old, draft = self.store.manifest, self._draft()
        taken = {BOOKKEEPING.name, *(name.split("/")[0] for name in old.checksums)} - set(old.reductions)
        for name, dataset in reductions.items():
            if name in taken or not name.isidentifier():
                raise InputError(
                    f"a reduction cannot be named {name!r}: use an identifier that the cube does not"
                )
            attrs = {"reduced_with": json.dumps(thresholds), "partial": int(partial)}
            write_reduction(draft / name, dataset, attrs)
        kept = {name: crc for name, crc in old.checksums.items() if name.split("/")[0] in taken}
        new = replace(old, reductions=list(reductions), reduced_with=thresholds, reduced_partial=partial)
        self._commit(draft, replace(new, checksums=kept | file_checksums(draft)))

    def restore_metadata(self) -> None:
        """Write metadata and coordinates afresh from the manifest, and drop the reductions."""
        from farm.store.metadata import write_skeleton

        manifest, draft = self.store.manifest, self._draft()
        write_skeleton(draft, manifest)
        fresh = file_checksums(draft)
        for name in fresh:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            write_durably(self.root / name, (draft / name).read_bytes(), self.staging)
        fresh[PREPARED.as_posix()] = manifest.checksums[PREPARED.as_posix()]
        self._commit(self._draft(), replace(manifest, checksums=fresh, reductions=[], reduced_with=None))

    def record_run(self, provenance: dict[str, Any]) -> None:
        runs = [*self.store.runs, provenance]
        write_durably(self.root / RUNS, json.dumps(runs, indent=1).encode(), self.staging)

    def _draft(self, prepared: Arrays | None = None) -> Path:
        draft = self.staging / uuid.uuid4().hex
        (draft / BOOKKEEPING).mkdir(parents=True)
        if prepared is not None:
            np.savez(draft / PREPARED, allow_pickle=False, **prepared)
        return draft

    def _commit(self, draft: Path, manifest: Manifest) -> None:
        (draft / MANIFEST).write_bytes(manifest.to_bytes())
        (draft / "zarr.json").unlink(missing_ok=True)
        for path in (*draft.rglob("*"), draft):
            sync(path)
        draft.rename(self.root / READY)
        sync(self.root / BOOKKEEPING)
        self._install()

    def _install(self) -> None:
        ready = self.root / READY
        if not ready.exists():
            return
        from farm.store.metadata import consolidate

        if (ready / MANIFEST).exists():
            if (self.root / MANIFEST).exists():
                for name in set(Manifest.read(self.root).reductions) - set(Manifest.read(ready).reductions):
                    shutil.rmtree(self.root / name, ignore_errors=True)
            entries = [
                path.relative_to(ready) for path in (*ready.iterdir(), *(ready / BOOKKEEPING).iterdir())
            ]
            for entry in [*(set(entries) - {BOOKKEEPING, MANIFEST}), MANIFEST]:
                if (self.root / entry).is_dir():
                    (self.root / entry).rename(self.staging / uuid.uuid4().hex)
                (ready / entry).replace(self.root / entry)
        consolidate(self.root, Manifest.read(self.root), self.staging)
        sync(self.root)
        sync(self.root / BOOKKEEPING)
        shutil.rmtree(ready)
