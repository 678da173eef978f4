"""Workers as SLURM jobs. We watch the queue ourselves, since dask-jobqueue replaces no lost job."""

from __future__ import annotations

import socket
import time
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from farm.engine.clusters.base import Handover, QueuedJob, describe_queue, log_tail
from farm.engine.clusters.scheduler import connected_workers, contact_details, scheduler_client
from farm.engine.clusters.slurm import queue
from farm.engine.site import Site
from farm.errors import InputError, RunError
from farm.store.files import LOGS

if TYPE_CHECKING:
    from distributed import Client

# Someone else ended these, so they say nothing about whether the next job will work.
_BLAMELESS = {"CANCELLED", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL"}
_FRUITLESS_ROUNDS = 3
_SUBMISSIONS_PER_POLL = 20
_SECONDS_TO_BEAR_REFUSALS = 600


class SlurmWorkforce:
    """Construction only checks the site. Jobs are submitted from the first `tend` on."""

    def __init__(self, stack: ExitStack, site: Site, root: Path, script: str, dashboard: bool) -> None:
        self._stack, self._site, self._root, self._script = stack, site, root, script
        self._dashboard, self._host = dashboard, _scheduler_host(site)
        queue.check_accepted(site, root, "worker", script)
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
        jobs = queue.campaign_jobs(self._root)
        self._watched = {job.id for job in jobs if job.role == "worker" and queue.is_live(job)}
        client = self._stack.enter_context(scheduler_client(self._host, self._dashboard))
        self._stack.push(self._close)
        queue.publish_keys(self._root, contact_details(client))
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
            except queue.Refusal as error:  # a busy controller, or a cap on submitted jobs
                self._note = f"SLURM says: {error}"
                if not workers and now - self._last_healthy > _SECONDS_TO_BEAR_REFUSALS:
                    raise RunError(self._note) from None
        return workers, self._note

    def _poll(self) -> None:
        jobs = [job for job in queue.campaign_jobs(self._root) if job.id in self._watched]
        if unseen := self._submitted - {job.id for job in jobs}:  # we would submit more without end
            queue.slurm_command("scancel", "--quiet", *unseen)
            raise RunError(f"squeue does not list job {min(unseen)} under the name that it was given")
        self._submitted.clear()
        live = [job for job in jobs if queue.is_live(job)]
        self._watched = {job.id for job in jobs if job.state not in queue.ENDED}
        self._note = describe_queue(live)
        for job in jobs:
            queue.refuse_if_hopeless(job)
            if job.state in queue.ENDED and job.state not in _BLAMELESS:
                self._judge(job, others_running=any(other.state == "RUNNING" for other in live))
        wanted = min(self._site.jobs, -(-self._blocks_left // self._site.cores))
        for _ in range(min(wanted - len(live), _SUBMISSIONS_PER_POLL)):
            try:
                self._submitted.add(queue.sbatch(self._site, self._root, "worker", self._script))
            except queue.Refusal:
                if not self._watched:
                    raise
                return
            self._watched |= self._submitted
            self._next_poll = time.monotonic() + 1  # to submit the rest, and to see how these fare

    def _judge(self, job: QueuedJob, others_running: bool) -> None:
        self._fruitless += 1
        cannot_start = job.state == "FAILED" and not self._ever_connected and not others_running
        if cannot_start or self._fruitless > _FRUITLESS_ROUNDS * self._site.jobs:
            log = queue.log_path(self._root, "worker", job.id)
            advice = {"TIMEOUT": "; raise walltime", "OUT_OF_MEMORY": "; raise memory"}.get(job.state, "")
            raise RunError(
                f"worker jobs end without finishing a block (job {job.id}: {job.state}){advice}. "
                f"The end of {log}:\n{log_tail(log)}"
            )

    def _close(self, error_type: type[BaseException] | None, *_: object) -> None:
        queue.clear_workers(self._root, keep_waiting=error_type is Handover)


def _scheduler_host(site: Site) -> str:
    """Always named: left to itself, Dask listens on every interface and probes a public address."""
    from distributed.utils import get_ip_interface

    interface = site.scheduler_interface or site.interface
    try:
        host = get_ip_interface(interface) if interface else socket.gethostbyname(socket.gethostname())
    except (ValueError, OSError) as error:
        raise InputError(f"the driver has no address ({error}); set scheduler_interface") from None
    if not interface and host.startswith("127."):
        nodes = queue.slurm_command("sinfo", "--noheader", "--Node", "--format=%N").split()
        if len(set(nodes)) > 1:
            raise InputError(f"this host's name leads to {host}, which no other node reaches; set interface")
    return host
