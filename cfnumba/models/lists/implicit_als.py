"""`ImplicitALS`: matrix factorisation of every pair, clicked or not."""

from typing import ClassVar, Literal

import numpy as np
from numba import uint64

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.simd import WIDE_LANES, aligned_zeros, load_wide, padded, splat_wide, store, total
from cfnumba.jit.sorting import transposed
from cfnumba.jit.sparse import Rows
from cfnumba.jit.threads import on_threads, one_blas_thread
from cfnumba.memory import require_memory
from cfnumba.models.core.epochs import Monitor, run_epochs
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.parameters import Count, NonNegative, Positive, Range, SearchSpace, Seed
from cfnumba.models.core.state import item_cache, learned
from cfnumba.models.core.vectors import paired_dots
from cfnumba.models.lists.base import FactorListModel, liked_terms
from cfnumba.models.lists.dense import (
    eigenpairs,
    inner_products,
    multiply_in_place,
)
from cfnumba.models.lists.sparse import n_rows, runs_of_rows, some_columns, some_rows

_STEPS_IN_TRAINING = 2
"""Of conjugate gradients. A row starts from where the last epoch left it, so few are needed."""
_STEPS_TO_SOLVE = 100
_SOLVED = 1e-11
"""The squared residual, as a share of pᵀRp, that counts as none."""
_FULL_PREFERENCE = np.float32(0.25)
"""The x from which π is 1. Below it π falls, or a row would never fade with age."""

# The rows of the solver's scratch space.
_SOLUTION, _RESIDUAL, _DIRECTION, _PRODUCT, _RIDGE, _INVERSE_RIDGE = range(6)


