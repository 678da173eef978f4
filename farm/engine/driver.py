"""Feeds a store's missing blocks to workers, a bounded window at a time, and gives lost ones to others."""

from __future__ import annotations

import heapq
import itertools
import queue
import time
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from farm.engine.backlog import Backlog
from farm.engine.clusters.base import Needs, Worker, Workforce
from farm.engine.compute import Setback, Task, Ticket, compute_block, compute_on_worker
from farm.engine.progress import Meter
from farm.engine.watch import Watch
from farm.errors import InputError, RunError
from farm.store.files import CANCEL, present

if TYPE_CHECKING:
    from distributed import Future

_BLOCKS_IN_FLIGHT_PER_WORKER = 3
_LEAST_BLOCKS_IN_FLIGHT = 64
_TICK_SECONDS = 0.25
_OLDEST_BLOCKS_SHOWN = 5
_MOST_NODES_SHOWN = 100
# Workers die for many reasons, so a block is suspected by degrees.
_DEATHS_BEFORE_ISOLATION = 2
_DEATHS_BEFORE_SOLITUDE = 3  # one such block at a time, or one's bad cell would be blamed on another
_MOST_DEATHS = 16
# Shared disks stumble now and then.
_MOST_DISK_ERRORS = 3
_SECONDS_TO_FORGET_DISK_ERRORS = 600


def run_here(ticket: Ticket, backlog: Backlog, meter: Meter) -> None:
    for task in backlog:
        stop_if_unwanted(ticket)
        compute_block(task, ticket)
        meter.update(task.cells)


def stop_if_unwanted(ticket: Ticket) -> None:
    if not present(ticket.staging):
        raise RunError(f"{ticket.root} has been moved or deleted, or another driver has taken it over")
    if present(ticket.root / CANCEL):
        raise RunError("stopped by `farm cancel`; `farm resume` carries on")


