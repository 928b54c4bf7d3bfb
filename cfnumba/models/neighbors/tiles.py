"""All vectors against all, by dense tiles. For dense data this is several times a walk's speed.

Vectors are ranked by their number of entries. A tile is 32 of them, written out densely for a block
of columns. Every rarer vector then goes through its own entries, and adds the tile's row for each
into sums that stay in registers. So a pair is met once, and from the side with fewer entries.
"""

from typing import NamedTuple

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.jit.atomics import Queue, new_counters
from cfnumba.jit.selection import Shortlists, offer_scores
from cfnumba.jit.shares import slices
from cfnumba.jit.simd import aligned_zeros
from cfnumba.jit.sorting import in_parts
from cfnumba.jit.sparse import Indices, Rows
from cfnumba.jit.threads import thread_count
from cfnumba.models.neighbors.measures import N_SUMS, Measure, Moments, n_planes
from cfnumba.models.neighbors.tile_kernels import TILE, Band, compare_tiles, fill_block
from cfnumba.models.neighbors.walk import Lists
from cfnumba.progress import batches

# A tile of this many columns stays near the core, in its second or third cache.
_BLOCK = 4096
_TILES_PER_THREAD = 4
_ROWS_PER_CALL = 1 << 26


class Table(NamedTuple):
    """Every vector against all."""

    weights: Floats
    """Codes × planes × ranks. The second plane, if there is one, has the mean differences."""
    codes: Codes
    """The code at each rank."""
    ranks: Indices
    """The rank of each code."""

    def ordered_by_code(self) -> Floats:
        """The weights as codes × codes. It is done in place, so the table is spent."""
        weights = self.weights[:, 0]

        def reorder(rows: slice) -> None:
            weights[rows] = weights[rows].take(self.ranks, axis=1, mode="clip")

        in_parts(reorder, slices(len(weights), 64))
        return weights

    def nearest(self, vectors: Codes, k: int, best_first: bool) -> Lists:
        shortlists = _shortlists(len(vectors), k, len(self.codes))
        offer_scores(self.weights[vectors, 0], self.codes, shortlists, 0, True, best_first)
        lists = Lists.of_rows(shortlists.best, shortlists.best_scores)
        if self.weights.shape[1] == 1:
            return lists
        means = self.weights[vectors[lists.owners()], 1, self.ranks[lists.codes]]
        return lists._replace(values=means)


class Tiles:
    """The columns of `rows` as vectors, to be compared with each other."""

    def __init__(self, rows: Rows, moments: Moments, measure: Measure) -> None:
        self._rows, self._measure, self._n = rows, measure, len(moments.counts)
        self._codes = np.argsort(-moments.counts, kind="stable").astype(np.int32)
        self._ranks = np.argsort(self._codes).astype(np.uint32)
        self._sizes = np.pad(moments.sizes(measure.form)[self._codes], (0, TILE))
        # Longer blocks for sparse data, so that a vector has some entries in each.
        n_rows, n_entries = len(rows.starts) - 1, max(len(rows.columns), 1)
        n_blocks = -(-n_rows // max(_BLOCK, 8 * self._n * n_rows // n_entries))
        self._block = -(-n_rows // n_blocks)

    def table(self) -> Table:
        planes = n_planes(self._measure.form)
        table = np.empty((self._n, planes, self._n), dtype=np.float32)
        blocks, room = self._blocks(), self._room()
        per_thread = max(_TILES_PER_THREAD, _ROWS_PER_CALL // max(len(blocks.columns), self._n))
        for part in batches("Comparing", self._n, per_thread * TILE * thread_count()):
            self._compare(blocks, part, room, Band(0, self._codes, table, table[:0]))
        return Table(table, self._codes, self._ranks)

    def nearest(self, k: int, *, best_first: bool) -> Lists:
        """Each vector's `k` best neighbours, from one band of the table at a time."""
        lists, blocks, room = _shortlists(self._n, k, self._n), self._blocks(), self._room()
        height = _TILES_PER_THREAD * TILE * thread_count()
        weights = np.empty((2, self._n * height), dtype=np.float32)
        for part in batches("Comparing", self._n, height):
            size, left = part.stop - part.start, self._n - part.start
            own = weights[0, : size * left].reshape(size, 1, left)
            rarer = weights[1, : (left - size) * size].reshape(left - size, 1, size)
            band = Band(part.start, np.arange(size, dtype=np.int32), own, rarer)
            self._compare(blocks, part, room, band)
            offer_scores(own[:, 0], self._codes[part.start :], lists, part.start, True, best_first)
            if part.stop < self._n:
                offer_scores(rarer[:, 0], self._codes[part], lists, part.stop, False, False)
        return Lists.of_rows(lists.best[self._ranks], lists.best_scores[self._ranks])

    def _blocks(self) -> Rows:
        """For each block of columns in turn, a row for each rank and a last one that is unused."""
        rows, n_rows, size = self._rows, len(self._rows.starts) - 1, self._block
        parts = slices(n_rows, size)
        starts = np.zeros((len(parts), self._n + 1), dtype=np.int64)
        entries = np.empty_like(rows.columns), np.empty_like(rows.values)

        def fill(part: slice) -> None:
            block = Rows(starts[part.start // size], *entries)
            fill_block(rows, part.start, part.stop, self._ranks, block)

        in_parts(fill, parts)
        return Rows(starts.ravel(), *entries)

    def _room(self) -> tuple[Floats, Floats]:
        """For each thread, a tile and every vector's sums with it."""
        n_threads, width = thread_count(), N_SUMS[self._measure.form] * TILE
        return (
            aligned_zeros(n_threads * self._block, TILE).reshape(n_threads, -1, TILE),
            aligned_zeros(n_threads * self._n, width).reshape(n_threads, -1, width),
        )

    def _compare(self, blocks: Rows, ranks: slice, room: tuple[Floats, Floats], band: Band) -> None:
        jobs = Queue(np.arange(ranks.start, ranks.stop, TILE), new_counters(1))
        compare_tiles(blocks, self._measure, self._sizes, jobs, *room, band)


def _shortlists(n_rows: int, k: int, n_vectors: int) -> Shortlists:
    best = np.full((n_rows, k), UNKNOWN, dtype=np.int32)
    return Shortlists.filling(np.empty((n_rows, k), dtype=np.float32), best, n_vectors)
