"""All vectors against all, by dense tiles. For dense data this is several times a walk's speed.

Vectors are ranked by their number of entries. A tile is 32 of them, written out densely for a block
of columns. Every rarer vector then goes through its own entries, and adds the tile's row for each
into sums that stay in registers. So a pair is met once, and from the side with fewer entries.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64, prange, types, uint64
from numba.core import cgutils
from numba.extending import intrinsic

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.jit.atomics import Queue, Reference, dereference, reference_to, take_job
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.selection import Shortlists, offer_scores
from cfnumba.jit.simd import LANES, WIDE_LANES, aligned_zeros, pointer_to_run, store
from cfnumba.jit.sparse import Indices, Rows, span
from cfnumba.jit.threads import on_threads, slices, thread_count
from cfnumba.models.neighbors.sums import (
    Measure,
    Moments,
    Rule,
    Sizes,
    factors,
    keeps,
    mirrored,
    multiply_add,
    read_sums,
    weigh,
)
from cfnumba.models.neighbors.walk import compiling_similarity, owners, queue_of
from cfnumba.progress import batches

TILE = 32
# A tile of this many columns stays near the core, in its second or third cache.
_BLOCK = 4096
# A call has enough tiles to even out the threads, and otherwise few enough to hear Ctrl-C.
_TILES_PER_THREAD, _ROWS_PER_CALL = 4, 1 << 26
# In a tile, 0 is no value and −0 is a value of 0.
_MINUS_ZERO = -(2**31)


class WeightTable(NamedTuple):
    """Every vector against all."""

    weights: Floats
    """Codes × planes × ranks."""
    codes: Codes
    """The code at each rank."""
    ranks: Indices
    """The rank of each code."""

    def ordered_by_code(self) -> Floats:
        """The weights as codes × codes. It is done in place, so the table is spent."""
        weights = self.weights[:, 0]

        def reorder(rows: slice) -> None:
            weights[rows] = weights[rows].take(self.ranks, axis=1, mode="clip")

        on_threads(reorder, slices(len(weights), 64))
        return weights

    def nearest(self, vectors: Codes, k: int, best_first: bool) -> Rows:
        shortlists = _shortlists(len(vectors), k, len(self.codes))
        offer_scores(self.weights[vectors, 0], self.codes, shortlists, 0, True, best_first)
        lists = _as_lists(shortlists.best, shortlists.best_scores)
        if self.weights.shape[1] == 1:
            return lists
        means = self.weights[vectors[owners(lists)], 1, self.ranks[lists.columns]]
        return lists._replace(values=np.column_stack([lists.values, means]))


class _Band(NamedTuple):
    """Where some ranks' weights go: arrays of rows × planes × columns, by rank from `origin`."""

    origin: int
    rows: Codes
    """The row of `own` for each rank in the band."""
    own: Floats
    """The band against itself and all that are rarer."""
    rarer: Floats
    """Those rarer ones against the band."""


class _Scratch(NamedTuple):
    """Each worker's own, along a first axis. The first two are zeros between jobs."""

    tile: Floats
    """Columns × `TILE`, as one row."""
    sums: Floats
    """For each rank, each kept sum with each of the tile's vectors."""
    square: Floats
    """The weights of `TILE` ranks: for each plane, theirs for the tile and then the tile's."""


