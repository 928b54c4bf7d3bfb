"""`SVDpp`: matrix factorisation with implicit feedback."""

from cfnumba.models.koren.sums import ImplicitFactorModel


class SVDpp(ImplicitFactorModel):
    """r̂ = μ + b_u + b_i + q_i · (p_u + |N(u)|^-½ Σ y_j): equation 15 of Koren (2008)."""
