"""Feeds a store's missing blocks to workers, a bounded window at a time."""

from __future__ import annotations

import itertools
import math
import queue
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from farm.engine.clusters.base import Workforce
from farm.engine.compute import Task, Ticket, compute_block
from farm.engine.progress import Meter
from farm.errors import InputError, RunError
from farm.store import Store
from farm.store.files import CANCEL, DISK_FULL

if TYPE_CHECKING:
    from distributed import Future

_BLOCKS_IN_FLIGHT_PER_WORKER = 3
_LEAST_BLOCKS_IN_FLIGHT = 64
_TICK_SECONDS = 0.25
_MOST_SETBACKS = 3  # of one block; Dask reports lost workers only at every fourth


class Backlog:
    """The blocks that a store lacks, kept as a byte each."""

    def __init__(self, store: Store, retry_failed: bool) -> None:
        self.store, self.retry_failed = store, retry_failed
        self._tallies = store.tallies()
        self.cells = sum(each.pending + retry_failed * each.failed for each in self._tallies.values())
        self.blocks = sum(int(each.wanted(retry_failed).sum()) for each in self._tallies.values())

    def __iter__(self) -> Iterator[Task]:
        for name, tally in self._tallies.items():
            layout = self.store.blocks(name).layout
            for block in itertools.compress(itertools.count(), np.nditer(tally.wanted(self.retry_failed))):
                done, failed = tally.counts.get(block, (0, 0))
                settled = done if self.retry_failed else done + failed
                yield Task(name, block, math.prod(layout.shape_of(block)) - settled)


def run_here(ticket: Ticket, backlog: Backlog, meter: Meter) -> None:
    for task in backlog:
        _stop_if_cancelled(ticket)
        compute_block(task, ticket)
        meter.update(task.cells)


def run_on(workforce: Workforce, ticket: Ticket, backlog: Backlog, meter: Meter) -> None:
    from dask.utils import key_split
    from distributed import KilledWorker

    client, waiting, blocks_left = workforce.client, iter(backlog), backlog.blocks
    in_flight: dict[Future, Task] = {}
    ended: queue.SimpleQueue[Future] = queue.SimpleQueue()
    setbacks: Counter[Task] = Counter()

    def submit(tasks: list[Task], isolated: bool = False) -> None:
        # Keys that share their first part make one group, so the scheduler's memory stays flat.
        keys = [(f"block-{ticket.staging.name}", task.cube, task.block, setbacks[task]) for task in tasks]
        key_split.cache_clear()  # or Dask keeps the latest 100,000 keys, which is 45 MB
        futures = client.map(compute_block, tasks, key=keys, ticket=ticket, isolated=isolated)
        for future, task in zip(futures, tasks, strict=True):
            in_flight[future] = task
            future.add_done_callback(ended.put)

    try:
        while blocks_left:
            _stop_if_cancelled(ticket)
            workers, note = workforce.tend(blocks_left)
            window = max(_LEAST_BLOCKS_IN_FLIGHT, _BLOCKS_IN_FLIGHT_PER_WORKER * workers)
            # Topping up in batches costs the scheduler far less than one block at a time.
            room = window - len(in_flight)
            if room >= window // 4 and (tasks := list(itertools.islice(waiting, room))):
                submit(tasks)
            cells = 0
            for future in _drain(ended):
                task = in_flight.pop(future)
                error = future.exception() if future.status == "error" else None
                killed = isinstance(error, KilledWorker)
                # Workers die and shared disks stumble for many reasons, so the block is not blamed.
                if killed or (isinstance(error, OSError) and error.errno not in DISK_FULL):
                    setbacks[task] += 1
                    if setbacks[task] > _MOST_SETBACKS:
                        raise _keeps_dying(task) if killed else _explain(error)
                    submit([task], isolated=killed)
                elif error is not None or future.cancelled():
                    raise _explain(error)
                else:
                    blocks_left -= 1
                    cells += task.cells
                future.release()
            meter.update(cells, workers, note)
    finally:
        for future in in_flight:
            future.release()


def _drain(ended: queue.SimpleQueue[Future]) -> Iterator[Future]:
    with suppress(queue.Empty):
        yield ended.get(timeout=_TICK_SECONDS)
        for _ in range(ended.qsize()):
            yield ended.get_nowait()


def _stop_if_cancelled(ticket: Ticket) -> None:
    if (ticket.root / CANCEL).exists():
        raise RunError("stopped by `farm cancel`; `farm resume` carries on")


def _keeps_dying(task: Task) -> RunError:
    return RunError(
        f"workers keep dying on block {task.block}, outside the job's cells; they may need more memory. "
        "`farm resume --workers 0` shows the cause"
    )


def _explain(error: BaseException | None) -> BaseException:
    if isinstance(error, RunError | OSError):
        return error
    if error is None:
        return RunError("the Dask cluster has gone; `farm resume` carries on")
    cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return RunError(f"a worker cannot run the job: {cause}")
