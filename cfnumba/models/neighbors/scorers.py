"""The two ways to score from neighbours: a weighted mean of ratings, and a sum of similarities."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import scipy.sparse

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats, Integers
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.jit.sorting import group_by
from cfnumba.jit.sparse import Rows
from cfnumba.jit.threads import thread_count
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.baselines.item_mean import ItemMean
from cfnumba.models.core.model import Contribution, Model, Side
from cfnumba.models.neighbors.averages import Average, average_lists
from cfnumba.models.neighbors.search import PLACES_PER_CALL, Search
from cfnumba.models.neighbors.similarities import click_values
from cfnumba.models.neighbors.walk import Lists
from cfnumba.progress import batches

Matrix: TypeAlias = scipy.sparse.csr_array

# Per rating of an item: too small to pass any real score, but it orders the items that have none.
_TIE_BREAK = np.float32(1e-30)


@dataclass(frozen=True)
class WeightedMean:
    """c + σ Σ s·value / (damping + Σ s) over the best k neighbours that have a rating for the pair.

    The neighbours are items. `UserKNN` has a subclass for users.
    """

    search: Search
    average: Average
    center: Model
    rated: Rows
    """For each user, the items that can be a pair's neighbours, and their values."""
    m: int | Literal["auto"] | None = None
    """How many of the nearest `score_users` looks among."""
    deviations: Doubles | None = None
    """σ for each item, if the values are z-scores."""

    def score_pairs(self, pairs: Pairs) -> Doubles:
        centers = self._centers(pairs)
        scores = centers.copy()
        for places, averages, _ in self._averages(pairs, centers, listed=False):
            scores[places] = averages
        if self.deviations is None:
            return scores
        return centers + self.deviations[self._oriented(pairs)[0]] * (scores - centers)

    def score_users(self, users: Codes) -> Floats:
        """From each item's `m` nearest, which are found once and kept."""
        feedback = self.center.feedback_
        places, entries = feedback.entries_of(users)
        starts, order = group_by(feedback.item_codes[entries].view(np.int32), feedback.n_items)
        rated = Rows(starts, places[order].astype(np.uint32), self.rated.values[entries[order]])
        lists, centers = self.search.kept_nearest(self.m, "m"), self._center_rows(users)
        return np.ascontiguousarray(self._average_lists(lists, rated, centers.T, slice(None)).T)

    def explain(self, user: int, item: int) -> list[Contribution]:
        center = self._centers(pair := Pairs.one(user, item))
        if isinstance(self.center, Baseline | ItemMean):
            terms = self.center._explain(user, item)
        else:
            terms = [Contribution("center", float(center[0]))]
        for _, _, lists in self._averages(pair, center, listed=True):
            shares = self._shares(pair, center[0], lists)
            terms += _neighbor_terms(self.search.side, self.center.feedback_, lists.codes, shares)
        return terms

    def _centers(self, pairs: Pairs) -> Doubles:
        return np.array(self.center._score_pairs(pairs), dtype=np.float64)

    def _center_rows(self, users: Codes) -> Floats:
        """Users × items. A centre that ranks by another score must be asked for its ratings."""
        if self.center._ranker is self.center:
            return self.center._score_users(users).astype(np.float32, copy=False)
        items = np.arange(self.center.feedback_.n_items, dtype=np.int32)
        pairs = Pairs(np.repeat(users, len(items)), np.tile(items, len(users)))
        return self._centers(pairs).astype(np.float32).reshape(len(users), -1)

    def _shares(self, pairs: Pairs, center: float, lists: Lists) -> Doubles:
        """The part of each of a pair's neighbours in its score."""
        weights = lists.weights.astype(np.float64)
        excess = lists.values.astype(np.float64) - center * self.average.uncentered
        unit = 1.0 if self.deviations is None else self.deviations[self._oriented(pairs)[0]]
        return unit * weights * excess / (weights.sum() + self.average.damping)

    def _oriented(self, pairs: Pairs) -> tuple[Codes, Codes]:
        """The vectors that need neighbours, and the columns in which those need a rating."""
        return (pairs.items, pairs.users) if self.search.side == "item" else pairs[:2]

    def _averages(
        self, pairs: Pairs, centers: Doubles, *, listed: bool
    ) -> Iterator[tuple[Integers, Doubles, Lists]]:
        """`Search.averages` for those of `pairs` whose user and item are both known."""
        known = _known(pairs)
        asked = *self._oriented(pairs.select(known)), centers[known]
        found = self.search.averages(*asked, self.rated, self.average, listed=listed)
        return ((known[places], scores, lists) for places, scores, lists in found)

    def _average_lists(
        self, lists: Lists, rated: Rows, centers: Floats, vectors: Codes | slice
    ) -> Floats:
        """The scores of `vectors`, which have these lists, in every column."""
        scores = np.array(centers, dtype=np.float32, order="C")
        sums = np.zeros((thread_count(), scores.shape[1], 3))
        average_lists(lists, rated, self.average, sums, scores)
        if self.deviations is not None:
            scores[:] = centers + self.deviations[vectors, np.newaxis] * (scores - centers)
        return scores


