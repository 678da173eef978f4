import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference_data():
    """The folder of third-party files, which the project does not ship."""
    if not os.environ.get("FARM_REFERENCE_DATA"):
        pytest.skip("FARM_REFERENCE_DATA does not name the folder of third-party test data")
    return Path(os.environ["FARM_REFERENCE_DATA"])
