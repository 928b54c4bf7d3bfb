"""The terms μ + b_u + b_i, which `Baseline` and the learned models all start from."""

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.models.baselines.kernels import sum_column_excess
from cfnumba.models.core.model import Contribution, Model
from cfnumba.models.core.state import learned

_PARTS = 8


def or_zero(learned_values: Floats, codes: Codes | int) -> Floats:
    """The values at some codes, with 0 for `UNKNOWN`."""
    return np.where(codes == UNKNOWN, np.float32(0), learned_values[codes])


def mean_rating_and_weight(feedback: Feedback) -> tuple[float, float]:
    """μ, in which each rating counts by its weight, and the mean of those weights."""
    if feedback.weights is None or feedback.n_ratings == 0:
        return feedback.mean, 1.0
    rated = ~np.isnan(feedback.values)
    weights = feedback.weights[rated].astype(np.float64)
    return float(np.average(feedback.values[rated], weights=weights)), float(weights.mean())


def solve_item_biases(feedback: Feedback, mean: float, user_biases: Floats, reg: float) -> Floats:
    """b_i = Σ w (r − μ − b_u) / (λ + Σ w)"""
    excess, counts = np.zeros((2, _PARTS, feedback.n_items))
    sum_column_excess(feedback.by_user(), mean, user_biases, excess, counts, feedback.weights)
    divisors = reg + counts.sum(axis=0)
    return (excess.sum(axis=0) / np.where(divisors > 0, divisors, 1)).astype(np.float32)


class BiasModel(Model):
    """A model whose score starts with μ + b_u + b_i. An unknown id has no bias."""

    global_mean_: float = learned()
    user_biases_: Floats = learned("users")
    item_biases_: Floats = learned("items")

    def _score_pairs(self, pairs: Pairs) -> Floats:
        biases = or_zero(self.user_biases_, pairs.users) + or_zero(self.item_biases_, pairs.items)
        return self.global_mean_ + biases

    def _explain(self, user: int, item: int) -> list[Contribution]:
        return [
            Contribution("mean", self.global_mean_),
            Contribution("user bias", float(or_zero(self.user_biases_, user))),
            Contribution("item bias", float(or_zero(self.item_biases_, item))),
        ]
