import pytest

import farm
from tests.spectra.reference import job_file


@pytest.fixture(scope="session")
def spectra_store(tmp_path_factory):
    job = job_file(realizations=200, grid={"z": [4, 6], "log_mstar": [8, 10, 12], "log_mbh": [5, 6, 7, 8, 9]})
    return farm.run(job, out=tmp_path_factory.mktemp("spectra") / "small.zarr", workers=0, quiet=True).store
