"""Freezes a small, half-finished store for each job file in `frozen/vN`: `python storage/freeze.py`.

N is the present format. Never run it for one that has been released. A job that needs input files cannot be
frozen, since its store names their absolute paths.
"""

import hashlib
import json
import shutil
from pathlib import Path

import xarray as xr

import farm
from farm.store.files import LOCK, STAGING
from farm.store.manifest import FORMAT_VERSION
from farm.store.writer import writing

FROZEN = Path(__file__).parent / "frozen"


def digest(cube, cells):
    """Of every variable's bytes in the chosen cells."""
    values = [cube[name].values[cells].tobytes() for name in sorted(cube.data_vars)]
    return hashlib.sha256(b"".join(values)).hexdigest()


def forget_half(blocks, staging):
    """Every other block, or every other cell of a lone one."""
    layout = blocks.layout
    for block in range(1, len(layout), 2):
        blocks.erase(block)
    if len(layout) == 1:
        values = blocks.read(0, layout.variables)
        for name, variable in layout.variables.items():
            cells = values[name].reshape(layout.cube.size, *values[name].shape[len(layout.grid) :])
            cells[1::2] = variable.pending(())
        blocks.erase(0)
        blocks.write(0, values, {}, staging)


def freeze(job_file):
    path = job_file.with_suffix(".zarr")
    shutil.rmtree(path, ignore_errors=True)
    assert farm.run(job_file, path, workers=0).ok
    with writing(path) as writer:
        forget_half(writer.store.blocks(), writer.staging)
    farm.reduce(path, partial=True)
    (path / LOCK).unlink()  # it names this host
    shutil.rmtree(path / STAGING)
    cube = xr.open_zarr(path).load()
    return digest(cube, (cube.status == farm.DONE).values)


if __name__ == "__main__":
    folder = FROZEN / f"v{FORMAT_VERSION}"
    digests = {job_file.stem: freeze(job_file) for job_file in sorted(folder.glob("*.toml"))}
    (folder / "digests.json").write_text(json.dumps(digests, indent=1) + "\n")
