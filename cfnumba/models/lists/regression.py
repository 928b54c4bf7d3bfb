"""Regressing items on others. SLIM's descent works on the part of G = XᵀX that neighbours span."""

import numpy as np
from numba import uint64

from cfnumba.arrays import Codes, Floats
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.shares import share_rows
from cfnumba.jit.simd import aligned_zeros, padded
from cfnumba.jit.sorting import transposed
from cfnumba.jit.sparse import Rows, span
from cfnumba.jit.threads import thread_count
from cfnumba.memory import require_memory
from cfnumba.models.lists.largest import largest_products
from cfnumba.models.lists.sparse import (
    PANEL,
    from_lists,
    n_rows,
    power,
    relative,
    row_norms,
    row_sums,
    row_times_panel,
    scaled,
)

_STILL = 1e-3
"""A column is solved when no weight moves by more than this share of the largest."""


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

    share_rows(regress, len(items), "Regressing")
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
            row_times_panel(columns, items[a], panel, 0, G, a, first)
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
