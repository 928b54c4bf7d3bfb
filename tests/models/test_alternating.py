"""NMF and CoClustering against their literal rules, from the same random start."""

from dataclasses import replace
from math import isnan, nan

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import cfnumba as cf
from cfnumba import memory
from cfnumba.jit.sparse import Rows
from cfnumba.models.alternating.co_clustering import CoClustering
from cfnumba.models.alternating.nmf import NMF, _Factors
from tests.reference import alternating as reference
from tests.samples import rows, small_ratings, stars, triples

TRAIN, TEST = stars()[150:], stars()[:150]

both = pytest.mark.parametrize("kind", [NMF, CoClustering])


def rated(ratings):
    return {(user, item): value for user, item, value in triples(ratings) if not isnan(value)}


def every_pair(model):
    return [(user, item) for user in [*model.user_ids_, "?"] for item in [*model.item_ids_, "?"]]


def by_id(ids, values):
    return dict(zip(ids, values, strict=True))


def without_ties():
    """Ratings that no two clusters fit equally well, with a user and an item that have none."""
    frame = stars(n_users=12, n_items=10, n_ratings=70).to_frame()
    frame["rating"] += np.random.default_rng(0).normal(0, 0.3, len(frame))
    return rows(*triples(cf.Ratings.from_frame(frame)), ("idle", 100, nan), ("u1", 999, nan))


@given(
    small_ratings(values=(nan, -2.0, 0.0, 1.0, 3.5, 5.0)),
    st.sampled_from([1, 5, 16, 19]),
    st.sampled_from([0, 0.1]),
    st.sampled_from([0, 3.0]),
    st.booleans(),
)
def test_nmf_matches_the_reference(ratings, n_factors, reg, shrinkage, normalize):
    values = np.array(list(rated(ratings).values()))
    assume(len(set(values)) > 1)
    settings = {"reg": reg, "shrinkage": shrinkage, "n_epochs": 3}
    model = NMF(n_factors=n_factors, init_spread=0.4, normalize=normalize, n_jobs=1, **settings)
    model.fit(ratings)

    offset, unit = (values.min(), values.std()) if normalize else (min(values.min(), 0), 1)
    targets = {pair: (r - offset) / unit for pair, r in rated(ratings).items()}
    size, rng = np.sqrt((values.mean() - offset) / unit / n_factors), np.random.default_rng(0)
    p, q = (
        by_id(ids, size * rng.uniform(0.6, 1.4, (len(ids), n_factors)))
        for ids in (model.user_ids_, model.item_ids_)
    )
    p, q = reference.nmf(targets, p, q, **settings)
    mean_p, mean_q = np.mean(list(p.values()), axis=0), np.mean(list(q.values()), axis=0)
    expected = [offset + unit * p.get(u, mean_p) @ q.get(i, mean_q) for u, i in every_pair(model)]
    assert model.predict(every_pair(model), clip=False) == pytest.approx(expected, abs=1e-3)
    assert min(model.user_factors_.min(), model.item_factors_.min()) >= 0


def test_nmf_folds_in_by_its_rule_and_takes_a_rating_below_all_others_as_the_lowest():
    model = NMF(n_epochs=5, n_jobs=1).fit(replace(TRAIN, scale=(-10.0, 5.0)))
    grown = model.fold_in(rows(("new", 100, 5), ("new", 101, -7), ("new", 102, nan)))
    unit, root = model.rating_unit_, model.rating_unit_**0.5
    q, mean_p = by_id(model.item_ids_, model.item_factors_ / root), model.mean_user_factors_ / root
    targets, p = {("new", 100): 4 / unit, ("new", 101): 0}, {"new": mean_p}
    for _ in range(5):
        p = reference.nmf_users(targets, p, q, mean_p, model.reg, model.shrinkage)
    np.testing.assert_allclose(grown.user_factors_[-1], root * p["new"], rtol=1e-4)


def test_the_mean_of_millions_of_users_factors_is_accurate():
    n = 2_000_000
    one_each = Rows(np.arange(n + 1), np.zeros(n, "u4"), np.ones(n, "f4"))
    factors = _Factors(NMF(), one_each, np.full((n, 2), 0.4, "f4"))
    assert factors.mean() == pytest.approx(0.4, rel=1e-3)


def test_nmf_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**7)
    with pytest.raises(cf.LimitError, match="Lower n_factors"):
        NMF(n_factors=10_000).fit(TRAIN)


@pytest.mark.parametrize("shrinkage", [0, 4.0])
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (4, 2)])
def test_co_clustering_matches_the_reference(shape, shrinkage):
    ratings, rng = without_ties(), np.random.default_rng(0)
    model = CoClustering(
        n_user_clusters=shape[0], n_item_clusters=shape[1], shrinkage=shrinkage, n_epochs=3
    ).fit(ratings)
    g, h = (
        by_id(ids, rng.integers(n, size=len(ids), dtype=np.int32))
        for ids, n in zip((model.user_ids_, model.item_ids_), shape, strict=True)
    )
    clusters = reference.CoClusters(rated(ratings), g, h, shrinkage)
    for _ in range(3):
        clusters = clusters.next_epoch(*shape)
    expected = [clusters.predict(*pair) for pair in every_pair(model)]
    assert model.predict(every_pair(model), clip=False) == pytest.approx(expected, abs=1e-5)


