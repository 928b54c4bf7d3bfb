"""`ItemMean`: the same score for everyone."""

from typing import ClassVar

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.models.baselines.biases import mean_rating_and_weight, or_zero, solve_item_biases
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution, Model
from cfnumba.models.core.state import learned


class ItemMean(Model):
    """r̂ = the item's mean rating, or μ for an unknown item: MovieAvg in Koren (2008).

    Each rating counts by its row's weight.

    Examples
    --------
    >>> model = cf.ItemMean().fit([("ann", "up", 5), ("bob", "up", 4), ("bob", "cars", 3)])
    >>> model.predict([("cy", "up"), ("cy", "brave")]).tolist()
    [4.5, 4.0]
    """

    global_mean_: float = learned()
    item_biases_: Floats = learned("items")

    uses_weights: ClassVar[bool] = True
    reads_other_users: ClassVar[bool] = False

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        self.global_mean_, _ = mean_rating_and_weight(feedback)
        self.item_biases_ = self._solve_item_biases()

    def _solve_item_biases(self) -> Floats:
        no_biases = np.zeros(self.feedback_.n_users, dtype=np.float32)
        return solve_item_biases(self.feedback_, self.global_mean_, no_biases, reg=0.0)

    def _add_items(self, items: Codes) -> None:
        self.item_biases_[items] = self._solve_item_biases()[items]

    def _score_pairs(self, pairs: Pairs) -> Floats:
        return self.global_mean_ + or_zero(self.item_biases_, pairs.items)

    def _score_users(self, users: Codes) -> Floats:
        return np.repeat((self.global_mean_ + self.item_biases_)[np.newaxis], len(users), axis=0)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        item_bias = float(or_zero(self.item_biases_, item))
        return [Contribution("mean", self.global_mean_), Contribution("item bias", item_bias)]
