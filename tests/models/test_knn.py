import pickle
from statistics import fmean, pstdev

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cfnumba as cf
from cfnumba import memory
from cfnumba.jit.sparse import Rows
from cfnumba.models.neighbors import nearest_items
from tests.models.neighborhood import (
    MEASURES,
    as_dict,
    as_function,
    baseline_of,
    checked_similarity,
    every_pair,
    mirrored,
    untied_ratings,
)
from tests.reference import neighborhood as reference
from tests.samples import clicks, rows, small_ratings, stars, triples

STARS = stars()
KINDS = {"item": cf.ItemKNN, "user": cf.UserKNN}
ALL_KINDS = [cf.ItemKNN, cf.UserKNN, cf.JointKNN, cf.SlopeOne]


def assert_scores(model, ratings, formula, atol=1e-5):
    """`predict`, `recommend` and `explain` all follow the formula."""
    pairs = every_pair(ratings)
    expected = {pair: formula(*pair) for pair in pairs}
    np.testing.assert_allclose(model.predict(pairs, clip=False), [*expected.values()], atol=atol)
    offered = model.recommend(n=ratings.n_items, min_ratings=0)
    listed = [expected[pair] for pair in zip(offered.user, offered["item"], strict=True)]
    np.testing.assert_allclose(offered.score, listed, atol=atol)
    assert len(offered) == len(pairs) - len(ratings)
    total = model.explain(*pairs[-1]).contribution.sum()
    assert total == pytest.approx(expected[pairs[-1]], abs=atol)


def center_function(center, ratings, by):
    data = as_dict(ratings) if by == "item" else reference.flipped(as_dict(ratings))

    def mean(user, item):
        own = reference.ratings_of_item(data, item if by == "item" else user)
        return fmean((own or reference.rated(data)).values())

    if isinstance(center, cf.Model):
        return as_function(center.fit(ratings), ratings)
    return {"none": None, "mean": mean, "baseline": baseline_of(ratings)}[center]


@pytest.mark.parametrize("by", KINDS)
@pytest.mark.parametrize("center", ["none", "mean", "baseline", cf.SlopeOne()], ids=str)
@settings(max_examples=25)
@given(
    ratings=untied_ratings(),
    measure=st.sampled_from(MEASURES),
    k=st.sampled_from([1, 2, None]),
    floor=st.sampled_from([0, 0.13]),
    damping=st.sampled_from([0, 0.4]),
    min_support=st.integers(1, 2),
)
def test_the_weighted_mean(by, center, ratings, measure, k, floor, damping, min_support):
    model = KINDS[by](k=k, similarity=measure, shrinkage=3, center=center, damping=damping)
    model.set_params(min_similarity=floor, min_support=min_support).fit(ratings)
    data, similar = as_dict(ratings), checked_similarity(ratings, by, measure, 3, min_support)
    centers = center_function(center, ratings, by), baseline_of(ratings)

    def formula(user, item):
        if by == "item":
            return reference.item_knn(data, user, item, similar, k, *centers, floor, damping)
        flipped = reference.flipped(data), item, user
        return reference.item_knn(*flipped, similar, k, *map(mirrored, centers), floor, damping)

    assert_scores(model, ratings, formula)


@pytest.mark.parametrize("by", KINDS)
@given(
    # Far apart or equal, since a tiny deviation would magnify float32's rounding.
    ratings=small_ratings((-1.3, 0.7, 2.1, 3.0, np.nan)).filter(lambda r: r.n_ratings),
    k=st.sampled_from([1, 2, None]),
    damping=st.sampled_from([0, 0.4]),
)
def test_z_scores(by, ratings, k, damping):
    model = KINDS[by](k=k, similarity="msd", center="zscore", damping=damping).fit(ratings)
    data = as_dict(ratings) if by == "item" else reference.flipped(as_dict(ratings))
    similar, every = checked_similarity(ratings, by, "msd"), reference.rated(data).values()

    def mean_and_deviation(item):
        own = reference.ratings_of_item(data, item).values() or every
        return fmean(own), pstdev(own) or pstdev(every) or 1

    def formula(user, item):
        z = {}
        for (v, j), rating in reference.rated(data).items():
            mean, deviation = mean_and_deviation(j)
            z[v, j] = (rating - mean) / deviation
        mean, deviation = mean_and_deviation(item)
        average = reference.item_knn(z, user, item, similar, k, lambda *_: 0, damping=damping)
        return mean + deviation * average

    assert_scores(model, ratings, formula if by == "item" else mirrored(formula))


