"""One vector against all others, by walking down its columns. The time follows the entries met.

Lists of neighbours are `Rows` whose values are places × planes: the weight, and perhaps a value.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64, prange, types, uint64
from numba.core.errors import NumbaError
from numba.extending import intrinsic

from cfnumba.arrays import Codes, Doubles, Floats, Integers
from cfnumba.errors import ParameterError
from cfnumba.jit.atomics import Queue, Reference, dereference, reference_to, take_job
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.keys import Keys, key_code, key_weight, make_key, move_best_to_front, sort_keys
from cfnumba.jit.simd import pointer_to_run
from cfnumba.jit.sparse import Indices, Rows, span
from cfnumba.jit.threads import thread_count
from cfnumba.models.neighbors.measures import Sums
from cfnumba.models.neighbors.sums import (
    Rule,
    Sizes,
    factors,
    keeps,
    multiply_add,
    read_sums,
    weigh,
)

# Fewer steps of a walk are done before another thread has woken.
STEPS_PER_WORKER = 1 << 18


def queue_of(steps: Doubles) -> Queue:
    """Jobs of so many `steps` each, for as many workers as are worth waking."""
    n_workers = min(1 + steps.sum() // STEPS_PER_WORKER, thread_count(), max(len(steps), 1))
    return Queue.largest_first(steps, int(n_workers))


@contextmanager
def compiling_similarity() -> Iterator[None]:
    try:
        yield
    except NumbaError as error:
        raise ParameterError(
            "The similarity's weight could not be compiled. It may use numbers, its settings and "
            f"methods, NumPy, math, and these of s: {', '.join(Sums._fields)}.\n{error}"
        ) from None


def unfilled_lists(lengths: Integers, n_planes: int) -> Rows:
    starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return Rows(starts, np.zeros(starts[-1], "u4"), np.zeros((starts[-1], n_planes), "f4"))


def rows_of(rows: Rows, codes: Codes) -> Rows:
    sizes = rows.starts[codes + 1] - rows.starts[codes]
    starts = np.concatenate([[0], np.cumsum(sizes)])
    entries = np.arange(starts[-1]) + np.repeat(rows.starts[codes] - starts[:-1], sizes)
    return Rows(starts, rows.columns[entries], rows.values[entries])


def only_places(lists: Rows, places: Integers) -> Rows:
    """The lists with only these of their places, which are in rising order."""
    starts = np.searchsorted(places, lists.starts)
    return Rows(starts, lists.columns.take(places), lists.values.take(places, axis=0))


def compacted(lists: Rows) -> Rows:
    """Without the places that were left unfilled, which have the weight 0."""
    return only_places(lists, np.flatnonzero(lists.values[:, 0] != 0))


def owners(lists: Rows) -> Integers:
    """The list that each place belongs to."""
    return np.repeat(np.arange(len(lists.starts) - 1), np.diff(lists.starts))


class Walk(NamedTuple):
    """What is compared, and then scratch, which has a first axis of workers until `for_worker`."""

    vectors: Rows
    vector_sizes: Sizes
    selves: Codes
    """Each vector's own code among the candidates, which is no neighbour of it."""
    candidates: Rows
    """Transposed: it has a row for each column of `vectors`."""
    candidate_sizes: Sizes
    rule: Rule

    sums: Floats
    """The slots of each candidate in turn. Each walk leaves them at zero for the next."""
    met: Indices
    """The candidates that a walk has met."""
    keys: Keys
    """Those that are neighbours, with their weights."""
    row: Floats
    """Planes × candidates: a vector's row of the table that tiles.py would make."""


@inlined
def for_worker(walk: Walk, worker: int) -> Walk:
    return Walk(
        walk.vectors,
        walk.vector_sizes,
        walk.selves,
        walk.candidates,
        walk.candidate_sizes,
        walk.rule,
        walk.sums[worker],
        walk.met[worker],
        walk.keys[worker],
        walk.row[worker],
    )


def n_slots(n_sums: int) -> int:
    """A candidate's sums are padded to a power of two, which is one vector operation."""
    return 1 << (n_sums - 1).bit_length()


