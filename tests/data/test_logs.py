"""A log keeps its events until a model is fitted."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import cfnumba as cf
from cfnumba.data.feedback import Feedback

DAY = 86_400
COLUMNS = ["user", "item", "quantity", "time"]
SHOP = pd.DataFrame(
    [
        ("ana", "rye", 1, "2023-02-01"),
        ("ana", "figs", 2, "2023-02-02"),
        ("bo", "rye", 1, "2023-02-03"),
        ("bo", "mint", 1, "2023-02-04"),
        ("ana", "rye", 3, "2023-09-01"),
        ("bo", "mint", -1, "2023-09-02"),
        ("bo", "figs", 1, "2023-09-03"),
    ],
    columns=COLUMNS,
)
VOTES = pd.DataFrame(
    [
        *[("ana", "rye", "like"), ("ana", "figs", "dislike"), ("bo", "rye", "like")],
        *[("bo", "figs", "like"), ("cy", "figs", "like"), ("cy", "mint", "like")],
    ],
    columns=["user", "item", "event"],
)

events = st.tuples(
    st.integers(0, 3), st.integers(0, 3), st.sampled_from([1, 1, 2, -1, -3]), st.integers(1, 6)
)
logs = st.lists(events, min_size=2, max_size=25).map(
    lambda rows: pd.DataFrame(rows, columns=COLUMNS).assign(time=lambda f: 10**9 + DAY * f.time)
)


def read(frame):
    return cf.Ratings.from_arrays(frame.user, frame.item, times=frame.time, weights=frame.quantity)


def weights(log):
    frame = log.to_frame()
    return dict(zip(zip(frame.user, frame.item, strict=True), frame.weight, strict=True))


def assert_same(log, other):
    for with_events in False, True:
        pd.testing.assert_frame_equal(
            log.to_frame(events=with_events).fillna(1).reindex(columns=["user", "item", "time"]),
            other.to_frame(events=with_events).fillna(1).reindex(columns=["user", "item", "time"]),
        )
    assert log.pairs().amounts().tolist() == other.pairs().amounts().tolist()
    assert log.all_events().amounts().tolist() == other.all_events().amounts().tolist()


def history(feedback):
    """Each event with its pair's weight, which is None if that is not liked."""
    rows, totals = feedback.events(), feedback.weights
    totals = [*([1] * len(feedback) if totals is None else totals.tolist()), None]
    return sorted(
        zip(
            feedback.users.labels[rows.users].tolist(),
            feedback.items.labels[rows.items].tolist(),
            rows.times.tolist(),
            rows.amounts().tolist(),
            [totals[entry] for entry in rows.entries],
            strict=True,
        ),
        key=lambda row: row[:4],
    )


@given(logs)
def test_a_pair_weighs_the_sum_of_its_events(frame):
    totals = frame.groupby(["user", "item"]).quantity.sum()
    log = read(frame)
    found = log.to_frame().assign(weight=log.pairs().amounts())
    assert found.set_index(["user", "item"]).weight.to_dict() == totals[totals > 0].to_dict()
    assert len(log.to_frame(events=True)) == len(frame)


@given(logs, st.integers(2, 6))
def test_a_split_by_time_is_the_two_halves_read_apart(frame, day):
    is_later = frame.time >= (at := 10**9 + DAY * day)
    assume(is_later.any() and not is_later.all())
    train, test = cf.time_split(read(frame), at=at)
    assert_same(train, read(frame[~is_later]))
    assert_same(test, read(frame[is_later]))
    train, test = cf.time_split(read(frame), test_size=is_later.mean())
    assert_same(train, read(frame[~is_later]))


@given(logs, st.integers(1, 3))
def test_the_last_n_are_the_last_events(frame, n):
    by_user = frame.sort_values("time", kind="stable").groupby("user")
    is_last = (by_user.cumcount(ascending=False) < n) & (by_user.item.transform("size") > n)
    assume(is_last.any() and frame.time.nunique() > 1)
    train, test = cf.last_n_split(read(frame), n)
    assert_same(train, read(frame[~is_last.sort_index()]))
    assert_same(test, read(frame[is_last.sort_index()]))


@given(logs, logs, logs)
def test_a_fit_and_later_rows_give_the_history_of_one_fit(first, second, third):
    second = second[second.item.isin(first.item)]
    assume(len(read(first)) and len(second) and first.time.nunique() > 1)
    model = (
        cf.Popularity(half_life=30)
        .fit(read(first))
        .fold_in(read(second))
        .add_items(ratings=read(third))
    )
    whole = Feedback.from_ratings(read(pd.concat([first, second, third])), with_times=True)
    assert history(model.feedback_) == history(whole)


