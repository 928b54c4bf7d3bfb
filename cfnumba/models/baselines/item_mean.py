"""`ItemMean`: the same score for everyone."""

import numpy as np

from cfnumba.arrays import Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.models.baselines.biases import or_zero
from cfnumba.models.baselines.kernels import sum_column_excess
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution, Model
from cfnumba.models.core.state import learned


class ItemMean(Model):
    """r̂ = the item's mean rating, or μ for an unknown item: MovieAvg in Koren (2008)."""

    global_mean_: float = learned()
    item_biases_: Floats = learned("items")

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        excess, counts = np.zeros((2, 1, feedback.n_items))
        no_biases = np.zeros(feedback.n_users, dtype=np.float32)
        sum_column_excess(feedback.by_user(), feedback.mean, no_biases, excess, counts)
        self.global_mean_ = feedback.mean
        self.item_biases_ = (excess[0] / np.maximum(counts[0], 1)).astype(np.float32)

    def _score_pairs(self, pairs: Pairs) -> Floats:
        return self.global_mean_ + or_zero(self.item_biases_, pairs.items)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        item_bias = float(or_zero(self.item_biases_, item))
        return [Contribution("mean", self.global_mean_), Contribution("item bias", item_bias)]
