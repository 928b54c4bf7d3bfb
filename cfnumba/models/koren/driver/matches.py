"""Each rating's list of matches: R^k and N^k, the user's items that are in S^k(i)."""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.jit.simd import LANES, prefetch_at
from cfnumba.jit.sparse import Indices, Offsets, Rows
from cfnumba.jit.structs import Cursor

_AHEAD = 512
"""About as many matches are used in the time that a fetch from memory takes."""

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
        """A list that was just written is in cache."""

    def later(self) -> tuple[int, int]:
        """The i and the `first` of a later row whose weights are worth fetching, or `UNKNOWN`."""
        return UNKNOWN, 0

    def fetch_weights(self, weights: Any, first: int) -> None:
        """For a register of matches, of which most share a line with the next."""
        for lane in range(0, LANES, 2):
            prefetch_at(weights, self.columns[uint64(first + lane)])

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


class StoredMatches(Matches):
    """The lists of all the rows of a schedule."""

    def fetch_beyond(self, match: int) -> None:
        """They are read too slowly for the CPU to fetch them ahead of itself."""
        prefetch_at(self.columns, match + _AHEAD)
        prefetch_at(self.residuals, match + _AHEAD)

    def find(self, u: int, i: int, row: int, worker: int) -> int:
        """The `position` of a row's list."""
        prefetch_at(self.bounds, 2 * int64(row) + _AHEAD // LANES)
        return 2 * int64(row)

    def find_early(self, u: int, i: int, row: int, worker: int) -> None:
        pass

    def fetch(self, u: int, i: int) -> None:
        pass


class StoredByUser(StoredMatches):
    """Where a user's rows come together, each row reads the weights of another item."""

    items: Indices
    """By row."""

    def later(self) -> tuple[int, int]:
        row = min(uint64(self.position // 2 + 2), uint64(len(self.items) - 1))
        return int64(self.items[row]), self.bounds[row + row]
