"""`AsymmetricSVD`: users described only by the items that they rated."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.core.defaults import Auto, ByDensity
from cfnumba.models.core.parameters import Fraction, Positive, Range, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.models.koren.driver.interface import AnyTerm
from cfnumba.models.koren.factor_model import FactorModel, cautious
from cfnumba.models.koren.sgd_model import Defaults
from cfnumba.models.koren.terms import Biases, ImplicitSum, ItemFactors, RatedSum, UserFactors


class NewcomerFactors(UserFactors):
    """A small p_u for a user who is folded in, in place of the mark that training would have left
    on their y_j. It is zero for everyone else."""

    label = "factors"
    trained = False


class AsymmetricSVD(FactorModel):
    """Asymmetric-SVD: equation 13 of Koren (2008), "Factorization Meets the Neighborhood".

        r̂ = μ + b_u + b_i + q_i · (|R(u)|^-½ Σ (r_uj − b_uj) x_j + |N(u)|^-½ Σ y_j)

    The sums are over the items that u rated, and those on which u gave any feedback. It learns the
    biases, `item_factors_` (q), `explicit_factors_` (x) and `implicit_factors_` (y).

    Examples
    --------
    >>> model = cf.AsymmetricSVD(n_factors=20).fit(cf.make_ratings(2_000))
    >>> "rated factors" in set(model.explain(model.user_ids_[0], model.item_ids_[0]).term)
    True
    """

    learning_rate_decay: Fraction = 0.9
    baseline: Baseline | None = None
    """Gives the first biases and b_uj. None is `Baseline()` for the biases, and for b_uj
    `Baseline(reg_user=40)`: around a closely fitted b_u a user's residuals sum to almost 0, so
    that in training the others would give away the one being predicted."""
    init_std: Positive = 0.03
    reg_implicit: Auto = "auto"
    """λ for x and y."""
    leave_own_out: bool = True
    """Keep a training rating's own residual out of the sum that predicts it, as a test rating's
    always is. The paper leaves it in."""

    center_: Baseline = learned()
    """b_uj"""

    search_space: ClassVar[SearchSpace] = FactorModel.search_space | {
        "reg": Range(0.0003, 0.3),
        "reg_implicit": Range(0.0003, 0.3),
    }
    _defaults: ClassVar[Defaults] = FactorModel._defaults | {
        "learning_rate": cautious(0.016),
        "reg": ByDensity(0.03, 0.004, 0.002),
        "reg_implicit": ByDensity(0.015, 0.002, 0.0008),
    }

    def terms(self) -> Sequence[AnyTerm]:
        return [
            Biases(γ="learning_rate_bias", λ="reg_bias"),
            ItemFactors(γ="learning_rate", λ="reg"),
            RatedSum(γ="learning_rate", λ="reg_implicit", leave_own_out=self.leave_own_out),
            ImplicitSum(γ="learning_rate", λ="reg_implicit"),
            NewcomerFactors(γ=0),
        ]

    def _fit_inputs(self) -> None:
        center = self.baseline or Baseline(reg_user=40.0)
        self.center_ = center._fitted_on(self.feedback_, self.n_jobs)

    def _ridge(self, term: AnyTerm, n_ratings: int) -> float:
        # The sums already hold most of a newcomer's taste, so p_u is shrunk hard.
        return 25.0 if isinstance(term, NewcomerFactors) else super()._ridge(term, n_ratings)

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 1:  # Its `user_sums_` holds both sums, and only their total is ever read.
            state["user_rated_sums_"] = np.zeros_like(state["user_sums_"])
        return super()._upgrade_state(state, version)