@dataclass(frozen=True)
class SummedSimilarity:
    """Σ s·r, as the product of users × neighbours and neighbours × items. It only ranks.

    Where the neighbours are items, the first matrix has r and the second s; for users, the reverse.
    """

    side: Side
    feedback: Feedback
    item_counts: Integers
    k: int
    to_neighbors: Callable[[Codes], Iterable[Matrix]]
    """The first matrix for some users, a batch of rows at a time."""
    to_items: Matrix

    def score_pairs(self, pairs: Pairs) -> Doubles:
        scores, known = np.zeros(len(pairs.users)), _known(pairs)
        known = known[np.argsort(pairs.users[known])]
        users, firsts, rows = np.unique(pairs.users[known], return_index=True, return_inverse=True)
        bounds = np.append(firsts, len(known))
        most_items = min(self.k * int(np.diff(self.feedback.starts).max()), self.feedback.n_items)
        for part in batches("Predicting", len(users), PLACES_PER_CALL // most_items):
            asked = slice(bounds[part.start], bounds[part.stop])
            sums = self._sums(users[part]).sorted_indices()
            scores[known[asked]] = sums[rows[asked] - part.start, pairs.items[known[asked]]]
        return scores

    def score_users(self, users: Codes) -> Floats:
        return self._sums(users).toarray() + _TIE_BREAK * self.item_counts.astype(np.float32)

    def explain(self, user: int, item: int) -> list[Contribution]:
        terms = []
        if UNKNOWN not in (user, item):
            (row,) = self.to_neighbors(np.array([user], dtype=np.int32))
            shares = row.data * self.to_items[row.indices][:, [item]].toarray().ravel()
            neighbors = row.indices[shares != 0]
            terms = _neighbor_terms(self.side, self.feedback, neighbors, shares[shares != 0])
        return terms or [Contribution("no neighbors", 0.0)]

    def _sums(self, users: Codes) -> Matrix:
        parts = [rows @ self.to_items for rows in self.to_neighbors(users)]
        return parts[0] if len(parts) == 1 else scipy.sparse.vstack(parts, format="csr")


def liked(feedback: Feedback, users: Codes, min_rating: float | None, usual: float) -> Matrix:
    """r for these users × items: each rating from `min_rating` up, or else the click's value."""
    places, entries = feedback.entries_of(users)
    ratings = feedback.values[entries]
    values = np.where(np.isnan(ratings), click_values(feedback, usual, entries), ratings)
    kept = ~(ratings < (-np.inf if min_rating is None else min_rating))
    cells = places[kept].astype(np.int32), feedback.item_codes[entries[kept]].view(np.int32)
    return Matrix((values[kept], cells), (len(users), feedback.n_items))


def _known(pairs: Pairs) -> Integers:
    return np.flatnonzero((pairs.users != UNKNOWN) & (pairs.items != UNKNOWN))


def _neighbor_terms(
    side: Side, feedback: Feedback, neighbors: Integers, shares: Doubles
) -> list[Contribution]:
    terms = zip(neighbors.tolist(), shares.tolist(), strict=True)
    if side == "item":
        return [Contribution("neighbor", share, item) for item, share in terms]
    return [Contribution(f"user {feedback.users.labels[user]}", share) for user, share in terms]
