"""Memory and pair keys, with many users or items."""

import tracemalloc
from contextlib import contextmanager

import numpy as np

import cfnumba as cf
from cfnumba.models.neighbors import search
from tests.samples import rows, stars, triples


@contextmanager
def allocating_under(n_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < n_bytes
    finally:
        tracemalloc.stop()


def test_user_knn_on_200_000_users():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(200_000), 2)
    items = np.tile([0, 500], 200_000) + rng.integers(500, size=400_000)
    ratings = cf.Ratings.from_arrays(users, items, rng.integers(1, 6, 400_000))
    with allocating_under(300e6):
        model = cf.UserKNN().fit(ratings)
        assert np.isfinite(model.predict(ratings[::40])).all()
        assert len(model.recommend(range(100), n=5)) == 500


def test_sums_over_every_user_never_hold_all_the_pairs(monkeypatch):
    monkeypatch.setattr(search, "PLACES_PER_CALL", 50_000)
    users = np.arange(4000) // 2
    log = cf.Ratings.from_arrays(users, np.arange(4000) % 2 * (1 + users % 3))
    model = cf.UserKNN(k=None).fit(log)
    model.recommend(0)
    with allocating_under(log.n_users**2):
        assert len(model.recommend()) == 2 * log.n_users and model.predict(log).all()


def test_a_narrow_numpy_integer_does_not_overflow():
    ratings = stars()
    assert cf.similarity_matrix(ratings, k=np.int8(5)).nnz == 5 * ratings.n_items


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
