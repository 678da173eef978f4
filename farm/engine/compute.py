"""What a worker does with a block: compute its missing cells in batches, and write it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from farm.engine.evaluation import Failure, attempt, batch_size, sample_cells
from farm.engine.isolation import Isolated
from farm.errors import RunError
from farm.job import DONE, FAILED, PENDING, Arrays, Cells, Cube, Job
from farm.kinds import stored_job
from farm.seeds import make_cells
from farm.store import Store
from farm.store.tally import count_cells

_FAILURES_BEFORE_DOUBT = 16

_opened = threading.local()

Attempt = Callable[[Cells], Arrays | Failure]


@dataclass(frozen=True)
class Task:
    cube: str
    block: int
    cells: int


@dataclass(frozen=True)
class Ticket:
    """All that a task carries. Workers get the rest from the store, once."""

    root: Path
    staging: Path
    retry_failed: bool = False


def compute_block(task: Task, ticket: Ticket, isolated: bool = False) -> None:
    """Write the block. Nothing goes back to the driver, which reads the marks when it needs counts.

    `isolated` computes in a child process, so that a cell that crashes Python merely fails.
    """
    store, job = _open(ticket)
    blocks, block = store.blocks(task.cube), task.block
    layout, mark = blocks.layout, blocks.mark(block)
    values = {name: np.ascontiguousarray(each) for name, each in blocks.read(block, layout.variables).items()}
    flat = {name: each.reshape(-1, *each.shape[len(layout.grid) :]) for name, each in values.items()}
    wanted = np.flatnonzero(flat["status"] != DONE if ticket.retry_failed else flat["status"] == PENDING)
    reasons = mark.reasons if mark else {}
    if ticket.retry_failed:
        reasons.clear()
    with closing(Isolated(store.path)) as child:
        compute = child.attempt if isolated else partial(attempt, job, layout.cube)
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
    blocks.write(block, values, reasons, ticket.staging)


def _open(ticket: Ticket) -> tuple[Store, Job]:
    """Each thread has its own job: a user's cluster may have several, and a job may keep buffers."""
    if getattr(_opened, "ticket", None) != ticket:
        store = Store.open(ticket.root)
        _opened.campaign, _opened.ticket = (store, stored_job(store)), ticket
    return _opened.campaign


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
