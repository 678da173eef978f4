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
from farm.engine.compute import Ticket
from farm.engine.driver import Backlog, Workforce, run_here, run_on
from farm.engine.local import BorrowedWorkforce, LocalWorkforce, available_cores, worker_arguments
from farm.engine.progress import metering
from farm.engine.scheduler import require_dashboard
from farm.engine.site import Site
from farm.engine.slurm_queue import clear_workers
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
    """Run a job file or dict into the store `out`, which is created, resumed or grown, and reduce it.

    `workers=0` computes in this process. `client` is an existing Dask cluster that sees `out`.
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
    """Finish a store from the settings that it holds: on this machine, unless `site` says otherwise."""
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
        workforce = _hire(cluster, manifest, root, options)
        writer = held.enter_context(owning(job, manifest, root))
        clear_workers(root, keep_waiting=options.in_batch_job)  # those of a driver that was killed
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


def _hire(stack: ExitStack, manifest: Manifest, root: Path, options: Options) -> Workforce | None:
    site, kind = options.site, manifest.settings["kind"]
    if options.client is not None:
        return BorrowedWorkforce(options.client)
    if site.scheduler == "slurm":
        from farm.engine.slurm import SlurmWorkforce

        arguments = worker_arguments(kind, manifest.import_folder, site.cores)
        return SlurmWorkforce(stack, site, root, arguments, options.dashboard)
    if site.workers == 0:
        return None
    processes = min(site.workers or available_cores(), sum(map(len, manifest.layouts)))
    return LocalWorkforce(stack, worker_arguments(kind, manifest.import_folder, processes), options.dashboard)


def _provenance(manifest: Manifest, options: Options, backlog: Backlog) -> dict[str, Any]:
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "platform": platform.platform(),
        "scheduler": "client" if options.client else options.site.scheduler,
        "cells_wanted": backlog.cells,
        "versions": manifest.versions,
    }
