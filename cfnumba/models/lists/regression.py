"""Regressing items on their nearest others: `SLIM`'s weights, and any linear model's added items.

The descent works on the part of G = XᵀX that an item's neighbours span.
"""

import numpy as np
from numba import uint64
from scipy.ndimage import median_filter
from scipy.sparse import csr_array, diags_array

from cfnumba.arrays import Codes, Floats
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.simd import aligned_zeros, padded, store
from cfnumba.jit.sorting import transposed
from cfnumba.jit.sparse import Rows, span
from cfnumba.jit.threads import on_threads, thread_count
from cfnumba.memory import require_memory
from cfnumba.models.lists.sparse import (
    PANEL,
    column_sums,
    from_lists,
    kept_entries,
    largest_products,
    n_rows,
    owners,
    power,
    relative,
    row_norms,
    row_sums,
    row_times_panel,
    runs_of_rows,
    scaled,
    some_columns,
    times_dense,
    to_scipy,
)

_STILL = 1e-3
"""A column is solved when no weight moves by more than this share of the largest."""
_MOST_CALIBRATION_ITEMS = 64
_MEDIAN_WIDTH = 9
"""The ratio of a single calibration item is noisy, so each takes the median of this many."""


def with_users_damped(X: Rows, damping: float) -> Rows:
    """In XᵀX a user then counts (the mean d / d_u) to this power, where d_u is the sum of row u."""
    return scaled(X, rows=power(relative(row_sums(X)), -damping / 2))


def noise_level(X: Rows, n_items: int) -> float:
    """The root of the mean diagonal entry of XᵀX, which the best ridge penalty follows."""
    return float(np.sqrt(np.square(X.values).sum(dtype=np.float64) / n_items)) or 1.0


def regress_on_neighbors(
    X: Rows, n_items: int, items: Codes, *, k: int, l1: float, l2: float, n_passes: int
) -> Rows:
    """For each of `items`, the weights by which its `k` nearest best rebuild its column of X."""
    width = padded(min(k, n_items), PANEL)
    require_memory(
        4 * thread_count() * (width**2 + PANEL * n_rows(X)),
        f"Regressing each item on {min(k, n_items):,} others",
        "Lower k or n_jobs, or use RP3beta.",
    )
    columns = transposed(X, n_items)
    norms = row_norms(columns)
    neighbors, products = largest_products(columns, scaled(X, columns=power(norms, -1)), items, k)
    products *= norms[neighbors]
    weights = np.zeros_like(products)

    def regress(part: slice) -> None:
        problem = neighbors[part], products[part], weights[part]
        scratch = aligned_zeros(n_rows(X), PANEL), aligned_zeros(width, width)
        _regress(columns, *problem, np.float32(l1), np.float32(l2), n_passes, *scratch)

    on_threads(regress, runs_of_rows(len(items)), "Regressing")
    return from_lists(neighbors, weights)


@kernel
def _regress(
    columns: Rows,
    neighbors: Codes,
    products: Floats,
    weights: Floats,
    l1: np.float32,
    l2: np.float32,
    n_passes: int,
    panel: Floats,
    G: Floats,
) -> None:
    """Fill `weights`. `products` is G between each item and its `neighbors`, and then zeros."""
    for item in range(len(neighbors)):
        size = 0
        while size < neighbors.shape[1] and products[item, size] > 0:
            size += 1
        _fill_gram(columns, neighbors[item, :size], panel, G)
        _descend(G, products[item, :size], weights[item, :size], l1, l2, n_passes)


@helper
def _fill_gram(columns: Rows, items: Codes, panel: Floats, G: Floats) -> None:
    """Write a panel of the items densely, and multiply each item from there on by it."""
    for first in range(0, len(items), PANEL):
        _write_panel(columns, items[first : first + PANEL], np.float32(1), panel)
        for a in range(first, len(items)):
            store(G, a, first, row_times_panel(columns, items[a], panel, 0))
        _write_panel(columns, items[first : first + PANEL], np.float32(0), panel)
    for a in range(len(items)):
        for b in range(a - a % PANEL):
            G[b, a] = G[a, b]


