"""A list is a function of a history."""

import tracemalloc
from collections import deque

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import coo_array

import cfnumba as cf
from cfnumba.models.core.growth import _layout
from tests.models.contract import TRAIN, every_model, fitted
from tests.samples import stars

ITEMS = TRAIN.item_ids[[7, 2, 11]].tolist()
USER, OTHER = TRAIN.user_ids[:2].tolist()


def assert_same_lists(first, second):
    columns = [name for name in ("score", "rating") if name in first]
    np.testing.assert_allclose(first[columns], second[columns], rtol=1e-4, atol=1e-4)
    assert first.fallback.tolist() == second.fallback.tolist()


@every_model
def test_a_history_gives_the_list_of_a_fold_in(name):
    model, rated = fitted(name), dict(zip(ITEMS, (5, 1, 4), strict=True))
    assert not _layout(model).reads_other_users
    for user, asked in ("new", None), ("new", "new"), (USER, USER):
        grown = model.fold_in([(user, *row) for row in rated.items()])
        lists = model.recommend(asked, history=rated)
        assert_same_lists(lists, grown.recommend(user))
        assert set(lists.item).isdisjoint(ITEMS) and set(lists.user) == {asked}
        grown = model.fold_in([(user, item) for item in ITEMS])
        assert_same_lists(model.recommend(asked, history=ITEMS), grown.recommend(user))


@pytest.mark.parametrize("history", [[], {}, ["no such item"], {"no such item": 5}])
def test_an_empty_or_unknown_history_changes_nothing(history):
    model = fitted("svd")
    visitor = model.recommend(history=history)
    assert visitor.fallback.all()
    assert visitor.item.tolist() == model.recommend("nobody").item.tolist()
    assert model.recommend(USER, history=history).equals(model.recommend(USER))


@pytest.mark.parametrize(
    "history",
    [
        tuple(ITEMS),
        np.array(ITEMS),
        pd.Series(ITEMS),
        pd.Series(ITEMS, index=[40, 9, 3], name="movieId"),
        pd.Index(ITEMS),
        pa.array(ITEMS),
        deque(ITEMS),
        dict.fromkeys(ITEMS).keys(),
        {"new": ITEMS},
        {"item": ITEMS},
        pa.table({"item": ITEMS}),
        list(map(str, ITEMS)),
        [*ITEMS, "no such item"],
        pd.DataFrame({"item": ITEMS}),
        [{"item": item} for item in ITEMS],
        [("new", item) for item in ITEMS],
        cf.Ratings.from_arrays(["new"] * 3, ITEMS),
    ],
    ids=lambda history: type(history).__name__,
)
def test_every_form_of_a_history_is_the_same(history):
    model = fitted("svdpp")
    expected = model.recommend(history=iter(ITEMS))
    assert model.recommend(history=history).item.tolist() == expected.item.tolist()
    assert not expected.fallback.any()


RATED = dict(zip(ITEMS, (5.0, 1.0, 4.0), strict=True))


@pytest.mark.parametrize(
    "history",
    [
        pd.Series(RATED, name="rating"),
        pd.Series(RATED | {TRAIN.item_ids[0]: np.nan}, name=12).rename_axis("item"),
        pd.Series(RATED).rename(str),
        {"new": RATED},
        coo_array(([*RATED.values()], ([0] * 3, ITEMS))).tocsr(),
        pd.DataFrame({"item": ITEMS, "rating": RATED.values(), "shop": "north"}),
    ],
    ids=lambda history: type(history).__name__,
)
def test_every_form_of_one_persons_ratings_is_the_same(history):
    model = fitted("svdpp")
    assert_same_lists(model.recommend(history=history), model.recommend(history=RATED))


def test_an_export_is_the_history_of_whoever_is_asked_about():
    model, frame = fitted("svd"), pd.DataFrame({"item": ITEMS, "rating": RATED.values()})
    export = cf.Ratings.from_frame(frame, user="none")
    assert model.recommend(USER, history=export).equals(model.recommend(USER, history=RATED))


def test_a_number_in_a_weighted_log_is_a_quantity():
    frame = TRAIN.to_frame().rename(columns={"rating": "quantity"})[["user", "item", "quantity"]]
    model = cf.ImplicitALS(n_factors=4).fit(frame)
    counts = dict(zip(ITEMS, (30, 1, -1), strict=True))
    named = pd.DataFrame({"item": ITEMS, "quantity": counts.values()})
    expected = model.recommend(history=named)
    assert_same_lists(model.recommend(history=counts), expected)
    assert_same_lists(model.recommend(history=[("new", *row) for row in counts.items()]), expected)
    assert not np.allclose(model.recommend(history=ITEMS).score, expected.score)


