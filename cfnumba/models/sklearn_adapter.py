"""`SklearnAdapter`: a plain scikit-learn regressor, made to look like a model for the runner."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from cfnumba.arrays import UNKNOWN, Codes, Doubles
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ids import Vocabulary
from cfnumba.errors import DataError
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Model
from cfnumba.models.core.state import learned


class SklearnAdapter(Model):
    """Calls `fit(X, y)` and `predict(X)`, where X is a frame with the columns user and item.

    An id that is not in the training data arrives as a missing value.
    """

    estimator: Any = None

    estimator_: Any = learned()

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        rated = ~np.isnan(feedback.values)
        self.estimator_ = clone(self.estimator)
        pairs, ratings = feedback.pairs().select(rated), feedback.values[rated]
        self.estimator_.fit(self._frame(pairs), ratings.astype(np.float64))

    def _score_pairs(self, pairs: Pairs) -> Doubles:
        scores = np.asarray(self.estimator_.predict(self._frame(pairs)), dtype=np.float64).ravel()
        if len(scores) != len(pairs.users) or not np.isfinite(scores).all():
            raise DataError(
                f"{type(self.estimator).__name__}.predict must return a finite number for each "
                "row, also where the user or the item is missing because training never saw it."
            )
        return scores

    def _frame(self, pairs: Pairs) -> pd.DataFrame:
        users, items = self.feedback_.users, self.feedback_.items
        return pd.DataFrame({"user": _ids(users, pairs.users), "item": _ids(items, pairs.items)})


def _ids(known: Vocabulary, codes: Codes) -> Any:
    unknown = codes == UNKNOWN
    ids = known.labels[codes]
    return np.where(unknown, np.nan, ids.astype(object)) if unknown.any() else ids
