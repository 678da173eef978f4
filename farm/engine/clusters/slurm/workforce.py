"""Workers as SLURM jobs. The queue is watched from a thread, so a slow controller never starves them."""

from __future__ import annotations

import socket
import threading
import time
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from farm.engine.clusters.base import Handover, Needs, News
from farm.engine.clusters.scheduler import contact_details, locate_worker, remove_worker, scheduler_client
from farm.engine.clusters.slurm import queue
from farm.engine.clusters.slurm.roster import Roster
from farm.engine.site import Site
from farm.errors import InputError
from farm.store.files import LOGS, read_file

if TYPE_CHECKING:
    from distributed import Client


class SlurmWorkforce:
    """Construction only checks the site. Jobs are submitted from the first `tend` on."""

    def __init__(
        self, stack: ExitStack, site: Site, root: Path, script: str, dashboard: bool, excluded: set[str]
    ) -> None:
        self._stack, self._root = stack, root
        self._dashboard, self._host = dashboard, _scheduler_host(site)
        if not queue.within_driver_job(root):
            queue.check_accepted(site, root, "worker", script)
        self._joined: set[str] = set()
        self._roster = Roster(site, root, script, self._joined, excluded)
        self._keeper = threading.Thread(target=self._keep, daemon=True)
        self._wake, self._closing = threading.Event(), False
        self._needs, self._news, self._published = Needs(0, 0, []), News(), False
        self._error: Exception | None = None

    @cached_property
    def client(self) -> Client:
        (self._root / LOGS).mkdir(exist_ok=True)
        client = self._stack.enter_context(scheduler_client(self._host, self._joined, self._dashboard))
        self._contact = contact_details(client)
        self._stack.push(self._close)
        return client

    def tend(self, needs: Needs) -> News:
        if len(needs.workers) < len(self._needs.workers):
            self._wake.set()
        self._needs = needs
        if self._keeper.ident is None:
            self._keeper.start()
        if self._error:
            raise self._error
        return self._news

    def restart(self, address: str) -> None:
        """If it is alive, it then ends and its job starts another. A job left with none is replaced."""
        remove_worker(self.client, address)

    def refuse(self, address: str, cause: str, unfit: set[str]) -> None:
        if job := locate_worker(self.client, address)[1]:
            self._roster.refused[job] = cause
            self._wake.set()

    def _keep(self) -> None:
        started = time.monotonic()
        while not self._closing:
            try:
                if not self._published:
                    self._roster.drop_earlier_jobs()
                    if self._closing:
                        return
                    queue.publish_keys(self._root, self._contact)
                    self._published = True
                self._news = self._roster.poll(self._needs)
            except queue.Refusal as refusal:
                self._news = News(f"SLURM says: {refusal}", waiting=True)
            except Exception as error:
                self._error = error
                return
            # Quick at first, to report a bad site file, and then sparing with the controller.
            time.sleep(0.5)
            self._wake.wait(0.5 if self._roster.changing else min((time.monotonic() - started) / 40, 30))
            self._wake.clear()

    def _close(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._closing = True
        self._roster.close()
        self._wake.set()
        if self._taken_over():  # the tag and the keys are another driver's now
            with suppress(queue.Refusal):
                queue.cancel_jobs(self._root, self._roster.known, 0, queue.BRIEF_SECONDS)
        else:
            queue.clear_workers(self._root, keep_waiting=error_type is Handover)

    def _taken_over(self) -> bool:
        with suppress(OSError):
            return self._published and read_file(queue.keys_path(self._root)) != self._contact.encode()
        return False


def _scheduler_host(site: Site) -> str:
    """Always named: left to itself, Dask listens on every interface and probes a public address."""
    from distributed.utils import get_ip_interface

    interface = site.scheduler_interface or site.interface
    try:
        host = get_ip_interface(interface) if interface else socket.gethostbyname(socket.gethostname())
    except (ValueError, OSError) as error:
        raise InputError(f"the driver has no address ({error}); set scheduler_interface") from None
    if not interface and host.startswith("127."):
        with suppress(queue.Refusal):
            nodes = queue.slurm_command("sinfo", "--noheader", "--Node", "--format=%N").split()
            if len(set(nodes)) > 1:
                raise InputError(f"this host's name leads to {host}, which no node reaches; set interface")
    return host
