"""The weighted mean over a pair's k best neighbours. No result depends on which thread takes it."""

from typing import NamedTuple

import numpy as np
from numba import int64, prange, uint64

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.jit.atomics import Queue, Reference, dereference, reference_to, take_job
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.keys import key_code, key_weight
from cfnumba.jit.simd import (
    CACHE_LINE,
    RUN,
    count_bits,
    flags_above,
    lowest_bit,
    prefetch,
)
from cfnumba.jit.sparse import Offsets, Rows, span
from cfnumba.models.neighbors.walk import Walk, compare, for_worker, queue_of

EVERY_NEIGHBOR = 2**31 - 1

# Past so many entries, the processor's own prefetcher has taken over.
_MOST_FETCHED = 1024
_EXPONENT_BITS, _LEAST_NORMAL_BITS = 0x7F800000, 0x00800000


class Average(NamedTuple):
    """score = c + Σ s·value / (damping + Σ s) over the best k neighbours."""

    k: int
    damping: float = 0.0
    uncentered: bool = False
    """The values are ratings, and c is taken from each. It is then only the fallback."""
    unweighted: bool = False
    """Every neighbour has s = 1."""
    gaps: bool = True
    """Whether some values may be NaN."""


class Queries(NamedTuple):
    """Pairs grouped by vector: group g has `vectors[g]` and `columns[starts[g]:starts[g + 1]]`."""

    vectors: Codes
    starts: Offsets
    columns: Codes
    scores: Doubles
    """Holds the centres c, and receives the scores."""
    lists: Rows
    """Receives each pair's neighbours, weights and values, as far as it has places for them."""


@inlined
def damped_mean(average: Average, center: float, total: float, weight: float) -> float:
    excess = total - center * weight if average.uncentered else total
    return center + excess / (weight + average.damping) if weight > 0 else center


