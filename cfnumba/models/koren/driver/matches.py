"""Each rating's list of matches: R^k and N^k, the user's items that are in S^k(i).

The lists are stored if they fit. Otherwise each is written just before it is used, with the same
results.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import int32, int64, uint32, uint64
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.packing import flags_unequal, lane_numbers, look_up, put_flagged, run_of
from cfnumba.jit.simd import LANES, count_bits, padded, prefetch_at, prefetch_run
from cfnumba.jit.sparse import Indices, Offsets, Rows
from cfnumba.jit.structs import Cursor, Struct
from cfnumba.jit.threads import on_threads
from cfnumba.memory import available_bytes
from cfnumba.models.koren.driver.schedule import Schedule, first_slot, rated_rows
from cfnumba.progress import batches

LIST_BUDGET = 1 << 30
"""In bytes. The lists also take no more than a quarter of the free memory."""

_AHEAD = 512
"""About as many matches are used in the time that a fetch from memory takes."""
SPACING = 1024
"""What two workers write is a page apart, so that neither fetches the other's ahead."""

Columns = NDArray[np.unsignedinteger[Any]]


class Neighborhood(NamedTuple):
    """What matches are found in."""

    neighbors: Codes
    """S^k(i) by item, padded with −1. With no rows it is every other item, and j is at column j."""
    residuals: Rows
    """Each user's d_uj in the units of the ratings, with NaN for feedback that has no rating."""
    n_items: int
    has_unrated: bool

    @property
    def k(self) -> int:
        return self.neighbors.shape[1] or self.n_items


