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
from farm.engine.evaluation import batch_size, evaluate, sample_cells
from farm.engine.local import available_cores, worker_arguments
from farm.errors import RunError
from farm.job import Job
from farm.store.blocks import encode_chunk
from farm.store.layout import Layout

_PILOT_SECONDS = 2.0
_LEAST_PILOT_BATCHES = 8
_FILE_SYSTEM_BLOCK_BYTES = 4096


@dataclass(frozen=True)
class Plan:
    """`cells` counts the root cube and `other_cells` the rest. Times leave out start-up and the queue."""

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
    """Estimate a whole campaign from cells drawn all over it. Nothing is written or submitted."""
    loaded, manifest, root = job_campaign(job, out, overrides)
    where = read_site(site, workers)
    script, cores = None, available_cores() if where.workers is None else max(1, where.workers)
    if where.scheduler == "slurm":
        from farm.engine.slurm_scripts import worker_job

        arguments = worker_arguments(loaded.settings.kind, manifest.import_folder, where.cores)
        script, cores = worker_job(where, root, arguments).job_script(), where.jobs * where.cores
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
        loaded.settings.kind,
        cells,
        sum(others),
        sum(map(len, manifest.layouts)),
        longest_block,
        cores,
        core_seconds / 3600,
        max(core_seconds / cores, longest_block),
        disk_bytes + files * _FILE_SYSTEM_BLOCK_BYTES // 2,
        files,
        script,
    )


def _pilot(job: Job, layout: Layout) -> tuple[float, float]:
    """Seconds and stored bytes for each cell."""
    cube = layout.cube
    step = min(batch_size(cube), math.prod(layout.block_shape))
    cells = sample_cells(cube, job.settings.seed, 64 * step)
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
