"""Several float32 values as one Numba value, so that a vectorised rule reads like its formula.

`load` takes them from a row of a matrix, and `store` puts them back. `+`, `-`, `*`, `/` and `**`
work lane by lane, also with a plain number, as do NumPy's `sqrt`, `abs`, `minimum` and `maximum`.
They are portable LLVM vectors, which compile for any CPU.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from cfnumba.arrays import Floats
from cfnumba.jit.compiling import INLINED_OPTIONS, inlined

LANES = 8
_CPU_FEATURES = config.CPU_FEATURES
if _CPU_FEATURES is None:
    _CPU_FEATURES = ""
    with suppress(RuntimeError):  # LLVM can't ask every CPU.
        _CPU_FEATURES = binding.get_host_cpu_features().flatten()
WIDE_LANES = 16 if "+avx512f" in _CPU_FEATURES else LANES
"""What one register holds, for `load_wide` and `splat_wide`."""
CACHE_LINE = 64
RUN = 64
"""How many numbers `flags_above` compares."""

Lanes = Any

_INT32 = ir.IntType(32)


def padded(width: int, n_lanes: int = LANES) -> int:
    return -(-width // n_lanes) * n_lanes


def aligned_zeros(n_rows: int, width: int) -> Floats:
    """A matrix that starts on a cache line, with its rows padded to whole lanes."""
    n_bytes = 4 * n_rows * padded(width)
    memory = np.zeros(n_bytes + CACHE_LINE, dtype=np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + n_bytes].view(np.float32).reshape(n_rows, padded(width))


def aligned_copy(matrix: Floats) -> Floats:
    copy = aligned_zeros(*matrix.shape)
    copy[:, : matrix.shape[1]] = matrix
    return copy


class LanesType(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes{count}")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _vector(numba_type.count))


def _vector(count: int) -> Any:
    return ir.VectorType(ir.FloatType(), count)


def _address(context: Any, builder: Any, signature: Any, args: Any, count: int) -> Any:
    """Where the lanes at (matrix, row, column) begin."""
    matrix_type = signature.args[0]
    assert (matrix_type.dtype, matrix_type.ndim, matrix_type.layout) == (types.float32, 2, "C")
    matrix = context.make_array(matrix_type)(context, builder, args[0])
    row, column = (context.cast(builder, args[n], signature.args[n], types.intp) for n in (1, 2))
    n_rows, width = cgutils.unpack_tuple(builder, matrix.shape)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, row, n_rows)
        cgutils.do_boundscheck(context, builder, builder.add(column, column.type(count - 1)), width)
    row_start = builder.gep(matrix.data, [builder.mul(row, width)])
    return builder.bitcast(builder.gep(row_start, [column]), _vector(count).as_pointer())


def as_vector(context: Any, builder: Any, value: Any, numba_type: Any, count: int) -> Any:
    if isinstance(numba_type, LanesType):
        return value
    number = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_vector(count)(ir.Undefined), number, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, count)(None))


def lanes_of(count: int) -> tuple[Any, Any]:
    """`load` and `splat` for this many lanes, which may take several registers."""

    @intrinsic
    def load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(_address(context, builder, signature, args, count), align=4)

        return LanesType(count)(matrix, row, column), generate

    @intrinsic
    def splat(typing: Any, number: Any) -> Any:
        """One number in every lane."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return as_vector(context, builder, args[0], number, count)

        return LanesType(count)(number), generate

    return load, splat


load, splat = lanes_of(LANES)
load_wide, splat_wide = lanes_of(WIDE_LANES)


