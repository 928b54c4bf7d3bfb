"""Each rating's list of matches: R^k and N^k, the user's items that are in S^k(i).

The lists are stored if they fit. Otherwise each is written just before it is used, from a bit for
each neighbour, and those bits are stored for as many rows as fit. The results are the same.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numba import int64, prange, uint32, uint64
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.jit.atomics import Reference, dereference, reference_to
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.simd import load, store
from cfnumba.jit.sparse import Indices, Offsets, Rows
from cfnumba.jit.structs import Cursor, Struct
from cfnumba.memory import available_bytes
from cfnumba.models.koren.driver.schedule_kernels import Schedule, first_slot, rated_rows
from cfnumba.progress import batches

# In bytes. Neither takes more than a quarter of the free memory.
LIST_BUDGET = 1 << 30
BIT_BUDGET = 1 << 31

# For each byte, the places of its set bits and then those of the others.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, np.newaxis], axis=1, bitorder="little")
_SET_FIRST = np.argsort(1 - _BITS, axis=1, kind="stable").astype(np.float32)
_N_SET = _BITS.sum(axis=1, dtype=np.uint8)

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
        return self._up_to(uint64(self.position + 1))

    def known(self) -> tuple[Any, Floats]:
        """N^k, and d_uj for each of its items, which is NaN where there is no rating."""
        return self._up_to(uint64(self.position + 2))

    def _up_to(self, bound: int) -> tuple[Any, Floats]:
        first, end = self.bounds[uint64(self.position)], self.bounds[bound]
        return self.columns[first:end], self.residuals[first:end]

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
    """Writes one list at a time for each worker."""

    lists: Matches
    bits: NDArray[np.uint8]
    """Which neighbours match: for the first `n_kept` rows, and then for each worker."""
    n_kept: int
    has_bits: bool
    """Whether the bits of those rows have been found."""
    users: Codes
    items: Codes
    n_bytes: Indices
    """How many bytes of `bits` each item's neighbours fill."""
    feedback: Rows
    """Each user's d_uj, in the units of the ratings."""
    stretch: float
    has_unrated: bool
    user_has: NDArray[np.uint8]
    """For each worker, which items the user in hand has."""
    user_residuals: Floats
    places: Floats
    """Each worker's matches, as floats so that eight can be written at once."""

    def find(self, u: int, i: int, row: int, worker: int) -> int:
        """The `position` of a row's list in `lists`."""
        position, user, item = worker * _SPACING, self.users[u], self.items[i]
        first, size = self.lists.bounds[position], 0
        columns, residuals = self.lists.columns[first:], self.lists.residuals[first:]
        if user >= 0 and item >= 0 and len(self.lists.neighbors):
            self._take_user(user, worker)
            size = self._list_neighbors(int64(i), int64(row), worker, columns, residuals)
        elif user >= 0 and item >= 0:
            size = self._list_other_items(user, item, columns, residuals)
        n_rated = self._put_rated_first(size, columns, residuals) if self.has_unrated else size
        self.lists.bounds[position + 1] = first + n_rated
        self.lists.bounds[position + 2] = first + size
        return position

    def _take_user(self, user: int, worker: int) -> None:
        starts, items, residuals = self.feedback
        held = self.lists.bounds[worker * _SPACING + 3]
        if held != user:
            has, by_item = self.user_has[worker], self.user_residuals[worker]
            for item in items[starts[max(held, 0)] : starts[held + 1]]:
                has[item] = 0
            for entry in range(uint64(starts[user]), uint64(starts[user + 1])):
                has[items[entry]], by_item[items[entry]] = 1, residuals[entry] * self.stretch
            self.lists.bounds[worker * _SPACING + 3] = user

    def _list_neighbors(self, i: int, row: int, worker: int, columns: Any, residuals: Any) -> int:
        """Eight neighbours at a time, and with no branch: one for each would mispredict."""
        neighbors, has, size = self.lists.neighbors[i], self.user_has[worker], uint64(0)
        bits = self.bits[row if row < self.n_kept else self.n_kept + worker * _SPACING]
        for byte in range(uint64(0 if self.has_bits and row < self.n_kept else self.n_bytes[i])):
            found = uint64(0)
            for bit in range(8):
                found = found + found + has[neighbors[byte * uint64(8) + uint64(7 - bit)]]
            bits[byte] = found
        for byte in range(uint64(self.n_bytes[i])):
            found = bits[byte]
            store(self.places, worker, size, load(_SET_FIRST, found, 0) + byte * uint64(8))
            size += _N_SET[found]
        places, user_residuals = self.places[worker], self.user_residuals[worker]
        for n in range(size):
            column = uint32(places[n])
            columns[n], residuals[n] = column, user_residuals[neighbors[column]]
        return int64(size)

    def _list_other_items(self, user: int, item: int, columns: Any, residuals: Floats) -> int:
        starts, items, values = self.feedback
        items, values = items[starts[user] : starts[user + 1]], values[starts[user] :]
        size = own = len(items)
        for n in range(size):
            columns[n] = items[n]
            own = min(own, n if items[n] == item else size)
        for n in range(size):
            residuals[n] = values[n] * self.stretch
        if own < size:
            size -= 1
            columns[own], residuals[own] = columns[size], residuals[size]
        return size

    def _put_rated_first(self, size: int, columns: Any, residuals: Floats) -> int:
        n_rated = n_unrated = uint64(0)
        unrated = columns[size:]
        for n in range(uint64(size)):
            column, residual = columns[n], residuals[n]
            columns[n_rated], residuals[n_rated], unrated[n_unrated] = column, residual, column
            n_unrated += uint64(np.isnan(residual))
            n_rated = n + uint64(1) - n_unrated
        for n in range(n_unrated):
            columns[n_rated + n], residuals[n_rated + n] = unrated[n], np.nan
        return int64(n_rated)


