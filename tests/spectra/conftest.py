import pytest

import farm
from tests.spectra.campaigns import job_file


@pytest.fixture(scope="session")
def spectra_store(tmp_path_factory):
    grid = {"z": [4, 6], "log_mstar": [8, 10, 12], "log_mbh": [5, 6, 7, 8, 9]}
    job = job_file(preset="ziparo", realizations=200, grid=grid)
    return farm.run(job, out=tmp_path_factory.mktemp("spectra") / "small.zarr", workers=0, quiet=True).store
