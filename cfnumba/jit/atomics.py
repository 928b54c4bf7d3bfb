"""Phases of tasks inside one `prange` launch, for steps too short to pay for a launch each.

In every phase each task is run once, by whichever worker claims it, and no worker moves on until
all are done. A worker waits only for tasks that are already running, so this can't deadlock,
however few of the workers the threading layer runs at once.
"""

import sys
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from cfnumba.jit.compiling import inlined

PhaseCounters = NDArray[np.int64]
Reference = Any

_SPACING = 16  # Counters this far apart never share a cache line.
_SPINS_BEFORE_YIELDING = 2000
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


def new_counters(n_tasks: int) -> PhaseCounters:
    """The count of finished tasks, and then for each task the next phase that is unclaimed."""
    return np.zeros((1 + n_tasks) * _SPACING, dtype=np.int64)


def _counter(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    board = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(board.data, [args[1]])


@intrinsic
def _read(typing: Any, board: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_counter(context, builder, signature, args), "acquire", 8)

    return types.int64(board, types.int64), generate


@intrinsic
def _increment(typing: Any, board: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = _counter(context, builder, signature, args)
        return builder.atomic_rmw("add", counter, ir.IntType(64)(1), "acq_rel")

    return types.int64(board, types.int64), generate


@intrinsic
def _increment_if_equal(typing: Any, board: Any, index: Any, expected: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = _counter(context, builder, signature, args)
        raised = builder.add(args[2], ir.IntType(64)(1))
        outcome = builder.cmpxchg(counter, args[2], raised, "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(board, types.int64, types.int64), generate


@intrinsic
def _yield_core(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, _YIELD), [])

    return types.void(), generate


@intrinsic
def reference_to(typing: Any, value: Any) -> Any:
    """A pointer for `dereference`. Nested tuples can't enter a `prange` loop any other way."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once_value(
            builder, context.get_value_as_data(builder, value, args[0])
        )

    return types.CPointer(value)(value), generate


@intrinsic
def dereference(typing: Any, pointer: Any) -> Any:
    """The value that `reference_to` was given."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = context.unpack_value(builder, pointer.dtype, args[0])
        if context.enable_nrt:
            context.nrt.incref(builder, pointer.dtype, value)
        return value

    return pointer.dtype(pointer), generate


@inlined
def claim(board: PhaseCounters, task: int, phase: int) -> bool:
    index = (1 + task) * _SPACING
    return _read(board, index) == phase and _increment_if_equal(board, index, phase)


@inlined
def finish(board: PhaseCounters) -> None:
    _increment(board, 0)


@inlined
def wait_for(board: PhaseCounters, n_finished: int) -> None:
    """Spin briefly, then give the core away: the worker that is awaited may need it."""
    spins = 0
    while _read(board, 0) < n_finished:
        spins += 1
        if spins > _SPINS_BEFORE_YIELDING:
            _yield_core()


class Queue(NamedTuple):
    """Jobs that need no phases. A worker whose core is slowed just takes fewer of them."""

    jobs: NDArray[np.int64]
    n_taken: PhaseCounters

    @classmethod
    def dearest_first(cls, costs: NDArray[np.float64]) -> "Queue":
        return cls(np.argsort(-costs), new_counters(0))


@inlined
def take_job(queue: Queue) -> int:
    """The next job, or −1 when all are taken."""
    place = _increment(queue.n_taken, 0)
    return queue.jobs[place] if place < len(queue.jobs) else -1
