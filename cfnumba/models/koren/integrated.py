"""`Integrated`: the factor model and the neighbourhood model in one."""

from typing import ClassVar

from cfnumba.models.core.defaults import Automatic, ByDensity
from cfnumba.models.core.parameters import SearchSpace
from cfnumba.models.koren.neighborhood import NeighborhoodModel
from cfnumba.models.koren.sums import ImplicitFactorModel


class Integrated(NeighborhoodModel, ImplicitFactorModel):
    """`SVDpp` plus |R^k|^-½ Σ d_uj w_ij + |N^k|^-½ Σ c_ij: equation 16 of Koren (2008)."""

    search_space: ClassVar[SearchSpace] = (
        NeighborhoodModel.search_space | ImplicitFactorModel.search_space
    )
    _automatic: ClassVar[Automatic] = ImplicitFactorModel._automatic | {
        "learning_rate_neighbors": ByDensity(0.0015, 0.004, 0.003)
    }
