"""`SVD`: matrix factorisation with biases."""

from typing import ClassVar

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Flags, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.models.core.defaults import Automatic, ByDensity
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.parameters import Positive
from cfnumba.models.core.vectors import all_dots
from cfnumba.models.koren.factors import FactorModel

_FIVE_STAR_TOP = 5.0


class SVD(FactorModel):
    """r̂ = μ + b_u + b_i + q_i · p_u: equation 12 of Koren (2008).

    With `biased=False` it is q_i · p_u alone (equation 5), and μ for an unknown user or item.
    """

    init_std: Positive = 0.008
    biased: bool = True

    _automatic: ClassVar[Automatic] = FactorModel._automatic | {
        "reg": ByDensity(0.06, 0.055, 0.047)
    }
    _usual_rate: ClassVar[float] = 0.03

    @property
    def _learns_biases(self) -> bool:
        return self.biased

    def _stretch(self) -> float:
        if self.biased or self.global_mean_ == 0:
            return super()._stretch()
        # Here the factors must carry the mean as well, so it may not grow beyond five stars.
        return min(super()._stretch(), _FIVE_STAR_TOP / abs(self.global_mean_))

    def _starting_point(self) -> tuple[Floats, float, Floats, Floats]:
        values, mean, user_biases, item_biases = super()._starting_point()
        if self.biased:
            return values, mean, user_biases, item_biases
        return values, 0.0, np.zeros_like(user_biases), np.zeros_like(item_biases)

    def _score_pairs(self, pairs: Pairs) -> Floats:
        scores = super()._score_pairs(pairs)
        if not self.biased:
            scores[self._has_factors(pairs.users, pairs.items)] -= self.global_mean_
        return scores

    def _score_users(self, users: Codes) -> Floats:
        if self.biased:
            return super()._score_users(users)
        vectors = self.user_factors_[users]
        offsets = np.where(self.item_counts_ > 0, 0, self.global_mean_).astype(np.float32)
        scores = all_dots(vectors, self.user_biases_[users], self.item_factors_, offsets)
        scores[~vectors.any(axis=1)] = self.global_mean_
        return scores

    def _explain(self, user: int, item: int) -> list[Contribution]:
        terms = super()._explain(user, item)
        if self.biased:
            return terms
        wanted = "factors" if self._has_factors(np.array(user), np.array(item)) else "mean"
        return [term for term in terms if term.name == wanted]

    def _has_factors(self, users: Codes, items: Codes) -> Flags:
        """False for ids that are unknown, or known only from implicit pairs."""
        known = (users != UNKNOWN) & (items != UNKNOWN)
        is_trained = np.any(self.user_factors_, axis=1, keepdims=True)
        return known & (self.item_counts_[items] > 0) & is_trained[users, 0]
