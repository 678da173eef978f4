import pytest

from tests.engine.toy import run_toy
from tests.slurm.cluster import IMPATIENT, SIZE, three_hosts


@pytest.fixture(scope="session")
def slurm():
    with three_hosts() as cluster:
        yield cluster


@pytest.fixture
def own():
    """A cluster that the test may break."""
    with three_hosts(IMPATIENT) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    return run_toy(tmp_path_factory.mktemp("reference") / "s", **SIZE).store
