"""The largest entries in each row of a sparse product, which is never held whole."""

import numpy as np
from numba import int64, uint64

from cfnumba.arrays import Codes, Floats
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.keys import Keys, key_code, key_weight, make_key, move_best_to_front
from cfnumba.jit.shares import share_rows
from cfnumba.jit.sparse import Rows, span
from cfnumba.memory import require_memory
from cfnumba.models.lists.sparse import add_row_product, n_rows


def largest_products(left: Rows, right: Rows, items: Codes, k: int) -> tuple[Codes, Floats]:
    """The columns and values of the `k` largest entries in the rows `items` of `left` · `right`.

    The product is square, its diagonal is left out, and no value is negative. A row is in no
    order, and a short one ends in values of 0.
    """
    size = n_rows(left)
    shape = len(items), min(k, size)
    require_memory(
        32 * shape[0] * shape[1],
        f"Keeping {shape[1]:,} weights for each of {len(items):,} items",
        "Lower k, or use ImplicitALS.",
    )
    columns, values = np.zeros(shape, dtype=np.int32), np.zeros(shape, dtype=np.float32)

    def compare(part: slice) -> None:
        sums, keys = np.zeros(size, dtype=np.float32), np.empty(size + 1, dtype=np.int64)
        _largest_products(left, right, items[part], columns[part], values[part], sums, keys)

    share_rows(compare, len(items), "Comparing items")
    return columns, values


@kernel
def _largest_products(
    left: Rows, right: Rows, rows: Codes, columns: Codes, values: Floats, sums: Floats, keys: Keys
) -> None:
    k = columns.shape[1]
    for place in range(len(rows)):
        row = int64(rows[place])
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
