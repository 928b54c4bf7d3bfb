"""`SlopeOne`: how much better one item is liked than another."""

from typing import ClassVar, Literal

from cfnumba.data.feedback import Feedback
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.parameters import Count, CountOrZero, NonNegative, Range, SearchSpace
from cfnumba.models.core.state import item_cache
from cfnumba.models.neighbors.averages import EVERY_NEIGHBOR, Average
from cfnumba.models.neighbors.base import MemoryBasedModel
from cfnumba.models.neighbors.measures import Similarity, Sums
from cfnumba.models.neighbors.nearest_items import NearestItems
from cfnumba.models.neighbors.scorers import WeightedMean
from cfnumba.models.neighbors.search import Search
from cfnumba.models.neighbors.sums import Measure


class _Support(Similarity):
    def weight(self, s: Sums) -> float:
        return s.n


class SlopeOne(MemoryBasedModel):
    """Predicts from a user's other ratings, each moved by the usual difference between the items.

        r̂_ui = Σ n_ij (r_uj + dev_ij) / Σ n_ij

    over u's items j, where dev_ij is the mean of r_vi − r_vj over the n_ij users v who rated both.
    With no such item it is the baseline. From Lemire & Maclachlan (2005).

    Examples
    --------
    >>> ratings = [("ann", "x", 4.5), ("ann", "y", 4), ("bo", "y", 3)]
    >>> cf.SlopeOne().fit(ratings).predict([("bo", "x")]).tolist()
    [3.5]
    """

    weighted: bool = True
    """Whether an item counts by n_ij. If not, each counts once."""
    min_support: CountOrZero = 1
    """The least n_ij for which an item counts."""
    damping: NonNegative = 0.0
    """The weight with which the baseline joins the mean."""
    m: Count | Literal["auto"] | None = "auto"
    """`recommend` looks among the m items with the highest n_ij, while `predict` is exact. "auto"
    is as many as keep to 2²⁵ in total, and at least 100. None is all."""

    search_space: ClassVar[SearchSpace] = {"weighted": [True, False], "damping": Range(0.1, 1000.0)}

    @property
    def m_(self) -> int | None:
        return self._nearest.m

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        self.center_ = (self.baseline or Baseline())._fitted_on(feedback, self.n_jobs)
        self._memorize()

    @item_cache
    def _search(self) -> Search:
        measure = Measure(_Support(), min_support=self.min_support, with_differences=True)
        return Search(self.trained_.by_user(), self.trained_.n_items, "item", measure)

    @item_cache
    def _nearest(self) -> NearestItems:
        return NearestItems(self._search, self.m, unweighted=not self.weighted)

    def _scorer(self) -> WeightedMean:
        average = Average(
            EVERY_NEIGHBOR, float(self.damping), uncentered=True, unweighted=not self.weighted
        )
        rated = self.feedback_.by_user()
        return WeightedMean(
            self._search, average, self.center_, rated, self._neighbor_terms, self._nearest.score
        )
