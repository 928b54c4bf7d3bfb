"""`Popularity`: the baseline for ranking."""

from typing import ClassVar

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.models.baselines.biases import or_zero
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution, Model
from cfnumba.models.core.state import item_cache


class Popularity(Model):
    """An item's score is its number of raters or, with no rating values, of users.

    It only ranks. A model whose lists are no better than these has learned nothing personal.

    Examples
    --------
    >>> model = cf.Popularity().fit([("ann", "up"), ("bob", "up"), ("bob", "cars")])
    >>> model.predict([("ann", "up"), ("ann", "cars")]).tolist()
    [2.0, 1.0]
    """

    needs_ratings: ClassVar[bool] = False
    reads_other_users: ClassVar[bool] = False

    @property
    def predicts_ratings(self) -> bool:
        return False

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        """Every model already counts its items."""

    def _add_items(self, items: Codes) -> None:
        """They are counted already."""

    @item_cache
    def _counts(self) -> Floats:
        return self.item_counts_.astype(np.float32)

    def _score_pairs(self, pairs: Pairs) -> Floats:
        return or_zero(self._counts, pairs.items)

    def _score_users(self, users: Codes) -> Floats:
        return self._counts[np.newaxis].repeat(len(users), axis=0)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        return [Contribution("raters", float(or_zero(self._counts, item)))]
