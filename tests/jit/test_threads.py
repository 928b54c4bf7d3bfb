import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import cfnumba as cf
from cfnumba.jit.threads import on_threads, one_blas_thread, slices, thread_count, use_threads
from tests.processes import run_python

PARTS = slices(100, 7)
needs_two_threads = pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="has one thread")


def blas_limits():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_thread_counts_stay_within_the_cores_and_are_put_back():
    cores, before = numba.config.NUMBA_NUM_THREADS, thread_count()
    for n_jobs, expected in {None: 1, 999: cores, -1: cores, -2: cores - 1, -999: 1}.items():
        with use_threads(cores), pytest.raises(KeyError), use_threads(n_jobs):
            assert thread_count() == numba.get_num_threads() == max(expected, 1)
            raise KeyError
        assert thread_count() == before


def test_every_core_keeps_within_an_outer_limit():
    with use_threads(1), use_threads(-1):
        assert thread_count() == 1


@pytest.mark.parametrize("policy", [None, "active"])
def test_starting_the_pool_leaves_the_environment_and_the_start_method(policy):
    script = f"""
import multiprocessing, os
os.environ.pop("OMP_WAIT_POLICY", None)
if {policy!r}:
    os.environ["OMP_WAIT_POLICY"] = {policy!r}
from cfnumba.jit.threads import thread_count
thread_count()
multiprocessing.set_start_method("spawn")
print(os.environ.get("OMP_WAIT_POLICY"))
"""
    assert run_python("-c", script).strip() == str(policy)


@cf.kernel
def sum_and_note_threads(values, threads):
    total = 0
    for n in numba.prange(len(values)):
        total += values[n]
        threads[n] = numba.get_thread_id()
    return total


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("size", [0, 1, 2, 1000])
def test_a_prange_of_any_length_runs_whole_on_its_threads(n_jobs, size):
    threads = np.full(size, -1)
    with use_threads(n_jobs):
        assert sum_and_note_threads(np.arange(size) + 1, threads) == size * (size + 1) // 2
        if numba.threading_layer() != "tbb" and not numba.config.BOUNDSCHECK:
            assert set(threads) == set(range(min(size, thread_count())))


def test_jobs_can_nest_and_their_results_come_in_order():
    def outer(part):
        return sum(on_threads(lambda inner: part.start * inner.start, PARTS))

    assert on_threads(outer, PARTS) == [part.start * 735 for part in PARTS]


@needs_two_threads
def test_parts_run_at_once_within_the_limit_and_each_has_one_thread():
    together = threading.Barrier(2, timeout=300)

    def job(_):
        together.wait()
        return threading.get_ident(), thread_count(), *blas_limits()

    with use_threads(2):
        seen = set(on_threads(job, range(4)))
    assert len(seen) == 2 and {each[1:] for each in seen} == {(1, 1)}
    with use_threads(1):
        assert set(on_threads(lambda _: threading.get_ident(), PARTS)) == {threading.get_ident()}


def test_an_error_stops_the_parts_and_reaches_the_caller():
    started = []
    with pytest.raises(ZeroDivisionError):
        on_threads(lambda part: started.append(part) or 1 / 0, range(10_000))
    assert len(started) <= thread_count()


def test_blas_is_left_as_it_was_when_the_first_of_two_holders_leaves_first():
    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b:
        before = blas_limits()
        a.submit(first.__enter__).result()
        b.submit(second.__enter__).result()
        a.submit(first.__exit__, None, None, None).result()
        assert b.submit(blas_limits).result() == {1}
        b.submit(second.__exit__, None, None, None).result()
        assert blas_limits() == before


def test_a_limit_that_the_program_lifts_meanwhile_stays_lifted():
    holder = one_blas_thread()
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as other:
        before = blas_limits()
        with threadpool_limits(2, "blas"):
            other.submit(holder.__enter__).result()
        other.submit(holder.__exit__, None, None, None).result()
        assert blas_limits() == before


def test_ease_gives_the_same_bits_in_a_thread_while_the_main_one_holds_a_limit():
    ratings = cf.make_ratings(30_000, n_users=900, n_items=700)

    def scores(n_jobs):
        return cf.EASE(n_jobs=n_jobs).fit(ratings).recommend(n=5).score.to_numpy()

    with threadpool_limits(2), ThreadPoolExecutor(1) as other:
        in_thread = list(other.map(scores, [1, 2]))
    np.testing.assert_array_equal(in_thread, [scores(1)] * 2)
