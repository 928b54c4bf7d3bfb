"""`Integrated`: the factor model and the neighbourhood model in one."""

from cfnumba.models.sgd.neighborhood import NeighborhoodModel
from cfnumba.models.sgd.sums import ImplicitFactorModel


class Integrated(NeighborhoodModel, ImplicitFactorModel):
    """`SVDpp` plus |R^k|^-½ Σ d_uj w_ij + |N^k|^-½ Σ c_ij: equation 16 of Koren (2008)."""