@given(logs, st.randoms(use_true_random=False))
def test_some_events_of_feedback_are_the_feedback_of_those_events(frame, random):
    assume(frame.time.nunique() > 1)
    frame = frame.sort_values(["user", "time", "item"], kind="stable")
    kept = np.array([random.random() < 0.7 for _ in frame.index])
    assume(frame.time[kept].nunique() > 1)
    some = Feedback.from_ratings(read(frame), with_times=True).select_events(kept)
    assert history(some) == history(Feedback.from_ratings(read(frame[kept]), with_times=True))


@given(logs)
def test_a_random_split_keeps_a_pair_together_and_dislikes_in_training(frame):
    assume(len(log := read(frame)) >= 2)
    train, test = (part.to_frame(events=True) for part in cf.random_split(log, 0.4))
    assert len(train) + len(test) == len(frame)
    assert train.merge(test, on=["user", "item"]).empty
    totals = test.assign(weight=test.get("weight", 1)).groupby(["user", "item"]).weight.sum()
    assert (totals > 0).all()


@pytest.mark.parametrize("at", ["2023-06-01", pd.Timestamp("2023-06-01").date(), 1_685_577_600])
def test_training_holds_what_was_known_at_the_cut(at):
    train, test = cf.time_split(SHOP, at=at)
    assert weights(train) == {
        ("ana", "rye"): 1,
        ("ana", "figs"): 2,
        ("bo", "rye"): 1,
        ("bo", "mint"): 1,
    }
    assert weights(test) == {("ana", "rye"): 3, ("bo", "figs"): 1}
    result = cf.evaluate_ranking(cf.Popularity().fit(train), test)
    assert (result.n_pairs, result.n_seen) == (1, 1)


@pytest.mark.parametrize(("at", "words"), [("2030-01-01", "runs from"), ("soon", "no clear date")])
def test_a_moment_that_cuts_nothing_is_refused(at, words):
    with pytest.raises(cf.CfnumbaError, match=words):
        cf.time_split(SHOP, at=at)


def test_a_rating_that_was_changed_later_is_trained_on_as_it_was():
    given = [("ana", "Up", 2, 1), ("bo", "Up", 3, 2), ("ana", "Up", 5, 8), ("bo", "Heat", 4, 9)]
    ratings = cf.Ratings.from_arrays(*zip(*given, strict=True))
    train, test = cf.time_split(ratings, at=5)
    assert (sorted(train.values), sorted(test.values)) == ([2, 3], [4, 5])
    assert len(ratings.events.users) == 2  # Ratings that were given once cost nothing more.
    assert cf.make_ratings(500).events is None


def test_a_users_later_views_are_not_trained_on():
    ratings = cf.Ratings.from_arrays("aaaa", "wxyz", [3, None, 4, None], [1, 2, 3, 4])
    train, test = cf.last_n_split(ratings)
    assert (train.item_ids.tolist(), test.item_ids.tolist()) == (["w", "x"], ["y"])


def test_probe_is_what_the_netflix_files_hold(tmp_path, monkeypatch):
    monkeypatch.setattr("cfnumba.files.netflix.loading.user_cache", lambda: tmp_path)
    ratings = cf.make_ratings(2_000)
    cf.write_netflix(ratings, tmp_path / "prize")
    data = cf.load_netflix(tmp_path / "prize")
    for ours, theirs in zip(cf.probe_split(ratings), (data.train, data.probe), strict=True):
        rows = [sorted(each.to_frame().iloc[:, :3].to_numpy().tolist()) for each in (ours, theirs)]
        assert rows[0] == rows[1]


@pytest.mark.parametrize("model", [cf.Popularity(), cf.ItemKNN(), cf.EASE()], ids=repr)
def test_a_dislike_is_seen_and_not_liked(model, tmp_path):
    matrix = csr_array([[1, -1, 0], [1, 1, 0], [0, 1, 1]])
    for log, user, offered in (
        (VOTES, "ana", ["mint"]),
        (cf.Ratings.from_sparse(matrix, weights=True), 0, [2]),
    ):
        model.fit(log).save(tmp_path / "model.cfm")
        assert sorted(model.item_counts_) == [1, 2, 2]
        for each in model, cf.load_model(tmp_path / "model.cfm"):
            assert set(each.recommend(user).item) <= set(offered)
    assert cf.Popularity().fit(VOTES).recommend("ana").item.tolist() == ["mint"]


def test_a_view_does_not_undo_a_dislike():
    model = cf.Popularity().fit(VOTES, implicit=[("ana", "figs"), ("ana", "mint")])
    assert len(model.feedback_) == 6
    assert model.recommend("ana").item.tolist() == ["mint"]


