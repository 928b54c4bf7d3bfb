"""One epoch of stochastic gradient descent. It is compiled for each model's own terms and loss.

Each block of items takes the same steps in a wave: its cell on every diagonal and, in a model with
sums, a step before those and one after. A cell can start once its users have left the next block.
The results don't depend on which worker takes a step.
"""

from typing import Any

from numba import float32, int64, prange, uint32, uint64

from cfnumba.arrays import Doubles, Floats
from cfnumba.jit.atomics import (
    Reference,
    StepCounters,
    claim,
    dereference,
    finish,
    new_counters,
    pause,
    progress_of,
    reference_to,
)
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.simd import prefetch, total
from cfnumba.jit.sparse import Offsets
from cfnumba.jit.structs import Struct, for_worker, moved_to
from cfnumba.models.koren.driver.formula import JoinedTerms, Nothing
from cfnumba.models.koren.driver.interface import Loss
from cfnumba.models.koren.driver.schedule import Schedule, first_slot, rated_rows
from cfnumba.models.koren.driver.stopwatch import CELL, CLOSE, GATHER, OPEN, SCATTER, WAIT, Notes

_ROWS_AHEAD = 3
"""About as many rows are trained in the time that a fetch from memory takes."""
_FINISHED = -1


class FarWeights(Struct):
    """Matrices by item whose rows leave the cache between two uses, and so are fetched ahead."""

    matrices: tuple[Floats, ...]

    def fetch(self, u: int, i: int) -> None:
        for matrix in self.matrices:
            prefetch(matrix, i)


class Epoch(Struct):
    """All that the cells of an epoch read and write."""

    schedule: Schedule
    terms: JoinedTerms
    loss: Loss
    targets: Floats
    row_weights: Floats | None
    far_weights: FarWeights | Nothing
    squared_errors: Doubles
    """By block, so that their sum does not depend on the threads."""
    notes: Notes

    def _compiled_field(self, name: str) -> Any:
        if name == "schedule":  # Each array costs time to compile, and no cell reads these.
            return self.schedule._replace(slot_users=None, slot_items=None)  # type: ignore[arg-type]
        return super()._compiled_field(name)


@inlined
def _weighted(e: float, row_weights: Floats | None, row: int) -> float:
    """None compiles to nothing, where a test in each row would cost 3%."""
    return e if row_weights is None else e * row_weights[row]


@helper
def _train_cell(shared: Reference, group: int, block: int, worker: int) -> None:
    epoch: Epoch = for_worker(dereference(shared), worker)
    epoch.notes.enter(CELL)
    schedule, terms = epoch.schedule, epoch.terms
    rows, first = rated_rows(schedule, group, block), first_slot(schedule, group)
    if rows.start == rows.stop:
        return
    last, squared_error = rows.stop - uint64(1), float32(0)
    u, i = uint32(first + schedule.local_users[rows.start]), schedule.items[rows.start]
    product = terms.product(u, i, rows.start)
    for row in rows:
        later = min(row + uint64(_ROWS_AHEAD), last)
        later_u, later_i = uint32(first + schedule.local_users[later]), schedule.items[later]
        epoch.far_weights.fetch(later_u, later_i)
        terms.matches.fetch(later_u, later_i)

        numbers = terms.numbers_for(u, i, row, worker)
        r, r_hat = epoch.targets[row], float32(numbers.score(u, i, row)) + product
        e = _weighted(float32(epoch.loss.error(r, r_hat)), epoch.row_weights, row)
        squared_error += float32(epoch.loss.residual(r, r_hat)) ** 2
        numbers.update(u, i, row, e)

        # This row's update and the next row's product share one loop, which is a fifth quicker.
        # Two sums take turns, so that an addition need not wait for the one before it.
        next_row = min(row + uint64(1), last)
        next_u, next_i = uint32(first + schedule.local_users[next_row]), schedule.items[next_row]
        even, odd, column = terms.lanes.zero(), terms.lanes.zero(), 0
        while column < terms.lanes.matrix.shape[1]:
            users, items = moved_to(terms.user_side, column), moved_to(terms.item_side, column)
            user_vector, item_vector = users.vector(u, row), items.vector(i, row)
            users.update(u, row, e, item_vector)
            items.update(i, row, e, user_vector)
            even, odd = odd, even + users.vector(next_u, next_row) * items.vector(next_i, next_row)
            column = terms.lanes.after(column)
        u, i, product = next_u, next_i, total(even + odd)
    epoch.squared_errors[block] += squared_error


