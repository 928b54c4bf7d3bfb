"""`Transitions`, what is trending, habits, and how `Recommender` uses them."""

import numpy as np
import pandas as pd
import pytest

import cfnumba as cf
from cfnumba.cli.reasons import reasons
from cfnumba.models.lists import holdout
from cfnumba.models.lists.counts import Habits
from cfnumba.models.lists.preferences import Grading
from tests.reference import lists as reference

DAY = 86_400
SETTINGS = {"backward": 0.3, "source_damping": 0.4, "target_damping": 0.2, "recency": 1.5}


def sequences(n_times):
    """Twenty users' seven rows, with repeats and quantities. Few times make many ties."""
    rng = np.random.default_rng(0)
    times = [rng.permutation(np.arange(max(n_times, 7)) % n_times)[:7] for _ in range(20)]
    columns = {"user": np.arange(140) // 7, "item": rng.integers(0, 12, 140)}
    return pd.DataFrame(
        columns | {"time": 10**9 + DAY * np.ravel(times), "weight": rng.lognormal(0, 0.5, 140)}
    )


def all_scores(model):
    return model._score_users(np.arange(model.feedback_.n_users, dtype=np.int32))


@pytest.mark.filterwarnings("ignore::cfnumba.Notice")
@pytest.mark.parametrize(("n_times", "window", "k"), [(50, 1, 100), (50, 0.6, 4), (3, 2, 100)])
def test_transitions_follow_the_formula_and_ties_have_no_order(n_times, window, k):
    log = sequences(n_times)
    model = cf.Transitions(window=window, k=k, **SETTINGS).fit(log)
    log["x"] = np.log2(1 + log.weight / log.groupby(["user", "item"]).weight.sum().median())
    baskets = [
        [list(zip(each["item"], each.x, strict=True)) for _, each in rows.groupby("time")]
        for _, rows in log.groupby("user")
    ]
    H, W = reference.transitions(baskets, 12, window=window, k=k, **SETTINGS)
    np.testing.assert_allclose(all_scores(model), H @ W, atol=1e-5)
    shares = model.explain(3, 5).set_index("item").contribution.reindex(range(12), fill_value=0)
    np.testing.assert_allclose(shares, H[3] * W[:, 5], atol=1e-5)


def test_a_visitor_gets_what_follows_their_last_item():
    cells = [(user, item, 10**9 + item) for user in range(5) for item in range(20)]
    model = cf.Transitions().fit(pd.DataFrame(cells, columns=["user", "item", "time"]))
    assert model.recommend(history=[3, 12], n=1)["item"].item() == 13
    assert model.recommend(history=[12, 3], n=1)["item"].item() == 4


@pytest.mark.filterwarnings("ignore::cfnumba.Notice")
def test_a_returned_item_and_a_huge_import_make_no_links():
    log = sequences(50).assign(weight=1.0)
    returned = pd.DataFrame({"user": 0, "item": 12, "time": log.time[:2], "weight": [1, -1]})
    imported = pd.DataFrame({"user": 20, "item": range(13, 80_000), "time": 10**9, "weight": 1})
    plain, model = (
        cf.Transitions().fit(pd.concat([log, *more])) for more in ([], [returned, imported])
    )
    assert len(model.values_) == len(plain.values_)
    assert model.recommend(0, n=3)["item"].equals(plain.recommend(0, n=3)["item"])


def test_a_half_life_ranks_what_is_trending_for_everyone():
    days = [20, 20, 20, 10, 0]
    log = cf.Ratings.from_arrays(range(5), list("aaabc"), None, 10**9 - DAY * np.array(days))
    model = cf.Popularity(half_life=10).fit(log)
    assert model.predict([(0, item) for item in "abc"]).tolist() == [0.75, 0.5, 1]
    assert model.recommend("nobody")["item"].tolist() == ["c", "a", "b"]
    later = pd.DataFrame({"user": [0], "item": "d", "time": 10**9 + 10 * DAY})
    assert model.add_items(ratings=later).predict([(0, "c"), (0, "d")]).tolist() == [0.5, 1]
    with pytest.raises(cf.DataError, match="half_life"):
        cf.Popularity(half_life=10).fit([("ann", "tea")])


def test_recency_weighs_a_history_by_its_order_and_ties_alike():
    log = sequences(3).drop(columns="weight").drop_duplicates(["user", "item"])
    model, own = cf.EASE(recency=1.0).fit(log), log[log.user == 3]
    weights = (
        (1 / own.time.rank(ascending=False, method="first")).groupby(own.time).transform("mean")
    )
    expected = weights.to_numpy() @ model.weights_[own["item"]]
    assert own.time.duplicated().any()
    np.testing.assert_allclose(all_scores(model)[3], expected, atol=1e-6)
    with pytest.raises(cf.DataError, match="needs the time"):
        cf.EASE(recency=1.0).fit(log[["user", "item"]])


def walks():
    """Each user goes round 60 items, one step a day, from a place and a day of their own."""
    rng, steps = np.random.default_rng(0), np.arange(8)
    items, days = (rng.integers(0, size, (200, 1)) + steps for size in (60, 30))
    columns = {"item": items.ravel() % 60, "time": 10**9 + DAY * days.ravel()}
    return pd.DataFrame({"user": np.arange(200).repeat(8)} | columns)


def shop():
    """Each visit has one of the user's two staples, and a single item of any kind."""
    rng, cells = np.random.default_rng(0), []
    for user in range(150):
        staples = rng.integers(0, 300, 2)
        for day in rng.permutation(100)[:10]:
            time = 10**9 + DAY * day
            cells += [(user, rng.choice(staples), time), (user, rng.integers(300), time)]
    return pd.DataFrame(cells, columns=["user", "item", "time"])


@pytest.mark.filterwarnings("ignore::cfnumba.Notice")
@pytest.mark.parametrize(
    ("cut", "expected"),
    [
        (lambda log: log, "time"),
        (lambda log: log[["user", "item"]], "random"),
        (lambda log: log.assign(time=log.groupby("user").cumcount()), "last-n"),
        (lambda log: log.assign(time=(log.time - 10**9) // DAY), "time"),
        (lambda log: cf.random_split(log)[0], "random"),
        (lambda log: cf.last_n_split(log)[0], "last-n"),
        (lambda log: cf.time_split(log)[0], "time"),
    ],
)
def test_recommender_validates_as_its_data_was_cut(cut, expected):
    model = cf.Recommender().fit(cut(walks()))
    assert model.split_ == expected and f'split="{expected}"' in model.summary()
    assert ("Transitions" in model.summary()) == (expected != "random")


def test_a_random_split_makes_nothing_of_times():
    timed, plain = (
        cf.Recommender().fit(cf.random_split(log)[0])
        for log in (walks(), walks()[["user", "item"]])
    )
    np.testing.assert_array_equal(all_scores(timed), all_scores(plain))
    with pytest.raises(cf.DataError, match="needs the time"):
        cf.Recommender(split="time").fit(walks()[["user", "item"]])


def test_recommender_lists_what_follows_and_says_so():
    model = cf.Recommender(split="last-n").fit(walks())
    assert model.recommend(history=[30, 31, 32], n=1)["item"].item() == 33
    last, best = walks()["item"][7], model.recommend(0, n=1)
    assert reasons(model, best, str)[0].startswith(f"after {last}")


@pytest.mark.parametrize("split", ["time", "last-n"])
def test_the_order_of_the_file_changes_nothing(split):
    first, second = (
        cf.Recommender(split=split).fit(log)
        for log in (shop(), shop().sample(frac=1, random_state=0))
    )
    np.testing.assert_array_equal(all_scores(first), all_scores(second))


def test_validation_by_time_holds_out_every_later_event():
    feedback = cf.Transitions().fit(log := shop()).feedback_
    new, again = holdout.hold_out(feedback, "time", Grading.of(feedback), 0)
    is_held = log.time > new.rest.times.max()
    assert 0.1 <= is_held.mean() < 0.12 and len(new.rest.events().users) == (~is_held).sum()
    earlier, later = (
        set(zip(log.user[rows], log["item"][rows], strict=True)) for rows in (~is_held, is_held)
    )
    for split, expected in (new, later - earlier), (again, later):
        items = feedback.items.labels[split.wanted.items]
        assert set(zip(split.users[split.wanted.users], items, strict=True)) == expected


def test_everyone_gets_what_is_trending():
    """Each day has its own hit, and item 0 is the best seller of all time."""
    rng = np.random.default_rng(0)
    users, days = rng.integers(0, 300, 3000), rng.integers(0, 100, 3000)
    items = np.where(
        (days < 70) & (users % 3 == 0), 0, 1 + days // 25 * 20 + rng.integers(0, 20, 3000)
    )
    log = pd.DataFrame({"user": users, "item": items, "time": 10**9 + DAY * days})
    model = cf.Recommender().fit(log)
    lists = model.recommend(["nobody", 1], n=5)
    assert model.item_counts_.argmax() == 0 and (lists["item"] > 60).all()
    assert reasons(model, lists, str)[0] == "trending"
    terms = model.explain("nobody", lists["item"][0])
    assert terms.term.item() == "trending" and terms.contribution.item() == lists.score[0] > 0
    assert cf.Recommender(half_life=None).fit(log).recommend("nobody")["item"][0] == 0


@pytest.mark.parametrize("columns", [["user", "item", "time"], ["user", "item"]])
def test_habits_lead_a_list_that_may_repeat(columns, tmp_path):
    cf.Recommender().fit((log := shop())[columns]).save(tmp_path / "model")
    model = cf.load_model(tmp_path / "model")
    best, counts = model.recommend(n=1, include_seen=True), log.groupby(["user", "item"]).size()
    assert (counts.reindex(zip(best.user, best["item"], strict=True)) > 2).mean() > 0.95
    terms = model.explain(0, best["item"][0]).set_index("term").contribution
    assert terms.sum() == pytest.approx(best.score[0], rel=1e-4) and terms["habit"] > 0
    assert "you buy this often" in reasons(model, best[:1], str)[0]
    assert model.recommend(history=[7, 5, 5, 5, 9], n=1, include_seen=True)["item"].item() == 5


@pytest.mark.filterwarnings("ignore::cfnumba.Notice")
def test_habits_count_occasions_or_quantities_and_no_return():
    cells = [("a", 0, 1), ("a", 0, 2), ("a", 1, 1), ("b", 1, 1), ("c", 0, 1), ("c", 1, -1)]
    log = pd.DataFrame(cells, columns=["item", "time", "weight"]).assign(user=0)
    log = pd.concat([log, log[3:4].assign(item="d")])
    log["time"] = 10**9 + DAY * log.time
    feedback = cf.Transitions().fit(log).feedback_
    for options, expected in [
        ({}, [1, 1 / 2, 0, 1 / 2]),
        ({"half_life": 1}, [1, 2 / 3, 0, 2 / 3]),
        ({"quantities": True}, [1, 1 / 3, 0, 1 / 3]),
    ]:
        assert all_scores(Habits(**options)._fitted_on(feedback, 1))[0] == pytest.approx(expected)


def test_what_one_user_alone_has_leads_no_newcomers_list():
    rng = np.random.default_rng(0)
    cells = [(user, item) for user in range(100) for item in rng.permutation(40)[:10].tolist()]
    cells += [(100, item) for item in (50, 60, 61, 62)]
    model = cf.Recommender().fit([*cells, (0, 50)])
    assert model.recommend(history=[50], n=5)["item"].max() < 60
    long_history = all_scores(model)[0]
    model.blend_.support_[:] = 1
    np.testing.assert_array_equal(all_scores(model)[0], long_history)
    assert {60, 61, 62} <= set(model.recommend(history=[50], n=5)["item"])


def test_similar_items_share_a_taste_also_when_lists_go_by_recent_rows():
    """Each user likes odd or even items. The items below 20 were had long ago, by other users."""
    rng, cells = np.random.default_rng(0), []
    for user in range(400):
        first, day = (0, 0) if user < 200 else (20, 1000)
        for item in first + user % 2 + 2 * rng.permutation(10)[:5]:
            cells.append((user, item, 10**9 + DAY * (day + rng.integers(100))))
    log = pd.DataFrame(cells, columns=["user", "item", "time"])
    recent, plain = (cf.Recommender(half_life=each).fit(log) for each in (10, None))
    found = recent.similar_items(n=5)
    assert (found["item"] % 2 == found.neighbor % 2).all()
    assert (found["item"] // 20 == found.neighbor // 20).all()
    np.testing.assert_array_equal(*(m.blend_.tastes_.item_factors_ for m in (recent, plain)))


@pytest.mark.parametrize(("day_of_return", "share"), [(85, 0.2), (95, 0.1)])
def test_a_small_log_is_cut_where_more_users_return(day_of_return, share):
    """User 0 has a row each day. User 1 has two, ten days apart."""
    cells = [(0, day, day) for day in range(100)]
    cells += [(1, 0, day_of_return - 10), (1, 1, day_of_return)]
    log = pd.DataFrame(cells, columns=["user", "item", "time"])
    feedback = cf.Transitions().fit(log.assign(time=10**9 + DAY * log.time)).feedback_
    split, _ = holdout.hold_out(feedback, "time", Grading.of(feedback), 0)
    assert 1 - len(split.rest) / len(log) == pytest.approx(share, abs=0.02)
    assert len(split.users) == 2
