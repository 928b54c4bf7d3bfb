"""The terms of Koren (2008). Each has its weights, its part of the score and its rule."""

from typing import Any

import numpy as np

from cfnumba.arrays import Flags, Floats
from cfnumba.models.core.model import Contribution
from cfnumba.models.koren.driver.batch import Batch, TermModel
from cfnumba.models.koren.driver.interface import (
    ItemSum,
    ItemVector,
    Term,
    UserVector,
    Vector,
    prepared,
    weights,
)

# Equation 1. The model adds μ.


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

    def start(self, model: TermModel, rng: np.random.Generator) -> None:
        if self.from_baseline:
            self.b_u[:] = model.baseline_.user_biases_ * model.stretch_
            self.b_i[:] = model.baseline_.item_biases_ * model.stretch_

    def explain(self, u: int, i: int, row: int) -> list[Contribution]:
        return [Contribution("user bias", self.b_u[u]), Contribution("item bias", self.b_i[i])]


# Equation 12: q_i · p_u, with the paper's step γ2 and regularisation λ7.


class ItemFactors(ItemVector):
    """q_i. It multiplies the user's whole vector, which in SVD++ is p_u + |N(u)|^-½ Σ y_j."""

    q: Any = weights("item_factors_", "items", "factors", power=0.5)

    separable = True

    def vector(self, i: int, row: int) -> Vector:
        return self.q[i]

    def update(self, i: int, row: int, e: float, user_vector: Vector) -> None:
        self.q[i] += self.γ * (e * user_vector - self.λ * self.q[i])

    def start(self, model: TermModel, rng: np.random.Generator) -> None:
        n = int(model.feedback_.item_codes.max()) + 1  # Any later items have only features.
        _randomize(self.q[:n], model.item_counts_[:n] > 0, model.init_std, rng)


class UserFactors(UserVector):
    """p_u."""

    p: Any = weights("user_factors_", "users", "factors", power=0.5)

    label = "factors"
    separable = True

    def vector(self, u: int, row: int) -> Vector:
        return self.p[u]

    def update(self, u: int, row: int, e: float, q_i: Vector) -> None:
        self.p[u] += self.γ * (e * q_i - self.λ * self.p[u])

    def start(self, model: TermModel, rng: np.random.Generator) -> None:
        if self.trained:
            starts, unrated = model.feedback_.starts, np.isnan(model.feedback_.values)
            n_ratings = np.diff(starts - np.searchsorted(np.flatnonzero(unrated), starts))
            n = np.searchsorted(starts, starts[-1])
            _randomize(self.p[:n], n_ratings[:n] > 0, model.init_std, rng)


def _randomize(vectors: Floats, rated: Flags, std: float, rng: np.random.Generator) -> None:
    """A vector that no rating will move stays at zero, so that it adds no noise."""
    rng.standard_normal(dtype=np.float32, out=vectors)
    vectors *= rated[:, np.newaxis] * np.float32(std)


# Equations 13 and 15: the sums that describe a user by their items. Each rating of u moves the
# vector of every item j in the sum, by the `rule`.


class ImplicitSum(ItemSum):
    """|N(u)|^-½ Σ y_j, over the items j in N(u)."""

    y: Any = weights("implicit_factors_", "items", "factors", power=0.5)
    z: Any = weights("user_sums_", "users", "factors", power=0.5)

    label = "implicit factors"

    def rule(self, y_j: Vector, weight: float, e: float, q_i: Vector) -> Vector:
        """`weight` is |N(u)|^-½."""
        return y_j + self.γ * (e * weight * q_i - self.λ * y_j)


class RatedSum(ItemSum):
    """|R(u)|^-½ Σ (r_uj − b_uj) x_j, over the items j in R(u)."""

    x: Any = weights("explicit_factors_", "items", "factors", power=-0.5)
    z: Any = weights("user_rated_sums_", "users", "factors", power=0.5)

    label = "rated factors"
    reads_other_users = False

    def values(self, model: TermModel, entries: Any) -> Floats:
        return model.center_.residuals(None if isinstance(entries, slice) else entries)

    def rule(self, x_j: Vector, weight: float, e: float, q_i: Vector) -> Vector:
        """`weight` is |R(u)|^-½ (r_uj − b_uj)."""
        return x_j + self.γ * (e * weight * q_i - self.λ * x_j)


# Equations 10 and 11: the learned weights between similar items, with the paper's γ3 and λ8. R^k is
# the items that u rated among the k nearest to i, and N^k is the same for any feedback. Here j is
# a neighbour's place among those k, and d_uj is r_uj − b_uj. Training runs each `rule` on several
# matches at once.


class _NeighborTerm(Term):
    matches: Any = prepared()
    normalize: bool = True

    reads_other_users = False
    users_in_turn = True

    def prepare(self, batch: Batch) -> None:
        self.matches = batch.matches()

    def norm(self, members: Any) -> Any:
        """|R^k|^-½ or |N^k|^-½, which equations 6 to 8 go without."""
        one = np.float32(1)
        return one / np.sqrt(max(np.float32(len(members)), one)) if self.normalize else one

    def _by_neighbor(self, i: int, members: Any, parts: Any) -> list[Contribution]:
        return [
            Contribution(self.label, self.norm(members) * part, self.matches.item_at(i, j))
            for j, part in zip(members, parts, strict=True)
        ]


class RatedNeighbors(_NeighborTerm):
    """|R^k|^-½ Σ d_uj w_ij."""

    w: Any = weights("neighbor_weights_", "items", "k")

    label = "rated neighbor"

    def score(self, u: int, i: int, row: int) -> float:
        R, d = self.matches.rated()
        return self.norm(R) * self.matches.total(self.w[i], R, d)

    def update(self, u: int, i: int, row: int, e: float) -> None:
        R, d = self.matches.rated()
        norm = self.norm(R)
        for n, j in enumerate(R):
            self.w[i, j] = self.rule(self.w[i, j], norm, d[n], e)

    def rule(self, w_ij: Vector, norm: float, d_uj: Vector, e: float) -> Vector:
        return w_ij + self.γ * (e * norm * d_uj - self.λ * w_ij)

    def explain(self, u: int, i: int, row: int) -> list[Contribution]:
        R, d = self.matches.rated()
        return self._by_neighbor(i, R, d * self.w[i, R])


class ImplicitNeighbors(_NeighborTerm):
    """|N^k|^-½ Σ c_ij."""

    c: Any = weights("neighbor_offsets_", "items", "k", power=1)

    label = "implicit neighbor"

    def score(self, u: int, i: int, row: int) -> float:
        N, _ = self.matches.known()
        return self.norm(N) * self.matches.total(self.c[i], N, None)

    def update(self, u: int, i: int, row: int, e: float) -> None:
        N, _ = self.matches.known()
        norm = self.norm(N)
        for j in N:
            self.c[i, j] = self.rule(self.c[i, j], norm, e)

    def rule(self, c_ij: Vector, norm: float, e: float) -> Vector:
        return c_ij + self.γ * (e * norm - self.λ * c_ij)

    def explain(self, u: int, i: int, row: int) -> list[Contribution]:
        N, _ = self.matches.known()
        return self._by_neighbor(i, N, self.c[i, N])
