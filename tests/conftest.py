import os
from pathlib import Path

import pytest

from farm.threads import use_one_thread

use_one_thread()


@pytest.fixture(scope="session")
def reference_data():
    """The folder of third-party files, which the project does not ship."""
    if not os.environ.get("FARM_REFERENCE_DATA"):
        pytest.skip("FARM_REFERENCE_DATA does not name the folder of third-party test data")
    return Path(os.environ["FARM_REFERENCE_DATA"])


def pytest_collection_modifyitems(items):
    """SLURM tests spend minutes waiting, which the others can overlap only if they start first."""
    items.sort(key=lambda item: item.path.parent.name != "slurm")
