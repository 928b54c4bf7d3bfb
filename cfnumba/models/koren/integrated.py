"""`Integrated`: the factor model and the neighbourhood model in one."""

from collections.abc import Sequence
from typing import ClassVar

from cfnumba.models.core.defaults import ByDensity
from cfnumba.models.core.parameters import SearchSpace
from cfnumba.models.koren.driver.interface import AnyTerm
from cfnumba.models.koren.neighborhood_model import NeighborhoodModel
from cfnumba.models.koren.sgd_model import Defaults
from cfnumba.models.koren.svdpp import SVDpp
from cfnumba.models.koren.terms.neighbors import ImplicitNeighbors, RatedNeighbors


class Integrated(NeighborhoodModel, SVDpp):
    """The integrated model: equation 16 of Koren (2008), "Factorization Meets the Neighborhood".

        r̂ = μ + b_u + b_i + q_i · (p_u + |N(u)|^-½ Σ y_j)
            + |R^k|^-½ Σ (r_uj − b_uj) w_ij + |N^k|^-½ Σ c_ij

    It is `SVDpp` and `GlobalNeighborhood`, trained together.

    Examples
    --------
    >>> model = cf.Integrated(n_factors=20, k=50).fit(cf.make_ratings(2_000))
    >>> model.explain(model.user_ids_[0], model.item_ids_[0]).term[:3].tolist()
    ['mean', 'user bias', 'item bias']
    """

    search_space: ClassVar[SearchSpace] = NeighborhoodModel.search_space | SVDpp.search_space
    _defaults: ClassVar[Defaults] = SVDpp._defaults | {
        "learning_rate_neighbors": ByDensity(0.0015, 0.004, 0.003)
    }

    def terms(self) -> Sequence[AnyTerm]:
        return [
            *super().terms(),
            RatedNeighbors(γ="learning_rate_neighbors", λ="reg_neighbors"),
            ImplicitNeighbors(γ="learning_rate_neighbors", λ="reg_neighbors"),
        ]
