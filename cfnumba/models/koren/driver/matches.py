"""Each rating's list of matches: R^k and N^k, the user's items that are in S^k(i).

The lists are stored if they fit. Otherwise each is written just before it is used, from a bit for
each neighbour, and those bits are stored if they fit. The results are the same in each case.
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
from cfnumba.jit.structs import Cursor
from cfnumba.memory import available_bytes
from cfnumba.models.koren.driver.schedule_kernels import Schedule, first_slot, rated_rows
from cfnumba.progress import batches

# In bytes. Neither takes more than a quarter of the free memory.
LIST_BUDGET = 1 << 30
BIT_BUDGET = 1 << 32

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
    is_stored: bool
    bits: NDArray[np.uint8]
    """Which neighbours match, for each row if `keeps_bits` and else for each worker."""
    keeps_bits: bool
    has_bits: bool

    users: Codes
    items: Codes
    neighbors: NDArray[np.unsignedinteger[Any]]
    """S^k(i) by i, padded with an item that nobody has. With no rows, j is at column j."""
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

    def rated(self) -> tuple[Any, Floats]:
        """R^k, and d_uj for each of its items."""
        first, end = self.bounds[self.position], self.bounds[self.position + 1]
        return self.columns[first:end], self.residuals[first:end]

    def known(self) -> tuple[Any, Floats]:
        """N^k, and d_uj for each of its items, which is NaN where there is no rating."""
        first, end = self.bounds[self.position], self.bounds[self.position + 2]
        return self.columns[first:end], self.residuals[first:end]

    def weighted_sum(self, weights: Floats) -> np.float32:
        """Σ d_uj weights[j] over R^k. Four sums take turns, so that none waits for the last."""
        R, d = self.rated()
        a = b = c = e = np.float32(0)
        for n in range(uint64(len(R) // 4)):
            at = n * uint64(4)
            a += d[at] * weights[R[at]]
            b += d[at + uint64(1)] * weights[R[at + uint64(1)]]
            c += d[at + uint64(2)] * weights[R[at + uint64(2)]]
            e += d[at + uint64(3)] * weights[R[at + uint64(3)]]
        for at in range(uint64(len(R) // 4 * 4), uint64(len(R))):
            a += d[at] * weights[R[at]]
        return (a + b) + (c + e)

    def item_at(self, i: int, column: int) -> int:
        """The code of the item that a match stands for."""
        return int(self.neighbors[i, column] if len(self.neighbors) else column)

    def find(self, u: int, i: int, row: int, worker: int) -> int:
        """The `position` of a row's list."""
        if self.is_stored:
            return 2 * int64(row)
        position, user, item = worker * _SPACING, self.users[u], self.items[i]
        first, size = self.bounds[position], 0
        columns, residuals = self.columns[first:], self.residuals[first:]
        if user >= 0 and item >= 0 and len(self.neighbors):
            self._take_user(user, worker)
            size = self._list_neighbors(i, row, worker, columns, residuals)
        elif user >= 0 and item >= 0:
            size = self._list_other_items(user, item, columns, residuals)
        n_rated = self._put_rated_first(size, columns, residuals) if self.has_unrated else size
        self.bounds[position + 1], self.bounds[position + 2] = first + n_rated, first + size
        return position

    def _take_user(self, user: int, worker: int) -> None:
        starts, items, residuals = self.feedback
        held = self.bounds[worker * _SPACING + 3]
        if held != user:
            has, by_item = self.user_has[worker], self.user_residuals[worker]
            for item in items[starts[max(held, 0)] : starts[held + 1]]:
                has[item] = 0
            for entry in range(uint64(starts[user]), uint64(starts[user + 1])):
                has[items[entry]], by_item[items[entry]] = 1, residuals[entry] * self.stretch
            self.bounds[worker * _SPACING + 3] = user

    def _list_neighbors(self, i: int, row: int, worker: int, columns: Any, residuals: Any) -> int:
        """Eight neighbours at a time, and with no branch: one for each would mispredict."""
        neighbors, has, size = self.neighbors[i], self.user_has[worker], uint64(0)
        bits = self.bits[int64(row) if self.keeps_bits else worker * _SPACING]
        for byte in range(uint64(0 if self.has_bits else self.n_bytes[i])):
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


