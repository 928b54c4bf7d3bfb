"""The terms that move with time, from Koren (2009).

The model says in which bin, on which of its user's days, and at which dev_u(t) each row is.
"""

from typing import Any

import numpy as np

from cfnumba.arrays import UNKNOWN
from cfnumba.models.koren.driver.batch import Batch
from cfnumba.models.koren.driver.interface import Term, UserVector, Vector, prepared, weights


class ItemBinBias(Term):
    """b_i,Bin(t)."""

    b: Any = weights("bin_biases_", "items", "bins", power=1)
    bin: Any = prepared()

    separable = True

    def prepare(self, batch: Batch) -> None:
        self.bin = batch.model._bins(batch.pairs)

    def score(self, u: int, i: int, row: int) -> float:
        return self.b[i, self.bin[row]]

    def update(self, u: int, i: int, row: int, e: float) -> None:
        self.b[i, self.bin[row]] += self.γ * (e - self.λ * self.b[i, self.bin[row]])


class DayBias(Term):
    """b_u,t: a bias for each day on which the user rated."""

    b: Any = weights("day_biases_", "user days", power=1, owner="users")
    day: Any = prepared()

    newcomers = "leave"
    separable = True

    def prepare(self, batch: Batch) -> None:
        self.day = batch.model._user_days(batch.pairs)

    def score(self, u: int, i: int, row: int) -> float:
        return self.b[self.day[row]]

    def update(self, u: int, i: int, row: int, e: float) -> None:
        self.b[self.day[row]] += self.γ * (e - self.λ * self.b[self.day[row]])


class BiasDrift(Term):
    """α_u dev_u(t)."""

    α: Any = weights("bias_drifts_", "users", power=1)
    dev: Any = prepared()

    newcomers = "leave"
    separable = True

    def prepare(self, batch: Batch) -> None:
        self.dev = batch.model._deviations(batch.pairs)

    def score(self, u: int, i: int, row: int) -> float:
        return self.α[u] * self.dev[row]

    def update(self, u: int, i: int, row: int, e: float) -> None:
        self.α[u] += self.γ * (e * self.dev[row] - self.λ * self.α[u])


class FactorDrift(UserVector):
    """α'_u dev_u(t), by which p_u moves."""

    α: Any = weights("factor_drifts_", "users", "factors", power=0.5)
    dev: Any = prepared()

    newcomers = "leave"
    separable = True

    def prepare(self, batch: Batch) -> None:
        self.dev = batch.model._deviations(batch.pairs)

    def vector(self, u: int, row: int) -> Vector:
        return self.dev[row] * self.α[u]

    def update(self, u: int, row: int, e: float, q_i: Vector) -> None:
        self.α[u] += self.γ * (e * self.dev[row] * q_i - self.λ * self.α[u])


class TypicalTaste(UserVector):
    """The mean user's vector, for an unknown user. It holds the part of b_i that shrank away."""

    p: Any = weights("user_factors_", "users", "factors", power=0.5)

    newcomers = "leave"
    trained = False
    separable = True

    def prepare(self, batch: Batch) -> None:
        model, unknown = batch.model, batch.users == UNKNOWN
        self.p = np.zeros_like(self.p)
        if unknown.any():
            typical = (model.user_factors_ + model.user_sums_).mean(axis=0)
            self.p[unknown, : len(typical)] = typical * np.sqrt(model.stretch_)

    def vector(self, u: int, row: int) -> Vector:
        return self.p[u]
