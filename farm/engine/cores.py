"""How many cores this process may keep busy."""

import math
import os
from contextlib import suppress
from pathlib import Path


def available_cores(proc: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")) -> int:
    """The fewer of its processors and any CPU quota. Dask's own count misses a quota on a parent cgroup."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for line in proc.read_text().splitlines() if proc.exists() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):  # no such file, or "max"
                    limits.append(_quota(mount / controllers / folder, version_1=bool(controllers)))
    return min(limit for limit in limits if limit > 0)


def _quota(folder: Path, version_1: bool) -> int:
    names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if version_1 else ["cpu.max"]
    quota, period = " ".join((folder / name).read_text() for name in names).split()
    return math.ceil(int(quota) / int(period))  # 0 for version 1's "no quota", which is -1
