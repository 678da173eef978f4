"""Calls a job on a batch of cells, and checks what comes back."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from farm.job import Arrays, Cells, Cube, Job, Variable
from farm.seeds import make_cells

_BATCH_SECONDS = 0.1
_MOST_BATCH_CELLS = 2**15
_REASON_CHARACTERS = 300


@dataclass(frozen=True)
class Failure:
    reason: str
    traceback: str


Attempt = Callable[[Cells], Arrays | Failure]


def evaluate(job: Job, cube: Cube, cells: Cells) -> Arrays:
    """The job's outputs for these cells, checked and in their stored types."""
    outputs = job.compute(cells)
    declared = {variable.name: variable for variable in cube.variables}
    if outputs.keys() != declared.keys():
        raise ValueError(f"compute returned {sorted(outputs)}, but the cube declares {sorted(declared)}")
    values = {name: _as_stored(np.asarray(outputs[name]), variable) for name, variable in declared.items()}
    for name, variable in declared.items():
        if values[name].shape != (shape := (len(cells), *map(len, variable.extra))):
            raise ValueError(f"compute returned {name} with shape {values[name].shape}, not {shape}")
    return values


def attempt(job: Job, cube: Cube, cells: Cells) -> Arrays | Failure:
    try:
        return evaluate(job, cube, cells)
    except (Exception, SystemExit) as error:
        reason = f"{type(error).__name__}: {error}".strip().splitlines()[0][:_REASON_CHARACTERS]
        return Failure(reason, traceback.format_exc().rstrip())


def batch_size(cube: Cube) -> int:
    return max(1, min(int(_BATCH_SECONDS / cube.seconds_per_cell), _MOST_BATCH_CELLS))


def sample_cells(cube: Cube, seed: int, count: int, run: int = 1) -> Cells:
    """Cells from all over the cube, the same each time, in runs of so many neighbours."""
    starts = np.random.default_rng(0).choice(cube.size // run, min(count, cube.size) // run, replace=False)
    flat = np.add.outer(run * starts, np.arange(run)).ravel()
    return make_cells(cube, seed, np.unravel_index(flat, cube.shape))


def _as_stored(values: np.ndarray, variable: Variable) -> np.ndarray:
    """A luminosity of 10⁴⁵ erg/s would otherwise be stored, as done, as float32's infinity."""
    with np.errstate(all="ignore"):
        stored = values.astype(variable.dtype, copy=False)
    if stored is not values:
        floats = stored.dtype.kind == "f"
        if (np.isinf(stored) & np.isfinite(values) if floats else stored != values).any():
            raise OverflowError(f"{variable.name} does not fit {variable.dtype}; declare a wider dtype")
    return stored