@pytest.mark.parametrize("kind", [cf.ItemKNN, cf.UserKNN, cf.JointKNN])
def test_one_baseline_serves_as_the_center_and_in_the_similarity(kind):
    korens = cf.Baseline(reg_user=10, reg_item=25)
    given, centered, mixed = (
        kind(similarity="pearson_baseline", **options).fit(STARS).predict(STARS)
        for options in (
            {"baseline": korens},
            {"center": korens},
            {"center": korens, "baseline": cf.Baseline()},
        )
    )
    assert np.array_equal(given, centered) and not np.allclose(given, mixed)


def test_the_baseline_reaches_slope_one_and_similarity_matrix():
    korens, pair = cf.Baseline(reg_user=10, reg_item=25), [("nobody", 100)]
    assert cf.SlopeOne(baseline=korens).fit(STARS).predict(pair) == korens.fit(STARS).predict(pair)
    frame = STARS.to_frame()
    residuals = cf.Ratings.from_arrays(
        frame.user, frame["item"], frame.rating - korens.predict(STARS, clip=False)
    )
    found = cf.similarity_matrix(STARS, similarity="pearson_baseline", baseline=korens)
    values, rated = residuals.to_sparse().toarray(), STARS.to_sparse().toarray() != 0
    squares = (values**2).T @ rated
    expected = values.T @ values / np.sqrt(squares * squares.T + 1e-30)
    np.testing.assert_allclose(found.toarray(), expected - np.diag(expected.diagonal()), atol=1e-4)


@pytest.mark.parametrize("by", KINDS)
@given(
    ratings=untied_ratings(),
    valued=st.booleans(),
    measure=st.sampled_from(["cosine", "jaccard"]),
    k=st.sampled_from([1, 2, None]),
    min_rating=st.sampled_from([None, 3]),
)
def test_summed_similarity(by, ratings, valued, measure, k, min_rating):
    ratings = ratings if valued else clicks(ratings)
    model = KINDS[by](k=k, similarity=measure, min_rating=min_rating)
    model.set_params(aggregate="sum" if valued else "auto").fit(ratings)
    data, similar = as_dict(ratings), checked_similarity(ratings, by, measure)
    formula = reference.item_sum if by == "item" else reference.user_sum
    assert not model.predicts_ratings
    assert_scores(model, ratings, lambda *pair: formula(data, *pair, similar, k, min_rating))


@given(
    ratings=untied_ratings(),
    weighted=st.booleans(),
    min_support=st.integers(1, 2),
    damping=st.sampled_from([0, 1.5]),
)
def test_slope_one(ratings, weighted, min_support, damping):
    model = cf.SlopeOne(weighted=weighted, min_support=min_support, damping=damping).fit(ratings)
    data, options = as_dict(ratings), (baseline_of(ratings), weighted, min_support, damping)
    assert_scores(model, ratings, lambda *pair: reference.slope_one(data, *pair, *options))


def joint_formula(ratings, k, beta, center="baseline"):
    data, center = as_dict(ratings), center_function(center, ratings, "item")
    similar = checked_similarity(ratings, "item", "centered_cosine", 2)
    entry = reference.shrunk_products(data, center, beta)
    return lambda *pair: reference.joint_knn(data, *pair, similar, k, center, entry)


@given(
    ratings=untied_ratings(),
    k=st.sampled_from([1, 3, 50]),
    beta=st.sampled_from([5, 100]),
    center=st.sampled_from(["baseline", "mean"]),
)
def test_joint_weights(ratings, k, beta, center):
    model = cf.JointKNN(k=k, beta=beta, center=center).fit(ratings)
    assert_scores(model, ratings, joint_formula(ratings, k, beta, center), atol=1e-4)


def test_joint_weights_stay_bounded_when_the_matrix_is_indefinite():
    ratings = stars(n_users=12, n_items=14, n_ratings=90)
    entry = reference.shrunk_products(as_dict(ratings), baseline_of(ratings), 0)
    matrix = [[entry(j, k) for j in ratings.item_ids] for k in ratings.item_ids]
    assert np.linalg.eigvalsh(matrix)[0] < -0.1
    assert_scores(cf.JointKNN(beta=0).fit(ratings), ratings, joint_formula(ratings, 50, 0), 1e-3)