def test_with_no_shrinkage_co_clustering_is_the_published_formula():
    model, frame = CoClustering(shrinkage=0).fit(TRAIN), TRAIN.to_frame()
    frame["g"] = frame.user.map(by_id(model.user_ids_, model.user_clusters_))
    frame["h"] = frame["item"].map(by_id(model.item_ids_, model.item_clusters_))

    def mean(*keys):
        return frame.groupby(list(keys)).rating.transform("mean")

    expected = mean("g", "h") + mean("user") - mean("g") + mean("item") - mean("h")
    np.testing.assert_allclose(model.predict(TRAIN, clip=False), expected, atol=1e-5)


def test_co_clustering_puts_a_newcomer_with_those_of_like_taste():
    pairs = np.argwhere(np.random.default_rng(0).random((30, 25)) < 0.7).tolist()
    model = CoClustering(shrinkage=1.0).fit([(u, i, 1 + 4 * (u % 2 == i % 2)) for u, i in pairs])
    grown = model.fold_in([(u, i, 1 + 4 * (u % 2 == i % 2)) for u in (30, 31) for i in range(8)])
    assert grown.user_clusters_[-2:].tolist() == model.user_clusters_[:2].tolist()
    assert grown.predict([(30, 18), (30, 19), (31, 19)]) == pytest.approx([5, 1, 5], abs=0.6)


def test_co_clustering_adds_a_twin_item_as_it_trained_the_original():
    model = CoClustering(n_user_clusters=3, n_item_clusters=4).fit(TRAIN)
    twins = model.add_items(ratings=[(u, i + 100, r) for u, i, r in triples(TRAIN)])
    pairs = [(user, item + 100) for user, item, _ in triples(TEST)]
    np.testing.assert_allclose(twins.predict(pairs), model.predict(TEST), atol=1e-6)


def test_nmf_adds_an_item_by_its_rule():
    model = NMF(n_epochs=5, n_jobs=1).fit(TRAIN)
    grown = model.add_items(ratings=[("u1", 999, 5), ("u2", 999, 2), ("u3", 998, 4)])
    unit, root = model.rating_unit_, model.rating_unit_**0.5
    p, mean_q = by_id(model.user_ids_, model.user_factors_ / root), model.mean_item_factors_ / root
    targets, q = {(999, "u1"): 4 / unit, (999, "u2"): 1 / unit}, {999: mean_q}
    for _ in range(5):
        q = reference.nmf_users(targets, q, p, mean_q, model.reg, model.shrinkage)
    np.testing.assert_allclose(grown.item_factors_[-1], root * q[999], rtol=1e-4)
    assert np.array_equal(grown.predict(TEST), model.predict(TEST))


@both
@pytest.mark.parametrize(("stretch", "shift"), [(1000, -7000), (1e-6, 0), (1e11, 0), (1, -3)])
def test_the_scale_of_the_ratings_makes_no_difference(kind, stretch, shift):
    frame = TRAIN.to_frame()
    scaled = kind().fit(frame.assign(rating=stretch * frame.rating + shift))
    expected = kind().fit(frame).predict(TEST)
    np.testing.assert_allclose((scaled.predict(TEST) - shift) / stretch, expected, atol=1e-3)


@both
@pytest.mark.parametrize("value", [4, 0, -2])
@pytest.mark.parametrize("shrinkage", [0, 5.0])
def test_constant_ratings_are_predicted(kind, value, shrinkage):
    model = kind(shrinkage=shrinkage).fit([("a", "x", value), ("a", "y", value), ("b", "x", value)])
    grown = model.fold_in([("c", "x", value)])
    assert grown.predict(every_pair(grown), clip=False) == pytest.approx(value, abs=1e-6)


@both
def test_watching_a_validation_set_changes_nothing(kind):
    watched = kind().fit(TRAIN, validation=TEST)
    assert np.array_equal(watched.predict(TEST), kind().fit(TRAIN).predict(TEST))
    assert watched.history_.validation_rmse.iloc[-1] == pytest.approx(-watched.score(TEST))
    assert watched.history_.train_rmse.iloc[-1] < watched.history_.train_rmse.iloc[0]


@pytest.mark.parametrize("kind", [NMF, CoClustering, cf.Baseline, cf.BayesianSVDpp])
def test_the_vectors_give_the_scores_but_for_a_constant_for_each_user(kind):
    model = kind(n_epochs=5).fit(TRAIN)
    pairs = [(user, item) for user in model.user_ids_ for item in model.item_ids_]
    products = model.user_vectors() @ model.item_vectors().T
    gaps = model.predict(pairs, clip=False).reshape(products.shape) - products
    assert np.ptp(gaps, axis=1).max() < 1e-5


@pytest.mark.parametrize(("kind", "most"), [(NMF, 0.925), (CoClustering, 0.96)])
def test_the_defaults_keep_their_accuracy_on_movielens(kind, most, real_data):
    """Surprise's defaults score over 0.96 with either model."""
    rmses = [cf.evaluate(kind().fit(train), test).rmse for train, test in cf.load_folds("ml-100k")]
    assert np.mean(rmses) < most
