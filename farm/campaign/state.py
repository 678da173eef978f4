"""`farm status`: what a store holds and what is working on it, from any shell."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from farm.engine.clusters import cluster_for
from farm.engine.clusters.base import QueuedJob, log_tail
from farm.errors import RunError
from farm.store import Store
from farm.store.files import LOGS, present
from farm.store.lock import driver_is_alive, read_record

_MOST_REASONS = 20


@dataclass(frozen=True)
class Status:
    """What a store holds, and what is working on it.

    Attributes:
        store: The campaign's folder.
        kind: The job file's `kind`.
        state: "running", "queued", "complete" (no cell pending) or "stopped".
        total: Cells of the root cube, which `done`, `failed` and `pending` divide.
        groups: The same four counts for each other cube, such as controls.
        failures: Failed cells by reason.
        reductions: Names of the groups that the latest reduction wrote.
        queue: The campaign's batch jobs.
        workers: Workers that have joined the running driver.
        nodes: Those workers by node.
        running: The `cube`, `block`, `node` and `seconds` of the blocks that have been running longest.
        note: What a running or queued campaign is waiting for.
        rate: Cells a second, in the present or latest run.
        seconds_left: Time to the end at that rate; None while blocks are overdue or no worker is there.
        message: Why the last driver stopped early.
        sources: A checksum for each version of a user's job that has computed cells.
        computed: Cells that this call computed.
        summary: The job's headline results, if this call reduced.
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
    nodes: dict[str, int] = field(default_factory=dict)
    running: list[dict[str, str | int]] = field(default_factory=list)
    note: str | None = None
    rate: float | None = None
    seconds_left: float | None = None
    message: str | None = None
    sources: list[str] = field(default_factory=list)
    computed: int = 0
    summary: list[dict[str, Any]] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Every cell of every cube is done."""
        return self.done == self.total and all(each["done"] == each["total"] for each in self.groups.values())


def status(store: str | Path) -> Status:
    """Count a store's cells and look at its driver and queue. It runs none of the job's code.

    Args:
        store: The campaign's folder.
    """
    opened = Store.open(store)
    queue, trouble = [], None
    try:
        queue = cluster_for(opened.path).jobs()
    except RunError as error:
        trouble = f"the queue is unknown: {error}"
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
    live = record if running else {}
    note = record.get("note") if state in ("running", "queued") else None
    root = counts.pop("")
    return Status(
        opened.path,
        opened.kind,
        state,
        root["total"],
        root["done"],
        root["failed"],
        root["pending"],
        groups=counts,
        failures=failures,
        reductions=opened.manifest.reductions,
        queue=queue,
        workers=live.get("workers", 0),
        nodes=live.get("nodes", {}),
        running=live.get("running", []),
        note="; ".join(filter(None, [note, trouble])) or None,
        rate=record.get("rate"),
        seconds_left=live.get("seconds_left"),
        sources=_sources(opened.runs, sum(each.done for each in tallies.values())),
        message=message,
    )


def _sources(runs: list[dict[str, Any]], done: int) -> list[str]:
    """A run has computed cells if the next one, or the present, has another count of them."""
    after = [run.get("cells_done") for run in runs[1:]] + [done]
    fruitful = [run for run, count in zip(runs, after, strict=False) if run.get("cells_done") != count]
    return list(dict.fromkeys(run["source"] for run in fruitful if run.get("source")))


def _driver_log(root: Path) -> str | None:
    """A submitted driver that could not even start leaves only its log."""
    if not present(root / LOGS):
        return None
    logs = sorted(filter(present, (root / LOGS).glob("driver-*.log")), key=lambda log: log.stat().st_mtime)
    if not logs:
        return "none has started: it was cancelled, or its node cannot see the store"
    return f"the end of {logs[-1]}:\n{log_tail(logs[-1])}"
