"""`JointKNN`: weights that are found together, so that near copies don't count twice."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from cfnumba.arrays import Doubles, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.jit.threads import thread_count
from cfnumba.memory import require_memory
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import NonNegative, Range, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.models.neighbors.interpolation_kernels import solve_weights
from cfnumba.models.neighbors.lists import owners
from cfnumba.models.neighbors.neighbor_kernels import Average, Lists
from cfnumba.models.neighbors.search import Criteria, RowSums, Search
from cfnumba.models.neighbors.similar import Defaults, SimilarityModel
from cfnumba.models.neighbors.similarity_kernels import MEAN_PRODUCT
from cfnumba.progress import batches

# A prediction takes k³ steps, and can't be interrupted.
_MOST_NEIGHBORS = 1000
_STEPS_PER_CALL = 1 << 31


class JointKNN(SimilarityModel):
    """r̂ = c_ui + Σ θ_j (r_uj − c_uj) over the k items most similar to i among those that u rated:
    Bell & Koren (2007), and equation 4 of Koren (2008).

    θ ≥ 0 minimises θᵀÂθ − 2b̂ᵀθ. Â_jk is the mean product of two items' residuals over the n users
    who rated both, shrunk towards the mean of such entries by n / (n + `beta`), and b̂_j = Â_ij.
    Â is held whole, at four bytes for each pair of items.
    """

    k: Annotated[int, Field(ge=1, le=_MOST_NEIGHBORS)] = 50
    beta: NonNegative | Literal["auto"] = "auto"
    center: Literal["baseline", "mean"] | Model = "baseline"

    trained_residuals_: Floats = learned("trained", gaps=True)

    search_space: ClassVar[SearchSpace] = {
        "k": Range(10, 100),
        "shrinkage": Range(1.0, 1000.0),
        "beta": Range(50.0, 1000.0),
    }

    def _tuned(self) -> Defaults:
        return Defaults("centered_cosine", shrinkage=2.0, k=int(self.k))

    def _average(self) -> Average:
        return Average(int(self.k), damping=0.0, uncentered=False, unweighted=False)

    def _beta(self) -> float:
        if self.beta == "auto":
            return min(max(3 * self.trained_.n_ratings ** (1 / 3), 100.0), 500.0)
        return float(self.beta)

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        _require_room(feedback.n_items)
        super()._fit(feedback, monitor)
        self.trained_residuals_ = self.residuals_
        self._products()

    def _products(self) -> Floats:
        data = self.trained_, self.trained_residuals_
        return self._kept("products", lambda: _shrunk_products(*data, self._beta()))

    def _score_pairs(self, pairs: Pairs) -> Doubles:
        scores = self.center_._score_pairs(pairs).astype(np.float64)
        for places, _, lists in self._averages(pairs, scores, listed=True):
            shares = self._contributions(pairs.select(places), 0.0, lists)
            scores[places] += np.bincount(owners(lists), shares, len(places))
        return scores

    def _contributions(self, pairs: Pairs, center: float, lists: Lists) -> Doubles:
        width = max(int(np.diff(lists.starts).max()), 1)
        room = np.empty((thread_count(), 2 * width + 2, width))
        for part in batches("Solving", len(pairs.items), _STEPS_PER_CALL // width**3):
            some = lists._replace(starts=lists.starts[part.start : part.stop + 1])
            solve_weights(self._products(), pairs.items[part], some, room)
        return lists.weights.astype(np.float64) * lists.values


def _require_room(n_items: int) -> None:
    require_memory(
        4 * n_items**2,
        f"JointKNN's table of {n_items:,} × {n_items:,} items",
        "Use ItemKNN, or drop the rare items with filter_ratings.",
    )


def _shrunk_products(feedback: Feedback, residuals: Floats, beta: float) -> Floats:
    """Â. One pass finds the mean that entries are shrunk towards, and a second fills them in."""
    _require_room(feedback.n_items)
    search = Search.among("item", feedback, residuals, Criteria(MEAN_PRODUCT))
    items, total, count = search.every_vector(), 0.0, 0
    for _, lists in search.batches(items, None):
        total, count = total + lists.values.sum(dtype=np.float64), count + len(lists.values)
    typical = total / max(count, 1)

    products = np.full((len(items), len(items)), typical, dtype=np.float32)
    for part, lists in search.batches(items, None):
        products[part][owners(lists), lists.codes] = _shrink(
            lists.values, lists.weights, typical, beta
        )

    counts, _, squares, _ = RowSums.of(search.vectors, search.candidates.starts)
    rated = np.flatnonzero(counts)
    means = squares[rated] / counts[rated]
    products[rated, rated] = _shrink(means, counts[rated], means.mean(), beta)
    return products


def _shrink(
    means: Floats | Doubles, counts: Floats | Doubles, typical: float, beta: float
) -> Doubles:
    return typical + (means.astype(np.float64) - typical) * (counts / (counts + np.float64(beta)))
