"""`UserKNN`: an item's ratings from the most similar users."""

from typing import ClassVar

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Feedback
from cfnumba.jit.sparse import Rows
from cfnumba.jit.threads import thread_count
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution, Side
from cfnumba.models.core.state import learned
from cfnumba.models.neighbors.classic import ClassicKNN, Matrix
from cfnumba.models.neighbors.lists import as_matrix, joined
from cfnumba.models.neighbors.neighbor_kernels import average_lists
from cfnumba.models.neighbors.search import Search
from cfnumba.models.neighbors.similar import Defaults

_AUTO_M = 10_000


class UserKNN(ClassicKNN):
    """r̂ = c_ui + Σ s_uv (r_vi − c_vi) / (damping + Σ s_uv), over the k users most similar to u
    among those who rated i: the mirror image of equation 3 of Koren (2008).

    With `aggregate="sum"`, the default on data with no rating values, the score is Σ s_uv r_vi
    over those of u's k nearest users who liked i.

    `predict` is exact. `recommend` looks among the user's `m` nearest. Only the ratings that were
    given to `fit` serve as neighbours, so folding in one user changes nothing for another.
    """

    trained_residuals_: Floats = learned("trained", gaps=True)

    side: ClassVar[Side] = "user"
    _for_mean: ClassVar[Defaults] = Defaults("pearson_baseline", shrinkage=100.0, k=60, damping=0.3)
    _for_sum: ClassVar[Defaults] = Defaults("cosine", shrinkage=0.0, k=100)

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        super()._fit(feedback, monitor)
        self.trained_residuals_ = self.residuals_

    def _new_search(self) -> Search:
        search = super()._new_search()
        if self.feedback_ is self.trained_:
            return search
        return search.asking_about(self.feedback_.by_user(self._compared_values()))

    def _rated(self) -> Rows:
        if self.trained_residuals_ is self.compared_:
            return self._search().candidates
        return self._kept("rated", lambda: self.trained_.by_item(self.trained_residuals_))

    def _neighbor_term(self, neighbor: int, contribution: float) -> Contribution:
        return Contribution(f"user {self.feedback_.users.labels[neighbor]}", contribution)

    def _rank_by_mean(self, users: Codes) -> Floats:
        scores = np.ascontiguousarray(self.center_._score_users(users), dtype=np.float32)
        rated = self.trained_.by_user(self.trained_residuals_)
        m = _AUTO_M if self.m == "auto" else self.m
        for part, lists in self._search().batches(users, m, best_first=True):
            average_lists(lists, rated, self._average(), thread_count(), scores[part])
        return scores

    def _factors(self, users: Codes) -> tuple[Matrix, Matrix]:
        search = self._search()
        nearest = joined([lists for _, lists in search.batches(users, self._average().k)])
        liked = self._kept("liked", lambda: self._liked(self.trained_, self._trained_users()))
        return as_matrix(nearest, search.n_candidates), liked

    def _trained_users(self) -> Codes:
        return np.arange(self.trained_.n_users, dtype=np.int32)
