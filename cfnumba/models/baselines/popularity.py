"""`Popularity`, the baseline for ranking, and the ages of rows that a half-life goes by."""

from typing import Any, ClassVar

import numpy as np

from cfnumba.arrays import Codes, Doubles, Floats, Integers
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ratings import Ratings
from cfnumba.data.times import SECONDS_PER_DAY, latest_time
from cfnumba.models.baselines.biases import or_zero
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution, Model
from cfnumba.models.core.parameters import Positive
from cfnumba.models.core.state import item_cache, learned

_LEAST_COUNT = 1e-20
"""What the oldest row counts for, so that items with only such rows still have an order."""


class Popularity(Model):
    """An item's score is its number of raters or, with no rating values, of users.

    It only ranks. A model whose lists are no better than these has learned nothing personal.
    With a `half_life` it ranks what is trending, also for unknown users.

    Examples
    --------
    >>> model = cf.Popularity().fit([("ann", "up"), ("bob", "up"), ("bob", "cars")])
    >>> model.predict([("ann", "up"), ("ann", "cars")]).tolist()
    [2.0, 1.0]
    """

    half_life: Positive | None = None
    """The age, in days, at which a user counts half as much, by their newest row for the item."""

    trend_: Floats = learned("items", optional=True)
    """The counts under the half-life, if there is one."""

    needs_ratings: ClassVar[bool] = False
    reads_other_users: ClassVar[bool] = False

    @property
    def predicts_ratings(self) -> bool:
        return False

    @property
    def _uses_time(self) -> bool:
        return self.half_life is not None

    def _data_problem(self, ratings: Ratings) -> str | None:
        return super()._data_problem(ratings) or time_problem(self, ratings)

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        self.trend_ = self._trend()

    def _add_items(self, items: Codes) -> None:
        """Later rows move the present on, so every item ages."""
        self.trend_ = self._trend()

    def _trend(self) -> Floats:
        feedback, half_life = self.feedback_, self.half_life
        if half_life is None or feedback.times is None:
            return np.empty(0, dtype=np.float32)
        counted = ~np.isnan(feedback.values) if feedback.n_ratings else feedback.seen
        times, items = feedback.times[counted], feedback.item_codes[counted]
        counts = 0.5 ** ages(times, latest_time(times, half_life), half_life).clip(0)
        return np.bincount(items, counts.clip(_LEAST_COUNT), feedback.n_items).astype(np.float32)

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return {"trend_": np.empty(0, dtype=np.float32)} | state

    @item_cache
    def _counts(self) -> Floats:
        return self.trend_ if len(self.trend_) else self.item_counts_.astype(np.float32)

    def _popularity(self) -> Floats | Integers:
        return self.trend_ if len(self.trend_) else self.item_counts_

    def _score_pairs(self, pairs: Pairs) -> Floats:
        return or_zero(self._counts, pairs.items)

    def _score_users(self, users: Codes) -> Floats:
        return self._counts[np.newaxis].repeat(len(users), axis=0)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        term = "trending" if len(self.trend_) else "raters"
        return [Contribution(term, float(or_zero(self._counts, item)))]


def time_problem(model: Model, ratings: Ratings) -> str | None:
    if model._uses_time and (problem := ratings.why_no_time()) is not None:
        return f"{model!r} needs the time of each row. {problem}"
    return None


def ages(times: Doubles, latest: float, half_life: float) -> Doubles:
    """In half-lives. A row with no time is new."""
    return np.nan_to_num((latest - times) / (half_life * SECONDS_PER_DAY))
