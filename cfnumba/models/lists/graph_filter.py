"""`GraphFilter`: a user's preferences, smoothed over the graph between items."""

from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from numba import prange
from numpy.polynomial import chebyshev
from pydantic import Field

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.jit.compiling import kernel
from cfnumba.jit.simd import LANES, aligned_copy, aligned_zeros, load, store
from cfnumba.jit.sorting import transposed
from cfnumba.jit.sparse import Indices, Rows
from cfnumba.jit.threads import one_blas_thread
from cfnumba.memory import require_memory
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.parameters import (
    CountOrZero,
    NonNegative,
    Positive,
    Range,
    SearchSpace,
)
from cfnumba.models.core.state import item_cache, learned
from cfnumba.models.core.vectors import VectorTable
from cfnumba.models.lists.base import Exponent
from cfnumba.models.lists.dense import (
    eigenpairs,
    gram,
    inner_products,
    multiply_in_place,
)
from cfnumba.models.lists.linear import LinearListModel
from cfnumba.models.lists.sparse import (
    PANEL,
    copy_transposed,
    empty_panel,
    n_rows,
    owners,
    panels,
    power,
    row_sums,
    scaled,
    some_rows,
    times_dense,
    unit_rows,
)
from cfnumba.progress import batches

_ROUNDS = 4
_HIGHEST_ORDER = 8
"""The rounds of subspace iteration, and the degree of the polynomial in each."""
_MOST_GAIN = 1000.0
"""How far a round may stretch one direction over another before float32 loses the other."""
_NO_EIGENVALUE = 1e-5


