"""`SklearnAdapter`: somebody else's estimator, with all that a cfnumba model can do."""

import copy
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Flags, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ids import Vocabulary
from cfnumba.data.ratings import Ratings, as_ratings
from cfnumba.errors import CannotGrowError, DataError, ParameterError
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Model
from cfnumba.models.core.state import learned


class SklearnAdapter(Model):
    """Makes a model of any scikit-learn estimator that has `fit(X, y)` and `predict(X)`.

    X is a frame with the columns user and item, in which an id that training never saw is a
    missing value. y holds the ratings or, for clicks, each row's weight. The estimator may also
    have any of these:

    - `needs_time = True`, to get a column `time` of dates;
    - `needs_ratings = True`, to refuse clicks;
    - `predicts_ratings = False`, if its scores only rank;
    - `predict_grid(users, items)`, a quicker way to a users × items array of scores;
    - `partial_fit(X, y)`, by which `fold_in` and `add_items` teach it new users and items.

    It is given no features, so `item_features` and `user_features` are refused.

    Examples
    --------
    >>> from sklearn.dummy import DummyRegressor
    >>> model = cf.SklearnAdapter(estimator=DummyRegressor()).fit([("a", "x", 2), ("b", "y", 5)])
    >>> model.recommend("a")[["item", "score"]].to_numpy().tolist()
    [['y', 3.5]]
    """

    estimator: Any = None
    """The estimator. A clone of it is fitted."""

    estimator_: Any = learned()

    @property
    def needs_ratings(self) -> bool:  # type: ignore[override]
        return getattr(self.estimator, "needs_ratings", False)

    @property
    def needs_time(self) -> bool:  # type: ignore[override]
        return getattr(self.estimator, "needs_time", False)

    @property
    def predicts_ratings(self) -> bool:
        on_clicks = hasattr(self, "feedback_") and self.feedback_.n_ratings == 0
        return getattr(self.estimator, "predicts_ratings", True) and not on_clicks

    def _data_problem(self, ratings: Ratings) -> str | None:
        problem = super()._data_problem(ratings)
        return problem and problem.replace(type(self).__name__, type(self.estimator).__name__)

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        self.estimator_ = clone(self.estimator)
        self.estimator_.fit(*self._rows(feedback.seen))

    def _fold_in(self, users: Codes) -> None:
        self._teach(np.isin(self.feedback_.user_codes(), users), "fold users in")

    def _add_items(self, items: Codes) -> None:
        self._teach(np.isin(self.feedback_.item_codes, items), "add items")

    def _teach(self, entries: Flags, deed: str) -> None:
        if not hasattr(self.estimator_, "partial_fit"):
            raise CannotGrowError(
                f"{type(self.estimator).__name__} can't {deed}. Give it partial_fit(X, y)."
            )
        X, y = self._rows(self.feedback_.seen & entries)
        if len(y):
            self.estimator_ = copy.deepcopy(self.estimator_)
            self.estimator_.partial_fit(X, y)

    def _rows(self, kept: Flags) -> tuple[pd.DataFrame, Doubles]:
        """X and y for some of the entries. Rated data gives only those with a rating."""
        feedback, y = self.feedback_, self.feedback_.values
        if feedback.n_ratings == 0:
            y = np.ones_like(y) if feedback.weights is None else feedback.weights
        kept = kept & ~np.isnan(y)
        return self._frame(feedback.pairs().select(kept)), y[kept].astype(np.float64)

    def _score_pairs(self, pairs: Pairs) -> Doubles:
        scores = self.estimator_.predict(self._frame(pairs))
        return _checked_scores(self.estimator, np.ravel(scores), (len(pairs.users),))

    def _score_users(self, users: Codes) -> Floats:
        if not hasattr(self.estimator_, "predict_grid"):
            return super()._score_users(users)
        scores = self.estimator_.predict_grid(self.feedback_.users.labels[users], self.item_ids_)
        shape = (len(users), self.feedback_.n_items)
        return _checked_scores(self.estimator, scores, shape).astype(np.float32)

    def _frame(self, pairs: Pairs) -> pd.DataFrame:
        known = self.feedback_
        frame = pd.DataFrame(
            {"user": _ids(known.users, pairs.users), "item": _ids(known.items, pairs.items)}
        )
        if known.times is not None:
            # A pair with no time, as in a list, is asked about as of the end of training.
            seconds = np.full(len(frame), np.nan) if pairs.times is None else pairs.times
            seconds = np.nan_to_num(seconds, nan=np.nanmax(known.times))
            frame["time"] = seconds.astype("datetime64[s]")
        return frame


def refuse_unadapted(model: Any) -> None:
    if not isinstance(model, Model):
        raise ParameterError(
            f"Lists leave out what a user has seen, which {type(model).__name__} can't tell. Fit "
            "it as SklearnAdapter(estimator=...).fit(train), and score that."
        )


def as_model(estimator: Any) -> Model:
    return estimator if isinstance(estimator, Model) else SklearnAdapter(estimator=estimator)


def errors_of(fitted: Any, test: Any) -> Doubles:
    """Each rating less its prediction, by an estimator that was fitted on its own.

    Nothing is clipped: only the test ratings could tell the scale, and would give answers away.
    """
    rows = as_ratings(test, duplicates="keep")
    if rows.n_ratings == 0:
        raise DataError("There are no rating values to score against. Use evaluate_ranking.")
    rated = rows.to_frame().dropna(subset="rating")
    columns = ["user", "item", *["time"] * getattr(fitted, "needs_time", False)]
    scores = _checked_scores(fitted, np.ravel(fitted.predict(rated[columns])), (len(rated),))
    return rated["rating"].to_numpy() - scores


def _checked_scores(estimator: Any, scores: Any, shape: tuple[int, ...]) -> Doubles:
    scores = np.asarray(scores, dtype=np.float64)
    if scores.shape != shape or not np.isfinite(scores).all():
        raise DataError(
            f"{type(estimator).__name__} must give a finite number for each pair, also where "
            "training never saw the user or the item."
        )
    return scores


def _ids(known: Vocabulary, codes: Codes) -> Any:
    unknown = codes == UNKNOWN
    ids = known.labels[codes]
    return np.where(unknown, np.nan, ids.astype(object)) if unknown.any() else ids
