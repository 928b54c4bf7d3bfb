"""Each rating's list of matches: R^k and N^k, the user's items that are in S^k(i).

The lists are stored if they fit. Otherwise each is written just before it is used, with the same
results.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint32, uint64
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.packing import look_up, pack_below_infinity, pack_nan
from cfnumba.jit.simd import LANES, padded
from cfnumba.jit.sparse import Offsets, Rows
from cfnumba.jit.structs import Cursor, Struct
from cfnumba.jit.threads import on_threads
from cfnumba.memory import available_bytes
from cfnumba.models.koren.driver.schedule import Schedule, first_slot, rated_rows
from cfnumba.progress import batches

LIST_BUDGET = 1 << 30
"""In bytes. The lists also take no more than a quarter of the free memory."""

_SPACING = 32  # What two workers write is this far apart, so as not to share a cache line.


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
    columns: NDArray[np.unsignedinteger[Any]]
    """Each match's place in S^k(i), which is its column of w and c."""
    residuals: Floats
    neighbors: NDArray[np.unsignedinteger[Any]]
    """S^k(i) by i, padded with an item that nobody has. With no rows, j is at column j."""

    def rated(self) -> tuple[Any, Floats]:
        """R^k, and d_uj for each of its items."""
        first, end = self._bound(0), self._bound(1)
        return self.columns[first:end], self.residuals[first:end]

    def known(self) -> tuple[Any, int]:
        """N^k, and how many of its first items are those of R^k."""
        return self.columns[self._bound(0) : self._bound(2)], self._bound(1) - self._bound(0)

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
        return 2 * int64(row)


class MatchFinder(Struct):
    """Writes a list at a time for each worker. Its fourth bound notes the user or item in hand."""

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
    """Whether to go through the user's items, with the item in hand, and not through S^k(i)."""
    user_residuals: Floats
    """For each worker, the user in hand's d_uj by item, with infinity for one they don't have."""
    item_columns: Codes
    """For each worker, the item in hand's column for each item, with −1 outside S^k(i)."""

    def find(self, u: int, i: int, row: int, worker: int) -> int:
        """The `position` of a row's list in `lists`."""
        position, user = worker * _SPACING, self.users[u]
        first, n_rated, n_unrated = self.lists.bounds[position], 0, 0
        columns, residuals = self.lists.columns[first:], self.lists.residuals[first:]
        unrated = columns[self.scratch_size :]
        if user >= 0 and self.items[i] >= 0 and self.by_item:
            self._take_item(i, worker)
            n_rated, n_unrated = self._among_items(user, worker, columns, residuals, unrated)
        elif user >= 0 and self.items[i] >= 0:
            self._take_user(user, worker)
            n_rated, n_unrated = self._among_neighbors(i, worker, columns, residuals, unrated)
        # Whole lanes, and at least one, so that the loop's end is easy to predict.
        for start in range(0, n_unrated + self.has_unrated, LANES):
            for n in range(LANES):
                columns[uint64(n_rated + start + n)] = unrated[uint64(start + n)]
        self.lists.bounds[position + 1] = first + n_rated
        self.lists.bounds[position + 2] = first + n_rated + n_unrated
        return position

    def _take_user(self, user: int, worker: int) -> None:
        starts, items, residuals = self.feedback
        held = self.lists.bounds[worker * _SPACING + 3]
        if held != user:
            by_item = self.user_residuals[worker]
            for entry in range(uint64(starts[max(held, 0)]), uint64(starts[held + 1])):
                by_item[items[entry]] = np.inf
            for entry in range(uint64(starts[user]), uint64(starts[user + 1])):
                by_item[items[entry]] = residuals[entry] * self.stretch
            self.lists.bounds[worker * _SPACING + 3] = user

    def _among_neighbors(
        self, i: int, worker: int, columns: Any, residuals: Floats, unrated: Any
    ) -> tuple[int, int]:
        neighbors, n_rated, n_unrated = self.lists.neighbors[i], 0, 0
        for column in range(0, self.n_neighbors[i], LANES):
            d = look_up(self.user_residuals[worker], neighbors, column)
            n_rated = pack_below_infinity(d, column, columns, residuals, n_rated)
            if self.has_unrated:
                n_unrated = pack_nan(d, column, unrated, None, n_unrated)
        return n_rated, n_unrated

    def _take_item(self, i: int, worker: int) -> None:
        held, column_of = self.lists.bounds[worker * _SPACING + 3], self.item_columns[worker]
        if held != i and len(self.lists.neighbors):
            for column in range(uint64(self.n_neighbors[held] if held >= 0 else 0)):
                column_of[self.lists.neighbors[held, column]] = UNKNOWN
            for column in range(uint64(self.n_neighbors[i])):
                column_of[self.lists.neighbors[i, column]] = column
        elif held != i:
            last = self.items[held if held >= 0 else i]
            column_of[last], column_of[self.items[i]] = last, UNKNOWN
        self.lists.bounds[worker * _SPACING + 3] = i

    def _among_items(
        self, user: int, worker: int, columns: Any, residuals: Floats, unrated: Any
    ) -> tuple[int, int]:
        (starts, items, values), column_of = self.feedback, self.item_columns[worker]
        n_rated = n_unrated = uint64(0)
        for entry in range(uint64(starts[user]), uint64(starts[user + 1])):
            column, d = column_of[items[entry]], values[entry] * self.stretch
            if np.isnan(d):
                unrated[n_unrated] = column
                n_unrated += uint64(column >= 0)
            else:
                columns[n_rated], residuals[n_rated] = column, d
                n_rated += uint64(column >= 0)
        return int64(n_rated), int64(n_unrated)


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
    codes, n_items = neighborhood.neighbors, neighborhood.n_items
    codes = codes.take(items, axis=0) if codes.size else codes
    index_type = np.uint16 if n_items < 2**16 else np.uint32
    n_rows, k = codes.shape
    neighbors = np.full((n_rows, padded(k)), n_items, dtype=index_type)
    # Without its sign, UNKNOWN is the largest code.
    np.minimum(codes.view(np.uint32), n_items, out=neighbors[:, :k], casting="unsafe")
    scratch_size = (neighbors.shape[1] or n_items) + _SPACING
    bounds = np.zeros((n_workers, _SPACING), dtype=np.int64)
    bounds[:, 0], bounds[:, 3] = np.arange(n_workers) * 2 * scratch_size, UNKNOWN
    columns = np.arange(n_items + _SPACING, dtype=np.int32)
    lists = Matches(
        position=0,
        bounds=bounds.ravel(),
        columns=np.empty(n_workers * 2 * scratch_size, dtype=index_type),
        residuals=np.empty(n_workers * 2 * scratch_size, dtype=np.float32),
        neighbors=neighbors,
    )
    return MatchFinder(
        lists,
        scratch_size,
        users=users,
        items=items,
        n_neighbors=LANES * (codes[:, ::LANES] != UNKNOWN).sum(axis=1),
        feedback=neighborhood.residuals,
        stretch=float(stretch),
        has_unrated=neighborhood.has_unrated,
        by_item=items_in_turn or not neighbors.size,
        user_residuals=np.full((n_workers, len(columns)), np.inf, dtype=np.float32),
        item_columns=np.tile(
            np.full_like(columns, UNKNOWN) if neighbors.size else columns, (n_workers, 1)
        ),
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
    stored.columns = np.empty(n_matches, dtype=stored.columns.dtype)
    stored.residuals = np.empty(n_matches + 1, np.float32)  # Empty would mean counting.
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
