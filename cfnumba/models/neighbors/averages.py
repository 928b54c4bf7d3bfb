"""The weighted mean over a pair's k best neighbours. No result depends on which thread takes it."""

from typing import NamedTuple

import numpy as np
from numba import int64, prange, uint64

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.jit.atomics import Queue, take_job
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.keys import key_code, key_weight
from cfnumba.jit.simd import CACHE_LINE, RUN, count_bits, flags_above, lowest_bit, prefetch
from cfnumba.jit.sparse import Offsets, Rows, span
from cfnumba.models.neighbors.measures import Measure
from cfnumba.models.neighbors.walk import Lists, Walk, compare

EVERY_NEIGHBOR = 2**31 - 1
_MOST_FETCHED = 1024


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


@inlined
def _score(average: Average, center: float, total: float, weight: float) -> float:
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
def _find_bar(weights: Floats, count: int, k: int) -> np.float32:
    """A bar that only the best k positive weights are above. Those that lose a tie are set to 0.

    Bisection counts a run of weights in one step, and moves none. Similarities are below 2.
    """
    bar, step = np.float32(0), np.float32(1)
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
    row: Floats, rated: Rows, average: Average, queries: Queries, pair: int,
    weights: Floats, out: Lists,
) -> None:  # fmt: skip
    """Score a pair from its vector's `row` of the table, and list neighbours where there is room.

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
    bar = _find_bar(weights, count, average.k)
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
                out.codes[end], out.weights[end], out.values[end] = neighbor, weight, value
                end += 1
    queries.scores[pair] = _score(average, queries.scores[pair], total, total_weight)


@helper
def _work_from_table(
    table: Floats, codes: Codes, row: Floats,
    rated: Rows, average: Average, queries: Queries, jobs: Queue, weights: Floats, out: Lists,
) -> None:  # fmt: skip
    group = take_job(jobs)
    while group >= 0:
        vector = uint64(queries.vectors[group])
        for plane in range(uint64(len(row))):
            for rank in range(uint64(len(codes))):
                row[plane, uint64(codes[rank])] = table[vector, plane, rank]
        for pair in range(queries.starts[group], queries.starts[group + 1]):
            _average_pair(row, rated, average, queries, pair, weights, out)
        group = take_job(jobs)


@kernel
def average_from_table(
    table: Floats, codes: Codes, rows: Floats,
    rated: Rows, average: Average, queries: Queries, jobs: Queue, room: Floats, out: Lists,
) -> None:  # fmt: skip
    """Score `queries`. `codes` names the table's columns, and threads split `rows` and `room`."""
    for thread in prange(len(room)):
        _work_from_table(
            table, codes, rows[thread], rated, average, queries, jobs, room[thread], out
        )


@helper
def _work_by_walking(
    vectors: Rows, candidates: Rows, measure: Measure, walk: Walk, thread: int,
    rated: Rows, average: Average, queries: Queries, jobs: Queue, room: Floats, out: Lists,
) -> None:  # fmt: skip
    row, keys, weights = walk.rows[thread], walk.keys[thread], room[thread]
    group = take_job(jobs)
    while group >= 0:
        count = compare(vectors, candidates, measure, queries.vectors[group], walk, thread)
        for place in range(count):
            row[0, key_code(keys[place])] = key_weight(keys[place])
        for pair in range(queries.starts[group], queries.starts[group + 1]):
            _average_pair(row, rated, average, queries, pair, weights, out)
        for place in range(count):
            row[0, key_code(keys[place])] = 0
        group = take_job(jobs)


@kernel
def average_by_walking(
    vectors: Rows, candidates: Rows, measure: Measure, walk: Walk,
    rated: Rows, average: Average, queries: Queries, jobs: Queue, room: Floats, out: Lists,
) -> None:  # fmt: skip
    """The same, with each vector's row found by a walk."""
    for thread in prange(len(room)):
        _work_by_walking(
            vectors, candidates, measure, walk, int64(thread),
            rated, average, queries, jobs, room, out,
        )  # fmt: skip


@helper
def _average_row(
    lists: Lists, row: int, rated: Rows, average: Average, sums: Doubles, scores: Floats
) -> None:
    for place in range(lists.starts[row], lists.starts[row + 1]):
        weight = 1.0 if average.unweighted else np.float64(lists.weights[place])
        mean = np.float64(lists.values[place]) if len(lists.values) else 0.0
        for entry in span(rated, lists.codes[place]):
            column, value = rated.columns[entry], rated.values[entry]
            if not np.isnan(value):
                counted = weight * (sums[column, 0] < average.k)
                sums[column, 0] += 1
                sums[column, 1] += counted * (value + mean)
                sums[column, 2] += counted
    for column in range(len(scores)):
        if sums[column, 0]:
            scores[column] = _score(average, scores[column], sums[column, 1], sums[column, 2])
            sums[column, 0] = sums[column, 1] = sums[column, 2] = 0.0


@kernel
def average_lists(
    lists: Lists, rated: Rows, average: Average, sums: Doubles, scores: Floats
) -> None:
    """Score each list's vector in every column. `scores` holds the centres to begin with.

    `rated` has a row for each candidate. Lists are best first, so a column's first k are its best.
    `sums` is threads × columns × 3 zeros: for the neighbours met, Σ s·value and Σ s.
    """
    for thread in prange(len(sums)):
        for row in range(thread, len(scores), len(sums)):
            _average_row(lists, row, rated, average, sums[thread], scores[row])
