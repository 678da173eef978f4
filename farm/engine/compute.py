"""What a worker does with a block: compute its missing cells in batches, and write it."""

import multiprocessing
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from farm.errors import RunError
from farm.job import DONE, FAILED, PENDING, Arrays, Cells, Cube, Job
from farm.kinds import stored_job
from farm.seeds import make_cells
from farm.store import Store
from farm.store.tally import count_cells

_BATCH_SECONDS = 0.1
_MOST_BATCH_CELLS = 2**15
_FAILURES_BEFORE_DOUBT = 16
_REASON_CHARACTERS = 300

_opened = threading.local()

Evaluate = Callable[[Cells], Arrays]


@dataclass(frozen=True)
class Ticket:
    """All that a task carries. Workers get the rest from the store, once."""

    root: Path
    staging: Path
    retry_failed: bool = False


def evaluate(job: Job, cube: Cube, cells: Cells) -> Arrays:
    """The job's outputs for these cells, checked and in their stored types."""
    outputs = job.compute(cells)
    declared = {variable.name: variable for variable in cube.variables}
    if outputs.keys() != declared.keys():
        raise ValueError(f"compute returned {sorted(outputs)}, but the cube declares {sorted(declared)}")
    values = {name: np.asarray(outputs[name], variable.dtype) for name, variable in declared.items()}
    for name, variable in declared.items():
        if values[name].shape != (shape := (len(cells), *map(len, variable.extra))):
            raise ValueError(f"compute returned {name} with shape {values[name].shape}, not {shape}")
    return values


def batch_size(cube: Cube) -> int:
    return max(1, min(int(_BATCH_SECONDS / cube.seconds_per_cell), _MOST_BATCH_CELLS))


def sample_cells(cube: Cube, seed: int, count: int) -> Cells:
    """Cells from all over the cube, the same each time."""
    flat = np.random.default_rng(0).choice(cube.size, min(count, cube.size), replace=False)
    return make_cells(cube, seed, np.unravel_index(flat, cube.shape))


def compute_block(ticket: Ticket, cube_name: str, block: int, isolated: bool = False) -> None:
    """Write the block. Nothing goes back to the driver, which reads the marks when it needs counts.

    `isolated` computes in a child process, so that a cell that crashes Python merely fails.
    """
    store, job = _open(ticket)
    blocks = store.blocks(cube_name)
    layout, mark = blocks.layout, blocks.mark(block)
    values = {name: np.ascontiguousarray(each) for name, each in blocks.read(block, layout.variables).items()}
    flat = {name: each.reshape(-1, *each.shape[len(layout.grid) :]) for name, each in values.items()}
    wanted = np.flatnonzero(flat["status"] != DONE if ticket.retry_failed else flat["status"] == PENDING)
    reasons = mark.reasons if mark else {}
    if ticket.retry_failed:
        reasons.clear()
    with ExitStack() as stack:
        compute = _isolate(ticket, stack) if isolated else lambda cells: evaluate(job, layout.cube, cells)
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
                reasons[int(at[0])] = _reason(outcome)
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
    compute: Evaluate, cells: Cells, offsets: np.ndarray
) -> Iterator[tuple[np.ndarray, Arrays | Exception]]:
    """Outputs for runs of cells, and the error of each single cell that raises."""
    outcome: Arrays | Exception
    try:
        outcome = compute(cells)
    except (Exception, SystemExit) as error:
        outcome = error if isinstance(error, Exception) else RuntimeError(f"the job exited: {error}")
    if isinstance(outcome, dict) or len(cells) == 1:
        yield offsets, outcome
        return
    for half in (slice(len(cells) // 2), slice(len(cells) // 2, None)):
        yield from _bisect(compute, cells[half], offsets[half])


def _reason(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0][:_REASON_CHARACTERS]


def _stop_if_everything_fails(store: Store, cube: Cube, compute: Evaluate, error: Exception) -> None:
    """One corner of a grid may well fail whole, so try cells from all over it before giving up."""
    if count_cells(store.blocks(cube.name)).done:
        return
    cells, deadline = sample_cells(cube, store.settings["seed"], 2000), time.monotonic() + 3
    for tried in range(len(cells)):
        if isinstance(next(_bisect(compute, cells[tried : tried + 1], np.zeros(1)))[1], dict):
            return
        if tried >= _FAILURES_BEFORE_DOUBT and time.monotonic() > deadline:
            break
    details = "".join(traceback.format_exception(error)).rstrip()
    raise RunError(f"every cell that was tried failed, so the run has stopped:\n{details}")


def _evaluate_in_child(ticket: Ticket, cells: Cells) -> Arrays:
    store, job = _open(ticket)
    return evaluate(job, store.blocks(cells.cube).layout.cube, cells)


def _isolate(ticket: Ticket, stack: ExitStack) -> Evaluate:
    pools: list[ProcessPoolExecutor] = []

    def compute(cells: Cells) -> Arrays:
        # A single cell gets a second try: its process may have been killed through no fault of its own.
        for _ in range(2 if len(cells) == 1 else 1):
            if not pools:
                pools.append(
                    stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
                )
            try:
                return pools[0].submit(_evaluate_in_child, ticket, cells).result()
            except BrokenProcessPool:
                pools.pop().shutdown()
        raise RuntimeError("this cell crashes its process, or runs it out of memory")

    return compute
