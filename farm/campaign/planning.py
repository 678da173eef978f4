"""`farm plan`: validate a job, time a small pilot, and estimate the campaign's cost."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from farm.campaign.files import Source, read_site
from farm.campaign.loading import job_campaign
from farm.engine.clusters import cluster_for
from farm.engine.evaluation import batch_size, evaluate, sample_cells
from farm.errors import RunError
from farm.job import Job
from farm.store.chunks import encode_chunk
from farm.store.layout import Layout

_PILOT_SECONDS = 2.0
_LEAST_PILOT_BATCHES = 8
_FILE_SYSTEM_BLOCK_BYTES = 4096


@dataclass(frozen=True)
class Plan:
    """What a campaign would cost. Times leave out start-up and the queue.

    Attributes:
        kind: The job file's `kind`.
        cells: Cells of the root cube.
        other_cells: Cells of all other cubes, such as controls.
        blocks: Pieces of work, each one chunk of every variable.
        block_seconds: Time of the longest block on one core.
        workers: Worker processes that the site gives.
        core_hours: Time of all cells on one core.
        wall_seconds: Time on those workers.
        disk_bytes: Size of the finished store.
        files: Files and folders in it.
        batch_script: The script of a worker job, on a cluster.
    """

    kind: str
    cells: int
    other_cells: int
    blocks: int
    block_seconds: float
    workers: int
    core_hours: float
    wall_seconds: float
    disk_bytes: int
    files: int
    batch_script: str | None


def plan(
    job: Source,
    out: str | Path | None = None,
    *,
    workers: int | None = None,
    site: Source | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Plan:
    """Estimate a whole campaign from cells drawn all over it. Nothing is written or submitted.

    Args:
        job: A job file, or a dict of its contents.
        out: The store that the batch script names; by default `storage/JOB.zarr`.
        workers: Worker processes, in place of the site's.
        site: A site file or dict; by default this machine.
        overrides: Settings to change, by dotted key.
    """
    loaded, manifest, root = job_campaign(job, out, overrides)
    where = read_site(site, workers)
    cluster = cluster_for(root, where)
    disk_bytes = sum(array.nbytes for array in loaded.prepared.values())
    core_seconds, longest_block, files = 0.0, 0.0, 0
    for layout in manifest.layouts:
        cell_seconds, cell_bytes = _pilot(loaded, layout)
        core_seconds += cell_seconds * layout.cube.size
        longest_block = max(longest_block, cell_seconds * math.prod(layout.block_shape))
        disk_bytes += round(cell_bytes * layout.cube.size)
        # Chunks and a mark for each block; a folder and metadata for each array, and the axes' values.
        files += len(layout) * (len(layout.variables) + 1) + 2 * len(layout.variables) + 3 * len(layout.grid)
    cells, *others = (layout.cube.size for layout in manifest.layouts)
    return Plan(
        kind=loaded.settings.kind,
        cells=cells,
        other_cells=sum(others),
        blocks=sum(map(len, manifest.layouts)),
        block_seconds=longest_block,
        workers=cluster.size(),
        core_hours=core_seconds / 3600,
        wall_seconds=max(core_seconds / cluster.size(), longest_block),
        disk_bytes=disk_bytes + files * _FILE_SYSTEM_BLOCK_BYTES // 2,
        files=files,
        batch_script=cluster.worker_script(manifest),
    )


def _pilot(job: Job, layout: Layout) -> tuple[float, float]:
    """Seconds and stored bytes for each cell."""
    cube = layout.cube
    step = min(batch_size(cube), math.prod(layout.block_shape))
    if cube.together:
        step = math.prod(cube.shape[-cube.together :])
    cells = sample_cells(cube, job.settings.seed, 64 * step, run=step if cube.together else 1)
    with suppress(Exception):
        evaluate(job, cube, cells[:1])  # compiles and imports, which a run does only once
    outputs, seconds, failure = [], 0.0, None
    with threadpool_limits(1):
        for start in range(0, len(cells), step):
            began = time.perf_counter()
            try:
                outputs.append(evaluate(job, cube, cells[start : start + step]))
                seconds += time.perf_counter() - began
            except Exception as error:
                failure, step = error, 1  # single cells from here on, so that some get through
            if seconds > _PILOT_SECONDS and (len(outputs) >= _LEAST_PILOT_BATCHES or seconds > 60):
                break
    if not outputs:
        raise RunError(f"every cell of the pilot failed: {type(failure).__name__}: {failure}")
    columns = [np.concatenate([batch[name] for batch in outputs]) for name in outputs[0]]
    count = len(columns[0])
    return seconds / count, sum(min(len(encode_chunk(each)), each.nbytes) for each in columns) / count
