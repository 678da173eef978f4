"""Freezes one small, half-finished store of each built-in kind: `python storage/freeze.py`.

Its job files are `frozen/vN/KIND.toml`, for the present format N. Never run it for a released format.
"""

import hashlib
import json
import shutil
from pathlib import Path

import xarray as xr

import farm
from farm.kinds import BUILT_IN
from farm.store.files import LOCK, STAGING
from farm.store.manifest import FORMAT_VERSION

FROZEN = Path(__file__).parent / "frozen"


def digest(cube, cells):
    """Of every variable's bytes in the chosen cells."""
    values = [cube[name].values[cells].tobytes() for name in sorted(cube.data_vars)]
    return hashlib.sha256(b"".join(values)).hexdigest()


def freeze(job_file):
    path = job_file.with_suffix(".zarr")
    shutil.rmtree(path, ignore_errors=True)
    assert farm.run(job_file, path, workers=0).ok
    blocks = farm.Store.open(path).blocks()
    assert len(blocks.layout) > 1, f"{job_file} needs more cells, to have two blocks"
    for block in range(1, len(blocks.layout), 2):
        blocks.erase(block)
    farm.reduce(path, partial=True)
    (path / LOCK).unlink()  # it names this host
    shutil.rmtree(path / STAGING)
    cube = xr.open_zarr(path).load()
    return digest(cube, (cube.status == farm.DONE).values)


if __name__ == "__main__":
    folder = FROZEN / f"v{FORMAT_VERSION}"
    digests = {kind: freeze(folder / f"{kind}.toml") for kind in BUILT_IN}
    (folder / "digests.json").write_text(json.dumps(digests, indent=1) + "\n")
