"""What `ItemKNN` and `UserKNN` share: their settings, and ranking by summed similarity."""

from typing import ClassVar, Literal, TypeAlias

import numpy as np
import scipy.sparse

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ratings import Ratings
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.parameters import Count, Finite, NonNegative, Range, SearchSpace
from cfnumba.models.neighbors.base import EVERY_NEIGHBOR
from cfnumba.models.neighbors.lists import PLACES_PER_CALL
from cfnumba.models.neighbors.measures import objection_without_values
from cfnumba.models.neighbors.neighbor_kernels import Average, Lists
from cfnumba.models.neighbors.search import RowSums
from cfnumba.models.neighbors.similar import Defaults, SimilarityModel
from cfnumba.models.neighbors.stored import Stored
from cfnumba.progress import batches

Matrix: TypeAlias = scipy.sparse.csr_array

# Per rating of an item: too small to pass any real score, but it orders the items that have none.
_TIE_BREAK = np.float32(1e-30)


class ClassicKNN(SimilarityModel):
    k: Count | Literal["auto"] | None = "auto"
    damping: NonNegative | Literal["auto"] = "auto"
    aggregate: Literal["auto", "mean", "sum"] = "auto"
    min_rating: Finite | None = None
    m: Stored = "auto"

    needs_ratings: ClassVar[bool] = False
    search_space: ClassVar[SearchSpace] = {
        "k": Range(5, 200),
        "similarity": ["pearson_baseline", "centered_cosine", "cosine"],
        "shrinkage": Range(1.0, 1000.0),
        "damping": Range(0.001, 1.0),
    }
    _for_mean: ClassVar[Defaults]
    _for_sum: ClassVar[Defaults]

    def _rank_by_mean(self, users: Codes) -> Floats:
        raise NotImplementedError

    def _factors(self, users: Codes) -> tuple[Matrix, Matrix]:
        """Users × neighbours and neighbours × items, whose product is the summed similarity."""
        raise NotImplementedError

    @property
    def predicts_ratings(self) -> bool:
        if self.aggregate == "auto":
            return not hasattr(self, "trained_") or self.trained_.n_ratings > 0
        return self.aggregate == "mean"

    def _data_problem(self, ratings: Ratings) -> str | None:
        if len(ratings) and ratings.n_ratings == 0:
            if self.aggregate == "mean":
                return (
                    "aggregate='mean' needs rating values, and this data has only users and "
                    "items. Add a rating column, or use aggregate='sum'."
                )
            if self.similarity != "auto" and (why := objection_without_values(self.similarity)):
                return why
        return super()._data_problem(ratings)

    def _tuned(self) -> Defaults:
        return self._for_mean if self.predicts_ratings else self._for_sum

    def _average(self) -> Average:
        k = self._defaults().k if self.k == "auto" else self.k or EVERY_NEIGHBOR
        damping = self._defaults().damping if self.damping == "auto" else self.damping
        uncentered = self.center in (None, "none")
        return Average(int(k), float(damping), uncentered, unweighted=False)

    def _deviations(self) -> Doubles:
        """Each item's or user's standard deviation; that of all ratings where its own is 0."""
        feedback = self.feedback_
        rows = feedback.by_item() if self.side == "item" else feedback.by_user()
        no_costs = np.zeros(feedback.n_users + feedback.n_items, np.int64)
        counts, totals, squares, _ = RowSums.of(rows, no_costs)
        variances = (squares - totals**2 / np.maximum(counts, 1)) / np.maximum(counts, 1)
        varies = variances > 1e-12 * squares / np.maximum(counts, 1)
        return np.sqrt(np.where(varies, variances, self.trained_.std**2 or 1.0))

    def _residuals(self) -> Floats:
        residuals = super()._residuals()
        if self.center != "zscore":
            return residuals
        codes = self.feedback_.item_codes if self.side == "item" else self.feedback_.user_codes()
        return residuals / self._deviations().astype(np.float32)[codes]

    def _unit(self, users: Codes, items: Codes) -> Doubles:
        return self._kept("deviations", self._deviations)[items if self.side == "item" else users]

    def _contributions(self, pairs: Pairs, center: float, lists: Lists) -> Doubles:
        shares = super()._contributions(pairs, center, lists)
        return shares * self._unit(*pairs[:2]) if self.center == "zscore" else shares

    def _liked(self, feedback: Feedback, users: Codes) -> Matrix:
        """These users × items: each rating from `min_rating` up, and 1 where there is no value."""
        places, entries = feedback.entries_of(users)
        ratings = feedback.values[entries]
        liked = ~(ratings < (-np.inf if self.min_rating is None else self.min_rating))
        cells = places[liked].astype(np.int32), feedback.item_codes[entries[liked]].view(np.int32)
        return Matrix((np.nan_to_num(ratings[liked], nan=1), cells), (len(users), feedback.n_items))

    def _sums(self, users: Codes) -> Matrix:
        first, second = self._factors(users)
        return first @ second

    def _score_pairs(self, pairs: Pairs) -> Doubles:
        if self.predicts_ratings:
            scores = super()._score_pairs(pairs)
            if self.center == "zscore":
                centers = self.center_._score_pairs(pairs)
                return centers + self._unit(*pairs[:2]) * (scores - centers)
            return scores
        scores = np.zeros(len(pairs.users))
        known = np.flatnonzero((pairs.users != UNKNOWN) & (pairs.items != UNKNOWN))
        known = known[np.argsort(pairs.users[known])]
        users, firsts, rows = np.unique(pairs.users[known], return_index=True, return_inverse=True)
        bounds = np.append(firsts, len(known))
        most_items = self._average().k * int(np.diff(self.feedback_.starts).max())
        size = PLACES_PER_CALL // min(most_items, self.feedback_.n_items)
        for part in batches("Predicting", len(users), size):
            asked = slice(bounds[part.start], bounds[part.stop])
            sums = self._sums(users[part]).sorted_indices()
            scores[known[asked]] = sums[rows[asked] - part.start, pairs.items[known[asked]]]
        return scores

    def _score_users(self, users: Codes) -> Floats:
        if self.predicts_ratings:
            scores = self._rank_by_mean(users)
            if self.center == "zscore":
                centers = self.center_._score_users(users)
                units = self._unit(users[:, np.newaxis], np.arange(scores.shape[1], dtype=np.int32))
                return (centers + units * (scores - centers)).astype(np.float32)
            return scores
        return self._sums(users).toarray() + _TIE_BREAK * self.item_counts_.astype(np.float32)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        if self.predicts_ratings:
            return super()._explain(user, item)
        terms: list[Contribution] = []
        if UNKNOWN not in (user, item):
            first, second = self._factors(np.array([user], dtype=np.int32))
            shares = first.data * second[first.indices][:, [item]].toarray().ravel()
            terms += map(self._neighbor_term, first.indices[shares != 0], shares[shares != 0])
        return terms or [Contribution("no neighbors", 0.0)]
