"""Dealing users into waves and groups, and items into blocks: see `schedule_kernels.py`."""

import math
from typing import Literal

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Integers
from cfnumba.data.feedback import Feedback
from cfnumba.jit.sorting import gather, group_by, offsets
from cfnumba.jit.sparse import Indices
from cfnumba.models.core.defaults import caution
from cfnumba.models.koren.driver.schedule_kernels import Deal, Schedule, fill_groups
from cfnumba.progress import batches

# Without the sums, a wave only has to keep its users' factors in cache.
WAVE_SIZE = 2048
WAVE_SIZE_WITH_SUMS = 128
# The more raters an item has in a cell, the less it costs each of them to fetch its weights.
WAVE_SIZE_BY_ITEM = 1 << 14
_MOST_SEATS = 60_000

Order = Literal["shuffled", "users in turn", "items in turn"]
"""Of the rows within a cell."""

_ROWS_PER_CALL = 1 << 23


def block_count(n_entries: int, n_items: int, wave_size: int) -> int:
    """B, which caps the threads that can help. More blocks mean more waiting between diagonals."""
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
    feedback: Feedback,
    rng: np.random.Generator,
    *,
    has_sums: bool,
    order: Order,
    afresh: bool,
) -> tuple[Schedule, Indices]:
    """The schedule, and the entry of `feedback` that each of its rows stands for.

    Items are dealt by their sizes, so the large ones always meet in the same blocks. `afresh`
    loosens that order.
    """
    user_sizes = np.diff(feedback.starts)
    item_sizes = np.diff(offsets(feedback.item_codes.view(np.int32), feedback.n_items))
    n_users, n_items = int(np.count_nonzero(user_sizes)), int(np.count_nonzero(item_sizes))
    wave_size = WAVE_SIZE_BY_ITEM if order == "items in turn" else WAVE_SIZE
    if has_sums:
        wave_size = wave_size_with_sums(item_sizes, n_users)
    n_blocks = block_count(len(feedback), n_items, wave_size)
    # Users with no entries don't count towards a wave's size, but they take seats.
    n_waves = math.ceil(max(n_users / wave_size, feedback.n_users / _MOST_SEATS))
    n_groups = n_waves * n_blocks

    groups, seats = _deal(user_sizes, n_groups, rng)
    groups = rng.permutation(n_waves)[groups // n_blocks] * n_blocks + groups % n_blocks
    if afresh:
        item_sizes = (item_sizes * rng.uniform(0.75, 1.25, len(item_sizes))).astype(np.int64)
    blocks, places = _deal(item_sizes, n_blocks, rng)
    group_size, block_size = int(seats.max()) + 1, int(places.max()) + 1
    item_slots = (blocks * block_size + places).astype(np.uint32)

    schedule = Schedule(
        n_blocks,
        group_size,
        _occupants(groups * group_size + seats, n_groups * group_size),
        _occupants(item_slots, n_blocks * block_size),
        cell_starts=np.full(2 * n_groups * n_blocks + 1, len(feedback)),
        seats=np.empty(len(feedback), dtype=np.uint16),
        items=np.empty(len(feedback), dtype=np.uint32),
    )
    group_sizes = np.bincount(groups, user_sizes, n_groups).astype(np.int64)
    deal = Deal(
        feedback.by_user(),
        item_slots,
        blocks.astype(np.uint32),
        np.cumsum(group_sizes) - group_sizes,
        users_in_turn=order == "users in turn",
        users_apart=order == "shuffled" and has_sums,  # Only these have few users in a cell.
        seed=rng.integers(2**64, dtype=np.uint64),
    )
    entries = np.empty(len(feedback), dtype=np.uint32)
    for part in batches("Shuffling", n_groups, n_groups * _ROWS_PER_CALL // len(feedback)):
        fill_groups(schedule, deal, part.start, part.stop, entries)
    return _sorted_by_item(schedule, entries) if order == "items in turn" else (schedule, entries)


def _sorted_by_item(schedule: Schedule, entries: Indices) -> tuple[Schedule, Indices]:
    sizes = np.diff(schedule.cell_starts)
    _, rows = group_by(schedule.items.view(np.int32), len(schedule.slot_items))
    _, rows = group_by(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes), len(sizes), rows)
    for column in schedule.seats, schedule.items, entries:
        column[:] = gather(column, rows)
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
