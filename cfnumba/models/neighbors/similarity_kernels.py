"""One vector against all others: the single loop behind every similarity and Slope One."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64, types, uint64
from numba.core import cgutils
from numba.extending import intrinsic

from cfnumba.arrays import Doubles, Floats
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.keys import Keys, make_key
from cfnumba.jit.sparse import Indices, Offsets, Rows

# The forms that a comparison takes. The first is a cosine that needs no support, and so half the
# room. The last two weigh a pair by its support and give it a mean.
BARE_COSINE, COSINE, CORRELATION, EUCLIDEAN, MSD, JACCARD, MEAN_DIFFERENCE, MEAN_PRODUCT = range(8)
SUMS_PER_CANDIDATE = (1, 2, 4, 2, 2, 2, 2, 2)

# Values are float32, so a cosine below this is the rounding error of a true zero.
_ORTHOGONAL = 2e-7


class Rule(NamedTuple):
    """How a vector and a candidate get their weight."""

    vector_sizes: Doubles
    candidate_sizes: Doubles
    """Each one's norm or, for `JACCARD`, its number of entries."""
    form: int
    shrinkage: float
    min_support: int
    floor: float
    """A weight counts if it is above this and is not 0."""


class Workspace(NamedTuple):
    """A row for each thread. `sums` and `weights` are zero between two vectors."""

    sums: Doubles
    met: Indices
    keys: Keys
    weights: Floats
    means: Floats


@intrinsic
def _add_to_row(typing: Any, matrix: Any, row: Any, terms: Any) -> Any:
    """`matrix[row] += terms` as one vector operation, for a row as long as the tuple."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(matrix)(context, builder, args[0])
        index = context.cast(builder, args[1], row, types.intp)
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, index, builder.extract_value(array.shape, 0))
        vector = ir.VectorType(ir.DoubleType(), len(terms))(ir.Undefined)
        for lane, term in enumerate(cgutils.unpack_tuple(builder, args[2])):
            vector = builder.insert_element(vector, term, ir.IntType(32)(lane))
        address = builder.gep(builder.bitcast(array.data, vector.type.as_pointer()), [index])
        builder.store(builder.fadd(builder.load(address, align=8), vector), address, align=8)

    return types.void(matrix, row, terms), generate


@inlined
def span(rows: Rows, row: int) -> range:
    return range(uint64(rows.starts[row]), uint64(rows.starts[row + 1]))


@inlined
def _accumulate(vectors: Rows, candidates: Rows, form: int, vector: int, sums: Doubles) -> int:
    """Sum over the columns that `vector` shares with each candidate. Returns the steps taken."""
    steps = 0
    for entry in span(vectors, vector):
        a, column = np.float64(vectors.values[entry]), vectors.columns[entry]
        if np.isnan(a):
            continue
        steps += candidates.starts[column + 1] - candidates.starts[column]
        for other in span(candidates, column):
            b, candidate = np.float64(candidates.values[other]), candidates.columns[other]
            if np.isnan(b):
                continue
            if form == BARE_COSINE:
                _add_to_row(sums, candidate, (a * b,))
            elif form == CORRELATION:
                _add_to_row(sums, candidate, (1.0, a * b, a * a, b * b))
            elif form == MEAN_DIFFERENCE:
                _add_to_row(sums, candidate, (1.0, a - b))
            elif form == EUCLIDEAN or form == MSD:  # noqa: SIM109
                _add_to_row(sums, candidate, (1.0, (a - b) * (a - b)))
            else:
                _add_to_row(sums, candidate, (1.0, a * b))
    return steps


@helper
def _list_met(
    vectors: Rows, candidates: Rows, vector: int, steps: int, sums: Doubles, met: Indices
) -> int:
    """List the candidates that share a column, perhaps more than once.

    Retracing a short walk keeps the cost of a vector independent of the number of candidates.
    """
    count = 0
    if steps >= len(sums):
        for candidate in range(len(sums)):
            met[count] = candidate
            count += sums[candidate, 0] != 0
        return count
    for entry in span(vectors, vector):
        if not np.isnan(vectors.values[entry]):
            for other in span(candidates, vectors.columns[entry]):
                met[count] = candidates.columns[other]
                count += 1
    return count


@inlined
def _fraction(form: int, n: float, total: float, own: float, other: float) -> tuple[float, float]:
    """The unshrunk weight as a numerator and a denominator, given the two vectors' sizes."""
    if form <= CORRELATION:
        return total * (abs(total) > _ORTHOGONAL * own * other), own * other
    if form == EUCLIDEAN:
        return 1.0, 1 + np.sqrt(total)
    if form == MSD:
        return n, n + total
    if form == JACCARD:
        return n, own + other - n
    return n, 1.0


