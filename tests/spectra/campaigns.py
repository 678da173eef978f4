"""Small `broad-line` jobs, and hand-made cells to try them on."""

import numpy as np

from farm.job import Cells
from farm.settings import validate
from farm.spectra.job import BroadLineJob


def job_file(**changes):
    grid = {"z": [5.0], "noise": [6e-21, 2.4e-20], "log_mstar": [8, 11], "log_mbh": [5, 6.5, 8]}
    return {
        "kind": "broad-line",
        "seed": 1,
        "realizations": 20,
        **changes,
        "grid": grid | changes.get("grid", {}),
    }


def make_job(**changes):
    return BroadLineJob(validate(BroadLineJob.Settings, job_file(**changes)))


def random_cells(count, seed=0, **fixed):
    """Cells about the threshold of detection, where fits are hardest. `log_mbh=None` makes controls."""
    rng = np.random.default_rng(seed)
    coords = {
        "z": np.full(count, 5.0),
        "noise": rng.choice([6e-21, 2.4e-20], count),
        "log_mstar": rng.uniform(8, 12, count),
        "log_mbh": rng.uniform(5.5, 8.5, count),
    }
    coords = {
        name: np.full(count, fixed[name], float) if name in fixed else values
        for name, values in coords.items()
        if fixed.get(name, 0) is not None
    }
    return Cells("", coords, {}, rng.integers(0, 2**64, count, dtype=np.uint64))
