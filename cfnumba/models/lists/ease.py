"""`EASE`: each item's column of X, regressed on all the others in closed form."""

from typing import ClassVar, Literal

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.errors import ParameterError
from cfnumba.jit.sorting import transposed
from cfnumba.jit.sparse import Indices, Rows
from cfnumba.memory import require_memory
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.parameters import Positive, Range, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.models.lists.base import Exponent
from cfnumba.models.lists.dense import gram, invert_in_place
from cfnumba.models.lists.linear import LinearListModel
from cfnumba.models.lists.regression import noise_level, with_users_damped
from cfnumba.models.lists.sparse import (
    from_scipy,
    n_rows,
    owners,
    power,
    relative,
    row_sums,
    scaled,
    times_dense,
    times_transposed,
)


class EASE(LinearListModel):
    """Scores are x B, where B best rebuilds X from itself, with no item allowed to predict itself.

    With P = (XᵀX + Λ)⁻¹, B_ij = −P_ij / P_jj and B_jj = 0 (Steck 2019, "Embarrassingly Shallow
    Autoencoders for Sparse Data"). That is the paper's model when the three exponents are 0.

    It is hard to beat on dense data. It takes 4 bytes × items × the lesser of users and items,
    and time in the cube of that lesser number.

    Examples
    --------
    >>> clicks = [("ann", "tea"), ("ann", "jam"), ("bob", "tea"), ("cy", "ham")]
    >>> cf.EASE().fit(clicks).recommend("bob", n=1)["item"].tolist()
    ['jam']
    """

    reg: Positive | Literal["auto"] = "auto"
    """λ, for an item of average popularity. "auto" is 32 √(the mean diagonal entry of XᵀX)."""
    reg_growth: Exponent = 0.3
    """Λ_jj = λ (n_j / the mean n) to this power, where n_j is the sum of column j."""
    user_damping: Exponent = 0.5
    """A user counts (the mean d / d_u) to this power in XᵀX, where d_u is the sum of row u."""
    popularity_damping: Exponent = 0.2
    """B_ij is multiplied by (n_i / n_j) to this power. Higher makes lists more personal."""

    reg_: float = learned()
    weights_: Floats = learned("trained items", "items or users")
    """B or, with few users, the items × users matrix whose product with the stored one is B."""
    own_weights_: Floats = learned("trained items", optional=True)
    """The diagonal of that product, which B leaves out."""

    search_space: ClassVar[SearchSpace] = {
        "reg": Range(1.0, 5000.0),
        "reg_growth": Range(0.0, 0.7, log=False),
        "user_damping": Range(0.0, 1.0, log=False),
        "popularity_damping": Range(0.0, 0.4, log=False),
    }

    def _fit_preferences(self, X: Rows, monitor: Monitor) -> None:
        n_users, n_items = n_rows(X), self.feedback_.n_items
        require_memory(
            bytes_needed(n_users, n_items) + 24 * len(X.values),
            f"EASE on {n_users:,} users and {n_items:,} items",
            "Use SLIM or ImplicitALS, or let Recommender choose.",
        )
        X = with_users_damped(X, self.user_damping)
        self.reg_ = 32 * noise_level(X, n_items) if self.reg == "auto" else self.reg
        regs = np.float32(self.reg_) * power(relative(self.popularity_), self.reg_growth)
        damping = power(self.popularity_, self.popularity_damping)
        try:
            if _has_few_users(n_users, n_items):
                self._solve_over_users(X, regs, damping)
            else:
                self._solve_over_items(X, regs, damping)
        except np.linalg.LinAlgError:
            raise ParameterError(
                f'EASE: reg={self.reg_:g} is too small for this data. Raise it, or use "auto".'
            ) from None

    def _solve_over_items(self, X: Rows, regs: Floats, damping: Floats) -> None:
        P = gram(X, len(regs))
        P[np.diag_indices_from(P)] += regs
        invert_in_place(P)
        B = np.divide(P, -P.diagonal() * damping, out=P)
        B *= damping[:, np.newaxis]
        np.fill_diagonal(B, 0)
        self.weights_, self.own_weights_ = B, np.empty(0, dtype=np.float32)
        self._store(Rows(np.zeros(len(B) + 1, np.int64), X.columns[:0].copy(), X.values[:0].copy()))

    def _solve_over_users(self, X: Rows, regs: Floats, damping: Floats) -> None:
        """With Z = X Λ^-½ and H = Zᵀ (Z Zᵀ + I)⁻¹ Z, Woodbury gives P = Λ^-½ (I − H) Λ^-½."""
        Z = scaled(X, columns=power(regs, -0.5))
        Zt = transposed(Z, len(regs))
        K = gram(Zt, n_rows(Z))
        K[np.diag_indices_from(K)] += 1
        invert_in_place(K)
        self.weights_ = times_dense(Zt, K)
        products = Zt.values * self.weights_[owners(Zt), Zt.columns]
        H_diagonal = row_sums(Zt._replace(values=products))
        if not (H_diagonal < 1).all():
            raise np.linalg.LinAlgError
        sides = damping / np.sqrt(regs)
        self.weights_ *= sides[:, np.newaxis]
        self._store(scaled(Zt, rows=np.reciprocal(sides * (1 - H_diagonal))))
        self.own_weights_ = H_diagonal / (1 - H_diagonal)

    def _times_weights(self, x: Rows) -> Floats:
        scores = times_dense(x, self.weights_)
        if len(self.own_weights_) == 0:
            return scores
        scores = times_transposed(scores, self._stored)
        own = scaled(x, columns=self.own_weights_)
        scores[owners(own), own.columns] -= own.values
        return scores

    def _weights_between(self, sources: Indices | slice, items: Codes) -> Floats:
        if len(self.own_weights_) == 0:
            return self.weights_[np.arange(len(self.weights_))[sources, np.newaxis], items]
        by_user = from_scipy(self._stored_matrix[items])
        is_other = np.arange(len(self.weights_))[sources, np.newaxis] != items
        return times_transposed(self.weights_[sources], by_user) * is_other

    def _similar_items(self, items: Codes) -> Floats:
        """Without the damping, which would put rare items first on the word of one or two users."""
        damping = power(self.popularity_, self.popularity_damping)
        return super()._similar_items(items) * damping / damping[items, np.newaxis]

    def _n_stored_columns(self) -> int:
        return self.weights_.shape[1]

    def _check_state(self) -> None:
        super()._check_state()
        if len(self.own_weights_) == 0 and len(self.weights_) != self.weights_.shape[1]:
            raise ValueError(f"EASE.weights_ should be square, and is {self.weights_.shape}")


def _has_few_users(n_users: int, n_items: int) -> bool:
    return n_users < 0.9 * n_items


def bytes_needed(n_users: int, n_items: int) -> int:
    if _has_few_users(n_users, n_items):
        return 4 * n_users * (n_users + n_items)
    return 4 * n_items**2
