"""Fitting and scoring a model on each of k folds."""

from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator, clone

from cfnumba.checks import check_value
from cfnumba.data.ratings import Ratings, as_ratings
from cfnumba.data.splits import k_fold_split
from cfnumba.evaluation.errors import evaluate
from cfnumba.evaluation.ranking import evaluate_ranking
from cfnumba.files.tables.features import read_features
from cfnumba.models.core.model import Model
from cfnumba.models.sklearn_adapter import as_model
from cfnumba.progress import clock, stage


def cross_validate(
    model: Any,
    ratings: Any,
    n_folds: int = 5,
    random_state: int | None = 0,
    *,
    item_features: Any = None,
    user_features: Any = None,
    allow_cold: bool = False,
) -> pd.DataFrame:
    """Fit a clone of `model` on each fold of `k_fold_split`. A row a fold, counted from 1.

    The columns are those of `evaluate`, or of `evaluate_ranking` where the model or the data has
    no rating values, and the seconds taken to fit and to score.

    Parameters
    ----------
    model
        Any model, or an estimator as `SklearnAdapter` describes. It is left as it is.
    ratings
        The data, in any form that `fit` takes.
    n_folds, random_state
        As in `k_fold_split`.
    item_features, user_features
        As in `fit`.
    allow_cold
        As in `evaluate`.

    Examples
    --------
    >>> cf.cross_validate(cf.Baseline(), cf.make_ratings(5_000), n_folds=3)["fold"].tolist()
    [1, 2, 3]
    """
    check_value("cross_validate", "model", model, BaseEstimator)
    model = as_model(model)
    model._check_parameters()
    folds = k_fold_split(as_ratings(ratings), n_folds=n_folds, random_state=random_state)
    given = {"item_features": item_features, "user_features": user_features}
    features = {name: read_features(each) for name, each in given.items() if each is not None}
    rows = []
    with stage("Cross-validating", n_folds) as advance:
        for fold, (train, test) in enumerate(folds, start=1):
            scores = _fit_and_score(clone(model), train, test, allow_cold, **features)
            rows.append({"fold": fold} | scores)
            advance(1)
    return pd.DataFrame(rows)


def _fit_and_score(
    model: Model, train: Ratings, test: Ratings, allow_cold: bool, **features: Any
) -> dict[str, Any]:
    started = clock()
    model.fit(train, **features)
    fitted = clock()
    measure: Any = evaluate if model.predicts_ratings and test.n_ratings else evaluate_ranking
    found = vars(measure(model, test, allow_cold=allow_cold))
    metrics = {name: each for name, each in found.items() if not isinstance(each, pd.DataFrame)}
    return metrics | {"fit_seconds": fitted - started, "test_seconds": clock() - fitted}