def test_joint_weights_give_an_unrated_item_the_usual_variance():
    ratings = rows(*triples(STARS), ("u1", 999, np.nan))
    entry = reference.shrunk_products(as_dict(ratings), baseline_of(ratings), 0)
    products = cf.JointKNN().fit(ratings)._products
    assert products[-1, -1] == pytest.approx(fmean(entry(j, j) for j in STARS.item_ids))


def test_naming_a_similarity_gives_the_textbook_formula():
    named = cf.ItemKNN(similarity="pearson_baseline").fit(STARS).predict(STARS)
    spelt_out = cf.ItemKNN(similarity="pearson_baseline", shrinkage=100, damping=0).fit(STARS)
    assert np.array_equal(named, spelt_out.predict(STARS))


def test_slope_one_keeps_half_stars():
    model = cf.SlopeOne().fit(rows(("a", "x", 4.5), ("a", "y", 4), ("b", "y", 3)))
    assert model.predict([("b", "x")]).tolist() == [3.5]


@pytest.mark.parametrize("kind", [cf.ItemKNN, cf.UserKNN, cf.SlopeOne])
def test_m_changes_the_lists_but_no_prediction(kind):
    whole, cut = kind(m=None).fit(STARS), kind(m=2).fit(STARS)
    assert not whole.recommend().equals(cut.recommend())
    assert np.array_equal(whole.predict(STARS), cut.predict(STARS))


def test_auto_m_keeps_to_its_budget(monkeypatch):
    monkeypatch.setattr(nearest_items, "_AUTO_LEAST", 3)
    monkeypatch.setattr(nearest_items, "_AUTO_PLACES", 40 * 4)
    assert cf.ItemKNN().fit(STARS).recommend().equals(cf.ItemKNN(m=4).fit(STARS).recommend())


