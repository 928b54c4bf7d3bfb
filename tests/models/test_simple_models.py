from dataclasses import replace
from math import isnan, nan
from statistics import mean

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

import cfnumba as cf
from cfnumba.models.baselines.random_rating import RandomRating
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


def test_the_residuals_of_some_entries_are_those_of_all():
    model = cf.Baseline().fit(stars(), implicit=[("idle", 100)])
    entries = np.random.default_rng(0).permutation(len(model.feedback_))
    predictions = model._predict_codes(model.feedback_.pairs(), clip=False)
    np.testing.assert_allclose(model.residuals(), model.feedback_.values - predictions, atol=1e-5)
    np.testing.assert_allclose(model.residuals(entries), model.residuals()[entries], atol=1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_weights_scaled_to_a_mean_of_one_enter_the_least_squares(unit):
    frame = stars(n_users=8, n_items=6, n_ratings=30).to_frame()
    weights = np.random.default_rng(0).uniform(0.1, 5, len(frame))
    options = {"sample_weight": unit * weights, "implicit": [("u1", 999)]}
    w, mu = weights / weights.mean(), np.average(frame.rating, weights=weights)
    users, items = (np.equal.outer(ids, np.unique(ids)) for ids in frame[["user", "item"]].values.T)
    X, penalties = np.hstack([users, items]), [2.0] * len(users.T) + [0.5] * len(items.T)
    biases = np.linalg.solve(w * X.T @ X + np.diag(penalties), w * X.T @ (frame.rating - mu))
    model = cf.Baseline(reg_user=2.0, reg_item=0.5, n_epochs=100).fit(frame, **options)
    np.testing.assert_allclose(model.predict(frame, clip=False), mu + X @ biases, atol=1e-5)

    means = (w * items.T @ frame.rating) / (w @ items)
    scores = cf.ItemMean().fit(frame, **options).predict(frame)
    np.testing.assert_allclose(scores, items @ means, atol=1e-5)


def test_a_newcomers_weights_are_scaled_as_those_of_the_training_rows():
    frame, weights = stars().to_frame(), np.random.default_rng(0).uniform(1, 50, 1000)
    model, own = cf.Baseline().fit(frame, sample_weight=weights), frame.user == "u1"
    twin = cf.Ratings.from_frame(frame[own].assign(user="twin"))
    grown = model.fold_in(replace(twin, weights=weights[own].astype(np.float32)))
    assert len(set(grown.predict([("twin", 100), ("u1", 100)]))) == 1


def test_random_ratings_are_independent_normal_draws():
    ratings = stars(n_users=200, n_items=150, n_ratings=5000)
    pairs = [(user, item) for user in ratings.user_ids for item in ratings.item_ids]
    first, second = (
        RandomRating(random_state=seed).fit(ratings).predict(pairs, clip=False) for seed in (0, 1)
    )
    normal = stats.norm(ratings.values.mean(), ratings.values.std())
    assert stats.kstest(first, normal.cdf).statistic < 0.01
    for other in second, np.roll(first, 1), np.roll(first, ratings.n_items):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.02
