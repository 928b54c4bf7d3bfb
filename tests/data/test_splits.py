from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cfnumba as cf
from cfnumba.data import grouping

pytestmark = pytest.mark.filterwarnings("ignore::cfnumba.errors.Notice")

SPLITS = [cf.random_split, lambda r: next(cf.k_fold_split(r)), cf.time_split, cf.last_n_split]
TIME_SPLITS = SPLITS[2:]


def numbered(n, users=None, values=None, times=None):
    """Ratings in which the item id is the row number."""
    rows = np.arange(n)
    return cf.Ratings.from_arrays(
        rows % 3 if users is None else users,
        rows,
        rows % 5 + 1 if values is None else values,
        rows if times is None else times,
    )


def rows_of(ratings):
    return ratings.to_frame()["item"].tolist()


@pytest.mark.parametrize("n", [10, 29, 1009, 70_001])
def test_random_split_holds_out_the_start_of_a_permutation(n):
    held = np.random.default_rng(0).permutation(n)[: n // 10]
    train, test = cf.random_split(numbered(n))
    assert rows_of(test) == sorted(held)
    assert rows_of(train) == np.delete(np.arange(n), held).tolist()


def test_random_split_gives_the_standard_split_of_ml_1m(real_data):
    lines = (real_data / "ml-1m" / "ratings.dat").read_text().splitlines()
    held = np.sort(np.random.default_rng(0).permutation(len(lines))[: len(lines) // 10])
    _, test = cf.random_split(cf.load_dataset("ml-1m"))
    expected = [lines[row].split("::")[:3] for row in held]
    assert np.array_equal(test.to_frame().iloc[:, :3], np.array(expected, dtype=float))


@pytest.mark.parametrize(("n", "share", "size"), [(100, 0.29, 29), (5, 0.1, 1), (2, 0.9999999, 1)])
def test_test_size_is_rounded_down_but_leaves_a_row_on_each_side(n, share, size):
    assert len(cf.random_split(numbered(n), share)[1]) == size


def test_the_seed_changes_the_split():
    first, second = (cf.random_split(numbered(100), random_state=seed)[1] for seed in (0, 1))
    assert rows_of(first) != rows_of(second)


def test_folds_test_every_rating_once():
    folds = [(rows_of(train), rows_of(test)) for train, test in cf.k_fold_split(numbered(23), 4)]
    assert [len(test) for _, test in folds] == [6, 6, 6, 5]
    assert sorted(row for _, test in folds for row in test) == list(range(23))
    assert all(sorted(train + test) == list(range(23)) for train, test in folds)
    assert folds[0][1] != list(range(6))


@pytest.mark.parametrize("split", SPLITS)
def test_only_rated_rows_are_held_out(split):
    values = np.where(np.arange(40) % 2, np.nan, 3)
    train, test = split(numbered(40, values=values))
    assert test.n_implicit == 0 < test.n_ratings
    assert train.n_ratings + test.n_ratings == 20
    assert train.n_implicit >= 18


@pytest.mark.parametrize("split", SPLITS)
def test_clicks_split_like_ratings(split):
    clicks = split(numbered(40, values=np.full(40, np.nan)))
    assert list(map(rows_of, clicks)) == list(map(rows_of, split(numbered(40))))


@pytest.mark.parametrize("split", SPLITS)
def test_frames_split_like_ratings(split):
    assert rows_of(split(numbered(40).to_frame())[1]) == rows_of(split(numbered(40))[1])


@pytest.mark.parametrize("split", SPLITS)
def test_both_sides_inherit_the_scale_and_the_synthetic_label(split):
    for side in split(replace(numbered(40), scale=(0, 10), synthetic=True)):
        assert side.scale == (0, 10)
        assert side.synthetic


def test_only_the_global_split_keeps_the_future_out_and_the_other_says_so():
    ratings = numbered(4, users=list("aabb"), times=[1, 2, 8, 9])
    assert list(map(rows_of, cf.time_split(ratings, 0.5))) == [[0, 1], [2, 3]]
    with pytest.warns(cf.Notice, match="1 of the 2 test ratings come before a training rating"):
        assert list(map(rows_of, cf.last_n_split(ratings))) == [[0, 2], [1, 3]]


def test_last_n_split_is_silent_when_nothing_comes_early(recwarn):
    cf.last_n_split(numbered(4, users=list("abab")))
    assert not recwarn


@given(st.lists(st.integers(0, 6), min_size=2).filter(np.ptp), st.floats(0.01, 0.99))
def test_time_split_makes_the_nearest_cut_between_two_times(times, share):
    train, test = cf.time_split(numbered(len(times), times=times), share)
    assert train.seconds().max() < test.seconds().min()
    assert len(train) + len(test) == len(times)
    wanted = len(cf.random_split(numbered(len(times)), share)[1])
    possible = [sum(time >= cut for time in times) for cut in sorted(set(times))[1:]]
    assert abs(len(test) - wanted) == min(abs(size - wanted) for size in possible)


def test_time_split_keeps_later_clicks_out_of_training():
    ratings = numbered(5, values=[np.nan, 1, np.nan, 2, np.nan], times=[np.nan, 1, 2, 3, 4])
    with pytest.warns(cf.Notice, match="Left 1 implicit rows out"):
        assert list(map(rows_of, cf.time_split(ratings, 0.5))) == [[0, 1, 2], [3]]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 5))), st.integers(1, 3))
