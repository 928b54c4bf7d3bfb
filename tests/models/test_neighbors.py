import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cfnumba as cf
from cfnumba import memory
from cfnumba.arrays import UNKNOWN
from cfnumba.models.core.sharing import SharedWork, sharing
from cfnumba.models.neighbors import search, walk
from cfnumba.models.neighbors.similarities import item_similarities, nearest_items
from tests.models.neighborhood import MEASURES, expected_matrix, similarity_function
from tests.reference.neighborhood import nearest
from tests.samples import clicks, rows, small_ratings, stars

STARS = stars()


@pytest.mark.parametrize("by", ["item", "user"])
@pytest.mark.parametrize("measure", MEASURES)
@settings(max_examples=15)
@given(
    ratings=small_ratings((0.0, -1.5, 2.0, 3.5, 5.0, np.nan)).filter(lambda r: r.n_ratings),
    shrinkage=st.sampled_from([0, 2.5]),
    min_support=st.integers(1, 2),
)
def test_each_measure_matches_its_formula(by, measure, ratings, shrinkage, min_support):
    found = cf.similarity_matrix(
        ratings, by=by, similarity=measure, shrinkage=shrinkage, min_support=min_support
    )
    expected = expected_matrix(ratings, by, measure, shrinkage, min_support)
    np.testing.assert_allclose(found.toarray(), expected, atol=1e-6)
    assert found.nnz == np.count_nonzero(expected) and found.has_canonical_format


@pytest.mark.parametrize(
    ("measure", "expected"), [("cosine", 0.978), ("adjusted_cosine", -1), ("pearson", 1)]
)
def test_the_worked_example(measure, expected):
    ratings = rows(("a", "x", 1), ("a", "y", 2), ("b", "x", 4), ("b", "y", 5))
    found = cf.similarity_matrix(ratings, by="user", similarity=measure)
    assert found[0, 1] == pytest.approx(expected, abs=5e-4)


def test_perfect_correlations_tie_in_spite_of_rounding():
    users, items = np.divmod(np.arange(100), 50)
    ratings = cf.Ratings.from_arrays(users, items, np.random.default_rng(0).uniform(1, 5, 100))
    assert set(cf.similarity_matrix(ratings, similarity="pearson").data) == {-1, 1}


@pytest.mark.parametrize("measure", ["jaccard", "pearson", "msd"])
@pytest.mark.parametrize("k", [1, 7, 150, 10**9])
def test_top_k_keeps_the_highest_and_ties_go_to_the_lower_index(measure, k):
    ratings = stars(n_users=30, n_items=300, n_ratings=1500)
    full = cf.similarity_matrix(ratings, similarity=measure).toarray()
    best = np.argsort(np.where(full == 0, np.inf, -full), kind="stable")[:, :k]
    expected = np.zeros_like(full)
    np.put_along_axis(expected, best, np.take_along_axis(full, best, 1), 1)
    assert np.array_equal(
        cf.similarity_matrix(ratings, similarity=measure, k=k).toarray(), expected
    )


def test_neither_threads_nor_the_size_of_a_call_change_a_bit(monkeypatch):
    def results(n_jobs):
        matrix = cf.similarity_matrix(STARS, similarity="pearson", k=5, n_jobs=n_jobs)
        models = [kind(n_jobs=n_jobs).fit(STARS) for kind in (cf.ItemKNN, cf.UserKNN, cf.JointKNN)]
        return [matrix.toarray().tolist(), [model.predict(STARS).tolist() for model in models]]

    whole = results(1)
    monkeypatch.setattr(search, "STEPS_PER_CALL", 2000)
    monkeypatch.setattr(walk, "STEPS_PER_WORKER", 1)
    assert results(2) == whole


def test_zero_is_a_rating_also_after_a_sparse_matrix():
    ratings = rows(("a", "x", 0), ("b", "x", 2), ("b", "y", 3))
    for data in ratings, cf.Ratings.from_sparse(ratings.to_sparse()):
        assert cf.similarity_matrix(data, by="user", similarity="cosine").nnz == 0
        assert cf.similarity_matrix(data, similarity="cosine")[0, 1] == 1
        assert cf.similarity_matrix(data, by="user", similarity="msd")[0, 1] == pytest.approx(1 / 5)


@pytest.mark.parametrize("measure", MEASURES)
def test_an_item_that_shares_no_rater_has_no_neighbors(measure):
    ratings = rows(("a", 0, 1), ("a", 1, 2), ("b", 0, 4), ("b", 1, 5), ("c", 2, 3))
    matrix = cf.similarity_matrix(ratings, similarity=measure, k=2)
    assert matrix[[2]].nnz == matrix[:, [2]].nnz == 0
    assert cf.ItemKNN(similarity=measure).fit(ratings).similar_items(2).empty


def test_clicks_count_as_ones_and_measures_of_value_refuse_them():
    found = cf.similarity_matrix(clicks(STARS)).toarray()
    np.testing.assert_allclose(found, expected_matrix(clicks(STARS), "item", "cosine"), atol=1e-6)
    with pytest.raises(cf.DataError, match=r"'pearson' needs rating values.*jaccard"):
        cf.similarity_matrix(clicks(STARS), similarity="pearson")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"similarity": "pearsn"}, r"pearsn.*'pearson'"),
        ({"by": "film"}, r"film.*'user'"),
        ({"k": 0}, "k=0"),
        ({"shrinkage": -1}, "shrinkage=-1"),
        ({"min_support": 1.5}, "min_support"),
    ],
)
def test_a_bad_option_is_refused_before_the_data_is_read(option, message):
    with pytest.raises(cf.ParameterError, match=message):
        cf.similarity_matrix(None, **option)


def test_no_rows_is_an_error():
    with pytest.raises(cf.DataError, match="no rows"):
        cf.similarity_matrix(STARS[:0])


def test_a_matrix_that_cannot_fit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**9)
    one_user = cf.Ratings.from_arrays(np.zeros(100_000, int), np.arange(100_000))
    with pytest.raises(cf.LimitError, match=r"9,999,900,000 similarities.*GB.*smaller k"):
        cf.similarity_matrix(one_user)


def test_nearest_items_are_the_positive_ones_best_first():
    baseline = cf.Baseline().fit(STARS)
    top = nearest_items(baseline.feedback_, baseline, 25, 10)
    dense = item_similarities(baseline.feedback_, baseline, np.arange(40, dtype=np.int32), 10)
    ids, similar = (
        STARS.item_ids.tolist(),
        similarity_function(STARS, "item", "pearson_baseline", 10),
    )
    for code, item in enumerate(ids):
        expected = nearest(item, ids, similar, 25)
        codes = [ids.index(other) for other in expected]
        assert top.codes[code].tolist() == codes + [UNKNOWN] * (25 - len(codes))
        scores = [similar(item, other) for other in expected]
        np.testing.assert_allclose(top.scores[code, : len(codes)], scores, atol=1e-6)
        np.testing.assert_allclose(dense[code, codes], scores, atol=1e-6)
    assert (top.codes == UNKNOWN).any() and np.isneginf(dense[dense <= 0]).all()


def test_a_study_searches_once_for_each_setting():
    baseline = cf.Baseline().fit(STARS)
    with sharing(SharedWork()):
        first, again, other = (nearest_items(baseline.feedback_, baseline, 5, s) for s in (9, 9, 1))
    assert again is first and other is not first
