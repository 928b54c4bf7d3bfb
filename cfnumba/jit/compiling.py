"""How kernels are compiled. No other module decides any of it."""

import functools
import threading
import time
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numba
from numba.core import event

from cfnumba.jit.numba_internals import AS_HELPER, AS_KERNEL, WITHOUT_REFERENCE_COUNTS, KernelCache
from cfnumba.jit.threads import launch
from cfnumba.progress import announce, compile_time

P = ParamSpec("P")
R = TypeVar("R")

# These flags vectorise sums but, unlike fastmath=True, leave tests for NaN and infinity alone.
_OPTIONS = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}

# Parallel array expressions compile slowly and reorder float sums.
_ONLY_PRANGE = dict.fromkeys(
    ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"), False
)

_KERNEL_OPTIONS = _OPTIONS | AS_KERNEL | {"nogil": True}
_HELPER_OPTIONS = _OPTIONS | AS_HELPER | WITHOUT_REFERENCE_COUNTS | {"no_cpython_wrapper": True}
INLINED_OPTIONS = _HELPER_OPTIONS | {"forceinline": True}


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """A function that kernels call. It can't allocate, and so pays for no reference counts."""
    return numba.njit(function, **_HELPER_OPTIONS)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """A `helper` for inner loops, where a call would cost as much as the work."""
    return numba.njit(function, **INLINED_OPTIONS)


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function with Numba on its first call, and keep it on disk for later processes.

    Its `numba.prange` loops run on the threads of the model that calls it. A change to its code, or
    to a function or a global that it uses, compiles it again.

    Parameters
    ----------
    function
        A function of arrays and numbers, which Python will call.

    Examples
    --------
    >>> import numba, numpy as np
    >>> @cf.kernel
    ... def halve(values):
    ...     for n in numba.prange(len(values)):
    ...         values[n] /= 2
    >>> halve(values := np.ones(2))
    >>> values.tolist()
    [0.5, 0.5]
    """
    # An IndexError raised on a worker thread is lost, so bounds are checked on one thread.
    parallel = "prange" in function.__code__.co_names and not numba.config.BOUNDSCHECK
    compiled = numba.njit(function, parallel=parallel and dict(_ONLY_PRANGE), **_KERNEL_OPTIONS)
    KernelCache((function, _ONLY_PRANGE, _KERNEL_OPTIONS, INLINED_OPTIONS)).attach_to(compiled)
    if not parallel:
        return compiled

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return launch(compiled, args, kwargs)

    return call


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
