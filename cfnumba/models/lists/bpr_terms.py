"""BPR's terms and loss for the SGD driver. Each row is a liked item i, against a drawn item j."""

import math
from typing import Any

import numpy as np
from numba import float32, int64, uint64
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN
from cfnumba.jit.compiling import kernel
from cfnumba.jit.shares import on_threads, slices
from cfnumba.jit.sparse import Indices
from cfnumba.models.koren.driver.interface import ItemVector, Loss, Term, Vector, prepared, weights
from cfnumba.models.koren.driver.schedule_kernels import Schedule, random_below, rated_rows

_MOST_DRAWS = 16


class PairwiseLogistic(Loss):
    """−ln σ(r̂), where r̂ is r̂_ui − r̂_uj."""

    def error(self, r: float, r_hat: float) -> float:
        return float32(1) / (float32(1) + math.exp(r_hat))

    def residual(self, r: float, r_hat: float) -> float:
        """The chance that the model gives to the wrong order."""
        return self.error(r, r_hat)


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

    def start(self, model: Any, rng: np.random.Generator) -> None:
        self.q[:] = model.init_std * rng.standard_normal(self.q.shape, dtype=np.float32)


def draw_unliked(schedule: Schedule, seed: np.uint64, drawn: Indices) -> None:
    """For each row, an item that its user doesn't like. If none turns up it is the row's own.

    It comes from the row's own block, so that cells which run at once still share no item.
    """
    n_pairs = schedule.group_size * len(schedule.slot_items) // schedule.n_blocks

    def draw(blocks: slice) -> None:
        liked = np.zeros(n_pairs // 8 + 1, dtype=np.uint8)  # A bit for each pair of a cell.
        _draw_in_blocks(schedule, blocks.start, blocks.stop, seed, liked, drawn)

    list(on_threads(draw, slices(schedule.n_blocks, 1)))


@kernel
def _draw_in_blocks(
    schedule: Schedule,
    start: int,
    stop: int,
    seed: np.uint64,
    liked: NDArray[np.uint8],
    drawn: Indices,
) -> None:
    n_blocks, group_size = schedule.n_blocks, schedule.group_size
    block_size = len(schedule.slot_items) // n_blocks
    for block in range(start, stop):
        first = block * block_size
        n_items = block_size - (schedule.slot_items[first + block_size - 1] == UNKNOWN)
        for group in range(len(schedule.slot_users) // group_size):
            rows = rated_rows(schedule, group, block)
            origin = group % n_blocks * group_size * block_size + first
            for row in rows:
                bit = uint64(schedule.seats[row] * block_size + schedule.items[row] - origin)
                liked[bit >> uint64(3)] |= 1 << (bit & uint64(7))
            for row in rows:
                drawn[row] = schedule.items[row]
                for attempt in range(_MOST_DRAWS):
                    j = first + random_below(n_items, seed, int64(row) * _MOST_DRAWS + attempt)
                    bit = uint64(schedule.seats[row] * block_size + j - origin)
                    if not liked[bit >> uint64(3)] >> (bit & uint64(7)) & 1:
                        drawn[row] = j
                        break
            for row in rows:
                bit = uint64(schedule.seats[row] * block_size + schedule.items[row] - origin)
                liked[bit >> uint64(3)] = 0
