from typing import ClassVar

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import cfnumba as cf
from tests.samples import rows, stars

TRAIN, TEST = stars()[150:], stars()[:150]


class Memory(cf.Baseline):
    """Right about every rating that it was trained on, and no better than the mean elsewhere."""

    trained_on: ClassVar[list] = []

    def _fit(self, feedback, monitor):
        self.trained_on.append(feedback)
        super()._fit(feedback, monitor)

    def _score_pairs(self, pairs):
        entries = self.feedback_.find(pairs)
        return np.where(entries >= 0, self.feedback_.values[entries], self.global_mean_)


class Contrary(cf.Baseline):
    """The baseline upside down, with the first item kept off every list."""

    def _score_pairs(self, pairs):
        return -super()._score_pairs(pairs)

    def _score_users(self, users):
        scores = -super()._score_users(users)
        scores[:, 0] = -np.inf
        return scores


def blend(*members, **parameters):
    return cf.Blend(members=list(members), n_jobs=1, **parameters)


def test_the_weights_are_a_ridge_regression_on_ratings_that_the_members_had_not_met():
    Memory.trained_on.clear()
    model = blend(Memory(), cf.Baseline(), cf.ItemMean(), holdout=0.3, reg=2.0).fit(TRAIN)
    part, whole = Memory.trained_on
    assert (len(part), len(whole)) == (595, 850)

    held = part.find(whole.pairs()) < 0
    members = [member._fitted_on(part, 1) for member in model.members]
    scores = [each._predict_codes(whole.pairs().select(held), clip=False) for each in members]
    X = np.column_stack([np.full(held.sum(), whole.std), np.transpose(scores) - whole.mean])
    y = whole.values[held] - np.mean(scores, axis=0)
    ridge = Ridge(2 * whole.std**2, fit_intercept=False)
    freedom = np.trace(ridge.fit(X, np.eye(len(y))).predict(X))
    gain = y @ ridge.fit(X, y).predict(X)
    offset, *changes = ridge.coef_ * (1 - freedom * np.mean(y**2) / gain)
    np.testing.assert_allclose(model.weights_, 1 / 3 + np.array(changes), atol=1e-6)

    refitted = np.array([each.fit(TRAIN).predict(TEST, clip=False) for each in members])
    expected = whole.mean + whole.std * offset + model.weights_ @ (refitted - whole.mean)
    np.testing.assert_allclose(model.predict(TEST, clip=False), expected, atol=1e-5)


def test_a_member_that_is_also_a_center_is_fitted_once_and_stays_one_model(tmp_path):
    Memory.trained_on.clear()
    model = blend(Memory(), cf.ItemKNN(center=Memory()), Memory(reg_user=1)).fit(TRAIN)
    assert len(Memory.trained_on) == 4
    model.save(tmp_path / "blend.cfm")
    new = rows(("u1", 999, 5), ("new", 999, 4), ("new", 100, 2))
    for each in (
        model,
        model.fold_in(new[2:]),
        cf.load_model(tmp_path / "blend.cfm").add_items(ratings=new),
    ):
        first, neighbors, other = each.members_
        assert neighbors.center_ is first is not other and first.feedback_ is each.feedback_


def test_a_centers_reasons_are_given_once_with_all_their_weight():
    model = blend(cf.SVD(), cf.ItemKNN(center=cf.SVD())).fit(TRAIN)
    terms, own = (each.explain("u1", 101) for each in (model, model.members_[0]))
    assert terms.contribution.sum() == pytest.approx(model.predict([("u1", 101)], clip=False)[0])
    assert terms.contribution[terms.term == "SVD: item bias"].item() == pytest.approx(
        model.weights_.sum() * own.contribution[own.term == "item bias"].item()
    )


def test_the_given_members_stay_unfitted():
    member = cf.Baseline()
    blend(member).fit(TRAIN)
    assert not hasattr(member, "feedback_")


def test_too_few_ratings_to_hold_any_out_give_the_plain_average():
    model = blend(cf.Baseline(), cf.ItemMean()).fit(TRAIN[:9])
    assert model.weights_.tolist() == [0.5, 0.5] and model.intercept_ == 0


def test_the_default_members_need_neither_time_nor_much_data():
    assert cf.Blend(n_jobs=1).fit(rows(("a", "x", 4))).predict([("a", "x")]).tolist() == [4]
    model = cf.Blend(n_jobs=1).fit(TRAIN.to_frame().drop(columns="time"))
    assert model.score(TEST) > cf.Baseline().fit(TRAIN).score(TEST)


def test_a_negative_weight_does_not_bring_back_an_item_that_a_member_keeps_off_its_list():
    model = blend(Contrary()).fit(TRAIN)
    assert model.weights_[0] < 0
    lists = model.recommend(n=40)
    assert np.isfinite(lists.score).all() and model.item_ids_[0] not in set(lists["item"])


def test_neighbors_come_from_a_member_that_has_them():
    model = blend(cf.Baseline(), cf.SVD(n_epochs=2)).fit(TRAIN)
    assert model.similar_items().equals(model.members_[1].similar_items())
    with pytest.raises(cf.ParameterError, match="Blend has no notion of similar items"):
        blend(cf.Baseline()).fit(TRAIN).similar_items()


@pytest.mark.parametrize("members", [[], ["svd"], cf.Baseline(), [cf.Baseline(reg_user=-1)]])
def test_bad_members_are_refused(members):
    with pytest.raises(cf.ParameterError, match=r"members|reg_user"):
        cf.Blend(members=members).fit(TRAIN)


def test_a_member_that_only_ranks_or_lacks_its_time_is_refused():
    with pytest.raises(cf.ParameterError, match="Popularity is made for lists"):
        blend(cf.Popularity(), cf.Baseline()).fit(TRAIN)
    with pytest.raises(cf.DataError, match="TimeSVDpp needs the time"):
        blend(cf.TimeSVDpp()).fit(TRAIN.to_frame().drop(columns="time"))
