"""From a job file's `kind` to its Job class."""

import re
import sys
from collections.abc import Mapping
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

from farm.errors import InputError
from farm.job import Job
from farm.settings import validate
from farm.sources import source_checksum
from farm.store import Store

BUILT_IN = {
    "broad-line": "farm.spectra.job:BroadLineJob",
    "line-census": "farm.spectra.census.job:CensusJob",
    "host-bias": "farm.imaging.job:HostBiasJob",
    "recovery": "farm.relation.job:RecoveryJob",
}
_CHOICES = f"use {', '.join(map(repr, BUILT_IN))} or 'module:Class' for your own"


def job_class(kind: Any, folder: Path | None = None) -> type[Job]:
    """The class of that kind. A user's module is looked for on Python's path, then in `folder`."""
    if kind is None:
        raise InputError(f"kind is missing; {_CHOICES}")
    if not isinstance(kind, str) or not re.fullmatch(r"\w[\w.]*:\w+", BUILT_IN.get(kind, kind)):
        raise InputError(f"kind = {kind!r} is not known; {_CHOICES}")
    module, name = BUILT_IN.get(kind, kind).split(":")
    if kind in BUILT_IN:
        return getattr(import_module(module), name)
    if module == "__main__":
        raise InputError(
            f"kind = {kind!r}: workers cannot import a running script; move the class to a module"
        )
    if folder is not None and str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that a user's file never hides a library
        invalidate_caches()
    try:
        found = getattr(import_module(module), name, None)
    except Exception as error:
        raise InputError(
            f"kind = {kind!r}: cannot import {module} ({type(error).__name__}: {error}); "
            "it has to be installed or lie beside the job file"
        ) from error
    top = module.partition(".")[0]
    if folder and (folder / f"{top}.py").exists() and import_folder(kind) != str(folder.resolve()):
        raise InputError(
            f"kind = {kind!r}: the name {top} is taken by {sys.modules[top].__file__}; "
            f"rename {folder / top}.py, or run it from a new Python"
        )
    if not (isinstance(found, type) and issubclass(found, Job)) or found.__abstractmethods__:
        raise InputError(
            f"kind = {kind!r}: {sys.modules[module].__file__} has no subclass of farm.Job "
            f"named {name} that defines cubes and compute"
        )
    source_of(kind)  # now, before anyone edits what has just been imported
    return found


def source_of(kind: str) -> str | None:
    """A checksum of the code of a user's kind, as this process has imported it."""
    folder = import_folder(kind)
    return source_checksum(kind.partition(":")[0], Path(folder)) if folder else None


def import_folder(kind: str) -> str | None:
    """The folder from which a user's kind was imported here, so that workers find it too."""
    if kind in BUILT_IN:
        return None
    top = sys.modules[re.split("[.:]", kind)[0]]
    location = next(iter(top.__path__)) if hasattr(top, "__path__") else getattr(top, "__file__", "")
    return str(Path(str(location)).parent.resolve())


def build_job(data: Mapping[str, Any], source: str, folder: Path) -> Job:
    """Validate a job file's contents. Its paths and its own module are taken from `folder`."""
    try:
        kind = job_class(data.get("kind"), folder)
    except InputError as error:
        raise InputError(f"{source}: {error}" if source else str(error)) from error.__cause__
    return kind(validate(kind.Settings, data, source, folder))


def stored_job(store: Store, settings: Mapping[str, Any] | None = None) -> Job:
    """A store's job, with the arrays that it prepared. This imports the module that its kind names."""
    kind = job_class(store.kind, store.import_folder)
    job = kind(validate(kind.Settings, settings or store.settings), store.prepared())
    job.results = store
    return job
