"""The term |R^k|^-½ Σ d_uj w_ij + |N^k|^-½ Σ c_ij, and the rules that move w and c."""

from typing import NamedTuple

import numpy as np
from numba import prange
from numpy.typing import NDArray

from cfnumba.arrays import Codes, Floats
from cfnumba.kernels.rules import Step, descend
from cfnumba.kernels.runtime import helper, inlined, kernel
from cfnumba.kernels.sparse import Indices, Rows


class Neighborhood(NamedTuple):
    neighbors: Codes
    """S^k(i), padded with −1. With no rows, every other item is a neighbour, at its own column."""
    w: Floats
    c: Floats
    """With no rows, the model has no c."""
    normalize: bool


class Scratch(NamedTuple):
    """A worker's own room. The first two are the user in hand, by item + 1, so −1 finds nothing."""

    has_item: NDArray[np.uint8]
    item_residuals: Floats
    columns: Indices
    """N^k of the pair in hand, as columns of w and c."""
    residuals: Floats
    """d_uj for each of `columns`, or NaN."""


class Match(NamedTuple):
    """The size of N^k, the two norms, and the term's value."""

    size: int
    w_norm: np.float32
    c_norm: np.float32
    score: np.float32


@inlined
def hold_user(rows: Rows, user: int, scratch: Scratch, held: bool) -> None:
    for entry in range(rows.starts[user], rows.starts[user + 1]):
        scratch.has_item[rows.columns[entry] + 1] = held
        scratch.item_residuals[rows.columns[entry] + 1] = rows.values[entry]


@inlined
def _intersect(hood: Neighborhood, rows: Rows, user: int, item: int, scratch: Scratch) -> int:
    """Fill in N^k and return its size. Each column is written, and kept only if it counts."""
    size = np.uint32(0)
    if len(hood.neighbors) == 0:
        for entry in range(rows.starts[user], rows.starts[user + 1]):
            scratch.columns[size], scratch.residuals[size] = rows.columns[entry], rows.values[entry]
            size = np.uint32(size + (rows.columns[entry] != item))
        return size
    neighbors = hood.neighbors[item]
    for column in range(len(neighbors)):
        scratch.columns[size] = column
        size = np.uint32(size + scratch.has_item[np.uint32(neighbors[column] + 1)])
    for n in range(size):
        scratch.residuals[n] = scratch.item_residuals[np.uint32(neighbors[scratch.columns[n]] + 1)]
    return size


@inlined
def _norm(size: int, normalize: bool) -> np.float32:
    return np.float32(1) / np.sqrt(np.float32(max(size, 1) if normalize else 1))


@inlined
def match_neighbors(
    hood: Neighborhood, rows: Rows, user: int, item: int, scratch: Scratch
) -> Match:
    size = _intersect(hood, rows, user, item, scratch)
    w_sum, c_sum, n_rated = np.float32(0), np.float32(0), 0
    for n in range(size):
        if not np.isnan(scratch.residuals[n]):
            w_sum += scratch.residuals[n] * hood.w[item, scratch.columns[n]]
            n_rated += 1
        if len(hood.c):
            c_sum += hood.c[item, scratch.columns[n]]
    w_norm, c_norm = _norm(n_rated, hood.normalize), _norm(size, hood.normalize)
    return Match(size, w_norm, c_norm, w_norm * w_sum + c_norm * c_sum)


@inlined
def update_neighbors(
    hood: Neighborhood, item: int, scratch: Scratch, match: Match, error: np.float32, step: Step
) -> None:
    for n in range(match.size):
        column, residual = scratch.columns[n], scratch.residuals[n]
        if not np.isnan(residual):
            hood.w[item, column] = descend(
                hood.w[item, column], error * match.w_norm * residual, step
            )
        if len(hood.c):
            hood.c[item, column] = descend(hood.c[item, column], error * match.c_norm, step)


@inlined
def switch_user(rows: Rows, held: int, wanted: int, scratch: Scratch) -> int:
    """Take `wanted` in hand in place of `held`. −1 is nobody."""
    if held != wanted:
        if held >= 0:
            hold_user(rows, held, scratch, False)
        if wanted >= 0:
            hold_user(rows, wanted, scratch, True)
    return wanted


@inlined
def own_scratch(scratches: Scratch, worker: int) -> Scratch:
    """For use in a `helper` only: the views gain no reference count."""
    has_item, item_residuals, columns, residuals = scratches
    return Scratch(has_item[worker], item_residuals[worker], columns[worker], residuals[worker])


def new_scratches(n_workers: int, n_items: int) -> Scratch:
    """A `Scratch` with one more axis, for `own_scratch` to take a row of."""
    shape = (n_workers, n_items + 64)  # The margin keeps workers off each other's cache lines.
    return Scratch(*(np.zeros(shape, dtype) for dtype in ("u1", "f4", "u4", "f4")))  # type: ignore[arg-type]


@helper
def _score_share(
    hood: Neighborhood,
    rows: Rows,
    users: Codes,
    items: Codes,
    scratches: Scratch,
    worker: int,
    scores: Floats,
) -> None:
    n_workers, scratch, held = len(scratches.columns), own_scratch(scratches, worker), -1
    for pair in range(worker * len(users) // n_workers, (worker + 1) * len(users) // n_workers):
        if users[pair] >= 0 and items[pair] >= 0:
            held = switch_user(rows, held, users[pair], scratch)
            scores[pair] = match_neighbors(hood, rows, held, np.uint32(items[pair]), scratch).score
    switch_user(rows, held, -1, scratch)


@kernel
def score_neighbors(
    hood: Neighborhood, rows: Rows, users: Codes, items: Codes, scratches: Scratch, scores: Floats
) -> None:
    """The term for each pair of known ids. It is quickest when a user's pairs are together."""
    for worker in prange(len(scratches.columns)):
        _score_share(hood, rows, users, items, scratches, worker, scores)
