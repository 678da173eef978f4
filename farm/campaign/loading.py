"""From a job file or a store to the campaign that it stands for."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from farm.campaign.describe import describe_job
from farm.campaign.files import Source, read_job
from farm.errors import InputError
from farm.job import Job
from farm.kinds import build_job
from farm.settings import validate
from farm.store import Store
from farm.store.files import MANIFEST, present
from farm.store.manifest import Manifest
from farm.store.writer import settled_store


class Campaign(NamedTuple):
    """A job, the description of its store, and where that lies."""

    job: Job
    manifest: Manifest
    root: Path


def job_campaign(source: Source, out: str | Path | None, overrides: Mapping[str, Any] | None) -> Campaign:
    """A job file's campaign. If `out` is an earlier release's store, the file means what it meant then."""
    root = Path(out or f"storage/{_name(source)}.zarr").expanduser().resolve()
    store = Store(root, Manifest.read(root)) if present(root / MANIFEST) else None
    job = read_job(source, overrides, store)
    return Campaign(job, _describe(job, store), root)


def stored_campaign(path: str | Path) -> Campaign:
    """A store's campaign, with the thresholds of its latest reduction, and its inputs checked afresh."""
    store = settled_store(path)
    try:
        job = build_job(store.settings, "", store.import_folder or Path.cwd())
    except InputError as error:
        advice = "if files have moved, give `farm run` the job file, and this store as --out"
        raise InputError(f"{store.path}: {error}; {advice}") from None
    return Campaign(job, replace(_describe(job, store), settings=store.manifest.settings), store.path)


def _name(source: Source) -> str:
    return re.sub(r"\W", "-", str(source.get("kind"))) if isinstance(source, Mapping) else Path(source).stem


def _describe(job: Job, store: Store | None) -> Manifest:
    """A setting that an earlier release lacked counts as chosen if it is not what that release implies."""
    if store and job.prepares_afresh and store.kind == job.settings.kind:
        with suppress(InputError):  # if they are damaged, preparing afresh mends them
            job.earlier = store.prepared()
    manifest = describe_job(job)
    if store is None or store.kind != job.settings.kind or not store.implied_settings:
        return manifest
    implied = validate(job.Settings, store.settings).model_dump(mode="json")
    return replace(manifest, chosen=_changed(manifest.settings, implied))


def _changed(new: Any, old: Any) -> Any:
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return new
    return {key: _changed(value, old.get(key)) for key, value in new.items() if value != old.get(key)}
