"""How many threads the kernels run on."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import numba

_workqueue_lock = threading.Lock()
_forked_from_threads = False


@contextmanager
def use_threads(n_jobs: int | None) -> Iterator[None]:
    """Run this Python thread's kernels on `n_jobs` threads. −1 is every core, −2 all but one."""
    if _forked_from_threads:
        yield
        return
    before, n_cores = thread_count(), numba.config.NUMBA_NUM_THREADS
    wanted = 1 if n_jobs is None else n_jobs
    if wanted < 0:  # Keep within a limit that the caller, or an outer model, has set.
        wanted = min(n_cores + 1 + wanted, before)
    numba.set_num_threads(min(max(wanted, 1), n_cores))
    try:
        yield
    finally:
        numba.set_num_threads(before)


def thread_count() -> int:
    """How many threads a kernel would run on now. Pass it in: a kernel that asks isn't cached."""
    if _forked_from_threads:
        return 1
    _start_pool()
    return numba.get_num_threads()


@functools.cache
def _start_pool() -> None:
    """OpenMP's idle threads would spin, and burn a busy machine's cores.

    It reads its setting as it loads, so other libraries and child processes need not see ours.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "passive"
        try:
            numba.get_num_threads()
        finally:
            os.environ.pop("OMP_WAIT_POLICY", None)


def threads_work() -> bool:
    # An IndexError raised on a worker thread is lost, so bounds are checked on one thread.
    return not _forked_from_threads and not numba.config.BOUNDSCHECK


def launch_guard() -> AbstractContextManager[Any]:
    """The workqueue layer aborts the process if two Python threads launch at once."""
    thread_count()  # Numba picks its layer on first use.
    return _workqueue_lock if numba.threading_layer() == "workqueue" else nullcontext()


def _after_fork() -> None:
    """A thread pool does not survive a fork, so the child of one runs serial kernels."""
    global _forked_from_threads
    with suppress(ValueError):  # Raised when no pool has been started.
        _forked_from_threads = bool(numba.threading_layer())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
