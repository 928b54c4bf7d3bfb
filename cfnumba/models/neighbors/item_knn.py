"""`ItemKNN`: a user's ratings of the most similar items."""

from collections.abc import Iterator
from typing import ClassVar, Literal

from cfnumba.arrays import Codes
from cfnumba.models.core.defaults import ByDensity
from cfnumba.models.core.parameters import Count, Finite, NonNegative
from cfnumba.models.neighbors.base import KNN, Defaults
from cfnumba.models.neighbors.scorers import Matrix, SummedSimilarity, WeightedMean, liked
from cfnumba.models.neighbors.similarities import usual_weight

_DAMPING = ByDensity(0.4, 0.12, 0.04)


class ItemKNN(KNN):
    """Predicts a user's rating of an item from their ratings of the most similar items.

        r̂_ui = c_ui + Σ s_ij (r_uj − c_uj) / (damping + Σ s_ij)

    over the k items j most similar to i among those that u rated. c is the centre and s the
    similarity, by default "centered_cosine" with a shrinkage of 2. With no damping, this is
    equation 3 of Koren (2008).

    On data with no rating values it ranks instead, by Σ s_ij r_uj over the items j that u liked and
    that have i among their k nearest. s is then "cosine" with a shrinkage of 20.

    Examples
    --------
    >>> ratings = [("ann", "x", 5), ("ann", "y", 4), ("bo", "y", 3)]
    >>> cf.ItemKNN(similarity="cosine", center=None).fit(ratings).predict([("bo", "x")]).tolist()
    [3.0]
    """

    k: Count | Literal["auto"] | None = "auto"
    """The number of neighbours. "auto" is 18, or 20 for sums. None is all."""
    damping: NonNegative | Literal["auto"] = "auto"
    """Keeps weak neighbours from moving a prediction far from the centre. "auto" falls from 0.4 on
    sparse data to 0.04 on dense, and is 0 if you name a `similarity`."""
    aggregate: Literal["auto", "mean", "sum"] = "auto"
    """Whether to predict ratings or only to rank. "auto" sums if there are no rating values."""
    min_rating: Finite | None = None
    """For sums, the lowest rating that counts as liked. None is any."""
    m: Count | Literal["auto"] | None = "auto"
    """`recommend` takes its means among each item's m nearest, while `predict` is exact. "auto" is
    as many as keep to 2²⁵ in total, and at least 100. None is all."""

    needs_ratings: ClassVar[bool] = False

    def _tuned(self) -> Defaults:
        if self.predicts_ratings:
            return Defaults("centered_cosine", 2.0, 18, _DAMPING.at(self.trained_.density))
        return Defaults("cosine", shrinkage=20.0, k=20)

    def _scorer(self) -> WeightedMean | SummedSimilarity:
        return self._mean() if self.predicts_ratings else self._sum()

    def _mean(self) -> WeightedMean:
        average = self._average(self.k, self.damping)
        rated = self.feedback_.by_user(self.residuals_)
        return WeightedMean(
            self._search(), average, self.center_, rated, self.m, self._deviations()
        )

    def _sum(self) -> SummedSimilarity:
        k, feedback = self._n_neighbors(self.k), self.feedback_
        usual = self._kept("usual", lambda: usual_weight(self.trained_))
        nearest = self._search().kept_nearest(k, "k").to_sparse(feedback.n_items)

        def likes(users: Codes) -> Iterator[Matrix]:
            yield liked(feedback, users, self.min_rating, usual)

        return SummedSimilarity("item", feedback, self.item_counts_, k, likes, nearest)
