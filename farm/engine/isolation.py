"""Three ways to try cells, each more careful than the last, so that a bad cell fails alone and by name.

`Timed` gives up on cells that hang. `Isolated` outlives cells that hang or crash Python. `Trail` lets
the next worker know which cell took a whole job down with it.
"""

import json
import math
import os
import pickle
import queue
import select
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

from farm.engine.evaluation import Attempt, Failure, attempt
from farm.errors import RunError
from farm.job import Arrays, Cells
from farm.kinds import source_of, stored_job
from farm.store import Store
from farm.store.files import read_file, write_durably

_GONE = (EOFError, BrokenPipeError, pickle.UnpicklingError)
_SECONDS_BEFORE_HALVING = 6  # a batch is meant to take a tenth of a second, and halving it costs no cell
_DEATHS_TO_BLAME_A_CELL = 3


class Hung(Exception):
    """Cells ran past their time limit."""


class Timed:
    """Computes in a thread of its own, which can be left behind where its process is not ours to kill."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Future, Attempt, Cells] | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, args=[self._calls], daemon=True).start()

    def __del__(self) -> None:
        self._calls.put(None)

    def attempt(self, compute: Attempt, seconds: float, cells: Cells) -> Arrays | Failure:
        outcome: Future[Arrays | Failure] = Future()
        self._calls.put((outcome, compute, cells))
        _await(lambda step: bool(wait([outcome], step).done), seconds)
        return outcome.result()

    @staticmethod
    def _serve(calls: queue.SimpleQueue) -> None:
        for outcome, compute, cells in iter(calls.get, None):
            try:
                outcome.set_result(compute(cells))
            except BaseException as error:
                outcome.set_exception(error)


class Isolated:
    """Computes in a child process, which ends when its input does.

    A plain subprocess, because the workers of a user's own cluster may be daemons, to which
    `multiprocessing` denies children.
    """

    def __init__(self, root: Path, source: str | None, seconds: float) -> None:
        self._root, self._source, self._seconds = root, source, seconds
        self._child: subprocess.Popen[bytes] | None = None

    def attempt(self, cells: Cells) -> Arrays | Failure:
        alone = len(cells) == 1
        # A single cell gets a second try: its process may have been killed through no fault of its own.
        for _ in range(2 if alone else 1):
            if self._child is None:
                self._start()
            try:
                self._send(cells, self._seconds if alone else min(self._seconds, _SECONDS_BEFORE_HALVING))
                return self._receive()
            except _GONE:
                self.close()
            except Hung:
                self.close()
                return _blame(cells, f"ran past its time limit of {self._seconds:g} s (--cell-timeout)")
        return _blame(cells, "crashes its process, or runs it out of memory")

    def close(self) -> None:
        if self._child is not None:
            with suppress(BrokenPipeError), self._child:
                self._child.kill()
        self._child = None

    def _start(self) -> None:
        command = [sys.executable, "-P", "-m", __name__]
        for _ in range(2):
            self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            try:
                self._send(self._root)
                if self._receive() != self._source:
                    raise RunError("the job's source has changed during the run; `farm resume` carries on")
                return
            except _GONE:
                self.close()
        raise RunError("a worker's process dies while it loads the job; it may need more memory")

    def _send(self, question: Path | Cells, seconds: float | None = None) -> None:
        assert self._child and self._child.stdin
        pickle.dump(question, self._child.stdin)
        self._child.stdin.flush()
        if seconds is not None:
            answers = select.poll()
            answers.register(self._child.stdout or 0, select.POLLIN)
            _await(lambda step: bool(answers.poll(1000 * step)), seconds)

    def _receive(self) -> Arrays | Failure:
        assert self._child and self._child.stdout
        return pickle.load(self._child.stdout)


class Trail:
    """Before each batch, writes down that the job died on it. If it did not, the next note says so."""

    def __init__(self, compute: Attempt, path: Path) -> None:
        self._compute, self._path = compute, path
        self._deaths: Counter[str] = Counter()
        self._suspects: set[int] = set()
        with suppress(FileNotFoundError, ValueError):
            self._deaths.update(json.loads(read_file(path)))

    def attempt(self, cells: Cells) -> Arrays | Failure:
        batch = f"{len(cells)} from {cells.seeds[0]}"
        if len(cells) > 1 and self._deaths[batch]:
            self._suspects.update(cells.seeds.tolist())
        go_singly = len(cells) > 1 and int(cells.seeds[0]) in self._suspects
        if go_singly or self._deaths[batch] >= _DEATHS_TO_BLAME_A_CELL:
            return _blame(cells, "gets its whole job killed, most likely for memory")
        write_durably(self._path, json.dumps(self._deaths + Counter([batch])).encode(), self._path.parent)
        return self._compute(cells)


def _await(ready: Callable[[float], bool], seconds: float) -> None:
    """In short steps, so that time spent suspended does not count."""
    steps = math.ceil(seconds)
    if not any(ready(seconds / steps) for _ in range(steps)):
        raise Hung


def _blame(cells: Cells, fault: str) -> Failure:
    """Only single cells keep their reason: a batch that fails is halved."""
    place = " ".join(f"{name}={values[0].item()}" for name, values in cells.coords.items())
    return Failure(reason := f"the cell {place} {fault}", reason)


def _serve() -> None:
    with os.fdopen(os.dup(1), "wb") as answers, suppress(*_GONE):
        os.dup2(2, 1)  # what the job prints must not mix with the answers
        store = Store.open(pickle.load(sys.stdin.buffer))
        job = stored_job(store)
        threading.Thread(target=_die_with_parent, args=[os.getppid()], daemon=True).start()
        pickle.dump(source_of(store.kind), answers)
        while True:
            answers.flush()
            cells = pickle.load(sys.stdin.buffer)
            pickle.dump(attempt(job, store.blocks(cells.cube).layout.cube, cells), answers)


def _die_with_parent(parent: int) -> None:
    """A cell that hangs would never see the end of its input."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


if __name__ == "__main__":
    _serve()
