"""The order in which an epoch visits the ratings.

Users come in waves. A wave's users are cut into B groups and the items into B blocks, which makes
B × B cells. The cells of one diagonal share no user and no item, so they can run at once.

Users and items are renumbered into slots, so that a group's or a block's weights lie together.
A user's seat is its slot's place within the wave.
"""

from typing import NamedTuple

import numpy as np
from numba import prange, uint64
from numpy.typing import NDArray

from cfnumba.arrays import Codes
from cfnumba.jit.atomics import Reference, dereference, reference_to
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.sparse import Indices, Offsets, Rows


class Schedule(NamedTuple):
    n_blocks: int
    group_size: int
    slot_users: Codes
    """The user in each slot, or −1 in a spare one."""
    slot_items: Codes
    cell_starts: Offsets
    """Two runs of visits for each cell: its ratings, and then its pairs with no rating."""
    seats: NDArray[np.uint16]
    """For each visit, the user's seat."""
    items: Indices
    """For each visit, the item's slot."""


@inlined
def rated_visits(schedule: Schedule, group: int, block: int) -> range:
    run = 2 * (group * schedule.n_blocks + block)
    return range(uint64(schedule.cell_starts[run]), uint64(schedule.cell_starts[run + 1]))


@inlined
def all_visits(schedule: Schedule, group: int, block: int) -> range:
    run = 2 * (group * schedule.n_blocks + block)
    return range(uint64(schedule.cell_starts[run]), uint64(schedule.cell_starts[run + 2]))


@inlined
def item_ahead(schedule: Schedule, place: int, distance: int) -> int:
    """The item of a visit that is soon to come, so that its weights can be fetched meanwhile."""
    return schedule.items[min(place + uint64(distance), uint64(len(schedule.items) - 1))]


@inlined
def _random_below(bound: int, seed: np.uint64, counter: int) -> int:
    """SplitMix64 of a counter, so that the draw does not depend on the thread that makes it."""
    bits = seed + uint64(counter) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int(((bits >> uint64(32)) * uint64(bound)) >> uint64(32))


class Source(NamedTuple):
    """What a schedule is filled from."""

    rows: Rows
    item_slots: Indices
    item_blocks: Indices
    group_starts: Offsets
    """Where each group's visits begin."""
    users_in_turn: bool
    """Whether a cell is shuffled only within each user, and not as a whole."""
    seed: np.uint64


@inlined
def _run_of(source: Source, entry: int) -> int:
    return 2 * source.item_blocks[source.rows.columns[entry]] + np.isnan(source.rows.values[entry])


@inlined
def _entries_of(source: Source, user: int) -> range:
    first, end = (source.rows.starts[user], source.rows.starts[user + 1]) if user >= 0 else (0, 0)
    return range(uint64(first), uint64(end))


@helper
def _fill_group(
    schedule: Schedule, shared: Reference, group: int, cursors: Offsets, entries: Indices
) -> None:
    """A counting sort into the group's runs, which shuffles each run as it grows."""
    source: Source = dereference(shared)
    next_free, shuffle_from = cursors[0], cursors[1]
    slots = range(group * schedule.group_size, (group + 1) * schedule.group_size)
    for slot in slots:
        for entry in _entries_of(source, schedule.slot_users[slot]):
            next_free[_run_of(source, entry)] += 1
    start = source.group_starts[group]
    for run in range(len(next_free)):
        schedule.cell_starts[group * len(next_free) + run] = start
        shuffle_from[run], next_free[run], start = start, start, start + next_free[run]
    for slot in slots:
        seat = slot % (schedule.n_blocks * schedule.group_size)
        if source.users_in_turn:
            for run in range(len(next_free)):
                shuffle_from[run] = next_free[run]
        for entry in _entries_of(source, schedule.slot_users[slot]):
            run = _run_of(source, entry)
            end, item = next_free[run], source.item_slots[source.rows.columns[entry]]
            place = end - _random_below(end - shuffle_from[run] + 1, source.seed, entry)
            entries[end], entries[place] = entries[place], entry
            schedule.seats[end], schedule.seats[place] = schedule.seats[place], seat
            schedule.items[end], schedule.items[place] = schedule.items[place], item
            next_free[run] += 1


@kernel
def fill_groups(schedule: Schedule, source: Source, first: int, end: int, entries: Indices) -> None:
    """Lay out the visits of some groups, and note the entry that each one stands for."""
    shared = reference_to(source)
    for group in prange(first, end):
        cursors = np.zeros((2, 2 * schedule.n_blocks), dtype=np.int64)
        _fill_group(schedule, shared, group, cursors, entries)
