"""`UserKNN`: an item's ratings from the most similar users."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.jit.sparse import Rows
from cfnumba.models.core.model import Side
from cfnumba.models.core.parameters import Count, Finite, NonNegative
from cfnumba.models.core.state import learned
from cfnumba.models.neighbors.base import KNN, Defaults
from cfnumba.models.neighbors.scorers import Matrix, SummedSimilarity, WeightedMean, liked
from cfnumba.models.neighbors.similarities import usual_weight

_AUTO_M = 10_000


class UserKNN(KNN):
    """Predicts a user's rating of an item from the ratings that the most similar users gave it.

        r̂_ui = c_ui + Σ s_uv (r_vi − c_vi) / (damping + Σ s_uv)

    over the k users v most similar to u among those who rated i. c is the centre and s the
    similarity, by default "pearson_baseline" with a shrinkage of 100. This is the mirror image of
    equation 3 of Koren (2008).

    On data with no rating values it ranks instead, by Σ s_uv r_vi over those of u's k nearest users
    who liked i. s is then "cosine".

    A user who is folded in is nobody's neighbour, and so changes nothing for another.

    Examples
    --------
    >>> ratings = [("ann", "x", 5), ("ann", "y", 4), ("bo", "y", 3)]
    >>> cf.UserKNN(similarity="cosine", center="mean").fit(ratings).predict([("bo", "x")]).round(2)
    array([3.5])
    """

    k: Count | Literal["auto"] | None = "auto"
    """The number of neighbours. "auto" is 60, or 100 for sums. None is all."""
    damping: NonNegative | Literal["auto"] = "auto"
    """Keeps weak neighbours from moving a prediction far from the centre. "auto" is 0.3, or 0 if
    you name a `similarity`."""
    aggregate: Literal["auto", "mean", "sum"] = "auto"
    """Whether to predict ratings or only to rank. "auto" sums if there are no rating values."""
    min_rating: Finite | None = None
    """For sums, the lowest rating that counts as liked. None is any."""
    m: Count | Literal["auto"] | None = "auto"
    """`recommend` takes its means among the user's m nearest, while `predict` is exact. "auto" is
    10,000. None is all."""

    trained_residuals_: Floats = learned("trained", gaps=True)
    """`residuals_` for the entries of `trained_`."""

    needs_ratings: ClassVar[bool] = False
    side: ClassVar[Side] = "user"

    def _tuned(self) -> Defaults:
        if self.predicts_ratings:
            return Defaults("pearson_baseline", shrinkage=100.0, k=60, damping=0.3)
        return Defaults("cosine", shrinkage=0.0, k=100)

    def _memorize(self) -> None:
        super()._memorize()
        self.trained_residuals_ = self.residuals_

    def _scorer(self) -> WeightedMean | SummedSimilarity:
        return self._mean() if self.predicts_ratings else self._sum()

    def _mean(self) -> WeightedMean:
        search, trained, residuals = self._search(), self.trained_, self.trained_residuals_
        if residuals is self.compared_:
            by_item = search.candidates
        else:
            by_item = self._kept("by item", lambda: trained.by_item(residuals))
        average, by_user = self._average(self.k, self.damping), trained.by_user(residuals)
        return _MeanOverUsers(
            search, average, self.center_, by_item, self.m, self._deviations(), by_user=by_user
        )

    def _sum(self) -> SummedSimilarity:
        k, trained = self._n_neighbors(self.k), self.trained_
        everyone = np.arange(trained.n_users, dtype=np.int32)
        likes = self._kept(
            "liked", lambda: liked(trained, everyone, self.min_rating, usual_weight(trained))
        )

        def nearest(users: Codes) -> Iterator[Matrix]:
            for _, lists in self._search().batches(users, k):
                yield lists.to_sparse(trained.n_users)

        return SummedSimilarity("user", self.feedback_, self.item_counts_, k, nearest, likes)


@dataclass(frozen=True, kw_only=True)
class _MeanOverUsers(WeightedMean):
    by_user: Rows
    """The same values as `rated`, with a row for each user."""

    def score_users(self, users: Codes) -> Floats:
        scores = self._center_rows(users)
        m = _AUTO_M if self.m == "auto" else self.m
        for part, lists in self.search.batches(users, m, best_first=True):
            scores[part] = self._average_lists(lists, self.by_user, scores[part], users[part])
        return scores
