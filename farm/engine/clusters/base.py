"""What a cluster does for a campaign: provide workers, and queue, list and cancel its jobs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from farm.engine.site import Site
from farm.errors import InputError
from farm.store.manifest import Manifest

if TYPE_CHECKING:
    from distributed import Client

_NO_QUEUE = '`farm submit` needs a site with scheduler = "slurm"; use `farm run` on this machine'


class Handover(BaseException):
    """A driver that is itself a batch job is near its walltime."""


@dataclass(frozen=True)
class QueuedJob:
    """A batch job whose `role` is "driver" or "worker", with its `state` and `reason` in SLURM's words."""

    id: str
    role: str
    state: str
    reason: str


class Workforce(Protocol):
    """A Dask cluster, and whatever keeps its workers there."""

    @property
    def client(self) -> Client: ...

    def tend(self, blocks_left: int) -> tuple[int, str]:
        """Replace lost workers, or raise if that is hopeless. Return their number and any queue news."""


@dataclass(frozen=True)
class Cluster(ABC):
    """One campaign's view of a site. The defaults are those of a place without a queue."""

    root: Path
    site: Site

    @abstractmethod
    def size(self) -> int:
        """How many workers it gives a large campaign."""

    @abstractmethod
    def hire(self, stack: ExitStack, manifest: Manifest, dashboard: bool) -> Workforce | None:
        """Workers that last as long as `stack`, or None to compute in this process."""

    def worker_script(self, manifest: Manifest) -> str | None:
        """The batch script of a worker job."""
        return None

    def check_submission(self, manifest: Manifest, command: list[str]) -> None:
        """Raise `InputError` if `submit` would be refused."""
        raise InputError(_NO_QUEUE)

    def submit(self, command: list[str]) -> None:
        """Queue a driver that runs `command`, and watch it just long enough to see it start."""
        raise InputError(_NO_QUEUE)

    def seconds_left(self) -> int:
        """Within a submitted driver: the time until its job is killed."""
        raise InputError(_NO_QUEUE)

    def hand_over(self, command: list[str]) -> str:
        """Within a submitted driver: queue its successor, and return that job's id."""
        raise InputError(_NO_QUEUE)

    def jobs(self) -> list[QueuedJob]:
        """The campaign's jobs that have not ended."""
        return []

    def cancel(self, role: str, keep_waiting: bool = False) -> None:
        """Cancel the jobs of this role. With `keep_waiting`, those not yet started keep their place."""
        return None


def worker_arguments(manifest: Manifest, processes: int) -> list[str]:
    folder = ["--import-folder", manifest.import_folder] if manifest.import_folder else []
    return ["--kind", manifest.settings["kind"], "--processes", str(processes), *folder]


def log_tail(path: Path, lines: int = 15) -> str:
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 4000))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])
    return f"(no log at {path})"


def describe_queue(jobs: list[QueuedJob]) -> str:
    """Such as "2 worker jobs running, 1 worker job pending (Priority)"."""
    groups: Counter[tuple[str, str]] = Counter()
    for job in jobs:
        waits = job.state == "PENDING" and job.reason != "None"
        groups[job.role, job.state.lower() + (f" ({job.reason})" if waits else "")] += 1
    return ", ".join(f"{n} {role} job{'s' * (n > 1)} {state}" for (role, state), n in groups.items())
