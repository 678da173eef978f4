"""`farm submit` and `farm cancel`: campaigns whose driver is a batch job too."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from farm.campaign.files import Source, read_site
from farm.campaign.loading import job_campaign, stored_campaign
from farm.campaign.running import owning
from farm.campaign.state import Status, status
from farm.engine.clusters import cluster_for
from farm.engine.site import Site
from farm.errors import InputError, RunError
from farm.store import Store
from farm.store.files import CANCEL
from farm.store.lock import driver_is_alive, read_record


def submit(
    job: Source,
    out: str | Path | None = None,
    *,
    site: Source,
    workers: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    retry_failed: bool = False,
    cell_timeout: float | None = None,
) -> Status:
    """Queue a driver that runs a campaign as batch jobs, and watch it just long enough to see it start.

    Args:
        job: A job file, a dict of its contents, or a store to finish.
        out: The store of a job; by default `storage/JOB.zarr`.
        site: A site file or dict that describes the cluster.
        workers: Worker processes, in place of the site's `jobs` × `cores`.
        overrides: Settings to change, by dotted key.
        retry_failed: Compute failed cells again.
        cell_timeout: Seconds after which a cell fails, in place of the site's.
    """
    where = read_site(site, workers, cell_timeout)
    resuming = not isinstance(job, Mapping) and Path(job).is_dir()
    if resuming:
        if out or overrides:
            raise InputError(f"{job} is a store, which takes neither --out nor --set; give its job file")
        loaded, manifest, root = stored_campaign(str(job))
    else:
        loaded, manifest, root = job_campaign(job, out, overrides)
    cluster, command = cluster_for(root, where), driver_command(root, where, retry_failed)
    cluster.check_submission(manifest, command)
    with owning(loaded, manifest, root) as writer:
        cluster.cancel("worker")
        if not resuming:
            writer.replace_reductions({}, None)  # so that the driver applies this job file's thresholds
    cluster.submit(command)
    return status(root)


def driver_command(root: Path, site: Site, retry_failed: bool) -> list[str]:
    """The site travels in the command: its prologue is code, which a store must not supply."""
    retry = ["--retry-failed"] if retry_failed else []
    return ["farm.campaign.batch_driver", str(root), site.model_dump_json(exclude_unset=True), *retry]


def cancel(store: str | Path) -> Status:
    """Stop this campaign's driver and jobs, and no others. What is finished stays.

    Args:
        store: The campaign's folder.
    """
    root = Store.open(store).path
    (root / CANCEL).touch()  # a driver on any node sees this, where a signal would need its host
    cluster = cluster_for(root)
    cluster.cancel("driver")
    deadline = time.monotonic() + 60
    while driver_is_alive(root):
        if time.monotonic() > deadline:
            raise RunError(
                f"the driver of {root} (process {read_record(root).get('pid')}) has not stopped yet"
            )
        time.sleep(0.1)
    cluster.cancel("worker")
    return status(root)
