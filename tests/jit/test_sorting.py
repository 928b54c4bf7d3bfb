import numpy as np
import pytest

from cfnumba.jit import sorting
from cfnumba.jit.threads import use_threads


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("size", [0, 1, 1000])
def test_grouping_in_parts_is_a_stable_sort(monkeypatch, n_jobs, size):
    monkeypatch.setattr(sorting, "_STRETCH", 70)
    major, minor = np.random.default_rng(0).integers(5, size=(2, size), dtype=np.int32)
    with use_threads(n_jobs):
        starts, order = sorting.group_by(major, 6, sorting.group_by(minor, 5)[1])
    assert np.array_equal(order, np.lexsort((minor, major)))
    assert np.array_equal(np.diff(starts), np.bincount(major, minlength=6))
