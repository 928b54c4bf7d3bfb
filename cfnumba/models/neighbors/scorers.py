"""The two ways to score from neighbours: a weighted mean of ratings, and a sum of similarities."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats, Integers
from cfnumba.data.feedback import Pairs
from cfnumba.jit.compiling import inlined, kernel
from cfnumba.jit.sparse import Indices, Rows, span
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.baselines.item_mean import ItemMean
from cfnumba.models.core.model import Contribution, Model
from cfnumba.models.neighbors.averages import Average
from cfnumba.models.neighbors.search import Search
from cfnumba.models.neighbors.walk import rows_of
from cfnumba.progress import batches

# Few enough to hear Ctrl-C.
_USERS_PER_CALL = 4096

# Per rating of an item: too small to pass any real score, but it orders the items that have none.
_TIE_BREAK = np.float32(1e-30)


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
