"""Sparse rows, and the counting sort that builds them."""

from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from cfnumba.arrays import Codes, Floats, Integers
from cfnumba.jit.compiling import inlined, kernel

# Unsigned, so that Numba adds no test for negative indices.
Indices = NDArray[np.uint32]
Offsets = NDArray[np.int64]


class Rows(NamedTuple):
    """Row r is `starts[r]:starts[r + 1]`, by rising column. NaN is feedback with no rating."""

    starts: Offsets
    columns: Indices
    values: Floats


@inlined
def span(rows: Rows, row: int) -> range:
    """The entries of a row."""
    return range(uint64(rows.starts[row]), uint64(rows.starts[row + 1]))


@kernel
def count_keys(keys: Integers, counts: Offsets) -> None:
    for key in keys:
        counts[key] += 1


@kernel
def place_by_key(keys: Codes, positions: Indices, next_free: Offsets, order: Indices) -> None:
    """A stretch of a stable counting sort: append each position to the run of its key."""
    for place, key in enumerate(keys):
        order[next_free[key]] = positions[place]
        next_free[key] += 1
