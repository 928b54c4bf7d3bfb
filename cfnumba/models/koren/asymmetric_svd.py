"""`AsymmetricSVD`: users described only by the items that they rated."""

from typing import ClassVar

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.jit.simd import aligned_zeros
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.core.defaults import Automatic, ByDensity
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.parameters import Fraction, Positive, Range, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.models.koren.rules import Terms
from cfnumba.models.koren.sum_rules import add_normalized_sums, weigh_residuals
from cfnumba.models.koren.sums import ImplicitFactorModel
from cfnumba.models.koren.training import NO_VECTORS, Training

# Around a closely fitted b_u, a user's residuals sum to almost 0. The others would then give away
# the one being predicted, in training only, and a model of few items would learn just that.
_CENTER_REG_USER = 40.0
_FOLD_IN_RIDGE = 25.0


class AsymmetricSVD(ImplicitFactorModel):
    """r̂ = μ + b_u + b_i + q_i · (|R(u)|^-½ Σ d_uj x_j + |N(u)|^-½ Σ y_j).

    This is equation 13 of Koren (2008). `leave_own_out` keeps a training rating's own residual out
    of the sum that predicts it, as a test rating's always is; the paper leaves it in.
    """

    learning_rate_decay: Fraction = 0.9
    init_std: Positive = 0.03
    leave_own_out: bool = True

    explicit_factors_: Floats = learned("items", "factors")
    """x"""
    center_: Baseline = learned()
    """What d_uj is taken against."""

    search_space: ClassVar[SearchSpace] = ImplicitFactorModel.search_space | {
        "reg": Range(0.0003, 0.3)
    }
    _automatic: ClassVar[Automatic] = ImplicitFactorModel._automatic | {
        "reg": ByDensity(0.03, 0.004, 0.002),
        "reg_implicit": ByDensity(0.015, 0.002, 0.0008),
    }
    _usual_rate: ClassVar[float] = 0.016

    def _terms(self) -> Terms:
        return super()._terms()._replace(p=False, x=True, leave_own_out=self.leave_own_out)

    def _fit_fixed_parts(self) -> None:
        super()._fit_fixed_parts()
        self.center_ = Baseline(reg_user=_CENTER_REG_USER)._fitted_on(self.feedback_, self.n_jobs)

    def _prepare(self, training: Training) -> None:
        super()._prepare(training)
        weights = self.center_.residuals()
        gains = np.empty(self.feedback_.n_users, dtype=np.float32)
        weigh_residuals(self.feedback_.starts, weights, training.n_ratings, self.stretch_, gains)
        shape = training.layout.items.count, self.n_factors
        training.sums = training.sums._replace(
            x=aligned_zeros(*shape),
            x_weights=training.by_visit(weights),
            gains=training.layout.users.place(gains),
            own_gradients=aligned_zeros(*shape) if self.leave_own_out else NO_VECTORS,
        )

    def _publish(self, training: Training) -> None:
        x = self._published(training.sums.x, training.layout.items)
        self.explicit_factors_ = x * self.stretch_  # It was trained on stretched residuals.
        super()._publish(training)

    def _sums(self, users: Codes) -> Floats:
        sums = super()._sums(users)
        residuals = self.feedback_.by_user(self.center_.residuals())
        add_normalized_sums(residuals, users, self.explicit_factors_, True, sums)
        return sums

    def _forget(self, users: Codes) -> None:
        self.center_ = self.center_._folded(self.feedback_, users)
        super()._forget(users)

    def _ridge(self, reg: str, n_ratings: int) -> float:
        """A newcomer gets a small p_u, for the mark that training would have left on their y_j."""
        return _FOLD_IN_RIDGE if reg == "reg" else super()._ridge(reg, n_ratings)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        span = self.feedback_.span(user)
        residuals = self.center_.residuals()[span]
        rated = ~np.isnan(residuals)
        sources = self.feedback_.item_codes[span][rated]
        vectors = residuals[rated, np.newaxis] * self.explicit_factors_[sources]
        return super()._explain(user, item) + self._shares("rated factors", sources, vectors, item)
