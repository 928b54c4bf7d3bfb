"""`SVD`: matrix factorisation with biases."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Flags, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.models.core.defaults import ByDensity
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.parameters import Positive
from cfnumba.models.koren.driver.interface import AnyTerm
from cfnumba.models.koren.factor_model import FactorModel
from cfnumba.models.koren.sgd_model import Defaults
from cfnumba.models.koren.terms.biases import Biases
from cfnumba.models.koren.terms.factors import ItemFactors, UserFactors

_FIVE_STAR_TOP = 5.0


class SVD(FactorModel):
    """Matrix factorisation: equation 12 of Koren (2008), "Factorization Meets the Neighborhood".

        r̂ = μ + b_u + b_i + q_i · p_u

    It learns `user_biases_`, `item_biases_`, `item_factors_` (q) and `user_factors_` (p).

    Examples
    --------
    >>> model = cf.SVD(n_factors=20).fit(cf.make_ratings(2_000))
    >>> model.recommend(model.user_ids_[0], n=3)["rank"].tolist()
    [1, 2, 3]
    """

    init_std: Positive = 0.008
    biased: bool = True
    """False is q_i · p_u alone (equation 5), with μ for an unknown user or item."""

    _defaults: ClassVar[Defaults] = FactorModel._defaults | {
        "learning_rate": lambda model: 0.03,
        "reg": ByDensity(0.06, 0.055, 0.047),
    }

    def terms(self) -> Sequence[AnyTerm]:
        biases = Biases(γ="learning_rate_bias", λ="reg_bias")
        return [
            biases if self.biased else Biases(γ=0, from_baseline=False),
            ItemFactors(γ="learning_rate", λ="reg"),
            UserFactors(γ="learning_rate", λ="reg"),
        ]

    # All the rest is for `biased=False`, where the factors must carry the mean as well.

    def _targets(self) -> tuple[Floats, float]:
        return self.feedback_.values, self.global_mean_ * self.biased

    def _share_of_default(self, name: str) -> float:
        return super()._share_of_default(name) if self.biased else 1.0

    def _stretch(self) -> float:
        if self.biased or self.global_mean_ == 0:
            return super()._stretch()
        return min(super()._stretch(), _FIVE_STAR_TOP / abs(self.global_mean_))

    def _score_pairs(self, pairs: Pairs) -> Floats:
        scores = super()._score_pairs(pairs)
        if not self.biased:
            scores[self._has_factors(pairs.users, pairs.items)] -= self.global_mean_
        return scores

    def _item_offsets(self) -> Floats:
        if self.biased:
            return super()._item_offsets()
        return np.float32(self.global_mean_) * ~self.item_factors_.any(axis=1)

    def _score_users(self, users: Codes) -> Floats:
        scores = super()._score_users(users)
        if not self.biased:
            scores[~self.user_factors_[users].any(axis=1)] = self.global_mean_
        return scores

    def _explain(self, user: int, item: int) -> list[Contribution]:
        mean, *parts = super()._explain(user, item)
        if self.biased:
            return [mean, *parts]
        has_factors = self._has_factors(np.array(user), np.array(item))
        return [part for part in parts if part.contribution] if has_factors else [mean]

    def _has_factors(self, users: Codes, items: Codes) -> Flags:
        """False for ids that are unknown, or known only from implicit pairs."""
        known = (users != UNKNOWN) & (items != UNKNOWN)
        return known & self.item_factors_.any(axis=1)[items] & self.user_factors_.any(axis=1)[users]
