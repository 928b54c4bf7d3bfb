"""Finding each rating's matches.

The lists are stored if they fit. Otherwise each is written just before it is used, with the same
results.
"""

from functools import partial
from typing import Any

import numpy as np
from numba import int32, int64, uint32, uint64
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.packing import flags_at, flags_unequal, lane_numbers, look_up, put_flagged, run_of
from cfnumba.jit.simd import (
    LANES,
    RUN,
    aligned_zeros,
    count_bits,
    flags_above,
    leading_zeros,
    padded,
    prefetch_at,
    prefetch_run,
)
from cfnumba.jit.sparse import Indices, Offsets, Rows
from cfnumba.jit.structs import Struct
from cfnumba.jit.threads import on_threads
from cfnumba.memory import available_bytes
from cfnumba.models.koren.driver.matches import (
    Columns,
    Matches,
    Neighborhood,
    StoredByUser,
    StoredMatches,
)
from cfnumba.models.koren.driver.schedule import Schedule, first_slot, pair_at, rated_rows
from cfnumba.progress import batches

LIST_BUDGET = 1 << 30
"""In bytes. The lists also take no more than a quarter of the free memory."""

SPACING = 1024
"""What two workers write is a page apart, so that neither fetches the other's ahead."""
_PAIR, _ODD, _IN_HAND = 3, 4, 8
"""A worker's bounds hold a list's three and its pair, the same for odd rows, and who is in hand."""


