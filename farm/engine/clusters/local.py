"""Workers on this machine, on loopback only."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from farm.engine.clusters.base import Cluster, Needs, News, Workforce, log_tail, worker_arguments
from farm.engine.clusters.scheduler import LOOPBACK, contact_details, locate_worker, scheduler_client
from farm.engine.cores import available_cores
from farm.errors import RunError
from farm.store.manifest import Manifest

if TYPE_CHECKING:
    from distributed import Client

_MOST_BARREN_LAUNCHES = 3
_SECONDS_TO_JOIN = 600


class Local(Cluster):
    def size(self) -> int:
        return available_cores() if self.site.workers is None else max(1, self.site.workers)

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
        self._joined: set[str] = set()
        self._barren_launches, self._last_staffed = 0, time.monotonic()
        self._process = self._launch()
        stack.callback(self._stop)

    @cached_property
    def client(self) -> Client:
        client = self._stack.enter_context(scheduler_client(LOOPBACK, self._joined, self._dashboard))
        self._last_staffed = time.monotonic()
        self._stack.callback(self._stop)  # before the scheduler, which would wait for them
        self._introduce(client)
        return client

    def tend(self, needs: Needs) -> News:
        if needs.workers:
            self._last_staffed = time.monotonic()
        elif time.monotonic() - self._last_staffed > _SECONDS_TO_JOIN:
            raise RunError(f"no worker has joined for {_SECONDS_TO_JOIN} s:\n{log_tail(self._log)}")
        if (code := self._process.poll()) is not None:
            self._barren_launches = 0 if str(self._process.pid) in self._joined else self._barren_launches + 1
            if code >= 0 or self._barren_launches >= _MOST_BARREN_LAUNCHES:
                raise RunError(f"the workers stopped with status {code}:\n{log_tail(self._log)}")
            self._stop()
            self._process = self._launch()
            self._introduce(self.client)
        return News()

    def restart(self, address: str) -> None:
        _, job, process = locate_worker(self.client, address)
        if job == str(self._process.pid):
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
            self._process.send_signal(signal.SIGCONT)  # it may have been stopped with its workers

    def refuse(self, address: str, cause: str, unfit: set[str]) -> None:
        raise RunError(cause)  # the others are no different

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
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5 if self._joined else 0)
        if self._process.returncode is None:  # still importing, or stopped
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


class BorrowedWorkforce:
    """The user's own cluster, which we neither start, secure nor stop."""

    def __init__(self, client: Client) -> None:
        self.client = client

    def tend(self, needs: Needs) -> News:
        return News()

    def restart(self, address: str) -> None:
        return None

    def refuse(self, address: str, cause: str, unfit: set[str]) -> None:
        if self.client.nthreads().keys() <= unfit:
            raise RunError(cause)