@helper
def _write_panel(columns: Rows, items: Codes, factor: np.float32, panel: Floats) -> None:
    for lane in range(uint64(len(items))):
        item = items[lane]
        for entry in span(columns, item):
            panel[columns.columns[entry], lane] = factor * columns.values[entry]


@helper
def _descend(
    G: Floats, residuals: Floats, w: Floats, l1: np.float32, l2: np.float32, n_passes: int
) -> None:
    """`residuals` starts as XᵀX_j, and is kept at Xᵀ(X_j − X w)."""
    for _ in range(n_passes):
        largest = largest_move = np.float32(0)
        for a in range(len(w)):
            best = max((residuals[a] + G[a, a] * w[a] - l1) / (G[a, a] + l2), np.float32(0))
            move, w[a] = best - w[a], best
            if move != 0:
                for b in range(len(w)):
                    residuals[b] -= move * G[a, b]
            largest, largest_move = max(largest, best), max(largest_move, abs(move))
        if largest_move <= _STILL * largest:
            return


def choose_calibration_items(popularity: Floats) -> Codes:
    """Some of the items that anyone likes, from the best liked to the least."""
    ranked = np.argsort(-popularity, kind="stable")[: np.count_nonzero(popularity)]
    ranks = np.geomspace(1, len(ranked), _MOST_CALIBRATION_ITEMS) if len(ranked) else np.empty(0)
    return ranked[np.unique(ranks.astype(int)) - 1].astype(np.int32)


def added_weights(
    X: Rows,
    popularity: Floats,
    new_shares: Floats,
    calibration_items: Codes,
    trained_weights: Floats,
) -> csr_array:
    """Items × items, to add to W: the weights to and from each item that has a new share.

    `new_shares` says how much of each item's `popularity` W knows nothing of. Such items are
    regressed as in `SLIM`. So are some trained items, whose columns of W are `trained_weights`,
    to find how to bring such weights to the model's own scale.
    """
    n_items, items = len(popularity), np.flatnonzero(new_shares).astype(np.int32)
    damped = with_users_damped(X, 0.5)
    reg = 16 * noise_level(damped, int(np.count_nonzero(popularity)))
    targets = np.concatenate([items, calibration_items])
    found = regress_on_neighbors(damped, n_items, targets, k=128, l1=0, l2=reg, n_passes=50)
    weights = to_scipy(found, n_items)

    regressed_weights = weights[len(items) :, : len(trained_weights)].T.toarray("C")
    trained, regressed = (
        _reach(X, calibration_items, W) for W in (trained_weights, regressed_weights)
    )
    usable = (trained > 0) & (regressed > 0)
    ratios = trained[usable] / regressed[usable]
    gains = _running_median(popularity, popularity[calibration_items[usable]], ratios)

    # In such regressions w_ij / w_ji is about (G_jj + λ) / (G_ii + λ), with G = XᵀX.
    diagonal = column_sums(damped._replace(values=damped.values**2), n_items) + np.float32(reg)
    places = items, np.arange(len(items))
    inward = csr_array((new_shares[items], places), (n_items, len(targets))) @ weights
    outward = diags_array(1 / diagonal) @ inward @ diags_array(diagonal * (1 - new_shares))
    return csr_array((inward.T + outward) @ diags_array(gains))


def _reach(X: Rows, items: Codes, weights: Floats) -> Floats:
    """How high these columns of W lift their items for the users who don't have them yet.

    Only high scores get into lists, so this is a 4-norm: a mean would also count the low scores
    that some models give to everyone. Busy users are damped, or they alone would decide it.
    """
    X = kept_entries(scaled(X, rows=power(row_sums(X), -0.5)), X.columns < len(weights))
    scores, fans = times_dense(X, weights), some_columns(X, len(weights), items)
    scores[fans.columns, owners(fans)] = 0
    return np.linalg.norm(scores.clip(0), 4, axis=0)


def _running_median(wanted: Floats, places: Floats, values: Floats) -> Floats:
    """At the `wanted` places, from `values` at `places` that run from high to low."""
    if len(values) == 0:
        return np.ones_like(wanted)
    smooth = median_filter(values, _MEDIAN_WIDTH, mode="mirror")
    return np.interp(wanted, places[::-1], smooth[::-1]).astype(np.float32)