def test_a_history_that_counts_for_nothing_changes_nothing():
    model = cf.Popularity().fit(TRAIN.to_frame()[["user", "item"]])
    cancelled = pd.DataFrame({"user": USER, "item": ITEMS, "status": "cancelled"})
    assert model.recommend(USER, history=cancelled).equals(model.recommend(USER))
    assert model.recommend(history=cancelled.drop(columns="user")).fallback.all()


class Conformist(cf.Model):
    """It makes no promise, and reads everyone's rows."""

    def _fit(self, feedback, monitor): ...

    def _score_pairs(self, pairs):
        return np.append(self.feedback_.to_sparse().sum(axis=0), 0)[pairs.items] + (
            pairs.users >= 0
        )


@pytest.mark.parametrize("model", [cf.SVD(n_epochs=3), Conformist()], ids=repr)
def test_rows_serve_several_users_at_once(model):
    model.fit(TRAIN)
    rows = [("new", ITEMS[0], 5), (USER, ITEMS[1], 1), ("new", ITEMS[2], 2)]
    asked = [OTHER, "new", "nobody", USER, "new"]
    grown = model.fold_in(rows)
    assert_same_lists(model.recommend(asked, history=rows), grown.recommend(asked))
    assert_same_lists(model.recommend(history=rows), grown.recommend(["new", USER]))


def test_a_false_promise_is_found():
    class Liar(Conformist):
        reads_other_users = False

    with pytest.raises(AssertionError, match="reads_other_users"):
        cf.check_model(Liar())


@pytest.mark.parametrize(
    ("users", "history", "words"),
    [
        ([USER, OTHER], ITEMS, "one person's"),
        (None, {ITEMS[0]: 11}, "outside the model's scale"),
        (USER, [(ITEMS[0], 5)], "{item: rating}"),
        (None, pd.Series(RATED), "could be the items"),
        (None, pd.DataFrame({"who": [1, 1, 2], "item": ITEMS}), "no user"),
    ],
)
def test_a_history_that_cannot_be_meant_is_refused(users, history, words):
    with pytest.raises(cf.DataError, match=words):
        fitted("svd").recommend(users, history=history)


def test_a_visitor_copies_nobody_elses_rows():
    model = cf.SVDpp(n_epochs=1).fit(stars(n_users=4000, n_ratings=60_000))
    model.recommend(history=ITEMS)
    tracemalloc.start()
    model.recommend(history=ITEMS, as_frame=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < model.feedback_.values.nbytes / 2


def test_arrays_hold_what_the_frame_does():
    model = fitted("svd")
    for ask, who, column in (model.recommend, USER, "item"), (model.similar_items, 107, "neighbor"):
        ids, scores = ask(who, as_frame=False)
        assert (ids.tolist(), scores.tolist()) == (
            ask(who)[column].tolist(),
            ask(who).score.tolist(),
        )
        assert ask([who, who], 3, as_frame=False)[0].tolist() == [ids[:3].tolist()] * 2
    assert model.recommend("nobody", as_frame=False)[1].tolist() == (
        model.recommend("nobody").score.tolist()
    )


def test_filters_may_go_by_user():
    model, options = fitted("svd"), {"include_seen": True, "n": 3}
    best = model.recommend(USER, **options).item.tolist()
    lists = model.recommend([USER, OTHER], exclude={USER: best[:1]}, **options)
    assert lists.item[:2].tolist() == best[1:]
    assert lists.item[3:].tolist() == model.recommend(OTHER, **options).item.tolist()
    shelves = {USER: ITEMS[:1], OTHER: ITEMS[1:]}
    items, scores = model.recommend([USER, OTHER], candidates=shelves, as_frame=False, **options)
    assert items[0].tolist() == [ITEMS[0], None, None] and set(items[1]) == {*ITEMS[1:], None}
    assert np.isfinite(scores).sum() == 3
    assert model.similar_items(107, candidates=ITEMS[1:2]).neighbor.tolist() == ITEMS[1:2]
    assert model.recommend([USER, OTHER], exclude=pd.Series({USER: best[:1]}), **options).equals(
        lists
    )
    with pytest.raises(cf.DataError, match="not rows"):
        model.recommend(USER, exclude=[(USER, best[0])])
    with pytest.raises(cf.DataError, match="is a dict"):
        model.recommend(USER, exclude=dict.fromkeys(ITEMS, 0))
