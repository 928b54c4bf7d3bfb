"""Products and cosines between users or items that are described by vectors.

Unlike BLAS, these give a row the same bits alone as in a batch, on any number of threads.
"""

import numpy as np
from numba import int64, prange

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.simd import WIDE_LANES, aligned_zeros, lanes_of, store
from cfnumba.jit.threads import thread_count

_TILE = 4 * WIDE_LANES
"""How many vectors are multiplied at once: four registers of sums keep the multipliers busy."""
_load_tile, _splat_tile = lanes_of(_TILE)

WORTH_THREADS = 1 << 22
"""Multiplications. Fewer are done before another thread has woken."""

_NO_OFFSET = np.zeros(1, np.float32)


class VectorTable:
    """Vectors and their offsets, laid out for products with others. Keep it in an `item_cache`.

    Each tile of vectors is transposed, with its offsets as a last row, so a product reads the table
    once, from start to end. The last tile overlaps the one before it.
    """

    def __init__(self, vectors: Floats, offsets: Floats | None = None) -> None:
        self._size, n_factors = vectors.shape
        self._width = max(self._size, _TILE)
        self._tiles = aligned_zeros(-(-self._size // _TILE) * (n_factors + 1), _TILE)
        offsets = np.zeros(self._size, np.float32) if offsets is None else offsets
        _lay_out(np.ascontiguousarray(vectors), np.ascontiguousarray(offsets), self._tiles)

    def dots(self, queries: Floats, offsets: Floats | None = None) -> Floats:
        """Queries × vectors: each product plus both offsets. Takes contiguous float32 arrays."""
        n_queries = len(queries)
        dots = np.empty((n_queries, self._width), np.float32)
        if offsets is None:
            offsets = _NO_OFFSET if n_queries == 1 else np.zeros(n_queries, np.float32)
        is_small = n_queries * self._tiles.size < WORTH_THREADS
        (_dots if is_small else _dots_on_threads)(queries, offsets, self._tiles, dots)
        return dots if self._size >= _TILE else dots[:, : self._size].copy()


class Cosines:
    """Vectors laid out for their cosines with each other. One of zeros is nobody's neighbour."""

    def __init__(self, vectors: Floats) -> None:
        self._units, self._no_neighbor = _unit_vectors(vectors)
        self._table = VectorTable(self._units, self._no_neighbor)

    def of(self, codes: Codes) -> Floats:
        """These against all. −inf is for no neighbour."""
        return self._table.dots(self._units.take(codes, 0), self._no_neighbor.take(codes))

    def with_others(self, vectors: Floats) -> Floats:
        """Other vectors against all."""
        return self._table.dots(*_unit_vectors(vectors))


def _unit_vectors(vectors: Floats) -> tuple[Floats, Floats]:
    """And an offset for each, which is −inf for a vector of zeros."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    units = vectors / np.where(norms > 0, norms, np.float32(1))[:, np.newaxis]
    return np.ascontiguousarray(units), np.where(norms > 0, np.float32(0), np.float32(-np.inf))


def all_dots(left: Floats, left_offsets: Floats, right: Floats, right_offsets: Floats) -> Floats:
    """For a `right` that is used only once."""
    return VectorTable(right, right_offsets).dots(np.ascontiguousarray(left), left_offsets)


def cosines(vectors: Floats, codes: Codes) -> Floats:
    """For `vectors` that are used only once."""
    return Cosines(vectors).of(codes)


def paired_dots(user_vectors: Floats, item_vectors: Floats, pairs: Pairs) -> Floats:
    """0 for a pair with an unknown user or item."""
    dots = np.empty(len(pairs.users), dtype=np.float32)
    n_parts = 1 if len(dots) * user_vectors.shape[1] < WORTH_THREADS else thread_count()
    _paired_dots(user_vectors, pairs.users, item_vectors, pairs.items, dots, n_parts)
    return dots


@kernel
def _lay_out(vectors: Floats, offsets: Floats, tiles: Floats) -> None:
    size, n_factors = vectors.shape
    for tile in range(len(tiles) // (n_factors + 1)):
        top, first = tile * (n_factors + 1), max(min(tile * _TILE, size - _TILE), 0)
        for lane in range(min(_TILE, size)):
            for f in range(n_factors):
                tiles[top + f, lane] = vectors[first + lane, f]
            tiles[top + n_factors, lane] = offsets[first + lane]


@kernel
def _dots(queries: Floats, offsets: Floats, tiles: Floats, dots: Floats) -> None:
    for tile in range(len(tiles) // (queries.shape[1] + 1)):
        _dot_tile(queries, offsets, tiles, tile, dots)


@kernel
def _dots_on_threads(queries: Floats, offsets: Floats, tiles: Floats, dots: Floats) -> None:
    for tile in prange(len(tiles) // (queries.shape[1] + 1)):
        _dot_tile(queries, offsets, tiles, int64(tile), dots)


@helper
def _dot_tile(queries: Floats, offsets: Floats, tiles: Floats, tile: int, dots: Floats) -> None:
    """Three queries at a time, which share the loads, and then the rest one by one."""
    n_factors, n_grouped = queries.shape[1], len(queries) - len(queries) % 3
    top, first = tile * (n_factors + 1), min(tile * _TILE, dots.shape[1] - _TILE)
    own_offsets = _load_tile(tiles, top + n_factors, 0)
    for row in range(0, n_grouped, 3):
        p, q, r = queries[row], queries[row + 1], queries[row + 2]
        a = b = c = _splat_tile(0)
        for f in range(n_factors):
            factors = _load_tile(tiles, top + f, 0)
            a, b, c = a + p[f] * factors, b + q[f] * factors, c + r[f] * factors
        store(dots, row, first, a + (offsets[row] + own_offsets))
        store(dots, row + 1, first, b + (offsets[row + 1] + own_offsets))
        store(dots, row + 2, first, c + (offsets[row + 2] + own_offsets))
    for row in range(n_grouped, len(queries)):
        p, a = queries[row], _splat_tile(0)
        for f in range(n_factors):
            a += p[f] * _load_tile(tiles, top + f, 0)
        store(dots, row, first, a + (offsets[row] + own_offsets))


@kernel
def _paired_dots(
    left: Floats, rows: Codes, right: Floats, columns: Codes, dots: Floats, n_parts: int
) -> None:
    size = -(-len(dots) // n_parts)
    for part in prange(n_parts):
        for pair in range(part * size, min(part * size + size, len(dots))):
            dots[pair] = _dot(left, rows[pair], right, columns[pair])


@inlined
def _dot(left: Floats, row: int, right: Floats, column: int) -> np.float32:
    dot = np.float32(0)
    if row >= 0 and column >= 0:
        first, second = left[row], right[column]
        for f in range(len(first)):
            dot += first[f] * second[f]
    return dot
