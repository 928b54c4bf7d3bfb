"""`SVD`: matrix factorisation with biases."""

from collections.abc import Sequence
from typing import ClassVar

from cfnumba.arrays import UNKNOWN, Codes, Flags, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.models.core.defaults import ByDensity
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.parameters import Positive
from cfnumba.models.core.state import item_cache
from cfnumba.models.koren.driver.batch import Slots
from cfnumba.models.koren.driver.interface import AnyTerm
from cfnumba.models.koren.factor_model import FactorModel
from cfnumba.models.koren.sgd_model import Defaults
from cfnumba.models.koren.terms import Biases, ItemFactors, UserFactors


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
        return min(super()._stretch(), 5 / abs(self.global_mean_))  # No more than five stars.

    def _pair_scores(self, pairs: Pairs) -> Floats:
        scores = super()._pair_scores(pairs)
        if not self.biased:
            scores[~self._has_factors(pairs)] += self.global_mean_
        return scores

    def _row_scores(self, users: Codes) -> Floats:
        scores = super()._row_scores(users)
        if not self.biased:
            has_factors = self.user_factors_[users].any(axis=1, keepdims=True) & self._is_trained
            scores[~has_factors] += self.global_mean_
        return scores

    def _contributions(self, user: int, item: int) -> list[Contribution]:
        mean, *parts = super()._contributions(user, item)
        if self.biased:
            return [mean, *parts]
        parts = [part for part in parts if part.contribution]
        return parts if self._has_factors(Pairs.one(user, item))[0] else [mean, *parts]

    def _item_offsets(self) -> Floats:
        offsets = super()._item_offsets()
        if not self.biased:
            offsets[~self._is_trained] += self.global_mean_
        return offsets

    def _has_factors(self, pairs: Pairs) -> Flags:
        """False for ids that are unknown, or known only from implicit pairs."""
        users, rows = Slots.distinct(pairs.users, self.feedback_.n_users)
        is_known = (pairs.users != UNKNOWN) & (pairs.items != UNKNOWN)
        return (
            is_known & self._is_trained[pairs.items] & self.user_factors_[users].any(axis=1)[rows]
        )

    @item_cache
    def _is_trained(self) -> Flags:
        return self.item_factors_.any(axis=1)
