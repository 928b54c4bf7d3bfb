"""The term |R^k|^-½ Σ d_uj w_ij + |N^k|^-½ Σ c_ij, and the rules that move w and c.

The user's residuals are lined up with the item's neighbours, and the rules then run over whole
lanes. In that line a number is a rating's residual, NaN is feedback with no rating, and `ABSENT`
is no feedback.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, prange, uint32, uint64

from cfnumba.arrays import Codes, Floats
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.simd import (
    LANES,
    load,
    padded,
    prefetch,
    splat,
    store,
    total,
    where_less,
    where_not,
)
from cfnumba.jit.sparse import Rows
from cfnumba.models.koren.rules import Step

ABSENT = np.float32(np.inf)

# The rows of a worker's scratch matrix. `_USER` is by item + 1, so that −1 finds `ABSENT`.
_USER, _LINE, _W, _C = range(4)


class Neighborhood(NamedTuple):
    neighbors: Codes
    """S^k(i), padded with −1 to whole lanes. With no rows, every item j is at column j."""
    w: Floats
    c: Floats
    """With no rows, the model has no c."""
    normalize: bool


class Line(NamedTuple):
    """Where the weights are that match the line of residuals."""

    w: Floats
    w_row: int
    c: Floats
    c_row: int
    width: int


class Match(NamedTuple):
    w_norm: np.float32
    c_norm: np.float32
    score: np.float32


def new_scratches(n_workers: int, n_items: int) -> Floats:
    return np.full((n_workers, 4, padded(n_items + LANES)), ABSENT)


@inlined
def switch_user(rows: Rows, held: int, wanted: int, scratch: Floats) -> int:
    """Take the residuals of `wanted` in hand in place of those of `held`. −1 is nobody."""
    if held != wanted and held >= 0:
        for entry in range(rows.starts[held], rows.starts[held + 1]):
            scratch[_USER, rows.columns[entry] + uint64(1)] = ABSENT
    if held != wanted and wanted >= 0:
        for entry in range(rows.starts[wanted], rows.starts[wanted + 1]):
            scratch[_USER, rows.columns[entry] + uint64(1)] = rows.values[entry]
    return wanted


@inlined
def line_up(hood: Neighborhood, rows: Rows, user: int, item: int, scratch: Floats) -> Line:
    if len(hood.neighbors) == 0:
        return _copy_out(hood, rows, user, item, scratch)
    neighbors, width = hood.neighbors[item], 0
    while width + LANES <= len(neighbors) and neighbors[width] >= 0:
        for column in range(uint64(width), uint64(width + LANES)):
            scratch[_LINE, column] = scratch[_USER, uint64(neighbors[column] + 1)]
        width += LANES
    return Line(hood.w, int64(item), hood.c, int64(item), width)


@inlined
def _copy_out(hood: Neighborhood, rows: Rows, user: int, item: int, scratch: Floats) -> Line:
    """With every item as a neighbour, the line is the user's own items, and weights are copied."""
    first, size = rows.starts[user], rows.starts[user + 1] - rows.starts[user]
    for n in range(size):
        other = rows.columns[first + n]
        scratch[_LINE, n] = ABSENT if other == item else rows.values[first + n]
        scratch[_W, n] = hood.w[item, other]
        scratch[_C, n] = hood.c[item, other] if len(hood.c) else 0
    store(scratch, _LINE, size, splat(ABSENT))
    store(scratch, _W, size, splat(0))
    store(scratch, _C, size, splat(0))
    return Line(scratch, int64(_W), scratch if len(hood.c) else hood.c, int64(_C), size)


@inlined
def put_back(hood: Neighborhood, rows: Rows, user: int, item: int, scratch: Floats) -> None:
    """Return any weights that `line_up` copied."""
    if len(hood.neighbors) == 0:
        for n, other in enumerate(rows.columns[rows.starts[user] : rows.starts[user + 1]]):
            hood.w[item, other] = scratch[_W, n]
            if len(hood.c):
                hood.c[item, other] = scratch[_C, n]


@inlined
def prefetch_item(hood: Neighborhood, item: int) -> None:
    if len(hood.neighbors):
        prefetch(hood.neighbors, item)
        prefetch(hood.w, item)
        prefetch(hood.c, item)


@inlined
def _norm(size: np.float32, normalize: bool) -> np.float32:
    one = np.float32(1)
    return one / np.sqrt(max(size, one)) if normalize else one


@inlined
def match_line(line: Line, scratch: Floats, normalize: bool) -> Match:
    w_sum = c_sum = n_rated = n_known = splat(0)
    for n in range(0, line.width, LANES):
        found = load(scratch, _LINE, n)
        w_sum += where_less(found, ABSENT, found) * load(line.w, line.w_row, n)
        n_rated += where_less(found, ABSENT, 1)
        if len(line.c):
            c_sum += where_not(found, ABSENT, load(line.c, line.c_row, n))
            n_known += where_not(found, ABSENT, 1)
    w_norm, c_norm = _norm(total(n_rated), normalize), _norm(total(n_known), normalize)
    return Match(w_norm, c_norm, w_norm * total(w_sum) + c_norm * total(c_sum))


@inlined
def update_line(line: Line, scratch: Floats, match: Match, error: np.float32, step: Step) -> None:
    push, decay = step.rate * error, np.float32(1) - step.keep
    w_push, c_push = push * match.w_norm, push * match.c_norm
    for n in range(0, line.width, LANES):
        found, w = load(scratch, _LINE, n), load(line.w, line.w_row, n)
        store(line.w, line.w_row, n, w + where_less(found, ABSENT, w_push * found - decay * w))
        if len(line.c):
            c = load(line.c, line.c_row, n)
            store(line.c, line.c_row, n, c + where_not(found, ABSENT, c_push - decay * c))


@helper
def _score_share(
    hood: Neighborhood, rows: Rows, users: Codes, items: Codes, scratch: Floats, scores: Floats
) -> None:
    held = -1
    for pair in range(len(scores)):
        if users[pair] >= 0 and items[pair] >= 0:
            held = switch_user(rows, held, users[pair], scratch)
            line = line_up(hood, rows, held, uint32(items[pair]), scratch)
            scores[pair] = match_line(line, scratch, hood.normalize).score
    switch_user(rows, held, -1, scratch)


@kernel
def score_neighbors(
    hood: Neighborhood, rows: Rows, users: Codes, items: Codes, scratches: Floats, scores: Floats
) -> None:
    """The term for each pair of known ids. It is quickest when a user's pairs are together."""
    n_workers = len(scratches)
    for worker in prange(n_workers):
        first, end = worker * len(users) // n_workers, (worker + 1) * len(users) // n_workers
        scratch = scratches[worker]
        _score_share(hood, rows, users[first:end], items[first:end], scratch, scores[first:end])
