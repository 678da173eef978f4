"""`farm reduce`: apply thresholds to a cube's measurements, without simulating again."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from farm.campaign.state import Status, status
from farm.errors import InputError
from farm.job import Job
from farm.kinds import job_class, stored_job
from farm.settings import with_overrides, without_presets
from farm.store import Store
from farm.store.writer import Writer, writing


def reduce(store: str | Path, overrides: Mapping[str, Any] | None = None, partial: bool = False) -> Status:
    """Replace the store's reductions, using the job's thresholds but for `overrides`.

    Args:
        store: The campaign's folder.
        overrides: Thresholds to change, by dotted key.
        partial: Accept a cube with pending cells.
    """
    opened = Store.open(store)
    kind = job_class(opened.kind, opened.import_folder)
    allowed = kind.reduction_settings
    for key in overrides or {}:
        if key.split(".")[0] not in allowed:
            choices = f"it can change {', '.join(allowed)}" if allowed else "this job has no thresholds"
            raise InputError(
                f"{key} is not a setting of the reduction ({choices}); other changes need a new run"
            )
    settings = opened.job_settings
    if "preset" in (overrides or {}):
        settings = without_presets(kind.Settings, settings)
    job = stored_job(opened, with_overrides(settings, overrides))
    if not partial:
        opened.require_complete()
    with writing(opened.path) as writer:
        summary = write_reductions(writer, job)
    return replace(status(opened.path), summary=summary)


def write_reductions(writer: Writer, job: Job) -> list[dict[str, Any]]:
    """Store the job's reductions, and return its summary of them."""
    store = writer.store
    partial = any(tally.pending for tally in store.tallies().values())
    reductions = job.reduce(store)
    thresholds = job.settings.model_dump(mode="json", include=set(job.reduction_settings))
    writer.replace_reductions(reductions, thresholds, partial)
    return job.summarize(reductions)
