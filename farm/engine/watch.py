"""Which block each worker is on, for how long, and whether that is too long."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from farm.engine.clusters.base import Worker, parse_worker_name
from farm.engine.compute import Task, Ticket
from farm.store import Store

if TYPE_CHECKING:
    from distributed import Client, Scheduler

_GRACE_SECONDS = 30
_SILENT_SECONDS = 25  # Dask's heartbeats are 19 s apart at 3,600 workers
_LONGEST_TICK_SECONDS = 10
_BLOCKS_REMEMBERED = 64


class Watch:
    """Its clock stands still while the driver does, so that a laptop's sleep makes nothing overdue."""

    def __init__(self, store: Store, ticket: Ticket) -> None:
        self._cubes = {layout.name: layout.cube for layout in store.manifest.layouts}
        self._ticket = ticket
        self._now, self._last_look = 0.0, time.monotonic()
        self._started: dict[tuple[str, Hashable], float] = {}
        self._ages: dict[Hashable, float] = {}
        self._heard: dict[str, tuple[float, float]] = {}
        self._durations = defaultdict[str, deque[float]](lambda: deque(maxlen=_BLOCKS_REMEMBERED))

    def look(self, client: Client, tasks: Mapping[Hashable, Task]) -> list[Worker]:
        """Every worker. `tasks` has what each of our keys stands for."""
        self._now += min(time.monotonic() - self._last_look, _LONGEST_TICK_SECONDS)
        self._last_look = time.monotonic()
        usual = {cube: float(np.quantile(seconds, 0.75)) for cube, seconds in self._durations.items()}
        workers, started, heard = [], {}, {}
        for address, name, host, threads, beat, keys in client.run_on_scheduler(_survey):
            earlier = self._heard.get(address)
            heard[address] = earlier if earlier and earlier[0] == beat else (beat, self._now)
            silent = self._now - heard[address][1] > _SILENT_SECONDS
            # Dask says what a worker holds. It runs what it has begun, and then the most urgent.
            keys = sorted(keys, key=lambda key: self._started.get((address, key), np.inf))
            running, late = {}, []
            for key in filter(tasks.__contains__, keys[:threads]):
                started[address, key] = self._started.get((address, key), self._now)
                running[key] = self._now - started[address, key]
                if running[key] > self._allowance(tasks[key], usual, silent):
                    late.append(key)
            node, job, _ = parse_worker_name(name, host)
            workers.append(Worker(address, node, job, threads, running, keys[threads:], late, silent))
        self._started, self._heard = started, heard
        self._ages = {key: self._now - start for (_, key), start in started.items()}
        return workers

    def finished(self, key: Hashable, task: Task) -> None:
        if not task.isolated:
            self._durations[task.cube].append(self._ages.get(key, 0.0))

    def _allowance(self, task: Task, usual: Mapping[str, float], silent: bool) -> float:
        cube = self._cubes[task.cube]
        seconds = 1.5 * usual.get(task.cube, task.cells * cube.seconds_per_cell) + _GRACE_SECONDS
        if task.isolated and not silent:  # it keeps time for its own cells
            return (seconds + 2 * self._ticket.cell_seconds(cube)) * 2**task.attempt
        return seconds


def _survey(dask_scheduler: Scheduler) -> list[tuple[str, str, str, int, float, list[Hashable]]]:
    rows = []
    for each in dask_scheduler.workers.values():
        keys: list[Hashable] = [
            task.key for task in sorted(each.processing, key=lambda task: task.priority or ())
        ]
        rows.append((each.address, str(each.name), each.host, each.nthreads, each.last_seen, keys))
    return rows
