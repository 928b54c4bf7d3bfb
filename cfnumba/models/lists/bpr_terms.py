"""BPR's epochs on the SGD driver. Each row is a liked item i, against a drawn item j."""

import math
from typing import Any

import numpy as np
from numba import float32, int64, prange, uint64
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Floats
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.sparse import Indices, Rows
from cfnumba.jit.structs import Constants
from cfnumba.models.koren.driver.batch import Inputs, TermModel
from cfnumba.models.koren.driver.formula import Formula
from cfnumba.models.koren.driver.interface import ItemVector, Loss, Term, Vector, prepared, weights
from cfnumba.models.koren.driver.schedule import Schedule, random_below, rated_rows
from cfnumba.models.koren.driver.training import Objective, Start, Training
from cfnumba.models.koren.terms import UserFactors

_EPOCHS_PER_DEAL = 10
"""A deal costs about an epoch, and a hundred epochs then show an item most of the others."""
_MOST_DRAWS = 16
"""Even a user who likes three quarters of a block then goes without a negative once in 100."""


class PairwiseLogistic(Loss):
    """−ln σ(r̂), where r̂ is r̂_ui − r̂_uj."""

    def error(self, r: float, r_hat: float) -> float:
        return float32(1) / (float32(1) + math.exp(r_hat))


class _OfMargin(Loss):
    """Any loss, with `train_rmse` from the chance that the model gives to the wrong order."""

    loss: Loss

    def error(self, r: float, r_hat: float) -> float:
        return self.loss.error(r, r_hat)

    def residual(self, r: float, r_hat: float) -> float:
        return float32(1) / (float32(1) + math.exp(r_hat))


class BiasDifference(Term):
    """b_i − b_j."""

    b: Any = weights("item_biases_", "items")
    j: Any = prepared()

    def score(self, u: int, i: int, row: int) -> float:
        return self.b[i] - self.b[self.j[row]]

    def update(self, u: int, i: int, row: int, e: float) -> None:
        j = self.j[row]
        self.b[i] += self.γ * (e - self.λ * self.b[i])
        self.b[j] += self.γ * (-e - self.λ * self.b[j])


class FactorDifference(ItemVector):
    """q_i − q_j, which p_u multiplies."""

    q: Any = weights("item_factors_", "items", "factors")
    j: Any = prepared()

    def vector(self, i: int, row: int) -> Vector:
        return self.q[i] - self.q[self.j[row]]

    def update(self, i: int, row: int, e: float, p_u: Vector) -> None:
        j = self.j[row]
        self.q[i] += self.γ * (e * p_u - self.λ * self.q[i])
        self.q[j] += self.γ * (-e * p_u - self.λ * self.q[j])


class PairwiseEpochs:
    """An item meets only those of its own block, so the blocks are dealt again now and then."""

    def __init__(self, model: TermModel, X: Rows, loss: Loss) -> None:
        self.model, self.rng = model, np.random.default_rng(model.random_state)
        step: dict[str, Any] = {"γ": "learning_rate", "λ": "reg"}
        terms = [BiasDifference(**step), FactorDifference(**step), UserFactors(**step)]
        self.formula = Formula(terms, model)
        self.formula.is_parallel = True  # j is in the block of i.
        sizes = {"users": len(X.starts) - 1, "items": model.feedback_.n_items}
        self.inputs = Inputs(model, X, sizes | {"factors": model.n_factors})
        are_alike = (X.values == X.values[0]).all()
        self.objective = Objective(
            _OfMargin(loss),
            values=np.ones_like(X.values),
            offset=0.0,
            weights=None if are_alike else X.values,
            mean_weight=1.0 if are_alike else float(X.values.mean(dtype=np.float64)),
            decay=0.1 ** (1 / model.n_epochs),
        )
        self._deal(self._first_weights, afresh=False)

    def _first_weights(self, rng: np.random.Generator) -> dict[str, Floats]:
        """Vectors with a length of about 0.1. A user who likes nothing keeps zeros."""
        starts, (n_users, n_items, n_factors) = self.inputs.rows.starts, self.inputs.sizes.values()
        std = np.float32(0.1 / n_factors**0.5)
        q = std * rng.standard_normal((n_items, n_factors), dtype=np.float32)
        p, n = np.zeros((n_users, n_factors), np.float32), np.searchsorted(starts, starts[-1])
        rng.standard_normal(dtype=np.float32, out=p[:n])
        p[:n] *= std * (np.diff(starts)[:n, np.newaxis] > 0)
        return {
            "item_biases_": np.zeros(n_items, np.float32),
            "item_factors_": q,
            "user_factors_": p,
        }

    def _deal(self, start: Start, *, afresh: bool) -> None:
        given, seed = (self.formula, self.inputs, self.objective), int(self.rng.integers(2**31))
        publish = vars(self.model).update
        self.training = Training(*given, seed, publish=publish, start=start, afresh=afresh)
        self.drawn = np.empty_like(self.training.schedule.items)
        biases, factors, _ = self.training.bound
        biases.j, factors.j = self.drawn, Constants(self.drawn)

    def run_epoch(self, epoch: int) -> float:
        if epoch > 1 and epoch % _EPOCHS_PER_DEAL == 1:
            self._deal(lambda _: self.training.learned(), afresh=True)
        seed = self.rng.integers(2**64, dtype=np.uint64)
        sample_negatives(self.training.schedule, seed, self.drawn)
        return self.training.run_epoch(epoch)

    def publish(self) -> None:
        self.training.publish()


def sample_negatives(schedule: Schedule, seed: np.uint64, drawn: Indices) -> None:
    """For each row, an item that its user doesn't like. If none turns up it is the row's own.

    It comes from the row's own block, so that cells which run at once still share no item.
    """
    n_pairs = schedule.group_size * len(schedule.slot_items) // schedule.n_blocks
    liked = np.zeros((schedule.n_blocks, n_pairs // 8 + 1), np.uint8)  # A bit for a cell's pairs.
    _draw(schedule, seed, liked, drawn)


@kernel
def _draw(schedule: Schedule, seed: np.uint64, liked: NDArray[np.uint8], drawn: Indices) -> None:
    for block in prange(schedule.n_blocks):
        _draw_in_block(schedule, int64(block), seed, liked[block], drawn)


@helper
def _draw_in_block(
    schedule: Schedule, block: int, seed: np.uint64, liked: NDArray[np.uint8], drawn: Indices
) -> None:
    n_blocks, group_size = schedule.n_blocks, schedule.group_size
    block_size = len(schedule.slot_items) // n_blocks
    first = block * block_size
    n_items = block_size - (schedule.slot_items[first + block_size - 1] == UNKNOWN)
    for group in range(len(schedule.slot_users) // group_size):
        rows = rated_rows(schedule, group, block)
        origin = group % n_blocks * group_size * block_size + first
        for row in rows:
            bit = uint64(schedule.local_users[row] * block_size + schedule.items[row] - origin)
            liked[bit >> uint64(3)] |= 1 << (bit & uint64(7))
        for row in rows:
            drawn[row] = schedule.items[row]
            for attempt in range(_MOST_DRAWS):
                j = first + random_below(n_items, seed, int64(row) * _MOST_DRAWS + attempt)
                bit = uint64(schedule.local_users[row] * block_size + j - origin)
                if not liked[bit >> uint64(3)] >> (bit & uint64(7)) & 1:
                    drawn[row] = j
                    break
        for row in rows:
            bit = uint64(schedule.local_users[row] * block_size + schedule.items[row] - origin)
            liked[bit >> uint64(3)] = 0