class Turns(Struct):
    """How far each block has come."""

    counters: StepCounters
    n_blocks: int
    has_sums: int
    n_waves: int
    n_workers: int

    def steps_in_wave(self) -> int:
        return self.n_blocks + 2 * self.has_sums

    def after(self, block: int, ahead: int) -> int:
        return block + ahead - self.n_blocks * (block + ahead >= self.n_blocks)

    def can_start(self, block: int, step: int) -> bool:
        diagonal = step % self.steps_in_wave() - self.has_sums
        # The first cells read every block's part of z, and the last step every group's G.
        needs_all = self.has_sums and (diagonal == 0 or diagonal == self.n_blocks)
        for ahead in range(1, self.n_blocks if needs_all else 2):
            if progress_of(self.counters, self.after(block, ahead))[0] < step:
                return False
        return True


@helper
def _take_turn(turns: Turns, worker: int) -> tuple[int, int]:
    """Claim a block's next step, or get `_FINISHED` for the block if none is left.

    A worker keeps to its own blocks, whose items are in its cache, while any of them can go on.
    """
    home = worker * turns.n_blocks // turns.n_workers
    n_own = (worker + 1) * turns.n_blocks // turns.n_workers - home
    n_steps, n_tries = turns.n_waves * turns.steps_in_wave(), 0
    while True:
        chosen, earliest, any_left = _FINISHED, n_steps, False
        for turn in range(turns.n_blocks):
            if turn == n_own and chosen != _FINISHED:
                break
            block = turns.after(home, turn)
            step, running = progress_of(turns.counters, block)
            any_left |= step + running < n_steps
            if not running and step < earliest and turns.can_start(block, step):
                chosen, earliest = block, step
        if not any_left or (chosen != _FINISHED and claim(turns.counters, chosen, earliest)):
            return chosen, earliest
        n_tries += 1
        pause(n_tries)


@helper
def _run_sums(shared: Reference, group: int, block: int, phase: int, worker: int) -> None:
    epoch: Epoch = dereference(shared)
    for_worker(epoch.notes, worker).enter(phase)
    epoch.terms.user_side._run_phase(epoch.schedule, group, block, phase)


@helper
def _work(shared: Reference, worker: int) -> None:
    epoch, waves, turns = dereference(shared)
    while True:
        block, step = _take_turn(turns, worker)
        if block == _FINISHED:
            return
        wave, diagonal = divmod(step, turns.steps_in_wave())
        diagonal, n_blocks = diagonal - turns.has_sums, turns.n_blocks
        if not 0 <= diagonal < n_blocks:
            phase = GATHER if diagonal < 0 else SCATTER
            _run_sums(epoch, waves[wave] * n_blocks, block, phase, worker)
        else:
            group = waves[wave] * n_blocks + turns.after(block, diagonal)
            if turns.has_sums and diagonal == 0:
                _run_sums(epoch, group, block, int64(OPEN), worker)
            _train_cell(epoch, group, block, worker)
            if turns.has_sums and diagonal == n_blocks - 1:
                _run_sums(epoch, group, block, int64(CLOSE), worker)
        for_worker(dereference(epoch).notes, worker).enter(WAIT)
        finish(turns.counters, block)


@kernel
def _train_waves(epoch: Epoch, waves: Offsets, turns: Turns) -> None:
    shared = reference_to((reference_to(epoch), waves, turns))
    for worker in prange(turns.n_workers):
        _work(shared, int64(worker))


def train_waves(epoch: Epoch, waves: Offsets, has_sums: bool, n_workers: int) -> None:
    """Train on some waves, in this order. `has_sums` is whether any term is a `RunningSum`."""
    n_blocks = epoch.schedule.n_blocks
    turns = Turns(new_counters(n_blocks), n_blocks, int(has_sums), len(waves), n_workers)
    _train_waves(epoch.compiled(), waves, turns.compiled())
