"""Searching for neighbours, by walks or by tiles: whichever costs less. The bits are the same."""

import copy
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from cfnumba.arrays import Codes, Doubles, Floats, Integers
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
from cfnumba.models.neighbors.sums import NO_NEIGHBOR, Measure, Moments
from cfnumba.models.neighbors.tiles import TILE, Tiles, WeightTable
from cfnumba.models.neighbors.walk import (
    Walk,
    compacted,
    compiling_similarity,
    list_neighbors,
    n_slots,
    owners,
    queue_of,
    unfilled_lists,
)
from cfnumba.progress import batches, stage

# One call of a kernel takes about a second at most, so that Ctrl-C is heard, and fills 16 MB.
STEPS_PER_CALL = 1 << 29
PLACES_PER_CALL = 1 << 21

# Costs in steps of a walk: of weighing a pair, for each of its two vectors, and of weighing one
# candidate for a prediction. They only choose the way, and never change a result.
_STEPS_PER_PAIR, _STEPS_PER_CANDIDATE = 3.0, 4.0
# Tiles may take this much memory, or this much for each entry if that is more.
_TILE_BYTES, _TILE_BYTES_PER_ENTRY = 1 << 29, 32
# Four sums and two bands of four tiles, in float32.
_TILE_BYTES_PER_THREAD_AND_VECTOR = (4 + 2 * 4) * TILE * 4


