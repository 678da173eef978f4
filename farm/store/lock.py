"""One driver a store. The lock's file also tells `farm status` what that driver is doing.

`flock` frees itself when its process dies, but some shared file systems keep it local to a node,
or lack it. So the holder also beats in the file, and a newcomer on another node listens for that.
"""

import fcntl
import json
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from farm.errors import InputError
from farm.store.files import LOCK, read_file

BEAT_SECONDS = 1.0
_SILENT_SECONDS = 12.0
# Written in place at a fixed size, so that a driver can still say why it stopped on a full disk.
_RECORD_BYTES = 16384
_MESSAGE_CHARACTERS = 2400


class StoreInUse(InputError):
    """Another driver holds the lock."""


class DriverLock:
    """Held from construction to `release`. What is put in `record` is published with each beat."""

    def __init__(self, root: Path) -> None:
        self._descriptor = os.open(root / LOCK, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            if _is_held(root, self._descriptor):
                holder = read_record(root)
                raise StoreInUse(
                    f"{root} is in use by another driver (process {holder.get('pid')} on "
                    f"{holder.get('host')}); wait for it, or stop it with `farm cancel`"
                )
            self.record: dict[str, Any] = {"host": socket.gethostname(), "pid": os.getpid(), "active": True}
            self._publish()
        except BaseException:
            os.close(self._descriptor)
            raise
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._heart.start()

    def release(self, message: str | None = None) -> None:
        """Let go, leaving the reason if the work was cut short."""
        self._released.set()
        self._heart.join()
        if message and len(message) > _MESSAGE_CHARACTERS:
            half = _MESSAGE_CHARACTERS // 2
            message = f"{message[:half]}\n...\n{message[-half:]}"
        self.record.update(active=False, message=message)
        with suppress(OSError):
            self._publish()
        os.close(self._descriptor)

    def _beat(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            with suppress(OSError):
                self._publish()

    def _publish(self) -> None:
        text = json.dumps({**self.record, "beat": time.time()}, ensure_ascii=False)
        os.pwrite(self._descriptor, text.encode(errors="replace").ljust(_RECORD_BYTES), 0)
        os.fsync(self._descriptor)  # or other nodes would not see it


def read_record(root: Path) -> dict[str, Any]:
    """What the present or latest driver published."""
    for _ in range(3):  # a read may fall in the middle of a beat
        with suppress(OSError, ValueError):
            return json.loads(read_file(root / LOCK))
    return {}


def driver_is_alive(root: Path) -> bool:
    """Answers at once, so it trusts the nodes' clocks where it cannot trust `flock`."""
    record = read_record(root)
    if not record.get("active"):
        return False
    with (root / LOCK).open("rb") as file:
        taken = _flock(file.fileno(), fcntl.LOCK_SH)
    if taken is False or (taken and record["host"] == socket.gethostname()):
        return not taken
    return time.time() - record["beat"] < _SILENT_SECONDS


def _is_held(root: Path, descriptor: int) -> bool:
    deadline = time.monotonic() + 2
    while (taken := _flock(descriptor, fcntl.LOCK_EX)) is False:
        if time.monotonic() > deadline:  # the wait is for a holder that was just killed, or `farm status`
            return True
        time.sleep(0.05)
    record = read_record(root)
    if not record.get("active") or (taken and record["host"] == socket.gethostname()):
        return False
    deadline = time.monotonic() + _SILENT_SECONDS
    while time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 4)
        if (latest := read_record(root)) and latest != record:
            return latest["active"]
    return False


def _flock(descriptor: int, mode: int) -> bool | None:
    """Whether the lock was taken, or None where the file system has no locks."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True
