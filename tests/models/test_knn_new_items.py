"""`add_items` gives what the formulas give on all the ratings, around the centre as it then is."""

import numpy as np
import pandas as pd
import pytest

import cfnumba as cf
from cfnumba.data.feedback import Feedback
from cfnumba.data.histories import updated
from cfnumba.models.core import growth
from tests.models.neighborhood import as_dict, as_function, every_pair, mirrored
from tests.models.test_knn import ALL_KINDS, assert_scores
from tests.reference import neighborhood as reference
from tests.samples import clicks

RNG = np.random.default_rng(0)
USERS, ITEMS = np.nonzero(RNG.random((12, 10)) < 0.65)
ALL = cf.Ratings.from_arrays(USERS, ITEMS, RNG.uniform(1, 5, len(USERS)))
OLD, NEW = ALL[ITEMS < 8], ALL[ITEMS >= 8]
DATA = as_dict(ALL)


def similarity(data, measure, shrinkage, center=None):
    return lambda a, b: reference.similarity(data, a, b, measure, shrinkage, 1, center)


def grown(model):
    model.fit(OLD).recommend()  # What it derives from the old items must not outlive them.
    before = model.predict(every_pair(ALL))
    added = model.add_items(ratings=NEW)
    assert np.array_equal(model.predict(every_pair(ALL)), before)
    return added


@pytest.fixture(scope="module")
def baseline():
    return as_function(cf.Baseline().fit(OLD).add_items(ratings=NEW), ALL)


@pytest.mark.parametrize("measure", ["centered_cosine", "adjusted_cosine", "pearson_baseline"])
def test_item_knn(measure, baseline):
    model = grown(cf.ItemKNN(similarity=measure, shrinkage=3, k=3))
    similar = similarity(DATA, measure, 3, baseline)
    assert_scores(model, ALL, lambda *pair: reference.item_knn(DATA, *pair, similar, 3, baseline))


def test_user_knn(baseline):
    model = grown(cf.UserKNN(similarity="pearson_baseline", shrinkage=3, k=3))
    data, center = reference.flipped(DATA), mirrored(baseline)
    similar = similarity(data, "pearson_baseline", 3, center)
    assert_scores(model, ALL, lambda u, i: reference.item_knn(data, i, u, similar, 3, center))


def test_joint_knn(baseline):
    model, similar = grown(cf.JointKNN(k=3, beta=5)), similarity(DATA, "centered_cosine", 2)
    settings = similar, 3, baseline, reference.shrunk_products(DATA, baseline, 5)
    assert_scores(model, ALL, lambda *pair: reference.joint_knn(DATA, *pair, *settings), 1e-4)


def test_slope_one(baseline):
    model = grown(cf.SlopeOne(damping=2))
    assert_scores(model, ALL, lambda *pair: reference.slope_one(DATA, *pair, baseline, True, 1, 2))


@pytest.mark.parametrize("kind", [cf.ItemKNN, cf.UserKNN])
def test_first_clicks_give_the_lists_of_a_new_fit(kind):
    added = kind().fit(clicks(OLD)).add_items(ratings=clicks(NEW))
    pd.testing.assert_frame_equal(added.recommend(), kind().fit(clicks(ALL)).recommend())


@pytest.mark.parametrize("by_user", [False, True])
@pytest.mark.parametrize("center", ["baseline", "mean"])
def test_new_users_are_neighbors_around_the_center_that_they_end_with(by_user, center):
    early = (ITEMS < 8) & (USERS < 6)
    kind = cf.UserKNN if by_user else cf.ItemKNN
    model = kind(similarity="pearson_baseline", shrinkage=3, center=center).fit(ALL[early])
    model = model.add_items(ratings=ALL[~early])
    data, turn = (reference.flipped(DATA), mirrored) if by_user else (DATA, lambda same: same)
    center, baseline = (turn(as_function(m, ALL)) for m in (model.center_, model.baseline_))
    similar = similarity(data, "pearson_baseline", 3, baseline)
    assert_scores(
        model, ALL, turn(lambda *pair: reference.item_knn(data, *pair, similar, 60, center))
    )


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_new_users_tell_of_new_items_and_the_model_is_saved(kind, tmp_path):
    added = kind().fit(ALL[(ITEMS < 8) & (USERS < 6)]).add_items(ratings=ALL[USERS >= 6])
    assert len(added.explain(0, 9)) > len(added.center_.explain(0, 9))
    added.save(tmp_path / "added.model")
    loaded = cf.load_model(tmp_path / "added.model")
    assert np.array_equal(loaded.predict(every_pair(ALL)), added.predict(every_pair(ALL)))


class ByYear(cf.Model):
    """A centre that knows an item by its one feature."""

    item_scores_: np.ndarray = cf.learned("items")
    uses_features = True

    def _fit(self, feedback, monitor):
        self.item_scores_ = 3 + feedback.item_features.matrix.toarray()[:, 0]

    def _add_items(self, items):
        self._fit(self.feedback_, None)

    def _score_pairs(self, pairs):
        return self.item_scores_[pairs.items]


@pytest.mark.parametrize("model", [cf.ItemKNN(), cf.UserKNN(), cf.JointKNN(beta=0)], ids=str)
def test_an_inner_model_leaves_features_to_its_center(model):
    years = pd.DataFrame({"item": range(12), "year": np.linspace(1950.5, 2000.5, 12)})
    feedback = Feedback.from_ratings(OLD).with_features("item", cf.read_features(years[:11]))
    model = model.set_params(center=ByYear())._fitted_on(feedback, 1)
    pairs = [(user, item) for user in range(12) for item in (10, 11, 9)]
    assert np.array_equal(model.predict(pairs[::3]), model.center_.predict(pairs[::3]))

    feedback = updated(feedback, NEW).with_features("item", cf.read_features(years[11:]))
    added = growth.with_items(model, feedback, np.array([8, 9, 11], dtype=np.int32))
    moves = added.predict(pairs, clip=False) - added.center_.predict(pairs, clip=False)
    assert np.abs(moves.reshape(12, 3)).max(axis=0).astype(bool).tolist() == [False, False, True]
    assert {10, 11} <= set(added.recommend(0, n=12, min_ratings=0)["item"])


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_features_are_refused(kind):
    with pytest.raises(cf.ParameterError, match="features"):
        kind().fit(OLD).add_items(pd.DataFrame({"item": [8], "genre": ["Comedy"]}))
