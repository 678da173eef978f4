"""`farm run` and `farm resume`: compute what a store lacks, then reduce it."""

from __future__ import annotations

import platform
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
from farm.engine.clusters import cluster_for
from farm.engine.clusters.local import BorrowedWorkforce
from farm.engine.clusters.scheduler import require_dashboard
from farm.engine.compute import Ticket
from farm.engine.driver import Backlog, run_here, run_on
from farm.engine.progress import metering
from farm.engine.site import Site
from farm.errors import InputError
from farm.job import Job
from farm.store.manifest import Manifest
from farm.store.writer import Writer, existing_store, writing

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Options:
    """How to run, none of which changes a cell. `in_batch_job` marks a driver from `farm submit`."""

    site: Site
    client: Client | None = None
    retry_failed: bool = False
    dashboard: bool = False
    quiet: bool = False
    in_batch_job: bool = False


def run(
    job: Source,
    out: str | Path | None = None,
    *,
    workers: int | None = None,
    site: Source | None = None,
    overrides: Mapping[str, Any] | None = None,
    client: Client | None = None,
    retry_failed: bool = False,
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
        dashboard: Serve Dask's dashboard on loopback.
        quiet: Show no progress.
    """
    campaign = job_campaign(job, out, overrides)
    options = Options(_site(site, workers, client), client, retry_failed, dashboard, quiet)
    return carry_out(*campaign, options)


def resume(
    store: str | Path,
    *,
    workers: int | None = None,
    site: Source | None = None,
    client: Client | None = None,
    retry_failed: bool = False,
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
        dashboard: Serve Dask's dashboard on loopback.
        quiet: Show no progress.
    """
    options = Options(_site(site, workers, client), client, retry_failed, dashboard, quiet)
    return carry_out(*stored_campaign(store), options)


@contextmanager
def owning(job: Job, manifest: Manifest, root: Path) -> Iterator[Writer]:
    """Lock the store and make it this campaign's. Bad input is found before anything is written."""
    with threadpool_limits(1):  # as on the workers: sums round differently when threads share them
        if existing_store(root, manifest) is None:
            job.prepared  # noqa: B018 (building it checks the input files)
        # Twice, for taking the lock and under it, where the plain message is also kept for `farm status`.
        with plain_disk_errors(root), writing(root, create=True) as writer, plain_disk_errors(root):
            writer.adopt(manifest, lambda: job.prepared)
            yield writer


def carry_out(job: Job, manifest: Manifest, root: Path, options: Options) -> Status:
    if options.dashboard:
        require_dashboard()
    with signals_as_errors(), temporary_folder(root), ExitStack() as held, ExitStack() as cluster:
        borrowed = BorrowedWorkforce(options.client) if options.client else None
        workforce = borrowed or cluster_for(root, options.site).hire(cluster, manifest, options.dashboard)
        writer = held.enter_context(owning(job, manifest, root))
        cluster_for(root).cancel("worker", keep_waiting=options.in_batch_job)  # those of a killed driver
        backlog = Backlog(writer.store, options.retry_failed)
        if backlog.cells:
            writer.record_run(_provenance(manifest, options, backlog))
            ticket = Ticket(root, writer.staging, options.retry_failed)
            with metering(backlog.cells, writer.lock.record, options.quiet) as meter:
                run_on(workforce, ticket, backlog, meter) if workforce else run_here(ticket, backlog, meter)
        cluster.close()
        job.prepared = writer.store.prepared()
        summary = write_reductions(writer, job)
    return replace(status(root), computed=backlog.cells, summary=summary)


def _site(site: Source | None, workers: int | None, client: Client | None) -> Site:
    if client is not None and (site is not None or workers is not None):
        raise InputError("a client brings its own workers; give it without `site` and `workers`")
    return read_site(site, workers)


def _provenance(manifest: Manifest, options: Options, backlog: Backlog) -> dict[str, Any]:
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "platform": platform.platform(),
        "scheduler": "client" if options.client else options.site.scheduler,
        "cells_wanted": backlog.cells,
        "versions": manifest.versions,
    }
