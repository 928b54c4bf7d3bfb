"""Tasks that wait for each other inside one `prange` launch, being too short for a launch each.

Each task has a counter, and its steps are run in order, each by whichever worker claims it. A
worker waits only when every step that could start is running, so this can't deadlock, however few
of the workers the threading layer runs at once.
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

StepCounters = NDArray[np.int64]
Reference = Any

COUNTER_SPACING = 16  # Counters this far apart never share a cache line.
_SPINS_BEFORE_SLEEPING = 3000
_SLEEP, _BRIEFLY = ("Sleep", 0) if sys.platform == "win32" else ("usleep", 50)


def new_counters(n_tasks: int) -> StepCounters:
    """For each task, twice the number of its finished steps, and one more while a step runs."""
    return np.zeros(n_tasks * COUNTER_SPACING, dtype=np.int64)


def _counter(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    counters = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(counters.data, [args[1]])


@intrinsic
def _read(typing: Any, counters: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_counter(context, builder, signature, args), "acquire", 8)

    return types.int64(counters, types.int64), generate


@intrinsic
def _write(typing: Any, counters: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store_atomic(args[2], _counter(context, builder, signature, args), "release", 8)

    return types.void(counters, types.int64, types.int64), generate


@intrinsic
def _increment(typing: Any, counters: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = _counter(context, builder, signature, args)
        return builder.atomic_rmw("add", counter, ir.IntType(64)(1), "acq_rel")

    return types.int64(counters, types.int64), generate


@intrinsic
def _increment_if_equal(typing: Any, counters: Any, index: Any, expected: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = _counter(context, builder, signature, args)
        raised = builder.add(args[2], ir.IntType(64)(1))
        outcome = builder.cmpxchg(counter, args[2], raised, "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(counters, types.int64, types.int64), generate


@intrinsic
def _sleep(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(ir.VoidType(), [ir.IntType(32)])
        sleep = cgutils.get_or_insert_function(builder.module, function_type, _SLEEP)
        builder.call(sleep, [ir.IntType(32)(_BRIEFLY)])

    return types.void(), generate


@intrinsic
def cycles(typing: Any) -> Any:
    """The CPU's own clock, whose rate is steady but unknown."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        read = ir.FunctionType(ir.IntType(64), [])
        name = "llvm.readcyclecounter"
        return builder.call(cgutils.get_or_insert_function(builder.module, read, name), [])

    return types.int64(), generate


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
def progress_of(counters: StepCounters, task: int) -> tuple[int, int]:
    """How many of a task's steps are finished, and 1 if the next is running."""
    count = _read(counters, task * COUNTER_SPACING)
    return count >> 1, count & 1


@inlined
def claim(counters: StepCounters, task: int, step: int) -> bool:
    return _increment_if_equal(counters, task * COUNTER_SPACING, 2 * step)


@inlined
def finish(counters: StepCounters, task: int) -> None:
    _increment(counters, task * COUNTER_SPACING)


@inlined
def note(counters: StepCounters, task: int, value: int) -> None:
    """Show a number to other threads, which read it from `notes_in`."""
    _write(counters, task * COUNTER_SPACING, value)


def notes_in(counters: StepCounters) -> StepCounters:
    return counters[::COUNTER_SPACING]


@inlined
def pause(n_tries: int) -> None:
    """Spin briefly, then give the core away: the worker that is awaited may need it."""
    if n_tries > _SPINS_BEFORE_SLEEPING:
        _sleep()


class Queue(NamedTuple):
    """Jobs that need no steps. A worker whose core is slowed just takes fewer of them."""

    jobs: NDArray[np.int64]
    n_taken: StepCounters
    n_workers: int

    @classmethod
    def largest_first(cls, costs: NDArray[np.float64], n_workers: int) -> "Queue":
        return cls(np.argsort(-costs), new_counters(1), n_workers)


@inlined
def take_job(queue: Queue) -> int:
    """The next job, or −1 when all are taken."""
    place = _increment(queue.n_taken, 0)
    return queue.jobs[place] if place < len(queue.jobs) else -1
