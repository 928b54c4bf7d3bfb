"""`BayesianSVDpp` and `Blend` with features, and with items that come after the fit."""

import numpy as np
import pandas as pd
import pytest

import cfnumba as cf
from tests.reference import gibbs as reference

N_USERS, N_ITEMS, FIRST_NEW_USER, FIRST_NEW_ITEM = 140, 120, 120, 100


def world():
    """The young like comedies and the old like horror, and everyone likes long films."""
    rng = np.random.default_rng(0)
    young, comedy = np.arange(N_USERS) % 2 == 0, np.arange(N_ITEMS) % 2 == 0
    length = rng.normal(size=N_ITEMS)
    tastes = np.where(young, 1, -1) + rng.normal(0, 0.3, N_USERS)
    traits = np.where(comedy, 1, -1) + rng.normal(0, 0.3, N_ITEMS)
    users, items = np.nonzero(rng.random((N_USERS, N_ITEMS)) < 0.3)
    values = tastes[users] * traits[items] + 0.5 * length[items] + rng.normal(0, 0.5, len(users))
    films = {"genre": np.where(comedy, "Comedy", "Horror"), "length": length}
    return (
        pd.DataFrame({"user": users, "item": items, "rating": values}),
        pd.DataFrame({"item": range(N_ITEMS), **films}),
        pd.DataFrame({"user": range(N_USERS), "group": np.where(young, "young", "old")}),
    )


RATINGS, FILMS, PEOPLE = world()
OLD_USER, OLD_ITEM = RATINGS.user < FIRST_NEW_USER, RATINGS.item < FIRST_NEW_ITEM
TRAIN = RATINGS[OLD_USER & OLD_ITEM]
NEW_ITEMS, NEW_USERS = RATINGS[OLD_USER & ~OLD_ITEM], RATINGS[~OLD_USER & OLD_ITEM]


def bayesian(**parameters):
    return cf.BayesianSVDpp(**{"n_epochs": 60, "n_jobs": 1} | parameters)


def fit(model, train=TRAIN, films=FILMS):
    return model.fit(train, item_features=films, user_features=PEOPLE)


def rmse(model, test):
    return np.sqrt(np.mean((model.predict(test) - test.rating) ** 2))


@pytest.fixture(scope="module")
def model():
    return fit(bayesian())


@pytest.mark.parametrize("test", [NEW_ITEMS, NEW_USERS, RATINGS[~OLD_USER & ~OLD_ITEM]])
def test_features_alone_give_personal_predictions_and_honest_intervals(model, test):
    assert rmse(model, test) < 0.6 * test.rating.std()
    scores, stds = model.predict(test, return_std=True)
    assert 0.84 < np.mean(np.abs(test.rating - scores) < 1.645 * stds) < 0.96


def test_features_alone_give_neighbors(model):
    assert (model.similar_items(110, n=10).iloc[:, 2] % 2 == 0).all()
    assert (model.similar_users(131, n=10).iloc[:, 2] % 2 == 1).all()


@pytest.mark.parametrize(("user", "item"), [(0, 110), (0, 10), (130, 110), (130, 10), (-5, 110)])
def test_reasons_name_the_features_and_add_up(model, user, item):
    terms = model.explain(user, item).groupby("term").contribution.sum()
    assert terms.sum() == pytest.approx(model.predict([(user, item)], clip=False)[0], abs=1e-5)
    assert ("feature group: young" in terms) == (user >= 0) and "feature length" in terms
    assert user < 0 or terms["feature genre: Comedy"] > 0.5


def test_a_catalogue_of_unrated_items_changes_nothing_for_the_rated():
    genres = FILMS[["item", "genre"]]
    short, long = (fit(bayesian(n_epochs=5), films=each) for each in (genres[:100], genres))
    np.testing.assert_allclose(short.predict(TRAIN), long.predict(TRAIN), atol=1e-5)


def test_features_that_are_noise_cost_next_to_nothing():
    train, test = TRAIN[TRAIN.index % 4 > 0], TRAIN[TRAIN.index % 4 == 0]
    noise = FILMS.assign(item=np.random.default_rng(0).permutation(N_ITEMS))
    plain, misled = bayesian().fit(train), bayesian().fit(train, item_features=noise)
    assert rmse(misled, test) < 1.01 * rmse(plain, test)
    assert rmse(misled, NEW_ITEMS) < 1.01 * rmse(plain, NEW_ITEMS)


