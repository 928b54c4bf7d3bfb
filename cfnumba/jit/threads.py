"""Threads: how many there are, Numba's pool for `prange`, and Python's for work that calls BLAS."""

import ctypes
import functools
import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any, TypeVar

import numba
import threadpoolctl
from llvmlite import binding

import cfnumba
from cfnumba.progress import stage

Part = TypeVar("Part")
T = TypeVar("T")


class _Pool:
    """Numba's pool, whose own functions for the thread count take two locks on every call."""

    def __init__(self) -> None:
        with ExitStack() as undo:
            # OpenMP's idle threads would spin, and burn a busy machine's cores.
            if "OMP_WAIT_POLICY" not in os.environ:
                os.environ["OMP_WAIT_POLICY"] = "passive"
                undo.callback(os.environ.pop, "OMP_WAIT_POLICY", None)
            # Numba asks for the start method, after which the program could no longer choose one.
            if multiprocessing.get_start_method(allow_none=True) is None:
                undo.callback(multiprocessing.set_start_method, None, force=True)
            numba.get_num_threads()
        address = binding.address_of_symbol
        self.count = ctypes.PYFUNCTYPE(ctypes.c_int)(address("get_num_threads"))
        self.set_count = ctypes.PYFUNCTYPE(None, ctypes.c_int)(address("set_num_threads"))
        # This layer aborts the process if two Python threads launch at once.
        self.launch_lock = threading.Lock() if numba.threading_layer() == "workqueue" else None


_pool = functools.cache(_Pool)


def thread_count() -> int:
    """How many threads a kernel would run on now. Pass it in: a kernel that asks isn't cached."""
    return 1 if _pool_is_lost else _pool().count()


class use_threads:
    """Run this Python thread's kernels on `n_jobs` threads. −1 is every core, −2 all but one."""

    def __init__(self, n_jobs: int | None) -> None:
        self._n_jobs = 1 if n_jobs is None else n_jobs

    def __enter__(self) -> None:
        pool, n_cores, wanted = _pool(), numba.config.NUMBA_NUM_THREADS, self._n_jobs
        self._before = pool.count()
        if wanted < 0:  # Keep within a limit that the caller, or an outer model, has set.
            wanted = min(n_cores + 1 + wanted, self._before)
        if wanted != self._before:
            pool.set_count(min(max(wanted, 1), n_cores))

    def __exit__(self, *_: object) -> None:
        _pool().set_count(self._before)


def launch(kernel: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
    """Call a `prange` kernel. On one thread it runs its loops itself, and leaves the pool alone."""
    if _pool_is_lost:
        with use_threads(1):
            return kernel(*args, **kwargs)
    if (lock := _pool().launch_lock) and thread_count() > 1:
        with lock:
            return kernel(*args, **kwargs)
    return kernel(*args, **kwargs)


def slices(total: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, total)) for first in range(0, total, size)]


def on_threads(job: Callable[[Part], T], parts: Sequence[Part], name: str | None = None) -> list[T]:
    """The result of `job` for each part, in order. With a `name`, its progress is shown.

    This is for what a `prange` can't hold: calls of BLAS or NumPy, which let go of the GIL. BLAS
    gets one thread for each part, so parts of a fixed size give the same bits for any `n_jobs`.
    """
    waiting = deque(enumerate(parts))
    results: dict[int, T] = {}
    errors: list[BaseException] = []

    def take_part() -> tuple[int, Part] | None:
        with suppress(IndexError):
            return None if errors else waiting.popleft()
        return None

    def work(advance: Callable[[float], None]) -> None:
        try:
            with one_blas_thread(), use_threads(1):
                for place, part in iter(take_part, None):
                    results[place] = job(part)
                    advance(1)
        except BaseException as error:  # Such as Ctrl-C, which must stop the other threads too.
            errors.append(error)

    with stage(name, len(parts)) if name else nullcontext(lambda _: None) as advance:
        # An executor would refuse work once the main thread has ended.
        helpers = [
            threading.Thread(target=copy_context().run, args=(work, advance))
            for _ in range(min(thread_count(), len(parts)) - 1)
        ]
        for helper in helpers:
            helper.start()
        work(advance)
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]
    return [results[place] for place in range(len(parts))]


class _SharedLimits:
    """The limits that hold for the whole process, which the last of their holders puts back."""

    def __init__(self) -> None:
        self.lock, self.n_holders, self.undo = threading.Lock(), 0, ExitStack()


_shared = _SharedLimits()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS cuts up its work by the number of its threads, and so rounds by it."""
    shared, libraries = _shared, threadpoolctl.get_cached_controller().select(user_api="blas")
    with ExitStack() as own_undo:
        with shared.lock:
            shared.n_holders += 1
            for library in libraries.lib_controllers:
                if (before := library.get_num_threads()) != 1:
                    _set_limit(library, 1)
                    undo = own_undo if _is_limited_by_thread(library) else shared.undo
                    undo.callback(_restore_limit, library, before)
        try:
            yield
        finally:
            with shared.lock:
                shared.n_holders -= 1
                if shared.n_holders == 0:
                    shared.undo.close()


def _is_limited_by_thread(library: Any) -> bool:
    on_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
    return on_openmp or library.internal_api == "mkl"


def _set_limit(library: Any, n_threads: int) -> None:
    """threadpoolctl heeds only the thread that set OpenBLAS's limit first, until that lets go."""
    threadpoolctl.OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(n_threads)
    threadpoolctl.OpenBLASController.clear_controlling_thread()


def _restore_limit(library: Any, n_threads: int) -> None:
    if library.get_num_threads() == 1:  # Else the program has since set a limit of its own.
        _set_limit(library, n_threads)


def _pool_has_started() -> bool:
    with suppress(ValueError):
        return bool(numba.threading_layer())
    return False


def _was_forked() -> bool:
    """Before this module was imported. Linux flags a process that is a fork with no exec."""
    with suppress(OSError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        if int(flags) & 0x40:
            return True
    return os.getpid() != cfnumba.IMPORTED_IN


def _after_fork() -> None:
    global _pool_is_lost, _shared
    _pool_is_lost, _shared = _pool_has_started(), _SharedLimits()


# A pool's threads don't survive a fork, and GNU OpenMP ends a child that asks for them.
_pool_is_lost = _pool_has_started() and _was_forked()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
