"""The terms μ + b_u + b_i, which `Baseline` and the learned models all start from."""

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.models.core.model import Contribution, Model
from cfnumba.models.core.state import learned


def or_zero(learned_values: Floats, codes: Codes | int) -> Floats:
    """The values at some codes, with 0 for `UNKNOWN`."""
    return np.where(codes == UNKNOWN, np.float32(0), learned_values[codes])


class BiasModel(Model):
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
