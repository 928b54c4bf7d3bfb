"""Accuracy with no arguments, on real ratings."""

import numpy as np
import pytest

import cfnumba as cf
from tests.samples import clicks

RMSE_AT_MOST = {
    cf.SlopeOne: (0.905, 0.947),
    cf.ItemKNN: (0.8465, 0.916),
    cf.JointKNN: (0.853, 0.917),
    cf.SVD: (0.845, 0.912),
    cf.AsymmetricSVD: (0.840, 0.906),
    cf.SVDpp: (0.840, 0.905),
    cf.GlobalNeighborhood: (0.845, 0.915),
    cf.Integrated: (0.837, 0.904),
}
KOREN = [cf.SVD, cf.AsymmetricSVD, cf.SVDpp, cf.GlobalNeighborhood, cf.Integrated]


@pytest.fixture(scope="module")
def ml_1m(real_data):
    return cf.random_split(cf.read_ratings(real_data / "ml-1m/ratings.dat"), test_size=0.1)


@pytest.fixture(scope="module")
def ml_100k(real_data):
    return [
        [cf.read_ratings(real_data / f"ml-100k/u{fold}.{part}") for part in ("base", "test")]
        for fold in range(1, 6)
    ]


def rmse(kind, *splits):
    return np.mean([cf.evaluate(kind().fit(train), test).rmse for train, test in splits])


@pytest.mark.parametrize("kind", RMSE_AT_MOST)
def test_movielens(ml_1m, ml_100k, kind):
    on_1m, on_100k = RMSE_AT_MOST[kind]
    assert rmse(kind, ml_1m) <= on_1m
    assert rmse(kind, *ml_100k) <= on_100k


@pytest.mark.parametrize("file", ["filmtrust/ratings.txt", "movietweetings/ratings.dat"])
def test_no_learned_model_loses_to_the_baseline_on_sparse_ratings(real_data, file):
    split = cf.random_split(cf.read_ratings(real_data / file))
    assert max(rmse(kind, split) for kind in KOREN) < rmse(cf.Baseline, split)


def test_early_stopping_outlasts_the_flat_start(real_data):
    train, validation = cf.random_split(cf.read_ratings(real_data / "ml-latest-small/ratings.csv"))
    stopped = cf.SVD().fit(train, validation=validation)
    assert stopped.score(validation) >= cf.SVD().fit(train).score(validation)


def test_time_helps(ml_100k):
    assert rmse(cf.TimeSVDpp, *ml_100k) <= rmse(cf.SVDpp, *ml_100k) - 0.005


def test_time_does_no_harm_in_a_forecast(real_data):
    split = cf.time_split(cf.read_ratings(real_data / "ml-100k/u.data"))
    assert rmse(cf.TimeSVDpp, split) <= rmse(cf.SVDpp, split) + 0.005


def test_bayesian_accuracy_and_intervals_on_a_fold(ml_100k):
    train, test = ml_100k[0]
    means, stds = cf.BayesianSVDpp().fit(train).predict(test, return_std=True)
    assert np.sqrt(np.mean((means - test.values) ** 2)) < 0.882
    assert 0.87 < np.mean(np.abs(means - test.values) <= 1.645 * stds) < 0.93


@pytest.mark.parametrize("kind", [cf.AsymmetricSVD, cf.SVDpp])
def test_folding_users_in_is_almost_as_good_as_training_with_them(ml_1m, kind):
    train, test = ml_1m
    chosen = np.random.default_rng(0).choice(train.user_ids, 500, replace=False)
    theirs, tested = (part.to_frame().user.isin(chosen).to_numpy() for part in ml_1m)
    folded = kind().fit(train[~theirs]).fold_in(train[theirs])
    assert cf.evaluate(folded, test[tested]).rmse < rmse(kind, (train, test[tested])) + 0.01


def test_item_knn_beats_popularity_on_clicks(ml_1m):
    train, test = map(clicks, ml_1m)
    ours, popular = (
        cf.evaluate_ranking(m.fit(train), test) for m in (cf.ItemKNN(), cf.Popularity())
    )
    assert ours.ndcg >= 1.3 * popular.ndcg


def test_the_nearest_films_to_star_wars_are_its_sequels(ml_100k):
    star_wars, sequels = 50, {172, 181}
    model = cf.ItemKNN().fit(ml_100k[0][0])
    assert set(model.similar_items(star_wars, n=2).neighbor) == sequels
