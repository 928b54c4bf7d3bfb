"""Sums, scalings and products of sparse matrices. Each gives the same bits on any thread count."""

import numpy as np
from numba import prange, uint64
from scipy.sparse import csr_array

from cfnumba.arrays import Codes, Flags, Floats
from cfnumba.jit.compiling import inlined, kernel
from cfnumba.jit.shares import slices
from cfnumba.jit.simd import CACHE_LINE, LANES, aligned_zeros, load, splat, store
from cfnumba.jit.sparse import Rows, span
from cfnumba.jit.threads import thread_count

PANEL = 4 * LANES
"""How many dense columns a sparse row is multiplied by at once, with the sums in registers."""


def n_rows(matrix: Rows) -> int:
    return len(matrix.starts) - 1


def owners(matrix: Rows) -> Codes:
    """The row of each entry."""
    return np.repeat(np.arange(n_rows(matrix), dtype=np.int32), np.diff(matrix.starts))


def row_sums(matrix: Rows) -> Floats:
    filled = np.diff(matrix.starts) > 0
    sums = np.zeros(len(filled), dtype=np.float32)
    sums[filled] = np.add.reduceat(matrix.values, matrix.starts[:-1][filled])
    return sums


def column_sums(matrix: Rows, n_columns: int) -> Floats:
    return np.bincount(matrix.columns, matrix.values, n_columns).astype(np.float32)


def row_norms(matrix: Rows) -> Floats:
    return np.sqrt(row_sums(matrix._replace(values=matrix.values**2)))


def dots_by_row(matrix: Rows, dense: Floats) -> Floats:
    """Each row's dot product with the same row of `dense`."""
    return row_sums(matrix._replace(values=matrix.values * dense[owners(matrix), matrix.columns]))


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


def unit_rows(columns: Codes) -> Rows:
    """These rows of the identity matrix."""
    return Rows(
        np.arange(len(columns) + 1), columns.astype(np.uint32), np.ones(len(columns), np.float32)
    )


def some_rows(matrix: Rows, part: slice) -> Rows:
    starts = matrix.starts[part.start : part.stop + 1]
    entries = slice(starts[0], starts[-1])
    return Rows(starts - starts[0], matrix.columns[entries], matrix.values[entries])


def to_scipy(matrix: Rows, n_columns: int) -> csr_array:
    parts = matrix.values, matrix.columns.view(np.int32), matrix.starts
    return csr_array(parts, shape=(n_rows(matrix), n_columns))


def some_columns(matrix: Rows, n_columns: int, columns: Codes) -> Rows:
    """With a row for each of them."""
    taken = to_scipy(matrix, n_columns)[:, columns].T.tocsr()
    return Rows(taken.indptr.astype(np.int64), taken.indices.astype(np.uint32), taken.data)


def kept_entries(matrix: Rows, kept: Flags) -> Rows:
    if kept.all():
        return matrix
    starts = matrix.starts - np.searchsorted(np.flatnonzero(~kept), matrix.starts)
    return Rows(starts, matrix.columns[kept], matrix.values[kept])


def check_sparse(matrix: Rows, height: int, width: int) -> None:
    """Raise `ValueError` unless the kernels can trust a matrix from a file."""
    starts, columns, _ = matrix
    covers = len(starts) == height + 1 and starts[0] == 0 and starts[-1] == len(columns)
    if not covers or (starts[1:] < starts[:-1]).any() or (columns >= width).any():
        raise ValueError("there is a fault in a sparse matrix")


def from_lists(columns: Codes, values: Floats) -> Rows:
    """From a row of columns, in any order, for each row. Only values above 0 are kept."""
    kept = values > 0
    starts = np.append(0, np.cumsum(kept.sum(axis=1)))
    return Rows(starts, columns[kept].view(np.uint32), values[kept])


def as_panel(matrix: Rows, n_columns: int) -> Floats:
    """At most `PANEL` rows as dense columns, with zeros after them."""
    panel = aligned_zeros(n_columns, LANES if n_rows(matrix) <= LANES else PANEL)
    panel[matrix.columns, owners(matrix)] = matrix.values
    return panel


