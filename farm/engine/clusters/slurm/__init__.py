"""SLURM. Dask and dask-jobqueue load only when jobs are made, so that `farm status` stays quick."""

import os
import time
from contextlib import ExitStack

from farm.engine.clusters.base import Cluster, QueuedJob, Workforce, log_tail
from farm.engine.clusters.slurm import queue, scripts
from farm.engine.clusters.slurm.workforce import SlurmWorkforce
from farm.engine.site import walltime_seconds
from farm.errors import InputError, RunError
from farm.store.files import LOGS
from farm.store.lock import driver_is_alive, read_record
from farm.store.manifest import Manifest

_SECONDS_TO_WATCH = 25
_SECONDS_OF_ORDINARY_WAIT = 4


class Slurm(Cluster):
    def size(self) -> int:
        return self.site.jobs * self.site.cores

    def hire(self, stack: ExitStack, manifest: Manifest, dashboard: bool) -> Workforce:
        return SlurmWorkforce(stack, self.site, self.root, self.worker_script(manifest), dashboard)

    def worker_script(self, manifest: Manifest) -> str:
        return scripts.worker_script(self.site, self.root, manifest)

    def check_submission(self, manifest: Manifest, command: list[str]) -> None:
        queue.check_accepted(self.site, self.root, "worker", self.worker_script(manifest))
        queue.check_accepted(self.site, self.root, "driver", scripts.driver_script(self.site, command))
        if drivers := [job.id for job in self.jobs() if job.role == "driver" and queue.is_live(job)]:
            raise InputError(
                f"{self.root} already has a driver (job {drivers[0]}); wait for it, or use `farm cancel`"
            )

    def submit(self, command: list[str]) -> None:
        (self.root / LOGS).mkdir(exist_ok=True)
        try:
            self._watch_start(self._queue_driver(command))
        except InputError:
            self.cancel("driver")
            self.cancel("worker")
            raise

    def seconds_left(self) -> int:
        job_id = os.environ["SLURM_JOB_ID"]
        left = queue.slurm_command("squeue", "--noheader", f"--jobs={job_id}", "--format=%L").strip()
        asked = self.site.driver_walltime or self.site.walltime
        return walltime_seconds(left if left[:1].isdigit() else asked)

    def hand_over(self, command: list[str]) -> str:
        after_this = f"--dependency=afterany:{os.environ['SLURM_JOB_ID']}"
        try:
            return self._queue_driver(command, after_this)
        except RunError:
            self.cancel("worker")  # the waiting jobs may fill a cap on submissions
            return self._queue_driver(command, after_this)

    def jobs(self) -> list[QueuedJob]:
        return queue.present_jobs(self.root)

    def cancel(self, role: str, keep_waiting: bool = False) -> None:
        if role == "worker":
            return queue.clear_workers(self.root, keep_waiting)
        for _ in range(2):  # a driver may have been handing over to another
            queue.cancel_jobs(self.root, [job for job in self.jobs() if job.role == role])

    def _queue_driver(self, command: list[str], *options: str) -> str:
        script = scripts.driver_script(self.site, command)
        return queue.sbatch(self.site, self.root, "driver", script, *options)

    def _watch_start(self, driver_id: str) -> None:
        """Report a site that cannot work while the user is still there."""
        started = waiting_since = time.monotonic()
        while time.monotonic() - started < _SECONDS_TO_WATCH:
            time.sleep(0.5)
            for job in queue.campaign_jobs(self.root):
                queue.refuse_if_hopeless(job)
                if job.id == driver_id and job.state == "COMPLETED":
                    return
                if job.id == driver_id and job.state in queue.ENDED:
                    log = queue.log_path(self.root, "driver", driver_id)
                    raise RunError(
                        f"the driver (job {driver_id}) has {job.state}. The end of {log}:\n{log_tail(log)}"
                    )
            if not any(job.state == "PENDING" for job in self.jobs()):
                waiting_since = time.monotonic()
            working = driver_is_alive(self.root) and read_record(self.root).get("workers")
            if working or time.monotonic() - waiting_since > _SECONDS_OF_ORDINARY_WAIT:
                return