class MatchFinder(Struct):
    """Writes each list as it is needed, in a place of the worker's own.

    It has a table of the items of the user or item in hand, and looks up all those of the other.
    """

    lists: Matches
    users: Codes
    items: Codes
    n_neighbors: Offsets
    """By i, rounded up to whole lanes."""
    feedback: Rows
    """Each user's d_uj, in the units of the ratings."""
    stretch: float
    has_unrated: bool
    by_item: bool
    """Whether the item is in hand, and not the user."""
    marks: NDArray[np.uint8]
    """By worker and item: 1 if the user in hand has it."""
    d_of: Floats
    """By worker and marked item: the user in hand's d_uj."""
    column_of: Columns
    """By worker and item: its column in the item in hand, or else the number of columns."""
    weights: Any
    """By item and column: what to fetch for each match."""

    def find(self, u: int, i: int, row: int, worker: int) -> int:
        """The `position` of a row's list in `lists`. With a user in hand, the last two are kept."""
        bounds, position, pair = self.lists.bounds, worker * SPACING, int64(u) << 32 | int64(i)
        position += _ODD if row & 1 and not self.by_item else 0
        if bounds[position + _PAIR] != pair:
            first = bounds[position]
            columns, d = self.lists.columns[first:], self.lists.residuals[first:]
            size = self._write(self.users[u], i, worker, columns, d)
            _pad(columns, size)
            n_rated = _rated_first(size, columns, d) if self.has_unrated else size
            bounds[position + 1], bounds[position + 2] = first + n_rated, first + size
            bounds[position + _PAIR] = pair
        return position

    def find_early(self, u: int, i: int, row: int, worker: int) -> None:
        """So that its weights have a row's time to arrive. An item in hand has them in cache."""
        if not self.by_item:
            self.find(u, i, row, worker)

    def fetch(self, u: int, i: int) -> None:
        """The start of the items that a later row's `find` reads. The CPU goes on by itself."""
        if self.by_item:
            first = self.feedback.starts[self.users[u]]
            prefetch_run(self.feedback.columns, first, first + RUN)
            prefetch_run(self.feedback.values, first, first + RUN)

    def _write(self, user: int, i: int, worker: int, columns: Columns, d: Floats) -> int:
        if user < 0 or self.items[i] < 0:
            return 0
        if len(self.lists.neighbors) == 0:
            return self._all_others(user, self.items[i], columns, d)
        bounds, in_hand = self.lists.bounds, worker * SPACING + _IN_HAND
        held, bounds[in_hand] = bounds[in_hand], int64(i) if self.by_item else int64(user)
        if self.by_item:
            self._take_item(i, held, self.column_of[worker])
            return self._among_items(user, worker, columns, d)
        self._take_user(user, held, self.marks[worker], self.d_of[worker])
        return self._among_neighbors(i, worker, columns, d)

    def _entries(self, user: int) -> tuple[Indices, Floats]:
        """There are none for `UNKNOWN`."""
        starts, items, values = self.feedback
        first, end = starts[max(user, 0)], starts[user + 1]
        return items[first:end], values[first:end]

    def _all_others(self, user: int, item: int, columns: Columns, d: Floats) -> int:
        (items, values), own = self._entries(user), int32(-1)
        for n in range(uint64(len(items))):
            columns[n], d[n] = items[n], values[n] * self.stretch
            own = int32(max(own, int32(n) if items[n] == uint32(item) else int32(-1)))
        if own < 0:
            return len(items)
        columns[own], d[own] = columns[len(items) - 1], d[len(items) - 1]
        return len(items) - 1

    def _take_user(self, user: int, held: int, marks: NDArray[np.uint8], d_of: Floats) -> None:
        if held != user:
            for j in self._entries(held)[0]:
                marks[j] = 0
            items, values = self._entries(user)
            for n in range(uint64(len(items))):
                j = items[n]
                marks[j], d_of[j] = 1, values[n] * self.stretch

    def _among_neighbors(self, i: int, worker: int, columns: Columns, d: Floats) -> int:
        """Few of them match, so only their marks are read, and then the d of those that do."""
        neighbors, marks, d_of = self.lists.neighbors[i], self.marks[worker], self.d_of[worker]
        size, places, own_weights = 0, lane_numbers(), i * self.weights.shape[1]
        for first in range(0, self.n_neighbors[i], LANES):
            flags = flags_at(marks, neighbors, first)
            prefetch_at(self.weights, own_weights + (first if flags else 0))
            put_flagged(columns, size, places, flags)
            size, places = size + count_bits(flags), places + LANES
        _pad(columns, size)
        for first in range(0, size, LANES):  # Whole registers are easier to predict.
            for lane in range(LANES):
                d[uint64(first + lane)] = d_of[neighbors[columns[uint64(first + lane)]]]
        return size

    def _take_item(self, i: int, held: int, column_of: Columns) -> None:
        if held != i:
            neighbors = self.lists.neighbors
            for column in range(uint64(self.n_neighbors[held] if held >= 0 else 0)):
                column_of[neighbors[held, column]] = neighbors.shape[1]
            for column in range(uint64(self.n_neighbors[i])):
                column_of[neighbors[i, column]] = column

    def _among_items(self, user: int, worker: int, columns: Columns, d: Floats) -> int:
        """The look-ups run two registers ahead of keeping the matches, so that neither waits."""
        (items, values), column_of = self._entries(user), self.column_of[worker]
        size, whole, outside = 0, len(items) & -LANES, self.lists.neighbors.shape[1]
        last = whole - LANES
        if whole:
            coming, after = (
                look_up(column_of, items, 0),
                look_up(column_of, items, min(LANES, last)),
            )
            for first in range(0, whole, LANES):
                found, coming = coming, after
                after = look_up(column_of, items, min(first + 2 * LANES, last))
                flags = flags_unequal(found, outside)
                put_flagged(columns, size, found, flags)
                put_flagged(d, size, run_of(values, first) * self.stretch, flags)
                size += count_bits(flags)
        for n in range(uint64(whole), uint64(len(items))):
            columns[uint64(size)], d[uint64(size)] = column_of[items[n]], values[n] * self.stretch
            size += column_of[items[n]] != outside
        return size


@inlined
def _pad(columns: Columns, size: int) -> None:
    """A list's last register must read real columns."""
    put_flagged(columns, size, lane_numbers(), 0)


@inlined
def _rated_first(size: int, columns: Columns, d: Floats) -> int:
    """From the end, swap each match that has no rating with the last that has one. Count those."""
    n_rated = size
    for end in range(size, 0, -RUN):
        first = max(end - RUN, 0)
        unrated = ~flags_above(d, first, -np.inf) << first + RUN - end  # The last is the top bit.
        while unrated:
            n, n_rated = end - 1 - leading_zeros(unrated), n_rated - 1
            columns[n], columns[n_rated], d[n] = columns[n_rated], columns[n], d[n_rated]
            unrated ^= 1 << n + RUN - end
    return n_rated


