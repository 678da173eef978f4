"""Counts a run's progress, and shows it: a bar on a terminal, sparse lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

_LEAST_SECONDS_BETWEEN_LINES = 10
_MOST_SECONDS_BETWEEN_LINES = 600


def describe_progress(rate: float | None, seconds_left: float | None) -> str:
    if not rate or seconds_left is None:
        return ""
    return f"{rate:,.{0 if rate >= 100 else 2}f} cells/s, {timedelta(seconds=round(seconds_left))} left"


class Meter:
    """Publishes its figures in `record`, where `farm status` finds them."""

    def __init__(self, cells: int, record: dict[str, Any], bar: Progress | None, quiet: bool) -> None:
        self.cells, self.finished, self.record = cells, 0, record
        self._bar, self._quiet = bar, quiet
        self._task = bar.add_task("starting", total=cells) if bar else None
        self._first = self._working_since = self._last_line = time.monotonic()
        self._note = ""

    def update(self, cells: int = 0, workers: int = 1, note: str = "") -> None:
        now = time.monotonic()
        if not (self.finished or cells or workers):  # a wait in the queue says nothing about the rate
            self._working_since = now
        self.finished += cells
        rate = self.finished / (now - self._working_since) if self.finished else None
        left = (self.cells - self.finished) / rate if rate else None
        self.record.update(rate=rate, seconds_left=left, workers=workers)
        parts = [f"{self.finished:,} of {self.cells:,} cells", describe_progress(rate, left), note]
        text = ", ".join(filter(None, parts))
        if self._bar and self._task is not None:
            self._bar.update(self._task, completed=self.finished, description=text)
            return
        # Lines thin out as the run goes on, but news of the queue is shown when it comes.
        pause = min(max(_LEAST_SECONDS_BETWEEN_LINES, (now - self._first) / 5), _MOST_SECONDS_BETWEEN_LINES)
        news = note and not workers and note != self._note
        if not self._quiet and (news or now - self._last_line > pause):
            print(text, file=sys.stderr, flush=True)
            self._last_line, self._note = now, note


@contextmanager
def metering(cells: int, record: dict[str, Any], quiet: bool) -> Iterator[Meter]:
    if quiet or not sys.stderr.isatty():
        yield Meter(cells, record, None, quiet)
        return
    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bar:
        yield Meter(cells, record, bar, quiet)
