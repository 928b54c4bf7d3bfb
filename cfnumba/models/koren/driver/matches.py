"""Each rating's list of matches: R^k and N^k, the user's items that are in S^k(i).

The lists are stored where they fit in `BUDGET`. Otherwise each is found just before it is used.
The terms read them in the same way, so both give the same bits.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numba import int64, prange, uint32, uint64
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.jit.atomics import Reference, dereference, reference_to
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.sparse import Offsets, Rows
from cfnumba.jit.structs import Cursor
from cfnumba.memory import available_bytes
from cfnumba.models.koren.driver.schedule_kernels import Schedule, first_slot, rated_rows
from cfnumba.progress import batches

BUDGET = 1 << 30
"""In bytes. No more than a quarter of the free memory is taken either."""

_ABSENT = np.float32(np.inf)
_SPACING = 32  # What two workers write is this far apart, so as not to share a cache line.
_ROWS_PER_CALL = 1 << 21


class Matches(Cursor):
    """The list in hand starts at `bounds[position]`. The next two bounds end R^k and N^k."""

    bounds: Offsets
    columns: NDArray[np.unsignedinteger[Any]]
    """Each match's place in S^k(i), which is its column of w and c."""
    residuals: Floats
    is_stored: bool

    users: Codes
    items: Codes
    neighbors: Codes
    """S^k(i), padded with −1. With no rows it is every other item, and j is at column j."""
    feedback: Rows
    """Each user's d_uj, in the units of the ratings."""
    stretch: float
    has_unrated: bool
    by_item: Floats
    """For each worker, the residuals of the user in hand, at item + 1."""

    def rated(self) -> tuple[Any, Floats]:
        """R^k, and d_uj for each of its items."""
        first, end = self.bounds[self.position], self.bounds[self.position + 1]
        return self.columns[first:end], self.residuals[first:end]

    def known(self) -> tuple[Any, Floats]:
        """N^k, and d_uj for each of its items, which is NaN where there is no rating."""
        first, end = self.bounds[self.position], self.bounds[self.position + 2]
        return self.columns[first:end], self.residuals[first:end]

    def item_at(self, i: int, column: int) -> int:
        """The code of the item that a match stands for."""
        return int(self.neighbors[self.items[i], column] if len(self.neighbors) else column)

    def find(self, u: int, i: int, row: int, worker: int) -> int:
        """The `position` of a row's list."""
        if self.is_stored:
            return 2 * int64(row)
        position, user, item = worker * _SPACING, self.users[u], self.items[i]
        rated_end = end = self.bounds[position]
        if user >= 0 and item >= 0:
            self._take_user(user, worker)
            rated_end = end = self._append(user, item, worker, end, True)
            if self.has_unrated:
                end = self._append(user, item, worker, end, False)
        self.bounds[position + 1], self.bounds[position + 2] = rated_end, end
        return position

    def _take_user(self, user: int, worker: int) -> None:
        starts, items, residuals = self.feedback
        held, by_item = self.bounds[worker * _SPACING + 3], self.by_item[worker]
        if held != user and len(self.neighbors):
            for entry in range(starts[max(held, 0)], starts[held + 1]):
                by_item[items[entry] + uint64(1)] = _ABSENT
            for entry in range(starts[user], starts[user + 1]):
                by_item[items[entry] + uint64(1)] = residuals[entry] * self.stretch
            self.bounds[worker * _SPACING + 3] = user

    def _append(self, user: int, item: int, worker: int, start: int, rated: bool) -> int:
        """Every candidate is written and only a match is kept: a branch here would mispredict."""
        end = uint64(start)
        if len(self.neighbors):
            by_item, neighbors = self.by_item[worker], self.neighbors[item]
            for column in range(len(neighbors)):
                if neighbors[column] == UNKNOWN:
                    break
                residual = by_item[uint32(neighbors[column] + 1)]
                self.columns[end], self.residuals[end] = column, residual
                end += uint64(residual < _ABSENT if rated else np.isnan(residual))
        else:
            starts, items, residuals = self.feedback
            for entry in range(uint64(starts[user]), uint64(starts[user + 1])):
                self.columns[end] = items[entry]
                self.residuals[end] = residuals[entry] * self.stretch
                end += uint64((items[entry] != item) & (np.isnan(residuals[entry]) != rated))
        return int64(end)


def find_matches(model: Any, users: Codes, items: Codes, n_workers: int) -> Matches:
    """Matches that are found one list at a time, from the model's `neighbors_` and `residuals_`."""
    feedback, neighbors = model.feedback_, model.neighbors_
    width = neighbors.shape[1] or feedback.n_items
    room = width + _SPACING
    bounds = np.zeros((n_workers, _SPACING), dtype=np.int64)
    bounds[:, 0], bounds[:, 3] = np.arange(n_workers) * room, UNKNOWN
    return Matches(
        position=0,
        bounds=bounds.ravel(),
        columns=np.empty(n_workers * room, dtype=np.uint16 if width <= 2**16 else np.uint32),
        residuals=np.empty(n_workers * room, dtype=np.float32),
        is_stored=False,
        users=users,
        items=items,
        neighbors=neighbors,
        feedback=feedback.by_user(model.residuals_),
        stretch=float(model.stretch_),
        has_unrated=feedback.n_ratings < len(feedback),
        by_item=np.full((n_workers, feedback.n_items + _SPACING), _ABSENT),
    )


def store_matches(found: Matches, schedule: Schedule) -> Matches:
    """Every list of a schedule, if they fit. `found` has a worker for each block."""
    n_rows, n_groups = len(schedule.items), schedule.n_waves * schedule.n_blocks
    room = min(BUDGET, available_bytes() // 4) - 16 * n_rows
    if room < 0:
        return found
    stored = replace(found, bounds=np.zeros(2 * n_rows + 1, dtype=np.int64))
    step, match_size = n_groups * _ROWS_PER_CALL // n_rows, found.columns.itemsize + 4
    for part in batches("Counting matches", n_groups, step):
        _copy_lists(found.compiled(), stored.compiled(), schedule, part.start, part.stop)
        if stored.bounds.sum() * match_size > room:
            return found
    size = stored.bounds.cumsum(out=stored.bounds)[-1]
    stored.columns, stored.residuals = np.empty(size, found.columns.dtype), np.empty(size, "f4")
    stored.is_stored = True
    for part in batches("Storing matches", n_groups, step):
        _copy_lists(found.compiled(), stored.compiled(), schedule, part.start, part.stop)
    return stored


@helper
def _copy_block(shared: Reference, groups: tuple[int, int], block: int) -> None:
    found, stored, schedule = dereference(shared)
    for group in range(*groups):
        for row in rated_rows(schedule, group, block):
            u = first_slot(schedule, group) + schedule.seats[row]
            at, to = found.find(u, schedule.items[row], row, block), 2 * int64(row)
            first, rated_end, end = found.bounds[at], found.bounds[at + 1], found.bounds[at + 2]
            if not stored.is_stored:
                stored.bounds[to + 1], stored.bounds[to + 2] = rated_end - first, end - rated_end
                continue
            start = stored.bounds[to]
            for n in range(end - first):
                stored.columns[uint64(start + n)] = found.columns[uint64(first + n)]
                stored.residuals[uint64(start + n)] = found.residuals[uint64(first + n)]


@kernel
def _copy_lists(found: Matches, stored: Matches, schedule: Schedule, first: int, end: int) -> None:
    """Copy some groups' lists into `stored` or, until it has room for them, their lengths."""
    shared = reference_to((found, stored, schedule))
    for block in prange(schedule.n_blocks):
        _copy_block(shared, (first, end), block)
