"""Keeps a driver orderly under signals, a full disk and a read-only machine."""

import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from farm.errors import InputError, RunError
from farm.store.files import BOOKKEEPING, DISK_FULL


@contextmanager
def plain_disk_errors(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in DISK_FULL
        if not root.exists() and not full:
            raise InputError(f"cannot create {root}: {error.strerror}; choose another --out") from None
        cause = f"the disk is full ({error.strerror}); make room" if full else f"{error}; mend that"
        raise RunError(
            f"work on {root} has stopped: {cause}, then run again. Finished blocks are kept."
        ) from error


@contextmanager
def signals_as_errors() -> Iterator[None]:
    """Unwind on SIGTERM and SIGHUP as on Ctrl-C, so that worker jobs are cancelled and keys removed."""

    def stop(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # a second one must not cut the clean-up short
        raise Stopped(f"stopped by {signal.Signals(number).name}; `farm resume` carries on")

    in_main_thread = threading.current_thread() is threading.main_thread()
    ours = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) == signal.SIG_DFL]
    for number in ours if in_main_thread else []:
        signal.signal(number, stop)
    try:
        yield
    except Stopped as error:
        raise RunError(str(error)) from None
    finally:
        for number in ours if in_main_thread else []:
            signal.signal(number, signal.SIG_DFL)


class Stopped(BaseException):
    """Not an `Exception`, or a cell that is computing in this process would take it for its own failure."""


@contextmanager
def temporary_folder(root: Path) -> Iterator[None]:
    """Dask, TLS and matplotlib all need one. Where nothing else is writable, it goes in the store."""
    usable = False
    with suppress(FileNotFoundError):
        usable = bool(tempfile.gettempdir())
    if usable:
        yield
        return
    (root / BOOKKEEPING).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root / BOOKKEEPING) as os.environ["TMPDIR"]:
        try:
            yield
        finally:
            del os.environ["TMPDIR"]
            tempfile.tempdir = None