class Search:
    """The users or the items of `by_user` as vectors, and as each other's candidates.

    A vector is an item's ratings, with a column for each user, or the reverse. A candidate is a
    vector that may be its neighbour.
    """

    def __init__(self, by_user: Rows, n_items: int, side: Side, measure: Measure) -> None:
        n_entries = len(by_user.columns)
        require_memory(
            16 * n_entries, f"Comparing the {side}s of {n_entries:,} rows", "Use a sample."
        )
        self.side, self.measure, self._by_user, self._n_items = side, measure, by_user, n_items
        self.moments = moments_of(by_user, n_items, side)
        self.n_candidates = len(self.moments.counts)
        n_columns = n_items if side == "user" else len(by_user.starts) - 1
        self._sizes = self._candidate_sizes = self.moments.sizes(n_columns)
        self._selves = np.arange(self.n_candidates, dtype=np.int32)
        self._table: WeightTable | None = None
        self._table_bytes = 4 * measure.n_planes * self.n_candidates**2
        self._allowed_bytes = max(_TILE_BYTES, _TILE_BYTES_PER_ENTRY * n_entries)

    def from_users(self, rows: Rows, selves: Codes) -> "Search":
        """With other users as the vectors. `selves` has their codes as candidates, or `UNKNOWN`."""
        candidates, search = self.candidates, copy.copy(self)
        search.vectors, search._selves = rows, selves
        search.moments = Moments.of_rows(rows, np.diff(candidates.starts))
        search._sizes = search.moments.sizes(self._n_items)
        search._table, search._allowed_bytes = None, 0  # Tiles compare only the candidates.
        return search

    @cached_property
    def vectors(self) -> Rows:
        return transposed(self._by_user, self._n_items) if self.side == "item" else self._by_user

    @cached_property
    def candidates(self) -> Rows:
        """A row for each column of the vectors."""
        return self._by_user if self.side == "item" else transposed(self._by_user, self._n_items)

    def table(self) -> Floats:
        """Every weight, as vectors × vectors."""
        return self._tiles().table().ordered_by_code()

    def nearest(self, k: int | None, remedy: str, *, best_first: bool = False) -> Rows:
        """Every vector's `k` best neighbours, unless they won't fit in memory."""
        n, every = self.n_candidates, np.arange(len(self.moments.steps), dtype=np.int32)
        width = self._width(k)
        n_bytes = 8 * n * (min(2 * width, n) + STACK + 2 * width)
        # Short lists take less memory than the table, but can't hold mean differences.
        if self._table or n_bytes > self._table_bytes or self.measure.with_differences:
            self._table_for(every)
        elif self._tiles_pay(every, n_bytes):
            return self._tiles().nearest(width, best_first=best_first)
        places = np.cumsum(self.most_neighbors(k))
        parts, n_filled, place_bytes = [], 0, 4 + 4 * self.measure.n_planes
        for part, lists in self.batches(every, k, best_first=best_first):
            # Projected from how full the lists have been so far, so a refusal comes at once.
            parts.append(lists)
            n_filled += len(lists.columns)
            expected = n_filled * (places[-1] / max(places[part.stop - 1], 1))
            purpose = f"Keeping about {expected:,.0f} similarities"
            require_memory(place_bytes * (2 * expected - n_filled), purpose, remedy)
        starts, columns, values = zip(*parts, strict=True)
        lengths = np.concatenate([[0], *map(np.diff, starts)])
        return Rows(np.cumsum(lengths), np.concatenate(columns), np.concatenate(values))

    def batches(
        self, vectors: Codes, k: int | None, *, best_first: bool = False
    ) -> Iterator[tuple[slice, Rows]]:
        """The `k` best neighbours of each of `vectors`, a slice of them at a time."""
        if self._table:
            for part in batches("Choosing", len(vectors), PLACES_PER_CALL // self.n_candidates):
                yield part, self._table.nearest(vectors[part], self._width(k), best_first)
            return
        steps, lengths = self.moments.steps[vectors], self.most_neighbors(k, vectors)
        for part in _calls("Comparing", steps, lengths):
            yield part, self._walked(vectors[part], steps[part], lengths[part], best_first)

    def _walked(self, vectors: Codes, steps: Doubles, lengths: Integers, best_first: bool) -> Rows:
        lists, asked = unfilled_lists(lengths, self.measure.n_planes), vectors.astype(np.int32)
        jobs = queue_of(steps)
        with compiling_similarity():
            list_neighbors(self._walk(jobs.n_workers), asked, best_first, jobs, lists)
        return compacted(lists)

    def dense_rows(self, vectors: Codes, width: int) -> Floats:
        """These vectors against every candidate, with −inf for no neighbour."""
        rows = np.full((len(vectors), width), NO_NEIGHBOR)
        if self._table:
            rows[:, self._table.codes] = self._table.weights[vectors, 0]
            return rows
        for part, lists in self.batches(vectors, None):
            rows[part][owners(lists), lists.columns] = lists.values[:, 0]
        return rows

    def averages(
        self, vectors: Codes, columns: Codes, centers: Doubles, rated: Rows, average: Average,
        *, listed: bool,
    ) -> Iterator[tuple[Integers, Doubles, Rows]]:  # fmt: skip
        """Batches of pairs: their positions, their scores and, if `listed`, their neighbours.

        Pairs are grouped by vector, so that its similarities are computed once.
        """
        order = group_by(vectors, len(self.moments.steps))[1]
        vectors, columns, scores = vectors[order], columns[order], centers[order]
        sizes = rated.starts[columns + 1] - rated.starts[columns]
        opens_group = np.diff(vectors, prepend=-1) != 0
        steps, most = _STEPS_PER_CANDIDATE * sizes, sizes.max(initial=0)
        if not self._table_for(vectors[opens_group]):
            steps += self.moments.steps[vectors] * opens_group
        lengths = np.minimum(sizes, average.k if listed else 0)
        for part in _calls("Predicting", steps, lengths):
            opens_group[part.start] = True
            firsts = np.flatnonzero(opens_group[part])
            starts = np.append(firsts, part.stop - part.start)
            lists = unfilled_lists(lengths[part], n_planes=2)
            queries = Queries(vectors[part][firsts], starts, columns[part], scores[part], lists)
            self._average(rated, average, queries, np.add.reduceat(steps[part], firsts), most)
            yield order[part], scores[part], compacted(lists)

    def _average(
        self, rated: Rows, average: Average, queries: Queries, steps: Doubles, most_rated: int
    ) -> None:
        jobs = queue_of(steps)
        weights = np.empty((jobs.n_workers, padded(most_rated + RUN)), dtype=np.float32)
        job = rated, average, queries, jobs, weights
        if self._table:
            rows = self._rows(jobs.n_workers)
            average_from_table(self._table.weights, self._table.codes, rows, *job)
        else:
            with compiling_similarity():
                average_by_walking(self._walk(jobs.n_workers), *job)

    def most_neighbors(self, k: int | None, vectors: Codes | slice = slice(None)) -> Integers:
        """For each vector: it can't have more neighbours than its walk has steps."""
        return np.minimum(self.moments.steps[vectors], self._width(k)).astype(np.int64)

    def _width(self, k: int | None) -> int:
        return min(int(k or self.n_candidates), self.n_candidates)

    def _tiles(self) -> Tiles:
        return Tiles(self.candidates, self.moments, self.measure)

    def _table_for(self, vectors: Codes) -> WeightTable | None:
        """The table, once it pays for some call. It is kept, since one job may make many calls."""
        if self._table is None and self._tiles_pay(vectors, self._table_bytes):
            self._table = self._tiles().table()
        return self._table

    def _tiles_pay(self, vectors: Codes, n_bytes: int) -> bool:
        """Whether tiles for all take fewer steps than walks for these, and `n_bytes` is allowed."""
        if n_bytes > self._allowed_bytes:
            return False
        walks = self.moments.steps[vectors]
        n_met = np.minimum(walks, self.n_candidates).sum()
        cheaper = self._tile_steps < walks.sum() + _STEPS_PER_PAIR * n_met
        scratch = _TILE_BYTES_PER_THREAD_AND_VECTOR * thread_count() * self.n_candidates
        return cheaper and 2 * (n_bytes + scratch) < available_bytes()

    @cached_property
    def _tile_steps(self) -> float:
        """Each entry adds a row of every tile up to its vector's own, in two or three steps."""
        counts = -np.sort(-self.moments.counts)
        n_rows = (counts * (np.arange(len(counts)) // TILE + 1)).sum()
        per_row = 2 if len(self.measure.sums) == 1 else 3
        return per_row * n_rows + _STEPS_PER_PAIR * len(counts) ** 2

    def _rows(self, n_workers: int) -> Floats:
        return np.zeros((n_workers, self.measure.n_planes, self.n_candidates), dtype=np.float32)

    def _walk(self, n_workers: int) -> Walk:
        # A spare place, as the kernels write each candidate down before they decide to keep it.
        width, slots = self.n_candidates + 1, n_slots(len(self.measure.sums))
        return Walk(
            self.vectors,
            self._sizes,
            self._selves,
            self.candidates,
            self._candidate_sizes,
            self.measure.compiled(),
            # Aligned, so that no candidate's sums lie across two cache lines.
            sums=aligned_zeros(n_workers, padded(width) * slots),
            met=np.empty((n_workers, padded(width)), dtype=np.uint32),
            keys=np.empty((n_workers, padded(width + STACK)), dtype=np.int64),
            row=self._rows(n_workers),
        )


def moments_of(by_user: Rows, n_items: int, side: Side) -> Moments:
    if side == "item":
        return Moments.of_columns(by_user, n_items)
    return Moments.of_rows(by_user, np.diff(offsets(by_user.columns.view(np.int32), n_items)))


def _calls(name: str, steps: Doubles, places: Integers) -> Iterator[slice]:
    """Cut jobs into slices that are each short in time and small in memory, as one stage."""
    if len(steps) == 1:
        yield slice(0, 1)
        return
    loads = np.concatenate([[0], np.cumsum(steps / STEPS_PER_CALL + places / PLACES_PER_CALL)])
    start = 0
    with stage(name, loads[-1]) as advance:
        while start < len(steps):
            stop = max(int(np.searchsorted(loads, loads[start] + 1, "right")) - 1, start + 1)
            yield slice(start, stop)
            advance(loads[stop] - loads[start])
            start = stop
