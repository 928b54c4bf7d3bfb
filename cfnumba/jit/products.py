"""Dot products of factor vectors. Unlike BLAS, they give the same bits on any number of threads."""

import numpy as np
from numba import prange

from cfnumba.arrays import Codes, Floats
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.simd import LANES, load, splat, store

_PANEL = 128
_ROWS = 4


@kernel
def dot_pairs(left: Floats, rows: Codes, right: Floats, columns: Codes, dots: Floats) -> None:
    """`left[row] · right[column]` for each pair, or 0 where either is −1."""
    for pair in prange(len(dots)):
        dot = np.float32(0)
        if rows[pair] >= 0 and columns[pair] >= 0:
            first, second = left[rows[pair]], right[columns[pair]]
            for f in range(len(first)):
                dot += first[f] * second[f]
        dots[pair] = dot


@helper
def _multiply_tile(left: Floats, first_row: int, panel: Floats, tile: Floats) -> None:
    """Four rows by two vectors at a time: eight sums, which keep the multipliers busy."""
    last = len(left) - 1
    a, b = left[first_row], left[min(first_row + 1, last)]
    c, d = left[min(first_row + 2, last)], left[min(first_row + 3, last)]
    for column in range(0, _PANEL, 2 * LANES):
        a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0)
        for f in range(len(panel)):
            near, far = load(panel, f, column), load(panel, f, column + LANES)
            a0, a1 = a0 + a[f] * near, a1 + a[f] * far
            b0, b1 = b0 + b[f] * near, b1 + b[f] * far
            c0, c1 = c0 + c[f] * near, c1 + c[f] * far
            d0, d1 = d0 + d[f] * near, d1 + d[f] * far
        for row, (near, far) in enumerate(((a0, a1), (b0, b1), (c0, c1), (d0, d1))):
            store(tile, row, column, near)
            store(tile, row, column + LANES, far)


@kernel
def dot_all(
    left: Floats, left_offsets: Floats, right: Floats, right_offsets: Floats, dots: Floats
) -> None:
    """`left[row] · right[column]` plus both offsets, for every row and column."""
    for n in prange(-(-len(right) // _PANEL)):
        first = n * _PANEL
        offsets = right_offsets[first : first + _PANEL]
        panel = np.zeros((right.shape[1], _PANEL), dtype=np.float32)
        tile = np.empty((_ROWS, _PANEL), dtype=np.float32)
        for column in range(len(offsets)):
            for f in range(len(panel)):
                panel[f, column] = right[first + column, f]
        for first_row in range(0, len(left), _ROWS):
            _multiply_tile(left, first_row, panel, tile)
            for row in range(first_row, min(first_row + _ROWS, len(left))):
                source, target, offset = tile[row - first_row], dots[row, first:], left_offsets[row]
                for column in range(len(offsets)):
                    target[column] = source[column] + (offset + offsets[column])