def find_matches(model: Any, users: Codes, items: Codes, n_workers: int) -> MatchFinder:
    """Matches that are found one list at a time, from the model's `neighbors_` and `residuals_`."""
    feedback = model.feedback_
    neighbors = model.neighbors_[items] if model.neighbors_.size else model.neighbors_
    index_type = np.uint16 if feedback.n_items < 2**16 else np.uint32
    neighbors = np.pad(neighbors, ((0, 0), (0, -neighbors.shape[1] % 8)), constant_values=UNKNOWN)
    is_spare = neighbors == UNKNOWN
    room = 2 * (neighbors.shape[1] or feedback.n_items) + _SPACING
    bounds = np.zeros((n_workers, _SPACING), dtype=np.int64)
    bounds[:, 0], bounds[:, 3] = np.arange(n_workers) * room, UNKNOWN
    by_item = n_workers, feedback.n_items + 4 * _SPACING
    lists = Matches(
        position=0,
        bounds=bounds.ravel(),
        columns=np.empty(n_workers * room, dtype=index_type),
        residuals=np.empty(n_workers * room, dtype=np.float32),
        neighbors=np.where(is_spare, feedback.n_items, neighbors).astype(index_type),
    )
    return MatchFinder(
        lists,
        bits=np.empty((n_workers * _SPACING, neighbors.shape[1] // 8), dtype=np.uint8),
        n_kept=0,
        has_bits=False,
        users=users,
        items=items,
        n_bytes=(~is_spare[:, ::8]).sum(axis=1, dtype=np.uint32),
        feedback=feedback.by_user(model.residuals_),
        stretch=float(model.stretch_),
        has_unrated=feedback.n_ratings < len(feedback),
        user_has=np.zeros(by_item, dtype=np.uint8),
        user_residuals=np.zeros(by_item, dtype=np.float32),
        places=np.empty((n_workers, room), dtype=np.float32),
    )


@kernel
def take_in_hand(finder: MatchFinder, u: int, i: int, row: int) -> None:
    """Find one list, for terms that run in plain Python."""
    finder.find(u, i, row, int64(0))


def store_matches(finder: MatchFinder, schedule: Schedule) -> Matches | MatchFinder:
    """With as much stored as fits. `finder` has a worker for each block of the schedule."""
    n_rows, n_groups = len(schedule.items), schedule.n_waves * schedule.n_blocks
    spare, (n_spare_rows, n_bytes) = available_bytes() // 4, finder.bits.shape
    room = min(LIST_BUDGET, spare) - 16 * n_rows
    finder.n_kept = min(max(min(BIT_BUDGET, spare), 0) // n_bytes, n_rows) if n_bytes else 0
    finder.bits = np.empty((finder.n_kept + n_spare_rows, n_bytes), dtype=np.uint8)
    bounds = np.zeros(2 * n_rows + 1 if room > 0 else 0, dtype=np.int64)
    stored = replace(finder.lists, bounds=bounds, residuals=np.empty(0, dtype=np.float32))

    def go_through(stage: str, end_group: int) -> None:
        for part in batches(stage, int(end_group), n_groups * _ROWS_PER_CALL // n_rows):
            _copy_lists(finder.compiled(), stored.compiled(), schedule, part.start, part.stop)

    group_starts = schedule.cell_starts[: -1 : 2 * schedule.n_blocks]
    go_through("Finding matches", n_groups if room > 0 else (group_starts < finder.n_kept).sum())
    finder.has_bits, size = True, bounds.sum()
    if size * (stored.columns.itemsize + 4) >= room:
        return finder
    bounds.cumsum(out=bounds)
    stored.columns, stored.residuals = np.empty(size, stored.columns.dtype), np.empty(size, "f4")
    if size:
        go_through("Storing matches", n_groups)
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
            elif len(stored.bounds):
                stored.bounds[to + 1], stored.bounds[to + 2] = rated_end - first, end - rated_end


@kernel
def _copy_lists(
    finder: MatchFinder, stored: Matches, schedule: Schedule, first: int, end: int
) -> None:
    """Copy some groups' lists into `stored` or, until it has room for them, their lengths."""
    shared = reference_to((finder, stored, schedule))
    for block in prange(schedule.n_blocks):
        _copy_block(shared, first, end, int64(block))
