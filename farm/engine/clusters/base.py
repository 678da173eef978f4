"""What a cluster does for a campaign: provide workers, and queue, list and cancel its jobs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from farm.engine.site import Site
from farm.errors import InputError
from farm.store.files import present
from farm.store.manifest import Manifest

if TYPE_CHECKING:
    from distributed import Client

_NO_QUEUE = '`farm submit` needs a site with scheduler = "slurm"; use `farm run` on this machine'


class Handover(BaseException):
    """A driver that is itself a batch job is near its walltime."""


@dataclass(frozen=True)
class QueuedJob:
    """One of a campaign's batch jobs.

    Attributes:
        id: Its number in the queue.
        role: "driver" or "worker".
        state: Such as "PENDING" or "RUNNING", in SLURM's words, as is the `reason` for a wait.
        node: Where it runs, once it has started.
        live: Whether it is running or still to run.
    """

    id: str
    role: str
    state: str
    reason: str
    node: str
    live: bool


@dataclass(frozen=True)
class Worker:
    """A Dask worker at one moment: the keys that it is `running`, with their seconds, and has `queued`."""

    address: str
    node: str
    job: str
    threads: int
    running: dict[Hashable, float]
    queued: list[Hashable]
    late: list[Hashable]
    silent: bool


@dataclass(frozen=True)
class Needs:
    """What a driver has, and how many workers it could use."""

    blocks_left: int
    workers_wanted: int
    workers: list[Worker]


@dataclass(frozen=True)
class News:
    """A `note` for the user, and whether the campaign is merely `waiting` its turn in a queue."""

    note: str = ""
    waiting: bool = False


class Workforce(Protocol):
    """A Dask cluster, and whatever keeps its workers there. No method waits for a queue."""

    @property
    def client(self) -> Client: ...

    def tend(self, needs: Needs) -> News:
        """Replace lost workers, or raise if that is hopeless."""

    def restart(self, address: str) -> None:
        """Replace a worker that is stuck, if it is ours to replace."""

    def refuse(self, address: str, cause: str, unfit: set[str]) -> None:
        """Do without a worker that cannot do the work, as none in `unfit` can, or raise."""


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

    def seconds_left(self) -> float:
        """Within a submitted driver: the time until its job is killed."""
        raise InputError(_NO_QUEUE)

    def hand_over(self, command: list[str], deadline: float, waiting: Callable[[str], None]) -> str:
        """Within a submitted driver: see to a successor by the monotonic `deadline`, and return its id.

        `waiting` hears the cause of each delay.
        """
        raise InputError(_NO_QUEUE)

    def jobs(self) -> list[QueuedJob]:
        """The campaign's jobs that have not ended."""
        return []

    def cancel(self, role: str) -> None:
        """Cancel the jobs of this role."""
        return None


def worker_name(node: str, job: str, process: int) -> str:
    """Our own workers say in their names where they are."""
    return f"farm {node} {job} {process}"


def parse_worker_name(name: str, host: str = "") -> tuple[str, str, int]:
    """The node, job and process. Of another's worker only the `host` is known."""
    match name.split(" "):
        case ["farm", node, job, process] if process.isdigit():
            return node, job, int(process)
    return host, "", 0


def worker_arguments(manifest: Manifest, processes: int) -> list[str]:
    folder = ["--import-folder", manifest.import_folder] if manifest.import_folder else []
    return ["--kind", manifest.settings["kind"], "--processes", str(processes), *folder]


def log_tail(path: Path, lines: int = 15) -> str:
    present(path)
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