class Matches(Cursor):
    """The list in hand starts at `bounds[position]`. The next two bounds end R^k and N^k."""

    bounds: Offsets
    columns: Columns
    """Each match's place in S^k(i), which is its column of w and c."""
    residuals: Floats
    neighbors: Columns
    """S^k(i) by i, padded with an item that nobody has. With no rows, j is at column j."""

    def rated(self) -> tuple[Any, Floats]:
        """R^k, and d_uj for each of its items."""
        first, end = self._bound(0), self._bound(1)
        return self.columns[first:end], self.residuals[first:end]

    def known(self) -> tuple[Any, int]:
        """N^k, and how many of its first items are those of R^k."""
        return self.columns[self._bound(0) : self._bound(2)], self._bound(1) - self._bound(0)

    def first(self) -> int:
        """Where the list starts in `columns`, which has a register to spare after the last list."""
        return self._bound(0)

    def fetch_beyond(self, match: int) -> None:
        """Stored lists are read too slowly for the CPU to fetch them ahead of itself."""
        prefetch_at(self.columns, match + _AHEAD)
        prefetch_at(self.residuals, match + _AHEAD)

    def _bound(self, n: int) -> int:
        return self.bounds[uint64(self.position + n)]

    def total(self, weights: Floats, members: Any, d: Floats | None) -> np.float32:
        """Σ d_j weights[j] over some matches, where None for d is all ones.

        Four sums take turns, so that none waits for the last. Their step is hidden from the
        compiler, whose vector gathers are slower than this.
        """
        a = b = c = e = np.float32(0)
        n, four, one = uint64(0), uint64(self.residuals.itemsize), uint64(1)
        while n + four <= uint64(len(members)):
            a += self._part(weights, members, d, n)
            b += self._part(weights, members, d, n + one)
            c += self._part(weights, members, d, n + one + one)
            e += self._part(weights, members, d, n + one + one + one)
            n += four
        while n < uint64(len(members)):
            a, n = a + self._part(weights, members, d, n), n + four // uint64(4)
        return (a + b) + (c + e)

    def _part(self, weights: Floats, members: Any, d: Floats | None, n: int) -> np.float32:
        return weights[members[n]] if d is None else d[n] * weights[members[n]]

    def item_at(self, i: int, column: int) -> int:
        """The code of the item that a match stands for."""
        return int(self.neighbors[i, column] if len(self.neighbors) else column)

    def find(self, u: int, i: int, row: int, worker: int) -> int:
        """The `position` of a row's list, where all of them are stored."""
        prefetch_at(self.bounds, 2 * int64(row) + _AHEAD // LANES)
        return 2 * int64(row)

    def fetch(self, u: int, i: int) -> None:
        pass


class MatchFinder(Struct):
    """Writes a list at a time for each worker. Its fourth bound notes the user or item in hand.

    It has a table of the items of the one in hand, and looks up all those of the other. The
    look-ups run two registers ahead of keeping the matches, so that neither waits for the other.
    """

    lists: Matches
    scratch_size: int
    """Each worker has this much of `lists` for a list, and as much again for unrated items."""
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
    d_of: Floats
    """By worker and item: the user in hand's d_uj, or infinity for an item that they don't have."""
    column_of: Columns
    """By worker and item: its column in the item in hand, or else the number of columns."""

    def find(self, u: int, i: int, row: int, worker: int) -> int:
        """The `position` of a row's list in `lists`."""
        position, user, bounds = worker * SPACING, self.users[u], self.lists.bounds
        first, held = bounds[position], bounds[position + 3]
        columns, d = self.lists.columns[first:], self.lists.residuals[first:]
        if user < 0 or self.items[i] < 0:
            size = 0
        elif len(self.lists.neighbors) == 0:
            size = self._all_others(user, self.items[i], columns, d)
        elif self.by_item:
            self._take_item(i, held, self.column_of[worker])
            size, bounds[position + 3] = self._among_items(user, worker, columns, d), i
        else:
            self._take_user(user, held, self.d_of[worker])
            size, bounds[position + 3] = self._among_neighbors(i, worker, columns, d), user
        put_flagged(columns, size, lane_numbers(), 0)  # A last register must read real columns.
        n_rated = self._rated_first(size, columns, d) if self.has_unrated else size
        bounds[position + 1], bounds[position + 2] = first + n_rated, first + size
        return position

    def fetch(self, u: int, i: int) -> None:
        """What a later row's `find` goes through."""
        if self.by_item:
            (starts, items, values), user = self.feedback, self.users[u]
            prefetch_run(items, starts[user], starts[user + 1])
            prefetch_run(values, starts[user], starts[user + 1])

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

    def _take_user(self, user: int, held: int, d_of: Floats) -> None:
        if held != user:
            for j in self._entries(held)[0]:
                d_of[j] = np.inf
            items, values = self._entries(user)
            for n in range(uint64(len(items))):
                d_of[items[n]] = values[n] * self.stretch

    def _among_neighbors(self, i: int, worker: int, columns: Columns, d: Floats) -> int:
        neighbors, count, d_of = self.lists.neighbors[i], self.n_neighbors[i], self.d_of[worker]
        size, places, last = 0, lane_numbers(), max(count - LANES, 0)
        coming, after = look_up(d_of, neighbors, 0), look_up(d_of, neighbors, min(LANES, last))
        for first in range(0, count, LANES):
            found, coming = coming, after
            after = look_up(d_of, neighbors, min(first + 2 * LANES, last))
            flags = flags_unequal(found, np.inf)
            put_flagged(d, size, found, flags)
            put_flagged(columns, size, places, flags)
            size, places = size + count_bits(flags), places + LANES
        return size

    def _take_item(self, i: int, held: int, column_of: Columns) -> None:
        if held != i:
            neighbors = self.lists.neighbors
            for column in range(uint64(self.n_neighbors[held] if held >= 0 else 0)):
                column_of[neighbors[held, column]] = neighbors.shape[1]
            for column in range(uint64(self.n_neighbors[i])):
                column_of[neighbors[i, column]] = column

    def _among_items(self, user: int, worker: int, columns: Columns, d: Floats) -> int:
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

    def _rated_first(self, size: int, columns: Columns, d: Floats) -> int:
        """Move the matches with no rating to the end, and count the others."""
        n_rated, n_unrated, aside = 0, 0, self.scratch_size
        for first in range(0, size, LANES):
            places, found = run_of(columns, first), run_of(d, first)
            inside, are_nan = (1 << min(size - first, LANES)) - 1, flags_unequal(found, found)
            rated, unrated = inside & ~are_nan, inside & are_nan
            put_flagged(columns, aside + n_unrated, places, unrated)
            put_flagged(columns, n_rated, places, rated)
            put_flagged(d, n_rated, found, rated)
            n_rated, n_unrated = n_rated + count_bits(rated), n_unrated + count_bits(unrated)
        for first in range(0, n_unrated + 1, LANES):  # At least once, which is easier to predict.
            put_flagged(columns, n_rated + first, run_of(columns, aside + first), 0)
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
    index_type = np.uint16 if padded(n_items) < 2**16 else np.uint32
    n_rows, k = codes.shape
    neighbors = np.full((n_rows, padded(k)), n_items, dtype=index_type)
    # Without its sign, UNKNOWN is the largest code.
    np.minimum(codes.view(np.uint32), n_items, out=neighbors[:, :k], casting="unsafe")
    scratch_size = (k or n_items) + SPACING
    bounds = np.zeros((n_workers, SPACING), dtype=np.int64)
    bounds[:, 0], bounds[:, 3] = np.arange(n_workers) * 2 * scratch_size, UNKNOWN
    lists = Matches(
        position=0,
        bounds=bounds.ravel(),
        columns=np.zeros(n_workers * 2 * scratch_size, dtype=index_type),
        residuals=np.zeros(n_workers * 2 * scratch_size, dtype=np.float32),
        neighbors=neighbors,
    )
    return MatchFinder(
        lists,
        scratch_size,
        users=users,
        items=items,
        n_neighbors=LANES * (codes[:, ::LANES] != UNKNOWN).sum(axis=1),
        feedback=feedback,
        stretch=float(stretch),
        has_unrated=has_unrated,
        by_item=by_item,
        d_of=np.full((n_workers, n_items + SPACING), np.inf, dtype=np.float32),
        column_of=np.full((n_workers, n_items + SPACING), padded(k), dtype=index_type),
    )


@kernel
def take_in_hand(finder: MatchFinder, u: int, i: int, row: int) -> None:
    """Find one list, for terms that run in plain Python."""
    finder.find(uint32(u), uint32(i), uint64(row), int64(0))


def store_matches(finder: MatchFinder, schedule: Schedule) -> Matches | MatchFinder:
    """The lists, if they fit. `finder` has a worker for each block of the schedule."""
    n_rows, n_groups = len(schedule.items), schedule.n_waves * schedule.n_blocks
    budget = min(LIST_BUDGET, available_bytes() // 4) - 16 * n_rows
    if budget <= 0:
        return finder
    bounds, n_matches = np.zeros(2 * n_rows + 1, dtype=np.int64), 0
    stored = replace(finder.lists, bounds=bounds, residuals=np.empty(0, dtype=np.float32))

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
    stored.columns = np.zeros(n_matches + LANES, dtype=stored.columns.dtype)
    stored.residuals = np.zeros(n_matches + LANES, dtype=np.float32)
    for part in batches("Storing matches", n_groups, groups_per_call):
        copy_lists(part)
    return stored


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
        u = uint32(first_slot(schedule, group) + schedule.local_users[row])
        at, to = finder.find(u, schedule.items[row], row, block), 2 * int64(row)
        first, rated_end, end = found.bounds[at], found.bounds[at + 1], found.bounds[at + 2]
        if len(stored.residuals):
            start = stored.bounds[to]
            for n in range(end - first):
                stored.columns[uint64(start + n)] = found.columns[uint64(first + n)]
                stored.residuals[uint64(start + n)] = found.residuals[uint64(first + n)]
        else:
            stored.bounds[to + 1], stored.bounds[to + 2] = rated_end - first, end - rated_end
