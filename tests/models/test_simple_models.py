from math import isnan, nan
from statistics import mean

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import cfnumba as cf
from cfnumba.models.core.sharing import SharedWork, sharing
from tests.reference.baseline import baseline
from tests.samples import clicks, rows, small_ratings, stars, triples

with_implicit_rows = small_ratings(values=(nan, 0.0, 1.0, 3.5, 5.0))
regs = st.sampled_from([0, 0.5, 25.0])


def rated(ratings):
    assume(ratings.n_ratings)
    return {(user, item): value for user, item, value in triples(ratings) if not isnan(value)}


@given(with_implicit_rows, regs, regs, st.integers(1, 4))
def test_baseline_matches_the_reference(ratings, reg_user, reg_item, n_epochs):
    users, items = ratings.user_ids, ratings.item_ids
    mu, b_user, b_item = baseline(rated(ratings), users, items, reg_user, reg_item, n_epochs)
    model = cf.Baseline(reg_user=reg_user, reg_item=reg_item, n_epochs=n_epochs).fit(ratings)
    pairs = [(user, item) for user in [*users, "new"] for item in [*items, "new"]]
    expected = [mu + b_user.get(user, 0) + b_item.get(item, 0) for user, item in pairs]
    assert model.predict(pairs, clip=False) == pytest.approx(expected, abs=1e-5)
    assert model.user_biases_ == pytest.approx(list(b_user.values()), abs=1e-5)


def test_baseline_folds_in_a_user_as_it_trains_one():
    ratings = stars()
    model = cf.Baseline().fit(ratings)
    twin = rows(*(("twin", item, value) for user, item, value in triples(ratings) if user == "u1"))
    assert len(set(model.fold_in(twin).predict([("twin", 100), ("u1", 100)]))) == 1


@given(with_implicit_rows)
def test_item_mean_is_the_mean(ratings):
    values = rated(ratings)
    model = cf.ItemMean().fit(ratings)
    for item in [*ratings.item_ids, "new"]:
        own = [value for (_, other), value in values.items() if other == item]
        assert model.predict([(0, item)]) == pytest.approx(mean(own or values.values()), abs=1e-5)


def test_popularity_counts_raters_or_else_users():
    ratings = rows(("a", "x", 1), ("b", "x", 1), ("a", "y", 5), ("b", "y", nan), duplicates="keep")
    pairs = [("a", "x"), ("a", "y"), ("a", "z")]
    assert cf.Popularity().fit(ratings).predict(pairs).tolist() == [2, 1, 0]
    assert cf.Popularity().fit(clicks(ratings), implicit=pairs).predict(pairs).tolist() == [2, 2, 0]


def test_shared_work_is_reused_only_for_the_same_data_and_settings():
    with sharing(work := SharedWork()):
        first = cf.Baseline().fit(stars())
        cf.Baseline(reg_user=1.0).fit(stars())
        cf.Baseline().fit(stars(seed=1))
        assert work.reused == []
        assert cf.Baseline().fit(stars()).user_biases_ is first.user_biases_
    assert [step for step, _ in work.reused] == ["Baseline"]
