"""One epoch of stochastic gradient descent. It is compiled for each model's own terms and loss.

Each block of items takes the same steps in a wave: it meets every group to train their cell. In a
model with sums it also meets them all before that, to gather, and after it, to scatter. A step can
start once its users have left the block that they met last. The results don't depend on which
worker takes it.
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
from cfnumba.jit.simd import prefetch, prefetch_run, total
from cfnumba.jit.sparse import Offsets
from cfnumba.jit.structs import Struct, for_worker, moved_to
from cfnumba.models.koren.driver.formula import JoinedTerms, Nothing
from cfnumba.models.koren.driver.interface import Loss
from cfnumba.models.koren.driver.schedule import (
    Schedule,
    first_slot,
    group_met,
    pair_at,
    rated_rows,
)
from cfnumba.models.koren.driver.stopwatch import CELL, CLOSE, GATHER, OPEN, SCATTER, Notes

_ROWS_AHEAD = 3
"""About as many rows are trained in the time that a fetch from memory takes."""
_TRIES_BEFORE_HELPING = 15_000
"""A tenth of a millisecond. A shorter wait costs less than moving a block to another core."""
_WAVES_OF_HELP = 4
"""A worker that needed help may have lost its core, so for a while it isn't awaited."""
_FINISHED = -1


class FarWeights(Struct):
    """Matrices whose rows leave the cache between two uses, and so are fetched ahead."""

    by_item: tuple[Floats, ...]
    by_user: tuple[Floats, ...]

    def fetch(self, u: int, i: int) -> None:
        for matrix in self.by_item:
            prefetch(matrix, i)

    def fetch_group(self, first: int, end: int) -> None:
        """They may be in another core's cache, and one by one each would be a long wait."""
        for matrix in self.by_user:
            prefetch_run(matrix, first * matrix.shape[1], end * matrix.shape[1], to_write=True)


class Epoch(Struct):
    """All that the cells of an epoch read and write."""

    schedule: Schedule
    terms: JoinedTerms
    loss: Loss
    targets: Floats
    row_weights: Floats | None
    far_weights: FarWeights | Nothing
    squared_errors: Doubles
    """A row for each block, so that their sum does not depend on the threads."""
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
    schedule, terms = epoch.schedule, epoch.terms
    rows, first = rated_rows(schedule, group, block), first_slot(schedule, group)
    if rows.start == rows.stop:
        return
    epoch.notes.begin(CELL)
    epoch.far_weights.fetch_group(group * schedule.group_size, (group + 1) * schedule.group_size)
    last, squared_error = rows.stop - uint64(1), float32(0)
    u, i = pair_at(schedule, first, rows.start)
    product = terms.product(u, i, rows.start)
    for row in rows:
        next_row, later = min(row + uint64(1), last), min(row + uint64(_ROWS_AHEAD), last)
        later_u, later_i = pair_at(schedule, first, later)
        epoch.far_weights.fetch(later_u, later_i)
        terms.matches.fetch(later_u, later_i)

        numbers = terms.numbers_for(u, i, row, worker)
        next_u, next_i = pair_at(schedule, first, next_row)
        terms.matches.find_early(next_u, next_i, next_row, worker)
        r, r_hat = epoch.targets[row], float32(numbers.score(u, i, row)) + product
        e = _weighted(float32(epoch.loss.error(r, r_hat)), epoch.row_weights, row)
        squared_error += float32(epoch.loss.residual(r, r_hat)) ** 2
        numbers.update(u, i, row, e)

        # This row's update and the next row's product share one loop, which is a fifth quicker.
        # Two sums take turns, so that an addition need not wait for the one before it.
        next_u, next_i = pair_at(schedule, first, next_row)  # Keeping them would take registers.
        even, odd, column = terms.lanes.zero(), terms.lanes.zero(), 0
        while column < terms.lanes.matrix.shape[1]:
            users, items = moved_to(terms.user_side, column), moved_to(terms.item_side, column)
            user_vector, item_vector = users.vector(u, row), items.vector(i, row)
            users.update(u, row, e, item_vector)
            items.update(i, row, e, user_vector)
            even, odd = odd, even + users.vector(next_u, next_row) * items.vector(next_i, next_row)
            column = terms.lanes.after(column)
        u, i, product = next_u, next_i, total(even + odd)
    epoch.squared_errors[block, 0] += squared_error
    epoch.notes.end(CELL)


