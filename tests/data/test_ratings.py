import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import cfnumba as cf
from tests.samples import rows, stars, triples


def test_a_frame_comes_back_as_it_went_in():
    frame = stars().to_frame()
    ratings = cf.Ratings.from_frame(frame.rename(columns={"user": "who"}), user="who")
    pd.testing.assert_frame_equal(ratings.to_frame(), frame)
    assert ratings.shape == frame.shape
    assert repr(ratings) == "<Ratings: 1,000 ratings, 0 implicit pairs, 60 users, 40 items>"


def test_rows_with_no_rating_are_counted_and_announced_at_the_callers_line():
    with pytest.warns(cf.Notice, match="no rating in 1 ") as notices:
        ratings = cf.Ratings.from_arrays(["a", "a", "b"], ["x", "y", "y"], [4, None, 3])
    assert (len(ratings), ratings.n_ratings, ratings.n_implicit) == (3, 2, 1)
    assert notices[0].filename == __file__


@pytest.mark.parametrize("value", [np.inf, "#VALUE!", "about 4", 1e30])
def test_a_bad_rating_is_named_with_its_row(value):
    with pytest.raises(cf.DataError, match="Row 1 ") as error:
        rows(("a", "x", 4), ("a", "y", value))
    assert str(value) in str(error.value)


def test_the_scale_is_the_range_unless_given_and_parts_inherit_it():
    assert rows(("a", "x", 2), ("a", "y", 4))[:1].scale == (2, 4)
    assert rows(("a", "x", 2), scale=(1, 5)).scale == (1, 5)
    with pytest.raises(cf.DataError, match=r"Row 1 .*812"):
        rows(("a", "x", 2), ("a", "y", 812), scale=(1, 5))
    for scale in (5, 1), 5, (1, np.nan):
        with pytest.raises(cf.ParameterError, match="scale="):
            rows(("a", "x", 2), scale=scale)


def test_columns_of_unequal_length_are_refused():
    with pytest.raises(cf.DataError, match="equally long"):
        cf.Ratings.from_arrays(["a", "b"], ["x", "y"], [1, 2], times=[1])


def test_a_rating_of_zero_survives_a_sparse_matrix():
    ratings = rows(("a", "x", 0), ("b", "x", 2), ("b", "y", 3))
    ids = {"user_ids": ratings.user_ids, "item_ids": ratings.item_ids}
    assert triples(cf.Ratings.from_sparse(ratings.to_sparse(), **ids)) == triples(ratings)
    with pytest.raises(cf.DataError, match="2 distinct ids"):
        cf.Ratings.from_sparse(ratings.to_sparse(), user_ids=["a", "a"])


def test_repeated_entries_of_a_matrix_are_never_summed():
    with pytest.warns(cf.Notice):
        ratings = cf.Ratings.from_sparse(scipy.sparse.coo_array(([1, 5], ([0, 0], [2, 2]))))
    assert triples(ratings) == [(0, 2, 5)]


@pytest.mark.parametrize("index", [[2, 1], slice(None, 0, -1), (np.array([2, 1]), ...)])
def test_a_selection_knows_only_its_own_ids(index):
    part = rows(("a", "x", 1), ("b", "y", 2), ("c", "y", 3))[index]
    assert triples(part) == [("c", "y", 3), ("b", "y", 2)]
    assert (part.user_ids.tolist(), part.n_items, len(part[[]])) == (["b", "c"], 1, 0)


@pytest.mark.parametrize("index", ["user", (slice(None), 2)])
def test_a_column_cannot_be_selected(index):
    with pytest.raises(cf.DataError, match="to_frame"):
        stars()[index]


def test_the_arrays_are_its_own_and_locked():
    values = np.array([4], dtype=np.float32)
    ratings = cf.Ratings.from_arrays([1], [1], values)
    values[0], ratings.user_ids[0] = 0, 0
    assert triples(ratings) == [(1, 1, 4)]
    for each in ratings, pickle.loads(pickle.dumps(ratings)):
        with pytest.raises(ValueError, match="read-only"):
            each.item_codes[0] = 9


@pytest.mark.parametrize(
    "change",
    [{"user_codes": [1]}, {"item_codes": [-1]}, {"values": [np.inf]}, {"times": [1, 2]}],
)
def test_unsound_columns_are_refused(change):
    with pytest.raises(cf.DataError, match="from_arrays"):
        replace(rows(("a", "x", 1)), **{name: np.array(each) for name, each in change.items()})
