from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cfnumba as cf


def pairs_of(ratings):
    return list(ratings.to_frame()[["user", "item"]].itertuples(index=False, name=None))


def literal_filter(pairs, least_by_user, least_by_item):
    users, items = Counter(u for u, _ in pairs), Counter(i for _, i in pairs)
    kept = [(u, i) for u, i in pairs if users[u] >= least_by_user and items[i] >= least_by_item]
    return pairs if kept == pairs else literal_filter(kept, least_by_user, least_by_item)


@given(
    st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=12, unique=True),
    st.integers(0, 3),
    st.integers(0, 3),
    st.sampled_from([4.0, None]),
)
def test_matches_a_literal_version(pairs, least_by_user, least_by_item, rating):
    rows = [(*pair, rating) for pair in pairs]
    if expected := literal_filter(pairs, least_by_user, least_by_item):
        assert pairs_of(cf.filter_ratings(rows, least_by_user, least_by_item)) == expected
    else:
        with pytest.raises(cf.DataError, match="No ratings are left"):
            cf.filter_ratings(rows, least_by_user, least_by_item)


def test_dropping_goes_on_until_both_limits_hold():
    core, tail = ["ax", "ay", "bx", "by"], ["cy", "cz", "dz", "dw"]
    kept = cf.filter_ratings([(*pair, 3) for pair in tail + core], 2, 2)
    assert pairs_of(kept) == [tuple(pair) for pair in core]


@pytest.mark.filterwarnings("ignore::cfnumba.errors.Notice")
def test_implicit_rows_do_not_count_and_stay_with_their_user_and_item():
    rows = [("a", "x", 1), ("b", "y", 2), ("a", "y", None), ("c", "x", None), ("a", "z", None)]
    assert pairs_of(cf.filter_ratings(rows)) == [("a", "x"), ("b", "y"), ("a", "y")]


def test_a_negative_limit_is_refused():
    with pytest.raises(cf.ParameterError, match="min_item_ratings=-1"):
        cf.filter_ratings([("a", "x", 1)], min_item_ratings=-1)
