import gc
import os
from pathlib import Path

import joblib
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# By default an eighth of the time for compiling goes on looking for garbage.
gc.set_threshold(100_000)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Of the cores that this process may use. More workers would only compile the same kernels."""
    n_cores = joblib.cpu_count()
    return min(n_cores, 6) if n_cores > 1 else 0


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets."""
    folder = os.environ.get("CFNUMBA_DATA")
    if not folder:
        pytest.skip("needs real ratings: set CFNUMBA_DATA to the folder that holds them")
    return Path(folder)
