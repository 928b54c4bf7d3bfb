"""The largest entries in each row of a sparse product, which is never held whole."""

import numpy as np
from numba import int64, prange, uint64

from cfnumba.arrays import Codes, Floats
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.keys import Keys, key_code, key_weight, make_key, move_best_to_front
from cfnumba.jit.sparse import Rows, span
from cfnumba.jit.threads import thread_count
from cfnumba.memory import require_memory
from cfnumba.models.lists.sparse import add_row_product, n_rows
from cfnumba.progress import batches


def largest_products(left: Rows, right: Rows, k: int) -> tuple[Codes, Floats]:
    """The columns and values of the `k` largest entries in each row of `left` · `right`.

    The product is square, its diagonal is left out, and no value is negative. A row is in no
    order, and a short one ends in values of 0.
    """
    size = n_rows(left)
    k = min(k, size)
    require_memory(
        32 * size * k,
        f"Keeping {k:,} weights for each of {size:,} items",
        "Lower k, or use ImplicitALS.",
    )
    columns, values = np.zeros((size, k), dtype=np.int32), np.zeros((size, k), dtype=np.float32)
    for part in batches("Comparing items", size, 4096):
        _largest_products(left, right, part.start, columns[part], values[part], thread_count())
    return columns, values


@kernel
def _largest_products(
    left: Rows, right: Rows, first_row: int, columns: Codes, values: Floats, n_threads: int
) -> None:
    size, k = len(left.starts) - 1, columns.shape[1]
    for thread in prange(n_threads):
        sums, keys = np.zeros(size, dtype=np.float32), np.empty(size + 1, dtype=np.int64)
        for place in range(thread, len(columns), n_threads):
            row = first_row + place
            add_row_product(left, row, right, sums)
            sums[row] = 0
            count = _take_sums(left, row, right, sums, keys)
            move_best_to_front(keys, count, k)
            for n in range(min(count, k)):
                columns[place, n], values[place, n] = key_code(keys[n]), key_weight(keys[n])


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