class Turns(Struct):
    """How far each block has come."""

    counters: StepCounters
    n_blocks: int
    has_sums: int
    n_waves: int
    n_workers: int
    patience: int
    """How many tries a worker waits for its own blocks, before it helps with others."""

    def steps_in_wave(self) -> int:
        return self.n_blocks * (1 + 2 * self.has_sums)

    def wave_and_turn(self, step: int) -> tuple[int, int]:
        """The cells are trained in turns 0 to B − 1."""
        wave, place = divmod(uint32(step), uint32(self.steps_in_wave()))
        return int64(wave), int64(place) - self.n_blocks * self.has_sums

    def can_start(self, block: int, step: int) -> bool:
        _, turn = self.wave_and_turn(step)
        met_last = group_met(group_met(block, turn, self.n_blocks), turn - 1, self.n_blocks)
        return progress_of(self.counters, met_last)[0] >= step

    def best_step(self, first: int, end: int) -> tuple[int, int, bool]:
        """Of some blocks: one that can go on, its step, and whether any has a step left.

        It is the one that is furthest on, whose items and users are the likeliest to be in cache.
        """
        chosen, best, any_left = _FINISHED, -1, False
        for block in range(first, end):
            step, running = progress_of(self.counters, block)
            is_left = step + running < self.n_waves * self.steps_in_wave()
            if is_left and not running and step > best and self.can_start(block, step):
                chosen, best = block, step
            any_left |= is_left
        return chosen, best, any_left


@helper
def _take_turn(turns: Turns, worker: int, patience: int) -> tuple[int, int, bool]:
    """Claim a block's next step, or get `_FINISHED` if none is left, and tell if it is another's.

    A worker keeps to its own blocks, whose items are in its cache, for `patience` tries.
    """
    first = worker * turns.n_blocks // turns.n_workers
    end, n_tries = (worker + 1) * turns.n_blocks // turns.n_workers, 0
    while True:
        block, step, any_left = turns.best_step(first, end)
        if block == _FINISHED and (n_tries >= patience or not any_left):
            block, step, any_left = turns.best_step(0, turns.n_blocks)
        if not any_left or (block != _FINISHED and claim(turns.counters, block, step)):
            return block, step, not first <= block < end
        n_tries += 1
        pause(n_tries - patience)


@helper
def _run_sums(shared: Reference, group: int, block: int, phase: int, worker: int) -> None:
    epoch: Epoch = dereference(shared)
    notes = for_worker(epoch.notes, worker)
    notes.begin(phase)
    epoch.terms.user_side._run_phase(epoch.schedule, group, block, phase)
    notes.end(phase)


@helper
def _work(shared: Reference, worker: int) -> None:
    epoch, waves, turns = dereference(shared)
    n_blocks, wave, helps_until = turns.n_blocks, 0, 0
    while True:
        patience = 0 if wave < helps_until else turns.patience
        block, step, helps = _take_turn(turns, worker, patience)
        if block == _FINISHED:
            return
        wave, turn = turns.wave_and_turn(step)
        if helps and patience:
            helps_until = wave + _WAVES_OF_HELP
        group = waves[wave] * n_blocks + group_met(block, turn, n_blocks)
        if not 0 <= turn < n_blocks:
            _run_sums(epoch, group, block, GATHER if turn < 0 else SCATTER, worker)
        else:
            if turns.has_sums and turn == 0:
                _run_sums(epoch, group, block, int64(OPEN), worker)
            _train_cell(epoch, group, block, worker)
            if turns.has_sums and turn == n_blocks - 1:
                _run_sums(epoch, group, block, int64(CLOSE), worker)
        finish(turns.counters, block)


@kernel
def _train_waves(epoch: Epoch, waves: Offsets, turns: Turns) -> None:
    shared = reference_to((reference_to(epoch), waves, turns))
    for worker in prange(turns.n_workers):
        _work(shared, int64(worker))


def train_waves(epoch: Epoch, waves: Offsets, has_sums: bool, n_workers: int) -> None:
    """Train on some waves, in this order. `has_sums` is whether any term is a `RunningSum`."""
    n_blocks = epoch.schedule.n_blocks
    # Without sums a cell is long enough to pay for moving its block. Unequal shares need help.
    patience = _TRIES_BEFORE_HELPING if has_sums and n_blocks % n_workers == 0 else 0
    turns = Turns(new_counters(n_blocks), n_blocks, int(has_sums), len(waves), n_workers, patience)
    _train_waves(epoch.compiled(), waves, turns.compiled())
