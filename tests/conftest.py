import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets."""
    folder = os.environ.get("CFNUMBA_DATA")
    if not folder:
        pytest.skip("needs real ratings: set CFNUMBA_DATA to the folder that holds them")
    return Path(folder)
