"""`Integrated`: the factor model and the neighbourhood model in one."""

from collections.abc import Sequence
from typing import ClassVar

from cfnumba.models.core.defaults import Auto, ByDensity
from cfnumba.models.core.parameters import Count, NonNegative, SearchSpace
from cfnumba.models.koren.driver.interface import AnyTerm
from cfnumba.models.koren.neighborhood import NEIGHBOR_SPACE, step_for_k
from cfnumba.models.koren.sgd_model import Defaults
from cfnumba.models.koren.svdpp import SVDpp
from cfnumba.models.koren.terms import ImplicitNeighbors, RatedNeighbors
from cfnumba.models.neighbors.measures import SimilarityChoice


def _neighbor_step(model: "Integrated") -> float:
    """Beside the factors, long lists gain nothing from a longer step."""
    step = ByDensity(0.0015, 0.004, 0.003).at(model.density_)
    return step * min(step_for_k(model.k, model.item_counts_, model.density_), 1.0)


class Integrated(SVDpp):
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

    k: Count | None = 300
    """How many of the most similar items make up S^k(i). None is every other item."""
    similarity: SimilarityChoice = "pearson_baseline"
    """What chooses S^k(i): the name of a measure, or a `Similarity`."""
    shrinkage: NonNegative = 100.0
    """λ2 of equation 2, by which the similarities that choose S^k(i) are shrunk."""
    learning_rate_neighbors: Auto = "auto"
    """γ for w and c. "auto" also follows k."""
    reg_neighbors: NonNegative = 0.005
    """λ for w and c."""

    search_space: ClassVar[SearchSpace] = SVDpp.search_space | NEIGHBOR_SPACE
    _finds_neighbors: ClassVar[bool] = True
    _defaults: ClassVar[Defaults] = SVDpp._defaults | {"learning_rate_neighbors": _neighbor_step}

    def terms(self) -> Sequence[AnyTerm]:
        return [
            *super().terms(),
            RatedNeighbors(γ="learning_rate_neighbors", λ="reg_neighbors"),
            ImplicitNeighbors(γ="learning_rate_neighbors", λ="reg_neighbors"),
        ]
