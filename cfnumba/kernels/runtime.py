"""How kernels are compiled, cached and run on threads. No other module decides any of it."""

import functools
import hashlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numba
import platformdirs
from numba.core import event

from cfnumba.progress import announce, compile_time

P = ParamSpec("P")
R = TypeVar("R")

# These flags vectorise sums but, unlike fastmath=True, leave tests for NaN and infinity alone.
_OPTIONS = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}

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

    @functools.cache
    def dispatcher(parallel: bool) -> Any:
        # Only explicit loops: parallel array expressions compile slowly and reorder float sums.
        only_prange = dict.fromkeys(
            (
                "comprehension",
                "reduction",
                "inplace_binop",
                "setitem",
                "numpy",
                "stencil",
                "fusion",
            ),
            False,
        )
        compiled = numba.njit(function, nogil=True, parallel=parallel and only_prange, **_OPTIONS)
        _enable_cache(compiled, _cache_folder(function.__module__, parallel))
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
    before = numba.get_num_threads()
    wanted = 1 if n_jobs is None else n_jobs if n_jobs > 0 else before + 1 + n_jobs
    numba.set_num_threads(min(max(wanted, 1), numba.config.NUMBA_NUM_THREADS))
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


def _cache_folder(module: str, parallel: bool) -> Path:
    """Numba's cache overlooks compile flags and code in other files, so these name the folder."""
    flags = (numba.__version__, parallel, numba.config.BOUNDSCHECK)
    digest = hashlib.sha256(repr((flags, sorted(_sources(module)))).encode()).hexdigest()
    root = numba.config.CACHE_DIR or platformdirs.user_cache_dir("cfnumba")
    return Path(root, "kernels", digest[:16])


@functools.cache
def _sources(module: str) -> frozenset[str]:
    """The text of a kernel module, and of every kernel module that it leans on."""
    text = Path(__file__).with_name(f"{module.rpartition('.')[2]}.py").read_text(encoding="utf-8")
    imported = re.findall(r"^from (cfnumba\.kernels\.\w+) import", text, flags=re.MULTILINE)
    return frozenset({text}).union(*map(_sources, imported))


def _enable_cache(dispatcher: Any, folder: Path) -> None:
    """With nowhere to write, the kernel is compiled in each process instead."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        with numba.core.compiler_lock.global_compiler_lock:
            before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
            try:
                dispatcher.enable_caching()
            finally:
                numba.config.CACHE_DIR = before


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
