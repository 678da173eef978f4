"""The blocks that a store lacks."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from farm.engine.compute import Task
from farm.store import Store


class Backlog:
    """Kept as a byte for each block."""

    def __init__(self, store: Store, retry_failed: bool) -> None:
        self.store, self.retry_failed = store, retry_failed
        self._tallies = store.tallies()
        self.done = sum(each.done for each in self._tallies.values())
        self.cells = sum(each.pending + retry_failed * each.failed for each in self._tallies.values())
        self.blocks = sum(int(each.wanted(retry_failed).sum()) for each in self._tallies.values())

    def __iter__(self) -> Iterator[Task]:
        for layout in sorted(self.store.manifest.layouts, key=lambda layout: not layout.cube.early):
            name, tally = layout.name, self._tallies[layout.name]
            for block in itertools.compress(itertools.count(), np.nditer(tally.wanted(self.retry_failed))):
                done, failed = tally.counts.get(block, (0, 0))
                settled = done if self.retry_failed else done + failed
                cells = math.prod(layout.shape_of(block)) - settled
                yield Task(name, block, cells, marked=block in tally.counts)
