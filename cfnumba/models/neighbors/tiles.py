"""All vectors against all, by dense tiles. For dense data this is several times a walk's speed.

Vectors are ranked by their number of entries. A tile is 32 of them, written out densely for a block
of columns. Every rarer vector then goes through its own entries, and adds the tile's row for each
into sums that stay in registers. So a pair is met once, and from the side with fewer entries.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import int64, prange, uint64
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats
from cfnumba.jit.atomics import Queue, new_counters, take_job
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.selection import Shortlists, offer_scores
from cfnumba.jit.simd import LANES, WIDE_LANES, Lanes, aligned_zeros, load, splat, store
from cfnumba.jit.sorting import gather, on_threads, transposed
from cfnumba.jit.sparse import Rows, span
from cfnumba.jit.threads import thread_count
from cfnumba.models.neighbors.measures import (
    BARE_COSINE,
    CORRELATION,
    COSINE,
    EUCLIDEAN,
    MEAN_DIFFERENCE,
    N_SUMS,
    NO_NEIGHBOR,
    Measure,
    Moments,
    n_planes,
    weigh,
)
from cfnumba.progress import batches

TILE = 4 * LANES
# A tile of this many columns stays near the core, in its second or third cache.
_BLOCK = 4096
_TILES_PER_THREAD = 4

Bytes = NDArray[np.uint8]
Sums = tuple[Lanes, Lanes, Lanes, Lanes]


# Row b has the eight bits of b, as 0 or 1.
_BITS = (np.arange(256)[:, np.newaxis] >> np.arange(LANES) & 1).astype(np.float32)


class Tile(NamedTuple):
    """A row for each column of a block."""

    values: Floats
    present: Bytes
    """A bit for each value, as fetching the rows takes longer than adding them."""


class Band(NamedTuple):
    """Where the weights of some ranks go: arrays of rows × planes × columns, by rank from `origin`.

    The second plane, if there is one, takes the mean differences.
    """

    origin: int
    rows: Codes
    """The row of `own` for each rank in the band."""
    own: Floats
    """The band against itself and all that are rarer."""
    rarer: Floats
    """Those rarer ones against the band."""


@inlined
def _plus(form: int, sums: Sums, tile: Tile, column: int, lane: int, value: float) -> Sums:
    """Add a column, in which the rarer vector has `value`, to the sums of eight pairs."""
    total, n, squares, other_squares = sums
    a = load(tile.values, column, lane)
    if form <= BARE_COSINE:
        return total + a * value, n, squares, other_squares
    present = load(_BITS, tile.present[column, lane // LANES], 0)
    if form < EUCLIDEAN:
        return total + a * value, n + present, squares, other_squares
    b = present * value
    if form < MEAN_DIFFERENCE:
        return total + (a - b) * (a - b), n + present, squares, other_squares
    if form == MEAN_DIFFERENCE:
        return total + (a - b), n + present, squares, other_squares
    return total + a * b, n + present, squares + a * a, other_squares + b * b


@inlined
def _fetch(form: int, sums: Floats, rank: int, lane: int) -> Sums:
    return (
        load(sums, rank, lane),
        load(sums, rank, TILE + lane) if form > BARE_COSINE else splat(0),
        load(sums, rank, 2 * TILE + lane) if form == CORRELATION else splat(0),
        load(sums, rank, 3 * TILE + lane) if form == CORRELATION else splat(0),
    )


@inlined
def _put_back(form: int, sums: Floats, rank: int, lane: int, held: Sums) -> None:
    store(sums, rank, lane, held[0])
    if form > BARE_COSINE:
        store(sums, rank, TILE + lane, held[1])
    if form == CORRELATION:
        store(sums, rank, 2 * TILE + lane, held[2])
        store(sums, rank, 3 * TILE + lane, held[3])


@inlined
def _n_passes(form: int) -> int:
    """Only AVX-512 has the registers for a whole tile of a correlation's four sums."""
    return 2 if form == CORRELATION and WIDE_LANES == LANES else 1


@inlined
def _add_entries(form: int, block: Rows, rank: int, tile: Tile, lane0: int, sums: Floats) -> None:
    """Add a vector's entries for four runs of eight pairs or, in a pass over half a tile, two."""
    lane1, lane2, lane3 = lane0 + LANES, lane0 + 2 * LANES, lane0 + 3 * LANES
    has_four = _n_passes(form) == 1
    s0, s1 = s2, s3 = _fetch(form, sums, rank, lane0), _fetch(form, sums, rank, lane1)
    if has_four:
        s2, s3 = _fetch(form, sums, rank, lane2), _fetch(form, sums, rank, lane3)
    for entry in span(block, rank):
        column, value = block.columns[entry], block.values[entry]
        s0 = _plus(form, s0, tile, column, lane0, value)
        s1 = _plus(form, s1, tile, column, lane1, value)
        if has_four:
            s2 = _plus(form, s2, tile, column, lane2, value)
            s3 = _plus(form, s3, tile, column, lane3, value)
    _put_back(form, sums, rank, lane0, s0)
    _put_back(form, sums, rank, lane1, s1)
    if has_four:
        _put_back(form, sums, rank, lane2, s2)
        _put_back(form, sums, rank, lane3, s3)


