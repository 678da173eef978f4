"""Workers on this machine, on loopback only."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from farm.engine.clusters.base import Cluster, Workforce, log_tail, worker_arguments
from farm.engine.clusters.scheduler import LOOPBACK, connected_workers, contact_details, scheduler_client
from farm.errors import RunError
from farm.store.manifest import Manifest

if TYPE_CHECKING:
    from distributed import Client


class Local(Cluster):
    def size(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return cores if self.site.workers is None else max(1, self.site.workers)

    def hire(self, stack: ExitStack, manifest: Manifest, dashboard: bool) -> Workforce | None:
        if self.site.workers == 0:
            return None
        processes = min(self.size(), sum(map(len, manifest.layouts)))
        return LocalWorkforce(stack, worker_arguments(manifest, processes), dashboard)


class LocalWorkforce:
    """Starts its workers at once, so that they import while the driver prepares the store."""

    def __init__(self, stack: ExitStack, arguments: list[str], dashboard: bool) -> None:
        self._stack, self._dashboard = stack, dashboard
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="farm-")))
        self._log = scratch / "workers.log"
        # -P keeps a farm.py in the working folder from being imported in place of the package.
        self._command = [sys.executable, "-P", "-m", "farm.engine.worker", "-", *arguments]
        self._command += ["--host", LOOPBACK, "--local-directory", str(scratch)]
        self._process = self._launch()
        stack.callback(self._stop)

    @cached_property
    def client(self) -> Client:
        client = self._stack.enter_context(scheduler_client(LOOPBACK, self._dashboard))
        self._stack.callback(self._stop)  # before the scheduler, which would wait for them
        self._introduce(client)
        return client

    def tend(self, blocks_left: int) -> tuple[int, str]:
        if (code := self._process.poll()) is not None:
            if code >= 0:
                raise RunError(f"the workers stopped with status {code}:\n{log_tail(self._log)}")
            self._stop()
            self._process = self._launch()
            self._introduce(self.client)
        return connected_workers(self.client), ""

    def _launch(self) -> subprocess.Popen[bytes]:
        with self._log.open("ab") as log:
            # In a session of their own, Ctrl-C reaches the driver alone. They end when their input does.
            return subprocess.Popen(
                self._command, 0, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
            )

    def _introduce(self, client: Client) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `tend` reports why
            self._process.stdin.write(contact_details(client).encode())

    def _stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        if "client" not in vars(self):  # still importing
            self._process.kill()
        self._process.wait()


class BorrowedWorkforce:
    """The user's own cluster, which we neither start, secure nor stop."""

    def __init__(self, client: Client) -> None:
        self.client = client

    def tend(self, blocks_left: int) -> tuple[int, str]:
        threads = sum(self.client.nthreads().values())
        return threads, "" if threads else "waiting for workers"
