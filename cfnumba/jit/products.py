"""Dot products of factor vectors. Unlike BLAS, they give the same bits on any number of threads."""

import numpy as np
from numba import prange, uint64

from cfnumba.arrays import Codes, Floats
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.simd import WIDE_LANES, aligned_zeros, load_wide, splat_wide, store

_PANEL = 32
_TILE = 64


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


def dot_all(
    left: Floats, left_offsets: Floats, right: Floats, right_offsets: Floats, dots: Floats
) -> None:
    """`left[row] · right[column]` plus both offsets, for every row and column.

    Only `left` is transposed, since `right` is usually far longer.
    """
    panels = aligned_zeros(left.shape[1], -(-len(left) // _PANEL) * _PANEL)
    panels[:, : len(left)] = left.T
    _dot_panels(panels, left_offsets, right, right_offsets, dots)


@kernel
def _dot_panels(
    panels: Floats, left_offsets: Floats, right: Floats, right_offsets: Floats, dots: Floats
) -> None:
    for n in prange(-(-len(right) // _TILE)):
        first = n * _TILE
        offsets = right_offsets[first : first + _TILE]
        tile = np.empty((_TILE, 2 * WIDE_LANES), dtype=np.float32)
        for top in range(0, len(dots), 2 * WIDE_LANES):
            for place in range(0, len(offsets), 4):
                _four_rows(right, first + place, panels, top, tile, place)
            for lane in range(uint64(min(2 * WIDE_LANES, len(dots) - top))):
                row = uint64(top) + lane
                target, offset = dots[row, first:], left_offsets[row]
                for place in range(uint64(len(offsets))):
                    target[place] = tile[place, lane] + (offset + offsets[place])


@helper
def _four_rows(right: Floats, row: int, panels: Floats, top: int, tile: Floats, place: int) -> None:
    """By two vectors of the panels: eight sums, which keep the multipliers busy."""
    last = len(right) - 1
    a, b = right[row], right[min(row + 1, last)]
    c, d = right[min(row + 2, last)], right[min(row + 3, last)]
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat_wide(0)
    for f in range(len(panels)):
        near, far = load_wide(panels, f, top), load_wide(panels, f, top + WIDE_LANES)
        a0, a1, b0, b1 = a0 + a[f] * near, a1 + a[f] * far, b0 + b[f] * near, b1 + b[f] * far
        c0, c1, d0, d1 = c0 + c[f] * near, c1 + c[f] * far, d0 + d[f] * near, d1 + d[f] * far
    for n, (near, far) in enumerate(((a0, a1), (b0, b1), (c0, c1), (d0, d1))):
        store(tile, place + n, 0, near)
        store(tile, place + n, WIDE_LANES, far)
