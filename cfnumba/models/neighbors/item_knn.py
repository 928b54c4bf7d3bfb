"""`ItemKNN`: a user's ratings of the most similar items."""

from functools import cached_property
from typing import Literal

from cfnumba.arrays import Codes
from cfnumba.jit.sparse import Rows
from cfnumba.models.core.defaults import ByDensity
from cfnumba.models.core.parameters import Count, NonNegative
from cfnumba.models.core.state import item_cache
from cfnumba.models.neighbors.base import Defaults, MeanOrSumKNN
from cfnumba.models.neighbors.nearest_items import NearestItems
from cfnumba.models.neighbors.scorers import SummedSimilarity, WeightedMean
from cfnumba.models.neighbors.walk import rows_of

_DAMPING = ByDensity(0.4, 0.12, 0.04)


class ItemKNN(MeanOrSumKNN):
    """Predicts a user's rating of an item from their ratings of the most similar items.

        r̂_ui = c_ui + Σ s_ij (r_uj − c_uj) / (damping + Σ s_ij)

    over the k items j most similar to i among those that u rated. c is the centre and s the
    similarity, by default "centered_cosine" with a shrinkage of 2. With no damping, this is
    equation 3 of Koren (2008).

    On data with no rating values it ranks instead, by Σ s_ji r_uj over the items j that u liked and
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
    m: Count | Literal["auto"] | None = "auto"
    """`recommend` takes its means among each item's m nearest, while `predict` is exact. "auto" is
    as many as keep to 2²⁵ in total, and at least 100. None is all."""

    @property
    def m_(self) -> int | None:
        return self._nearest.m

    def _tuned(self) -> Defaults:
        if self.predicts_ratings:
            return Defaults("centered_cosine", 2.0, 18, _DAMPING.at(self.trained_.density))
        return Defaults("cosine", shrinkage=20.0, k=20)

    def _scorer(self) -> WeightedMean | SummedSimilarity:
        if not self.predicts_ratings:
            return SummedSimilarity(
                self.item_counts_, self._liked_by, self._k_nearest, self._neighbor_terms
            )
        return WeightedMean(
            self._search,
            self._average(self.k_, self.damping_),
            self.center_,
            self.feedback_.by_user(self.residuals_),
            self._neighbor_terms,
            self._nearest.score,
            self._deviations() if self.center == "zscore" else None,
        )

    @item_cache
    def _nearest(self) -> NearestItems:
        return NearestItems(self._search, self.m)

    @item_cache
    def _k_nearest(self) -> Rows:
        lists = self._search.nearest(self.k_, "Use a smaller k.")
        return lists._replace(values=lists.values.ravel())

    @cached_property
    def _likes(self) -> Rows:
        return self._liked(self.feedback_)

    def _liked_by(self, users: Codes) -> list[tuple[slice, Rows]]:
        return [(slice(0, len(users)), rows_of(self._likes, users))]
