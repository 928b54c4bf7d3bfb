"""The scalings and products of sparse matrices that must be quick. SciPy does the rest.

Each gives the same bits on any number of threads.
"""

import numpy as np
from numba import int64, prange, uint64
from scipy.sparse import csr_array, sparray

from cfnumba.arrays import Codes, Flags, Floats
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.keys import Keys, key_code, key_weight, make_key, move_best_to_front
from cfnumba.jit.simd import CACHE_LINE, LANES, Lanes, aligned_zeros, lanes_of, load, splat, store
from cfnumba.jit.sparse import Rows, span
from cfnumba.jit.threads import on_threads, slices, thread_count
from cfnumba.memory import require_memory
from cfnumba.models.core.vectors import WORTH_THREADS

PANEL = 4 * LANES
"""How many dense columns a sparse row is multiplied by at once, with the sums in registers."""
_load_panel, _splat_panel = lanes_of(PANEL)

LONG_ROW = 4096
"""A row of d entries costs d² steps of comparing items. Past this length that is out of step."""


def to_scipy(matrix: Rows, n_columns: int) -> csr_array:
    parts = matrix.values, matrix.columns.view(np.int32), matrix.starts
    return csr_array(parts, shape=(n_rows(matrix), n_columns))


def from_scipy(matrix: sparray) -> Rows:
    rows = matrix.tocsr()
    values = rows.data.astype(np.float32, copy=False)
    return Rows(rows.indptr.astype(np.int64), rows.indices.astype(np.uint32), values)


def empty_lists(n_items: int, k: int) -> tuple[Codes, Floats]:
    """Room for the columns and values of `k` weights for each item."""
    require_memory(
        32 * n_items * k,
        f"Keeping {k:,} weights for each of {n_items:,} items",
        "Lower k, or use ImplicitALS.",
    )
    return np.zeros((n_items, k), dtype=np.int32), np.zeros((n_items, k), dtype=np.float32)


def from_lists(columns: Codes, values: Floats) -> Rows:
    """From a row of columns, in any order, for each row. Only values above 0 are kept."""
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    return kept_entries(
        Rows(starts, columns.ravel().view(np.uint32), values.ravel()), values.ravel() > 0
    )


def unit_rows(columns: Codes) -> Rows:
    """These rows of the identity matrix."""
    return Rows(
        np.arange(len(columns) + 1), columns.astype(np.uint32), np.ones(len(columns), np.float32)
    )


def n_rows(matrix: Rows) -> int:
    return len(matrix.starts) - 1


def owners(matrix: Rows) -> Codes:
    """The row of each entry."""
    return np.repeat(np.arange(n_rows(matrix), dtype=np.int32), np.diff(matrix.starts))


