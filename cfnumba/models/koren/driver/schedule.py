"""The order in which an epoch visits the ratings: DSGD (Gemulla et al. 2011), in waves.

Users come in waves. A wave's users are cut into B groups and the items into B blocks, which makes
B × B cells. In each of B turns every block meets another group, and those B cells share no user
and no item, so they can run at once.

Users and items are renumbered into slots, so that a group's or a block's weights lie together.
A local user is a slot's place within its wave. A row is a rating's place in this order.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from numba import uint32, uint64
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes, Integers
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.sorting import gather, group_by, offsets
from cfnumba.jit.sparse import Indices, Offsets, Rows
from cfnumba.jit.threads import on_threads, slices
from cfnumba.models.core.defaults import caution

WAVE_SIZE = 2048
"""Without the sums, a wave only has to keep its users' factors in cache."""
WAVE_SIZE_WITH_SUMS = 128
"""The most users who may read x and y as they were before their wave, at no cost in RMSE."""
WAVE_SIZE_BY_ITEM = 1 << 15
"""The more raters an item has in a cell, the less it costs each of them to fetch its weights."""
_MOST_LOCAL_USERS = 60_000
"""Their numbers must fit in 16 bits, with room for the spare slots."""

Order = Literal["shuffled", "users in turn", "items in turn"]
"""Of the rows within a cell."""


class Schedule(NamedTuple):
    n_blocks: int
    group_size: int
    slot_users: Codes
    """The user in each slot, or −1 in a spare one."""
    slot_items: Codes
    cell_starts: Offsets
    """Two runs of rows for each cell: its ratings, and then its pairs with no rating."""
    local_users: NDArray[np.uint16]
    """For each row, its local user."""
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
def users_of(schedule: Schedule, group: int) -> range:
    return range(group * schedule.group_size, (group + 1) * schedule.group_size)


@inlined
def first_slot(schedule: Schedule, group: int) -> int:
    """The slot of local user 0 in a group's wave."""
    return (group - group % schedule.n_blocks) * schedule.group_size


@inlined
def pair_at(schedule: Schedule, first: int, row: int) -> tuple[int, int]:
    """A row's u and i, given its `first_slot`."""
    return uint32(first + schedule.local_users[row]), schedule.items[row]


@inlined
def group_met(block: int, turn: int, n_blocks: int) -> int:
    """Which of a wave's groups a block meets, or the other way round. B is a power of 2.

    The turns follow a Gray code. So a group meets all of one half of the blocks before any of the
    other, and likewise within each half: its weights seldom move to another core. The B turns
    before turn 0, and those after the last, go through the same cells backwards.
    """
    return (block ^ turn ^ turn >> 1) & n_blocks - 1


@inlined
def random_below(bound: int, seed: np.uint64, counter: int) -> int:
    """SplitMix64 of a counter, so that the draw does not depend on the thread that makes it."""
    bits = seed + uint64(counter) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int(((bits >> uint64(32)) * uint64(bound)) >> uint64(32))


def block_count(n_entries: int, n_items: int, wave_size: int) -> int:
    """B, which caps the threads that can help. More blocks mean more waiting between turns."""
    by_size = 4 if n_entries < 300_000 else 8 if n_entries < 5_000_000 else 16
    with_eight_users_a_group = 2 ** int(math.log2(max(wave_size / 8, 2)))
    with_eight_items_a_block = 2 ** int(math.log2(max(n_items / 8, 1)))
    return min(by_size, with_eight_users_a_group, with_eight_items_a_block, wave_size)


def wave_size_with_sums(item_sizes: Integers, n_users: int) -> int:
    """The users of a wave all read x and y as they were before it, and each corrects them.

    The more items they share, the further those corrections overshoot together. The overlap is
    the chance that a random user has the item of a random entry.
    """
    n_entries = int(item_sizes.sum())
    overlap = np.square(item_sizes, dtype=np.float64).sum() / n_entries / n_users
    return math.ceil(min(2 / overlap**2, WAVE_SIZE_WITH_SUMS * max(caution(n_entries), 0.5)))


