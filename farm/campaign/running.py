"""`farm run` and `farm resume`: compute what a store lacks, then reduce it."""

from __future__ import annotations

import platform
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from farm.campaign.files import Source, read_site
from farm.campaign.guards import plain_disk_errors, signals_as_errors, temporary_folder
from farm.campaign.loading import job_campaign, stored_campaign
from farm.campaign.reduction import write_reductions
from farm.campaign.state import Status, status
from farm.engine.backlog import Backlog
from farm.engine.clusters import cluster_for
from farm.engine.clusters.base import Cluster, Workforce
from farm.engine.clusters.local import BorrowedWorkforce
from farm.engine.clusters.scheduler import require_dashboard
from farm.engine.compute import Ticket
from farm.engine.driver import Driver, run_here
from farm.engine.progress import metering
from farm.engine.site import Site
from farm.errors import InputError, RunError
from farm.job import Job
from farm.kinds import source_of
from farm.store.manifest import Manifest
from farm.store.writer import Writer, existing_store, writing

if TYPE_CHECKING:
    from distributed import Client

_SECONDS_FOR_MARKS = 120


@dataclass(frozen=True)
class Options:
    """How to run, none of which changes a cell. `submitted` marks a driver from `farm submit`."""

    cluster: Cluster
    client: Client | None = None
    retry_failed: bool = False
    dashboard: bool = False
    quiet: bool = False
    submitted: bool = False


def run(
    job: Source,
    out: str | Path | None = None,
    *,
    workers: int | None = None,
    site: Source | None = None,
    overrides: Mapping[str, Any] | None = None,
    client: Client | None = None,
    retry_failed: bool = False,
    cell_timeout: float | None = None,
    dashboard: bool = False,
    quiet: bool = False,
) -> Status:
    """Create, finish or grow a campaign's store, and reduce it.

    Args:
        job: A job file, or a dict of its contents.
        out: The store; by default `storage/JOB.zarr`.
        workers: Worker processes, in place of the site's; 0 computes in this process.
        site: A site file or dict; by default this machine, with one worker a core.
        overrides: Settings to change, by dotted key.
        client: A Dask cluster of your own, whose workers see `out`, in place of `site` and `workers`.
        retry_failed: Compute failed cells again.
        cell_timeout: Seconds after which a cell fails, in place of the site's.
        dashboard: Serve Dask's dashboard on loopback.
        quiet: Show no progress.
    """
    campaign = job_campaign(job, out, overrides)
    cluster = cluster_for(campaign.root, _site(site, workers, client, cell_timeout))
    return carry_out(*campaign, Options(cluster, client, retry_failed, dashboard, quiet))


def resume(
    store: str | Path,
    *,
    workers: int | None = None,
    site: Source | None = None,
    client: Client | None = None,
    retry_failed: bool = False,
    cell_timeout: float | None = None,
    dashboard: bool = False,
    quiet: bool = False,
) -> Status:
    """Finish a store from the settings that it holds, and reduce it.

    Args:
        store: The campaign's folder.
        workers: Worker processes, in place of the site's; 0 computes in this process.
        site: A site file or dict; by default this machine, wherever the store ran before.
        client: A Dask cluster of your own, whose workers see `store`, in place of `site` and `workers`.
        retry_failed: Compute failed cells again.
        cell_timeout: Seconds after which a cell fails, in place of the site's.
        dashboard: Serve Dask's dashboard on loopback.
        quiet: Show no progress.
    """
    where = _site(site, workers, client, cell_timeout)
    campaign = stored_campaign(store)
    cluster = cluster_for(campaign.root, where)
    return carry_out(*campaign, Options(cluster, client, retry_failed, dashboard, quiet))


@contextmanager
def owning(job: Job, manifest: Manifest, root: Path) -> Iterator[Writer]:
    """Lock the store and make it this campaign's. Bad input is found before anything is written."""
    with threadpool_limits(1):  # as on the workers: sums round differently when threads share them
        if existing_store(root, manifest) is None:
            job.prepared  # noqa: B018 (building it checks the input files)
        # Twice, for taking the lock and under it, where the plain message is also kept for `farm status`.
        with plain_disk_errors(root), writing(root, create=True) as writer, plain_disk_errors(root):
            writer.adopt(manifest, lambda: job.prepared, job.prepares_afresh)
            yield writer


def carry_out(job: Job, manifest: Manifest, root: Path, options: Options) -> Status:
    if options.dashboard:
        require_dashboard()
    with signals_as_errors(), temporary_folder(root), ExitStack() as held, ExitStack() as hired:
        borrowed = BorrowedWorkforce(options.client) if options.client else None
        workforce = borrowed or options.cluster.hire(hired, manifest, options.dashboard)
        writer = held.enter_context(owning(job, manifest, root))
        writer.lock.record["submitted"] = options.submitted
        backlog = Backlog(writer.store, options.retry_failed)
        if not backlog.cells or options.cluster.site.scheduler == "local":
            cluster_for(root).cancel("worker")  # those of an earlier driver, which no queue of ours will meet
        if backlog.cells:
            writer.record_run(_provenance(manifest, options, backlog))
            _compute(writer, workforce, backlog, options)
        hired.close()
        job.prepared = writer.store.prepared()
        summary = write_reductions(writer, job)
    return replace(status(root), computed=backlog.cells, summary=summary)


def _compute(writer: Writer, workforce: Workforce | None, backlog: Backlog, options: Options) -> None:
    store = backlog.store
    with (
        writer.workers_staging() as staging,
        metering(backlog.cells, writer.lock.record, options.quiet) as meter,
    ):
        stamps = tuple(layout.stamp for layout in store.manifest.layouts)
        cell_timeout = options.cluster.site.cell_timeout
        ticket = Ticket(
            store.path, staging, stamps, source_of(store.kind), options.retry_failed, cell_timeout
        )
        if workforce:
            Driver(workforce, ticket, backlog, meter).run()
        else:
            run_here(ticket, backlog, meter)
    deadline = time.monotonic() + _SECONDS_FOR_MARKS
    while unseen := Backlog(store, retry_failed=False).blocks:  # even listings are cached on some mounts
        if time.monotonic() > deadline:
            raise RunError(f"{unseen:,} blocks that workers wrote do not show in {store.path} on this host")
        time.sleep(1)


def _site(
    site: Source | None, workers: int | None, client: Client | None, cell_timeout: float | None
) -> Site:
    if client is not None and (site is not None or workers is not None):
        raise InputError("a client brings its own workers; give it without `site` and `workers`")
    where = read_site(site, workers, cell_timeout)
    if where.workers == 0 and cell_timeout is not None:
        raise InputError("a cell's time limit needs workers, and there are none with workers = 0")
    return where


def _provenance(manifest: Manifest, options: Options, backlog: Backlog) -> dict[str, Any]:
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "platform": platform.platform(),
        "scheduler": "client" if options.client else options.cluster.site.scheduler,
        "cells_done": backlog.done,
        "cells_wanted": backlog.cells,
        "source": source_of(manifest.settings["kind"]),
        "versions": manifest.versions,
    }
