"""`ItemKNN`: a user's ratings of the most similar items."""

from typing import ClassVar

from cfnumba.arrays import Codes, Floats
from cfnumba.models.core.defaults import ByDensity
from cfnumba.models.neighbors.classic import ClassicKNN, Matrix
from cfnumba.models.neighbors.lists import as_matrix
from cfnumba.models.neighbors.similar import Defaults

_DAMPING = ByDensity(0.4, 0.12, 0.04)


class ItemKNN(ClassicKNN):
    """r̂ = c_ui + Σ s_ij (r_uj − c_uj) / (damping + Σ s_ij), over the k items most similar to i
    among those that u rated. With no damping, this is equation 3 of Koren (2008).

    With `aggregate="sum"`, the default on data with no rating values, the score is Σ s_ij r_uj
    over the items j that u liked and that have i among their k nearest.

    `predict` is exact. `recommend` looks among each item's `m` nearest.
    """

    _for_mean: ClassVar[Defaults] = Defaults("centered_cosine", shrinkage=2.0, k=18)
    _for_sum: ClassVar[Defaults] = Defaults("cosine", shrinkage=20.0, k=20)

    def _tuned(self) -> Defaults:
        return super()._tuned()._replace(damping=_DAMPING.at(self.trained_.density))

    def _rank_by_mean(self, users: Codes) -> Floats:
        return self._rank_by_items(users, self.m)

    def _factors(self, users: Codes) -> tuple[Matrix, Matrix]:
        return self._liked(self.feedback_, users), self._kept("nearest", self._nearest)

    def _nearest(self) -> Matrix:
        lists = self._search().all_lists(self._average().k, "Use a smaller k.")
        return as_matrix(lists, self.feedback_.n_items)