@inlined
def _add_block(form: int, block: Rows, first: int, tile: Tile, sums: Floats) -> None:
    for rank in range(first, len(sums)):
        if block.starts[rank] < block.starts[rank + 1]:
            for half in range(_n_passes(form)):
                _add_entries(form, block, rank, tile, half * TILE // 2, sums)


@helper
def _flip_tile(block: Rows, first: int, stop: int, tile: Tile) -> None:
    """Write the ranks from `first` to `stop` into a tile of zeros; a second call wipes them."""
    for lane in range(stop - first):
        for entry in span(block, first + lane):
            column = block.columns[entry]
            tile.values[column, lane] = block.values[entry] - tile.values[column, lane]
            tile.present[column, lane // LANES] ^= 1 << lane % LANES


@helper
def _sum_tile(
    form: int, blocks: Rows, first: int, values: Floats, present: Bytes, sums: Floats
) -> None:
    tile, n_ranks = Tile(values, present), len(sums)
    for start in range(0, len(blocks.starts), n_ranks + 1):
        block = Rows(blocks.starts[start:], blocks.columns, blocks.values)
        _flip_tile(block, first, min(first + TILE, n_ranks), tile)
        # Each constant form compiles to a loop with only its own sums.
        if form <= BARE_COSINE:
            _add_block(int64(BARE_COSINE), block, first, tile, sums)
        elif form < EUCLIDEAN:
            _add_block(int64(COSINE), block, first, tile, sums)
        elif form < MEAN_DIFFERENCE:
            _add_block(int64(EUCLIDEAN), block, first, tile, sums)
        elif form == MEAN_DIFFERENCE:
            _add_block(int64(MEAN_DIFFERENCE), block, first, tile, sums)
        else:
            _add_block(int64(CORRELATION), block, first, tile, sums)
        _flip_tile(block, first, min(first + TILE, n_ranks), tile)


@helper
def _weigh_tile(measure: Measure, sizes: Doubles, first: int, sums: Floats) -> None:
    """Put each pair's weight in the place of its total, and any mean difference in that of n."""
    form, width, tile_sizes = measure.form, uint64(min(TILE, len(sums) - first)), sizes[first:]
    for rank in range(first, len(sums)):
        totals, counts, rarer_size = sums[rank], sums[rank, TILE:], sizes[rank]
        squares, other_squares = sums[rank, 2 * TILE :], sums[rank, 3 * TILE :]
        for lane in range(width):
            total = np.float64(totals[lane])
            n = np.float64(counts[lane]) if form > BARE_COSINE else 1.0
            size, other_size = tile_sizes[lane], rarer_size
            if form == CORRELATION:
                size, other_size = np.float64(squares[lane]), np.float64(other_squares[lane])
            weight, is_neighbor = weigh(measure, form, total, n, size, other_size)
            totals[lane] = weight if is_neighbor else NO_NEIGHBOR
            if form == MEAN_DIFFERENCE:
                counts[lane] = total / max(n, 1.0)
        if rank < first + TILE:
            totals[rank - first] = NO_NEIGHBOR


@helper
def _move_tile(first: int, sums: Floats, band: Band) -> None:
    """Give the weights to both vectors of each pair, a square at a time, and leave zeros."""
    width, start, n_own = min(TILE, len(sums) - first), first - band.origin, len(band.own)
    for top in range(start, len(sums) - band.origin, TILE):
        square = sums[band.origin + top : band.origin + top + TILE]
        for plane in range(band.own.shape[1]):
            for lane in range(width):
                out = band.own[band.rows[start + lane], plane, top:]
                for row in range(uint64(len(square))):
                    out[row] = square[row, uint64(plane * TILE + lane)]
            sign = np.float32(1 - 2 * plane)  # A difference turns round.
            for place in range(top, top + len(square)):
                mirror = band.own[band.rows[place]] if top < n_own else band.rarer[place - n_own]
                out, weights = mirror[plane, start:], square[place - top, plane * TILE :]
                for lane in range(uint64(width)):
                    out[lane] = sign * weights[lane]
        for place in range(len(square)):
            for lane in range(0, sums.shape[1], LANES):
                store(square, place, lane, 0)


@kernel
def _compare_tiles(
    blocks: Rows, measure: Measure, sizes: Doubles, jobs: Queue,
    values: Floats, present: Bytes, sums: Floats, band: Band,
) -> None:  # fmt: skip
    """A job is the first rank of a tile. Each thread has zeros for a `Tile` and its sums."""
    for thread in prange(len(sums)):
        first = take_job(jobs)
        while first >= 0:
            _sum_tile(measure.form, blocks, first, values[thread], present[thread], sums[thread])
            _weigh_tile(measure, sizes, first, sums[thread])
            _move_tile(first, sums[thread], band)
            first = take_job(jobs)


class Tiles:
    """The columns of `rows` as vectors, to be compared with each other."""

    def __init__(self, rows: Rows, moments: Moments, measure: Measure) -> None:
        self._rows, self._measure, self._n = rows, measure, len(moments.counts)
        self.codes = np.argsort(-moments.counts, kind="stable").astype(np.int32)
        self._ranks = np.argsort(self.codes).astype(np.uint32)
        self._sizes = moments.sizes(measure.form)[self.codes]
        # Longer blocks for sparse data, so that a vector has some entries in each.
        n_rows, n_entries = len(rows.starts) - 1, max(len(rows.columns), 1)
        self._block = min(max(_BLOCK, 8 * self._n * n_rows // n_entries), n_rows)

    def table_by_rank(self) -> Floats:
        """Codes × planes × ranks: the weights, and then any mean differences."""
        planes = n_planes(self._measure.form)
        table = np.empty((self._n, planes, self._n), dtype=np.float32)
        blocks, room = self._blocks(), self._room()
        for part in self._bands():
            self._compare(blocks, part, room, Band(0, self.codes, table, table[:0]))
        return table

    def table(self) -> Floats:
        """The weights as codes × codes."""
        table = self.table_by_rank()[:, 0]

        def order_by_code(_: int, rows: slice) -> None:
            table[rows] = table[rows].take(self._ranks, axis=1, mode="clip")

        on_threads(order_by_code, [slice(row, row + 64) for row in range(0, self._n, 64)])
        return table

    def nearest(self, k: int, *, best_first: bool) -> tuple[Codes, Floats]:
        """Each vector's `k` best neighbours and their weights. Short lists end in `UNKNOWN`."""
        best = np.full((self._n, k), UNKNOWN, dtype=np.int32)
        lists = Shortlists.filling(np.empty((self._n, k), dtype=np.float32), best, self._n)
        blocks, room = self._blocks(), self._room()
        weights = np.empty((2, self._n * _TILES_PER_THREAD * TILE * thread_count()), np.float32)
        for part in self._bands():
            size, left = part.stop - part.start, self._n - part.start
            own = weights[0, : size * left].reshape(size, 1, left)
            rarer = weights[1, : (left - size) * size].reshape(left - size, 1, size)
            band = Band(part.start, np.arange(size, dtype=np.int32), own, rarer)
            self._compare(blocks, part, room, band)
            offer_scores(own[:, 0], self.codes[part.start :], lists, part.start, True, best_first)
            if part.stop < self._n:
                offer_scores(rarer[:, 0], self.codes[part], lists, part.stop, False, False)
        return best[self._ranks], lists.best_scores[self._ranks]

    def _blocks(self) -> Rows:
        """For each block of columns in turn, a row for each rank and a last one for the NaNs."""
        starts, codes, values = self._rows
        blocks = Rows(np.empty(0, np.int64), np.empty_like(codes), np.empty_like(values))
        block_starts = []
        for first in range(0, len(starts) - 1, self._block):
            edges = starts[first : first + self._block + 1]
            entries = slice(edges[0], edges[-1])
            ranks = gather(self._ranks, codes[entries])
            ranks[np.isnan(values[entries])] = self._n
            block = transposed(Rows(edges - edges[0], ranks, values[entries]), self._n + 1)
            blocks.columns[entries], blocks.values[entries] = block[1:]
            block_starts.append(edges[0] + block.starts[:-1])
        return blocks._replace(starts=np.concatenate(block_starts))

    def _room(self) -> tuple[Floats, Bytes, Floats]:
        n_threads, width = thread_count(), N_SUMS[self._measure.form] * TILE
        return (
            aligned_zeros(n_threads * self._block, TILE).reshape(n_threads, -1, TILE),
            np.zeros((n_threads, self._block, TILE // LANES), dtype=np.uint8),
            aligned_zeros(n_threads * self._n, width).reshape(n_threads, -1, width),
        )

    def _bands(self) -> Iterator[slice]:
        return batches("Comparing", self._n, _TILES_PER_THREAD * TILE * thread_count())

    def _compare(
        self, blocks: Rows, ranks: slice, room: tuple[Floats, Bytes, Floats], band: Band
    ) -> None:
        jobs = Queue(np.arange(ranks.start, ranks.stop, TILE), new_counters(0))
        _compare_tiles(blocks, self._measure, self._sizes, jobs, *room, band)
