"""`Baseline`: the mean, a bias for each user and a bias for each item."""

from typing import ClassVar

import numpy as np

from cfnumba.arrays import Codes, Floats, Integers
from cfnumba.data.feedback import Feedback
from cfnumba.models.baselines.biases import BiasModel
from cfnumba.models.baselines.kernels import solve_biases, subtract_biases, sum_column_excess
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.parameters import Count, NonNegative, Range, SearchSpace
from cfnumba.models.core.sharing import shared
from cfnumba.progress import batches

_PARTS = 8


class Baseline(BiasModel):
    """r̂ = μ + b_u + b_i, by alternating ridge regressions: equation 1 of Koren (2008)."""

    reg_user: NonNegative = 4.0
    reg_item: NonNegative = 2.5
    n_epochs: Count = 10

    search_space: ClassVar[SearchSpace] = {
        "reg_user": Range(0.1, 100.0),
        "reg_item": Range(0.1, 100.0),
    }

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        self.global_mean_ = feedback.mean
        settings = (self.reg_user, self.reg_item, self.n_epochs)
        self.user_biases_, self.item_biases_ = shared("Baseline", feedback, settings, self._solve)

    def _solve(self) -> tuple[Floats, Floats]:
        rows = self.feedback_.by_user()
        user_biases = np.zeros(self.feedback_.n_users, dtype=np.float32)
        for _ in batches("Alternating", self.n_epochs, 1):
            excess, counts = np.zeros((2, _PARTS, self.feedback_.n_items))
            sum_column_excess(rows, self.global_mean_, user_biases, excess, counts)
            weights = self.reg_item + counts.sum(axis=0)
            item_biases = (excess.sum(axis=0) / np.maximum(weights, 1)).astype(np.float32)
            solve_biases(rows, self.global_mean_, item_biases, float(self.reg_user), user_biases)
        return user_biases, item_biases

    def _fold_in(self, users: Codes) -> None:
        rows, reg = self.feedback_.by_user(), float(self.reg_user)
        solved = np.empty_like(self.user_biases_)
        solve_biases(rows, self.global_mean_, self.item_biases_, reg, solved)
        self.user_biases_[users] = solved[users]

    def residuals(self, entries: Integers | None = None) -> Floats:
        """d_uj = r_uj − b_uj for each entry of `feedback_`, or for those at these positions.

        It is NaN where there is no rating.
        """
        if entries is not None:
            feedback = self.feedback_
            users = np.searchsorted(feedback.starts, entries, side="right") - 1
            expected = self.global_mean_ + self.user_biases_[users].astype(np.float64)
            expected += self.item_biases_[feedback.item_codes[entries]]
            return (feedback.values[entries] - expected).astype(np.float32)
        residuals = np.empty_like(self.feedback_.values)
        rows = self.feedback_.by_user()
        subtract_biases(rows, self.global_mean_, self.user_biases_, self.item_biases_, residuals)
        return residuals

    def _score_users(self, users: Codes) -> Floats:
        return self.global_mean_ + (self.user_biases_[users, np.newaxis] + self.item_biases_)
