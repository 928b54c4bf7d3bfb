"""Reading and writing scattered numbers, and keeping some, a register at a time with no branch.

The numbers are float32, or indices that a float32 can hold. Scattered ones are moved one by one,
since the CPU's own gathers are slower. Flags have a bit for each lane.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from cfnumba.jit.simd import LANES, LanesType, as_vector, pointer_to_run

_INT32 = ir.IntType(32)
_LANES, _FLOATS = LanesType(LANES), ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(_INT32, LANES)
# For each byte, the places of its set bits and then those of the others.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, np.newaxis], axis=1, bitorder="little")
_SET_FIRST = np.argsort(1 - _BITS, axis=1, kind="stable").astype(np.uint8)


def _lanes_at(context: Any, builder: Any, array_type: Any, array: Any, first: Any) -> Any:
    start = pointer_to_run(context, builder, array_type, array, first, LANES)
    return builder.bitcast(start, ir.VectorType(start.type.pointee, LANES).as_pointer())


def _places(
    context: Any, builder: Any, signature: Any, args: Any, lanes: Iterable[int]
) -> Iterator[Any]:
    """A pointer to `table[indices[first + lane]]` for each lane. The indices have no sign."""
    (table_type, indices_type), (table, indices, first) = signature.args[:2], args[:3]
    start = pointer_to_run(context, builder, indices_type, indices, first, LANES)
    for lane in lanes:
        index = builder.zext(builder.load(builder.gep(start, [_INT32(lane)])), first.type)
        yield pointer_to_run(context, builder, table_type, table, index, 1)


def _vector_of(builder: Any, numbers: list[Any]) -> Any:
    vector = ir.VectorType(numbers[0].type, len(numbers))(ir.Undefined)
    for lane, number in enumerate(numbers):
        vector = builder.insert_element(vector, number, _INT32(lane))
    return vector


def _gathered(context: Any, builder: Any, signature: Any, args: Any, lanes: Iterable[int]) -> Any:
    places = _places(context, builder, signature, args, lanes)
    return _vector_of(builder, [builder.load(place) for place in places])


def _as_floats(builder: Any, run: Any) -> Any:
    return run if run.type == _FLOATS else builder.uitofp(run, _FLOATS)


def _shuffled(builder: Any, left: Any, right: Any, picks: Iterable[int]) -> Any:
    return builder.shuffle_vector(left, right, _INTEGERS(list(picks)))


def _vectors(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    given = zip(args, signature.args, strict=True)
    return [as_vector(context, builder, *each, LANES) for each in given]


@intrinsic
def lane_numbers(typing: Any) -> Any:
    return _LANES(), lambda *_: _FLOATS([float(lane) for lane in range(LANES)])


@intrinsic
def if_below(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`np.where(left < right, then, otherwise)`, of lanes or numbers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, *choices = _vectors(context, builder, signature, args)
        return builder.select(builder.fcmp_ordered("<", a, b), *choices)

    return _LANES(left, right, then, otherwise), generate


@intrinsic
def flags_unequal(typing: Any, left: Any, right: Any) -> Any:
    """`left != right`, of lanes or numbers. NaN is unequal to itself."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        differ = builder.fcmp_unordered("!=", *_vectors(context, builder, signature, args))
        return builder.zext(builder.bitcast(differ, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(left, right), generate


@intrinsic
def run_of(typing: Any, numbers: Any, first: Any) -> Any:
    """`numbers[first : first + LANES]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_floats(
            builder, builder.load(_lanes_at(context, builder, numbers, *args), align=1)
        )

    return _LANES(numbers, types.int64), generate


@intrinsic
def look_up(typing: Any, table: Any, indices: Any, first: Any) -> Any:
    """`table[indices[first : first + LANES]]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_floats(builder, _gathered(context, builder, signature, args, range(LANES)))

    return _LANES(table, indices, types.int64), generate


@intrinsic
def flags_at(typing: Any, marks: Any, indices: Any, first: Any) -> Any:
    """`marks[indices[first : first + LANES]]` as flags. A mark is a byte of 0 or 1."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = args[2].type(0)
        for place in _places(context, builder, signature, args, reversed(range(LANES))):
            mark = builder.zext(builder.load(place), flags.type)
            flags = builder.add(builder.add(flags, flags), mark)
        return flags

    return types.int64(marks, indices, types.int64), generate


# Pairs 0, 1, 4 and 5 share a register, so that no shuffle crosses from one half of it to the other.
_PAIRS_BY_REGISTER = (0, 1, 4, 5), (2, 3, 6, 7)


@intrinsic
def look_up_pairs(typing: Any, table: Any, indices: Any, first: Any) -> Any:
    """The halves of `LANES` pairs: a float64 holds two float32, and a float32 itself and 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if table.dtype == types.float32:
            halves = [_gathered(context, builder, signature, args, range(LANES)), _FLOATS(None)]
        else:
            pairs = [_gathered(context, builder, signature, args, n) for n in _PAIRS_BY_REGISTER]
            left, right = (builder.bitcast(each, _FLOATS) for each in pairs)
            evens = 0, 2, 8, 10, 4, 6, 12, 14
            halves = [_shuffled(builder, left, right, (n + half for n in evens)) for half in (0, 1)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(_LANES, 2)(table, indices, types.int64), generate


@intrinsic
def put_pairs(typing: Any, table: Any, indices: Any, first: Any, left: Any, right: Any) -> Any:
    """The reverse of `look_up_pairs`. Where an index comes twice, the earlier lane wins."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = {lane: (args[3], lane) for lane in range(LANES)}
        for lanes in _PAIRS_BY_REGISTER if table.dtype == types.float64 else ():
            picks = (n + half for n in lanes for half in (0, LANES))
            pairs = _shuffled(builder, args[3], args[4], picks)
            pairs = builder.bitcast(pairs, ir.VectorType(ir.DoubleType(), len(lanes)))
            values |= {lane: (pairs, n) for n, lane in enumerate(lanes)}
        places = list(_places(context, builder, signature, args, range(LANES)))
        for lane in reversed(range(LANES)):
            vector, n = values[lane]
            builder.store(builder.extract_element(vector, _INT32(n)), places[lane])

    return types.void(table, indices, types.int64, _LANES, _LANES), generate


@intrinsic
def put_flagged(typing: Any, numbers: Any, first: Any, lanes: Any, flags: Any) -> Any:
    """Write the flagged lanes from `first` on, and then the others."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table = context.insert_const_bytes(builder.module, _SET_FIRST.tobytes(), "set_first")
        table = builder.bitcast(table, ir.VectorType(ir.IntType(8), LANES).as_pointer())
        order = builder.zext(builder.load(builder.gep(table, [args[3]]), align=1), _INTEGERS)
        picks = [builder.extract_element(order, _INT32(lane)) for lane in range(LANES)]
        run = args[2] if numbers.dtype == types.float32 else builder.fptosi(args[2], _INTEGERS)
        run = _vector_of(builder, [builder.extract_element(run, pick) for pick in picks])
        at = _lanes_at(context, builder, numbers, *args[:2])
        run = run if run.type == at.type.pointee else builder.trunc(run, at.type.pointee)
        builder.store(run, at, align=1)

    return types.void(numbers, types.int64, _LANES, types.int64), generate
