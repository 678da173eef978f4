"""SLURM. Dask and dask-jobqueue load only when jobs are made, so that `farm status` stays quick."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import TypeVar

import psutil

from farm.engine.clusters.base import Cluster, QueuedJob, Workforce, log_tail
from farm.engine.clusters.slurm import queue, scripts
from farm.engine.clusters.slurm.workforce import SlurmWorkforce
from farm.engine.site import walltime_seconds
from farm.errors import InputError, RunError
from farm.store.files import LOGS, present
from farm.store.lock import driver_is_alive, read_record
from farm.store.manifest import Manifest

_SECONDS_TO_WATCH = 25
_SECONDS_OF_ORDINARY_WAIT = 4
_SECONDS_TO_BEAR_REFUSALS = 60  # with the user waiting at the terminal
_SECONDS_BETWEEN_TRIES = 3
_SECONDS_FOR_REQUEUE = 8

T = TypeVar("T")


class Slurm(Cluster):
    @cached_property
    def _excluded(self) -> set[str]:
        """Nodes on which our jobs fail. Each driver's script passes them on."""
        inherited = os.environ.get(scripts.EXCLUDED, "") if queue.within_driver_job(self.root) else ""
        return set(inherited.split())

    def size(self) -> int:
        return self.site.jobs * self.site.cores

    def hire(self, stack: ExitStack, manifest: Manifest, dashboard: bool) -> Workforce:
        script = self.worker_script(manifest)
        return SlurmWorkforce(stack, self.site, self.root, script, dashboard, self._excluded)

    def worker_script(self, manifest: Manifest) -> str:
        return scripts.worker_script(self.site, self.root, manifest)

    def check_submission(self, manifest: Manifest, command: list[str]) -> None:
        queue.check_accepted(self.site, self.root, "worker", self.worker_script(manifest))
        queue.check_accepted(
            self.site, self.root, "driver", scripts.driver_script(self.site, self.root, command)
        )
        if driver := _patiently(self._other_driver):
            raise InputError(
                f"{self.root} already has a driver (job {driver}); wait for it, or use `farm cancel`"
            )

    def submit(self, command: list[str]) -> None:
        (self.root / LOGS).mkdir(exist_ok=True)
        self.cancel("driver")  # one that is held after a failed launch
        try:
            self._watch_start(_patiently(lambda: self._queue_driver(command)))
        except queue.Refusal as refusal:
            raise RunError(f"no driver could be queued: {refusal}") from None
        except InputError:
            self.cancel("driver")
            self.cancel("worker")
            raise

    def seconds_left(self) -> float:
        with suppress(queue.Refusal, ValueError):
            words = "--noheader", f"--jobs={os.environ['SLURM_JOB_ID']}", "--format=%L"
            return walltime_seconds(
                queue.slurm_command("squeue", *words, seconds=queue.BRIEF_SECONDS).strip()
            )
        asked = walltime_seconds(self.site.driver_walltime or self.site.walltime)
        return asked - (time.time() - psutil.Process().create_time())  # the job's script became this process

    def hand_over(self, command: list[str], deadline: float, waiting: Callable[[str], None]) -> str:
        this = os.environ["SLURM_JOB_ID"]
        while True:
            try:
                # The lock keeps the order. A dependency would wait for ever on a job that SLURM holds.
                return self._queue_driver(command)
            except queue.Refusal as refusal:
                waiting(f"the next driver cannot be queued yet: {refusal}")
                if not refusal.passing:
                    self._excluded.clear()
            with suppress(queue.Refusal):
                waiting_jobs = {job.id for job in self.jobs() if job.role == "worker"}
                queue.cancel_jobs(self.root, waiting_jobs, 0, queue.BRIEF_SECONDS)  # they may fill the limit
                if time.monotonic() > deadline - _SECONDS_FOR_REQUEUE and not self._other_driver():
                    queue.slurm_command("scontrol", "requeue", this)  # which needs no room in the queue
                    return this
            time.sleep(_SECONDS_BETWEEN_TRIES)

    def jobs(self) -> list[QueuedJob]:
        return queue.present_jobs(self.root, queue.BRIEF_SECONDS)

    def cancel(self, role: str) -> None:
        def cancel_drivers() -> None:
            queue.cancel_jobs(
                self.root, {job.id for job in queue.present_jobs(self.root) if job.role == role}, 60
            )

        if role == "worker":
            return queue.clear_workers(self.root)
        for _ in range(2):  # a driver may have been handing over to another
            _patiently(cancel_drivers)

    def _other_driver(self) -> str | None:
        this = os.environ.get("SLURM_JOB_ID") if queue.within_driver_job(self.root) else None
        drivers = {job.id for job in queue.present_jobs(self.root) if job.role == "driver" and job.live}
        return next((number for number in drivers if number != this), None)

    def _queue_driver(self, command: list[str]) -> str:
        """It looks first, since an sbatch that failed may have queued its job."""
        if queued := self._other_driver():
            return queued
        script = scripts.driver_script(self.site, self.root, command, self._excluded)
        return queue.sbatch(self.site, self.root, "driver", script, exclude=self._excluded)

    def _watch_start(self, first_id: str) -> None:
        """Report a site that cannot work while the user is still there."""
        started = waiting_since = time.monotonic()
        drivers: list[QueuedJob] = []
        while time.monotonic() - started < _SECONDS_TO_WATCH:
            time.sleep(0.5)
            with suppress(queue.Refusal):
                jobs = queue.campaign_jobs(self.root, queue.BRIEF_SECONDS)
                for job in jobs:
                    queue.refuse_if_hopeless(job)
                drivers = [job for job in jobs if job.role == "driver" and int(job.id) >= int(first_id)]
                if not any(job.state == "PENDING" for job in jobs):
                    waiting_since = time.monotonic()
            working = driver_is_alive(self.root) and read_record(self.root).get("workers")
            over = drivers and all(job.state in queue.ENDED for job in drivers)
            if working or over or time.monotonic() - waiting_since > _SECONDS_OF_ORDINARY_WAIT:
                break
        self._report_failures(drivers)

    def _report_failures(self, drivers: list[QueuedJob]) -> None:
        failed = [job for job in drivers if job.state in queue.ENDED - {"COMPLETED"}]
        blind: list[str] = []
        for job in failed:
            if present(log := queue.log_path(self.root, "driver", job.id)) or job.state != "FAILED":
                raise RunError(
                    f"the driver (job {job.id}) has {job.state}. The end of {log}:\n{log_tail(log)}"
                )
            blind += filter(None, [job.node])  # a refused submission has none
        if blind:
            message = f"{', '.join(sorted(blind))} cannot see {self.root}"
            if failed == drivers:
                raise RunError(f"{message}, and no other node is left; put it on a shared disk")
            print(f"{message}, and will not be used", file=sys.stderr)


def _patiently(ask: Callable[[], T]) -> T:
    """Bear with a controller in trouble or a full queue for a minute."""
    deadline = time.monotonic() + _SECONDS_TO_BEAR_REFUSALS
    while True:
        try:
            return ask()
        except queue.Refusal as refusal:
            if not refusal.passing or time.monotonic() > deadline:
                raise
        time.sleep(_SECONDS_BETWEEN_TRIES)