class ImplicitALS(FactorListModel):
    """Scores are p_u · q_i, fitted by alternating least squares to be 1 if u likes i, or 0.

    It minimises Σ c_ui (π_ui − p_u · q_i)² + λ (Σ‖p_u‖² + Σ‖q_i‖²) over all pairs, where
    c_ui = 1 + α x_ui (Hu, Koren & Volinsky 2008, "Collaborative Filtering for Implicit Feedback
    Datasets"). π_ui = min(1, 4 x_ui), which is 1 unless the row is faint or long ago. Time and
    memory are linear in the data, and its vectors suit a vector index.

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
    """α, how much more a liked item counts than a blank. "auto" is higher for sparser data."""
    random_state: Seed = 0
    """The seed of the first item factors."""

    reg_: float = learned()
    alpha_: float = learned()
    ridge_: Floats = learned("factors")
    """QᵀQ + λI, which is diagonal, since the factors are kept along its eigenvectors."""

    reads_other_users: ClassVar[bool] = False
    search_space: ClassVar[SearchSpace] = {
        "n_factors": Range(16, 512),
        "reg": Range(1.0, 500.0),
        "alpha": Range(0.5, 200.0),
    }

    def _fit_preferences(self, X: Rows, monitor: Monitor) -> None:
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
        n_users, n_items, n_liked = n_rows(X), self.feedback_.n_items, max(len(X.values), 1)
        usual_alpha = min(0.15 * (n_users * n_items / n_liked) ** 0.75, 100.0)
        self.alpha_ = usual_alpha if self.alpha == "auto" else float(self.alpha)
        confidence = 1 + self.alpha_ * float(X.values.sum()) / n_liked
        size = min(n_liked**0.25, 15) * max(n_liked / (n_users + n_items) / 20, 1) ** 0.4
        self.reg_ = size * confidence**0.5 if self.reg == "auto" else self.reg

    @item_cache
    def _padded_items(self) -> Floats:
        return _padded_copy(self.item_factors_)

    def _fold_in(self, users: Codes) -> None:
        self._solve_users(users, self._padded_items)

    def _solve_users(self, users: Codes, Q: Floats) -> None:
        X = self._preferences(users)
        _solve(self.user_factors_, users, X, self.alpha_, Q, self.ridge_, _STEPS_TO_SOLVE, False)

    def _add_items(self, items: Codes) -> None:
        if len(changed := self._recount(items)):
            self._learn_items(self._preferences(), changed)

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
            self._solve_users(users, _padded_copy(self.item_factors_))

    def _solved_items(self, columns: Rows) -> Floats:
        """They are solved along the axes where PᵀP is diagonal, and turned back."""
        P = self.user_factors_.copy()
        eigenvalues, rotation = eigenpairs(inner_products(P, P))
        multiply_in_place(P, rotation)
        ridge = (eigenvalues.clip(0) + self.reg_).astype(np.float32)
        Q = np.empty((n_rows(columns), len(ridge)), dtype=np.float32)
        rows = np.arange(len(Q), dtype=np.int32)
        _solve(Q, rows, columns, self.alpha_, _padded_copy(P), ridge, _STEPS_TO_SOLVE, False)
        multiply_in_place(Q, rotation.T)
        return Q

    def _reasons(self, user: int, item: int) -> list[Contribution]:
        """p_u = A⁻¹ Σ c_uj π_uj q_j, so item j's share is c_uj π_uj q_j · A⁻¹ q_i."""
        x = self._preferences_of(user)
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
        self.P = _padded_copy(np.zeros((n_rows(X), width), dtype=np.float32))
        self.Q = _padded_copy(noise * np.float32(0.1 / np.sqrt(width)))
        entries = np.arange(0, len(X.values), len(X.values) // 10_000 + 1)
        users = np.searchsorted(X.starts, entries, "right") - 1
        self.sample = Pairs(users.astype(np.int32), X.columns[entries].view(np.int32))

    def run_epoch(self, epoch: int) -> float:
        """The RMSE that it returns is that of a sample of the liked pairs, against 1."""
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
        rows = np.arange(len(own), dtype=np.int32)
        _solve(own, rows, X, self.model.alpha_, other, ridge, n_steps, True)
        return ridge


def pulls(x: Floats, alpha: float) -> Floats:
    """c π, the weight of each liked item in the right-hand side."""
    return (1 + np.float32(alpha) * x) * (x / _FULL_PREFERENCE).clip(max=1)


def _padded_copy(factors: Floats) -> Floats:
    """With rows of whole lanes, as `_solve` needs the other side's."""
    copy = aligned_zeros(len(factors), padded(factors.shape[1], WIDE_LANES))
    copy[:, : factors.shape[1]] = factors
    return copy


def _solve(
    own: Floats,
    rows: Codes,
    X: Rows,
    alpha: float,
    other: Floats,
    ridge: Floats,
    n_steps: int,
    resume: bool,
) -> None:
    """Set these `rows` of `own`, one for each row of X, by conjugate gradients.

    A row solves A p = Σ_j (1 + e_j) π_j q_j over its entries, with A = R + Σ_j e_j q_j q_jᵀ. Here
    e = α x is the confidence above 1, and R is diag(`ridge`). R is also the preconditioner, so a
    row of n entries is exact after n steps: a visitor's few items cost no more than by Woodbury.
    """
    if len(rows) == 1:
        _solve_rows(own, rows, X, alpha, other, ridge, n_steps, resume)
        return

    def solve(part: slice) -> None:
        _solve_rows(own, rows[part], some_rows(X, part), alpha, other, ridge, n_steps, resume)

    on_threads(solve, runs_of_rows(len(rows)))


@kernel
def _solve_rows(
    own: Floats,
    rows: Codes,
    X: Rows,
    alpha: float,
    other: Floats,
    ridge: Floats,
    n_steps: int,
    resume: bool,
) -> None:
    scratch = np.zeros((6, other.shape[1]), np.float32)
    p = scratch[_SOLUTION]
    for f in range(len(ridge)):
        scratch[_RIDGE, f], scratch[_INVERSE_RIDGE, f] = ridge[f], np.float32(1) / ridge[f]
    for place in range(len(rows)):
        vector, has_entries = own[rows[place]], X.starts[place + 1] > X.starts[place]
        for f in range(len(ridge)):
            p[f] = vector[f] if resume and has_entries else np.float32(0)
        _improve(X, np.float32(alpha), place, other, n_steps, scratch)
        for f in range(len(ridge)):
            vector[f] = p[f]


@helper
def _improve(
    X: Rows, alpha: np.float32, row: int, other: Floats, n_steps: int, scratch: Floats
) -> None:
    p, ridge, inverse_ridge = scratch[_SOLUTION], scratch[_RIDGE], scratch[_INVERSE_RIDGE]
    residual, direction, product = scratch[_RESIDUAL], scratch[_DIRECTION], scratch[_PRODUCT]
    for f in range(len(p)):
        direction[f] = p[f]
    _multiply(X, alpha, row, other, np.float32(1), scratch)
    size = np.float32(0)
    for f in range(len(p)):
        residual[f] = -product[f]
        direction[f] = residual[f] * inverse_ridge[f]
        size += residual[f] * direction[f]
    for _ in range(n_steps):
        _multiply(X, alpha, row, other, np.float32(0), scratch)
        curvature = new_size = length = np.float32(0)
        for f in range(len(p)):
            curvature += direction[f] * product[f]
        if not curvature > 1e-30:
            break
        step = size / curvature
        for f in range(len(p)):
            p[f] += step * direction[f]
            residual[f] -= step * product[f]
            new_size += residual[f] * residual[f] * inverse_ridge[f]
            length += p[f] * p[f] * ridge[f]
        if new_size <= _SOLVED * length:
            break
        kept, size = new_size / size, new_size
        for f in range(len(p)):
            direction[f] = residual[f] * inverse_ridge[f] + kept * direction[f]


@helper
def _multiply(
    X: Rows,
    alpha: np.float32,
    row: int,
    other: Floats,
    target: np.float32,
    scratch: Floats,
) -> None:
    """The product is A times the direction, less `target` times the right-hand side.

    Four entries go together, to share the loads and stores of the scratch rows.
    """
    width = other.shape[1]
    for f in range(0, width, WIDE_LANES):
        store(
            scratch, _PRODUCT, f, load_wide(scratch, _RIDGE, f) * load_wide(scratch, _DIRECTION, f)
        )
    stop = uint64(X.starts[row + 1])
    for first in range(uint64(X.starts[row]), stop, uint64(4)):
        i, e_i, t_i = _entry(X, alpha, first, stop, target)
        j, e_j, t_j = _entry(X, alpha, first + uint64(1), stop, target)
        k, e_k, t_k = _entry(X, alpha, first + uint64(2), stop, target)
        m, e_m, t_m = _entry(X, alpha, first + uint64(3), stop, target)
        a = b = c = d = splat_wide(0)
        for f in range(0, width, WIDE_LANES):
            v = load_wide(scratch, _DIRECTION, f)
            a, b = a + v * load_wide(other, i, f), b + v * load_wide(other, j, f)
            c, d = c + v * load_wide(other, k, f), d + v * load_wide(other, m, f)
        a, b = splat_wide(e_i * total(a) - t_i), splat_wide(e_j * total(b) - t_j)
        c, d = splat_wide(e_k * total(c) - t_k), splat_wide(e_m * total(d) - t_m)
        for f in range(0, width, WIDE_LANES):
            sums = (
                load_wide(scratch, _PRODUCT, f)
                + a * load_wide(other, i, f)
                + b * load_wide(other, j, f)
            )
            store(
                scratch, _PRODUCT, f, sums + c * load_wide(other, k, f) + d * load_wide(other, m, f)
            )


@inlined
def _entry(
    X: Rows, alpha: np.float32, entry: int, stop: int, target: np.float32
) -> tuple[int, np.float32, np.float32]:
    """An entry's column, e, and `target` × (1 + e) π. Past the end of the row both are 0."""
    if entry < stop:
        x, one = X.values[entry], np.float32(1)
        return (
            X.columns[entry],
            alpha * x,
            target * (one + alpha * x) * min(x / _FULL_PREFERENCE, one),
        )
    return X.columns[stop - uint64(1)], np.float32(0), np.float32(0)
