"""Models as members of scikit-learn."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import cfnumba as cf
from tests.samples import stars

RATINGS = stars()
X, Y = RATINGS.to_frame()[["user", "item"]], RATINGS.values
FOLDS = KFold(3, shuffle=True, random_state=0)
MEMBERS = [("baseline", cf.Baseline()), ("mean", cf.ItemMean())]


class OnTwoColumns(cf.Baseline):
    """The checks make tables of many numbers. The first two columns serve as users and items."""

    uses_weights = True  # Enough for a weight of 0 to drop its row.

    def fit(self, X, y, sample_weight=None):
        y, weights = (None if each is None else np.asarray(each) for each in (y, sample_weight))
        return super().fit(ids(X), y, sample_weight=weights)

    def predict(self, X):
        return super().predict(ids(X))

    def score(self, X, y):
        return super().score(ids(X), y)


def ids(table):
    table = table.toarray() if scipy.sparse.issparse(table) else np.asarray(table)
    return table[:, :2] if table.ndim == 2 else table


ANY_WIDTH = "rows to predict need not have the columns of the rows that were fitted"
NO_FEATURES = "it is refused, but not in words about features"
NO_REPEATS = "a repeated pair is one rating, and not a heavier one"
NOT_APPLICABLE = {
    "check_n_features_in": ANY_WIDTH,
    "check_n_features_in_after_fitting": ANY_WIDTH,
    "check_estimators_empty_data_messages": NO_FEATURES,
    "check_fit2d_1feature": NO_FEATURES,
    "check_fit2d_predict1d": NO_FEATURES,
    "check_sample_weight_equivalence_on_dense_data": NO_REPEATS,
    "check_sample_weight_equivalence_on_sparse_data": NO_REPEATS,
    "check_complex_data": "anything can be an id, a complex number too",
    "check_estimators_nan_inf": "inf can be an id, and a NaN rating is implicit feedback",
    "check_supervised_y_2d": "y must be one column, and a table is refused",
}


@parametrize_with_checks([OnTwoColumns()], expected_failed_checks=lambda _: NOT_APPLICABLE)
def test_the_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("data", [X, RATINGS], ids=["frame", "ratings"])
def test_voting_and_stacking(data):
    alone = [clone(model).fit(RATINGS).predict(X) for _, model in MEMBERS]
    assert VotingRegressor(MEMBERS).fit(data, Y).predict(data) == pytest.approx(np.mean(alone, 0))
    stack = StackingRegressor(MEMBERS, cv=FOLDS).fit(data, Y)
    assert stack.predict(data) == pytest.approx(stack.final_estimator_.predict(np.transpose(alone)))


def test_a_search_reaches_the_parameters_of_an_adapted_estimator():
    model = cf.SklearnAdapter(estimator=DummyRegressor(strategy="constant"))
    search = GridSearchCV(model, {"estimator__constant": [1, 3]}, cv=FOLDS).fit(RATINGS)
    assert search.best_params_ == {"estimator__constant": 3}
    with pytest.raises(cf.ParameterError, match="estimator has changed"):
        search.best_estimator_.set_params(estimator__constant=5).predict(X)


def test_a_pipeline_scores_with_metadata_routing():
    weights = np.arange(len(Y)) % 2
    with sklearn.config_context(enable_metadata_routing=True):
        model = cf.Baseline().set_score_request(sample_weight=True).set_fit_request(implicit=True)
        pipeline = make_pipeline(FunctionTransformer(), model).fit(X, Y, implicit=[("fan", 100)])
        assert pipeline.score(X, Y) == model.score(RATINGS)
        assert pipeline.score(X, Y, sample_weight=weights) == pytest.approx(
            model.score(RATINGS[1::2])
        )
        assert make_pipeline(cf.Baseline()).fit(X, Y).score(X, Y) < 0
    assert "fan" in model.user_ids_


@pytest.mark.parametrize("generator", [np.random.RandomState, np.random.default_rng])
def test_a_generator_is_a_random_state(generator, tmp_path):
    given = generator(1)
    model = cf.SVD(n_epochs=2, random_state=given).fit(RATINGS)
    first = model.predict(X)
    assert model.random_state is given
    assert np.array_equal(
        cf.SVD(n_epochs=2, random_state=generator(1)).fit(RATINGS).predict(X), first
    )
    model.fold_in([("new", 100, 5)]).predict(X)
    model.save(tmp_path / "model.cfm")
    assert np.array_equal(cf.load_model(tmp_path / "model.cfm").fit(RATINGS).predict(X), first)
    assert not np.array_equal(model.fit(RATINGS).predict(X), first)


@pytest.mark.parametrize("scoring", ["neg_mean_absolute_error", ["r2"]])
def test_a_scorer_with_no_y_stops_the_search_and_one_with_y_works(scoring):
    search = GridSearchCV(cf.Baseline(), {"reg_user": [1e6, 1]}, scoring=scoring, cv=FOLDS)
    search.set_params(refit=scoring[0] if isinstance(scoring, list) else True)
    with pytest.raises(UserWarning, match="y_true"):
        search.fit(RATINGS)
    assert search.fit(RATINGS, RATINGS.values).best_params_ == {"reg_user": 1}


def test_a_search_that_score_would_refuse_stops():
    with pytest.raises(UserWarning, match="predicts no ratings"):
        GridSearchCV(cf.Popularity(), {}, cv=FOLDS).fit(RATINGS)
    with pytest.raises(UserWarning, match=r"KFold\(shuffle=True\)"):
        GridSearchCV(cf.Baseline(), {}, cv=2).fit(RATINGS.to_frame().sort_values("user"))


def test_one_cold_fold_stops_a_search_also_in_a_pipeline():
    own, others = (np.flatnonzero((X["user"] == X["user"][0]) == each) for each in (True, False))
    folds = [next(FOLDS.split(X)), (others, own)]
    with pytest.raises(UserWarning, match="not in the training data"):
        GridSearchCV(make_pipeline(cf.Baseline()), {}, cv=folds).fit(X, Y)


def test_a_search_stops_in_other_processes_too():
    with pytest.raises(UserWarning, match="y_true"):
        GridSearchCV(cf.Popularity(), {}, scoring="r2", cv=FOLDS, n_jobs=2).fit(RATINGS)


def test_other_failures_of_a_scorer_are_left_to_scikit_learn():
    with pytest.warns(UserWarning, match="Scoring failed"):
        scores = cross_val_score(cf.Baseline(), RATINGS, cv=FOLDS, scoring=lambda *_: 1 / 0)
    assert np.isnan(scores).all()


def test_repeated_rows_do_not_reward_a_search_for_memorising():
    frame = cf.make_ratings(3_000).to_frame().iloc[:, :3]
    repeated, folds = pd.concat([frame, frame]), KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(cf.SVD(learning_rate=0.03), {"reg": [0.0, 0.15]}, cv=folds)
    found, true = (search.fit(each).cv_results_["mean_test_score"] for each in (repeated, frame))
    assert found == pytest.approx(true, rel=0.06)  # It does train on more of the pairs.
    with pytest.raises(UserWarning, match="repeats them"):
        search.set_params(scoring="neg_mean_absolute_error").fit(repeated, repeated.rating)


def test_a_fit_outside_a_search_leaves_warnings_as_they_were():
    ratings = cf.make_ratings(500)
    cf.SVD().fit(ratings)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            warnings.warn("once", stacklevel=1)
            cf.SVD().fit(ratings)
    assert len(caught) == 1
