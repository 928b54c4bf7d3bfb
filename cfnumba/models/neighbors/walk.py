"""One vector against all others, by walking down its columns. The time follows the entries met."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from llvmlite import ir
from numba import int64, prange, types, uint64
from numba.core import cgutils
from numba.extending import intrinsic

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats, Integers
from cfnumba.jit.atomics import Queue, take_job
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.keys import Keys, key_code, key_weight, make_key, move_best_to_front, sort_keys
from cfnumba.jit.sparse import Indices, Offsets, Rows, span
from cfnumba.models.neighbors.measures import (
    BARE_COSINE,
    CORRELATION,
    EUCLIDEAN,
    MEAN_DIFFERENCE,
    Measure,
    weigh,
)


class Lists(NamedTuple):
    """Neighbours. List r is `starts[r]:starts[r + 1]`, and an unfilled place has the weight 0."""

    starts: Offsets
    codes: Indices
    weights: Floats
    values: Floats
    """Each neighbour's mean difference, or the value that it adds to an average. May be empty."""

    @classmethod
    def of_rows(cls, codes: Codes, weights: Floats) -> "Lists":
        """From a row for each list, which is padded with `UNKNOWN`."""
        filled = codes != UNKNOWN
        starts = np.concatenate([[0], np.cumsum(filled.sum(axis=1))])
        return cls(starts, codes[filled].view(np.uint32), weights[filled], np.empty(0, "f4"))

    @classmethod
    def unfilled(cls, lengths: Integers, *, with_values: bool) -> "Lists":
        starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        size = starts[-1]
        values = np.zeros(size if with_values else 0, "f4")
        return cls(starts, np.zeros(size, "u4"), np.zeros(size, "f4"), values)

    @classmethod
    def joined(cls, parts: list["Lists"]) -> "Lists":
        starts, *arrays = zip(*parts, strict=True)
        lengths = np.concatenate([[0], *map(np.diff, starts)])
        return cls(np.cumsum(lengths), *map(np.concatenate, arrays))

    def compacted(self) -> "Lists":
        """Without the unfilled places."""
        filled = np.flatnonzero(self.weights != 0)
        starts, codes, weights, values = self
        starts = np.searchsorted(filled, starts)
        values = values[filled] if len(values) else values
        return Lists(starts, codes[filled], weights[filled], values)

    def owners(self) -> Integers:
        """The list that each place belongs to."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def to_sparse(self, width: int) -> scipy.sparse.csr_array:
        # SciPy widens the columns to match the offsets, and scikit-learn refuses wide ones.
        starts = self.starts.astype(np.int32 if self.starts[-1] < 2**31 else np.int64)
        parts = self.weights, self.codes.view(np.int32), starts
        return scipy.sparse.csr_array(parts, shape=(len(starts) - 1, width))


class Walk(NamedTuple):
    """The sizes that `weigh` takes, and then room for each thread."""

    vector_sizes: Doubles
    candidate_sizes: Doubles
    sums: Floats
    """Candidates × the measure's sums. Each walk leaves them at zero for the next."""
    met: Indices
    """The candidates that a walk has met."""
    keys: Keys
    """Those that are neighbours, with their weights."""
    rows: Floats
    """A vector's row of the table that tiles.py would make."""