def test_features_give_the_same_bits_on_any_number_of_threads(model):
    other = fit(bayesian(n_jobs=2))
    assert np.array_equal(other.predict(RATINGS), model.predict(RATINGS))


def test_a_fold_in_uses_the_users_features(model):
    folded = model.fold_in([(130, 0, 0.0), (131, 0, 0.0)])
    young, old = folded.predict([(130, 2), (131, 2)]) - folded.predict([(130, 3), (131, 3)])
    assert young > old + 0.5


def test_an_item_added_by_features_is_as_if_it_had_been_in_the_catalogue():
    genres = FILMS[["item", "genre"]]
    whole, early = (fit(bayesian(n_epochs=10), films=each) for each in (genres, genres[:100]))
    added = early.add_items(genres[100:])
    expected = whole.predict(NEW_ITEMS, return_std=True)
    np.testing.assert_allclose(added.predict(NEW_ITEMS, return_std=True), expected, atol=1e-3)


@pytest.mark.parametrize("described", [True, False])
def test_items_added_with_ratings_are_predicted_as_if_trained(described):
    first, test = NEW_ITEMS[NEW_ITEMS.index % 2 == 0], NEW_ITEMS[NEW_ITEMS.index % 2 == 1]
    early = fit(bayesian(), films=FILMS[:100] if described else None)
    added = early.add_items(FILMS[100:] if described else None, first)
    assert rmse(added, test) < rmse(fit(bayesian(), pd.concat([TRAIN, first])), test) + 0.03
    assert np.array_equal(added.predict(TRAIN), early.predict(TRAIN))


@pytest.mark.parametrize("given", [{0: 2.0}, {0: 2.0, 1: -1.0}])
def test_an_added_item_gets_its_conditional_mean(given):
    model = fit(bayesian(n_samples=1), films=None)
    added = model.add_items(ratings=[(user, 500, rating) for user, rating in given.items()])
    if len(given) > 1:
        mean = model.rater_vectors_[np.isin(model.user_ids_, [0, 1]), 0].sum(axis=0) / 2**0.5
        variances = 1 / model.item_precisions_
    else:
        mean, counts = model.item_regression_[0, 0], model.item_counts_
        misses = np.column_stack([model.item_biases_, model.item_factors_[:, 0]]) - mean
        variances = np.average(misses**2 + model.item_variances_, 0, (counts == 1) + 0.01 * counts)
    ratings = np.array([given.get(user, np.nan) for user in model.user_ids_])
    doubt = model.user_variances_ @ [1, *variances[1:]]
    equations = reference.row_equations(
        (ratings - model.global_mean_) / model.rating_unit_,
        1 / (doubt + np.exp(model.user_noise_) * model.noise_variance_),
        np.column_stack([model.user_biases_, model.user_factors_[:, 0]]),
    )
    zeros = np.zeros(len(variances))
    expected = reference.draw_vector(zeros, equations, mean, 1 / variances, zeros, 0)
    found = [added.item_biases_[-1], *added.item_factors_[-1, 0]]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_blend_leaves_what_only_features_tell_to_the_members_that_use_them(model):
    blend = fit(cf.Blend(members=[cf.Baseline(), bayesian()], reg=1e9, n_jobs=1))
    for test in NEW_ITEMS, NEW_USERS:
        np.testing.assert_allclose(blend.predict(test), model.predict(test))
    assert not np.allclose(blend.predict(TRAIN), model.predict(TRAIN), atol=0.1)
    shelves = [each.recommend([0, 130], candidates=range(100, 120)) for each in (blend, model)]
    np.testing.assert_allclose(shelves[0].score, shelves[1].score, atol=1e-5)
    terms = blend.explain(0, 110).groupby("term").contribution.sum()
    assert terms["feature genre: Comedy"] > 0.5
    assert terms.sum() == pytest.approx(model.predict([(0, 110)], clip=False)[0], abs=1e-5)


def test_a_blend_of_members_that_use_no_features_refuses_them():
    with pytest.raises(cf.ParameterError, match="can't use features"):
        fit(cf.Blend(members=[cf.Baseline(), cf.ItemMean()]))
