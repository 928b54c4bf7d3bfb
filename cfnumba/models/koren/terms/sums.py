"""The sums that describe a user by their items: equations 13 and 15 of Koren (2008).

Each rating of u moves the vector of every item j in the sum, by the `rule`.
"""

from typing import Any

from cfnumba.arrays import Floats
from cfnumba.models.koren.driver.interface import ItemSum, Vector, weights


class ImplicitSum(ItemSum):
    """|N(u)|^-½ Σ y_j, over the items j in N(u)."""

    y: Any = weights("implicit_factors_", "items", "factors", power=0.5)
    z: Any = weights("user_sums_", "users", "factors", power=0.5)

    label = "implicit factors"
    separable = True

    def rule(self, y_j: Vector, weight: float, e: float, q_i: Vector) -> Vector:
        """`weight` is |N(u)|^-½."""
        return y_j + self.γ * (e * weight * q_i - self.λ * y_j)


class RatedSum(ItemSum):
    """|R(u)|^-½ Σ (r_uj − b_uj) x_j, over the items j in R(u)."""

    x: Any = weights("explicit_factors_", "items", "factors", power=-0.5)
    z: Any = weights("user_rated_sums_", "users", "factors", power=0.5)

    label = "rated factors"
    separable = True

    def values(self, model: Any, entries: Any) -> Floats:
        return model.center_.residuals(None if isinstance(entries, slice) else entries)

    def rule(self, x_j: Vector, weight: float, e: float, q_i: Vector) -> Vector:
        """`weight` is |R(u)|^-½ (r_uj − b_uj)."""
        return x_j + self.γ * (e * weight * q_i - self.λ * x_j)
