import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator

import cfnumba as cf
from cfnumba.models.sklearn_adapter import SklearnAdapter


class ItemTotals(BaseEstimator):
    def fit(self, X, y):
        self.X_, self.totals_ = X, X.assign(y=y).groupby("item")["y"].sum()
        return self

    def predict(self, X):
        self.asked_ = X
        return X["item"].map(self.totals_).fillna(0)


class Timed(ItemTotals):
    needs_time = True


class Quick(ItemTotals):
    predicts_ratings = False

    def predict_grid(self, users, items):
        return np.tile(self.totals_[items], (len(users), 1))

    def partial_fit(self, X, y):
        self.X_ = X


@pytest.fixture(scope="module")
def ratings():
    return cf.make_ratings(2000, n_users=60, n_items=80)


def test_on_clicks_it_ranks_in_a_study_beside_ours(ratings, tmp_path):
    clicks = ratings.to_frame()[["user", "item"]]
    runs = cf.run_experiment({"models": [ItemTotals, Quick, "popularity"]}, clicks, tmp_path)
    assert runs["ndcg"].nunique(dropna=False) == 1 and runs["ndcg"][0] > 0


def test_the_weights_of_a_log_are_its_y():
    log = cf.Ratings.from_arrays(["a", "b", "b"], ["x", "x", "y"], weights=[2, 3, 7])
    totals = SklearnAdapter(estimator=ItemTotals()).fit(log).estimator_.totals_
    assert totals.to_dict() == {"x": 5, "y": 7}


def test_it_gets_times_if_it_asks_for_them(ratings):
    assert list(SklearnAdapter(estimator=ItemTotals()).fit(ratings).estimator_.X_) == [
        "user",
        "item",
    ]
    model, rows = SklearnAdapter(estimator=Timed()).fit(ratings), ratings.to_frame()
    assert len(pd.merge(model.estimator_.X_, rows)) == len(ratings)
    model.predict(ratings[:5])
    assert list(model.estimator_.asked_["time"]) == list(rows["time"][:5])
    model.recommend(ratings.user_ids[0])
    assert set(model.estimator_.asked_["time"]) == {rows["time"].max()}
    with pytest.raises(cf.DataError, match="Timed needs the time"):
        model.fit(rows.drop(columns="time"))


def test_new_users_are_folded_in_by_partial_fit_or_not_at_all(ratings):
    newcomer = [(-1, ratings.item_ids[0], 5)]
    model = SklearnAdapter(estimator=Quick()).fit(ratings)
    assert list(model.fold_in(newcomer).estimator_.X_["user"]) == [-1]
    assert len(model.estimator_.X_) == len(ratings)
    with pytest.raises(cf.ParameterError, match="ItemTotals can't fold users in"):
        SklearnAdapter(estimator=ItemTotals()).fit(ratings).fold_in(newcomer)


def test_the_range_of_the_test_ratings_does_not_improve_a_prediction():
    fitted = ItemTotals().fit(pd.DataFrame({"user": ["a"], "item": ["x"]}), [1.0])
    assert cf.evaluate(fitted, [("b", "x", 4), ("c", "x", 5)]).mae == 3.5