@intrinsic
def _add_column(typing: Any, kept: Any, sums: Any, first: Any, a: Any, b: Any) -> Any:
    """Add a shared column's values to one candidate's sums, which start at `first`."""
    kind = ir.VectorType(ir.FloatType(), n_slots(len(kept)))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = factors(builder, args[3], args[4], ir.FloatType()(1), lambda value: value)
        left = right = kind(None)
        for slot, name in enumerate(kept.fields):
            left = builder.insert_element(left, pairs[name][0], ir.IntType(32)(slot))
            right = builder.insert_element(right, pairs[name][1], ir.IntType(32)(slot))
        run = pointer_to_run(context, builder, sums, args[1], args[2], kind.count)
        address = builder.bitcast(run, kind.as_pointer())
        total = multiply_add(builder, left, right, builder.load(address, align=4))
        builder.store(total, address, align=4)

    return types.void(kept, sums, types.uint64, types.float32, types.float32), generate


@intrinsic
def _slots(typing: Any, kept: Any) -> Any:
    """`n_slots` as a constant."""
    return types.uint64(kept), lambda *_: ir.IntType(64)(n_slots(len(kept)))


@helper
def _accumulate(kept: Any, vectors: Rows, candidates: Rows, vector: int, sums: Floats) -> int:
    """Sum over the columns that `vector` shares with each candidate. Returns the steps taken."""
    steps = 0
    for entry in span(vectors, vector):
        a, column = vectors.values[entry], vectors.columns[entry]
        if not np.isnan(a):
            steps += candidates.starts[column + 1] - candidates.starts[column]
            for other in span(candidates, column):
                b, first = candidates.values[other], candidates.columns[other] * _slots(kept)
                if not np.isnan(b):
                    _add_column(kept, sums, first, a, b)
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


@helper
def compare(walk: Walk, vector: int) -> int:
    """Put a vector's neighbours at the front of `keys`, and return their number. NaN is skipped."""
    rule, sums, count, itself = walk.rule, walk.sums, uint64(0), walk.selves[vector]
    slots, sizes = _slots(rule.kept), walk.vector_sizes
    steps = _accumulate(rule.kept, walk.vectors, walk.candidates, vector, sums)
    n_met = _list_met(walk.vectors, walk.candidates, vector, steps, sums[::slots], walk.met)
    for candidate in walk.met[:n_met]:
        first = candidate * slots
        if sums[first] == 0:
            continue
        shared = read_sums(rule.kept, sums, first, 1)
        if keeps(rule.kept, "difference"):
            walk.row[1, candidate] = sums[first + uint64(1)] / np.float64(sums[first])
        for slot in range(slots):
            sums[first + slot] = 0
        weight, is_neighbor = weigh(
            rule, shared, sizes, uint64(vector), walk.candidate_sizes, uint64(candidate)
        )
        walk.keys[count] = make_key(weight, candidate)
        count += uint64(is_neighbor & (candidate != itself))
    return int64(count)


@helper
def _keep_best(keys: Keys, count: int, row: Floats, best_first: bool, out: Rows, job: int) -> None:
    kept = min(out.starts[job + 1] - out.starts[job], count)
    move_best_to_front(keys, count, kept)
    if best_first:
        sort_keys(keys, kept)
    for index in range(kept):
        place, code = out.starts[job] + index, key_code(keys[index])
        out.columns[place], out.values[place, 0] = code, key_weight(keys[index])
        if len(row) > 1:
            out.values[place, 1] = row[1, code]


@kernel
def list_neighbors(walk: Walk, asked: Codes, best_first: bool, jobs: Queue, out: Rows) -> None:
    """Fill list j with the best neighbours of `asked[j]`."""
    shared = reference_to((walk, asked, best_first, jobs, out))
    for worker in prange(jobs.n_workers):
        _list_jobs(shared, int64(worker))


@helper
def _list_jobs(shared: Reference, worker: int) -> None:
    walks, asked, best_first, jobs, out = dereference(shared)
    walk = for_worker(walks, worker)
    job = take_job(jobs)
    while job >= 0:
        _keep_best(walk.keys, compare(walk, asked[job]), walk.row, best_first, out, job)
        job = take_job(jobs)
