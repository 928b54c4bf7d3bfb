import numpy as np
import pytest

from cfnumba.jit.compiling import kernel
from cfnumba.jit.packing import (
    flags_unequal,
    lane_numbers,
    look_up,
    look_up_pairs,
    put_flagged,
    put_pairs,
)
from cfnumba.jit.simd import LANES, count_bits

index_types = pytest.mark.parametrize("index_type", [np.uint16, np.uint32])


@kernel
def keep_all_but(left_out, table, indices, places, values):
    size = 0
    for first in range(0, len(indices), LANES):
        lanes = look_up(table, indices, first)
        flags = flags_unequal(lanes, left_out)
        put_flagged(places, size, lane_numbers() + first, flags)
        put_flagged(values, size, lanes, flags)
        size += count_bits(flags)
    return size


@index_types
@pytest.mark.parametrize("of_floats", [True, False])
def test_packing_keeps_what_a_mask_would(index_type, of_floats):
    rng = np.random.default_rng(0)
    table = rng.integers(2**16, size=65_000).astype(np.float32 if of_floats else index_type)
    table[::3], table[::7] = 5, np.nan if of_floats else 0
    indices = rng.integers(len(table), size=40_000).astype(index_type)
    places, values = np.zeros(len(indices), index_type), np.zeros(len(indices), table.dtype)

    size = keep_all_but(5, table, indices, places, values)

    found = table[indices]
    np.testing.assert_array_equal(places[:size], np.flatnonzero(found != 5))
    np.testing.assert_array_equal(values[:size], found[found != 5])


@kernel
def add_to_pairs(table, indices):
    left, right = look_up_pairs(table, indices, 0)
    put_pairs(table, indices, 0, left + lane_numbers(), right - lane_numbers())


@index_types
@pytest.mark.parametrize("n_halves", [1, 2])
def test_pairs_go_back_where_they_were_and_the_earlier_lane_wins(index_type, n_halves):
    table = np.random.default_rng(0).normal(size=(50, n_halves)).astype(np.float32)
    indices, expected = np.array([7, 49, 0, 3, 49, 20, 8, 7], dtype=index_type), table.copy()
    for index, lane in zip(*np.unique(indices, return_index=True), strict=True):
        expected[index] += np.float32([lane, -lane])[:n_halves]

    add_to_pairs(table.view(f"f{4 * n_halves}").ravel(), indices)

    np.testing.assert_array_equal(table, expected)