class Tiles:
    """The columns of `rows` as vectors, to be compared with each other."""

    def __init__(self, rows: Rows, moments: Moments, measure: Measure) -> None:
        self._rows, self._measure, self._n = rows, measure, len(moments.counts)
        self._codes = np.argsort(-moments.counts, kind="stable").astype(np.int32)
        self._ranks = np.argsort(self._codes).astype(np.uint32)
        n_rows, n_entries = len(rows.starts) - 1, max(len(rows.columns), 1)
        # A spare tile's worth, so that a ragged last tile needs no loop of its own.
        self._sizes = moments.sizes(n_rows, np.pad(self._codes, (0, TILE)))
        self._steps = np.cumsum(moments.counts[self._codes[::-1]] + TILE)[::-1]
        # Longer blocks for sparse data, so that a vector has some entries in each.
        n_blocks = -(-n_rows // max(_BLOCK, 8 * self._n * n_rows // n_entries))
        self._block = -(-n_rows // n_blocks)

    def table(self) -> WeightTable:
        table = np.empty((self._n, self._measure.n_planes, self._n), dtype=np.float32)
        blocks, scratch = self._blocks(), self._scratch()
        per_thread = max(_TILES_PER_THREAD, _ROWS_PER_CALL // max(len(blocks.columns), self._n))
        for part in batches("Comparing", self._n, per_thread * TILE * thread_count()):
            self._compare(blocks, part, scratch, _Band(0, self._codes, table, table[:0]))
        return WeightTable(table, self._codes, self._ranks)

    def nearest(self, k: int, *, best_first: bool) -> Rows:
        """Each vector's `k` best neighbours, from one band of the table at a time."""
        lists, blocks, scratch = _shortlists(self._n, k, self._n), self._blocks(), self._scratch()
        height = _TILES_PER_THREAD * TILE * thread_count()
        weights = np.empty((2, self._n * height), dtype=np.float32)
        for part in batches("Comparing", self._n, height):
            size, left = part.stop - part.start, self._n - part.start
            own = weights[0, : size * left].reshape(size, 1, left)
            rarer = weights[1, : (left - size) * size].reshape(left - size, 1, size)
            band = _Band(part.start, np.arange(size, dtype=np.int32), own, rarer)
            self._compare(blocks, part, scratch, band)
            offer_scores(own[:, 0], self._codes[part.start :], lists, part.start, True, best_first)
            if part.stop < self._n:
                offer_scores(rarer[:, 0], self._codes[part], lists, part.stop, False, False)
        return _as_lists(lists.best[self._ranks], lists.best_scores[self._ranks])

    def _blocks(self) -> Rows:
        """For each block of columns in turn, a row for each rank and a last one that is unused."""
        rows, n_rows, size = self._rows, len(self._rows.starts) - 1, self._block
        parts = slices(n_rows, size)
        starts = np.zeros((len(parts), self._n + 1), dtype=np.int64)
        entries = np.empty_like(rows.columns), np.empty_like(rows.values)

        def fill(part: slice) -> None:
            block = Rows(starts[part.start // size], *entries)
            _fill_block(rows, part.start, part.stop, self._ranks, block)

        on_threads(fill, parts)
        return Rows(starts.ravel(), *entries)

    def _scratch(self) -> _Scratch:
        def for_each_worker(n_rows: int, width: int) -> Floats:
            return aligned_zeros(thread_count() * n_rows, width).reshape(-1, n_rows, width)

        return _Scratch(
            aligned_zeros(thread_count(), self._block * TILE),
            for_each_worker(self._n, len(self._measure.sums) * TILE),
            for_each_worker(TILE, 2 * self._measure.n_planes * TILE),
        )

    def _compare(self, blocks: Rows, ranks: slice, scratch: _Scratch, band: _Band) -> None:
        rule, jobs = self._measure.compiled(), queue_of(self._steps[ranks][::TILE])
        with compiling_similarity():
            _compare_tiles(blocks, rule, self._sizes, ranks.start, jobs, scratch, band)


def _shortlists(n_rows: int, k: int, n_vectors: int) -> Shortlists:
    best = np.full((n_rows, k), UNKNOWN, dtype=np.int32)
    return Shortlists.filling(np.empty((n_rows, k), dtype=np.float32), best, n_vectors)


def _as_lists(codes: Codes, weights: Floats) -> Rows:
    """From a row for each list, which is padded with `UNKNOWN`."""
    filled = codes != UNKNOWN
    starts = np.concatenate([[0], np.cumsum(filled.sum(axis=1))])
    return Rows(starts, codes[filled].view(np.uint32), weights[filled].reshape(-1, 1))


@kernel
def _fill_block(rows: Rows, first: int, stop: int, ranks: Indices, block: Rows) -> None:
    """Transpose some rows by rank, less the NaNs. The block's starts must be zeros."""
    ends, end = block.starts, rows.starts[first]
    for entry in range(uint64(end), uint64(rows.starts[stop])):
        ends[ranks[rows.columns[entry]]] += not np.isnan(rows.values[entry])
    for rank in range(len(ends)):
        ends[rank] = end = end + ends[rank]
    for row in range(stop - 1, first - 1, -1):  # Backwards, which turns the ends into starts.
        for entry in span(rows, row):
            rank, value = ranks[rows.columns[entry]], rows.values[entry]
            if not np.isnan(value):
                ends[rank] = place = ends[rank] - 1
                block.columns[uint64(place)], block.values[uint64(place)] = row - first, value


@kernel
def _compare_tiles(
    blocks: Rows, rule: Rule, sizes: Sizes, start: int, jobs: Queue, scratch: _Scratch, band: _Band
) -> None:
    """Job j is the jth tile from the rank `start`, against itself and all the rarer vectors."""
    shared = reference_to((blocks, rule, sizes, start, jobs, scratch, band))
    for worker in prange(jobs.n_workers):
        _compare_jobs(shared, int64(worker))


@helper
def _compare_jobs(shared: Reference, worker: int) -> None:
    blocks, rule, sizes, start, jobs, scratch, band = dereference(shared)
    tile, sums, square = scratch.tile[worker], scratch.sums[worker], scratch.square[worker]
    job = take_job(jobs)
    while job >= 0:
        first = start + job * TILE
        _sum_tile(rule.kept, blocks, first, tile, sums)
        for top in range(first, len(sums), TILE):
            _weigh_square(rule, sizes, first, top, sums, square)
            _move_square(square, first, top, len(sums), band)
        job = take_job(jobs)


@helper
def _sum_tile(kept: Any, blocks: Rows, first: int, tile: Floats, sums: Floats) -> None:
    stop = min(first + TILE, len(sums))
    for start in range(0, len(blocks.starts), len(sums) + 1):
        starts = blocks.starts[start:]
        block = Rows(starts, blocks.columns, blocks.values)
        _write_tile(block, first, stop, tile, int64(-1))
        for rank in range(uint64(first), uint64(len(sums))):
            begin, end = starts[rank], starts[rank + uint64(1)]
            if begin < end:
                _add_entries(kept, tile, block.columns, block.values, begin, end, sums[rank])
        _write_tile(block, first, stop, tile, int64(0))


@helper
def _write_tile(block: Rows, first: int, stop: int, tile: Floats, mask: int) -> None:
    """Write the ranks from `first` to `stop` into the tile or, with a `mask` of 0, wipe them."""
    for lane in range(stop - first):
        for entry in span(block, first + lane):
            bits = np.float32(block.values[entry]).view(np.int32) or _MINUS_ZERO
            place = uint64(block.columns[entry] * TILE + lane)
            tile[place] = np.int32(bits & mask).view(np.float32)


@intrinsic
def _add_entries(
    typing: Any, kept: Any, tile: Any, columns: Any, values: Any, begin: Any, end: Any, sums: Any
) -> Any:
    """Add one vector's entries, from `begin` to `end`, to its `sums` with each of the tile's."""
    # Only AVX-512 has the registers for a whole tile of distances or correlations at once.
    is_light = len(kept) <= 2 and "squared_distance" not in kept.fields
    width = TILE if is_light or WIDE_LANES > LANES else TILE // 2
    lanes, integers = ir.VectorType(ir.FloatType(), width), ir.VectorType(ir.IntType(32), width)
    index = ir.IntType(64)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def address(argument: int, place: Any, count: int = 1) -> Any:
            array = signature.args[argument], args[argument]
            run = pointer_to_run(context, builder, *array, place, count)
            return builder.bitcast(run, lanes.as_pointer()) if count > 1 else run

        def add_entry(entry: Any, lane: int, totals: list[Any]) -> None:
            row = builder.mul(builder.zext(builder.load(address(2, entry)), index), index(TILE))
            a = builder.load(address(1, builder.add(row, index(lane)), width), align=4)
            b = builder.insert_element(lanes(None), builder.load(address(3, entry)), index(0))
            b = builder.shuffle_vector(b, b, integers(None))
            has_a = builder.icmp_unsigned("!=", builder.bitcast(a, integers), integers(None))
            pairs = factors(
                builder, a, b, lanes([1.0] * width), lambda x: builder.select(has_a, x, lanes(None))
            )
            for name, total in zip(kept.fields, totals, strict=True):
                left, right = pairs[name]
                builder.store(multiply_add(builder, left, right, builder.load(total)), total)

        for lane in range(0, TILE, width):
            homes = [address(6, index(slot * TILE + lane), width) for slot in range(len(kept))]
            totals = [cgutils.alloca_once_value(builder, builder.load(h, align=4)) for h in homes]
            with cgutils.for_range(builder, args[5], start=args[4]) as loop:
                add_entry(loop.index, lane, totals)
            for home, total in zip(homes, totals, strict=True):
                builder.store(builder.load(total), home, align=4)

    return types.void(kept, tile, columns, values, types.int64, types.int64, sums), generate


@helper
def _weigh_square(
    rule: Rule, sizes: Sizes, first: int, top: int, sums: Floats, square: Floats
) -> None:
    """Weigh the tile against the ranks from `top`, both ways, and leave their sums at zero.

    Where the formula is symmetric, the compiler finds that the two ways are one.
    """
    for place in range(min(TILE, len(sums) - top)):
        b, out = uint64(top + place), square[place]
        own = sums[b]
        for lane in range(TILE):
            a, shared = uint64(first + lane), read_sums(rule.kept, own, lane, TILE)
            weight, is_neighbor = weigh(rule, shared, sizes, a, sizes, b)
            back, is_neighbor_back = weigh(rule, mirrored(shared), sizes, b, sizes, a)
            out[lane] = weight if is_neighbor else rule.absent
            out[TILE + lane] = back if is_neighbor_back else rule.absent
        if top == first:
            out[place] = out[TILE + place] = rule.absent
        if keeps(rule.kept, "difference"):
            _write_differences(own, out)
        for lane in range(0, len(own), LANES):
            store(sums, b, lane, 0)


@helper
def _write_differences(sums: Floats, out: Floats) -> None:
    for lane in range(TILE):
        mean = sums[TILE + lane] / max(sums[lane], np.float32(1))
        out[2 * TILE + lane], out[3 * TILE + lane] = mean, -mean


@helper
def _move_square(square: Floats, first: int, top: int, n_ranks: int, band: _Band) -> None:
    """Give the weights to both vectors of each pair."""
    width, height = min(TILE, n_ranks - first), min(TILE, n_ranks - top)
    first, top, n_own = first - band.origin, top - band.origin, len(band.own)
    for plane in range(band.own.shape[1]):
        for lane in range(width):
            out = band.own[band.rows[first + lane], plane, top:]
            for place in range(uint64(height)):
                out[place] = square[place, uint64(2 * plane * TILE + lane)]
        for rank in range(top, top + height):
            mirror = band.own[band.rows[rank]] if top < n_own else band.rarer[rank - n_own]
            out, weights = mirror[plane, first:], square[rank - top, (2 * plane + 1) * TILE :]
            for lane in range(uint64(width)):
                out[lane] = weights[lane]
