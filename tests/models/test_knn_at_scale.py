"""Accuracy with no arguments on real ratings, and memory on wide data."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

import cfnumba as cf
from tests.samples import clicks, rows, triples


@contextmanager
def allocating_under(n_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < n_bytes
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def ml_1m(real_data):
    return cf.random_split(cf.read_ratings(real_data / "ml-1m/ratings.dat"), test_size=0.1)


@pytest.fixture(scope="module")
def ml_100k(real_data):
    return [
        [cf.read_ratings(real_data / f"ml-100k/u{fold}.{part}") for part in ("base", "test")]
        for fold in range(1, 6)
    ]


@pytest.mark.parametrize(
    ("kind", "on_1m", "on_100k"),
    [(cf.ItemKNN, 0.8465, 0.916), (cf.JointKNN, 0.853, 0.917), (cf.SlopeOne, 0.905, 0.947)],
)
def test_accuracy_on_movielens(ml_1m, ml_100k, kind, on_1m, on_100k):
    def rmse(train, test):
        return cf.evaluate(kind().fit(train), test).rmse

    assert rmse(*ml_1m) <= on_1m
    assert np.mean([rmse(*fold) for fold in ml_100k]) <= on_100k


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


def test_user_knn_on_200_000_users():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(200_000), 2)
    items = np.tile([0, 500], 200_000) + rng.integers(500, size=400_000)
    ratings = cf.Ratings.from_arrays(users, items, rng.integers(1, 6, 400_000))
    with allocating_under(300e6):
        model = cf.UserKNN().fit(ratings)
        assert np.isfinite(model.predict(ratings[::40])).all()
        assert len(model.recommend(range(100), n=5)) == 500


def test_a_huge_diagonal_has_no_neighbors_and_its_far_corner_does_not_overflow():
    codes = np.arange(70_000)
    diagonal = cf.Ratings.from_arrays(codes, codes, 1 + codes % 5)
    corner = rows(*triples(diagonal), (69_998, 69_999, 2))
    with allocating_under(300e6):
        assert cf.similarity_matrix(diagonal, k=5).nnz == 0
        assert len(cf.ItemKNN().fit(diagonal).recommend([0, 69_999], n=5)) == 10
        linked = cf.similarity_matrix(corner, k=5).nonzero()
        assert np.array_equal(linked, [[69_998, 69_999], [69_999, 69_998]])
        assert cf.SlopeOne().fit(corner).predict([(69_999, 69_998)], clip=False) == 5 + (4 - 2)