@intrinsic
def four(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four numbers as lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = _vector(4)(ir.Undefined)
        for lane, number in enumerate(args):
            lanes = builder.insert_element(lanes, number, _INT32(lane))
        return lanes

    return LanesType(4)(*[types.float32] * 4), generate


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """A plain number fills `LANES` columns."""
    count = value.count if isinstance(value, LanesType) else LANES

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = as_vector(context, builder, args[3], value, count)
        builder.store(vector, _address(context, builder, signature, args, count), align=4)

    return types.void(matrix, row, column, value), generate


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    """The sum of the lanes, always added in the same order."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, half = args[0], lanes.count // 2
        while half:
            picks = ir.VectorType(_INT32, half)
            low = builder.shuffle_vector(vector, vector, picks(list(range(half))))
            high = builder.shuffle_vector(vector, vector, picks(list(range(half, 2 * half))))
            vector, half = builder.fadd(low, high), half // 2
        return builder.extract_element(vector, _INT32(0))

    return types.float32(lanes), generate


def pointer_to_run(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, count: int
) -> Any:
    """A pointer to `count` items of a contiguous row."""
    assert (array_type.ndim, array_type.layout) == (1, "C")
    row = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(
            context, builder, builder.add(index, index.type(count - 1)), row.nitems
        )
    return builder.gep(row.data, [index])


@intrinsic
def flags_above(typing: Any, numbers: Any, start: Any, bar: Any) -> Any:
    """A bit for each of `RUN` numbers from `start`, which is set if the number is above `bar`."""
    assert numbers.dtype == types.float32

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        run = pointer_to_run(context, builder, numbers, args[0], args[1], RUN)
        address = builder.bitcast(run, _vector(RUN).as_pointer())
        bars = as_vector(context, builder, args[2], types.float32, RUN)
        flags = builder.fcmp_ordered(">", builder.load(address, align=4), bars)
        return builder.bitcast(flags, ir.IntType(RUN))

    return types.int64(numbers, types.int64, types.float32), generate


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def leading_zeros(typing: Any, bits: Any) -> Any:
    return bits(bits), lambda _, builder, __, args: builder.ctlz(args[0], cgutils.false_bit)


@inlined
def lowest_bit(bits: int) -> int:
    """The place of the lowest bit that is set."""
    return count_bits(~bits & bits - 1)


@intrinsic(prefer_literal=True)
def _prefetch(typing: Any, array: Any, index: Any, to_write: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        hint_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        hint = cgutils.get_or_insert_function(builder.module, hint_type, "llvm.prefetch.p0")
        purpose, keep_close, as_data = _INT32(int(to_write.literal_value)), _INT32(3), _INT32(1)
        address = builder.bitcast(address, cgutils.voidptr_t)
        builder.call(hint, [address, purpose, keep_close, as_data])

    return types.void(array, types.int64, to_write), generate


@inlined
def prefetch_at(array: Any, index: int) -> None:
    """Ask for the line of `array.flat[index]` to be brought into the cache. Any index is safe."""
    _prefetch(array, index, False)


@inlined
def prefetch_run(numbers: Any, first: int, end: int, to_write: bool = False) -> None:
    """Of four-byte numbers, as is `prefetch`."""
    while first < end:
        if to_write:
            _prefetch(numbers, first, True)
        else:
            prefetch_at(numbers, first)
        first += CACHE_LINE // 4


@inlined
def prefetch(matrix: Any, row: int) -> None:
    prefetch_run(matrix, np.int64(row) * matrix.shape[1], (np.int64(row) + 1) * matrix.shape[1])


@inlined
def next_column(matrix: Floats, column: int, n_lanes: int = LANES) -> int:
    """`column + n_lanes`, hidden from the compiler, whose unrolling only slows a short row."""
    return column + n_lanes // 4 * matrix.itemsize


def _lanes_among(*numba_types: Any) -> Any:
    return next((each for each in numba_types if isinstance(each, LanesType)), None)


def _instruction(name: str, *flags: str) -> Callable[..., Any]:
    return lambda builder, *vectors: getattr(builder, name)(*vectors, flags=("contract", *flags))


def _function(name: str) -> Callable[..., Any]:
    def call(builder: Any, *vectors: Any) -> Any:
        kind = vectors[0].type
        signature = ir.FunctionType(kind, [kind] * len(vectors))
        symbol = f"llvm.{name}.v{kind.count}f32"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, signature, symbol), vectors
        )

    return call


def _choice(comparison: str) -> Callable[..., Any]:
    """A NaN on either side is kept, as in NumPy, so that a cap can't hide divergence."""

    def choose(builder: Any, left: Any, right: Any) -> Any:
        takes_left = builder.fcmp_ordered(comparison, left, right)
        takes_left = builder.or_(takes_left, builder.fcmp_unordered("uno", left, left))
        return builder.select(takes_left, left, right)

    return choose


def _define_binary(build: Callable[..., Any], *functions: Callable[..., Any]) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        lanes = _lanes_among(left, right)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first = as_vector(context, builder, args[0], left, lanes.count)
            second = as_vector(context, builder, args[1], right, lanes.count)
            return build(builder, first, second)

        return lanes(left, right), generate

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares it with the lambda.
        return (lambda left, right: apply(left, right)) if _lanes_among(left, right) else None

    for each in functions:
        overload(each, jit_options=INLINED_OPTIONS)(choose)


def _define_unary(build: Callable[..., Any], *functions: Callable[..., Any]) -> None:
    @intrinsic
    def apply(typing: Any, lanes: Any) -> Any:
        return lanes(lanes), lambda context, builder, signature, args: build(builder, args[0])

    def choose(lanes):  # type: ignore[no-untyped-def]
        return (lambda lanes: apply(lanes)) if _lanes_among(lanes) else None

    for each in functions:
        overload(each, jit_options=INLINED_OPTIONS)(choose)


_define_binary(_instruction("fadd"), operator.add, operator.iadd)
_define_binary(_instruction("fsub"), operator.sub, operator.isub)
_define_binary(_instruction("fmul"), operator.mul, operator.imul)
# x / sqrt(y) may then be one quick reciprocal root, which is off by a few roundings at most.
_define_binary(_instruction("fdiv", "arcp", "afn"), operator.truediv, operator.itruediv)
_define_binary(_function("pow"), operator.pow)
_define_binary(_choice("<"), np.minimum)
_define_binary(_choice(">"), np.maximum)
_define_unary(_instruction("fneg"), operator.neg)
_define_unary(_function("sqrt"), np.sqrt)
_define_unary(_function("fabs"), abs, np.abs)
