"""One epoch of stochastic gradient descent, for every model that is built from Koren's formula."""

from typing import NamedTuple

import numpy as np
from numba import prange, uint32, uint64

from cfnumba.arrays import Doubles, Floats
from cfnumba.jit.atomics import (
    PhaseCounters,
    Reference,
    claim,
    dereference,
    finish,
    reference_to,
    wait_for,
)
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.simd import prefetch
from cfnumba.jit.sparse import Offsets, Rows
from cfnumba.models.koren.factor_rules import Factors, factor_score, update_factors
from cfnumba.models.koren.neighbor_rules import (
    Neighborhood,
    line_up,
    match_line,
    prefetch_item,
    put_back,
    switch_user,
    update_line,
)
from cfnumba.models.koren.rules import Biases, Steps, Terms, Visit, bias_score, update_biases
from cfnumba.models.koren.schedule import Schedule, item_ahead, rated_visits
from cfnumba.models.koren.sum_rules import Sums, gather_block, open_group, scatter_block
from cfnumba.models.koren.time_rules import Times, time_score, update_times

_FLOATS_IN_CACHE = 1 << 18


class Job(NamedTuple):
    """All that an epoch reads and writes. The arrays of a term that is off are empty."""

    terms: Terms
    steps: Steps
    schedule: Schedule
    targets: Floats
    """What each visit should predict."""
    biases: Biases
    factors: Factors
    sums: Sums
    neighborhood: Neighborhood
    residuals: Rows
    times: Times
    squared_errors: Doubles
    """By block, so that their sum does not depend on the threads."""


@inlined
def _visit(job: Job, terms: Terms, first_slot: int, place: int) -> Visit:
    seat, item = job.schedule.seats[place], job.schedule.items[place]
    deviation = own_weight = own_keep = np.float32(0)
    if terms.time:
        deviation = job.times.deviations[place]
    if terms.leave_own_out:
        own_weight = job.sums.x_weights[place]
        own_keep = job.sums.keep_powers[job.sums.n_visited[seat]]
    return Visit(place, uint32(first_slot + seat), seat, item, deviation, own_weight, own_keep)


@inlined
def _train_neighbors(
    job: Job, visit: Visit, user: int, error: np.float32, scratch: Floats
) -> np.float32:
    """Take the last term from the error, update its weights, and return the error."""
    schedule, hood = job.schedule, job.neighborhood
    item = uint32(schedule.slot_items[visit.item])
    line = line_up(hood, job.residuals, user, item, scratch)
    prefetch_item(hood, schedule.slot_items[item_ahead(schedule, visit.place, 1)])
    match = match_line(line, scratch, hood.normalize)
    update_line(line, scratch, match, error - match.score, job.steps.neighbor)
    put_back(hood, job.residuals, user, item, scratch)
    return error - match.score


@inlined
def _train_cell(job: Job, terms: Terms, group: int, block: int, scratch: Floats) -> None:
    schedule, places = job.schedule, rated_visits(job.schedule, group, block)
    if places.start == places.stop:
        return
    first_slot = (group - group % schedule.n_blocks) * schedule.group_size
    # In the small waves of the sums, a large catalogue's q_i leaves the cache between two uses.
    q_is_far = terms.y and job.factors.q.size > _FLOATS_IN_CACHE
    visit = _visit(job, terms, first_slot, places.start)
    score = factor_score(job.factors, job.sums, terms, visit)
    squared_error, held, last = np.float32(0), -1, places.stop - uint64(1)
    for place in places:
        if q_is_far:
            prefetch(job.factors.q, item_ahead(schedule, place, 4))
        error = job.targets[place] - bias_score(job.biases, visit) - score
        if terms.time:
            error -= time_score(job.times, visit)
        if terms.neighbors:
            held = switch_user(job.residuals, held, schedule.slot_users[visit.user], scratch)
            error = _train_neighbors(job, visit, held, error, scratch)
        squared_error += error * error

        update_biases(job.biases, visit, error, job.steps.bias)
        if terms.time:
            update_times(job.times, visit, error, job.steps)
        if terms.leave_own_out:
            job.sums.n_visited[visit.seat] += 1
        following = _visit(job, terms, first_slot, min(place + uint64(1), last))
        score = update_factors(job.factors, job.sums, terms, visit, error, job.steps, following)
        visit = following
    switch_user(job.residuals, held, -1, scratch)
    job.squared_errors[block] += squared_error


@helper
def _run_diagonal(shared: Reference, wave: int, diagonal: int, block: int, scratch: Floats) -> None:
    job: Job = dereference(shared)
    terms, n_blocks = job.terms, job.schedule.n_blocks
    group = wave * n_blocks + (block + diagonal) % n_blocks
    if terms.y and diagonal == 0:
        open_group(job.schedule, job.sums, group)
    # Given constant switches, the compiler writes a loop without them for SVD and for SVD++.
    if terms.x or terms.neighbors or terms.time:
        _train_cell(job, terms, group, block, scratch)
    elif terms.y:
        _train_cell(job, Terms(True, False, True, False, False, False), group, block, scratch)
    else:
        _train_cell(job, Terms(True, False, False, False, False, False), group, block, scratch)


@helper
def _work(
    shared: Reference, waves: Offsets, board: PhaseCounters, scratches: Floats, worker: int
) -> None:
    """Take part in every phase. Starting from its `home` block keeps a worker's items in cache."""
    job: Job = dereference(shared)
    n_blocks, phase = job.schedule.n_blocks, 0
    home, scratch = worker * n_blocks // len(scratches), scratches[worker]
    for wave in waves:
        # The sums add a phase before the diagonals, and one after them.
        for diagonal in range(-job.terms.y, n_blocks + job.terms.y):
            for turn in range(n_blocks):
                block = (home + turn) % n_blocks
                if not claim(board, block, phase):
                    continue
                if diagonal < 0:
                    gather_block(job.schedule, job.sums, job.terms, wave, block)
                elif diagonal < n_blocks:
                    _run_diagonal(shared, wave, diagonal, block, scratch)
                else:
                    scatter_block(job.schedule, job.sums, job.terms, wave, block)
                finish(board)
            phase += 1
            wait_for(board, phase * n_blocks)


@kernel
def train_waves(job: Job, waves: Offsets, board: PhaseCounters, scratches: Floats) -> None:
    """Train on some waves, with a worker for each row of `scratches`."""
    shared = reference_to(job)
    for worker in prange(len(scratches)):
        _work(shared, waves, board, scratches, worker)