@intrinsic
def _add_products(typing: Any, matrix: Any, row: Any, left: Any, right: Any) -> Any:
    """`matrix[row] += left * right` as one vector operation, for a row as long as the tuples."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(matrix)(context, builder, args[0])
        index = context.cast(builder, args[1], row, types.intp)
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, index, builder.extract_value(array.shape, 0))
        kind = ir.VectorType(ir.FloatType(), len(left))
        factors = [kind(ir.Undefined)] * 2
        for side in range(2):
            for lane, term in enumerate(cgutils.unpack_tuple(builder, args[2 + side])):
                factors[side] = builder.insert_element(factors[side], term, ir.IntType(32)(lane))
        address = builder.gep(builder.bitcast(array.data, kind.as_pointer()), [index])
        # One instruction, or the compiler may part it and round twice where a tile rounds once.
        name, types_taken = f"llvm.fmuladd.v{len(left)}f32", ir.FunctionType(kind, [kind] * 3)
        fused = cgutils.get_or_insert_function(builder.module, types_taken, name)
        total = builder.call(fused, [*factors, builder.load(address, align=4)])
        builder.store(total, address, align=4)

    return types.void(matrix, row, left, right), generate


@inlined
def _accumulate(form: int, vectors: Rows, candidates: Rows, vector: int, sums: Floats) -> int:
    """Sum over the columns that `vector` shares with each candidate. Returns the steps taken."""
    steps, one = 0, np.float32(1)
    for entry in span(vectors, vector):
        a, column = vectors.values[entry], vectors.columns[entry]
        if np.isnan(a):
            continue
        steps += candidates.starts[column + 1] - candidates.starts[column]
        for other in span(candidates, column):
            b, candidate = candidates.values[other], candidates.columns[other]
            if np.isnan(b):
                continue
            if form <= BARE_COSINE:
                _add_products(sums, candidate, (a,), (b,))
            elif form < EUCLIDEAN:
                _add_products(sums, candidate, (a, one), (b, one))
            elif form < MEAN_DIFFERENCE:
                _add_products(sums, candidate, (a - b, one), (a - b, one))
            elif form == MEAN_DIFFERENCE:
                _add_products(sums, candidate, (a - b, one), (one, one))
            else:
                _add_products(sums, candidate, (a, one, a, b), (b, one, a, b))
    return steps


@helper
def _list_met(
    vectors: Rows, candidates: Rows, vector: int, steps: int, marks: Floats, met: Indices
) -> int:
    """List the candidates that share a column, perhaps more than once.

    Retracing a short walk keeps the cost of a vector independent of the number of candidates.
    """
    count = 0
    if steps >= len(marks):
        for candidate in range(len(marks)):
            met[count] = candidate
            count += marks[candidate] != 0
        return count
    for entry in span(vectors, vector):
        if not np.isnan(vectors.values[entry]):
            for other in span(candidates, vectors.columns[entry]):
                met[count] = candidates.columns[other]
                count += 1
    return count


@inlined
def _compare_as(
    form: int, vectors: Rows, candidates: Rows, measure: Measure, vector: int,
    walk: Walk, thread: int,
) -> int:  # fmt: skip
    sums, met, keys = walk.sums[thread], walk.met[thread], walk.keys[thread]
    steps = _accumulate(form, vectors, candidates, vector, sums)
    # A candidate that was met is marked by its n or, where there is no n, by its total.
    mark, count = int64(form > BARE_COSINE), uint64(0)
    for candidate in met[: _list_met(vectors, candidates, vector, steps, sums[:, mark], met)]:
        if sums[candidate, mark] == 0:
            continue
        total, n = np.float64(sums[candidate, 0]), np.float64(sums[candidate, 1]) if mark else 1.0
        sums[candidate, 0] = sums[candidate, mark] = 0
        if form == CORRELATION:
            size, other_size = np.float64(sums[candidate, 2]), np.float64(sums[candidate, 3])
            sums[candidate, 2] = sums[candidate, 3] = 0
        else:
            size, other_size = walk.vector_sizes[vector], walk.candidate_sizes[candidate]
        if form == MEAN_DIFFERENCE:
            walk.rows[thread, 1, candidate] = total / n
        weight, is_neighbor = weigh(measure, form, total, n, size, other_size)
        keys[count] = make_key(weight, candidate)
        count += uint64(is_neighbor & (candidate != vector))
    return int64(count)


@helper
def compare(
    vectors: Rows, candidates: Rows, measure: Measure, vector: int, walk: Walk, thread: int
) -> int:
    """Put a vector's neighbours at the front of the thread's `keys`, and return their number.

    `candidates` is transposed: it has a row for each column of `vectors`. NaN is skipped.
    """
    if measure.form == BARE_COSINE:  # With a constant form the loops compile to much tighter ones.
        return _compare_as(int64(BARE_COSINE), vectors, candidates, measure, vector, walk, thread)
    return _compare_as(measure.form, vectors, candidates, measure, vector, walk, thread)


@helper
def _work(
    vectors: Rows, candidates: Rows, measure: Measure, walk: Walk, thread: int,
    asked: Codes, best_first: bool, jobs: Queue, out: Lists,
) -> None:  # fmt: skip
    keys = walk.keys[thread]
    job = take_job(jobs)
    while job >= 0:
        count = compare(vectors, candidates, measure, asked[job], walk, thread)
        kept = min(out.starts[job + 1] - out.starts[job], count)
        move_best_to_front(keys, count, kept)
        if best_first:
            sort_keys(keys, kept)
        for index in range(kept):
            place, code = out.starts[job] + index, key_code(keys[index])
            out.codes[place], out.weights[place] = code, key_weight(keys[index])
            if len(out.values):
                out.values[place] = walk.rows[thread, 1, code]
        job = take_job(jobs)


@kernel
def list_neighbors(
    vectors: Rows, candidates: Rows, measure: Measure, walk: Walk,
    asked: Codes, best_first: bool, jobs: Queue, out: Lists,
) -> None:  # fmt: skip
    """Fill list j with the best neighbours of `asked[j]`, and with any means as values."""
    for thread in prange(len(walk.keys)):
        _work(vectors, candidates, measure, walk, int64(thread), asked, best_first, jobs, out)