def runs_of_rows(n_rows: int) -> list[slice]:
    """For `on_threads`: many for each thread, since some rows take far longer than others."""
    return slices(n_rows, min(max(n_rows // (32 * thread_count()), 16), 2048))


def some_rows(matrix: Rows, part: slice) -> Rows:
    starts = matrix.starts[part.start : part.stop + 1]
    entries = slice(starts[0], starts[-1])
    return Rows(starts - starts[0], matrix.columns[entries], matrix.values[entries])


def some_columns(matrix: Rows, n_columns: int, columns: Codes) -> Rows:
    """With a row for each of them."""
    return from_scipy(to_scipy(matrix, n_columns)[:, columns].T)


def kept_entries(matrix: Rows, kept: Flags) -> Rows:
    if kept.all():
        return matrix
    starts = matrix.starts - np.searchsorted(np.flatnonzero(~kept), matrix.starts)
    return Rows(starts, matrix.columns[kept], matrix.values[kept])


def row_sums(matrix: Rows) -> Floats:
    filled = np.diff(matrix.starts) > 0
    sums = np.zeros(len(filled), dtype=np.float32)
    sums[filled] = np.add.reduceat(matrix.values, matrix.starts[:-1][filled])
    return sums


def column_sums(matrix: Rows, n_columns: int) -> Floats:
    return np.bincount(matrix.columns, matrix.values, n_columns).astype(np.float32)


def row_norms(matrix: Rows) -> Floats:
    return np.sqrt(row_sums(matrix._replace(values=matrix.values**2)))


def relative(sums: Floats) -> Floats:
    """As multiples of the mean of those that are above 0."""
    return sums / sums[sums > 0].mean() if sums.any() else sums


def power(sums: Floats, exponent: float) -> Floats:
    """`sums` to a power, and 1 for an empty row or column, which has nothing to scale."""
    return np.where(sums > 0, sums, np.float32(1)) ** np.float32(exponent)


def scaled(matrix: Rows, rows: Floats | None = None, columns: Floats | None = None) -> Rows:
    """diag(`rows`) · `matrix` · diag(`columns`)."""
    values = matrix.values
    if rows is not None:
        values = values * np.repeat(rows, np.diff(matrix.starts))
    if columns is not None:
        values = values * columns[matrix.columns]
    return matrix._replace(values=values)


# Products with dense matrices.


def panels(n_vectors: int) -> list[slice]:
    return slices(n_vectors, PANEL)


def empty_panel(height: int, n_vectors: int) -> Floats:
    """Zeros, with a column for each of at most `PANEL` vectors. A few get a narrower panel."""
    return aligned_zeros(height, LANES if n_vectors <= LANES else PANEL)


def times_dense(left: Rows, right: Floats) -> Floats:
    """`left` · `right`. It starts on a cache line, which makes the next product much faster."""
    if (width := right.shape[1]) < PANEL and width != LANES:
        return times_dense(left, np.pad(right, [(0, 0), (0, PANEL - width)]))[:, :width].copy()
    size = n_rows(left) * width
    memory = np.empty(size + CACHE_LINE // 4, dtype=np.float32)
    out = memory[-memory.ctypes.data % CACHE_LINE // 4 :][:size].reshape(n_rows(left), width)
    is_small = n_rows(left) == 1 or len(left.values) * width < WORTH_THREADS
    if is_small or width <= PANEL or len(left.values) < len(right):
        _times_dense(left, right, out, 1 if is_small else thread_count())
    else:
        _times_wide(left, right, out, aligned_zeros(thread_count() * len(right), PANEL))
    return out


def times_transposed(left: Floats, right: Rows) -> Floats:
    """`left` · `right`ᵀ."""
    out = np.empty((len(left), n_rows(right)), dtype=np.float32)
    panel = empty_panel(left.shape[1], len(left))
    for part in panels(len(left)):
        panel[:, : part.stop - part.start] = left[part].T
        copy_transposed(times_dense(right, panel), out[part])
    return out


@kernel
def _times_dense(left: Rows, right: Floats, out: Floats, n_threads: int) -> None:
    """Threads take rows in turn, since long rows often lie together."""
    for thread in prange(n_threads):
        _rows_times_dense(left, right, out, int64(thread), n_threads)


@kernel
def _times_wide(left: Rows, right: Floats, out: Floats, scratch: Floats) -> None:
    """Threads take panels in turn. Each is read again and again, so it is packed first."""
    height, width = right.shape
    n_threads = len(scratch) // height
    for thread in prange(n_threads):
        panel = scratch[thread * height : (thread + 1) * height]
        for first in range(thread * PANEL, width, n_threads * PANEL):
            first = min(first, width - PANEL)
            for row in range(height):
                store(panel, row, 0, _load_panel(right, row, first))
            for row in range(len(out)):
                store(out, row, first, row_times_panel(left, row, panel, 0))


@helper
def _rows_times_dense(left: Rows, right: Floats, out: Floats, first_row: int, step: int) -> None:
    width = right.shape[1]
    if width == LANES:
        for row in range(first_row, len(out), step):
            sums = splat(0)
            for entry in span(left, row):
                sums += left.values[entry] * load(right, left.columns[entry], 0)
            store(out, row, 0, sums)
        return
    for first in range(0, width, PANEL):
        first = min(first, width - PANEL)  # The last panel may overlap the one before.
        for row in range(first_row, len(out), step):
            store(out, row, first, row_times_panel(left, row, right, first))


@inlined
def row_times_panel(left: Rows, row: int, right: Floats, first: int) -> Lanes:
    """One row of `left` times the panel of `right` that starts at column `first`."""
    sums = _splat_panel(0)
    for entry in span(left, row):
        sums += left.values[entry] * _load_panel(right, left.columns[entry], first)
    return sums


@kernel
def copy_transposed(panel: Floats, out: Floats) -> None:
    """Copy the first columns of `panel` to the rows of `out`, a tile at a time."""
    for first in range(0, len(panel), 64):
        for row in range(len(out)):
            for column in range(uint64(first), uint64(min(first + 64, len(panel)))):
                out[row, column] = panel[column, row]


# Products with sparse matrices.


def times_sparse(left: Rows, right: Rows, n_columns: int) -> Floats:
    """`left` · `right`, as a dense array."""
    out = np.zeros((n_rows(left), n_columns), dtype=np.float32)
    _times_sparse(left, right, out, min(len(out), thread_count()))
    return out


@kernel
def _times_sparse(left: Rows, right: Rows, out: Floats, n_threads: int) -> None:
    for thread in prange(n_threads):
        for row in range(thread, len(out), n_threads):
            _add_row_product(left, row, right, out[row])


@inlined
def _add_row_product(left: Rows, row: int, right: Rows, sums: Floats) -> None:
    for entry in span(left, row):
        value, j = left.values[entry], left.columns[entry]
        for other in span(right, j):
            sums[right.columns[other]] += value * right.values[other]


def largest_products(left: Rows, right: Rows, items: Codes, k: int) -> tuple[Codes, Floats]:
    """The columns and values of the `k` largest entries in the rows `items` of `left` · `right`.

    The product is square, and is never held whole. Its diagonal is left out, and no value is
    negative. A row is in no order, and a short one ends in values of 0.
    """
    size = n_rows(left)
    columns, values = empty_lists(len(items), min(k, size))
    heads, tails = _without_tails(right, size, k + 1)

    def compare(part: slice) -> None:
        _largest_products(left, heads, tails, items[part], columns[part], values[part])

    on_threads(compare, runs_of_rows(len(items)), "Comparing items")
    return columns, values


def _without_tails(matrix: Rows, n_columns: int, n_kept: int) -> tuple[Rows, Rows]:
    """The matrix with only the largest entries of each long row, and the rest by column.

    The rest add to the sums that other entries have reached, and begin none. So every value is
    exact, and so is the choice of the largest unless it rests on several long rows alone.
    """
    is_tail = np.zeros(len(matrix.values), dtype=bool)
    for row in np.flatnonzero(np.diff(matrix.starts) > LONG_ROW):
        first, stop = matrix.starts[row : row + 2]
        is_tail[first + np.argsort(-matrix.values[first:stop], kind="stable")[n_kept:]] = True
    entries = np.flatnonzero(is_tail)
    places = matrix.columns[entries], np.searchsorted(matrix.starts, entries, "right") - 1
    tails = csr_array((matrix.values[entries], places), shape=(n_columns, n_rows(matrix)))
    return kept_entries(matrix, ~is_tail), from_scipy(tails)


@kernel
def _largest_products(
    left: Rows, heads: Rows, tails: Rows, rows: Codes, columns: Codes, values: Floats
) -> None:
    size = len(left.starts) - 1
    sums, keys = np.zeros(size, np.float32), np.empty(size + 1, np.int64)
    dense_row = np.zeros(len(heads.starts) - 1 if len(tails.values) else 0, np.float32)
    for place in range(len(rows)):
        row = int64(rows[place])
        _add_row_product(left, row, heads, sums)
        sums[row] = 0
        count = _take_sums(left, row, heads, sums, keys)
        if len(tails.values):
            _add_tails(left, row, tails, dense_row, keys[:count])
        write_largest(keys, count, columns[place], values[place])


@helper
def write_largest(keys: Keys, count: int, columns: Codes, values: Floats) -> None:
    """As many of the first `count` keys as there is room for, the largest, in no order."""
    move_best_to_front(keys, count, len(columns))
    for n in range(min(count, len(columns))):
        columns[n], values[n] = key_code(keys[n]), key_weight(keys[n])


@helper
def _take_sums(left: Rows, row: int, right: Rows, sums: Floats, keys: Keys) -> int:
    """Move the sums above 0 to `keys`: by a scan or, if that is shorter, by retracing the steps."""
    middles = left.columns[left.starts[row] : left.starts[row + 1]]
    n_steps, count = 0, uint64(0)
    for j in middles:
        n_steps += right.starts[j + 1] - right.starts[j]
    if n_steps > len(sums):
        for column in range(uint64(len(sums))):
            count = _take(sums, column, keys, count)
    else:
        for j in middles:
            for entry in span(right, j):
                count = _take(sums, right.columns[entry], keys, count)
    return int64(count)


@inlined
def _take(sums: Floats, column: int, keys: Keys, count: int) -> int:
    value, sums[column] = sums[column], 0
    keys[count] = make_key(value, column)
    return count + uint64(value > 0)


@helper
def _add_tails(left: Rows, row: int, tails: Rows, dense_row: Floats, keys: Keys) -> None:
    for entry in span(left, row):
        dense_row[left.columns[entry]] = left.values[entry]
    for place, key in enumerate(keys):
        column, value = key_code(key), key_weight(key)
        for entry in span(tails, column):
            value += dense_row[tails.columns[entry]] * tails.values[entry]
        keys[place] = make_key(value, column)
    for entry in span(left, row):
        dense_row[left.columns[entry]] = 0
