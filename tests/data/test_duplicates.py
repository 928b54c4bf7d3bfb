from collections import defaultdict
from contextlib import nullcontext
from statistics import mean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cfnumba as cf
from tests.samples import rows, triples

small = st.integers(0, 2)
timed_rows = st.lists(st.tuples(small, small, st.none() | small, small), min_size=1)


@pytest.mark.filterwarnings("ignore:Found no rating")
@given(timed_rows, st.sampled_from(["last", "mean"]))
def test_the_latest_rated_row_stands_for_its_pair(given_rows, policy):
    groups = defaultdict(list)
    for at, (user, item, value, time) in enumerate(given_rows):
        groups[user, item].append((value is not None, time, at, value))
    expected = []
    for pair, group in sorted(groups.items(), key=lambda entry: max(entry[1])[2]):
        rated = [value for is_rated, *_, value in sorted(group) if is_rated] or [np.nan]
        expected.append((*pair, rated[-1] if policy == "last" else mean(rated)))

    repeats = len(groups) < len(given_rows)
    with pytest.warns(cf.Notice, match="repeat") if repeats else nullcontext():
        merged = rows(*given_rows, duplicates=policy)
    np.testing.assert_allclose(triples(merged), expected, rtol=1e-6)


def test_on_request_a_repeat_is_an_error_that_names_both_rows():
    with pytest.raises(cf.DataError, match=r"Row 2 .* user 'a' and the item 'x' of row 0"):
        rows(("a", "x", 1), ("b", "x", 2), ("a", "x", 5), duplicates="error")
    with pytest.raises(cf.ParameterError, match="'last', 'mean'"):
        rows(("a", "x", 1), duplicates="sum")


def test_pair_keys_do_not_overflow():
    # In 32 bits, the key of the last pair would wrap round to that of (0, 0).
    size = 70_000
    user, item = divmod(2**32, size)
    users, items = np.append(np.arange(size), user), np.append(np.arange(size), item)
    ratings = cf.Ratings.from_arrays(users, items, np.append(np.ones(size), 5), duplicates="error")
    model = cf.ItemMean().fit(ratings)
    assert model.predict([(size - 1, size - 1), (size - 1, item)]).tolist() == [1, 3]
    assert cf.evaluate_ranking(model, [(size - 1, item)]).ndcg == 1