@inlined
def _fetch_early(rated: Rows, column: int) -> None:
    """The next pair's candidates may lie anywhere in memory, so ask for them ahead of time."""
    first = rated.starts[column]
    stop = min(rated.starts[column + 1], first + _MOST_FETCHED)
    for entry in range(first, stop, CACHE_LINE // 4):
        prefetch(rated.columns[:, np.newaxis], entry)
        prefetch(rated.values[:, np.newaxis], entry)


@inlined
def _count_above(weights: Floats, count: int, bar: np.float32) -> int:
    above = start = 0
    while start < count:
        above, start = above + count_bits(flags_above(weights, start, bar)), start + RUN
    return above


@inlined
def _find_bar(weights: Floats, count: int, k: int, top_bits: int) -> np.float32:
    """A bar that only the best k positive weights are above. Those that lose a tie are set to 0.

    Bisection counts a run of weights in one step, and moves none. No weight is above the float
    that has `top_bits`.
    """
    bar, step = np.float32(0), np.int32(top_bits & _EXPONENT_BITS).view(np.float32)
    above = _count_above(weights, count, bar) if count > k else 0
    while above > k and bar + step > bar:
        found = _count_above(weights, count, bar + step)
        # If found >= k, then bar += step and above = found: by a mask, as a branch would be slow.
        enough = ~((found - k) >> 63)
        bar += np.int32(np.float32(step).view(np.int32) & enough).view(np.float32)
        above, step = above + ((found - above) & enough), step * np.float32(0.5)
    # If too many are left, the lowest of them tie at the next number after the bar.
    tied, place = np.int32(np.float32(bar).view(np.int32) + 1).view(np.float32), count
    while above > k and place > 0:
        place -= 1
        if weights[place] == tied:
            weights[place], above = 0, above - 1
    return bar


@helper
def _average_pair(
    row: Floats, top_bits: int, rated: Rows, average: Average, queries: Queries, pair: int,
    weights: Floats,
) -> None:  # fmt: skip
    """Score a pair from its vector's `row` of the table.

    `rated` has a row for each column, holding the candidates' values there.
    """
    first = rated.starts[queries.columns[pair]]
    count = rated.starts[queries.columns[pair] + 1] - first
    _fetch_early(rated, queries.columns[min(pair + 1, len(queries.columns) - 1)])
    for place in range(uint64(count)):
        weights[place] = row[0, rated.columns[uint64(first) + place]]
    for place in range(uint64(count if average.gaps else 0)):
        if np.isnan(rated.values[uint64(first) + place]):
            weights[place] = 0
    for lane in range(RUN):  # The last run may reach past the candidates.
        weights[uint64(count) + uint64(lane)] = 0
    bar = _find_bar(weights, count, average.k, top_bits)
    out = queries.lists
    total, total_weight, end = 0.0, 0.0, out.starts[pair]
    for start in range(0, count, RUN):
        bits = flags_above(weights, start, bar)
        while bits:
            found = uint64(start + lowest_bit(bits))
            bits &= bits - 1
            weight, entry = weights[found], uint64(first) + found
            neighbor, value = rated.columns[entry], np.float64(rated.values[entry])
            weight = np.float32(1) if average.unweighted else weight
            if len(row) > 1:  # The second plane has Slope One's mean differences.
                value += row[1, neighbor]
            total += weight * value
            total_weight += np.float64(weight)
            if end < out.starts[pair + 1]:
                out.columns[end], out.values[end, 0], out.values[end, 1] = neighbor, weight, value
                end += 1
    queries.scores[pair] = damped_mean(average, queries.scores[pair], total, total_weight)


@kernel
def average_from_table(
    table: Floats, codes: Codes, rows: Floats,
    rated: Rows, average: Average, queries: Queries, jobs: Queue, weights: Floats,
) -> None:  # fmt: skip
    """Score the groups of `queries`. `codes` names the table's columns.

    `rows` and `weights` are scratch, by worker.
    """
    shared = reference_to((table, codes, rated, average, queries, jobs))
    for worker in prange(jobs.n_workers):
        _average_from_table(shared, rows[worker], weights[worker])


@helper
def _average_from_table(shared: Reference, row: Floats, weights: Floats) -> None:
    table, codes, rated, average, queries, jobs = dereference(shared)
    group = take_job(jobs)
    while group >= 0:
        top_bits = _copy_row(table[queries.vectors[group]], codes, row)
        for pair in range(queries.starts[group], queries.starts[group + 1]):
            _average_pair(row, top_bits, rated, average, queries, pair, weights)
        group = take_job(jobs)


@helper
def _copy_row(by_rank: Floats, codes: Codes, row: Floats) -> int:
    """Returns the bits of the greatest weight, as positive floats order like their bits."""
    for plane in range(uint64(len(row))):
        for rank in range(uint64(len(codes))):
            row[plane, uint64(codes[rank])] = by_rank[plane, rank]
    top_bits = np.int32(_LEAST_NORMAL_BITS)
    for weight in by_rank[0]:
        top_bits = max(top_bits, np.float32(weight).view(np.int32))
    return int64(top_bits)


@kernel
def average_by_walking(
    walk: Walk, rated: Rows, average: Average, queries: Queries, jobs: Queue, weights: Floats
) -> None:
    """The same, with each vector's row found by a walk."""
    shared = reference_to((walk, rated, average, queries, jobs))
    for worker in prange(jobs.n_workers):
        _average_by_walking(shared, int64(worker), weights[worker])


@helper
def _average_by_walking(shared: Reference, worker: int, weights: Floats) -> None:
    walks, rated, average, queries, jobs = dereference(shared)
    walk = for_worker(walks, worker)
    row, keys = walk.row, walk.keys
    group = take_job(jobs)
    while group >= 0:
        count, top_bits = compare(walk, queries.vectors[group]), int64(_LEAST_NORMAL_BITS)
        for place in range(count):
            row[0, key_code(keys[place])] = weight = key_weight(keys[place])
            top_bits = max(top_bits, np.float32(weight).view(np.int32))
        for pair in range(queries.starts[group], queries.starts[group + 1]):
            _average_pair(row, top_bits, rated, average, queries, pair, weights)
        for place in range(count):
            row[0, key_code(keys[place])] = 0
        group = take_job(jobs)


def score_lists(lists: Rows, rated: Rows, average: Average, scores: Floats) -> None:
    """Turn lists × columns from the centres into the scores."""
    steps = np.diff(lists.starts) * (1 + len(rated.columns) / (len(rated.starts) - 1))
    _average_lists(lists, rated, average, queue_of(steps), scores)


@kernel
def _average_lists(lists: Rows, rated: Rows, average: Average, jobs: Queue, scores: Floats) -> None:
    """Score each list's vector in every column. `scores` holds the centres to begin with.

    `rated` has a row for each candidate. Lists are best first, so a column's first k are its best.
    """
    for _ in prange(jobs.n_workers):
        sums = np.zeros((scores.shape[1], 3))  # The neighbours met, Σ s·value and Σ s.
        row = take_job(jobs)
        while row >= 0:
            _average_row(lists, row, rated, average, sums, scores[row])
            row = take_job(jobs)


@helper
def _average_row(
    lists: Rows, row: int, rated: Rows, average: Average, sums: Doubles, scores: Floats
) -> None:
    for place in span(lists, row):
        weight = 1.0 if average.unweighted else np.float64(lists.values[place, 0])
        mean = np.float64(lists.values[place, 1]) if lists.values.shape[1] > 1 else 0.0
        for entry in span(rated, lists.columns[place]):
            column, value = rated.columns[entry], rated.values[entry]
            if not np.isnan(value):
                counted = weight * (sums[column, 0] < average.k)
                sums[column, 0] += 1
                sums[column, 1] += counted * (value + mean)
                sums[column, 2] += counted
    for column in range(len(scores)):
        if sums[column, 0]:
            scores[column] = damped_mean(average, scores[column], sums[column, 1], sums[column, 2])
            sums[column, 0] = sums[column, 1] = sums[column, 2] = 0.0
