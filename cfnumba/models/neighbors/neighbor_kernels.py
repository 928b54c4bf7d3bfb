"""Choosing neighbours from rows of similarities, and averaging over them.

No result depends on which thread takes a job.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, prange, uint64

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.jit.atomics import Queue, take_job
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.keys import key_code, key_weight, make_key, move_best_to_front, sort_keys
from cfnumba.jit.sparse import Indices, Offsets, Rows
from cfnumba.models.neighbors.similarity_kernels import Rule, Workspace, compare, span


class Lists(NamedTuple):
    """List r is `starts[r]:starts[r + 1]`. A kernel leaves the places it can't fill at weight 0."""

    starts: Offsets
    codes: Indices
    weights: Floats
    values: Floats


class Average(NamedTuple):
    """score = c + Σ s·value / (damping + Σ s) over the best k neighbours."""

    k: int
    damping: float
    uncentered: bool
    """The values are ratings, and c is taken from each. It is then only the fallback."""
    unweighted: bool


class Queries(NamedTuple):
    """Pairs grouped by vector: group g has `vectors[g]` and `columns[starts[g]:starts[g + 1]]`."""

    vectors: Codes
    starts: Offsets
    columns: Codes
    scores: Doubles
    """Holds the centres c, and receives the scores."""


@helper
def _list_share(
    vectors: Rows, candidates: Rows, rule: Rule, asked: Codes, best_first: bool,
    jobs: Queue, space: Workspace, thread: int, out: Lists,
) -> None:  # fmt: skip
    keys = space.keys[thread]
    job = take_job(jobs)
    while job >= 0:
        count = compare(vectors, candidates, rule, asked[job], space, thread)
        start = out.starts[job]
        kept = min(out.starts[job + 1] - start, count)
        move_best_to_front(keys, count, kept)
        if best_first:
            sort_keys(keys, kept, space.met[thread])
        for place, key in enumerate(keys[:kept], start):
            out.codes[place], out.weights[place] = key_code(key), key_weight(key)
            out.values[place] = space.means[thread, key_code(key)]
        job = take_job(jobs)


@kernel
def list_neighbors(
    vectors: Rows, candidates: Rows, rule: Rule, asked: Codes, best_first: bool,
    jobs: Queue, space: Workspace, out: Lists,
) -> None:  # fmt: skip
    """Fill list j with the best neighbours of `asked[j]`, and with the rule's means as values."""
    for thread in prange(len(space.keys)):
        share = int64(thread)
        _list_share(vectors, candidates, rule, asked, best_first, jobs, space, share, out)


@inlined
def _score(average: Average, center: float, total: float, weight: float) -> float:
    excess = total - center * weight if average.uncentered else total
    return center + excess / (weight + average.damping) if weight > 0 else center


@helper
def _average_pair(
    rated: Rows, average: Average, queries: Queries, pair: int,
    space: Workspace, thread: int, out: Lists,
) -> None:  # fmt: skip
    """Score a pair by the best neighbours in its column, whose `weights` are in the workspace."""
    keys, weights, means = space.keys[thread], space.weights[thread], space.means[thread]
    count = uint64(0)
    for entry in span(rated, queries.columns[pair]):
        weight = weights[rated.columns[entry]]
        keys[count] = make_key(weight, entry)
        count += uint64((weight > 0) & ~np.isnan(rated.values[entry]))
    kept = min(int64(count), average.k)
    move_best_to_front(keys, int64(count), kept)
    total = total_weight = 0.0
    for place, key in enumerate(keys[:kept], out.starts[pair]):
        neighbor = rated.columns[key_code(key)]
        weight = np.float32(1) if average.unweighted else key_weight(key)
        value = np.float64(rated.values[key_code(key)]) + means[neighbor]
        total += weight * value
        total_weight += np.float64(weight)
        if place < out.starts[pair + 1]:
            out.codes[place], out.weights[place], out.values[place] = neighbor, weight, value
    queries.scores[pair] = _score(average, queries.scores[pair], total, total_weight)


@helper
def _average_share(
    vectors: Rows, candidates: Rows, rule: Rule, rated: Rows, average: Average, queries: Queries,
    jobs: Queue, space: Workspace, thread: int, out: Lists,
) -> None:  # fmt: skip
    weights, neighbors = space.weights[thread], space.met[thread]
    job = take_job(jobs)
    while job >= 0:
        count = compare(vectors, candidates, rule, queries.vectors[job], space, thread)
        for place, key in enumerate(space.keys[thread, :count]):
            neighbors[place], weights[key_code(key)] = key_code(key), key_weight(key)
        for pair in range(queries.starts[job], queries.starts[job + 1]):
            _average_pair(rated, average, queries, pair, space, thread, out)
        for neighbor in neighbors[:count]:
            weights[neighbor] = 0
        job = take_job(jobs)


@kernel
def average_neighbors(
    vectors: Rows, candidates: Rows, rule: Rule, rated: Rows, average: Average, queries: Queries,
    jobs: Queue, space: Workspace, out: Lists,
) -> None:  # fmt: skip
    """Score pairs by their exact neighbours, and list those in `out` where it has room.

    `rated` has a row for each column, holding the candidates' values there.
    """
    for thread in prange(len(space.keys)):
        share = int64(thread)
        _average_share(vectors, candidates, rule, rated, average, queries, jobs, space, share, out)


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
    lists: Lists, rated: Rows, average: Average, n_threads: int, scores: Floats
) -> None:
    """Score each list's vector in every column. `scores` holds the centres to begin with.

    `rated` has a row for each candidate. Lists are best first, so a column's first k are its best.
    """
    sums = np.zeros((n_threads, scores.shape[1], 3))
    for thread in prange(n_threads):
        for row in range(thread, len(scores), n_threads):
            _average_row(lists, row, rated, average, sums[thread], scores[row])
