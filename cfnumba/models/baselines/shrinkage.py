"""How far `Baseline` should shrink its biases, from the data: MacKay's (1992) evidence rule."""

import numpy as np

from cfnumba.arrays import Doubles, Floats
from cfnumba.data.feedback import Feedback
from cfnumba.models.baselines.kernels import sum_column_excess

FIRST_REGS = 4.0, 2.5
"""λ_u and λ_i for star ratings."""

# The first λ counts as this many well-known biases, so that small data stays near it. It gives
# way as λ grows, since a noise-only side must be able to shrink to nothing.
_PRIOR_SIZE = 2.0
_LEAST_REG = 1e-3


class Shrinkage:
    """Sums over the ratings, after which each estimate costs only a pass over the biases."""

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
            _next_reg(b_u, self.user_sizes, reg_user, FIRST_REGS[0], noise),
            _next_reg(b_i, self.item_sizes, reg_item, FIRST_REGS[1], noise),
        )


def _next_reg(biases: Doubles, sizes: Doubles, reg: float, first: float, noise: float) -> float:
    n_known = np.sum(sizes / (sizes + max(reg, _LEAST_REG)))
    spread = np.sum(biases**2) / noise
    prior = _PRIOR_SIZE / np.sqrt(first * max(reg, first))
    return max(float((n_known + _PRIOR_SIZE) / (spread + prior)), _LEAST_REG)
