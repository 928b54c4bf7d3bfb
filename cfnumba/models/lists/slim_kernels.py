"""Coordinate descent for SLIM, on the small part of G = XᵀX that each item's neighbours span."""

import numpy as np
from numba import prange, uint64

from cfnumba.arrays import Codes, Floats
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.sparse import Rows, span
from cfnumba.models.lists.sparse import PANEL, row_times_panel

_STILL = 1e-3
"""A column is solved when no weight moves by more than this share of the largest."""


@kernel
def regress_on_neighbors(
    columns: Rows,
    n_users: int,
    neighbors: Codes,
    products: Floats,
    weights: Floats,
    l1: np.float32,
    l2: np.float32,
    n_passes: int,
    n_threads: int,
) -> None:
    """Fill `weights`. `products` is G between each item and its `neighbors`, and then zeros."""
    width = -(-neighbors.shape[1] // PANEL) * PANEL
    for thread in prange(n_threads):
        panel = np.zeros((n_users, PANEL), dtype=np.float32)
        G = np.empty((width, width), dtype=np.float32)
        for item in range(thread, len(neighbors), n_threads):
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