class GraphFilter(LinearListModel):
    """Scores are x D^-β [f(S) + α V Vᵀ] D^β, where S says how strongly items share their users.

    S = X̃ᵀX̃ with X̃_ui = x_ui / √(d_u n_i), where d and n are the sums of X's rows and columns, and
    D = diag(n). V holds the leading eigenvectors of S. f is the Chebyshev interpolant, in
    z = 1 − 2s, of ½ − ½ sign(z) |z|^φ. This is ChebyCF (Kim et al. 2025, "Graph Spectral Filtering
    with Chebyshev Interpolation for Recommendation").

    It is the most accurate single model on large, sparse click data, and weak on dense data. Unless
    it is precomputed, each 32 lists cost about 2 × `order` passes over the training data.

    Examples
    --------
    >>> clicks = [("ann", "tea"), ("ann", "jam"), ("bob", "tea"), ("cy", "ham")]
    >>> cf.GraphFilter(n_factors=0).fit(clicks).recommend("bob", n=1)["item"].tolist()
    ['jam']
    """

    flatness: Positive = 2.0
    """φ. At 1 f is a straight line; higher treats the middle frequencies more alike."""
    order: Annotated[int, Field(ge=1, le=64)] = 8
    """The degree of f."""
    n_factors: CountOrZero = 256
    """How many eigenvectors V holds, but at most one for every 16 users or items."""
    alpha: NonNegative = 0.2
    """α, the weight of those broadest tastes."""
    beta: Exponent = 0.35
    """β. Higher favours popular items more."""
    precompute: bool = False
    """Whether to keep the filter as a matrix of 4 × items² bytes, so that lists are as quick as
    `EASE`'s. It takes as long as a list for each item would."""

    eigenvectors_: Floats = learned("trained items", "factors")
    filter_: Floats = learned("trained items", "trained items", optional=True)
    """f(S) + α V Vᵀ, if it is precomputed."""

    _scoring_parameters: ClassVar[tuple[str, ...]] = ("recency", "beta", "flatness")
    search_space: ClassVar[SearchSpace] = {
        "flatness": Range(1.0, 20.0),
        "n_factors": Range(32, 1024),
        "alpha": Range(0.0, 0.6, log=False),
        "beta": Range(0.0, 0.6, log=False),
    }

    def _fit_preferences(self, X: Rows, monitor: Monitor) -> None:
        n_items = self.feedback_.n_items
        n_factors = min(self.n_factors, min(n_rows(X), n_items) // 16)
        require_memory(
            12 * n_items * _subspace_width(n_factors) + 32 * len(X.values),
            f"GraphFilter with {n_factors:,} factors",
            "Lower n_factors, or use RP3beta.",
        )
        require_memory(
            4 * n_items**2 * self.precompute,
            f"Precomputing the filter for {n_items:,} items",
            "Leave precompute off.",
        )
        X = scaled(X, rows=power(row_sums(X), -0.5), columns=power(self.popularity_, -0.5))
        self._store(transposed(X, n_items))
        self.eigenvectors_ = Graph(self._stored, X).leading_eigenvectors(n_factors)
        self._precompute()

    def _precompute(self) -> None:
        size = len(self.eigenvectors_) if self.precompute else 0
        self.filter_ = np.empty((size, size), dtype=np.float32)
        for part in batches("Precomputing the filter", size, 8 * PANEL) if size else ():
            items = np.arange(part.start, part.stop, dtype=np.int32)
            self.filter_[part] = self._through_graph(unit_rows(items))

    def _with_setting(self, name: str, value: float) -> Self:
        """The graph and its eigenvectors hold for any shape of the filter."""
        changed = super()._with_setting(name, value)
        if name == "flatness":
            changed._precompute()
        return changed

    @item_cache
    def _graph(self) -> "Graph":
        """Of the training data: users who are folded in later are no part of it."""
        n_users = int(self.columns_.max(initial=0)) + 1
        return Graph(self._stored, transposed(self._stored, n_users))

    @item_cache
    def _eigenvector_table(self) -> VectorTable:
        return VectorTable(self.eigenvectors_)

    def _plateau(self, z: Any) -> Any:
        return (1 - np.sign(z) * abs(z) ** self.flatness) / 2

    def _filter(self, x: Rows) -> Floats:
        """x [f(S) + α V Vᵀ]."""
        return times_dense(x, self.filter_) if len(self.filter_) else self._through_graph(x)

    def _through_graph(self, x: Rows) -> Floats:
        # f is ½ plus an odd function, so the last coefficient of an even order is 0.
        f = chebyshev.chebinterpolate(self._plateau, self.order)[: self.order + self.order % 2]
        V = self.eigenvectors_
        filtered = np.empty((n_rows(x), len(V)), dtype=np.float32)
        for part in panels(len(filtered)):
            copy_transposed(self._graph.filtered(some_rows(x, part), f), filtered[part])
        if V.size:
            filtered += self._eigenvector_table.dots(np.float32(self.alpha) * times_dense(x, V))
        return filtered

    def _times_weights(self, x: Rows) -> Floats:
        scores = self._filter(scaled(x, columns=power(self.trained_popularity_, -self.beta)))
        scores *= power(self.trained_popularity_, self.beta)
        return scores

    def _weights_between(self, sources: Indices | slice, items: Codes) -> Floats:
        """The filter is symmetric, so its columns are its rows."""
        sides = power(self.trained_popularity_, self.beta)
        return (self._filter(unit_rows(items)) * sides[items, np.newaxis] / sides).T[sources]

    def _n_stored_columns(self) -> int:
        return self.feedback_.n_users

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return {"filter_": np.empty((0, 0), dtype=np.float32)} | state


class Graph(NamedTuple):
    """X̃, by items and by users. S is never formed, and its eigenvalues lie between 0 and 1."""

    by_item: Rows
    by_user: Rows

    def times(self, panel: Floats) -> Floats:
        """S · `panel`."""
        return times_dense(self.by_item, times_dense(self.by_user, panel))

    def filtered(self, x: Rows, coefficients: Doubles) -> Floats:
        """x Σ_k c_k T_k(I − 2S), as a panel, where T_k are Chebyshev's polynomials.

        Clenshaw's recurrence adds each term to the few cells where x isn't 0.
        """
        c, cells = coefficients.astype(np.float32), (x.columns, owners(x))
        current, previous = (empty_panel(n_rows(self.by_item), n_rows(x)) for _ in range(2))
        current[cells] = c[-1] * x.values
        for k in range(len(c) - 2, -1, -1):
            _next_term(previous, current, self.times(current), 2.0 if k else 1.0, 2.0)
            previous, current = current, previous
            current[cells] += c[k] * x.values
        return current

    def leading_eigenvectors(self, count: int) -> Floats:
        """As columns, with zeros in place of any whose eigenvalue is 0.

        In a large graph they are approximate: a few rounds of subspace iteration, in which a
        polynomial damps all that lies below the lowest eigenvalue found so far.
        """
        n_items = n_rows(self.by_item)
        width = _subspace_width(count)
        if count == 0:
            return np.zeros((n_items, 0), dtype=np.float32)
        if n_items <= 2 * width:
            values, exact = eigenpairs(gram(self.by_user, n_items).astype(np.float64))
            vectors = exact.astype(np.float32)
        else:
            vectors = np.random.default_rng(0).standard_normal((n_items, width), np.float32)
            values = self._rotate_to_eigenvectors(vectors)
            for _ in batches("Finding eigenvectors", _ROUNDS, 1):
                self._damp_below(max(float(values[-1]), 0.01), vectors)
                values = self._rotate_to_eigenvectors(vectors)
        return np.ascontiguousarray(vectors[:, :count] * (values[:count] > _NO_EIGENVALUE))

    def _damp_below(self, top: float, vectors: Floats) -> None:
        """Multiply by T(I − 2S / `top`), which is within ±1 up to `top` and soars beyond it."""
        gain_per_order = np.arccosh(2 / min(top, 0.9) - 1)
        order = int(np.clip(np.arccosh(_MOST_GAIN) / gain_per_order, 2, _HIGHEST_ORDER))
        for part in panels(vectors.shape[1]):
            current, previous = aligned_copy(vectors[:, part]), aligned_zeros(len(vectors), PANEL)
            for k in range(order):
                _next_term(previous, current, self.times(current), 2.0 if k else 1.0, 2 / top)
                previous, current = current, previous
            vectors[:, part] = current

    def _rotate_to_eigenvectors(self, vectors: Floats) -> Doubles:
        """Rayleigh-Ritz: the best orthonormal eigenvectors within the span, and their values."""
        products = np.empty_like(vectors)
        for part in panels(vectors.shape[1]):
            products[:, part] = self.times(aligned_copy(vectors[:, part]))
        overlaps = inner_products(vectors, vectors)
        lengths = np.sqrt(overlaps.diagonal()).clip(1e-30)[:, np.newaxis]
        spreads, axes = eigenpairs(overlaps / lengths / lengths.T)
        whitening = axes / lengths * (spreads > 1e-6) / np.sqrt(spreads.clip(1e-6))
        with one_blas_thread():
            values, rotation = eigenpairs(
                whitening.T @ inner_products(vectors, products) @ whitening
            )
            multiply_in_place(vectors, whitening @ rotation)
        return values


def _subspace_width(count: int) -> int:
    """A few more than are wanted, since the last ones converge slowly, in whole panels."""
    return (count + count // 16) // PANEL * PANEL + PANEL


@kernel
def _next_term(
    previous: Floats, current: Floats, product: Floats, factor: float, stretch: float
) -> None:
    """Replace `previous` by `factor` (`current` − `stretch` × `product`) − `previous`."""
    for row in prange(len(current)):
        for first in range(0, current.shape[1], LANES):
            z = load(current, row, first) - stretch * load(product, row, first)
            store(previous, row, first, factor * z - load(previous, row, first))
