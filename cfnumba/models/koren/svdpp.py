"""`SVDpp`: matrix factorisation with implicit feedback."""

from collections.abc import Sequence
from typing import ClassVar

from cfnumba.models.core.defaults import Auto, ByDensity
from cfnumba.models.core.parameters import Range, SearchSpace
from cfnumba.models.koren.driver.interface import AnyTerm
from cfnumba.models.koren.factor_model import FactorModel
from cfnumba.models.koren.sgd_model import Defaults
from cfnumba.models.koren.terms import Biases, ImplicitSum, ItemFactors, UserFactors


class SVDpp(FactorModel):
    """SVD++: equation 15 of Koren (2008), "Factorization Meets the Neighborhood".

        r̂ = μ + b_u + b_i + q_i · (p_u + |N(u)|^-½ Σ y_j)

    The sum is over N(u), the items on which u gave any feedback, with a rating or without. It
    learns `user_biases_`, `item_biases_`, `item_factors_` (q), `user_factors_` (p) and
    `implicit_factors_` (y). With e = r − r̂, each rating moves them by

        b_u += γ (e − λ b_u)                  b_i += γ (e − λ b_i)
        p_u += γ (e q_i − λ p_u)              q_i += γ (e (p_u + |N(u)|^-½ Σ y_j) − λ q_i)
        y_j += γ (e |N(u)|^-½ q_i − λ y_j)    for every j in N(u)

    Examples
    --------
    >>> train, test = cf.random_split(cf.make_ratings(2_000))
    >>> model = cf.SVDpp(n_factors=20).fit(train)
    >>> cf.evaluate(model, test).rmse < 1.2
    True
    """

    reg_implicit: Auto = "auto"
    """λ for y. Each y_j decays at every rating of its users, so it is far smaller than `reg`."""

    search_space: ClassVar[SearchSpace] = FactorModel.search_space | {
        "reg_implicit": Range(0.0003, 0.3)
    }
    _defaults: ClassVar[Defaults] = FactorModel._defaults | {
        "reg_implicit": ByDensity(0.02, 0.0035, 0.0007)
    }

    def terms(self) -> Sequence[AnyTerm]:
        return [
            Biases(γ="learning_rate_bias", λ="reg_bias"),
            ItemFactors(γ="learning_rate", λ="reg"),
            UserFactors(γ="learning_rate", λ="reg"),
            ImplicitSum(γ="learning_rate", λ="reg_implicit"),
        ]
