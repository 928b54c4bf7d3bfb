"""The terms of Koren's formulas. Each has its weights, its part of the score and its rule."""

from cfnumba.models.koren.terms.biases import Biases
from cfnumba.models.koren.terms.factors import ItemFactors, UserFactors
from cfnumba.models.koren.terms.sums import ImplicitSum

__all__ = ["Biases", "ImplicitSum", "ItemFactors", "UserFactors"]
