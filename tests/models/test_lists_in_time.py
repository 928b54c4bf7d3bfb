"""`Transitions` and what is trending."""

import numpy as np
import pandas as pd
import pytest

import cfnumba as cf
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