def test_last_n_split_matches_a_literal_version(rows, n):
    rows = [(9, time) for time in range(4)] + rows
    frame = pd.DataFrame(rows, columns=["user", "time"]).sort_values("time", kind="stable")
    expected = [row for _, own in frame.groupby("user") if len(own) > n for row in own.index[-n:]]
    users, times = zip(*rows, strict=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grouping, "_STRETCH", 5)
        _, test = cf.last_n_split(numbered(len(rows), users=users, times=times), n)
    assert rows_of(test) == sorted(expected)


@pytest.mark.parametrize("split", TIME_SPLITS)
@pytest.mark.parametrize(
    ("values", "times", "message"),
    [
        ([1, 2, 3], [np.nan] * 3, "no times"),
        ([1, 2, 3], [7, 7, 7], "the same"),
        ([1, 2, 3], [1, 2, np.nan], "Row 2 .* has no time"),
        ([1, 2, np.nan], [7, 7, 8], "same time"),
    ],
)
def test_a_time_split_needs_real_times(split, values, times, message):
    with pytest.raises(cf.DataError, match=message):
        split(numbered(3, values=values, times=times))


@pytest.mark.parametrize(
    ("split", "options", "message"),
    [
        (cf.random_split, {"test_size": 0}, "test_size=0"),
        (cf.random_split, {"test_size": np.nan}, "test_size=nan"),
        (cf.random_split, {"random_state": -1}, "random_state=-1"),
        (cf.time_split, {"test_size": 20}, "test_size=20"),
        (cf.k_fold_split, {"n_folds": 1}, "n_folds=1"),
        (cf.k_fold_split, {"n_folds": 7}, "needs at least 7 ratings"),
        (cf.last_n_split, {"n": 0}, "n=0"),
        (cf.last_n_split, {"n": 2}, "No user has more than n=2"),
    ],
)
def test_impossible_requests_are_refused_at_the_call(split, options, message):
    with pytest.raises(cf.CfnumbaError, match=message):
        split(numbered(6), **options)


def weighted_log():
    users = np.repeat(np.arange(12), np.arange(1, 13))
    items = np.arange(len(users))
    return cf.Ratings.from_arrays(users, items, weights=items + 1)


def test_a_share_of_each_user_is_held_out_with_its_weights():
    train, test = (part.to_frame() for part in cf.user_split(weighted_log(), test_size=0.25))
    assert np.bincount(test["user"]).tolist() == [0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3]
    assert sorted([*train["item"], *test["item"]]) == list(range(78))
    assert (test["weight"] == test["item"] + 1).all()
    assert test.equals(cf.user_split(weighted_log(), test_size=0.25)[1].to_frame())
    assert not test.equals(cf.user_split(weighted_log(), 0.25, random_state=1)[1].to_frame())
    with pytest.raises(cf.DataError, match="No user has two"):
        cf.user_split([("a", "x"), ("b", "x")])


@pytest.mark.parametrize("n_known", [None, 3])
def test_newcomers_are_held_out_whole(n_known):
    train, known, test = cf.new_user_split(weighted_log(), test_size=0.4, n_known=n_known)
    assert len(train) + len(known) + len(test) == 78
    assert set(known.user_ids) == set(test.user_ids) == set(range(12)) - set(train.user_ids)
    assert test.n_users == (3 if n_known else 4)
    assert n_known is None or set(np.bincount(known.user_codes)) == {3}
    with pytest.raises(cf.DataError, match="Lower n_known"):
        cf.new_user_split(weighted_log(), n_known=11)
