"""Counts a run's progress, and shows it: a bar on a terminal, sparse lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from farm.engine.clusters.base import News

_LEAST_SECONDS_BETWEEN_LINES = 10
_MOST_SECONDS_BETWEEN_LINES = 600
_NOTE_CHARACTERS = 1500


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
        self._first = self._working_since = self._last_line = self._last_look = time.monotonic()
        self._note = self._note_shown = ""
        self._stalled, self._seconds_waited = False, 0.0
        self._staffed_at: float | None = None
        record["workers"] = 1

    def observe(self, workers: dict[str, object], news: News, stalled: bool) -> None:
        """Take in the `workers` as `farm status` shows them, and whether an overdue block holds us up."""
        now = time.monotonic()
        self._seconds_waited += news.waiting * (now - self._last_look)
        self._last_look, self._note, self._stalled = now, news.note, stalled or not workers["workers"]
        notes = [news.note, "some blocks are overdue" * stalled]
        if workers["workers"]:
            self._staffed_at = now
        elif self._staffed_at is None:
            notes.append(f"no worker has joined in {timedelta(seconds=round(now - self._first))}")
        else:
            notes.append(f"no worker for {timedelta(seconds=round(now - self._staffed_at))}")
        if self._staffed_at is None and not self.finished:  # a wait in the queue says nothing about the rate
            self._working_since = now
        note = "; ".join(filter(None, notes))[:_NOTE_CHARACTERS]
        self.record.update(workers, note=note, mostly_waiting=2 * self._seconds_waited > now - self._first)

    def update(self, cells: int) -> None:
        now = time.monotonic()
        self.finished += cells
        rate = self.finished / (now - self._working_since) if self.finished else None
        left = (self.cells - self.finished) / rate if rate and not self._stalled else None
        self.record.update(rate=rate, seconds_left=left, finished=self.finished)
        parts = [
            f"{self.finished:,} of {self.cells:,} cells",
            describe_progress(rate, left),
            self.record.get("note"),
        ]
        text = ", ".join(filter(None, parts))
        if self._bar and self._task is not None:
            self._bar.update(self._task, completed=self.finished, description=text)
            return
        # Lines thin out as the run goes on, but news of the queue is shown when it comes.
        pause = min(max(_LEAST_SECONDS_BETWEEN_LINES, (now - self._first) / 5), _MOST_SECONDS_BETWEEN_LINES)
        news = self._note and not self.record["workers"] and self._note != self._note_shown
        if not self._quiet and (news or now - self._last_line > pause):
            print(text, file=sys.stderr, flush=True)
            self._last_line, self._note_shown = now, self._note


@contextmanager
def metering(cells: int, record: dict[str, Any], quiet: bool) -> Iterator[Meter]:
    if quiet or not sys.stderr.isatty():
        yield Meter(cells, record, None, quiet)
        return
    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bar:
        yield Meter(cells, record, bar, quiet)
