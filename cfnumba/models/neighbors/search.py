"""Searching for neighbours, by walks or by tiles: whichever costs less. The bits are the same."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Literal

import numpy as np

from cfnumba.arrays import Codes, Doubles, Floats, Integers
from cfnumba.jit.atomics import Queue
from cfnumba.jit.keys import STACK
from cfnumba.jit.simd import RUN, aligned_zeros, padded
from cfnumba.jit.sorting import group_by, offsets, transposed
from cfnumba.jit.sparse import Rows
from cfnumba.jit.threads import thread_count
from cfnumba.memory import available_bytes, require_memory
from cfnumba.models.core.model import Side
from cfnumba.models.neighbors.averages import (
    Average,
    Queries,
    average_by_walking,
    average_from_table,
)
from cfnumba.models.neighbors.measures import (
    BARE_COSINE,
    COSINE,
    MEAN_DIFFERENCE,
    N_SUMS,
    NO_NEIGHBOR,
    Measure,
    Moments,
    n_planes,
)
from cfnumba.models.neighbors.tile_kernels import TILE
from cfnumba.models.neighbors.tiles import Table, Tiles
from cfnumba.models.neighbors.walk import Lists, Walk, list_neighbors
from cfnumba.progress import batches, stage

# One call of a kernel takes about this many steps at most, and fills this many places in lists.
STEPS_PER_CALL = 1 << 29
PLACES_PER_CALL = 1 << 21

# The rule of cost, in steps of a walk: for adding a tile's row, by the number of sums; for weighing
# a pair, for each of its two vectors; and for weighing one candidate for a prediction.
_STEPS_PER_TILE_ROW = {1: 2.0, 2: 3.0, 4: 3.0}
_STEPS_PER_PAIR = 3.0
_STEPS_PER_CANDIDATE = 4
# Tiles may take this much memory, or this much for each entry if that is more.
_TILE_BYTES, _TILE_BYTES_PER_ENTRY = 1 << 29, 32
_TILE_BYTES_PER_THREAD_AND_VECTOR = 1536

# Lists of the length "auto" keep to this many places in all, but are at least this long.
_AUTO_PLACES, _AUTO_LEAST = 1 << 25, 100


class Search:
    """The users or the items of `by_user` as vectors, and as each other's candidates.

    A vector is an item's ratings, with a column for each user, or the reverse. A candidate is a
    vector that may be its neighbour. With `newcomers`, those users are the vectors instead.
    """

    def __init__(
        self, by_user: Rows, n_items: int, side: Side, measure: Measure,
        newcomers: Rows | None = None,
    ) -> None:  # fmt: skip
        n_entries = len(by_user.columns)
        require_memory(
            16 * n_entries, f"Comparing the {side}s of {n_entries:,} rows", "Use a sample."
        )
        form, shrinkage, min_support, floor, prior = measure
        if form == COSINE and shrinkage == 0 and min_support <= 1:
            form = BARE_COSINE
        self.measure = Measure(
            form, float(shrinkage), max(int(min_support), 1), float(floor), float(prior)
        )
        self.side, self._by_user, self._n_items, self._newcomers = side, by_user, n_items, newcomers
        self._candidate_moments = self.moments = moments_of(by_user, n_items, side)
        if newcomers is not None:
            self.moments = Moments.of_rows(newcomers, np.diff(self.candidates.starts))
        self.n_candidates = len(self._candidate_moments.counts)
        self._kept: dict[object, Lists] = {}
        self._table: Table | None = None
        self._table_bytes = 4 * n_planes(form) * self.n_candidates**2

    @cached_property
    def vectors(self) -> Rows:
        if self.side == "item":
            return transposed(self._by_user, self._n_items)
        return self._newcomers or self._by_user

    @cached_property
    def candidates(self) -> Rows:
        """A row for each column of the vectors."""
        return self._by_user if self.side == "item" else transposed(self._by_user, self._n_items)

    def table(self) -> Floats:
        """Every weight, as vectors × vectors, with −inf for no neighbour."""
        return self._tiles().table().ordered_by_code()

    def nearest(self, k: int | None, remedy: str, *, best_first: bool = False) -> Lists:
        """Every vector's `k` best neighbours, unless they won't fit in memory."""
        n, every = self.n_candidates, np.arange(len(self.moments.steps), dtype=np.int32)
        width = self._width(k)
        n_bytes = 8 * n * (min(2 * width, n) + STACK + 2 * width)
        # Short lists take less room than the table, but can't hold mean differences.
        if self._table or n_bytes > self._table_bytes or self.measure.form == MEAN_DIFFERENCE:
            self._table_for(every)
        elif self._tiles_pay(every, n_bytes):
            return self._tiles().nearest(width, best_first=best_first)
        room = np.cumsum(self._most_neighbors(k))
        parts, n_filled, place_bytes = [], 0, 4 + 4 * n_planes(self.measure.form)
        for part, lists in self.batches(every, k, best_first=best_first):
            # Projected from how full the lists have been so far, so a refusal comes at once.
            parts.append(lists)
            n_filled += len(lists.codes)
            expected = n_filled * (room[-1] / max(room[part.stop - 1], 1))
            purpose = f"Keeping about {expected:,.0f} similarities"
            require_memory(place_bytes * (2 * expected - n_filled), purpose, remedy)
        return Lists.joined(parts)

    def kept_nearest(self, length: int | Literal["auto"] | None, parameter: str) -> Lists:
        """`nearest`, best first and found once. `parameter` is the user's name for `length`."""
        if length not in self._kept:
            k = self._affordable_length() if length == "auto" else length
            self._kept[length] = self.nearest(k, f"Use a smaller {parameter}.", best_first=True)
        return self._kept[length]

    def batches(
        self, vectors: Codes, k: int | None, *, best_first: bool = False
    ) -> Iterator[tuple[slice, Lists]]:
        """The `k` best neighbours of each of `vectors`, a slice of them at a time."""
        if self._table:
            for part in batches("Choosing", len(vectors), PLACES_PER_CALL // self.n_candidates):
                yield part, self._table.nearest(vectors[part], self._width(k), best_first)
            return
        steps, lengths = self.moments.steps[vectors], self._most_neighbors(k)[vectors]
        walk, has_means = self._walk(), self.measure.form == MEAN_DIFFERENCE
        for part in _calls("Comparing", steps, lengths):
            lists = Lists.unfilled(lengths[part], with_values=has_means)
            asked = np.array(vectors[part], dtype=np.int32)
            list_neighbors(*walk, asked, best_first, Queue.dearest_first(steps[part]), lists)
            yield part, lists.compacted()

    def dense_rows(self, vectors: Codes, width: int) -> Floats:
        """These vectors against every candidate, with −inf for no neighbour."""
        rows = np.full((len(vectors), width), NO_NEIGHBOR)
        for part, lists in self.batches(vectors, None):
            rows[part][lists.owners(), lists.codes] = lists.weights
        return rows

    def averages(
        self, vectors: Codes, columns: Codes, centers: Doubles, rated: Rows, average: Average,
        *, listed: bool,
    ) -> Iterator[tuple[Integers, Doubles, Lists]]:  # fmt: skip
        """Batches of pairs: their positions, their scores and, if `listed`, their neighbours.

        Pairs are grouped by vector, so that its similarities are computed once.
        """
        order = group_by(vectors, len(self.moments.steps))[1]
        vectors, columns, scores = vectors[order], columns[order], centers[order]
        sizes = rated.starts[columns + 1] - rated.starts[columns]
        opens_group = np.diff(vectors, prepend=-1) != 0
        steps = float(_STEPS_PER_CANDIDATE) * sizes
        room = np.empty((thread_count(), sizes.max(initial=0) + RUN), dtype=np.float32)
        if table := self._table_for(vectors[opens_group]):
            run = partial(average_from_table, table.weights, table.codes, self._rows())
        else:
            run = partial(average_by_walking, *self._walk())
            steps += self.moments.steps[vectors] * opens_group
        lengths = np.minimum(sizes, average.k if listed else 0)
        for part in _calls("Predicting", steps, lengths):
            opens_group[part.start] = True
            firsts = np.flatnonzero(opens_group[part])
            starts = np.append(firsts, part.stop - part.start)
            queries = Queries(vectors[part][firsts], starts, columns[part], scores[part])
            lists = Lists.unfilled(lengths[part], with_values=True)
            jobs = Queue.dearest_first(np.add.reduceat(steps[part], firsts))
            run(rated, average, queries, jobs, room, lists)
            yield order[part], scores[part], lists.compacted()

    def _tiles(self) -> Tiles:
        return Tiles(self.candidates, self.moments, self.measure)

    def _table_for(self, vectors: Codes) -> Table | None:
        """The table, once it pays for some call. It is kept, since one job may make many calls."""
        if self._table is None and self._tiles_pay(vectors, self._table_bytes):
            self._table = self._tiles().table()
        return self._table

    def _tiles_pay(self, vectors: Codes, n_bytes: int) -> bool:
        """Whether tiles for all take fewer steps than walks for these, and `n_bytes` is allowed."""
        allowed = max(_TILE_BYTES, _TILE_BYTES_PER_ENTRY * len(self._by_user.columns))
        if self._newcomers is not None or n_bytes > allowed:
            return False
        walks = self.moments.steps[vectors]
        n_met = np.minimum(walks, self.n_candidates).sum()
        cheaper = self._tile_steps < walks.sum() + _STEPS_PER_PAIR * n_met
        room = _TILE_BYTES_PER_THREAD_AND_VECTOR * thread_count() * self.n_candidates
        return cheaper and 2 * (n_bytes + room) < available_bytes()

    @cached_property
    def _tile_steps(self) -> float:
        """Each entry adds a row of every tile up to its vector's own."""
        counts = -np.sort(-self.moments.counts)
        n_rows = (counts * (np.arange(len(counts)) // TILE + 1)).sum()
        per_row = _STEPS_PER_TILE_ROW[N_SUMS[self.measure.form]]
        return per_row * n_rows + _STEPS_PER_PAIR * len(counts) ** 2

    def _width(self, k: int | None) -> int:
        return min(int(k or self.n_candidates), self.n_candidates)

    def _most_neighbors(self, k: int | None) -> Integers:
        """For each vector: it can't have more neighbours than its walk has steps."""
        return np.minimum(self.moments.steps, self._width(k)).astype(np.int64)

    def _affordable_length(self) -> int:
        k = self.n_candidates
        while k > _AUTO_LEAST and self._most_neighbors(k).sum() > _AUTO_PLACES:
            k = max(k * 7 // 8, _AUTO_LEAST)
        return k

    def _rows(self) -> Floats:
        """For each thread, room for one vector's row of the table."""
        shape = thread_count(), n_planes(self.measure.form), self.n_candidates
        return np.zeros(shape, dtype=np.float32)

    def _walk(self) -> tuple[Rows, Rows, Measure, Walk]:
        # A spare place, as the kernels write each candidate down before they decide to keep it.
        n_threads, width, form = thread_count(), self.n_candidates + 1, self.measure.form
        # Aligned, so that no candidate's sums lie across two cache lines.
        sums = aligned_zeros(n_threads, padded(width) * N_SUMS[form])
        walk = Walk(
            self.moments.sizes(form),
            self._candidate_moments.sizes(form),
            sums.reshape(n_threads, -1, N_SUMS[form]),
            np.empty((n_threads, padded(width)), dtype=np.uint32),
            np.empty((n_threads, width + STACK), dtype=np.int64),
            self._rows(),
        )
        return self.vectors, self.candidates, self.measure, walk


def moments_of(by_user: Rows, n_items: int, side: Side) -> Moments:
    if side == "item":
        return Moments.of_columns(by_user, n_items)
    return Moments.of_rows(by_user, np.diff(offsets(by_user.columns.view(np.int32), n_items)))


def _calls(name: str, steps: Doubles, places: Integers) -> Iterator[slice]:
    """Cut jobs into slices that are each short in time and small in memory, as one stage."""
    loads = np.concatenate([[0], np.cumsum(steps / STEPS_PER_CALL + places / PLACES_PER_CALL)])
    start = 0
    with stage(name, loads[-1]) as advance:
        while start < len(steps):
            stop = max(int(np.searchsorted(loads, loads[start] + 1, "right")) - 1, start + 1)
            yield slice(start, stop)
            advance(loads[stop] - loads[start])
            start = stop
