"""The two ways to score from neighbours: a weighted mean of ratings, and a sum of similarities."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats, Integers
from cfnumba.data.feedback import Pairs
from cfnumba.jit.compiling import inlined, kernel
from cfnumba.jit.simd import aligned_zeros
from cfnumba.jit.sorting import group_by, transposed
from cfnumba.jit.sparse import Indices, Offsets, Rows, span
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.baselines.item_mean import ItemMean
from cfnumba.models.core.model import Contribution, Model
from cfnumba.models.neighbors.averages import (
    RANKED,
    Average,
    average_by_rank,
    average_lists,
    lay_out_by_rank,
)
from cfnumba.models.neighbors.search import Search
from cfnumba.models.neighbors.walk import on_workers, only_places
from cfnumba.progress import batches

# Lists of the length "auto" keep to this many places in all, 256 MB, but are at least this long.
_AUTO_PLACES, _AUTO_LEAST = 1 << 25, 100
# A place in a list costs about this many times a cell of the dense table, and one that is picked
# out of the lists about this many times one that is passed in order.
_SCATTERED_COST = 10

# Few enough to hear Ctrl-C.
_USERS_PER_CALL = 4096

# Per rating of an item: too small to pass any real score, but it orders the items that have none.
_TIE_BREAK = np.float32(1e-30)


class NearestItems:
    """Each item's `m` nearest, found on first use and laid out to score every item for a user."""

    def __init__(
        self, search: Search, m: int | Literal["auto"] | None, unweighted: bool = False
    ) -> None:
        self._search, self._asked, self._unweighted = search, m, unweighted

    @cached_property
    def m(self) -> int | None:
        if self._asked != "auto":
            return self._asked
        m = self._search.n_candidates
        while m > _AUTO_LEAST and self._search.most_neighbors(m).sum() > _AUTO_PLACES:
            m = max(m * 7 // 8, _AUTO_LEAST)
        return m

    def score(self, rated: Rows, users: Codes, average: Average, scores: Floats) -> None:
        """Turn users × items from the centres into the scores."""
        layout = self._layout
        if isinstance(layout, Rows):
            by_item = transposed(rows_of(rated, users), scores.shape[1])
            turned = np.ascontiguousarray(scores.T)
            score_lists(self._lists_with(layout, by_item), by_item, average, turned)
            scores[:] = turned.T
            return
        n_rated = np.sum(rated.starts[users + 1] - rated.starts[users])
        on_workers(
            lambda _, jobs: average_by_rank(layout, rated, users, average, jobs, scores),
            np.full(len(layout), n_rated * RANKED / _SCATTERED_COST),
        )

    @cached_property
    def _layout(self) -> Rows | Floats:
        """The lists as they are or, if they fill enough of a small catalogue, as a dense table."""
        lists = self._search.nearest(self.m, "Use a smaller m.", best_first=True)
        n, n_planes = self._search.n_candidates, 1 + lists.values.shape[1]
        if n**2 > min(_AUTO_PLACES, _SCATTERED_COST * len(lists.columns)):
            return lists
        table = aligned_zeros(-(-n // RANKED) * n_planes * n, RANKED)
        lay_out_by_rank(lists, self._unweighted, table := table.reshape(-1, n_planes, n, RANKED))
        return table

    def _lists_with(self, lists: Rows, by_item: Rows) -> Rows:
        """For a few users, only the places of the items that they rated."""
        items = np.flatnonzero(np.diff(by_item.starts))
        if _SCATTERED_COST * len(items) > self._search.n_candidates:
            return lists
        starts, places = self._places
        found = [places[starts[item] : starts[item + 1]] for item in items.tolist()]
        return only_places(lists, np.sort(np.concatenate([places[:0], *found])))

    @cached_property
    def _places(self) -> tuple[Offsets, Indices]:
        """Where each item is listed as a neighbour."""
        assert isinstance(self._layout, Rows)
        return group_by(self._layout.columns.view(np.int32), self._search.n_candidates)


def score_lists(lists: Rows, rated: Rows, average: Average, scores: Floats) -> None:
    """Turn lists × columns from the centres into the scores."""
    steps = np.diff(lists.starts) * (1 + len(rated.columns) / (len(rated.starts) - 1))
    on_workers(lambda _, jobs: average_lists(lists, rated, average, jobs, scores), steps)


def rows_of(rows: Rows, codes: Codes) -> Rows:
    sizes = rows.starts[codes + 1] - rows.starts[codes]
    starts = np.concatenate([[0], np.cumsum(sizes)])
    entries = np.arange(starts[-1]) + np.repeat(rows.starts[codes] - starts[:-1], sizes)
    return Rows(starts, rows.columns[entries], rows.values[entries])


@dataclass(frozen=True)
class WeightedMean:
    """c + σ Σ s·value / (damping + Σ s) over the best k neighbours that rate the pair."""

    search: Search
    average: Average
    center: Model
    rated: Rows
    """For each user, the items that can be neighbours, and their values; or the reverse."""
    name_terms: Callable[[Indices, Doubles], list[Contribution]]
    add_neighbors: Callable[[Rows, Codes, Average, Floats], None] | None = None
    """Turns users × items from the centres into the scores. Without it, each pair is scored."""
    deviations: Doubles | None = None
    """σ for each vector, if the values are z-scores."""

    def score_pairs(self, pairs: Pairs) -> Doubles:
        centers = self._centers(pairs)
        scores = centers.copy()
        for places, averages, _ in self._averages(pairs, centers, listed=False):
            scores[places] = averages
        if self.deviations is None:
            return scores
        return centers + self.deviations[self._oriented(pairs)[0]] * (scores - centers)

    def score_users(self, users: Codes) -> Floats:
        if self.add_neighbors is None:
            return self._by_pairs(self.score_pairs, users)
        if self.center._ranker is self.center:
            centers = self.center._list_rows(users)
        else:  # It ranks by another score, and so must be asked for its ratings.
            centers = self._by_pairs(self._centers, users)
        scores = np.array(centers, dtype=np.float32, order="C")
        self.add_neighbors(self.rated, users, self.average, scores)
        if self.deviations is not None:
            units = self.deviations if self.search.side == "item" else self.deviations[users, None]
            scores[:] = centers + units * (scores - centers)
        return scores

    def explain(self, user: int, item: int) -> list[Contribution]:
        center = self._centers(pair := Pairs.one(user, item))
        if isinstance(self.center, Baseline | ItemMean):
            terms = self.center._list_terms(user, item)
        else:
            terms = [Contribution("center", float(center[0]))]
        for _, _, lists in self._averages(pair, center, listed=True):
            terms += self.name_terms(lists.columns, self._shares(pair, center[0], lists))
        return terms

    def _centers(self, pairs: Pairs) -> Doubles:
        return np.array(self.center._score_pairs(pairs), dtype=np.float64)

    def _by_pairs(self, score: Callable[[Pairs], Doubles], users: Codes) -> Floats:
        items = np.arange(self.center.feedback_.n_items, dtype=np.int32)
        pairs = Pairs(np.repeat(users, len(items)), np.tile(items, len(users)))
        return score(pairs).astype(np.float32).reshape(len(users), -1)

    def _shares(self, pairs: Pairs, center: float, lists: Rows) -> Doubles:
        """The part of each of a pair's neighbours in its score."""
        weights, values = lists.values.T.astype(np.float64)
        excess = values - center * self.average.uncentered
        unit = 1.0 if self.deviations is None else self.deviations[self._oriented(pairs)[0]]
        return unit * weights * excess / (weights.sum() + self.average.damping)

    def _oriented(self, pairs: Pairs) -> tuple[Codes, Codes]:
        """The vectors that need neighbours, and the columns in which those need a rating."""
        return (pairs.items, pairs.users) if self.search.side == "item" else pairs[:2]

    def _averages(
        self, pairs: Pairs, centers: Doubles, *, listed: bool
    ) -> Iterator[tuple[Integers, Doubles, Rows]]:
        """`Search.averages` for those of `pairs` whose user and item are both known."""
        known = _known(pairs)
        asked = *self._oriented(pairs.select(known)), centers[known]
        found = self.search.averages(*asked, self.rated, self.average, listed=listed)
        return ((known[places], scores, lists) for places, scores, lists in found)


@dataclass(frozen=True)
class SummedSimilarity:
    """Σ s·r, as the product of users × neighbours and neighbours × items. It only ranks.

    Where the neighbours are items, the first matrix has r and the second s; for users, the reverse.
    """

    item_counts: Integers
    to_neighbors: Callable[[Codes], Iterable[tuple[slice, Rows]]]
    """The first matrix for some users, a slice of them at a time."""
    to_items: Rows
    name_terms: Callable[[Indices, Doubles], list[Contribution]]

    def score_pairs(self, pairs: Pairs) -> Doubles:
        known = _known(pairs)
        known = known[np.argsort(pairs.users[known])]
        users, firsts = np.unique(pairs.users[known], return_index=True)
        starts, items = np.append(firsts, len(known)), pairs.items[known].view(np.uint32)
        sums, scores = np.empty(len(known), np.float32), np.zeros(len(pairs.users))
        scratch = np.zeros(len(self.item_counts), np.float32)
        for batch in batches("Predicting", len(users), _USERS_PER_CALL):
            for part, rows in self.to_neighbors(users[batch]):
                asked = Rows(starts[batch.start + part.start :], items, sums)
                _multiply_at(rows, self.to_items, asked, scratch)
        scores[known] = sums
        return scores

    def score_users(self, users: Codes) -> Floats:
        scores = np.zeros((len(users), len(self.item_counts)), dtype=np.float32)
        for part, rows in self.to_neighbors(users):
            _multiply(rows, self.to_items, scores[part])
        scores += _TIE_BREAK * self.item_counts.astype(np.float32)
        return scores

    def explain(self, user: int, item: int) -> list[Contribution]:
        terms = []
        if UNKNOWN not in (user, item):
            ((_, row),) = self.to_neighbors(np.array([user], dtype=np.int32))
            theirs = rows_of(self.to_items, row.columns.view(np.int32))
            entries = np.flatnonzero(theirs.columns == item)
            places = np.searchsorted(theirs.starts, entries, side="right") - 1
            shares = row.values[places] * theirs.values[entries]
            terms = self.name_terms(row.columns[places][shares != 0], shares[shares != 0])
        return terms or [Contribution("no neighbors", 0.0)]


@inlined
def _add_row(left: Rows, row: int, right: Rows, sums: Floats) -> None:
    for entry in span(left, row):
        for other in span(right, left.columns[entry]):
            sums[right.columns[other]] += left.values[entry] * right.values[other]


@kernel
def _multiply(left: Rows, right: Rows, product: Floats) -> None:
    for row in range(len(product)):
        _add_row(left, row, right, product[row])


@kernel
def _multiply_at(left: Rows, right: Rows, asked: Rows, zeros: Floats) -> None:
    """Fill in the values of `asked`. Retracing keeps the cost independent of the catalogue."""
    for row in range(len(left.starts) - 1):
        _add_row(left, row, right, zeros)
        for entry in span(asked, row):
            asked.values[entry] = zeros[asked.columns[entry]]
        for entry in span(left, row):
            for other in span(right, left.columns[entry]):
                zeros[right.columns[other]] = 0


def _known(pairs: Pairs) -> Integers:
    return np.flatnonzero((pairs.users != UNKNOWN) & (pairs.items != UNKNOWN))