def find_matches(model: Any, users: Codes, items: Codes, n_workers: int) -> Matches:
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
    return Matches(
        position=0,
        bounds=bounds.ravel(),
        columns=np.empty(n_workers * room, dtype=index_type),
        residuals=np.empty(n_workers * room, dtype=np.float32),
        is_stored=False,
        bits=np.empty((n_workers * _SPACING, neighbors.shape[1] // 8), dtype=np.uint8),
        keeps_bits=False,
        has_bits=False,
        users=users,
        items=items,
        neighbors=np.where(is_spare, feedback.n_items, neighbors).astype(index_type),
        n_bytes=(~is_spare[:, ::8]).sum(axis=1, dtype=np.uint32),
        feedback=feedback.by_user(model.residuals_),
        stretch=float(model.stretch_),
        has_unrated=feedback.n_ratings < len(feedback),
        user_has=np.zeros(by_item, dtype=np.uint8),
        user_residuals=np.zeros(by_item, dtype=np.float32),
        places=np.empty((n_workers, room), dtype=np.float32),
    )


@kernel
def take_in_hand(matches: Matches, u: int, i: int, row: int) -> None:
    """Find one list, for terms that run in plain Python."""
    matches.find(u, i, row, int64(0))


def store_matches(found: Matches, schedule: Schedule) -> Matches:
    """With as much stored as fits. `found` has a worker for each block of the schedule."""
    n_rows, n_groups = len(schedule.items), schedule.n_waves * schedule.n_blocks
    spare = available_bytes() // 4
    room = min(LIST_BUDGET, spare) - 16 * n_rows
    if n_rows * found.bits.shape[1] <= min(BIT_BUDGET, spare):
        found.bits, found.keeps_bits = np.empty((n_rows, found.bits.shape[1]), np.uint8), True
    stored = replace(found, bounds=np.zeros(2 * n_rows + 1 if room > 0 else 0, dtype=np.int64))

    def go_through(stage: str) -> None:
        for part in batches(stage, n_groups, n_groups * _ROWS_PER_CALL // n_rows):
            _copy_lists(found.compiled(), stored.compiled(), schedule, part.start, part.stop)

    if room > 0 or found.keeps_bits:
        go_through("Finding matches")
    found.has_bits, size = found.keeps_bits, stored.bounds.sum()
    if size * (found.columns.itemsize + 4) >= room:
        return found
    stored.bounds.cumsum(out=stored.bounds)
    stored.columns, stored.residuals = np.empty(size, found.columns.dtype), np.empty(size, "f4")
    stored.is_stored, stored.bits = True, found.bits[:0].copy()
    go_through("Storing matches")
    return stored


@helper
def _copy_block(shared: Reference, groups: tuple[int, int], block: int) -> None:
    found, stored, schedule = dereference(shared)
    for group in range(*groups):
        for row in rated_rows(schedule, group, block):
            u = first_slot(schedule, group) + schedule.seats[row]
            at, to = found.find(u, schedule.items[row], row, block), 2 * int64(row)
            first, rated_end, end = found.bounds[at], found.bounds[at + 1], found.bounds[at + 2]
            if stored.is_stored:
                start = stored.bounds[to]
                for n in range(end - first):
                    stored.columns[uint64(start + n)] = found.columns[uint64(first + n)]
                    stored.residuals[uint64(start + n)] = found.residuals[uint64(first + n)]
            elif len(stored.bounds):
                stored.bounds[to + 1], stored.bounds[to + 2] = rated_end - first, end - rated_end


@kernel
def _copy_lists(found: Matches, stored: Matches, schedule: Schedule, first: int, end: int) -> None:
    """Copy some groups' lists into `stored` or, until it has room for them, their lengths."""
    shared = reference_to((found, stored, schedule))
    for block in prange(schedule.n_blocks):
        _copy_block(shared, (first, end), block)
