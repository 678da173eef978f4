"""Stores of every released format open whole, resume and reduce. Never regenerate them."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr

import farm
from storage.freeze import FROZEN, digest

DIGESTS = {
    (file.parent.name, kind): expected
    for file in sorted(FROZEN.glob("v*/digests.json"))
    for kind, expected in json.loads(file.read_text()).items()
}


@pytest.mark.parametrize(("version", "kind"), DIGESTS)
def test_a_frozen_store_opens_resumes_and_reduces(version, kind, tmp_path):
    """Each was frozen half done, with a digest of its finished cells."""
    store = shutil.copytree(FROZEN / f"{version}/{kind}.zarr", tmp_path / "s")
    expected = DIGESTS[version, kind]
    cube = xr.open_zarr(store).load()
    finished = (cube.status == farm.DONE).values
    assert digest(cube, finished) == expected and 0 < finished.sum() < finished.size
    assert farm.verify(store).ok and farm.status(store).done == finished.sum()

    outcome = farm.resume(store, workers=0, quiet=True)
    assert outcome.ok and outcome.computed == np.count_nonzero(~finished)
    assert digest(xr.open_zarr(store), finished) == expected
    group, *_ = farm.reduce(store).reductions
    assert xr.open_zarr(store, group=group).load().attrs["partial"] == 0
    assert farm.report(store).figures
