"""The sums z = |R(u)|^-½ Σ d_uj x_j + |N(u)|^-½ Σ y_j, at a cost of O(ratings × factors).

While one user's n ratings are visited, every y_j of theirs gets the same affine map. So z is
gathered before a wave and follows the ratings by itself, along with the gradient G. After the
wave, y_j = κⁿ y_j + |N(u)|^-½ G and x_j = κⁿ x_j + |R(u)|^-½ d_uj G.
"""

from typing import NamedTuple

import numpy as np
from numba import prange

from cfnumba.arrays import Codes, Floats
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.simd import LANES, load, next_column, splat, store
from cfnumba.jit.sparse import Indices, Offsets, Rows
from cfnumba.models.koren.rules import Terms
from cfnumba.models.koren.schedule import Schedule, all_visits, rated_visits


class Sums(NamedTuple):
    x: Floats
    y: Floats
    x_weights: Floats
    """|R(u)|^-½ d_uj of each visit."""
    y_weights: Floats
    """|N(u)|^-½, by slot."""
    gains: Floats
    """How far z moves for a unit of G, by slot: 1 + Σ d_uj² / |R(u)|."""
    n_ratings: Indices
    """By slot."""
    keep_powers: Floats
    """κ⁰, κ¹, κ², ..."""
    z: Floats
    """By seat, like `gradients` and `n_visited`."""
    gradients: Floats
    n_visited: Indices
    block_z: Floats
    """Each block's part of z, by block and then seat."""
    own_gradients: Floats
    """What each x_i must not take from G, with `leave_own_out`."""


@inlined
def _mix_rows(
    keep: float, target: Floats, row: int, weight: float, source: Floats, source_row: int
) -> None:
    f = 0
    while f < target.shape[1]:
        store(target, row, f, keep * load(target, row, f) + weight * load(source, source_row, f))
        f = next_column(target, f)


@inlined
def _clear_row(matrix: Floats, row: int) -> None:
    for f in range(0, matrix.shape[1], LANES):
        store(matrix, row, f, splat(0))


@helper
def gather_block(schedule: Schedule, sums: Sums, terms: Terms, wave: int, block: int) -> None:
    """One block's part of z, for every user of the wave."""
    wave_size = len(sums.z)
    first_row, y_weights = block * wave_size, sums.y_weights[wave * wave_size :]
    for group in range(wave * schedule.n_blocks, (wave + 1) * schedule.n_blocks):
        for place in all_visits(schedule, group, block):
            seat, item = schedule.seats[place], schedule.items[place]
            _mix_rows(1, sums.block_z, first_row + seat, y_weights[seat], sums.y, item)
        if terms.x:
            for place in rated_visits(schedule, group, block):
                seat, item = schedule.seats[place], schedule.items[place]
                _mix_rows(1, sums.block_z, first_row + seat, sums.x_weights[place], sums.x, item)


@helper
def open_group(schedule: Schedule, sums: Sums, group: int) -> None:
    """Add up the blocks' parts of z for a group's users, and start their G at zero."""
    first_seat = group % schedule.n_blocks * schedule.group_size
    for seat in range(first_seat, first_seat + schedule.group_size):
        _clear_row(sums.z, seat)
        _clear_row(sums.gradients, seat)
        sums.n_visited[seat] = 0
        for row in range(seat, len(sums.block_z), len(sums.z)):
            _mix_rows(1, sums.z, seat, 1, sums.block_z, row)


@helper
def scatter_block(schedule: Schedule, sums: Sums, terms: Terms, wave: int, block: int) -> None:
    """Pass the wave's gradients on to one block's x and y."""
    wave_size = len(sums.z)
    y_weights, n_ratings = sums.y_weights[wave * wave_size :], sums.n_ratings[wave * wave_size :]
    for group in range(wave * schedule.n_blocks, (wave + 1) * schedule.n_blocks):
        for place in all_visits(schedule, group, block):
            seat, item = schedule.seats[place], schedule.items[place]
            keep = sums.keep_powers[n_ratings[seat]]
            _mix_rows(keep, sums.y, item, y_weights[seat], sums.gradients, seat)
        if terms.x:
            for place in rated_visits(schedule, group, block):
                seat, item = schedule.seats[place], schedule.items[place]
                keep = sums.keep_powers[n_ratings[seat]]
                _mix_rows(keep, sums.x, item, sums.x_weights[place], sums.gradients, seat)
                if terms.leave_own_out:
                    _mix_rows(1, sums.x, item, -1, sums.own_gradients, item)
                    _clear_row(sums.own_gradients, item)
    for row in range(block * wave_size, (block + 1) * wave_size):
        _clear_row(sums.block_z, row)


@kernel
def add_normalized_sums(
    rows: Rows, users: Codes, vectors: Floats, weighted: bool, sums: Floats
) -> None:
    """Add each user's |N(u)|^-½ Σ y_j to `sums`, or if `weighted` their |R(u)|^-½ Σ d_uj x_j."""
    for n in prange(len(users)):
        total, count = np.zeros(vectors.shape[1], dtype=np.float32), 0
        for entry in range(rows.starts[users[n]], rows.starts[users[n] + 1]):
            weight = rows.values[entry] if weighted else np.float32(1)
            if not np.isnan(weight):
                vector = vectors[rows.columns[entry]]
                for f in range(len(total)):
                    total[f] += weight * vector[f]
                count += 1
        norm = np.float32(max(count, 1) ** -0.5)
        for f in range(len(total)):
            sums[n, f] += norm * total[f]


@kernel
def weigh_residuals(
    starts: Offsets, residuals: Floats, n_ratings: Indices, stretch: float, gains: Floats
) -> None:
    """Turn each d_uj into the weight of x_j, in place, and work out each user's gain."""
    for user in prange(len(gains)):
        norm, gain = stretch / np.sqrt(max(n_ratings[user], 1)), 1.0
        for entry in range(starts[user], starts[user + 1]):
            if not np.isnan(residuals[entry]):
                residuals[entry] *= norm
                gain += residuals[entry] ** 2
        gains[user] = gain
