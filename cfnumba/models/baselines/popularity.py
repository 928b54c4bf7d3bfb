"""`Popularity`: the yardstick for ranking."""

from typing import ClassVar

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.models.baselines.biases import or_zero
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution, Model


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

    @property
    def predicts_ratings(self) -> bool:
        return False

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        """Every model already counts its items."""

    def _add_items(self, items: Codes) -> None:
        """They are counted already."""

    def _score_pairs(self, pairs: Pairs) -> Floats:
        return or_zero(self.item_counts_.astype(np.float32), pairs.items)

    def _score_users(self, users: Codes) -> Floats:
        return np.tile(self.item_counts_.astype(np.float32), (len(users), 1))

    def _explain(self, user: int, item: int) -> list[Contribution]:
        return [Contribution("raters", float(or_zero(self.item_counts_.astype(np.float32), item)))]