def find_matches(
    neighborhood: Neighborhood,
    stretch: float,
    users: Codes,
    items: Codes,
    n_workers: int,
    *,
    items_in_turn: bool,
) -> MatchFinder:
    """Matches that are found one list at a time, for slots that hold these users and items."""
    codes, feedback, n_items, has_unrated = neighborhood
    by_item = items_in_turn or not codes.size
    codes = codes.take(items, axis=0) if codes.size else codes
    index_type: Any = np.uint16 if padded(n_items) < 2**16 else np.uint32
    n_rows, k = codes.shape
    neighbors = np.full((n_rows, padded(k)), n_items, dtype=index_type)
    # Without its sign, UNKNOWN is the largest code.
    np.minimum(codes.view(np.uint32), n_items, out=neighbors[:, :k], casting="unsafe")
    scratch_size = padded(k or n_items, RUN) + SPACING
    bounds = np.full((n_workers, SPACING), UNKNOWN, dtype=np.int64)
    bounds[:, [0, _ODD]] = np.arange(2 * n_workers).reshape(-1, 2) * scratch_size
    lists = Matches(
        position=0,
        bounds=bounds.ravel(),
        columns=aligned_zeros(2 * n_workers, scratch_size).view(index_type).ravel(),
        residuals=aligned_zeros(2 * n_workers, scratch_size).ravel(),
        neighbors=neighbors,
    )
    return MatchFinder(
        lists,
        users=users,
        items=items,
        n_neighbors=LANES * (codes[:, ::LANES] != UNKNOWN).sum(axis=1),
        feedback=feedback,
        stretch=float(stretch),
        has_unrated=has_unrated,
        by_item=by_item,
        marks=np.zeros((n_workers, n_items + 4 * SPACING), dtype=np.uint8),
        d_of=np.zeros((n_workers, n_items + SPACING), dtype=np.float32),
        column_of=np.full((n_workers, n_items + SPACING), padded(k), dtype=index_type),
        weights=np.empty((0, 0)),
    )


@kernel
def take_in_hand(finder: MatchFinder, u: int, i: int) -> None:
    """Find one list, at position 0, for terms that run in plain Python."""
    finder.find(uint32(u), uint32(i), uint64(0), int64(0))


def store_matches(finder: MatchFinder, schedule: Schedule) -> StoredMatches | MatchFinder:
    """The lists, if they fit. `finder` has a worker for each block of the schedule."""
    n_rows, n_groups = len(schedule.items), schedule.n_waves * schedule.n_blocks
    budget = min(LIST_BUDGET, available_bytes() // 4) - 16 * n_rows
    if budget <= 0:
        return finder
    bounds, n_matches = np.zeros(2 * n_rows + 1, dtype=np.int64), 0
    found = finder.lists
    stored = StoredMatches(0, bounds, found.columns[:0], found.residuals[:0], found.neighbors)

    def copy_lists(groups: slice) -> None:
        shared = finder.compiled(), stored.compiled(), schedule, groups.start, groups.stop
        on_threads(partial(_copy_lists, *shared), range(schedule.n_blocks))

    groups_per_call = n_groups * 2**21 // n_rows  # About a second, so that Ctrl-C is heard.
    for part in batches("Counting matches", n_groups, groups_per_call):
        copy_lists(part)
        first, end = 2 * schedule.cell_starts[2 * schedule.n_blocks * np.r_[part.start, part.stop]]
        n_matches += bounds[first + 1 : end + 1].sum()
        if n_matches * (stored.columns.itemsize + 4) >= budget:
            return finder
    bounds.cumsum(out=bounds)
    # A later list is read ahead as far as the one in hand is long.
    stored.columns = np.zeros(n_matches + len(found.columns), dtype=found.columns.dtype)
    stored.residuals = np.zeros(n_matches + LANES, dtype=np.float32)
    for part in batches("Storing matches", n_groups, groups_per_call):
        copy_lists(part)
    return stored if finder.by_item else StoredByUser(**vars(stored), items=schedule.items)


@kernel
def _copy_lists(
    finder: MatchFinder, stored: Matches, schedule: Schedule, first: int, end: int, block: int
) -> None:
    """Copy some cells' lists into `stored` or, until it can hold them, their lengths."""
    for group in range(first, end):
        _copy_cell(finder, stored, schedule, group, block)


@helper
def _copy_cell(
    finder: MatchFinder, stored: Matches, schedule: Schedule, group: int, block: int
) -> None:
    found = finder.lists
    for row in rated_rows(schedule, group, block):
        u, i = pair_at(schedule, first_slot(schedule, group), row)
        at, to = finder.find(u, i, row, block), 2 * int64(row)
        first, rated_end, end = found.bounds[at], found.bounds[at + 1], found.bounds[at + 2]
        if len(stored.residuals):
            start = stored.bounds[to]
            for n in range(end - first):
                stored.columns[uint64(start + n)] = found.columns[uint64(first + n)]
                stored.residuals[uint64(start + n)] = found.residuals[uint64(first + n)]
        else:
            stored.bounds[to + 1], stored.bounds[to + 2] = rated_end - first, end - rated_end
