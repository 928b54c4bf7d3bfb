"""b_u + b_i: equation 1 of Koren (2008). The model adds μ."""

from typing import Any

import numpy as np

from cfnumba.models.core.model import Contribution
from cfnumba.models.koren.driver.interface import Term, weights


class Biases(Term):
    """b_u + b_i, with the step γ1 and the regularisation λ6 of the paper."""

    b_u: Any = weights("user_biases_", "users", power=1)
    b_i: Any = weights("item_biases_", "items", power=1)
    from_baseline: bool = True
    """Whether they start from the model's baseline, and not from zero."""

    separable = True

    def score(self, u: int, i: int, row: int) -> float:
        return self.b_u[u] + self.b_i[i]

    def update(self, u: int, i: int, row: int, e: float) -> None:
        self.b_u[u] += self.γ * (e - self.λ * self.b_u[u])
        self.b_i[i] += self.γ * (e - self.λ * self.b_i[i])

    def start(self, model: Any, rng: np.random.Generator) -> None:
        if self.from_baseline:
            self.b_u[:] = model.baseline_.user_biases_ * model.stretch_
            self.b_i[:] = model.baseline_.item_biases_ * model.stretch_

    def explain(self, u: int, i: int, row: int) -> list[Contribution]:
        return [Contribution("user bias", self.b_u[u]), Contribution("item bias", self.b_i[i])]