@pytest.mark.parametrize(
    "model", [cf.ItemKNN(k=3, m=40, center="zscore"), cf.SlopeOne(weighted=False)], ids=str
)
def test_the_dense_table_and_the_lists_give_the_same_scores(model, monkeypatch):
    ratings = stars(n_users=60, n_items=150, n_ratings=700)
    users = np.arange(ratings.n_users, dtype=np.int32)
    dense = model.fit(ratings)._score_users(users)
    assert not isinstance(model._nearest._layout, Rows)
    monkeypatch.setattr(nearest_items, "_AUTO_PLACES", 150**2 // 2)
    together = model.fit(ratings)._score_users(users)
    alone = np.vstack([model._score_users(users[[user]]) for user in users])
    assert "_places" in vars(model._nearest) and np.array_equal(alone, together)
    np.testing.assert_allclose(dense, together, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS.values())
@pytest.mark.parametrize("unit", [1, 60])
def test_a_click_counts_by_the_logarithm_of_its_weight_in_any_unit(kind, unit):
    users, items = list("aabbcc"), list("xyxzyz")
    log = cf.Ratings.from_arrays(users, items, weights=unit * np.array([1, 1, 1, 3, 1, 1023]))
    graded = cf.Ratings.from_arrays(users, items, [1, 1, 1, 2, 1, 10])
    scores = [kind(aggregate="sum").fit(data).predict(every_pair(log)) for data in (log, graded)]
    np.testing.assert_allclose(*scores, rtol=1e-6)


def test_z_scores_of_items_stay_as_they_are_in_a_fold_in():
    newcomer = rows(("new", 100, 5), ("new", 101, 1))
    grown = cf.ItemKNN(center="zscore").fit(STARS).fold_in(newcomer)
    assert np.array_equal(
        grown.predict(STARS), cf.ItemKNN(center="zscore").fit(STARS).predict(STARS)
    )


def test_items_with_no_score_are_offered_by_popularity():
    users, items = "abbcdde", ["own", "rare", "hit", "hit", "hit", "mild", "mild"]
    model = cf.ItemKNN().fit(cf.Ratings.from_arrays(list(users), items))
    assert model.recommend("a")["item"].tolist() == ["hit", "mild", "rare"]


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_fold_in_changes_nothing_for_other_users(kind):
    model = kind().fit(STARS)
    others = [pair for pair in every_pair(STARS) if pair[0] != "u1"]
    before = model.predict(others)
    grown = model.fold_in(rows(("new", 100, 5), ("new", 101, 1), ("u1", 102, 1), ("u1", 103, 5)))
    assert np.array_equal(grown.predict(others), before)
    assert np.array_equal(pickle.loads(pickle.dumps(grown)).predict(others), before)
    assert not np.array_equal(*(m.predict([("u1", 104)]) for m in (model, grown)))


@pytest.mark.parametrize("measure", MEASURES[:2] + MEASURES[3:])
@pytest.mark.parametrize("kind", KINDS.values())
def test_a_folded_in_twin_gets_the_same_scores(kind, measure):
    own = {item: rating for user, item, rating in triples(STARS) if user == "u3"}
    model = kind(similarity=measure).fit(STARS)
    grown = model.fold_in(rows(*(("twin", item, rating) for item, rating in own.items())))
    unseen = [item for item in STARS.item_ids if item not in own]
    twin, original = (grown.predict([(user, i) for i in unseen]) for user in ("twin", "u3"))
    np.testing.assert_allclose(twin, original, atol=1e-5)


def test_explain_names_the_neighbors():
    ratings = rows(("a", "x", 5), ("a", "y", 4), ("b", "y", 3))
    assert "y" in cf.ItemKNN(similarity="cosine").fit(ratings).explain("b", "x")["item"].tolist()
    assert "user a" in cf.UserKNN(similarity="cosine").fit(ratings).explain("b", "x").term.tolist()


def test_a_pickle_leaves_out_what_can_be_rebuilt():
    model = cf.ItemKNN().fit(STARS)
    size = len(pickle.dumps(model))
    model.recommend()
    assert len(pickle.dumps(model)) < size + 200


@pytest.mark.parametrize("option", [{"aggregate": "mean"}, {"similarity": "pearson"}])
def test_settings_that_need_values_refuse_clicks(option):
    with pytest.raises(cf.DataError, match="needs rating values"):
        cf.UserKNN(**option).fit(clicks(STARS))


def test_a_center_must_predict_ratings():
    with pytest.raises(cf.ParameterError, match="Popularity only ranks"):
        cf.ItemKNN(center=cf.Popularity()).fit(STARS)


def test_joint_knn_refuses_a_huge_catalog_with_the_size_and_the_remedy(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 4 * 10**9)
    codes = np.arange(50_000)
    with pytest.raises(cf.LimitError, match=r"50,000 × 50,000 items needs 10.00 GB.*ItemKNN"):
        cf.JointKNN().fit(cf.Ratings.from_arrays(codes, codes, codes % 5))


class Middle(cf.Model):
    def _fit(self, feedback, monitor): ...

    def _score_pairs(self, pairs):
        return [3.0] * len(pairs.users)


class RanksByPopularity(Middle):
    popularity_: cf.Model = cf.learned()

    def _fit(self, feedback, monitor):
        self.popularity_ = cf.Popularity()._fitted_on(feedback, 1)

    @property
    def _ranker(self):
        return self.popularity_


@pytest.mark.parametrize("kind", [cf.ItemKNN, cf.UserKNN, cf.JointKNN])
@pytest.mark.parametrize("center", [Middle(), RanksByPopularity()], ids=str)
def test_lists_and_reasons_start_from_the_centers_ratings(kind, center):
    model = kind(center=center).fit(STARS)
    assert_scores(model, STARS, as_function(model, STARS))


@pytest.mark.parametrize("k", [1, 63, 64, 65, 130])
def test_ties_among_many_candidates_go_to_the_lower_code(k):
    # "a" and "b" make three levels of similarity to item 999, and "u" has rated all the others.
    values = np.random.default_rng(0).uniform(1, 5, 200).astype(np.float32)
    given = [("u", j, r) for j, r in enumerate(values)]
    given += [(user, j, 3) for user, step in (("a", 2), ("b", 6)) for j in range(0, 200, step)]
    given += [("c", j, 3) for j in range(200)] + [(user, 999, 3) for user in "abc"]
    model = cf.ItemKNN(similarity="jaccard", center=None, k=k).fit(rows(*given))
    weights = np.array([(1 + (j % 2 == 0) + (j % 6 == 0)) / 4 for j in range(200)])
    best = np.argsort(-weights, kind="stable")[:k]
    expected = np.average(values[best], weights=weights[best])
    assert model.predict([("u", 999)])[0] == pytest.approx(expected, abs=1e-6)
