"""What a worker does with a block: compute its missing cells in batches, and write it."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from farm.engine.evaluation import Attempt, Failure, attempt, batch_size, sample_cells
from farm.engine.isolation import Hung, Isolated, Timed, Trail
from farm.errors import RunError
from farm.job import DONE, FAILED, PENDING, Arrays, Cells, Cube, Job
from farm.kinds import source_of, stored_job
from farm.seeds import make_cells
from farm.sources import forget_unseen
from farm.store import Store
from farm.store.files import DISK_FULL, present
from farm.store.tally import count_cells

_FAILURES_BEFORE_DOUBT = 16
# A cell's time limit, unless the user gives one.
_LEAST_CELL_SECONDS = 120
_TIMES_THE_DECLARED_COST = 100
_SECONDS_FOR_CACHES = 90

_opened = threading.local()
_importing = threading.Lock()


@dataclass(frozen=True)
class Task:
    """One attempt at a block. `marked` blocks hold cells already, and `deaths` counts workers lost on it."""

    cube: str
    block: int
    cells: int
    marked: bool = False
    attempt: int = 0
    deaths: int = 0
    isolated: bool = False

    @property
    def place(self) -> tuple[str, int]:
        return self.cube, self.block


@dataclass(frozen=True)
class Ticket:
    """What all tasks share. Workers get the rest from the store, once, and check it against this."""

    root: Path
    staging: Path
    stamps: tuple[str, ...]
    source: str | None
    retry_failed: bool = False
    cell_timeout: float | None = None

    def cell_seconds(self, cube: Cube) -> float:
        return self.cell_timeout or max(_LEAST_CELL_SECONDS, _TIMES_THE_DECLARED_COST * cube.seconds_per_cell)


class Setback(Exception):
    """An attempt that another worker may do better: this one is unfit, its disk failed, or cells hung."""

    def __init__(self, kind: Literal["unfit", "disk", "hung"], worker: str, cause: str) -> None:
        super().__init__(kind, worker, cause)
        self.kind, self.worker, self.cause = kind, worker, cause


class _Unfit(RunError):
    """This process cannot work on this campaign."""


def compute_on_worker(task: Task, ticket: Ticket) -> None:
    """`compute_block` under a time limit, telling the driver which worker any trouble was on."""
    from distributed import get_worker

    address, host = get_worker().address, socket.gethostname()
    try:
        compute_block(task, ticket, timed=True)
    except Hung:
        _opened.ticket = None  # the job and the thread are still in use
        raise Setback("hung", address, "") from None
    except _Unfit as error:
        raise Setback("unfit", address, f"the worker on {host} {error}") from None
    except OSError as error:
        if error.errno in DISK_FULL:
            raise
        raise Setback("disk", address, f"the worker on {host} cannot use the store: {error}") from None


def compute_block(task: Task, ticket: Ticket, timed: bool = False) -> None:
    """Write the block. Nothing goes back to the driver, which reads the marks when it needs counts."""
    store, job, thread = _open(ticket)
    blocks, block = store.blocks(task.cube), task.block
    layout, mark = blocks.layout, blocks.read_mark(block) if task.marked else None
    stored = blocks.read_marked(block, mark, list(layout.variables))
    values = {name: np.ascontiguousarray(each) for name, each in stored.items()}
    flat = {name: each.reshape(-1, *each.shape[len(layout.grid) :]) for name, each in values.items()}
    wanted = np.flatnonzero(flat["status"] != DONE if ticket.retry_failed else flat["status"] == PENDING)
    reasons = mark.reasons if mark and not ticket.retry_failed else {}
    seconds = ticket.cell_seconds(layout.cube)
    with closing(Isolated(store.path, ticket.source, seconds)) as child:
        compute: Attempt = partial(attempt, job, layout.cube)
        if task.isolated:
            trail = ticket.staging / f"trail-{task.cube}-{block}"
            compute = Trail(child.attempt, trail).attempt if task.deaths else child.attempt
        elif timed:
            compute = partial(thread.attempt, compute, seconds)
        any_done = bool(mark and mark.done)
        step = batch_size(layout.cube)
        for start in range(0, len(wanted), step):
            offsets = wanted[start : start + step]
            cells = make_cells(layout.cube, job.settings.seed, layout.indices(block, offsets))
            for at, outcome in _bisect(compute, cells, offsets):
                if isinstance(outcome, dict):
                    any_done = True
                    for name, column in {**outcome, "status": np.int8(DONE)}.items():
                        flat[name][at] = column
                    continue
                flat["status"][at] = FAILED
                reasons[int(at[0])] = outcome.reason
                if not any_done and len(reasons) >= min(_FAILURES_BEFORE_DOUBT, len(wanted)):
                    _stop_if_everything_fails(store, layout.cube, compute, outcome)
                    any_done = True
    if reasons and task.attempt and blocks.is_whole(block):  # an earlier attempt got through after all
        return
    blocks.write(block, values, reasons, ticket.staging)


def _open(ticket: Ticket) -> tuple[Store, Job, Timed]:
    """Each thread has its own job: a user's cluster may have several, and a job may keep buffers."""
    if getattr(_opened, "ticket", None) != ticket:
        store = _current_store(ticket)
        with _importing:
            if store.import_folder:
                forget_unseen(store.kind.partition(":")[0], store.import_folder)
            job = stored_job(store)
            if source_of(store.kind) != ticket.source:
                raise _Unfit(
                    "has other code for the job than the driver has. After an edit, reload the job's "
                    "modules, and restart the workers of a cluster of your own"
                )
        _opened.campaign, _opened.ticket = (store, job, Timed()), ticket
    return _opened.campaign


def _current_store(ticket: Ticket) -> Store:
    """This host may still remember the store as it was before it grew."""
    deadline = time.monotonic() + _SECONDS_FOR_CACHES
    while present(ticket.staging) and time.monotonic() < deadline:
        store = Store.open(ticket.root)
        if tuple(layout.stamp for layout in store.manifest.layouts) == ticket.stamps:
            for layout in store.manifest.layouts:
                blocks = store.blocks(layout.name)
                for path in (
                    blocks.marks_folder,
                    *(blocks.chunk_path(0, name).parent for name in layout.variables),
                ):
                    present(path)
            return store
        time.sleep(1)
    raise _Unfit(f"cannot see {ticket.root} as the driver does")


def _bisect(
    compute: Attempt, cells: Cells, offsets: np.ndarray
) -> Iterator[tuple[np.ndarray, Arrays | Failure]]:
    """Outputs for runs of cells, and the failure of each single cell that raises."""
    outcome = compute(cells)
    if isinstance(outcome, dict) or len(cells) == 1:
        yield offsets, outcome
        return
    for half in (slice(len(cells) // 2), slice(len(cells) // 2, None)):
        yield from _bisect(compute, cells[half], offsets[half])


def _stop_if_everything_fails(store: Store, cube: Cube, compute: Attempt, failure: Failure) -> None:
    """One corner of a grid may well fail whole, so try cells from all over it before giving up."""
    if count_cells(store.blocks(cube.name)).done:
        return
    cells, deadline = sample_cells(cube, store.settings["seed"], 2000), time.monotonic() + 3
    for tried in range(len(cells)):
        if isinstance(compute(cells[tried : tried + 1]), dict):
            return
        if tried >= _FAILURES_BEFORE_DOUBT and time.monotonic() > deadline:
            break
    raise RunError(f"every cell that was tried failed, so the run has stopped:\n{failure.traceback}")
