"""A `Similarity` of one's own. Each formula is compiled, so the tests share a few."""

import math
import pickle

import numba
import numpy as np
import pytest

import cfnumba as cf
from cfnumba.models.core.sharing import SharedWork, sharing
from cfnumba.models.neighbors.similarities import nearest_items
from cfnumba.models.neighbors.sums import Measure
from tests.models.neighborhood import as_dict, baseline_of, by_walks_and_by_tiles, mirrored
from tests.models.test_knn import assert_scores
from tests.models.test_tiles import uneven_ratings
from tests.reference import neighborhood as reference
from tests.samples import clicks, stars

RATINGS = uneven_ratings(n_users=40, n_items=150)
STARS = stars(n_users=12, n_items=14, n_ratings=110)


class Confidence(cf.Similarity):
    """Asymmetric, and with weights far above 1."""

    power: float = 1.0
    unit = 1000

    def weight(self, s):
        return self.unit * s.n / (s.count_a * s.count_b**self.power)


@numba.njit
def spread(s):
    return s.aa + 2 * s.bb + s.squared_distance


class EverySum(cf.Similarity):
    def weight(self, s):
        whole = s.count_a + s.norm_a + s.mean_a + 2 * (s.count_b + s.norm_b + s.mean_b)
        return self.shared(s) / math.sqrt(1 + spread(s)) + whole / s.n_columns

    def shared(self, s):
        return s.n + s.ab + s.sum_a - 2 * s.sum_b


def confidence(data, power):
    def similar(a, b):
        first, second = (reference.ratings_of_item(data, each) for each in (a, b))
        n = len(first.keys() & second.keys())
        return n and float(np.float32(1000 * n / (len(first) * len(second) ** power)))

    return similar


def test_every_sum_is_what_the_manual_says():
    stored = RATINGS.to_frame().pivot(index="user", columns="item", values="rating")
    has, x = stored.notna().to_numpy(float), stored.fillna(0).to_numpy(float)
    n, ab, aa, sum_a = has.T @ has, x.T @ x, (x * x).T @ has, x.T @ has
    whole = has.sum(0) + np.linalg.norm(x, axis=0) + x.sum(0) / has.sum(0).clip(1)
    expected = (n + ab + sum_a - 2 * sum_a.T) / np.sqrt(1 + 2 * aa + 3 * aa.T - 2 * ab)
    expected += (whole[:, np.newaxis] + 2 * whole) / len(x)
    expected *= (n >= 2) * n / (n + 3) * (1 - np.eye(len(n)))
    for found in by_walks_and_by_tiles(
        lambda: cf.similarity_matrix(RATINGS, similarity=EverySum(), shrinkage=3, min_support=2)
    ):
        np.testing.assert_allclose(found.toarray(), expected, atol=2e-5)


@pytest.mark.parametrize("k", [3, None])
def test_an_asymmetric_measure_has_the_same_bits_by_tiles(k):
    walked, tiled = by_walks_and_by_tiles(
        lambda: cf.similarity_matrix(RATINGS, similarity=Confidence(power=0.3), k=k, n_jobs=1)
    )
    assert (walked != tiled).nnz == 0 and (walked != walked.T).nnz > 0


@pytest.mark.parametrize("by_user", [False, True])
def test_the_models_follow_their_formulas(by_user):
    data, center = as_dict(STARS), baseline_of(STARS)
    turned, turn = (reference.flipped(data), mirrored) if by_user else (data, lambda same: same)
    kind, similar = cf.UserKNN if by_user else cf.ItemKNN, confidence(turned, 0.3)
    mean = turn(lambda *pair: reference.item_knn(turned, *pair, similar, 3, turn(center)))
    model = kind(similarity=Confidence(power=0.3), k=3)
    by_walks_and_by_tiles(lambda: assert_scores(model.fit(STARS), STARS, mean))

    total, log = reference.user_sum if by_user else reference.item_sum, as_dict(clicks(STARS))
    model.fit(clicks(STARS))
    assert_scores(model, clicks(STARS), lambda *pair: total(log, *pair, similar, 3), atol=1e-3)


