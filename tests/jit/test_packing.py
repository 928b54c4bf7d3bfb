import numpy as np
import pytest

from cfnumba.jit.compiling import kernel
from cfnumba.jit.packing import look_up, pack_below_infinity, pack_nan
from cfnumba.jit.simd import LANES


@kernel
def sort_out(table, indices, places, values, gaps):
    n_values = n_gaps = 0
    for first in range(0, len(indices), LANES):
        lanes = look_up(table, indices, first)
        n_values = pack_below_infinity(lanes, first, places, values, n_values)
        n_gaps = pack_nan(lanes, first, gaps, None, n_gaps)
    return n_values, n_gaps


@pytest.mark.parametrize("index_type", [np.uint16, np.uint32])
def test_packing_keeps_what_a_mask_would(index_type):
    rng = np.random.default_rng(0)
    table = rng.normal(size=65_000).astype(np.float32)
    table[::3], table[::7] = np.inf, np.nan
    indices = rng.integers(len(table), size=40_000).astype(index_type)
    places, gaps = np.zeros((2, len(indices) + LANES), dtype=index_type)
    values = np.zeros(len(places), dtype=np.float32)

    n_values, n_gaps = sort_out(table, indices, places, values, gaps)

    found = table[indices]
    assert np.array_equal(places[:n_values], np.flatnonzero(np.isfinite(found)))
    assert np.array_equal(values[:n_values], found[np.isfinite(found)])
    assert np.array_equal(gaps[:n_gaps], np.flatnonzero(np.isnan(found)))
