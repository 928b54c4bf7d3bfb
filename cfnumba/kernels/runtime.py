"""How kernels are compiled and run on threads. No other module decides any of it."""

import functools
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, ParamSpec, TypeVar

import numba
from numba.core import event

from cfnumba.kernels.cache import KernelCache, cache_folder, sources
from cfnumba.progress import announce, compile_time

P = ParamSpec("P")
R = TypeVar("R")

# These flags vectorise sums but, unlike fastmath=True, leave tests for NaN and infinity alone.
# With "arcp" too, a kernel loaded from the cache could round differently from a fresh one.
_OPTIONS = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}

# Parallel array expressions compile slowly and reorder float sums.
_ONLY_PRANGE = dict.fromkeys(
    ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"), False
)

_workqueue_lock = threading.Lock()
_forked_from_threads = False


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """A function that kernels call. It can't allocate, and so pays for no reference counts."""
    return numba.njit(function, _nrt=False, no_cpython_wrapper=True, **_OPTIONS)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """A `helper` for inner loops, where a call would cost as much as the work."""
    return numba.njit(function, _nrt=False, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """A function that Python calls, cached on disk. Its `prange` loops follow `use_threads`."""

    # Read on import: by the first call, an upgrade may have replaced the files.
    texts = sources(function.__module__)

    @functools.cache
    def dispatcher(parallel: bool) -> Any:
        compiled = numba.njit(
            function, nogil=True, parallel=parallel and dict(_ONLY_PRANGE), **_OPTIONS
        )
        compiled._cache = KernelCache(function, cache_folder(texts, parallel))
        return compiled

    has_prange = "prange" in function.__code__.co_names

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        # An IndexError raised on a worker thread is lost, so bounds are checked on one thread.
        parallel = has_prange and not _forked_from_threads and not numba.config.BOUNDSCHECK
        with _launch_guard() if parallel else nullcontext():
            return dispatcher(parallel)(*args, **kwargs)

    return call


@contextmanager
def use_threads(n_jobs: int | None) -> Iterator[None]:
    """Run this Python thread's kernels on `n_jobs` threads. −1 is every core, −2 all but one."""
    if _forked_from_threads:
        yield
        return
    before, n_cores = numba.get_num_threads(), numba.config.NUMBA_NUM_THREADS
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
    return 1 if _forked_from_threads else numba.get_num_threads()


def _launch_guard() -> Any:
    """The workqueue layer aborts the process if two Python threads launch at once."""
    numba.get_num_threads()  # Numba picks its layer on first use.
    return _workqueue_lock if numba.threading_layer() == "workqueue" else nullcontext()


def _after_fork() -> None:
    """A thread pool does not survive a fork, so the child of one runs serial kernels."""
    global _forked_from_threads
    with suppress(ValueError):  # Raised when no pool has been started.
        _forked_from_threads = bool(numba.threading_layer())


class _CompileTimer(event.Listener, threading.local):
    """Counts the time spent compiling kernels or loading them from the cache."""

    depth = 0

    def on_start(self, _: Any) -> None:
        if self.depth == 0:
            self.started = time.perf_counter()
        self.depth += 1

    def on_end(self, _: Any) -> None:
        self.depth -= 1
        if self.depth == 0:
            compile_time.seconds += time.perf_counter() - self.started


class _CompileNotice(event.Listener):
    said = False

    def on_start(self, _: Any) -> None:
        if not self.said:
            self.said = True
            announce("Compiling kernels for this machine. They are kept, so this happens once.")

    def on_end(self, _: Any) -> None:
        pass


event.register("numba:compiler_lock", _CompileTimer())
event.register("numba:compile", _CompileNotice())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
