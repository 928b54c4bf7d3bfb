"""What `Model` does for a subclass, shown on a user's own."""

from __future__ import annotations

from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, cross_val_score

import cfnumba as cf
from cfnumba.data.feedback import Pairs
from cfnumba.jit.threads import thread_count
from cfnumba.models.core.parameters import Finite
from tests.samples import clicks, rows, stars, triples

RATINGS = stars()


class Shifted(cf.Model):
    inner: cf.Model | None = None
    shift: Finite = 0.0

    inner_: cf.Model = cf.learned()

    def _fit(self, feedback, monitor):
        self.inner_ = (self.inner or cf.Baseline())._fitted_on(feedback, self.n_jobs)

    def _score_pairs(self, pairs):
        return self.inner_._predict_codes(pairs, clip=False) + self.shift


class Clock(cf.Model):
    """Predicts the time that it is given."""

    needs_time: ClassVar[bool] = True

    def _fit(self, feedback, monitor):
        pass

    def _score_pairs(self, pairs):
        return np.zeros(len(pairs.users)) if pairs.times is None else pairs.times


def test_two_methods_make_a_whole_model():
    model, plain = Shifted(shift=1.0).fit(RATINGS), cf.Baseline().fit(RATINGS)
    assert model.recommend()["item"].equals(plain.recommend()["item"])
    assert model.explain("u1", 100).contribution.sum() == plain.predict([("u1", 100)]) + 1
    assert "Shifted" in model._repr_html_()


def test_every_form_of_input_gives_the_same_model():
    frame = RATINGS.to_frame()
    expected = cf.Baseline().fit(RATINGS).predict(RATINGS)
    for arguments in [
        (frame,),
        (frame.to_numpy(),),
        (list(frame.itertuples(index=False)),),
        (frame[["user", "item"]], frame.rating),
        (frame[["user", "item", "time"]].to_numpy(), frame.rating.tolist()),
        (clicks(RATINGS), RATINGS.values),
    ]:
        assert np.array_equal(cf.Baseline().fit(*arguments).predict(arguments[0]), expected)


def test_predict_ignores_other_columns():
    frame = pd.DataFrame({"price": [9.5], "item": [100], "user": ["u1"], "rating": ["?"]})
    model = cf.Baseline().fit(RATINGS)
    assert model.predict(frame) == model.predict([("u1", 100)])


@pytest.mark.parametrize("data", ["ratings.csv", None, ("u1", 100), [("u1",)], []])
def test_what_is_not_ratings_is_refused(data):
    with pytest.raises(cf.DataError):
        cf.Baseline().fit(data)


def test_a_third_column_is_a_time_unless_it_is_a_rating():
    model = Clock().fit(RATINGS)
    for last, seconds in [((10**9,), 1e9), (("1970-01-02",), 86_400), ((4,), 0), ((4, 77), 77)]:
        assert model.predict([("u1", 100, *last)], clip=False) == seconds


def test_an_unreadable_time_stops_only_a_model_that_uses_it():
    frame = RATINGS.to_frame().assign(time="03/04/2020")
    assert len(cf.Baseline().fit(frame).predict(frame)) == len(frame)
    model = Shifted(inner=Clock()).fit(RATINGS)
    for call in model.fit, model.predict, model.fold_in:
        with pytest.raises(cf.DataError, match="03/04/2020"):
            call(frame)


def test_unshuffled_folds_of_sorted_data_name_the_remedy():
    frame = RATINGS.to_frame().sort_values("user")
    with pytest.raises(cf.DataError, match=r"KFold\(shuffle=True\)"):
        cross_val_score(cf.Baseline(), frame, cv=2, error_score="raise")
    folds = KFold(2, shuffle=True, random_state=0)
    own = cross_val_score(cf.Baseline(), frame, cv=folds)
    X, y = frame[["user", "item"]], frame.rating
    theirs = cross_val_score(cf.Baseline(), X, y, cv=folds, scoring="neg_root_mean_squared_error")
    assert own == pytest.approx(theirs)


def test_inner_parameters_are_set_checked_and_bound():
    model = Shifted(inner=cf.Baseline()).set_params(inner__reg_user=1.0).fit(RATINGS)
    assert model.inner_.reg_user == 1 and not hasattr(model.inner, "feedback_")
    for name in "inner__reg", "shift__reg":
        with pytest.raises(cf.ParameterError, match="'reg'"):
            model.set_params(**{name: 1})
    with pytest.raises(cf.ParameterError, match="inner has changed"):
        model.set_params(inner__reg_user=-1.0).predict(RATINGS)
    with pytest.raises(cf.ParameterError, match="reg_user=-1"):
        model.fit(RATINGS)


