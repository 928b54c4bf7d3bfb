"""Stopping a scikit-learn search that could only score NaN.

It turns an error in scoring into NaN and a warning, and then picks the first candidate. An error
in every `fit` does stop it, but `fit` is told nothing of the scorer, so we look at the caller.
"""

import inspect
from typing import Any

from cfnumba.errors import DataError


def refuse_if_unscorable(model: Any) -> None:
    """Raise what scoring `model` would, if it is being fitted on a fold of a search."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "_fit_and_score":
        frame = frame.f_back
    if frame is None or not frame.f_globals["__name__"].startswith("sklearn."):
        return
    fold = frame.f_locals
    scorer = fold.get("scorer")
    is_plain = model.score.__module__.startswith("cfnumba.") and model is fold.get("estimator")
    for each in getattr(scorer, "_scorers", {"only": scorer}).values():
        if fold.get("y") is None and hasattr(each, "_score_func"):
            raise DataError(
                "scikit-learn's scorers compare predictions with y, and none was given. Call "
                "fit(ratings, ratings.values), or leave out scoring= to score by −RMSE."
            )
        calls_score = type(each).__name__ == "_PassthroughScorer" and not fold.get("score_params")
        if calls_score and is_plain:
            model._held_out(fold["X_test"], fold["y_test"], allow_seen=True)
