"""The terms μ + b_u + b_i, which `Baseline` and the learned models all start from.

Each entry has a weight w, which is 1 where `weights` is None.
"""

import numpy as np
from numba import prange

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.jit.compiling import kernel
from cfnumba.jit.sparse import Rows, span
from cfnumba.models.core.model import Contribution, Model
from cfnumba.models.core.state import learned

# Fixed, so that the order of the sums does not depend on the threads.
_PARTS = 8


def or_zero(learned_values: Floats, codes: Codes | int) -> Floats:
    """The values at some codes, with 0 for `UNKNOWN`."""
    return np.where(codes == UNKNOWN, np.float32(0), learned_values[codes])


def numbered(n_users: int) -> Codes:
    """1 + each code. As an array over the users it follows them into a request, with 0 for new."""
    return np.arange(1, n_users + 1, dtype=np.int32)


def mean_rating_and_weight(feedback: Feedback) -> tuple[float, float]:
    """μ, in which each rating counts by its weight, and the mean of those weights."""
    if feedback.weights is None or feedback.n_ratings == 0:
        return feedback.mean, 1.0
    rated = ~np.isnan(feedback.values)
    weights = feedback.weights[rated].astype(np.float64)
    return float(np.average(feedback.values[rated], weights=weights)), float(weights.mean())


def solve_item_biases(feedback: Feedback, mean: float, user_biases: Floats, reg: float) -> Floats:
    """b_i = Σ w (r − μ − b_u) / (λ + Σ w)"""
    excess, counts = np.zeros((2, _PARTS, feedback.n_items))
    sum_column_excess(feedback.by_user(), mean, user_biases, excess, counts, feedback.weights)
    divisors = reg + counts.sum(axis=0)
    return (excess.sum(axis=0) / np.where(divisors > 0, divisors, 1)).astype(np.float32)


class BiasModel(Model):
    """A model whose score starts with μ + b_u + b_i. An unknown id has no bias."""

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


@kernel
def solve_biases(
    rows: Rows,
    mean: float,
    column_biases: Floats,
    reg: float,
    row_biases: Floats,
    weights: Floats | None,
) -> None:
    """Each row's bias, Σ w (r − μ − the column's bias) / (λ + Σ w)."""
    for row in prange(len(row_biases)):
        excess, count = 0.0, 0.0
        for entry in span(rows, row):
            if not np.isnan(rows.values[entry]):
                w = 1.0 if weights is None else weights[entry]
                excess += w * (rows.values[entry] - mean - column_biases[rows.columns[entry]])
                count += w
        row_biases[row] = excess / (reg + count) if count else 0.0


@kernel
def sum_column_excess(
    rows: Rows,
    mean: float,
    row_biases: Floats,
    excess: Doubles,
    counts: Doubles,
    weights: Floats | None,
) -> None:
    """Each column's Σ w (r − μ − the row's bias) and Σ w, in one part for each row of `excess`.

    The parts are fixed by the caller, so their sum does not depend on the threads.
    """
    n_parts, n_rows = len(excess), len(row_biases)
    for part in prange(n_parts):
        for row in range(part * n_rows // n_parts, (part + 1) * n_rows // n_parts):
            bias = row_biases[row]
            for entry in span(rows, row):
                if not np.isnan(rows.values[entry]):
                    column, w = rows.columns[entry], 1.0 if weights is None else weights[entry]
                    excess[part, column] += w * (rows.values[entry] - mean - bias)
                    counts[part, column] += w


@kernel
def subtract_biases(
    rows: Rows, mean: float, row_biases: Floats, column_biases: Floats, residuals: Floats
) -> None:
    for row in prange(len(row_biases)):
        for entry in span(rows, row):
            expected = mean + row_biases[row] + column_biases[rows.columns[entry]]
            residuals[entry] = rows.values[entry] - expected
