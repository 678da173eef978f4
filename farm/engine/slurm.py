"""Workers as SLURM jobs. dask-jobqueue submits them and then looks away, so we watch the queue."""

import os
import socket
import time
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from distributed import Client
from distributed.utils import get_ip_interface

from farm.engine.local import log_tail
from farm.engine.scheduler import connected_workers, contact_details, scheduler_client
from farm.engine.site import Site
from farm.engine.slurm_queue import (
    QueuedJob,
    campaign_jobs,
    clear_workers,
    describe_queue,
    keys_path,
    log_path,
    slurm_command,
)
from farm.engine.slurm_scripts import check_accepted, worker_job
from farm.errors import InputError, RunError
from farm.store.files import LOGS

# Someone else ended these, so they say nothing about whether the next job will work.
_BLAMELESS = {"CANCELLED", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL"}
_FRUITLESS_ROUNDS = 3
_SUBMISSIONS_PER_POLL = 20
_SECONDS_TO_BEAR_REFUSALS = 600


class Handover(BaseException):
    """A driver that is itself a batch job is near its walltime."""


class SlurmWorkforce:
    """Construction only checks the site. Jobs are submitted from the first `tend` on."""

    def __init__(
        self, stack: ExitStack, site: Site, root: Path, arguments: list[str], dashboard: bool
    ) -> None:
        self._stack, self._site, self._root, self._arguments = stack, site, root, arguments
        self._dashboard = dashboard
        self._host = _scheduler_host(site)
        check_accepted(site, root, "worker", worker_job(site, root, arguments).job_script())
        self._watched: set[str] = set()
        self._submitted: set[str] = set()
        self._started = self._last_healthy = time.monotonic()
        self._next_poll = 0.0
        self._note = ""
        self._ever_connected = False
        self._fruitless = self._blocks_left = 0

    @cached_property
    def client(self) -> Client:
        (self._root / LOGS).mkdir(exist_ok=True)
        self._watched = {job.id for job in campaign_jobs(self._root) if job.role == "worker" and job.live}
        client = self._stack.enter_context(scheduler_client(self._host, self._dashboard))
        self._stack.push(self._close)
        keys = keys_path(self._root)
        draft = keys.with_name(f"{keys.name}.new")
        draft.unlink(missing_ok=True)
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(contact_details(client))
        draft.replace(keys)
        return client

    def tend(self, blocks_left: int) -> tuple[int, str]:
        workers, now = connected_workers(self.client), time.monotonic()
        self._ever_connected |= workers > 0
        if blocks_left != self._blocks_left:
            self._blocks_left, self._fruitless = blocks_left, 0
        if now >= self._next_poll:
            # Quick at first, to report a bad site file, and then sparing with the controller.
            self._next_poll = now + min(max(1, (now - self._started) / 40), 30)
            try:
                self._poll()
                self._last_healthy = now
            except _Refusal as error:  # a busy controller, or a cap on submitted jobs
                self._note = f"SLURM says: {error}"
                if not workers and now - self._last_healthy > _SECONDS_TO_BEAR_REFUSALS:
                    raise RunError(self._note) from None
        return workers, self._note

    def _poll(self) -> None:
        try:
            jobs = [job for job in campaign_jobs(self._root) if job.id in self._watched]
        except RunError as error:
            raise _Refusal(error) from None
        if unseen := self._submitted - {job.id for job in jobs}:  # we would submit more without end
            slurm_command("scancel", "--quiet", *unseen)
            raise RunError(f"squeue does not list job {min(unseen)} under the name that it was given")
        self._submitted.clear()
        live = [job for job in jobs if job.live]
        self._watched = {job.id for job in jobs if not job.ended}
        self._note = describe_queue(live)
        for job in jobs:
            job.refuse_if_hopeless()
            if job.ended and job.state not in _BLAMELESS:
                self._judge(job, others_running=any(other.state == "RUNNING" for other in live))
        wanted = min(self._site.jobs, -(-self._blocks_left // self._site.cores))
        for _ in range(min(wanted - len(live), _SUBMISSIONS_PER_POLL)):
            worker = worker_job(self._site, self._root, self._arguments)
            try:
                self.client.sync(worker.start)
            except RuntimeError as error:
                message = str(error).rpartition("stderr:")[2].strip()
                if not self._watched:
                    raise _Refusal(message) from None
                return
            self._submitted.add(str(worker.job_id))
            self._watched |= self._submitted
            self._next_poll = time.monotonic() + 1  # to submit the rest, and to see how these fare

    def _judge(self, job: QueuedJob, others_running: bool) -> None:
        self._fruitless += 1
        cannot_start = job.state == "FAILED" and not self._ever_connected and not others_running
        if cannot_start or self._fruitless > _FRUITLESS_ROUNDS * self._site.jobs:
            log = log_path(self._root, "worker", job.id)
            advice = {"TIMEOUT": "; raise walltime", "OUT_OF_MEMORY": "; raise memory"}.get(job.state, "")
            raise RunError(
                f"worker jobs end without finishing a block (job {job.id}: {job.state}){advice}. "
                f"The end of {log}:\n{log_tail(log)}"
            )

    def _close(self, error_type: type[BaseException] | None, *_: object) -> None:
        clear_workers(self._root, keep_waiting=error_type is Handover)


class _Refusal(Exception):
    """A failure of squeue or sbatch that may pass."""


def _scheduler_host(site: Site) -> str:
    """Always named: left to itself, Dask listens on every interface and probes a public address."""
    interface = site.scheduler_interface or site.interface
    try:
        host = get_ip_interface(interface) if interface else socket.gethostbyname(socket.gethostname())
    except (ValueError, OSError) as error:
        raise InputError(
            f"the driver has no address to listen on ({error}); set scheduler_interface"
        ) from None
    if not interface and host.startswith("127."):
        nodes = slurm_command("sinfo", "--noheader", "--Node", "--format=%N").split()
        if len(set(nodes)) > 1:
            raise InputError(f"this host's name leads to {host}, which no other node reaches; set interface")
    return host
