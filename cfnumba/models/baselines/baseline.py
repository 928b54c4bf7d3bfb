"""`Baseline`: the mean, a bias for each user and a bias for each item."""

from typing import Any, ClassVar

import numpy as np

from cfnumba.arrays import Codes, Doubles, Floats, Integers
from cfnumba.data.feedback import Feedback
from cfnumba.models.baselines.biases import (
    BiasModel,
    mean_rating_and_weight,
    solve_biases,
    solve_item_biases,
    subtract_biases,
    sum_column_excess,
)
from cfnumba.models.core.defaults import Auto
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.parameters import Count, Range, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.progress import batches

_FIRST_REGS = 4.0, 2.5
"""λ_u and λ_i for star ratings."""

# The first λ counts as this many well-known biases, so that small data stays near it. It gives
# way as λ grows, since a noise-only side must be able to shrink to nothing.
_PRIOR_SIZE = 2.0
_LEAST_REG = 1e-3


class Baseline(BiasModel):
    """r̂ = μ + b_u + b_i: the mean rating, and how far the user and the item lie from it.

    This is equation 1 of Koren (2008). The biases minimise

        Σ w (r − r̂)² + λ_u Σ b_u² + λ_i Σ b_i²

    by solving for the items and for the users in turn. The rows' weights w are scaled to a mean
    of 1. An automatic λ is the variance of the noise over that of the biases, which are both
    estimated as the fit goes (MacKay 1992). So biases that are only noise shrink to nothing.

    Examples
    --------
    >>> ratings = [("ann", "up", 5), ("ann", "cars", 3), ("bob", "up", 4)]
    >>> model = cf.Baseline(reg_user=0, reg_item=0).fit(ratings)
    >>> model.predict([("bob", "cars")], clip=False).round(2).tolist()
    [2.0]
    """

    reg_user: Auto = "auto"
    """λ_u. It acts like this many further ratings that show no bias. Koren used 10."""
    reg_item: Auto = "auto"
    """λ_i, the same for items. Koren used 25."""
    n_epochs: Count = 10
    """How many times the items and the users are solved for."""

    mean_weight_: float = learned()
    reg_user_: float = learned()
    reg_item_: float = learned()
    """The two λ, with "auto" worked out."""

    uses_weights: ClassVar[bool] = True
    reads_other_users: ClassVar[bool] = False
    search_space: ClassVar[SearchSpace] = {
        "reg_user": Range(0.1, 100.0),
        "reg_item": Range(0.1, 100.0),
    }

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        self.global_mean_, self.mean_weight_ = mean_rating_and_weight(feedback)
        self.user_biases_ = np.zeros(feedback.n_users, dtype=np.float32)
        mean, given = self.global_mean_, (self.reg_user, self.reg_item)
        shrinkage = _Shrinkage(feedback, mean, self.mean_weight_) if "auto" in given else None
        regs = _FIRST_REGS
        for epoch in batches("Baseline", self.n_epochs, 1):
            if shrinkage is not None and epoch.start:
                last = self.reg_user_, self.reg_item_
                regs = shrinkage.estimate(self.user_biases_, self.item_biases_, *last)
            self.reg_user_ = float(regs[0] if self.reg_user == "auto" else self.reg_user)
            self.reg_item_ = float(regs[1] if self.reg_item == "auto" else self.reg_item)
            # Scaling λ up by the mean weight is the same as scaling the weights down.
            reg = self.reg_item_ * self.mean_weight_
            self.item_biases_ = solve_item_biases(feedback, mean, self.user_biases_, reg)
            self.user_biases_ = self._solve_user_biases()

    def _solve_user_biases(self) -> Floats:
        rows, weights = self.feedback_.by_user(), self.feedback_.weights
        biases, reg = np.empty_like(self.user_biases_), self.reg_user_ * self.mean_weight_
        solve_biases(rows, self.global_mean_, self.item_biases_, reg, biases, weights)
        return biases

    def _fold_in(self, users: Codes) -> None:
        self.user_biases_[users] = self._solve_user_biases()[users]

    def _add_items(self, items: Codes) -> None:
        mean, reg = self.global_mean_, self.reg_item_ * self.mean_weight_
        biases = solve_item_biases(self.feedback_, mean, self.user_biases_, reg)
        self.item_biases_[items] = biases[items]

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        regs = {"reg_user_": self.reg_user, "reg_item_": self.reg_item}
        return state | regs | {"mean_weight_": 1.0} if version == 1 else state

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

    def _user_vectors(self, users: Codes) -> Floats:
        return np.ones((len(users), 1), dtype=np.float32)

    def _item_vectors(self) -> Floats:
        return self.item_biases_[:, np.newaxis]


class _Shrinkage:
    """MacKay's rule for λ. After some sums over the ratings, it only passes over the biases."""

    def __init__(self, feedback: Feedback, mean: float, mean_weight: float) -> None:
        excess, counts = np.zeros((2, 1, feedback.n_items))
        no_biases, weights = np.zeros(feedback.n_users, dtype=np.float32), feedback.weights
        sum_column_excess(feedback.by_user(), mean, no_biases, excess, counts, weights)
        self.item_sums, self.item_sizes = excess[0] / mean_weight, counts[0] / mean_weight
        self.n_ratings, unrated = feedback.n_ratings, np.isnan(feedback.values)
        if weights is None:
            starts = feedback.starts
            self.user_sizes = np.diff(starts - np.searchsorted(np.flatnonzero(unrated), starts))
            self.squares = feedback.std**2 * self.n_ratings
        else:
            scaled = np.where(unrated, 0, weights.astype(np.float64) / mean_weight)
            self.user_sizes = np.bincount(feedback.user_codes(), scaled, feedback.n_users)
            self.squares = np.nansum(scaled * (feedback.values.astype(np.float64) - mean) ** 2)

    def estimate(
        self, user_biases: Floats, item_biases: Floats, reg_user: float, reg_item: float
    ) -> tuple[float, float]:
        """The next λ_u and λ_i, from biases of which the users' were solved last."""
        b_u, b_i = user_biases.astype(np.float64), item_biases.astype(np.float64)
        # What `Baseline` minimises, over the number of ratings, estimates the noise.
        loss = self.squares - np.sum((self.user_sizes + reg_user) * b_u**2)
        loss += np.sum((self.item_sizes + reg_item) * b_i**2 - 2 * b_i * self.item_sums)
        if loss <= 0:
            return reg_user, reg_item
        noise = loss / self.n_ratings
        return (
            _next_reg(b_u, self.user_sizes, reg_user, _FIRST_REGS[0], noise),
            _next_reg(b_i, self.item_sizes, reg_item, _FIRST_REGS[1], noise),
        )


def _next_reg(biases: Doubles, sizes: Doubles, reg: float, first: float, noise: float) -> float:
    n_known = np.sum(sizes / (sizes + max(reg, _LEAST_REG)))
    spread = np.sum(biases**2) / noise
    prior = _PRIOR_SIZE / np.sqrt(first * max(reg, first))
    return max(float((n_known + _PRIOR_SIZE) / (spread + prior)), _LEAST_REG)
