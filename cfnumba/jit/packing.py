"""Picking numbers out of a table, and keeping some of them, a register at a time with no branch."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from cfnumba.jit.simd import LANES, LanesType, pointer_to_run

_INT32 = ir.IntType(32)
# For each byte, the places of its set bits and then those of the others.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, np.newaxis], axis=1, bitorder="little")
_SET_FIRST = np.argsort(1 - _BITS, axis=1, kind="stable").astype(np.uint8)


@intrinsic
def look_up(typing: Any, table: Any, indices: Any, first: Any) -> Any:
    """`table[indices[first : first + LANES]]`, for unsigned indices."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = ir.VectorType(ir.FloatType(), LANES)(ir.Undefined)
        start = pointer_to_run(context, builder, indices, args[1], args[2], LANES)
        for lane in map(_INT32, range(LANES)):
            index = builder.zext(builder.load(builder.gep(start, [lane])), args[2].type)
            value = builder.load(pointer_to_run(context, builder, table, args[0], index, 1))
            lanes = builder.insert_element(lanes, value, lane)
        return lanes

    return LanesType(LANES)(table, indices, types.int64), generate


def _packer(is_kept: Any) -> Any:
    @intrinsic
    def pack(typing: Any, lanes: Any, first: Any, places: Any, values: Any, size: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            def append(array_type: Any, array: Any, vector: Any) -> None:
                end = pointer_to_run(context, builder, array_type, array, args[4], LANES)
                builder.store(vector, builder.bitcast(end, vector.type.as_pointer()), align=1)

            bits = builder.bitcast(is_kept(builder, args[0]), ir.IntType(LANES))
            bits = builder.zext(bits, args[4].type)
            table = context.insert_const_bytes(builder.module, _SET_FIRST.tobytes(), "set_first")
            table = builder.bitcast(table, ir.VectorType(ir.IntType(8), LANES).as_pointer())
            order = builder.load(builder.gep(table, [bits]), align=1)

            place_type = context.get_data_type(places.dtype)
            firsts = ir.VectorType(place_type, LANES)(ir.Undefined)
            packed, picks = args[0], builder.zext(order, ir.VectorType(_INT32, LANES))
            for lane in map(_INT32, range(LANES)):
                firsts = builder.insert_element(firsts, builder.trunc(args[1], place_type), lane)
                value = builder.extract_element(args[0], builder.extract_element(picks, lane))
                packed = builder.insert_element(packed, value, lane)
            append(places, args[2], builder.add(firsts, builder.zext(order, firsts.type)))
            if values is not types.none:
                append(values, args[3], packed)
            return builder.add(args[4], builder.ctpop(bits))

        return types.int64(lanes, types.int64, places, values, types.int64), generate

    return pack


pack_below_infinity = _packer(
    lambda builder, lanes: builder.fcmp_ordered("<", lanes, lanes.type([np.inf] * LANES))
)
"""Append those lanes to `values`, if it isn't None, and `first` + each one's number to `places`.

Both hold `size` items and have room for `LANES` more. It returns the new size.
"""
pack_nan = _packer(lambda builder, lanes: builder.fcmp_unordered("uno", lanes, lanes))
"""The same, for the lanes that are NaN."""
