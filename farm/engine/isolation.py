"""Computes cells in a child process, so that one that crashes Python merely fails.

A plain subprocess, because the workers of a user's own cluster may be daemons, to which
`multiprocessing` denies children. The child ends when its input does.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from farm.engine.evaluation import Failure, attempt
from farm.errors import RunError
from farm.job import Arrays, Cells
from farm.kinds import stored_job
from farm.store import Store

_GONE = (EOFError, BrokenPipeError, pickle.UnpicklingError)


class Isolated:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._child: subprocess.Popen[bytes] | None = None

    def attempt(self, cells: Cells) -> Arrays | Failure:
        # A single cell gets a second try: its process may have been killed through no fault of its own.
        for _ in range(2 if len(cells) == 1 else 1):
            if self._child is None:
                self._start()
            try:
                return self._ask(cells)
            except _GONE:
                self.close()
        reason = "this cell crashes its process, or runs it out of memory"
        return Failure(reason, reason)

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
                self._ask(self._root)
                return
            except _GONE:
                self.close()
        raise RunError("a worker's process dies while it loads the job; it may need more memory")

    def _ask(self, question: Path | Cells) -> Arrays | Failure:
        assert self._child and self._child.stdin and self._child.stdout
        pickle.dump(question, self._child.stdin)
        self._child.stdin.flush()
        return pickle.load(self._child.stdout)


def _serve() -> None:
    with os.fdopen(os.dup(1), "wb") as answers, suppress(*_GONE):
        os.dup2(2, 1)  # what the job prints must not mix with the answers
        store = Store.open(pickle.load(sys.stdin.buffer))
        job, answer = stored_job(store), None
        while True:
            pickle.dump(answer, answers)
            answers.flush()
            cells = pickle.load(sys.stdin.buffer)
            answer = attempt(job, store.blocks(cells.cube).layout.cube, cells)


if __name__ == "__main__":
    _serve()
