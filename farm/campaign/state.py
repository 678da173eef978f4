"""`farm status`: what a store holds and what is working on it, from any shell."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from farm.engine.slurm_queue import QueuedJob, campaign_jobs
from farm.errors import RunError
from farm.store import Store
from farm.store.files import LOGS
from farm.store.lock import driver_is_alive, read_record

_MOST_REASONS = 20


@dataclass(frozen=True)
class Status:
    """The counts are those of the root cube; `groups` has them for any others, such as controls.

    `state` is "running", "queued", "complete" (no cell pending) or "stopped"; `message` says why.
    `computed` and `summary` are set by the call that computed or reduced.
    """

    store: Path
    kind: str
    state: str
    total: int
    done: int
    failed: int
    pending: int
    groups: dict[str, dict[str, int]]
    failures: dict[str, int]
    reductions: list[str]
    queue: list[QueuedJob]
    workers: int = 0
    rate: float | None = None
    seconds_left: float | None = None
    message: str | None = None
    computed: int = 0
    summary: list[dict[str, Any]] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Every cell of every cube is done."""
        return self.done == self.total and all(each["done"] == each["total"] for each in self.groups.values())


def status(store: str | Path) -> Status:
    """Count a store's cells and look at its driver and queue. It runs none of the job's code."""
    opened = Store.open(store)
    queue = []
    if (opened.path / LOGS).exists():  # only a campaign that has been on SLURM asks it
        with suppress(RunError):
            queue = [job for job in campaign_jobs(opened.path) if not job.ended]
    running, record, tallies = driver_is_alive(opened.path), read_record(opened.path), opened.tallies()
    counts = {
        name: {"total": each.total, "done": each.done, "failed": each.failed, "pending": each.pending}
        for name, each in tallies.items()
    }
    message = record.get("message")
    if running or any(job.role == "driver" and job.live for job in queue):
        state, message = "running" if running else "queued", None
    elif any(each.pending for each in tallies.values()):
        state = "stopped"
        message = "the driver was killed" if record.get("active") else message or _driver_log(opened.path)
    else:
        state = "complete"
    reasons = sum((each.reasons for each in tallies.values()), Counter[str]())
    failures = dict(reasons.most_common(_MOST_REASONS))
    if others := reasons.total() - sum(failures.values()):
        failures["other reasons"] = others
    root = counts.pop("")
    return Status(
        opened.path,
        opened.kind,
        state,
        root["total"],
        root["done"],
        root["failed"],
        root["pending"],
        counts,
        failures,
        opened.manifest.reductions,
        queue,
        record.get("workers", 0) if running else 0,
        record.get("rate"),
        record.get("seconds_left") if running else None,
        message,
    )


def _driver_log(root: Path) -> str | None:
    """A submitted driver that could not even start leaves only its log."""
    from farm.engine.local import log_tail

    logs = sorted((root / LOGS).glob("driver-*.log"), key=lambda log: log.stat().st_mtime)
    return f"the end of {logs[-1]}:\n{log_tail(logs[-1])}" if logs else None
