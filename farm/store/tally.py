"""Counts a cube's cells from its marks, without opening a chunk."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from farm.store.blocks import HAS_FAILURES, UNFINISHED, WHOLE, Blocks


@dataclass(frozen=True)
class Tally:
    """`states` has a byte for each block; `counts` has the done and failed cells of those in between."""

    total: int
    done: int
    reasons: Counter[str]
    states: np.ndarray
    counts: dict[int, tuple[int, int]]

    @property
    def failed(self) -> int:
        return self.reasons.total()

    @property
    def pending(self) -> int:
        return self.total - self.done - self.failed

    def wanted(self, retry_failed: bool) -> np.ndarray:
        """For each block, whether it has cells to compute."""
        return self.states < (WHOLE if retry_failed else HAS_FAILURES)


def count_cells(blocks: Blocks) -> Tally:
    layout, states = blocks.layout, blocks.states.copy()
    done = layout.cells_in(np.flatnonzero(states == WHOLE))
    reasons: Counter[str] = Counter()
    counts = {}
    for block in np.flatnonzero(states == UNFINISHED).tolist():
        if (mark := blocks.mark(block)) is None:
            continue
        done += mark.done
        reasons.update({reason: len(cells) for reason, cells in mark.failures.items()})
        counts[block] = mark.done, mark.failed
        if mark.done + mark.failed == np.prod(layout.shape_of(block)):
            states[block] = HAS_FAILURES
    return Tally(layout.cube.size, done, reasons, states, counts)
