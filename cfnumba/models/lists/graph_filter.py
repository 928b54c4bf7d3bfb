"""`GraphFilter`: a user's likings, smoothed over the graph between items."""

from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from numpy.polynomial import chebyshev
from pydantic import Field

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Feedback
from cfnumba.jit.sorting import transposed
from cfnumba.jit.sparse import Indices, Rows
from cfnumba.memory import require_memory
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.parameters import (
    CountOrZero,
    NonNegative,
    Positive,
    Range,
    SearchSpace,
)
from cfnumba.models.core.state import learned
from cfnumba.models.lists.base import Exponent
from cfnumba.models.lists.dense import row_products
from cfnumba.models.lists.graph import Graph, subspace_width
from cfnumba.models.lists.linear import LinearListModel
from cfnumba.models.lists.sparse import (
    copy_transposed,
    n_rows,
    panels,
    power,
    row_sums,
    scaled,
    some_rows,
    times_dense,
    unit_rows,
)


class GraphFilter(LinearListModel):
    """Scores are x D^-β [f(S) + α V Vᵀ] D^β, where S says how strongly items share their users.

    S = X̃ᵀX̃ with X̃_ui = x_ui / √(d_u n_i), where d and n are the sums of X's rows and columns, and
    D = diag(n). V holds the leading eigenvectors of S. f is the Chebyshev interpolant, in
    z = 1 − 2s, of ½ − ½ sign(z) |z|^φ. This is ChebyCF (Kim et al. 2025, "Graph Spectral Filtering
    with Chebyshev Interpolation for Recommendation").

    It is the most accurate single model on large, sparse click data, and weak on dense data. The
    work is done when lists are made: each 32 users cost 2 × `order` passes over the training data.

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

    eigenvectors_: Floats = learned("trained items", "factors")

    search_space: ClassVar[SearchSpace] = {
        "flatness": Range(1.0, 20.0),
        "n_factors": Range(32, 1024),
        "alpha": Range(0.0, 0.6, log=False),
        "beta": Range(0.0, 0.6, log=False),
    }

    def _fit_likings(self, X: Rows, monitor: Monitor) -> None:
        n_items = self.feedback_.n_items
        n_factors = min(self.n_factors, min(n_rows(X), n_items) // 16)
        require_memory(
            12 * n_items * subspace_width(n_factors) + 32 * len(X.values),
            f"GraphFilter with {n_factors:,} factors",
            "Lower n_factors, or use RP3beta.",
        )
        X = scaled(X, rows=power(row_sums(X), -0.5), columns=power(self.popularity_, -0.5))
        self._store(transposed(X, n_items))
        self.eigenvectors_ = Graph(self._stored, X).leading_eigenvectors(n_factors)

    @cached_property
    def _graph(self) -> Graph:
        """Of the training data: users who are folded in later are no part of it."""
        return Graph(self._stored, transposed(self._stored, self.feedback_.n_users))

    def _folded(self, feedback: Feedback, users: Codes) -> Self:
        _ = self._graph  # Built here, it is shared by every newcomer's copy.
        return super()._folded(feedback, users)

    def _plateau(self, z: Any) -> Any:
        return (1 - np.sign(z) * abs(z) ** self.flatness) / 2

    def _filter(self, x: Rows) -> Floats:
        """x [f(S) + α V Vᵀ]."""
        f = chebyshev.chebinterpolate(self._plateau, self.order)
        V = self.eigenvectors_
        filtered = np.empty((n_rows(x), len(V)), dtype=np.float32)
        for part in panels(len(filtered)):
            copy_transposed(self._graph.filtered(some_rows(x, part), f), filtered[part])
        if V.size:
            filtered += row_products(np.float32(self.alpha) * times_dense(x, V), V)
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