class Driver:
    """A block may be with several workers at once. They write the same bits, and the first one counts."""

    def __init__(self, workforce: Workforce, ticket: Ticket, backlog: Backlog, meter: Meter) -> None:
        self._workforce, self._ticket, self._meter = workforce, ticket, meter
        self._waiting, self._blocks_left = iter(backlog), backlog.blocks
        self._watch = Watch(backlog.store, ticket)
        self._workers: list[Worker] = []
        self._unfit: set[str] = set()
        self._disk_errors: Counter[tuple[str, float]] = Counter()
        #: The latest attempt at each block that has been given out and is not finished.
        self._open: dict[tuple[str, int], Task] = {}
        self._suspects: list[Task] = []  # waiting for their turn alone
        self._tasks: dict[Hashable, Task] = {}
        self._futures: dict[Hashable, Future] = {}
        self._ended: queue.SimpleQueue[Future] = queue.SimpleQueue()

    def run(self) -> None:
        next_look = 0.0
        try:
            while self._blocks_left:
                if time.monotonic() >= next_look:
                    self._look()
                    next_look = time.monotonic() + 1 + len(self._workers) / 1000
                self._top_up()
                self._meter.update(sum(map(self._settle, self._drain())))
        finally:
            for future in self._futures.values():
                future.release()

    def _top_up(self) -> None:
        threads = sum(worker.threads for worker in self._workers)
        window = max(_LEAST_BLOCKS_IN_FLIGHT, _BLOCKS_IN_FLIGHT_PER_WORKER * threads)
        # Topping up in batches costs the scheduler far less than one block at a time.
        room = window - len(self._open)
        if room >= window // 4 and (tasks := list(itertools.islice(self._waiting, room))):
            self._submit(tasks)
        if self._suspects and not any(map(self._is_alone, self._tasks.values())):
            task = self._suspects.pop(0)
            if self._is_latest(task):
                self._submit([task])

    def _submit(self, tasks: list[Task], elsewhere: bool = False) -> None:
        """`elsewhere` puts them first in the queue of workers that are in good order."""
        from dask.utils import key_split

        # Keys that share their first part make one group, so the scheduler's memory stays flat.
        keys = [(f"block-{self._ticket.staging.name}", task.cube, task.block, task.attempt) for task in tasks]
        key_split.cache_clear()  # or Dask keeps the latest 100,000 keys, which is 45 MB
        sound = [worker.address for worker in self._sound_workers()] if elsewhere else []
        futures = self._workforce.client.map(
            compute_on_worker,
            tasks,
            key=keys,
            workers=sound or None,
            allow_other_workers=bool(sound),
            priority=int(elsewhere),
            ticket=self._ticket,
        )
        for key, future, task in zip(keys, futures, tasks, strict=True):
            self._futures[key] = future
            self._tasks[key] = self._open[task.place] = task
            future.add_done_callback(self._ended.put)

    def _drain(self) -> Iterator[Future]:
        with suppress(queue.Empty):
            yield self._ended.get(timeout=_TICK_SECONDS)
            for _ in range(self._ended.qsize()):
                yield self._ended.get_nowait()

    def _settle(self, future: Future) -> int:
        """Deal with an attempt that has ended, and return the cells that it finished."""
        task = self._tasks.pop(future.key)
        del self._futures[future.key]
        if future.cancelled():
            raise RunError("the Dask cluster has gone; `farm resume` carries on")
        error = future.exception() if future.status == "error" else None
        future.release()
        if error is not None:
            self._recover(task, error)
        elif self._open.pop(task.place, None):
            self._watch.finished(future.key, task)
            self._blocks_left -= 1
            return task.cells
        return 0

    def _recover(self, task: Task, error: BaseException) -> None:
        from distributed import KilledWorker

        stop_if_unwanted(self._ticket)
        again = replace(task, attempt=task.attempt + 1)
        if isinstance(error, Setback):
            self._deal_with_worker(error)
            again = replace(again, isolated=task.isolated or error.kind == "hung")
        elif isinstance(error, KilledWorker):
            deaths = task.deaths + error.allowed_failures + 1
            again = replace(
                again, deaths=deaths, isolated=task.isolated or deaths >= _DEATHS_BEFORE_ISOLATION
            )
        else:
            raise _explain(error)
        if not self._is_latest(task):
            return
        if again.deaths > _MOST_DEATHS:
            raise RunError(
                f"workers keep dying on block {task.block}, outside the job's cells; they may need more "
                "memory. `farm resume --workers 0` shows the cause"
            )
        if again.deaths >= _DEATHS_BEFORE_SOLITUDE:
            self._open[task.place] = again
            self._suspects.append(again)
        else:
            self._submit([again], elsewhere=isinstance(error, Setback) and error.kind != "hung")

    def _deal_with_worker(self, setback: Setback) -> None:
        if setback.kind == "hung":  # a thread of it still is
            self._workforce.restart(setback.worker)
            return
        period = setback.worker, time.monotonic() // _SECONDS_TO_FORGET_DISK_ERRORS
        self._disk_errors[period] += 1
        if setback.kind == "unfit" or self._disk_errors[period] > _MOST_DISK_ERRORS:
            self._unfit.add(setback.worker)
            self._workforce.refuse(setback.worker, setback.cause, self._unfit)

    def _look(self) -> None:
        stop_if_unwanted(self._ticket)
        self._workers = self._watch.look(self._workforce.client, self._tasks)
        late = [worker for worker in self._workers if worker.late]
        if late:
            self._relieve(late)
        # Blocks with a late worker want another as well.
        wanted = self._blocks_left + sum(len(worker.late) for worker in late)
        news = self._workforce.tend(Needs(self._blocks_left, wanted, self._workers))
        self._meter.observe(self._workers_shown(), news, stalled=any(map(self._holds_us_up, late)))

    def _relieve(self, late: list[Worker]) -> None:
        sound = self._sound_workers()
        # When most are late and none is idle, it is the estimate that is wrong.
        worth_copying = len(sound) >= len(late) or any(len(each.running) < each.threads for each in sound)
        for worker in late:
            if sound and (worth_copying or worker.silent):
                behind = worker.queued if len(worker.late) == worker.threads else []
                for key in [*worker.late, *behind]:
                    if (task := self._tasks.get(key)) and self._is_latest(task):
                        # A silent worker is more likely frozen than held by a cell, at least the first time.
                        suspect = key in worker.late and (task.attempt > 0 or not worker.silent)
                        copy = replace(task, attempt=task.attempt + 1, isolated=task.isolated or suspect)
                        self._submit([copy], elsewhere=True)
            if worker.silent:
                self._workforce.restart(worker.address)

    def _sound_workers(self) -> list[Worker]:
        usable = (each for each in self._workers if not each.silent and each.address not in self._unfit)
        return [each for each in usable if len(each.late) < each.threads]

    def _holds_us_up(self, worker: Worker) -> bool:
        return any(self._tasks[key].place in self._open for key in worker.late)

    def _is_latest(self, task: Task) -> bool:
        return self._open.get(task.place) == task

    def _is_alone(self, task: Task) -> bool:
        return task.deaths >= _DEATHS_BEFORE_SOLITUDE and self._is_latest(task)

    def _workers_shown(self) -> dict[str, object]:
        """What `farm status` shows of the workers. It has to fit the lock's file."""
        running = (
            (seconds, self._tasks[key].place, worker.node)
            for worker in self._workers
            for key, seconds in worker.running.items()
            if self._tasks[key].place in self._open
        )
        oldest = [
            {"cube": cube, "block": block, "node": node, "seconds": round(seconds)}
            for seconds, (cube, block), node in heapq.nlargest(_OLDEST_BLOCKS_SHOWN, running)
        ]
        nodes = Counter(worker.node for worker in self._workers).most_common(_MOST_NODES_SHOWN)
        threads = sum(worker.threads for worker in self._workers)
        return {"workers": threads, "nodes": dict(sorted(nodes)), "running": oldest}


def _explain(error: BaseException) -> BaseException:
    if isinstance(error, RunError | OSError):
        return error
    cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return RunError(f"a worker cannot run the job: {cause}")
