"""One epoch of stochastic gradient descent. It is compiled for each model's own terms and loss."""

from typing import Any

from numba import float32, int64, prange, uint32, uint64

from cfnumba.arrays import Doubles, Floats
from cfnumba.jit.atomics import Reference, dereference, finish, reference_to
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.simd import prefetch, total
from cfnumba.jit.sparse import Indices, Offsets
from cfnumba.jit.structs import Struct, moved_to
from cfnumba.models.koren.driver.formula import Formula, Nothing
from cfnumba.models.koren.driver.interface import Loss
from cfnumba.models.koren.driver.running_sums import CLOSE, GATHER, OPEN, SCATTER
from cfnumba.models.koren.driver.schedule_kernels import Schedule, first_slot, rated_rows
from cfnumba.models.koren.driver.turns import FINISHED, Turns, take_turn

_ROWS_AHEAD = 3


class RowWeights(Struct):
    weights: Floats

    def weighted(self, e: float, row: int) -> float:
        return e * self.weights[row]


class FarWeights(Struct):
    """Matrices by item whose rows leave the cache between two uses, and so are fetched ahead."""

    matrices: tuple[Floats, ...]

    def fetch(self, items: Indices, row: int) -> None:
        for matrix in self.matrices:
            prefetch(matrix, items[row])


class Epoch(Struct):
    """All that the cells of an epoch read and write."""

    schedule: Schedule
    formula: Formula
    loss: Loss
    targets: Floats
    row_weights: RowWeights | Nothing
    far_weights: FarWeights | Nothing
    squared_errors: Doubles
    """By block, so that their sum does not depend on the threads."""


@helper
def _train_cell(shared: Reference, group: int, block: int) -> None:
    epoch: Epoch = dereference(shared)
    schedule, formula = epoch.schedule, epoch.formula
    rows, first = rated_rows(schedule, group, block), first_slot(schedule, group)
    if rows.start == rows.stop:
        return
    last, squared_error = rows.stop - uint64(1), float32(0)
    u, i = uint32(first + schedule.seats[rows.start]), schedule.items[rows.start]
    product = formula.product(u, i, rows.start)
    for row in rows:
        epoch.far_weights.fetch(schedule.items, min(row + uint64(_ROWS_AHEAD), last))

        numbers = formula.numbers_for(u, i, row, block)
        r, r_hat = epoch.targets[row], float32(numbers.score(u, i, row)) + product
        e = epoch.row_weights.weighted(float32(epoch.loss.error(r, r_hat)), row)
        squared_error += float32(epoch.loss.residual(r, r_hat)) ** 2
        numbers.update(u, i, row, e)

        # This row's update and the next row's product share one loop, which is a fifth quicker.
        # Two sums take turns, so that an addition need not wait for the one before it.
        next_row = min(row + uint64(1), last)
        next_u, next_i = uint32(first + schedule.seats[next_row]), schedule.items[next_row]
        even, odd, column = formula.lanes.zero(), formula.lanes.zero(), 0
        while column < formula.lanes.matrix.shape[1]:
            users, items = moved_to(formula.user_side, column), moved_to(formula.item_side, column)
            user_vector, item_vector = users.vector(u, row), items.vector(i, row)
            users.update(u, row, e, item_vector)
            items.update(i, row, e, user_vector)
            even, odd = odd, even + users.vector(next_u, next_row) * items.vector(next_i, next_row)
            column = formula.lanes.after(column)
        u, i, product = next_u, next_i, total(even + odd)
    epoch.squared_errors[block] += squared_error


@helper
def _run_sums(sums: Reference, schedule: Schedule, group: int, block: int, phase: int) -> None:
    dereference(sums).run_phase(schedule, group, block, phase)


@helper
def _work(shared: Reference, worker: int) -> None:
    epoch, sums, schedule, waves, turns = dereference(shared)
    while True:
        block, step = take_turn(turns, worker)
        if block == FINISHED:
            return
        wave, diagonal = divmod(step, turns.steps_in_wave())
        diagonal, n_blocks = diagonal - turns.has_sums, schedule.n_blocks
        if not 0 <= diagonal < n_blocks:
            phase = GATHER if diagonal < 0 else SCATTER
            _run_sums(sums, schedule, waves[wave] * n_blocks, block, phase)
        else:
            group = waves[wave] * n_blocks + turns.after(block, diagonal)
            if diagonal == 0:
                _run_sums(sums, schedule, group, block, int64(OPEN))
            _train_cell(epoch, group, block)
            if diagonal == n_blocks - 1:
                _run_sums(sums, schedule, group, block, int64(CLOSE))
        finish(turns.counters, block)


@kernel
def train_waves(epoch: Epoch, sums: Any, waves: Offsets, turns: Turns) -> None:
    """Train on some waves. `sums` are the model's `RunningSum` terms, as one."""
    shared = reference_to((reference_to(epoch), reference_to(sums), epoch.schedule, waves, turns))
    for worker in prange(turns.n_workers):
        _work(shared, int64(worker))
