"""The contract that every Job keeps. Call `check_job` from your own tests, with a small job."""

from pathlib import Path

import numpy as np
import xarray as xr

from farm.campaign.files import Source, read_job
from farm.campaign.reduction import reduce
from farm.campaign.running import resume, run
from farm.campaign.template import init
from farm.engine.evaluation import evaluate, sample_cells
from farm.job import Arrays, Job
from farm.kinds import stored_job
from farm.store import Store


def check_job(job: Source, folder: str | Path) -> None:
    """Run the job into `folder`, and raise `AssertionError` naming the first rule that it breaks."""
    loaded = read_job(job)
    outcome = run(job, Path(folder) / "contract.zarr", workers=0, quiet=True)
    _require(outcome.ok, f"every cell is done (failures: {outcome.failures})")
    store = Store.open(outcome.store)
    reloaded = stored_job(store)
    _require(reloaded.settings == loaded.settings, "its settings survive being stored")
    _require(_same(loaded.prepared, reloaded.prepared), "prepare gives the same arrays each time")
    _require(bool(init(store.kind)), "farm init can describe it")
    _check_cells(loaded, store)
    groups = [layout.name for layout in store.manifest.layouts] + store.manifest.reductions
    before = {group: store.dataset(group).load() for group in groups}
    _check_labels(loaded, store)

    store.blocks().erase(0)
    reduce(store.path, partial=True)
    resume(store.path, workers=0, quiet=True)
    for group, expected in before.items():
        _require(store.dataset(group).identical(expected), f"a resumed run gives the same {group or 'cube'}")


def _check_cells(job: Job, store: Store) -> None:
    for cube in job.cubes():
        cells, stored = sample_cells(cube, job.settings.seed, 3), store.dataset(cube.name)
        where = {name: xr.DataArray(index, dims="_cell") for name, index in cells.indices.items()}
        together = evaluate(job, cube, cells)
        expected = {name: stored[name].isel(where).transpose("_cell", ...).values for name in together}
        _require(_same(together, expected), "a cell's values depend only on its seed and coordinates")
        alone = evaluate(job, cube, cells[-1:])
        last = {name: values[-1:] for name, values in together.items()}
        _require(_same(alone, last), "a cell's values do not depend on the rest of its batch")


def _check_labels(job: Job, store: Store) -> None:
    cubes = [variable for cube in job.cubes() for variable in cube.variables]
    labels = {variable.name: (variable.units, variable.long_name) for variable in cubes}
    for group, dataset in job.reduce(store).items():
        for name, variable in dataset.data_vars.items():
            labels[f"{group}/{name}"] = variable.attrs.get("units", ""), variable.attrs.get("long_name", "")
    for label, pair in labels.items():
        _require(all(pair), f"{label} has units and a long_name")


def _same(first: Arrays, second: Arrays) -> bool:
    return first.keys() == second.keys() and all(
        np.array_equal(first[name], second[name], equal_nan=np.asarray(first[name]).dtype.kind == "f")
        for name in first
    )


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise AssertionError(f"the job breaks the rule that {rule}")
