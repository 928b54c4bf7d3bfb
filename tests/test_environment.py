"""It works where people run it."""

from importlib import import_module

import numpy as np
import pytest

import cfnumba as cf
from tests.processes import run_python
from tests.samples import stars

POOLS = {"workqueue": "workqueue", "omp": "omppool", "tbb": "tbbpool"}


@pytest.mark.parametrize("layer", POOLS)
def test_two_python_threads_fit_at_once(layer):
    try:
        import_module(f"numba.np.ufunc.{POOLS[layer]}")
    except ImportError:
        pytest.skip(f"the {layer} threading layer is not installed")
    settings = {
        "NUMBA_THREADING_LAYER": layer,
        "NUMBA_NUM_THREADS": 2,
        "OMP_WAIT_POLICY": "passive",
    }
    assert run_python("-m", "tests.scenarios", "threads", **settings).strip() == layer


def test_forked_spawned_and_joblib_workers_train_after_their_parent():
    assert run_python("-m", "tests.scenarios", "workers").strip() == "finished"


def test_more_jobs_than_cores():
    many, one = (cf.Baseline(n_jobs=n).fit(stars()).predict(stars()) for n in (10_000, 1))
    assert np.array_equal(many, one)


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, cfnumba; print({'numpy', 'numba', 'pandas'} & set(sys.modules))"
    assert run_python("-c", script).strip() == "set()"


def test_every_public_name_is_offered_and_no_other():
    named = {name: getattr(cf, name) for name in dir(cf) if name != "UNKNOWN"}
    assert all(value.__name__.rpartition(".")[2] == name for name, value in named.items())
    assert "evaluate" in cf.__all__ and not hasattr(cf, "SVDPlusPlus")
