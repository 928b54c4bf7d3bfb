import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cfnumba.jit.selection import select_best

few_values = st.sampled_from([-np.inf, -1.0, -0.0, 0.0, 0.5, 2.0, np.nan])


@given(arrays(np.float32, (3, 40), elements=few_values), arrays(bool, 40), st.integers(1, 42))
def test_the_selection_agrees_with_a_stable_sort(scores, excluded, n):
    best_scores, best = np.full((3, n), -np.inf, np.float32), np.full((3, n), -1, np.int32)
    select_best(scores, ~excluded, best_scores, best)
    for row, kept_scores, kept in zip(scores, best_scores, best, strict=True):
        order = np.argsort(-row, kind="stable")
        expected = [at for at in order if not excluded[at] and row[at] > -np.inf][:n]
        assert kept.tolist() == expected + [-1] * (n - len(expected))
        assert np.array_equal(kept_scores[: len(expected)], row[expected])