def make_schedule(
    by_user: Rows,
    n_item_codes: int,
    rng: np.random.Generator,
    *,
    has_sums: bool,
    order: Order,
    afresh: bool,
) -> tuple[Schedule, Indices]:
    """The schedule, and the entry of `by_user` that each of its rows stands for.

    Items are dealt by their sizes, so the large ones always meet in the same blocks. `afresh`
    loosens that order.
    """
    user_sizes, n_entries = np.diff(by_user.starts), len(by_user.columns)
    item_sizes = np.diff(offsets(by_user.columns.view(np.int32), n_item_codes))
    n_users, n_items = int(np.count_nonzero(user_sizes)), int(np.count_nonzero(item_sizes))
    wave_size = WAVE_SIZE_BY_ITEM if order == "items in turn" else WAVE_SIZE
    if has_sums:
        wave_size = wave_size_with_sums(item_sizes, n_users)
    n_blocks = block_count(n_entries, n_items, wave_size)
    # Users with no entries don't count towards a wave's size, but they take slots.
    n_waves = math.ceil(max(n_users / wave_size, len(user_sizes) / _MOST_LOCAL_USERS))
    n_groups = n_waves * n_blocks

    groups, user_places = _deal(user_sizes, n_groups, rng)
    groups = rng.permutation(n_waves)[groups // n_blocks] * n_blocks + groups % n_blocks
    if afresh:
        item_sizes = (item_sizes * rng.uniform(0.75, 1.25, len(item_sizes))).astype(np.int64)
    blocks, places = _deal(item_sizes, n_blocks, rng)
    group_size, block_size = int(user_places.max()) + 1, int(places.max()) + 1
    item_slots = (blocks * block_size + places).astype(np.uint32)

    schedule = Schedule(
        n_blocks,
        group_size,
        _occupants(groups * group_size + user_places, n_groups * group_size),
        _occupants(item_slots, n_blocks * block_size),
        cell_starts=np.full(2 * n_groups * n_blocks + 1, n_entries),
        local_users=np.empty(n_entries, dtype=np.uint16),
        items=np.empty(n_entries, dtype=np.uint32),
    )
    group_sizes = np.bincount(groups, user_sizes, n_groups).astype(np.int64)
    deal = Deal(
        by_user,
        item_slots,
        blocks.astype(np.uint32),
        np.cumsum(group_sizes) - group_sizes,
        users_in_turn=order == "users in turn",
        users_apart=order == "shuffled" and has_sums,  # Only these have few users in a cell.
        seed=rng.integers(2**64, dtype=np.uint64),
    )
    entries = np.empty(n_entries, dtype=np.uint32)

    def fill(part: slice) -> None:
        cursors = np.empty((2, 2 * n_blocks), dtype=np.int64)
        _fill_groups(schedule, deal, part.start, part.stop, cursors, entries)

    on_threads(fill, slices(n_groups, max(n_groups * 2**17 // n_entries, 1)), "Shuffling")
    return _sorted_by_item(schedule, entries) if order == "items in turn" else (schedule, entries)


def as_given(users: Codes, items: Codes, u: Indices, i: Indices) -> Schedule:
    """One block, whose rows stay in the order of `u` and `i`. `u` must never fall."""
    wave_size = _MOST_LOCAL_USERS
    bounds = np.searchsorted(u, np.arange(0, len(users) + wave_size, wave_size))
    local_users = (u % wave_size).astype(np.uint16)
    slot_users = np.pad(users, (0, -len(users) % wave_size), constant_values=UNKNOWN)
    return Schedule(1, wave_size, slot_users, items, bounds.repeat(2)[1:], local_users, i)


def _sorted_by_item(schedule: Schedule, entries: Indices) -> tuple[Schedule, Indices]:
    """A wave at a time, as the sort takes 16 bytes a row."""
    n_runs = 2 * schedule.n_blocks**2
    for wave in range(schedule.n_waves):
        starts = schedule.cell_starts[wave * n_runs : (wave + 1) * n_runs + 1]
        rows, runs = slice(starts[0], starts[-1]), np.arange(n_runs, dtype=np.int32)
        _, order = group_by(schedule.items[rows].view(np.int32), len(schedule.slot_items))
        _, order = group_by(runs.repeat(np.diff(starts)), n_runs, order)
        for column in schedule.local_users, schedule.items, entries:
            column[rows] = gather(column[rows], order)
    return schedule, entries


def _occupants(slots: Integers, n_slots: int) -> Codes:
    codes = np.full(n_slots, UNKNOWN, dtype=np.int32)
    codes[slots] = np.arange(len(slots))
    return codes


def _deal(sizes: Integers, n_hands: int, rng: np.random.Generator) -> tuple[Integers, Integers]:
    """Deal from the largest down, to and fro, so that neighbouring hands weigh the same.

    Returns each one's hand, and its place in the hand.
    """
    ranks = np.empty(len(sizes), dtype=np.int64)
    # Ids that have only features come last. They take no draws, so the rest train as without them.
    n_drawn = np.flatnonzero(sizes).max(initial=0) + 1
    ties = np.pad(rng.random(n_drawn), (0, len(sizes) - n_drawn), constant_values=1)
    ranks[np.argsort(ties - sizes, kind="stable")] = np.arange(len(sizes))
    places, hands = np.divmod(ranks, n_hands)
    return np.where(places % 2, n_hands - 1 - hands, hands), places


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


@kernel
def _fill_groups(
    schedule: Schedule, deal: Deal, first: int, end: int, cursors: Offsets, entries: Indices
) -> None:
    """Lay out the rows of some groups, and note the entry that each one stands for."""
    for group in range(first, end):
        _fill_group(schedule, deal, group, cursors, entries)
        if deal.users_apart:
            _keep_users_apart(schedule, group, entries)


@helper
def _fill_group(
    schedule: Schedule, deal: Deal, group: int, cursors: Offsets, entries: Indices
) -> None:
    """A counting sort into the group's runs, which shuffles each run as it grows."""
    next_free, shuffle_from, users = cursors[0], cursors[1], schedule.local_users
    slots = users_of(schedule, group)
    for run in range(len(next_free)):
        next_free[run] = 0
    for slot in slots:
        for entry in _entries_of(deal, schedule.slot_users[slot]):
            next_free[_run_of(deal, entry)] += 1
    start = deal.group_starts[group]
    for run in range(len(next_free)):
        schedule.cell_starts[group * len(next_free) + run] = start
        shuffle_from[run], next_free[run], start = start, start, start + next_free[run]
    for slot in slots:
        user = slot % (schedule.n_blocks * schedule.group_size)
        if deal.users_in_turn:
            for run in range(len(next_free)):
                shuffle_from[run] = next_free[run]
        for entry in _entries_of(deal, schedule.slot_users[slot]):
            run = _run_of(deal, entry)
            end, item = next_free[run], deal.item_slots[deal.by_user.columns[entry]]
            place = end - random_below(end - shuffle_from[run] + 1, deal.seed, entry)
            entries[end], entries[place] = entries[place], entry
            users[end], users[place] = users[place], user
            schedule.items[end], schedule.items[place] = schedule.items[place], item
            next_free[run] += 1


@helper
def _keep_users_apart(schedule: Schedule, group: int, entries: Indices) -> None:
    """A rating must wait for its user's last update, so put two others' ratings between them."""
    users, items, one = schedule.local_users, schedule.items, uint64(1)
    look_ahead = uint64(16)  # Further on, the search would cost more than the wait.
    for block in range(schedule.n_blocks):
        rows = rated_rows(schedule, group, block)
        for row in range(rows.start + one + one, rows.stop):
            for other in range(row, min(row + look_ahead, rows.stop)):
                if users[other] != users[row - one] and users[other] != users[row - one - one]:
                    users[row], users[other] = users[other], users[row]
                    items[row], items[other] = items[other], items[row]
                    entries[row], entries[other] = entries[other], entries[row]
                    break
