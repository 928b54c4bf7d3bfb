"""`ImplicitALS`: matrix factorisation of every pair, clicked or not."""

from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.jit.simd import aligned_copy, aligned_zeros
from cfnumba.jit.sparse import Rows
from cfnumba.jit.threads import thread_count
from cfnumba.memory import require_memory
from cfnumba.models.core.epochs import TRAINING_STAGE, Monitor
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.parameters import Count, NonNegative, Positive, Range, SearchSpace, Seed
from cfnumba.models.core.state import learned
from cfnumba.models.lists.als_kernels import solve_rows
from cfnumba.models.lists.base import liked_terms
from cfnumba.models.lists.dense import eigenpairs, inner_products, multiply_in_place, one_blas_thread
from cfnumba.models.lists.factors import FactorListModel
from cfnumba.models.lists.sparse import n_rows, transposed
from cfnumba.progress import batches

_STEPS_IN_TRAINING = 2
_STEPS_TO_SOLVE = 100


class ImplicitALS(FactorListModel):
    """Scores are p_u · q_i, fitted by alternating least squares to be 1 for likings and else 0.

    It minimises Σ c_ui (π_ui − p_u · q_i)² + λ (Σ‖p_u‖² + Σ‖q_i‖²) over all pairs, where π_ui is
    1 if x_ui > 0, and c_ui = 1 + α x_ui (Hu, Koren & Volinsky 2008, "Collaborative Filtering for
    Implicit Feedback Datasets"). Time and memory are linear in the data, and its vectors suit a
    vector index.

    Examples
    --------
    >>> clicks = [("ann", "tea"), ("ann", "jam"), ("bob", "tea"), ("cy", "ham")]
    >>> cf.ImplicitALS().fit(clicks).recommend("bob", n=1)["item"].tolist()
    ['jam']
    """

    n_factors: Count = 128
    """The length of p_u and q_i. Large, sparse data gains from several hundred."""
    n_epochs: Count = 10
    """How many times the users, and then the items, are refitted."""
    reg: Positive | Literal["auto"] = "auto"
    """λ. "auto" follows α and the size of the data."""
    alpha: NonNegative | Literal["auto"] = "auto"
    """α, how much more a liking counts than a blank. "auto" is higher for sparser data."""
    random_state: Seed = 0
    """The seed of the first item factors."""

    reg_: float = learned()
    alpha_: float = learned()
    ridge_: Floats = learned("factors")
    """QᵀQ + λI, which is diagonal, since the factors are kept along its eigenvectors."""

    search_space: ClassVar[SearchSpace] = {
        "n_factors": Range(16, 512),
        "reg": Range(1.0, 500.0),
        "alpha": Range(0.5, 200.0),
    }

    def _fit_likings(self, X: Rows, monitor: Monitor) -> None:
        n_users, n_items = n_rows(X), self.feedback_.n_items
        require_memory(
            8 * self.n_factors * (n_users + n_items + 4 * self.n_factors) + 24 * len(X.values),
            f"ImplicitALS with {self.n_factors:,} factors",
            "Lower n_factors, or use RP3beta.",
        )
        self.alpha_ = 3.0 if self.alpha == "auto" else self.alpha
        self.reg_ = 50.0 if self.reg == "auto" else self.reg
        by_user = self._extra_confidence(X)
        by_item = transposed(by_user, n_items)
        P, Q = aligned_zeros(n_users, self.n_factors), aligned_zeros(n_items, self.n_factors)
        used = np.s_[:, : self.n_factors]
        Q[used] = np.random.default_rng(self.random_state).standard_normal(Q[used].shape, np.float32)
        Q *= 0.1 / np.sqrt(self.n_factors)
        for _ in batches(TRAINING_STAGE, self.n_epochs, 1):
            self._refit(P, by_user, Q, _STEPS_IN_TRAINING)
            self._refit(Q, by_item, P, _STEPS_IN_TRAINING)
        # Reasons, and fold-in, hold for the exact solution.
        self.ridge_ = self._refit(P, by_user, Q, _STEPS_TO_SOLVE)[: self.n_factors]
        self.user_factors_, self.item_factors_ = P[used].copy(), Q[used].copy()

    def _extra_confidence(self, X: Rows) -> Rows:
        return X._replace(values=np.float32(self.alpha_) * X.values)

    def _refit(self, own: Floats, extra: Rows, other: Floats, n_steps: int) -> Floats:
        """Refit one side. Rotating both changes no score, and makes the shared term diagonal."""
        own_used, other_used = own[:, : self.n_factors], other[:, : self.n_factors]
        ridge = np.full(own.shape[1], self.reg_, dtype=np.float32)
        eigenvalues, rotation = eigenpairs(inner_products(other_used, other_used))
        ridge[: self.n_factors] += eigenvalues.clip(0)
        multiply_in_place(own_used, rotation)
        multiply_in_place(other_used, rotation)
        solve_rows(own, extra, other, ridge[np.newaxis], n_steps, thread_count())
        return ridge

    @cached_property
    def _padded_item_factors(self) -> Floats:
        return aligned_copy(self.item_factors_)

    def _fold_in(self, users: Codes) -> None:
        Q, width = self._padded_item_factors, len(self.ridge_)
        P, ridge = aligned_zeros(len(users), width), np.ones((1, Q.shape[1]), dtype=np.float32)
        ridge[0, :width] = self.ridge_
        extra = self._extra_confidence(self._likings(users))
        solve_rows(P, extra, Q, ridge, _STEPS_TO_SOLVE, thread_count())
        self.user_factors_[users] = P[:, :width]

    def _reasons(self, user: int, item: int) -> list[Contribution]:
        """p_u = A⁻¹ Σ c_uj q_j, so item j's share is c_uj q_j · A⁻¹ q_i: section 5 of the paper."""
        extra = self._extra_confidence(self._likings_of(user))
        liked = self.item_factors_[extra.columns].astype(np.float64)
        with one_blas_thread():
            A = np.diag(self.ridge_) + (liked.T * extra.values) @ liked
            shares = (1 + extra.values) * (liked @ np.linalg.solve(A, self.item_factors_[item]))
        return liked_terms(extra, shares)
