"""Tiles give the bits that walks give, which the other tests hold to the formulas."""

import tracemalloc

import numpy as np
import pytest

import cfnumba as cf
from cfnumba.data.feedback import Feedback
from cfnumba.models.neighbors import search, tiles
from cfnumba.models.neighbors.similarities import gram_matrix
from tests.models.neighborhood import MEASURES, by_walks_and_by_tiles


def uneven_ratings(n_users=90, n_items=301):
    """Several bands, a ragged last tile, and ratings that are 0, missing or inexact in binary."""
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((n_users, n_items)) < rng.random(n_items) ** 3)
    values = rng.choice([0, -1.3, 0.7, 2.1, 4.9, np.nan], len(users))
    return cf.Ratings.from_arrays(users, items, values)


RATINGS = uneven_ratings()


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(tiles, "_BLOCK", 40)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(
    "options",
    [{"k": 7}, {"by": "user", "k": 1, "min_support": 3}, {"shrinkage": 2.5, "n_jobs": 1}],
    ids=str,
)
def test_similarities(measure, options):
    walked, tiled = by_walks_and_by_tiles(
        lambda: cf.similarity_matrix(RATINGS, similarity=measure, **options)
    )
    assert walked.nnz > 0 and (walked != tiled).nnz == 0 and tiled.has_canonical_format


@pytest.mark.parametrize(
    "model",
    [
        cf.ItemKNN(),
        cf.ItemKNN(similarity="pearson", k=3, m=20, min_similarity=0.1),
        cf.ItemKNN(aggregate="sum"),
        cf.UserKNN(k=5),
        cf.JointKNN(k=4),
        cf.SlopeOne(min_support=2),
    ],
    ids=str,
)
def test_models(model):
    def answers():
        scores = model.fit(RATINGS[500:]).predict(RATINGS[:500], clip=False)
        return scores.tolist(), model.recommend([0, 1]).to_dict()

    walked, tiled = by_walks_and_by_tiles(answers)
    assert walked == tiled


def test_the_gram_matrix():
    rows = (feedback := Feedback.from_ratings(RATINGS)).by_user()
    dense = feedback.to_sparse().toarray().astype(np.float64)
    found = gram_matrix(rows, feedback.n_items)
    np.testing.assert_allclose(found, dense.T @ dense, atol=1e-3)
    assert found.flags.c_contiguous and np.array_equal(found, found.T)


def test_tiles_serve_many_pairs_of_dense_data_and_walks_serve_the_rest(monkeypatch):
    made = []
    monkeypatch.setattr(search, "Tiles", lambda *given: made.append(1) or tiles.Tiles(*given))
    model = cf.ItemKNN().fit(RATINGS)
    model.predict(RATINGS[:1])
    cf.similarity_matrix(cf.Ratings.from_arrays(np.arange(2000) // 2, np.arange(2000)))
    assert not made
    model.predict(RATINGS)
    model.predict(RATINGS)
    model.recommend()
    assert len(made) == 1
    monkeypatch.setattr(search, "_TILE_BYTES", 0)
    monkeypatch.setattr(search, "_TILE_BYTES_PER_ENTRY", 1)
    model.fit(RATINGS).predict(RATINGS)
    assert len(made) == 1


def test_the_memory_of_short_lists_does_not_follow_the_pairs():
    ratings = uneven_ratings(n_users=8, n_items=8000)

    def peak():
        tracemalloc.start()
        cf.similarity_matrix(ratings, k=5, n_jobs=1)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert max(by_walks_and_by_tiles(peak)) < ratings.n_items**2
