"""Each rating's list of matches: R^k and N^k, the user's items that are in S^k(i).

The lists are stored if they fit. Otherwise each is written just before it is used, with the same
results.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numba import int64, prange, uint64
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.jit.atomics import Reference, dereference, reference_to
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.packing import look_up, pack_below_infinity, pack_nan
from cfnumba.jit.simd import LANES, padded
from cfnumba.jit.sparse import Offsets, Rows
from cfnumba.jit.structs import Cursor, Struct
from cfnumba.memory import available_bytes
from cfnumba.models.koren.driver.schedule_kernels import Schedule, first_slot, rated_rows
from cfnumba.progress import batches

LIST_BUDGET = 1 << 30
"""In bytes. The lists also take no more than a quarter of the free memory."""

_SPACING = 32  # What two workers write is this far apart, so as not to share a cache line.
_ROWS_PER_CALL = 1 << 21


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
    room: int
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
        unrated = columns[self.room :]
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
    model: Any, users: Codes, items: Codes, n_workers: int, *, items_in_turn: bool = False
) -> MatchFinder:
    """Matches that are found one list at a time, from the model's `neighbors_` and `residuals_`."""
    feedback = model.feedback_
    codes = model.neighbors_.take(items, axis=0) if model.neighbors_.size else model.neighbors_
    index_type = np.uint16 if feedback.n_items < 2**16 else np.uint32
    n_rows, k = codes.shape
    neighbors = np.full((n_rows, padded(k)), feedback.n_items, dtype=index_type)
    # Without its sign, UNKNOWN is the largest code.
    np.minimum(codes.view(np.uint32), feedback.n_items, out=neighbors[:, :k], casting="unsafe")
    room = (neighbors.shape[1] or feedback.n_items) + _SPACING
    bounds = np.zeros((n_workers, _SPACING), dtype=np.int64)
    bounds[:, 0], bounds[:, 3] = np.arange(n_workers) * 2 * room, UNKNOWN
    columns = np.arange(feedback.n_items + _SPACING, dtype=np.int32)
    lists = Matches(
        position=0,
        bounds=bounds.ravel(),
        columns=np.empty(n_workers * 2 * room, dtype=index_type),
        residuals=np.empty(n_workers * 2 * room, dtype=np.float32),
        neighbors=neighbors,
    )
    return MatchFinder(
        lists,
        room,
        users=users,
        items=items,
        n_neighbors=LANES * (codes[:, ::LANES] != UNKNOWN).sum(axis=1),
        feedback=feedback.by_user(model.residuals_),
        stretch=float(model.stretch_),
        has_unrated=feedback.n_ratings < len(feedback),
        by_item=items_in_turn or not neighbors.size,
        user_residuals=np.full((n_workers, len(columns)), np.inf, dtype=np.float32),
        item_columns=np.tile(
            np.full_like(columns, UNKNOWN) if neighbors.size else columns, (n_workers, 1)
        ),
    )


@kernel
def take_in_hand(finder: MatchFinder, u: int, i: int, row: int) -> None:
    """Find one list, for terms that run in plain Python."""
    finder.find(u, i, row, int64(0))


def store_matches(finder: MatchFinder, schedule: Schedule) -> Matches | MatchFinder:
    """The lists, if they fit. `finder` has a worker for each block of the schedule."""
    n_rows, n_groups = len(schedule.items), schedule.n_waves * schedule.n_blocks
    room = min(LIST_BUDGET, available_bytes() // 4) - 16 * n_rows
    if room <= 0:
        return finder
    bounds, n_matches = np.zeros(2 * n_rows + 1, dtype=np.int64), 0
    stored = replace(finder.lists, bounds=bounds, residuals=np.empty(0, dtype=np.float32))
    groups_per_call = n_groups * _ROWS_PER_CALL // n_rows
    for part in batches("Counting matches", n_groups, groups_per_call):
        _copy_lists(finder.compiled(), stored.compiled(), schedule, part.start, part.stop)
        first, end = 2 * schedule.cell_starts[2 * schedule.n_blocks * np.r_[part.start, part.stop]]
        n_matches += bounds[first + 1 : end + 1].sum()
        if n_matches * (stored.columns.itemsize + 4) >= room:
            return finder
    bounds.cumsum(out=bounds)
    stored.columns = np.empty(n_matches, dtype=stored.columns.dtype)
    stored.residuals = np.empty(n_matches + 1, np.float32)  # Empty would mean counting.
    for part in batches("Storing matches", n_groups, groups_per_call):
        _copy_lists(finder.compiled(), stored.compiled(), schedule, part.start, part.stop)
    return stored


@helper
def _copy_block(shared: Reference, first_group: int, end_group: int, block: int) -> None:
    finder, stored, schedule = dereference(shared)
    found = finder.lists
    for group in range(first_group, end_group):
        for row in rated_rows(schedule, group, block):
            u = first_slot(schedule, group) + schedule.seats[row]
            at, to = finder.find(u, schedule.items[row], row, block), 2 * int64(row)
            first, rated_end, end = found.bounds[at], found.bounds[at + 1], found.bounds[at + 2]
            if len(stored.residuals):
                start = stored.bounds[to]
                for n in range(end - first):
                    stored.columns[uint64(start + n)] = found.columns[uint64(first + n)]
                    stored.residuals[uint64(start + n)] = found.residuals[uint64(first + n)]
            else:
                stored.bounds[to + 1], stored.bounds[to + 2] = rated_end - first, end - rated_end


@kernel
def _copy_lists(
    finder: MatchFinder, stored: Matches, schedule: Schedule, first: int, end: int
) -> None:
    """Copy some groups' lists into `stored` or, until it has room for them, their lengths."""
    shared = reference_to((finder, stored, schedule))
    for block in prange(schedule.n_blocks):
        _copy_block(shared, first, end, int64(block))