@inlined
def _weigh(
    rule: Rule, form: int, vector: int, met: Indices, sums: Doubles, keys: Keys, means: Floats
) -> int:
    """Turn the candidates' sums into keys, clearing the sums. Returns the number that count."""
    count = uint64(0)
    for candidate in met:
        if sums[candidate, 0] == 0:
            continue
        if form == BARE_COSINE:
            n, total, sums[candidate, 0] = 1.0, sums[candidate, 0], 0.0
        else:
            n, total = sums[candidate, 0], sums[candidate, 1]
            sums[candidate, 0] = sums[candidate, 1] = 0.0
        if form == CORRELATION:
            own, other = 1.0, np.sqrt(sums[candidate, 2] * sums[candidate, 3])
            sums[candidate, 2] = sums[candidate, 3] = 0.0
        else:
            own, other = rule.vector_sizes[vector], rule.candidate_sizes[candidate]
        if form >= MEAN_DIFFERENCE:
            means[candidate] = total / n
        numerator, denominator = _fraction(form, n, total, own, other)
        weight = np.float32(numerator * n / (denominator * (n + rule.shrinkage)))
        keys[count] = make_key(weight, candidate)
        above_floor = (weight > np.float32(rule.floor)) & (weight != 0)
        count += uint64(above_floor & (n >= rule.min_support) & (candidate != vector))
    return int64(count)


@inlined
def _compare_as(
    form: int,
    vectors: Rows,
    candidates: Rows,
    rule: Rule,
    vector: int,
    space: Workspace,
    thread: int,
) -> int:
    sums, met = space.sums[thread], space.met[thread]
    steps = _accumulate(vectors, candidates, form, vector, sums)
    met = met[: _list_met(vectors, candidates, vector, steps, sums, met)]
    return _weigh(rule, form, vector, met, sums, space.keys[thread], space.means[thread])


@helper
def compare(
    vectors: Rows, candidates: Rows, rule: Rule, vector: int, space: Workspace, thread: int
) -> int:
    """Put a vector's neighbours at the front of the thread's `keys`, and return their number.

    `candidates` is transposed: it has a row for each column of `vectors`. NaN is skipped.
    """
    if rule.form == BARE_COSINE:  # With a constant form the loops compile to much tighter ones.
        return _compare_as(int64(BARE_COSINE), vectors, candidates, rule, vector, space, thread)
    return _compare_as(rule.form, vectors, candidates, rule, vector, space, thread)


@kernel
def sum_rows(rows: Rows, other_starts: Offsets, sums: Doubles) -> None:
    """For each row's values: their count, sum and sum of squares, and the cost of comparing it."""
    for row in range(len(rows.starts) - 1):
        count = total = squares = cost = 0.0
        for entry in span(rows, row):
            value, column = np.float64(rows.values[entry]), rows.columns[entry]
            if not np.isnan(value):
                count += 1
                total += value
                squares += value * value
                cost += other_starts[column + 1] - other_starts[column]
        sums[0, row], sums[1, row], sums[2, row], sums[3, row] = count, total, squares, cost
