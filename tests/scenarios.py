"""Uses of threads and processes that could crash or hang, so each runs in a process of its own."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numba
import numpy as np
from numba.core import event

import cfnumba as cf
from tests.samples import stars

RATINGS = stars(n_users=300, n_items=100, n_ratings=10_000)


def fit_and_rank(model):
    return model.fit(RATINGS).recommend(n=3).score.to_numpy()


def threads():
    def work(_):
        return fit_and_rank(cf.SVDpp(n_epochs=5, n_jobs=2))

    # First in threads, so that they also race to load the kernels.
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(work, range(6)))
    np.testing.assert_array_equal(results, [work(0)] * 6)
    return numba.threading_layer()


def without_loading_a_kernel(model):
    with event.install_recorder("numba:compiler_lock") as loads:
        result = fit_and_rank(model)
    assert not loads.buffer
    return result


def workers():
    expected = fit_and_rank(model := cf.SVD(n_epochs=2, n_jobs=2))
    for method in {"fork", "spawn"} & set(multiprocessing.get_all_start_methods()):
        with multiprocessing.get_context(method).Pool(1) as pool:
            job = without_loading_a_kernel if method == "fork" else fit_and_rank
            result = pool.apply_async(job, [model]).get(timeout=300)
        np.testing.assert_array_equal(result, expected)
    [result] = joblib.Parallel(2, max_nbytes=100)([joblib.delayed(fit_and_rank)(model)])
    np.testing.assert_array_equal(result, expected)
    return "finished"


if __name__ == "__main__":
    print({"threads": threads, "workers": workers}[sys.argv[1]]())
