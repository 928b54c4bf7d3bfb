"""The weighted mean over a pair's k best neighbours. No result depends on which thread takes it."""

from typing import NamedTuple

import numpy as np
from numba import int64, prange, uint64

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.jit.atomics import Queue, take_job
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.keys import Keys, key_code, key_weight, make_key, move_best_to_front
from cfnumba.jit.sparse import Indices, Offsets, Rows, span
from cfnumba.models.neighbors.measures import Measure
from cfnumba.models.neighbors.walk import Lists, Walk, compare

EVERY_NEIGHBOR = 2**31 - 1


class Average(NamedTuple):
    """score = c + Σ s·value / (damping + Σ s) over the best k neighbours."""

    k: int
    damping: float = 0.0
    uncentered: bool = False
    """The values are ratings, and c is taken from each. It is then only the fallback."""
    unweighted: bool = False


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


@helper
def _average_group(
    row: Floats, rated: Rows, average: Average, queries: Queries, group: int, keys: Keys, out: Lists
) -> None:
    """Score a vector's pairs from its `row` of the table, and list neighbours where there is room.

    `rated` has a row for each column, holding the candidates' values there.
    """
    for pair in range(queries.starts[group], queries.starts[group + 1]):
        count = uint64(0)
        for entry in span(rated, queries.columns[pair]):
            weight = row[0, rated.columns[entry]]
            keys[count] = make_key(abs(weight), entry)
            count += uint64((weight > 0) & ~np.isnan(rated.values[entry]))
        kept = min(int64(count), average.k)
        move_best_to_front(keys, int64(count), kept)
        total = total_weight = 0.0
        for place, key in enumerate(keys[:kept], out.starts[pair]):
            neighbor, value = rated.columns[key_code(key)], np.float64(rated.values[key_code(key)])
            weight = np.float32(1) if average.unweighted else key_weight(key)
            if len(row) > 1:
                value += row[1, neighbor]
            total += weight * value
            total_weight += np.float64(weight)
            if place < out.starts[pair + 1]:
                out.codes[place], out.weights[place], out.values[place] = neighbor, weight, value
        queries.scores[pair] = _score(average, queries.scores[pair], total, total_weight)


@kernel
def average_from_table(
    table: Floats, codes: Codes, keys: Keys, rows: Floats,
    rated: Rows, average: Average, queries: Queries, jobs: Queue, out: Lists,
) -> None:  # fmt: skip
    """`codes` names the table's columns."""
    for thread in prange(len(keys)):
        group = take_job(jobs)
        while group >= 0:
            _copy_row(table[queries.vectors[group]], codes, rows[thread])
            _average_group(rows[thread], rated, average, queries, group, keys[thread], out)
            group = take_job(jobs)


@kernel
def average_by_walking(
    vectors: Rows, candidates: Rows, measure: Measure, walk: Walk,
    rated: Rows, average: Average, queries: Queries, jobs: Queue, out: Lists,
) -> None:  # fmt: skip
    for thread in prange(len(walk.keys)):
        row, keys, neighbors = walk.rows[thread], walk.keys[thread], walk.met[thread]
        group = take_job(jobs)
        while group >= 0:
            vector = queries.vectors[group]
            count = compare(vectors, candidates, measure, vector, walk, int64(thread))
            _write_row(keys[:count], neighbors, row)
            _average_group(row, rated, average, queries, group, keys, out)
            _wipe_row(neighbors[:count], row)
            group = take_job(jobs)


@inlined
def _copy_row(source: Floats, codes: Codes, row: Floats) -> None:
    for plane in range(len(row)):
        for column in range(uint64(len(codes))):
            row[plane, uint64(codes[column])] = source[plane, column]


@inlined
def _write_row(keys: Keys, neighbors: Indices, row: Floats) -> None:
    for place, key in enumerate(keys):
        neighbors[place], row[0, key_code(key)] = key_code(key), key_weight(key)


@inlined
def _wipe_row(neighbors: Indices, row: Floats) -> None:
    for neighbor in neighbors:
        row[0, neighbor] = 0


@helper
def _average_row(
    lists: Lists, row: int, rated: Rows, average: Average, sums: Doubles, scores: Floats
) -> None:
    for place in range(lists.starts[row], lists.starts[row + 1]):
        weight = 1.0 if average.unweighted else np.float64(lists.weights[place])
        mean = np.float64(lists.values[place])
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
    `sums` is threads × columns × 3 zeros.
    """
    for thread in prange(len(sums)):
        for row in range(thread, len(scores), len(sums)):
            _average_row(lists, row, rated, average, sums[thread], scores[row])