def row_cosines(some: Rows, others: Rows, n_columns: int) -> Floats:
    """Each row of `some` against each of `others`."""
    cosines = np.empty((n_rows(some), n_rows(others)), dtype=np.float32)
    some = scaled(some, rows=power(row_norms(some), -1))
    for part in panels(len(cosines)):
        copy_transposed(
            times_dense(others, as_panel(some_rows(some, part), n_columns)), cosines[part]
        )
    cosines *= power(row_norms(others), -1)
    return cosines


def panels(n_vectors: int) -> list[slice]:
    return slices(n_vectors, PANEL)


def times_transposed(left: Floats, right: Rows) -> Floats:
    """`left` · `right`ᵀ."""
    out = np.empty((len(left), n_rows(right)), dtype=np.float32)
    panel = aligned_zeros(left.shape[1], PANEL)
    for part in panels(len(left)):
        panel[:, : part.stop - part.start] = left[part].T
        copy_transposed(times_dense(right, panel), out[part])
    return out


def times_dense(left: Rows, right: Floats) -> Floats:
    """`left` · `right`. It starts on a cache line, which makes the next product much faster."""
    if (width := right.shape[1]) < PANEL and width != LANES:
        return times_dense(left, np.pad(right, [(0, 0), (0, PANEL - width)]))[:, :width].copy()
    size = n_rows(left) * width
    memory = np.empty(size + CACHE_LINE // 4, dtype=np.float32)
    out = memory[-memory.ctypes.data % CACHE_LINE // 4 :][:size].reshape(n_rows(left), width)
    _times_dense(left, right, out, thread_count())
    return out


def times_sparse(left: Rows, right: Rows, n_columns: int) -> Floats:
    """`left` · `right`, as a dense array."""
    out = np.zeros((n_rows(left), n_columns), dtype=np.float32)
    _times_sparse(left, right, out, thread_count())
    return out


@inlined
def row_times_panel(
    left: Rows, row: int, right: Floats, first: int, out: Floats, out_row: int, out_first: int
) -> None:
    """One row of `left` times the panel of `right` that starts at column `first`."""
    a = b = c = d = splat(0)
    for entry in span(left, row):
        value, j = left.values[entry], left.columns[entry]
        a += value * load(right, j, first)
        b += value * load(right, j, first + LANES)
        c += value * load(right, j, first + 2 * LANES)
        d += value * load(right, j, first + 3 * LANES)
    store(out, out_row, out_first, a)
    store(out, out_row, out_first + LANES, b)
    store(out, out_row, out_first + 2 * LANES, c)
    store(out, out_row, out_first + 3 * LANES, d)


@inlined
def add_row_product(left: Rows, row: int, right: Rows, sums: Floats) -> None:
    """Add one row of `left` · `right` to `sums`."""
    for entry in span(left, row):
        value, j = left.values[entry], left.columns[entry]
        for other in span(right, j):
            sums[right.columns[other]] += value * right.values[other]


# Threads take rows in turn, since long rows often lie together.


@kernel
def _times_dense(left: Rows, right: Floats, out: Floats, n_threads: int) -> None:
    width = right.shape[1]
    for thread in prange(n_threads):
        if width >= PANEL:
            for first in range(0, width, PANEL):
                first = min(first, width - PANEL)  # The last panel may overlap the one before.
                for row in range(thread, len(out), n_threads):
                    row_times_panel(left, row, right, first, out, row, first)
        else:
            for row in range(thread, len(out), n_threads):
                _row_times_lanes(left, row, right, out)


@inlined
def _row_times_lanes(left: Rows, row: int, right: Floats, out: Floats) -> None:
    sums = splat(0)
    for entry in span(left, row):
        sums += left.values[entry] * load(right, left.columns[entry], 0)
    store(out, row, 0, sums)


@kernel
def _times_sparse(left: Rows, right: Rows, out: Floats, n_threads: int) -> None:
    for thread in prange(n_threads):
        for row in range(thread, len(out), n_threads):
            add_row_product(left, row, right, out[row])


@kernel
def copy_transposed(panel: Floats, out: Floats) -> None:
    """Copy the first columns of `panel` to the rows of `out`, a tile at a time."""
    for first in range(0, len(panel), 64):
        for row in range(len(out)):
            for column in range(uint64(first), uint64(min(first + 64, len(panel)))):
                out[row, column] = panel[column, row]