def test_it_chooses_the_neighbors_of_korens_models():
    model = cf.GlobalNeighborhood(similarity=Confidence(power=0.3), k=3, shrinkage=0, n_epochs=1)
    ids, similar = STARS.item_ids.tolist(), confidence(as_dict(STARS), 0.3)
    expected = [reference.nearest(item, ids, similar, 3) for item in ids]
    assert STARS.item_ids[model.fit(STARS).neighbors_].tolist() == expected


def test_only_the_sums_that_are_read_are_kept():
    class Cosine(cf.Similarity):
        def weight(self, s):
            return s.ab / (s.norm_a * s.norm_b)

    class Shifted(cf.Similarity):
        def weight(self, s):
            return s.ab + 1

    class Logged(cf.Similarity):
        def weight(self, s):
            return math.log(s.ab)

    kept = [Measure(each).sums for each in (Confidence(), Cosine(), Shifted(), Logged())]
    assert kept == [("n",), ("ab",), ("n", "ab"), ("n", "ab")]
    assert Measure(Cosine(), shrinkage=1).sums == ("n", "ab")


def test_an_infinite_weight_outweighs_the_others_and_fails_the_check():
    class Endless(Confidence):
        power: float = -1e6

    model = cf.ItemKNN(similarity=Endless()).fit(STARS)
    assert np.isfinite(model.predict(STARS)).all() and np.isfinite(model.recommend().score).all()
    with pytest.raises(AssertionError, match=r"Endless\.weight is infinite"):
        model._check_rules()


def test_check_model_passes_a_sound_measure_and_fails_one_with_no_neighbors():
    class Negative(Confidence):
        unit = -1

    cf.check_model(cf.ItemKNN(similarity=Confidence()))
    with pytest.raises(AssertionError, match="above 0 for no pair"):
        cf.ItemKNN(similarity=Negative()).fit(STARS)._check_rules()


def test_a_measure_that_compiles_to_something_else_fails_the_check(monkeypatch):
    model = cf.ItemKNN(similarity=Confidence()).fit(STARS)
    model._check_rules()
    monkeypatch.setattr(Confidence, "weight", lambda self, s: s.n)
    with pytest.raises(AssertionError, match="other values when compiled"):
        model._check_rules()


def test_it_is_saved_and_searched_for_once_for_each_setting(tmp_path):
    model = cf.JointKNN(similarity=Confidence(power=0.5), k=3).fit(STARS)
    scores = model.predict(STARS)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(STARS), scores)
    model.save(tmp_path / "own.model")
    loaded = cf.load_model(tmp_path / "own.model")
    assert loaded.similarity == model.similarity and np.array_equal(loaded.predict(STARS), scores)
    loaded.similarity.power = 2.0
    with pytest.raises(cf.ParameterError, match="similarity has changed"):
        loaded.predict(STARS)
    data = model.feedback_, model.baseline_, 3, 0
    with sharing(SharedWork()):
        first, again, other = (nearest_items(*data, Confidence(power=p)) for p in (1.0, 1.0, 0.0))
    assert again is first and other is not first


def test_mistakes_are_named():
    class Misspelt(cf.Similarity):
        def weight(self, s):
            return s.count

    class Centered(Confidence):
        values = "centered"

    with pytest.raises(cf.ParameterError, match=r"(?s)could not be compiled.*count_a.*'count'"):
        cf.similarity_matrix(STARS, similarity=Misspelt())
    with pytest.raises(cf.ParameterError, match="must define weight"):
        cf.similarity_matrix(STARS, similarity=cf.Similarity())
    with pytest.raises(cf.ParameterError, match="instance of Similarity"):
        cf.ItemKNN(similarity=Confidence).fit(STARS)
    with pytest.raises(cf.DataError, match=r"Centered\(power=1.0\) needs rating values"):
        cf.ItemKNN(similarity=Centered()).fit(clicks(STARS))
    with pytest.raises(cf.ParameterError, match=r"values='centred'.*'centered'"):
        type("British", (cf.Similarity,), {"values": "centred"})
