"""Changes a store's structure, under the driver's lock.

Creation, growth and reduction all build their files aside and commit them with one rename, to
`READY`. Moving them into place can then be repeated, so the next writer completes it after a crash.
"""

from __future__ import annotations

import json
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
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
    present,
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
    if present(root / MANIFEST):
        store = Store(root, Manifest.read(root)) if present(root / READY) else Store.open(root)
        if found := growth.conflicts(store.manifest, manifest):
            listed = "".join(f"\n  {conflict}" for conflict in found[:10])
            raise InputError(
                f"{root} holds a different campaign; undo the change or choose another --out:{listed}"
            )
        return store
    if not present(root) or present(root / READY):
        return None
    if not root.is_dir() or any(path.name != BOOKKEEPING.name for path in root.iterdir()):
        raise InputError(f"{root} exists and is not a farm store; choose another --out")
    return None


def settled_store(path: str | Path) -> Store:
    """Open a store, first completing any change that a killed driver had committed."""
    if present(Path(path).expanduser().resolve() / READY):
        with writing(path) as writer:
            return writer.store
    return Store.open(path)


@contextmanager
def writing(path: str | Path, create: bool = False) -> Iterator[Writer]:
    """Become the store's only driver. Why the work stopped, if it does, stays for `farm status`."""
    root = Path(path).expanduser().resolve()
    if create:
        (root / BOOKKEEPING).mkdir(parents=True, exist_ok=True)
    elif not present(root / READY):
        Store.open(root)
    lock, message = DriverLock(root), None
    staging = root / STAGING / uuid.uuid4().hex
    try:
        yield Writer(root, lock, staging)
    except BaseException as error:
        message = str(error) or f"interrupted ({type(error).__name__})"
        raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        lock.release(message)


def shut_out_drivers(root: Path) -> None:
    """Remove every staging folder. No earlier driver or worker can write from then on, and they stop."""
    (root / STAGING).mkdir(exist_ok=True)
    for folder in list((root / STAGING).iterdir()):
        _remove(folder)


def _remove(folder: Path) -> None:
    """The rename takes effect at once; deletion alone could race those who write there."""
    with suppress(FileNotFoundError):
        present(folder)
        shutil.rmtree(folder.rename(folder.with_name(uuid.uuid4().hex)), ignore_errors=True)


class Writer:
    def __init__(self, root: Path, lock: DriverLock, staging: Path) -> None:
        self.root, self.lock, self.staging = root, lock, staging
        if present(root / CANCEL):
            (root / CANCEL).unlink(missing_ok=True)
        shut_out_drivers(root)
        staging.mkdir()
        self._install()

    @property
    def store(self) -> Store:
        return Store.open(self.root)

    def adopt(self, manifest: Manifest, prepare: Callable[[], Arrays], afresh: bool = False) -> None:
        """Make this the store of that campaign: create it, grow it, or take over moved paths.

        With `afresh`, the prepared arrays are replaced even if nothing else changes.
        """
        old = existing_store(self.root, manifest)
        if old and growth.keeps_layout(old.manifest, manifest):
            kept = replace(old.manifest, settings=manifest.settings, import_folder=manifest.import_folder)
            if afresh or old.damaged_files(PREPARED.as_posix()):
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
            blocks = Blocks(draft, layout)
            blocks.marks_folder.mkdir(parents=True)
            if old:
                growth.carry_over(old.blocks(layout.name), blocks, self.staging)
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

    @contextmanager
    def workers_staging(self) -> Iterator[Path]:
        """The folder through which workers write. Those still busy when it closes can do no harm."""
        for layout in self.store.manifest.layouts:  # archives and git drop empty folders
            Blocks(self.root, layout).marks_folder.mkdir(parents=True, exist_ok=True)
        folder = self.staging / uuid.uuid4().hex
        folder.mkdir()
        try:
            yield folder
        finally:
            _remove(folder)

    def record_run(self, provenance: dict[str, Any]) -> None:
        runs = [*self.store.runs, provenance]
        write_durably(self.root / RUNS, json.dumps(runs, indent=1).encode(), self.staging)

    def _draft(self, prepared: Arrays | None = None) -> Path:
        draft = self.staging / uuid.uuid4().hex
        draft.mkdir()  # not its parents, which are gone if another driver has taken over
        (draft / BOOKKEEPING).mkdir()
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
        if not present(ready):
            return
        from farm.store.metadata import consolidate

        if present(ready / MANIFEST):
            self._move_in(ready, Manifest.read(ready))
        consolidate(self.root, Manifest.read(self.root), self.staging)
        sync(self.root)
        sync(self.root / BOOKKEEPING)
        shutil.rmtree(ready)

    def _move_in(self, ready: Path, manifest: Manifest) -> None:
        from farm.store.metadata import write_bare_root

        paths = [*ready.iterdir(), *(ready / BOOKKEEPING).iterdir()]
        entries = {path.relative_to(ready) for path in paths} - {BOOKKEEPING, MANIFEST}
        if all(entry.parts[0] in (BOOKKEEPING.name, *manifest.reductions) for entry in entries):
            write_bare_root(self.root, manifest, self.staging)
        elif present(self.root / "zarr.json"):  # readers must fail while old and new arrays lie side by side
            (self.root / "zarr.json").unlink()
            sync(self.root)
        replaced = self._draft() / BOOKKEEPING
        for name in Store(self.root, manifest).stale_reductions():
            (self.root / name).rename(replaced / uuid.uuid4().hex)
        for entry in [*entries, MANIFEST]:
            if present(self.root / entry) and (self.root / entry).is_dir():
                (self.root / entry).rename(replaced / uuid.uuid4().hex)
            (ready / entry).replace(self.root / entry)
        shutil.rmtree(replaced, ignore_errors=True)  # now, or other hosts could go on using them by handle
