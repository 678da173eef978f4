"""Stores of every released format open whole, resume and reduce. Never regenerate them."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import farm
from farm.kinds import BUILT_IN
from farm.store.manifest import FORMAT_VERSION

FROZEN = Path(__file__).parents[1] / "storage/frozen"


def digest(cube, cells):
    """Of every variable's bytes in the chosen cells."""
    values = [cube[name].values[cells].tobytes() for name in sorted(cube.data_vars)]
    return hashlib.sha256(b"".join(values)).hexdigest()


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("kind", BUILT_IN)
def test_a_frozen_store_opens_resumes_and_reduces(version, kind, tmp_path):
    """Each was frozen half done, with a digest of its finished cells."""
    store = shutil.copytree(FROZEN / f"v{version}/{kind}.zarr", tmp_path / "s")
    expected = json.loads((FROZEN / f"v{version}/digests.json").read_text())[kind]
    cube = xr.open_zarr(store).load()
    finished = (cube.status == farm.DONE).values
    assert digest(cube, finished) == expected and 0 < finished.sum() < finished.size
    assert farm.verify(store).ok and farm.status(store).done == finished.sum()

    outcome = farm.resume(store, workers=0, quiet=True)
    assert outcome.ok and outcome.computed == np.count_nonzero(~finished)
    assert digest(xr.open_zarr(store), finished) == expected
    (group,) = farm.reduce(store).reductions
    assert xr.open_zarr(store, group=group).load().attrs["partial"] == 0
    assert farm.report(store).figures
