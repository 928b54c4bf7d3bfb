"""The rating models serve a history from the asked users' rows alone, as `fold_in` would."""

import numpy as np
import pandas as pd
import pytest

import cfnumba as cf
from cfnumba.models.core import growth
from tests.samples import stars

FRAME = stars().to_frame()[["user", "item", "rating"]]
# Each user has a day of their own, which a time bias learns.
DAYS = pd.factorize(FRAME.user)[0] % 2
TIMED = FRAME.assign(time=1e9 + 86_400 * DAYS, rating=FRAME.rating.clip(2, 4) + 2 * DAYS - 1)
BAYESIAN = cf.BayesianSVDpp(n_epochs=5)

MODELS = [
    cf.Baseline(),
    cf.ItemMean(),
    cf.RandomRating(),
    cf.ItemKNN(),
    cf.ItemKNN(center="zscore"),
    cf.ItemKNN(aggregate="sum", min_rating=3),
    cf.UserKNN(),
    cf.UserKNN(center="zscore", similarity="adjusted_cosine"),
    cf.UserKNN(aggregate="sum"),
    cf.JointKNN(k=4),
    cf.SlopeOne(),
    cf.NMF(n_epochs=5),
    cf.CoClustering(n_epochs=2),
    BAYESIAN,
    cf.Blend(members=[BAYESIAN, cf.ItemKNN(center=BAYESIAN)]),
]


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_a_history_gives_what_a_fold_in_gives(model, monkeypatch):
    model.fit(TIMED)
    users = ["new", "also new", "u3", "u8", "u20"]
    given = [(user, 100 + n, 1 + (n + len(user)) % 5) for user in users for n in range(4)]
    monkeypatch.setattr(growth, "_with_whole_fold_in", None)
    for asked in ["new"], ["u8"], [*users, "u5"]:
        history = [row for row in given if row[0] in asked]
        expected = model.fold_in(history).recommend(asked, min_ratings=0)
        pd.testing.assert_frame_equal(
            model.recommend(asked, history=history, min_ratings=0), expected
        )


def test_a_blend_still_keeps_a_shared_center_once():
    grown = MODELS[-1].fit(TIMED).fold_in([("new", 100, 5)])
    assert grown.members_[1].center_ is grown.members_[0]


def test_later_users_get_random_ratings_of_their_own():
    grown = cf.RandomRating().fit(FRAME).fold_in([("a", 100, 5), ("b", 101, 5)])
    assert len(set(grown.predict([(user, 102) for user in ("a", "b", "c")], clip=False))) == 3


def test_a_subclass_of_baseline_is_a_center_by_its_own_score():
    class Raised(cf.Baseline):
        def _score_pairs(self, pairs):
            return super()._score_pairs(pairs) + 1

    plain, raised = (
        cf.ItemKNN(center=center, damping=0, k=None).fit(FRAME).predict(FRAME, clip=False)
        for center in (cf.Baseline(), Raised())
    )
    assert np.median(np.abs(plain - raised)) < 1e-5