def test_numpy_numbers_are_parameters_too():
    model = cf.Baseline(n_epochs=np.int64(2), reg_user=np.float32(1)).fit(RATINGS)
    plain = cf.Baseline(n_epochs=2, reg_user=1).fit(RATINGS)
    assert np.array_equal(model.user_biases_, plain.user_biases_)


def test_an_inner_model_follows_the_threads_of_its_owner():
    class Threads(Clock):
        def _score_pairs(self, pairs):
            return np.full(len(pairs.users), thread_count())

    model = Shifted(inner=Threads(), n_jobs=2).fit(RATINGS)
    assert model.set_params(n_jobs=1).predict([("u1", 100)], clip=False) == 1


def test_a_faulty_subclass_gets_an_error_and_not_a_wrong_answer():
    class Faulty(Clock):
        def _score_pairs(self, pairs):
            return np.full(len(pairs.users), np.nan)

        def _score_users(self, users):
            return np.zeros((len(users) + 1, RATINGS.n_items))

    model = Faulty().fit(RATINGS)
    with pytest.raises(cf.DivergenceError, match="not finite"):
        model.predict(RATINGS)
    with pytest.raises(ValueError, match="shape"):
        model.recommend()


@pytest.mark.parametrize("code", [-2, RATINGS.n_users])
def test_foreign_codes_never_reach_a_kernel(code):
    model, codes = cf.Baseline().fit(RATINGS), np.array([code], dtype=np.int32)
    with pytest.raises(cf.DataError, match="codes"):
        model._predict_codes(Pairs(codes, np.zeros_like(codes)))
    with pytest.raises(cf.DataError, match="codes"):
        model._recommend_codes(codes, 1, model._eligible("item", 1))


def test_fold_in_says_what_it_leaves_out_or_doubts():
    model = cf.Baseline().fit(RATINGS)
    with pytest.warns(cf.Notice, match="such as 'Hreat'"):
        grown = model.fold_in(rows(("new", 100, 5), ("other", "Hreat", 4)))
    assert grown.user_ids_.tolist() == [*model.user_ids_, "new"]
    with pytest.raises(cf.DataError, match="such as 9, are outside the model's scale of 1 to 5"):
        model.fold_in(rows(("new", 100, 9)))
    with pytest.raises(cf.DataError, match="swapped"):
        model.fold_in(rows((100, "new", 5)))


def test_ratings_folded_into_a_model_of_clicks_are_clicks():
    with pytest.warns(cf.Notice, match="without rating values"):
        grown = cf.Popularity().fit(clicks(RATINGS)).fold_in(rows(("new", 100, 5)))
    assert grown.feedback_.n_ratings == 0


def test_an_inner_model_is_folded_in_with_its_owner():
    newcomer, pair = rows(("new", 100, 1), ("new", 101, 1)), [("new", 102)]
    expected = cf.Baseline().fit(RATINGS).fold_in(newcomer).predict(pair)
    assert Shifted().fit(RATINGS).fold_in(newcomer).predict(pair) == expected


def test_predict_refuses_many_swapped_pairs():
    with pytest.raises(cf.DataError, match="columns are swapped"):
        cf.Baseline().fit(RATINGS).predict([(item, user) for user, item, _ in triples(RATINGS)])


def test_with_numbered_ids_a_new_user_is_no_swap():
    users, items = np.arange(3000) % 30, np.arange(3000) // 3
    model = cf.Baseline().fit(cf.Ratings.from_arrays(users, items, items % 5))
    assert len(model.predict([(500, item) for item in range(30)])) == 30
    with pytest.raises(cf.DataError, match="columns are swapped"):
        model.predict(np.column_stack([items, users]))


@pytest.mark.parametrize("weights", [[1, 2], [1, -1, 1], [0, 0, 0], [1, np.nan, 1]])
def test_bad_weights_are_refused(weights):
    class Weighted(Shifted):
        uses_weights = True

    with pytest.raises(cf.DataError, match="sample_weight"):
        Weighted().fit(RATINGS[:3], sample_weight=weights)


def test_weights_leave_a_column_of_ones_a_log_and_newcomers_ones_stay_ratings():
    ones = RATINGS.to_frame().assign(rating=1)
    assert cf.EASE().fit(ones, sample_weight=RATINGS.values).feedback_.scale is None
    grown = cf.Baseline().fit(RATINGS).fold_in(ones.assign(user="new " + ones["user"]))
    assert grown.feedback_.n_ratings == 2 * len(RATINGS)


def test_rows_with_weights_are_read_like_any_others():
    log = pd.DataFrame({"user": list("aabb"), "item": list("xxxy"), "quantity": [1, 3, 2, 9]})
    model = cf.EASE().fit(log, sample_weight=[2, 2, 0.5, 0])
    assert model.feedback_.to_sparse().toarray().tolist() == [[8], [1]]
    with pytest.raises(cf.DataError, match="note"):
        model.fit(log.rename(columns={"quantity": "note"}), sample_weight=[1] * 4)
