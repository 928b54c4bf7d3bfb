import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cfnumba as cf
from cfnumba import memory
from cfnumba.data import synthetic


@pytest.fixture(scope="module")
def default():
    return cf.make_ratings()


@pytest.fixture(scope="module")
def residuals(default):
    """The default data as a frame, with what item and user means leave of each rating."""
    frame = default.to_frame()
    left = frame.rating - frame.groupby("item").rating.transform("mean")
    return frame.assign(left=left - left.groupby(frame.user).transform("mean"))


def assert_sound(ratings, n_ratings):
    frame = ratings.to_frame()
    assert len(frame.drop_duplicates(["user", "item"])) == ratings.n_ratings == n_ratings
    assert (frame.user.nunique(), frame.item.nunique()) == (ratings.n_users, ratings.n_items)
    assert set(frame.rating) <= {1, 2, 3, 4, 5}
    assert frame.time.between("1999-11-11", "2005-12-31").all()
    assert frame.equals(frame.sort_values(["user", "time"], kind="stable"))
    assert ratings.synthetic


@given(st.integers(1, 150), st.integers(1, 400), st.floats(0, 1), st.integers(0, 9))
def test_any_possible_shape_is_met_exactly(n_users, n_items, fullness, seed):
    fewest = max(n_users, n_items)
    n_ratings = fewest + round(fullness**4 * (n_users * n_items - fewest))
    ratings = cf.make_ratings(n_ratings, n_users=n_users, n_items=n_items, random_state=seed)
    assert (ratings.n_users, ratings.n_items) == (n_users, n_items)
    assert_sound(ratings, n_ratings)


@given(st.integers(3, 3000), st.sampled_from([{}, {"n_users": 3}, {"n_items": 1}]))
def test_counts_that_are_left_out_fit_the_rest(n_ratings, given_counts):
    assert_sound(cf.make_ratings(n_ratings, **given_counts), n_ratings)


def test_the_full_size_has_netflixs_counts():
    assert synthetic._resolve_shape(100_480_507, None, None) == (100_480_507, 480_189, 17_770)


def test_the_seed_decides_everything():
    first, again, other = (cf.make_ratings(500, random_state=s).to_frame() for s in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_stars_and_dates_have_netflixs_shares(residuals):
    stars = residuals.rating.value_counts(normalize=True).sort_index()
    assert stars.tolist() == pytest.approx([0.046, 0.101, 0.287, 0.336, 0.231], abs=0.002)
    assert (residuals.time.dt.year == 2005).mean() == pytest.approx(0.53, abs=0.04)


def test_degrees_are_skewed(default):
    assert np.log(np.bincount(default.user_codes)).std() == pytest.approx(1.25, abs=0.1)
    by_item = np.bincount(default.item_codes)
    assert by_item.max() > 10 * np.median(by_item)


def test_users_and_items_have_biases(residuals):
    assert 0.6 < residuals.left.var() / residuals.rating.var() < 0.8


def test_ratings_of_one_day_share_a_mood(residuals):
    previous = residuals.groupby(["user", "time"]).left.shift()
    assert residuals.left.corr(previous) > 0.03


def test_items_picked_by_the_same_people_are_rated_alike(residuals):
    grid = residuals.pivot(index="user", columns="item", values="left")
    grid = grid[grid.count().nlargest(60).index]
    pairs = np.triu_indices(60, 1)
    picked_together, rated_alike = (t.corr().to_numpy()[pairs] for t in (grid.notna(), grid))
    assert np.corrcoef(picked_together, rated_alike)[0, 1] > 0.3


def test_sequels_are_rated_together_and_alike(residuals):
    grid = residuals.pivot(index="user", columns="item", values="left")
    first_of_series = range(1, 300, 3)

    def likeness(table, gap):
        pairs = pd.concat(table[[k, k + gap]].set_axis([0, 1], axis=1) for k in first_of_series)
        return pairs[0].corr(pairs[1])

    assert likeness(grid, 1) > 0.2 > 0.05 > likeness(grid, 3)
    assert likeness(grid.notna(), 1) > likeness(grid.notna(), 3) + 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_ratings": 0}, "n_ratings=0"),
        ({"n_users": 2.5}, "n_users=2.5"),
        ({"n_ratings": 21, "n_users": 4, "n_items": 5}, "from 5 to 20 ratings, not 21"),
        ({"n_ratings": 3, "n_users": 4}, "not 3"),
    ],
)
def test_impossible_shapes_are_refused(options, message):
    with pytest.raises(cf.ParameterError, match=message):
        cf.make_ratings(**options)


def test_a_size_beyond_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**9)
    with pytest.raises(cf.LimitError, match="100,000,000 ratings"):
        cf.make_ratings(100_000_000)
