"""`SlopeOne`: how much better one item is liked than another."""

from typing import ClassVar

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Feedback
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.parameters import CountOrZero, NonNegative, Range, SearchSpace
from cfnumba.models.neighbors.base import EVERY_NEIGHBOR, NeighborModel
from cfnumba.models.neighbors.neighbor_kernels import Average
from cfnumba.models.neighbors.search import Criteria, Search
from cfnumba.models.neighbors.similarity_kernels import MEAN_DIFFERENCE
from cfnumba.models.neighbors.stored import Stored


class SlopeOne(NeighborModel):
    """r̂ = Σ c_ij (r_uj + dev_ij) / Σ c_ij over u's other items: Lemire & Maclachlan (2005).

    dev_ij is the mean of r_vi − r_vj over the c_ij users who rated both, and there must be
    `min_support` of them. With `weighted=False` every such item counts the same. The baseline is
    the fallback, and joins the mean with the weight `damping`.

    `predict` is exact. `recommend` looks among the `m` items with the highest c_ij.
    """

    weighted: bool = True
    min_support: CountOrZero = 1
    damping: NonNegative = 0.0
    m: Stored = "auto"

    search_space: ClassVar[SearchSpace] = {"weighted": [True, False], "damping": Range(0.1, 1000.0)}

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        self.trained_ = feedback
        self.center_ = (self.baseline or Baseline())._fitted_on(feedback, self.n_jobs)
        self.residuals_ = self._residuals()

    def _new_search(self) -> Search:
        criteria = Criteria(MEAN_DIFFERENCE, min_support=self.min_support)
        return Search.among("item", self.trained_, self.trained_.values, criteria)

    def _average(self) -> Average:
        return Average(
            EVERY_NEIGHBOR, float(self.damping), uncentered=True, unweighted=not self.weighted
        )

    def _score_users(self, users: Codes) -> Floats:
        return self._rank_by_items(users, self.m)
