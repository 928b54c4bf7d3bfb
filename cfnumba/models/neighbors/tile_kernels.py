"""The sums and weights of one tile against all the rarer vectors. tiles.py has the plan."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64, prange, uint64
from numba.extending import intrinsic

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.jit.atomics import Queue, take_job
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.simd import LANES, WIDE_LANES, lanes_of, store
from cfnumba.jit.sparse import Indices, Rows, span
from cfnumba.models.neighbors.measures import (
    BARE_COSINE,
    CORRELATION,
    COSINE,
    DOT_PRODUCT,
    EUCLIDEAN,
    JACCARD,
    MEAN_DIFFERENCE,
    MEAN_PRODUCT,
    MSD,
    NO_NEIGHBOR,
    Measure,
    weigh,
)

TILE = 32
_MINUS_ZERO = -(2**31)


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


@intrinsic
def _where_present(typing: Any, tile_row: Any, lanes: Any) -> Any:
    """`lanes`, with 0 wherever the tile has no value. It has −0 for a value of 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.VectorType(ir.IntType(32), args[0].type.count))
        present = builder.icmp_unsigned("!=", bits, bits.type(None))
        return builder.select(present, args[1], args[1].type(None))

    return lanes(tile_row, lanes), generate


def _block_adder(width: int) -> Callable[[int, Rows, int, Floats, Floats], None]:
    load, splat = lanes_of(width)

    @inlined
    def add_block(form: int, block: Rows, first: int, tile: Floats, sums: Floats) -> None:
        """Add each rarer vector's entries to its sums with the tile's, `width` pairs at a time."""
        for rank in range(first, len(sums)):
            if block.starts[rank] == block.starts[rank + 1]:
                continue
            for lane in range(0, TILE, width):
                total = load(sums, rank, lane)
                n = squares = other_squares = splat(0)
                if form > BARE_COSINE:
                    n = load(sums, rank, TILE + lane)
                if form == CORRELATION:
                    squares = load(sums, rank, 2 * TILE + lane)
                    other_squares = load(sums, rank, 3 * TILE + lane)
                for entry in span(block, rank):
                    a, value = load(tile, block.columns[entry], lane), splat(block.values[entry])
                    b = _where_present(a, value)
                    if form == MEAN_DIFFERENCE:
                        total = total + (a - b)
                    elif EUCLIDEAN <= form < MEAN_DIFFERENCE:
                        total = total + (a - b) * (a - b)
                    else:
                        total = total + a * value
                    n = n + _where_present(a, splat(1))
                    squares, other_squares = squares + a * a, other_squares + b * b
                store(sums, rank, lane, total)
                if form > BARE_COSINE:
                    store(sums, rank, TILE + lane, n)
                if form == CORRELATION:
                    store(sums, rank, 2 * TILE + lane, squares)
                    store(sums, rank, 3 * TILE + lane, other_squares)

    return add_block


