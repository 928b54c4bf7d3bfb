"""It works where people run it."""

import gc
import sys
import warnings
from importlib import import_module

import numpy as np
import pytest

import cfnumba as cf
from cfnumba.models.registry import MODELS
from tests.models.contract import make_brief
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


FORK_AFTER_OWN_THREADS = """
import os, numba
{imports}
@numba.njit(parallel=True)
def count(n):
    total = 0
    for _ in numba.prange(n):
        total += 1
    return total
count(1000)
if os.fork() == 0:
    import cfnumba as cf
    cf.Baseline().fit(cf.make_ratings(2000))
    os._exit(0)
print(os.wait()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("imports", ["import cfnumba", ""])
def test_a_fork_after_the_programs_own_parallel_code_fits(imports):
    script = FORK_AFTER_OWN_THREADS.format(imports=imports)
    assert run_python("-c", script, NUMBA_NUM_THREADS=2).strip() == "0"


def test_a_fit_in_a_thread_that_outlives_the_main_one():
    script = """
import threading, cfnumba as cf
ratings, model = cf.make_ratings(5000), cf.ImplicitALS(n_factors=8, n_jobs=2)
def fit():
    threading.main_thread().join()
    model.fit(ratings)
    print("fitted")
threading.Thread(target=fit).start()
"""
    assert run_python("-c", script, NUMBA_NUM_THREADS=2).strip() == "fitted"


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_leaves_the_collector_and_what_was_warned_once_alone(name, monkeypatch):
    ratings = stars()
    make_brief(name).fit(ratings).recommend(n=3)  # Numba resets the warnings as it compiles.
    monkeypatch.delattr(gc, "disable")
    with warnings.catch_warnings(record=True, action="default") as shown:
        for _ in range(2):
            warnings.warn("Once.", FutureWarning, stacklevel=1)
            make_brief(name).fit(ratings).recommend(n=3)
    assert [each.category for each in shown].count(FutureWarning) == 1


def test_more_jobs_than_cores():
    many, one = (cf.Baseline(n_jobs=n).fit(stars()).predict(stars()) for n in (10_000, 1))
    assert np.array_equal(many, one)


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, cfnumba; print({'numpy', 'numba', 'pandas'} & set(sys.modules))"
    assert run_python("-c", script).strip() == "set()"


def test_a_name_imports_only_what_it_needs_and_a_model_file_finds_its_classes(tmp_path):
    cf.Recommender().fit(stars()).save(path := tmp_path / "model.cfm")
    script = f"""
import sys, cfnumba as cf
cf.SVD
print(list({{"cfnumba.models.lists", "cfnumba.runner", "scipy.stats"}} & set(sys.modules)))
print(type(cf.load_model({str(path)!r})).__name__)
import scipy
print(scipy.stats.norm.cdf(0), type(sys.modules["scipy.stats"]).__name__)
"""
    assert run_python("-c", script).split() == ["[]", "Recommender", "0.5", "module"]


def test_every_public_name_is_offered_and_no_other():
    named = {name: getattr(cf, name) for name in dir(cf) if name != "UNKNOWN"}
    assert all(value.__name__.rpartition(".")[2] == name for name, value in named.items())
    assert sorted(import_module("cfnumba.api").__all__) == cf.__all__
    assert "evaluate" in cf.__all__ and not hasattr(cf, "SVDPlusPlus")
