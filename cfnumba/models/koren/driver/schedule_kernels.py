"""The order in which an epoch visits the ratings.

Users come in waves. A wave's users are cut into B groups and the items into B blocks, which makes
B × B cells. The cells of one diagonal share no user and no item, so they can run at once.

Users and items are renumbered into slots, so that a group's or a block's weights lie together.
A user's seat is its slot's place within the wave. A row is a rating's place in this order.
"""

from typing import NamedTuple

import numpy as np
from numba import prange, uint64
from numpy.typing import NDArray

from cfnumba.arrays import Codes
from cfnumba.jit.atomics import Reference, dereference, reference_to
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.sparse import Indices, Offsets, Rows

_LOOK_AHEAD = 16


class Schedule(NamedTuple):
    n_blocks: int
    group_size: int
    slot_users: Codes
    """The user in each slot, or −1 in a spare one."""
    slot_items: Codes
    cell_starts: Offsets
    """Two runs of rows for each cell: its ratings, and then its pairs with no rating."""
    seats: NDArray[np.uint16]
    """For each row, the user's seat."""
    items: Indices
    """For each row, the item's slot."""

    @property
    def wave_size(self) -> int:
        return self.n_blocks * self.group_size

    @property
    def n_waves(self) -> int:
        return len(self.slot_users) // self.wave_size


@inlined
def rated_rows(schedule: Schedule, group: int, block: int) -> range:
    run = 2 * (group * schedule.n_blocks + block)
    return range(uint64(schedule.cell_starts[run]), uint64(schedule.cell_starts[run + 1]))


@inlined
def all_rows(schedule: Schedule, group: int, block: int) -> range:
    run = 2 * (group * schedule.n_blocks + block)
    return range(uint64(schedule.cell_starts[run]), uint64(schedule.cell_starts[run + 2]))


@inlined
def first_slot(schedule: Schedule, group: int) -> int:
    """The slot of seat 0 in a group's wave."""
    return (group - group % schedule.n_blocks) * schedule.group_size


@inlined
def random_below(bound: int, seed: np.uint64, counter: int) -> int:
    """SplitMix64 of a counter, so that the draw does not depend on the thread that makes it."""
    bits = seed + uint64(counter) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int(((bits >> uint64(32)) * uint64(bound)) >> uint64(32))


class Deal(NamedTuple):
    """How the items were dealt, and all else that a schedule is filled from."""

    by_user: Rows
    item_slots: Indices
    item_blocks: Indices
    group_starts: Offsets
    """Where each group's rows begin."""
    users_in_turn: bool
    """Whether a cell is shuffled only within each user, and not as a whole."""
    users_apart: bool
    seed: np.uint64


@inlined
def _run_of(deal: Deal, entry: int) -> int:
    return 2 * deal.item_blocks[deal.by_user.columns[entry]] + np.isnan(deal.by_user.values[entry])


@inlined
def _entries_of(deal: Deal, user: int) -> range:
    first, end = (deal.by_user.starts[user], deal.by_user.starts[user + 1]) if user >= 0 else (0, 0)
    return range(uint64(first), uint64(end))


@helper
def _fill_group(
    schedule: Schedule, shared: Reference, group: int, cursors: Offsets, entries: Indices
) -> None:
    """A counting sort into the group's runs, which shuffles each run as it grows."""
    deal: Deal = dereference(shared)
    next_free, shuffle_from = cursors[0], cursors[1]
    slots = range(group * schedule.group_size, (group + 1) * schedule.group_size)
    for slot in slots:
        for entry in _entries_of(deal, schedule.slot_users[slot]):
            next_free[_run_of(deal, entry)] += 1
    start = deal.group_starts[group]
    for run in range(len(next_free)):
        schedule.cell_starts[group * len(next_free) + run] = start
        shuffle_from[run], next_free[run], start = start, start, start + next_free[run]
    for slot in slots:
        seat = slot % (schedule.n_blocks * schedule.group_size)
        if deal.users_in_turn:
            for run in range(len(next_free)):
                shuffle_from[run] = next_free[run]
        for entry in _entries_of(deal, schedule.slot_users[slot]):
            run = _run_of(deal, entry)
            end, item = next_free[run], deal.item_slots[deal.by_user.columns[entry]]
            place = end - random_below(end - shuffle_from[run] + 1, deal.seed, entry)
            entries[end], entries[place] = entries[place], entry
            schedule.seats[end], schedule.seats[place] = schedule.seats[place], seat
            schedule.items[end], schedule.items[place] = schedule.items[place], item
            next_free[run] += 1
    if deal.users_apart:
        _keep_users_apart(schedule, group, entries)


@helper
def _keep_users_apart(schedule: Schedule, group: int, entries: Indices) -> None:
    """A rating must wait for its user's last update, so put two others' ratings between them."""
    seats, items, one = schedule.seats, schedule.items, uint64(1)
    for block in range(schedule.n_blocks):
        rows = rated_rows(schedule, group, block)
        for row in range(rows.start + one + one, rows.stop):
            for other in range(row, min(row + uint64(_LOOK_AHEAD), rows.stop)):
                if seats[other] != seats[row - one] and seats[other] != seats[row - one - one]:
                    seats[row], seats[other] = seats[other], seats[row]
                    items[row], items[other] = items[other], items[row]
                    entries[row], entries[other] = entries[other], entries[row]
                    break


@kernel
def fill_groups(schedule: Schedule, deal: Deal, first: int, end: int, entries: Indices) -> None:
    """Lay out the rows of some groups, and note the entry that each one stands for."""
    shared = reference_to(deal)
    for group in prange(first, end):
        cursors = np.zeros((2, 2 * schedule.n_blocks), dtype=np.int64)
        _fill_group(schedule, shared, group, cursors, entries)