_add_block = _block_adder(TILE)
# Only AVX-512 has the registers for a whole tile of distances or correlations.
_add_costly_block = _add_block if WIDE_LANES > LANES else _block_adder(TILE // 2)


@helper
def _write_tile(block: Rows, first: int, stop: int, tile: Floats, mask: int) -> None:
    """Write the ranks from `first` to `stop` into the tile or, with a `mask` of 0, wipe them."""
    for lane in range(stop - first):
        for entry in span(block, first + lane):
            bits = np.float32(block.values[entry]).view(np.int32) or _MINUS_ZERO
            tile[block.columns[entry], uint64(lane)] = np.int32(bits & mask).view(np.float32)


@helper
def _sum_tile(form: int, blocks: Rows, first: int, tile: Floats, sums: Floats) -> None:
    stop = min(first + TILE, len(sums))
    for start in range(0, len(blocks.starts), len(sums) + 1):
        block = Rows(blocks.starts[start:], blocks.columns, blocks.values)
        _write_tile(block, first, stop, tile, int64(-1))
        # Each constant form compiles to a loop with only its own sums.
        if form <= BARE_COSINE:
            _add_block(int64(BARE_COSINE), block, first, tile, sums)
        elif form < EUCLIDEAN:
            _add_block(int64(COSINE), block, first, tile, sums)
        elif form < MEAN_DIFFERENCE:
            _add_costly_block(int64(EUCLIDEAN), block, first, tile, sums)
        elif form == MEAN_DIFFERENCE:
            _add_block(int64(MEAN_DIFFERENCE), block, first, tile, sums)
        else:
            _add_costly_block(int64(CORRELATION), block, first, tile, sums)
        _write_tile(block, first, stop, tile, int64(0))


@inlined
def _weigh_as(form: int, measure: Measure, sizes: Doubles, first: int, sums: Floats) -> None:
    """`sizes` has a spare tile's worth, so that a ragged last tile needs no loop of its own."""
    for rank in range(uint64(first), uint64(len(sums))):
        for lane in range(TILE):
            total = np.float64(sums[rank, lane])
            n = np.float64(sums[rank, TILE + lane]) if form > BARE_COSINE else 1.0
            size, other_size = sizes[uint64(first + lane)], sizes[rank]
            if form == CORRELATION:
                size = np.float64(sums[rank, 2 * TILE + lane])
                other_size = np.float64(sums[rank, 3 * TILE + lane])
            weight, is_neighbor = weigh(measure, form, total, n, size, other_size)
            sums[rank, lane] = weight if is_neighbor else NO_NEIGHBOR
            if form == MEAN_DIFFERENCE:
                sums[rank, TILE + lane] = total / max(n, 1.0)


@helper
def _weigh_tile(measure: Measure, sizes: Doubles, first: int, sums: Floats) -> None:
    """Put each pair's weight in the place of its total, and any mean difference in that of n."""
    # Only with a constant form is the loop vectorised.
    if measure.form == DOT_PRODUCT:
        _weigh_as(int64(DOT_PRODUCT), measure, sizes, first, sums)
    elif measure.form == BARE_COSINE:
        _weigh_as(int64(BARE_COSINE), measure, sizes, first, sums)
    elif measure.form == COSINE:
        _weigh_as(int64(COSINE), measure, sizes, first, sums)
    elif measure.form == JACCARD:
        _weigh_as(int64(JACCARD), measure, sizes, first, sums)
    elif measure.form == MEAN_PRODUCT:
        _weigh_as(int64(MEAN_PRODUCT), measure, sizes, first, sums)
    elif measure.form == EUCLIDEAN:
        _weigh_as(int64(EUCLIDEAN), measure, sizes, first, sums)
    elif measure.form == MSD:
        _weigh_as(int64(MSD), measure, sizes, first, sums)
    elif measure.form == MEAN_DIFFERENCE:
        _weigh_as(int64(MEAN_DIFFERENCE), measure, sizes, first, sums)
    else:
        _weigh_as(int64(CORRELATION), measure, sizes, first, sums)
    for rank in range(first, min(first + TILE, len(sums))):
        sums[rank, rank - first] = NO_NEIGHBOR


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


@helper
def _work(
    blocks: Rows, measure: Measure, sizes: Doubles, jobs: Queue,
    tile: Floats, sums: Floats, band: Band,
) -> None:  # fmt: skip
    first = take_job(jobs)
    while first >= 0:
        _sum_tile(measure.form, blocks, first, tile, sums)
        _weigh_tile(measure, sizes, first, sums)
        _move_tile(first, sums, band)
        first = take_job(jobs)


@kernel
def compare_tiles(
    blocks: Rows, measure: Measure, sizes: Doubles, jobs: Queue,
    tiles: Floats, sums: Floats, band: Band,
) -> None:  # fmt: skip
    """A job is the first rank of a tile. Each thread has zeros for a tile and its sums."""
    for thread in prange(len(sums)):
        _work(blocks, measure, sizes, jobs, tiles[thread], sums[thread], band)


@kernel
def fill_block(rows: Rows, first: int, stop: int, ranks: Indices, block: Rows) -> None:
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
