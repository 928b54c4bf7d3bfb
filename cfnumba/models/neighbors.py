"""Searching for neighbours a bounded batch at a time. Memory follows the lists, never n²."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats, Integers
from cfnumba.kernels.neighbors import Lists, list_neighbors
from cfnumba.kernels.runtime import thread_count
from cfnumba.kernels.similarity import CORRELATION, Rule, Workspace, sum_rows
from cfnumba.kernels.sparse import Offsets, Rows
from cfnumba.memory import require_memory
from cfnumba.models.baseline import Baseline
from cfnumba.models.feedback import Feedback
from cfnumba.models.ranking import TopLists
from cfnumba.models.sharing import shared
from cfnumba.progress import stage

STEPS_PER_CALL = 1 << 29
PLACES_PER_CALL = 1 << 22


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


def calls(name: str, steps: Doubles | Integers, places: Integers) -> Iterator[slice]:
    """Cut jobs into slices that are each short in time and small in memory, as one stage."""
    loads = np.concatenate([[0], np.cumsum(steps / STEPS_PER_CALL + places / PLACES_PER_CALL)])
    start = 0
    with stage(name, loads[-1]) as advance:
        while start < len(steps):
            stop = max(int(np.searchsorted(loads, loads[start] + 1, "right")) - 1, start + 1)
            yield slice(start, stop)
            advance(loads[stop] - loads[start])
            start = stop


def empty_lists(lengths: Integers) -> Lists:
    starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    codes, weights, values = (np.zeros(starts[-1], t) for t in (np.int32, np.float32, np.float32))
    return Lists(starts, codes, weights, values)


def owners(lists: Lists) -> Integers:
    """The list that each place belongs to."""
    return np.repeat(np.arange(len(lists.starts) - 1), np.diff(lists.starts))


def compacted(lists: Lists) -> Lists:
    """Without the unfilled places."""
    filled = np.flatnonzero(lists.weights != 0)
    return Lists(np.searchsorted(filled, lists.starts), *(array[filled] for array in lists[1:]))


@dataclass(frozen=True, eq=False)
class Search:
    """A `Comparison`, and the number of steps that each of its vectors takes."""

    vectors: Rows
    candidates: Rows
    rule: Rule
    costs: Doubles

    @property
    def n_candidates(self) -> int:
        return len(self.rule.candidate_sizes)

    def workspace(self) -> Workspace:
        shape = (thread_count(), self.n_candidates)
        return Workspace(
            np.zeros((*shape, 4 if self.rule.form == CORRELATION else 2)),
            np.zeros((shape[0], shape[1] + 1), dtype=np.uint32),
            np.zeros(shape, dtype=np.float32),
            np.zeros(shape, dtype=np.float32),
        )

    def most_neighbors(self, vectors: Codes, k: int | None) -> Integers:
        longest = min(k or self.n_candidates, self.n_candidates)
        return np.minimum(self.costs[vectors], longest).astype(np.int64)

    def batches(self, vectors: Codes, k: int | None) -> Iterator[tuple[slice, Lists]]:
        """The `k` best neighbours of each of `vectors`, best first, a slice of them at a time."""
        costs, lengths = self.costs[vectors], self.most_neighbors(vectors, k)
        space = self.workspace()
        for part in calls("Comparing", costs, lengths):
            lists = empty_lists(lengths[part])
            # Threads take jobs in turn, so in order of cost they get equal shares.
            list_neighbors(
                self.vectors,
                self.candidates,
                self.rule,
                vectors[part],
                np.argsort(-costs[part]),
                space,
                lists,
            )
            yield part, compacted(lists)

    def dense_rows(self, vectors: Codes) -> Floats:
        """These vectors against every candidate, with −inf for no neighbour."""
        rows = np.full((len(vectors), self.n_candidates), -np.inf, dtype=np.float32)
        for part, lists in self.batches(vectors, None):
            rows[part][owners(lists), lists.codes] = lists.weights
        return rows


def _item_search(feedback: Feedback, baseline: Baseline, shrinkage: float) -> Search:
    residuals = baseline.residuals()
    by_item, by_user = feedback.by_item(residuals), feedback.by_user(residuals)
    sums = RowSums.of(by_item, by_user.starts)
    rule = (CORRELATION, float(shrinkage), 1, 0.0)
    return Search(by_item, by_user, Rule(sums.squares, sums.squares, *rule), sums.costs)


def nearest_items(feedback: Feedback, baseline: Baseline, k: int, shrinkage: float) -> TopLists:
    """S^k(i) for every item: by shrunk `pearson_baseline`, and positive similarities only.

    The lists are `min(k, items − 1)` wide, and at least 1. `baseline` is fitted on `feedback`.
    """
    shape = (feedback.n_items, max(min(k, feedback.n_items - 1), 1))

    def find() -> TopLists:
        purpose = f"Keeping {shape[1]:,} neighbours for each of {shape[0]:,} items"
        require_memory(8 * shape[0] * shape[1] + 16 * len(feedback), purpose, "Use a smaller k.")
        search = _item_search(feedback, baseline, shrinkage)
        top = TopLists(np.full(shape, UNKNOWN, np.int32), np.full(shape, -np.inf, np.float32))
        for part, lists in search.batches(np.arange(shape[0], dtype=np.int32), k):
            filled = np.arange(shape[1]) < np.diff(lists.starts)[:, np.newaxis]
            top.codes[part][filled], top.scores[part][filled] = lists.codes, lists.weights
        return top

    settings = (k, shrinkage, baseline.reg_user, baseline.reg_item, baseline.n_epochs)
    return shared("Neighbours", feedback, settings, find)


def item_similarities(
    feedback: Feedback, baseline: Baseline, items: Codes, shrinkage: float
) -> Floats:
    """The similarities behind `nearest_items`, as dense rows with −inf for no neighbour."""
    return _item_search(feedback, baseline, shrinkage).dense_rows(items)
