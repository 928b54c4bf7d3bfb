"""Searching for neighbours a bounded batch at a time. Memory follows the lists, never n²."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cfnumba.arrays import Codes, Doubles, Floats, Integers
from cfnumba.data.feedback import Feedback
from cfnumba.jit.atomics import Queue
from cfnumba.jit.simd import aligned_zeros
from cfnumba.jit.sparse import Offsets, Rows
from cfnumba.jit.threads import thread_count
from cfnumba.memory import require_memory
from cfnumba.models.core.model import Side
from cfnumba.models.neighbors.lists import (
    BYTES_PER_PLACE,
    calls,
    compacted,
    empty_lists,
    joined,
    owners,
)
from cfnumba.models.neighbors.neighbor_kernels import (
    Average,
    Lists,
    Queries,
    average_neighbors,
    list_neighbors,
)
from cfnumba.models.neighbors.similarity_kernels import (
    BARE_COSINE,
    COSINE,
    JACCARD,
    SUMS_PER_CANDIDATE,
    Rule,
    Workspace,
    sum_rows,
)

_BYTES_TO_TRANSPOSE = 12
# Weighing one candidate for a pair takes about as long as this many steps of a comparison.
_STEPS_PER_CANDIDATE = 4


class Criteria(NamedTuple):
    """The settings of a `Rule`."""

    form: int
    shrinkage: float = 0.0
    min_support: int = 1
    floor: float = 0.0


class RowSums(NamedTuple):
    counts: Doubles
    totals: Doubles
    squares: Doubles
    costs: Doubles

    @classmethod
    def of(cls, rows: Rows, transposed_starts: Offsets) -> "RowSums":
        sums = np.empty((4, len(rows.starts) - 1))
        sum_rows(rows, transposed_starts, sums)
        return cls(*sums)

    def sizes(self, form: int) -> Doubles:
        return self.counts if form == JACCARD else np.sqrt(self.squares)


@dataclass(frozen=True, eq=False)
class Search:
    """Vectors, the candidates that may be their neighbours, and the steps that each one takes."""

    vectors: Rows
    candidates: Rows
    rule: Rule
    costs: Doubles

    @classmethod
    def among(cls, side: Side, feedback: Feedback, values: Floats, criteria: Criteria) -> "Search":
        """Users or items against each other. `values` has one for each entry."""
        purpose = f"Comparing the {side}s of {len(feedback):,} rows"
        require_memory(_BYTES_TO_TRANSPOSE * len(feedback), purpose, "Use a sample.")
        by_user, by_item = feedback.by_user(values), feedback.by_item(values)
        vectors, candidates = (by_user, by_item) if side == "user" else (by_item, by_user)
        sums = RowSums.of(vectors, candidates.starts)
        form, shrinkage, min_support, floor = criteria
        if form == COSINE and shrinkage == 0 and min_support <= 1:
            form = BARE_COSINE
        sizes = sums.sizes(form)
        rule = Rule(sizes, sizes, form, float(shrinkage), int(min_support), float(floor))
        return cls(vectors, candidates, rule, sums.costs)

    def asking_about(self, vectors: Rows) -> "Search":
        """Other vectors, against the same candidates."""
        sums = RowSums.of(vectors, self.candidates.starts)
        rule = self.rule._replace(vector_sizes=sums.sizes(self.rule.form))
        return replace(self, vectors=vectors, rule=rule, costs=sums.costs)

    @property
    def n_candidates(self) -> int:
        return len(self.rule.candidate_sizes)

    def every_vector(self) -> Codes:
        return np.arange(len(self.costs), dtype=np.int32)

    def most_neighbors(self, k: int | None, vectors: Codes | slice = slice(None)) -> Integers:
        longest = min(k or self.n_candidates, self.n_candidates)
        return np.minimum(self.costs[vectors], longest).astype(np.int64)

    def batches(
        self, vectors: Codes, k: int | None, *, best_first: bool = False
    ) -> Iterator[tuple[slice, Lists]]:
        """The `k` best neighbours of each of `vectors`, a slice of them at a time."""
        costs, lengths = self.costs[vectors], self.most_neighbors(k, vectors)
        compared, space = (self.vectors, self.candidates, self.rule), self._workspace()
        for part in calls("Comparing", costs, lengths):
            lists, asked = empty_lists(lengths[part]), np.array(vectors[part], dtype=np.int32)
            jobs = Queue.dearest_first(costs[part])
            list_neighbors(*compared, asked, best_first, jobs, space, lists)
            yield part, compacted(lists)

    def all_lists(self, k: int | None, remedy: str, *, best_first: bool = False) -> Lists:
        """Every vector's `k` best neighbours, unless they won't fit in memory.

        Their number is projected from how full the lists have been so far, so a refusal comes
        after one batch.
        """
        room = np.cumsum(self.most_neighbors(k))
        parts, filled = [], 0
        for part, lists in self.batches(self.every_vector(), k, best_first=best_first):
            parts.append(lists)
            filled += len(lists.codes)
            expected = filled * (room[-1] / max(room[part.stop - 1], 1))
            purpose = f"Keeping about {expected:,.0f} similarities"
            require_memory(BYTES_PER_PLACE * (2 * expected - filled), purpose, remedy)
        return joined(parts)

    def dense_rows(self, vectors: Codes, width: int) -> Floats:
        """These vectors against every candidate, with −inf for no neighbour."""
        rows = np.full((len(vectors), width), -np.inf, dtype=np.float32)
        for part, lists in self.batches(vectors, None):
            rows[part][owners(lists), lists.codes] = lists.weights
        return rows

    def averages(
        self,
        vectors: Codes,
        columns: Codes,
        centers: Doubles,
        rated: Rows,
        average: Average,
        *,
        listed: bool,
    ) -> Iterator[tuple[Integers, Doubles, Lists]]:
        """Batches of known pairs: their positions, their scores and, if `listed`, their neighbours.

        Pairs are grouped by vector, so that its similarities are computed once.
        """
        order = np.argsort(vectors, kind="stable")
        vectors, columns, scores = vectors[order], columns[order], centers[order]
        sizes = rated.starts[columns + 1] - rated.starts[columns]
        opens_group = np.diff(vectors, prepend=-1) != 0
        steps = _STEPS_PER_CANDIDATE * sizes + self.costs[vectors] * opens_group
        lengths = np.minimum(sizes, average.k if listed else 0)
        compared, space = (self.vectors, self.candidates, self.rule), self._workspace()
        for part in calls("Predicting", steps, lengths):
            opens_group[part.start] = True
            firsts = np.flatnonzero(opens_group[part])
            starts = np.append(firsts, part.stop - part.start)
            queries = Queries(vectors[part][firsts], starts, columns[part], scores[part])
            jobs = Queue.dearest_first(np.add.reduceat(steps[part], firsts))
            lists = empty_lists(lengths[part])
            average_neighbors(*compared, rated, average, queries, jobs, space, lists)
            yield order[part], scores[part], compacted(lists)

    def _workspace(self) -> Workspace:
        # A spare place, as the kernels write each candidate down before they decide to keep it.
        shape = (thread_count(), self.n_candidates + 1)
        width = SUMS_PER_CANDIDATE[self.rule.form]
        # Aligned, so that no candidate's sums lie across two cache lines.
        sums = aligned_zeros(1, 2 * shape[0] * shape[1] * width).view(np.float64)
        return Workspace(
            sums[0, : shape[0] * shape[1] * width].reshape(*shape, width),
            *(np.zeros(shape, dtype) for dtype in (np.uint32, np.int64, np.float32, np.float32)),
        )
