"""q_i · p_u: equation 12 of Koren (2008), with his step γ2 and regularisation λ7."""

from typing import Any

import numpy as np

from cfnumba.arrays import Flags, Floats
from cfnumba.models.koren.driver.interface import ItemVector, UserVector, Vector, weights


class ItemFactors(ItemVector):
    """q_i. It multiplies the user's whole vector, which in SVD++ is p_u + |N(u)|^-½ Σ y_j."""

    q: Any = weights("item_factors_", "items", "factors", power=0.5)

    separable = True

    def vector(self, i: int, row: int) -> Vector:
        return self.q[i]

    def update(self, i: int, row: int, e: float, user_vector: Vector) -> None:
        self.q[i] += self.γ * (e * user_vector - self.λ * self.q[i])

    def start(self, model: Any, rng: np.random.Generator) -> None:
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

    def start(self, model: Any, rng: np.random.Generator) -> None:
        if self.trained:
            starts, unrated = model.feedback_.starts, np.isnan(model.feedback_.values)
            n_ratings = np.diff(starts - np.searchsorted(np.flatnonzero(unrated), starts))
            n = np.searchsorted(starts, starts[-1])
            _randomize(self.p[:n], n_ratings[:n] > 0, model.init_std, rng)


def _randomize(vectors: Floats, rated: Flags, std: float, rng: np.random.Generator) -> None:
    """A vector that no rating will move stays at zero, so that it adds no noise."""
    rng.standard_normal(dtype=np.float32, out=vectors)
    vectors *= rated[:, np.newaxis] * np.float32(std)
