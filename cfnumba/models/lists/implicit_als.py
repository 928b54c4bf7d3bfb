"""`ImplicitALS`: matrix factorisation of every pair, clicked or not."""

from typing import ClassVar, Literal

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.jit.sorting import transposed
from cfnumba.jit.sparse import Rows
from cfnumba.memory import require_memory
from cfnumba.models.core.epochs import Monitor, run_epochs
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.parameters import Count, NonNegative, Positive, Range, SearchSpace, Seed
from cfnumba.models.core.state import learned
from cfnumba.models.core.vectors import paired_dots
from cfnumba.models.lists.als_kernels import padded_copy, pulls, solve_rows
from cfnumba.models.lists.base import liked_terms
from cfnumba.models.lists.dense import (
    eigenpairs,
    inner_products,
    multiply_in_place,
    one_blas_thread,
)
from cfnumba.models.lists.factors import FactorListModel
from cfnumba.models.lists.sparse import n_rows, some_columns

_STEPS_IN_TRAINING = 2
_STEPS_TO_SOLVE = 100


class ImplicitALS(FactorListModel):
    """Scores are p_u · q_i, fitted by alternating least squares to be 1 for likings and else 0.

    It minimises Σ c_ui (π_ui − p_u · q_i)² + λ (Σ‖p_u‖² + Σ‖q_i‖²) over all pairs, where
    c_ui = 1 + α x_ui (Hu, Koren & Volinsky 2008, "Collaborative Filtering for Implicit Feedback
    Datasets"). π_ui = min(1, 4 x_ui), which is 1 for a liking unless it is faint or long ago. Time
    and memory are linear in the data, and its vectors suit a vector index.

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
        self._set_penalties(X)
        training = _Training(self, X)
        with one_blas_thread():
            self.history_ = run_epochs(self, training, monitor, n_epochs=self.n_epochs)

    def _set_penalties(self, X: Rows) -> None:
        """The formulas for "auto" follow the best values on validation cuts of eight data sets."""
        n_users, n_items, n_likings = n_rows(X), self.feedback_.n_items, max(len(X.values), 1)
        usual_alpha = min(0.15 * (n_users * n_items / n_likings) ** 0.75, 100.0)
        self.alpha_ = usual_alpha if self.alpha == "auto" else self.alpha
        confidence = 1 + self.alpha_ * float(X.values.sum()) / n_likings
        size = min(n_likings**0.25, 15) * max(n_likings / (n_users + n_items) / 20, 1) ** 0.4
        self.reg_ = size * confidence**0.5 if self.reg == "auto" else self.reg

    def _solved(self, X: Rows, other: Floats, ridge: Floats) -> Floats:
        """The best vector for each row of X, against those of the other side."""
        own = padded_copy(np.zeros((n_rows(X), len(ridge)), dtype=np.float32))
        other = other if own.shape[1] == len(ridge) else padded_copy(other)
        solve_rows(own, X, self.alpha_, other, ridge, _STEPS_TO_SOLVE)
        return own[:, : len(ridge)]

    def _fold_in(self, users: Codes) -> None:
        x = self._likings(users)
        self.user_factors_[users] = self._solved(x, self.item_factors_, self.ridge_)

    def _learn_items(self, X: Rows, items: Codes) -> None:
        """The items and their users are solved in turn, twice.

        Until its own users' vectors have taken an item in, it must reach them through everyone
        who is like them, and so scores too high for those.
        """
        columns = some_columns(X, self.feedback_.n_items, items)
        users = np.unique(self.feedback_.user_codes()[np.isin(self.feedback_.item_codes, items)])
        self.user_factors_ = self.user_factors_.copy()
        for _ in range(2):
            self.item_factors_[items] = self._solved_items(columns)
            self._fold_in(users)

    def _solved_items(self, columns: Rows) -> Floats:
        """They are solved along the axes where PᵀP is diagonal, and turned back."""
        P = self.user_factors_.copy()
        eigenvalues, rotation = eigenpairs(inner_products(P, P))
        multiply_in_place(P, rotation)
        Q = self._solved(columns, P, (eigenvalues.clip(0) + self.reg_).astype(np.float32))
        multiply_in_place(Q, rotation.T)
        return Q

    def _reasons(self, user: int, item: int) -> list[Contribution]:
        """p_u = A⁻¹ Σ c_uj π_uj q_j, so item j's share is c_uj π_uj q_j · A⁻¹ q_i."""
        x = self._likings_of(user)
        liked = self.item_factors_[x.columns].astype(np.float64)
        with one_blas_thread():
            A = np.diag(self.ridge_) + (liked.T * (self.alpha_ * x.values)) @ liked
            closeness = liked @ np.linalg.solve(A, self.item_factors_[item])
        return liked_terms(x, pulls(x.values, self.alpha_) * closeness)


class _Training:
    """P and Q while they are learned, with their rows padded for the kernel."""

    def __init__(self, model: ImplicitALS, X: Rows) -> None:
        self.model, width = model, model.n_factors
        n_items = model.feedback_.n_items
        self.by_user, self.by_item = X, transposed(X, n_items)
        noise = np.random.default_rng(model.random_state).standard_normal(
            (n_items, width), np.float32
        )
        self.P = padded_copy(np.zeros((n_rows(X), width), dtype=np.float32))
        self.Q = padded_copy(noise * np.float32(0.1 / np.sqrt(width)))
        entries = np.arange(0, len(X.values), len(X.values) // 10_000 + 1)
        users = np.searchsorted(X.starts, entries, "right") - 1
        self.sample = Pairs(users.astype(np.int32), X.columns[entries].view(np.int32))

    def run_epoch(self, epoch: int) -> float:
        """The RMSE that it returns is that of a sample of the likings, against 1."""
        self._refit(self.P, self.by_user, self.Q, _STEPS_IN_TRAINING)
        self._refit(self.Q, self.by_item, self.P, _STEPS_IN_TRAINING)
        errors = 1 - paired_dots(self.P, self.Q, self.sample)
        return float(np.sqrt(np.square(errors).sum() / max(len(errors), 1)))

    def publish(self) -> None:
        """Users are solved to the end, since reasons and fold-in hold for the exact solution."""
        model, width = self.model, self.model.n_factors
        model.ridge_ = self._refit(self.P, self.by_user, self.Q, _STEPS_TO_SOLVE)
        model.user_factors_, model.item_factors_ = (
            self.P[:, :width].copy(),
            self.Q[:, :width].copy(),
        )

    def _refit(self, own: Floats, X: Rows, other: Floats, n_steps: int) -> Floats:
        """Refit one side. Rotating both changes no score, and makes their shared term diagonal."""
        own_part, other_part = own[:, : self.model.n_factors], other[:, : self.model.n_factors]
        eigenvalues, rotation = eigenpairs(inner_products(other_part, other_part))
        multiply_in_place(own_part, rotation)
        multiply_in_place(other_part, rotation)
        ridge = (eigenvalues.clip(0) + self.model.reg_).astype(np.float32)
        solve_rows(own, X, self.model.alpha_, other, ridge, n_steps)
        return ridge