def test_a_dislike_among_the_implicit_rows_is_no_sign_of_taste():
    ratings = [("ana", "rye", 5), ("bo", "mint", 3), ("bo", "kale", 4), ("cy", "figs", 2)]
    views = pd.DataFrame(
        [("ana", "mint", "view"), ("ana", "figs", "dislike"), ("ana", "rye", "dislike")],
        columns=VOTES.columns,
    )
    model = cf.Baseline().fit(ratings, implicit=views)
    assert (len(model.feedback_), model.feedback_.n_ratings) == (5, 4)
    assert sorted(model.recommend("ana").item) == ["kale", "mint"]
    assert model.fold_in([("ana", "kale", 2)]).feedback_.n_ratings == 5


def test_taking_every_row_keeps_what_only_a_dislike_names():
    log = cf.Ratings.from_frame(
        pd.concat([VOTES, pd.DataFrame([("di", "kale", "dislike")], columns=VOTES.columns)])
    )
    assert len(log[:].to_frame(events=True)) == len(VOTES) + 1


def test_refunds_under_an_unusual_name_are_refused_with_advice_that_works():
    log = VOTES.assign(event=["sale", "Refund", *["sale"] * 4]).rename(columns={"event": "type"})
    with pytest.raises(cf.DataError, match="'Refund': -1, 'sale': 1"):
        cf.Ratings.from_frame(log)
    assert len(cf.Ratings.from_frame(log, event_weights={"Refund": -1, "sale": 1})) == 5
    assert len(cf.Ratings.from_frame(log.replace("Refund", "Return of the King"))) == 6


def test_a_refund_alone_can_be_folded_in():
    refund = pd.DataFrame({"user": ["bo"], "item": ["figs"], "event": ["refund"]})
    model = cf.Popularity().fit(VOTES)
    for grown in model.fold_in(refund), model.add_items(ratings=refund):
        assert len(grown.feedback_) == len(model.feedback_) - 1
        assert grown.recommend("bo").item.tolist() == ["mint"]
    assert "figs" not in model.recommend(history=refund.assign(user="new")).item.tolist()
    with pytest.raises(cf.DataError, match="no rows"):
        cf.Popularity().fit(refund)


@pytest.mark.parametrize("as_given", [lambda frame: frame, cf.Ratings.from_frame])
def test_a_model_remembers_what_its_events_weigh(as_given, tmp_path):
    log = cf.Ratings.from_frame(VOTES, event_weights={"like": 4, "dislike": -1, "glance": 0})
    cf.Popularity().fit(log).save(tmp_path / "model.cfm")
    model = cf.load_model(tmp_path / "model.cfm")
    later = pd.DataFrame(
        {"user": "di", "item": ["rye", "mint"], "event": ["like", "glance"], "quantity": 2}
    )
    for grown in model.fold_in(as_given(later)), model.add_items(ratings=as_given(later)):
        assert grown.feedback_.weights[grown.feedback_.span(3)].tolist() == [8]
    with pytest.raises(cf.DataError, match="'share', which has no weight"):
        model.fold_in(as_given(later.assign(event="share")))
    assert len(model.fold_in([("di", "rye")]).feedback_) == 6


def test_fractions_of_a_second_keep_their_order():
    times = 1_700_000_000_000 + np.array([800, 300, 100, -4000])
    ratings = cf.Ratings.from_arrays("aaaa", "zzyx", [5, 1, 3, 4], times)
    assert ratings.values.tolist() == [5, 3, 4]
    assert cf.last_n_split(ratings)[1].values.tolist() == [5]
    assert cf.Ratings.from_frame(ratings.to_frame()).seconds()[0] == 1_700_000_000.8


@pytest.mark.parametrize(
    "blanked", [lambda x: x * (x >= 4), lambda x: x * (x > 1), lambda x: 1 * (x > 3)]
)
def test_entries_that_were_set_to_zero_are_refused(blanked):
    matrix = cf.make_ratings(600).to_sparse()
    matrix.data = blanked(matrix.data)
    with pytest.raises(cf.DataError, match=r"eliminate_zeros\(\)"):
        cf.Popularity().fit(matrix)
    assert cf.Ratings.from_sparse(matrix, scale=(0, 5)).n_ratings == 600
    matrix.eliminate_zeros()
    assert len(cf.Popularity().fit(matrix).feedback_) == matrix.nnz


@pytest.mark.parametrize(("first", "dtype"), [(2**60, "f8"), (2**25, "f4"), (2**60, object)])
def test_ids_that_floats_have_rounded_are_refused(first, dtype):
    users = np.array([first + 1.0, first + 2.0, np.nan]).astype(dtype)
    with pytest.raises(cf.DataError, match="dtype=str"):
        cf.Ratings.from_frame(pd.DataFrame({"user": users, "item": ["x", "y", "z"]}))
