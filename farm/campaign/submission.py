"""`farm submit` and `farm cancel`: campaigns whose driver is a batch job too."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from farm.campaign.files import Source, read_site
from farm.campaign.loading import job_campaign, stored_campaign
from farm.campaign.running import owning
from farm.campaign.state import Status, status
from farm.engine.local import log_tail, worker_arguments
from farm.engine.site import Site
from farm.engine.slurm_queue import campaign_jobs, cancel_jobs, clear_workers, log_path, slurm_command
from farm.errors import InputError, RunError
from farm.store import Store
from farm.store.files import CANCEL, LOGS
from farm.store.lock import driver_is_alive, read_record

_SECONDS_TO_WATCH = 25
_SECONDS_OF_ORDINARY_WAIT = 4


def submit(
    job: Source,
    out: str | Path | None = None,
    *,
    site: Source,
    workers: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    retry_failed: bool = False,
) -> Status:
    """Queue a driver for a job, or for a store to resume, and watch it just long enough to see it start."""
    from farm.engine.slurm_scripts import check_accepted, driver_script, worker_job

    where = read_site(site, workers)
    if where.scheduler != "slurm":
        raise InputError(
            '`farm submit` needs a site with scheduler = "slurm"; use `farm run` on this machine'
        )
    resuming = not isinstance(job, Mapping) and Path(job).is_dir()
    if resuming:
        if out or overrides:
            raise InputError(f"{job} is a store, which takes neither --out nor --set; give its job file")
        loaded, manifest, root = stored_campaign(str(job))
    else:
        loaded, manifest, root = job_campaign(job, out, overrides)
    arguments = worker_arguments(loaded.settings.kind, manifest.import_folder, where.cores)
    check_accepted(where, root, "worker", worker_job(where, root, arguments).job_script())
    check_accepted(where, root, "driver", driver_script(where, root, retry_failed))
    if queued := [each for each in campaign_jobs(root) if each.role == "driver" and each.live]:
        raise InputError(
            f"{root} already has a driver (job {queued[0].id}); wait for it, or use `farm cancel`"
        )
    with owning(loaded, manifest, root) as writer:
        clear_workers(root)
        if not resuming:
            writer.replace_reductions({}, None)  # so that the driver applies this job file's thresholds
    _watch_start(root, submit_driver(where, root, retry_failed))
    return status(root)


def submit_driver(site: Site, root: Path, retry_failed: bool, after: str | None = None) -> str:
    """Queue a driver, to start once the job `after` has ended, and return its job id."""
    from farm.engine.slurm_scripts import driver_script, sbatch_words

    (root / LOGS).mkdir(exist_ok=True)
    words = sbatch_words(site, root, "driver") + ([f"--dependency=afterany:{after}"] if after else [])
    return slurm_command(*words, script=driver_script(site, root, retry_failed)).strip().partition(";")[0]


def cancel(store: str | Path) -> Status:
    """Stop this campaign's driver and jobs, and no others. What is finished stays."""
    root = Store.open(store).path
    (root / CANCEL).touch()  # a driver on any node sees this, where a signal would need its host
    if (root / LOGS).exists():
        # Twice, since a driver may have been handing over to another.
        for _ in range(2):
            cancel_jobs(root, [job for job in campaign_jobs(root) if job.role == "driver"])
    deadline = time.monotonic() + 60
    while driver_is_alive(root):
        if time.monotonic() > deadline:
            raise RunError(
                f"the driver of {root} (process {read_record(root).get('pid')}) has not stopped yet"
            )
        time.sleep(0.1)
    clear_workers(root)
    return status(root)


def _watch_start(root: Path, driver_id: str) -> None:
    """Report a site that cannot work while the user is still there."""
    started = waiting_since = time.monotonic()
    while time.monotonic() - started < _SECONDS_TO_WATCH:
        time.sleep(0.5)
        jobs = [job for job in campaign_jobs(root) if job.id == driver_id or not job.ended]
        try:
            for job in jobs:
                job.refuse_if_hopeless()
        except InputError:
            cancel(root)
            raise
        if ended := [job for job in jobs if job.ended]:
            if ended[0].state == "COMPLETED":
                return
            log = log_path(root, "driver", driver_id)
            raise RunError(
                f"the driver (job {driver_id}) has {ended[0].state}. The end of {log}:\n{log_tail(log)}"
            )
        if not any(job.state == "PENDING" for job in jobs):
            waiting_since = time.monotonic()
        working = driver_is_alive(root) and read_record(root).get("workers")
        if working or time.monotonic() - waiting_since > _SECONDS_OF_ORDINARY_WAIT:
            return
