"""`JointKNN`: weights that are found together, so that near copies don't count twice."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from numba import prange, uint64
from pydantic import Field

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.data.feedback import Pairs
from cfnumba.jit.atomics import Queue, take_job
from cfnumba.jit.cholesky import factorize
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.simd import LANES
from cfnumba.jit.sparse import Indices, Rows
from cfnumba.memory import require_memory
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import NonNegative, Range, SearchSpace
from cfnumba.models.core.state import item_cache, learned
from cfnumba.models.neighbors.base import KNN, Defaults
from cfnumba.models.neighbors.measures import Similarity, Sums
from cfnumba.models.neighbors.scorers import WeightedMean
from cfnumba.models.neighbors.search import Search
from cfnumba.models.neighbors.sums import NO_NEIGHBOR, Measure
from cfnumba.models.neighbors.walk import owners, queue_of
from cfnumba.progress import batches

# A prediction takes k³ steps, and can't be interrupted.
_MOST_NEIGHBORS = 1000
_STEPS_PER_CALL = 1 << 31

# Coordinate descent stops when its steps are down to float32's rounding, or after so many sweeps.
_TOLERANCE, _MOST_SWEEPS = 1e-7, 300
# A pivot below this share of its diagonal entry may be only float32's rounding.
_LEAST_PIVOT = 1e-5
# The share of the mean diagonal entry that is added first. It doubles until Â is definite.
_FIRST_RIDGE = 2.0**-6


class _MeanProduct(Similarity):
    beta: float = 0.0
    prior: float = 0.0

    def weight(self, s: Sums) -> float:
        return (s.ab + self.beta * self.prior) / (s.n + self.beta)


class JointKNN(KNN):
    """`ItemKNN` with weights that are solved for together: Bell & Koren (2007).

        r̂_ui = c_ui + Σ θ_j (r_uj − c_uj)

    over the k items j most similar to i among those that u rated: equation 4 of Koren (2008).
    The similarity is by default "centered_cosine" with a shrinkage of 2.

    θ ≥ 0 minimises θᵀÂθ − 2b̂ᵀθ. Â_jk is the mean product of two items' residuals over the n users
    who rated both, shrunk towards the mean of such entries by n / (n + `beta`), and b̂_j = Â_ij.
    Â is held whole, at four bytes for each pair of items.

    Examples
    --------
    >>> train, test = cf.random_split(cf.make_ratings(2_000))
    >>> len(cf.JointKNN(k=10).fit(train).predict(test)) == len(test)
    True
    """

    k: Annotated[int, Field(ge=1, le=_MOST_NEIGHBORS)] = 50
    """The number of neighbours, up to 1,000."""
    beta: NonNegative | Literal["auto"] = "auto"
    """How strongly Â is shrunk. "auto" is 3 × ∛ratings, kept between 100 and 500."""
    center: Literal["baseline", "mean"] | Model = "baseline"
    """The centre c: the baseline, the item's mean, or a model such as `SVD()`."""

    trained_residuals_: Floats = learned("trained", gaps=True)
    """`residuals_` for the entries of `trained_`."""

    search_space: ClassVar[SearchSpace] = {
        "k": Range(10, 100),
        "shrinkage": Range(1.0, 1000.0),
        "beta": Range(50.0, 1000.0),
    }

    @property
    def beta_(self) -> float:
        auto = min(max(3 * self.trained_.n_ratings ** (1 / 3), 100.0), 500.0)
        return auto if self.beta == "auto" else float(self.beta)

    def _tuned(self) -> Defaults:
        return Defaults("centered_cosine", shrinkage=2.0, k=int(self.k))

    def _memorize(self) -> None:
        _require_memory(self.feedback_.n_items)
        super()._memorize()
        self.trained_residuals_ = self.residuals_

    @item_cache
    def _products(self) -> Floats:
        """Â. One pass finds the mean that entries are shrunk towards, and another fills them in."""
        _require_memory(n_items := self.trained_.n_items)
        residuals = self.trained_.by_user(self.trained_residuals_)
        beta, plain = self.beta_, Measure(_MeanProduct(), floor=-np.inf, keeps_zeros=True)

        total, count = 0.0, 0
        for means in Search(residuals, n_items, "item", plain).table():
            met = means[means > NO_NEIGHBOR]
            total, count = total + met.sum(dtype=np.float64), count + len(met)
        typical = float(total / max(count, 1))
        del means  # It holds the whole table.

        shrunk = replace(plain, similarity=_MeanProduct(beta=beta, prior=typical), absent=typical)
        search = Search(residuals, n_items, "item", shrunk)
        products = search.table()
        rated = np.flatnonzero(search.moments.counts)
        n, squares = search.moments.counts[rated], search.moments.squares[rated]
        np.fill_diagonal(products, typical_square := np.mean(squares / n))
        products[rated, rated] = (squares + beta * typical_square) / (n + beta)
        return products

    def _scorer(self) -> WeightedMean:
        rated = self.feedback_.by_user(self.residuals_)
        parts = self._search, self._average(self.k, damping=0), self.center_, rated
        return _Interpolation(*parts, self._neighbor_terms, products=self._products)


@dataclass(frozen=True, kw_only=True)
class _Interpolation(WeightedMean):
    """The neighbours of the weighted mean, with θ for their weights."""

    products: Floats

    def score_pairs(self, pairs: Pairs) -> Doubles:
        scores = self._centers(pairs)
        for places, _, lists in self._averages(pairs, scores, listed=True):
            shares = self._shares(pairs.select(places), 0.0, lists)
            scores[places] += np.bincount(owners(lists), shares, len(places))
        return scores

    def _shares(self, pairs: Pairs, center: float, lists: Rows) -> Doubles:
        width = max(int(np.diff(lists.starts).max()), 1)
        for part in batches("Solving", len(pairs.items), _STEPS_PER_CALL // width**3):
            some = lists._replace(starts=lists.starts[part.start : part.stop + 1])
            self._solve(pairs.items[part], some, width)
        return lists.values[:, 0].astype(np.float64) * lists.values[:, 1]

    def _solve(self, items: Codes, lists: Rows, width: int) -> None:
        _solve_weights(self.products, items, lists, width, queue_of(np.diff(lists.starts) ** 2.0))


def _require_memory(n_items: int) -> None:
    require_memory(
        4 * n_items**2,
        f"JointKNN's table of {n_items:,} × {n_items:,} items",
        "Use ItemKNN, or drop the rare items with filter_ratings.",
    )


@kernel
def _solve_weights(products: Floats, items: Codes, lists: Rows, most: int, jobs: Queue) -> None:
    """Replace the weights of list j, of up to `most`, by θ for `items[j]`. `products` is Â."""
    width = -(-most // LANES) * LANES
    for _ in prange(jobs.n_workers):
        scratch, system = np.empty((most + 2, most)), np.zeros((width + 1, width), np.float32)
        pair = take_job(jobs)
        while pair >= 0:
            start, stop = lists.starts[pair], lists.starts[pair + 1]
            neighbors, weights = lists.columns[start:stop], lists.values[start:stop, 0]
            _solve_pair(products, items[pair], neighbors, scratch, system, weights)
            pair = take_job(jobs)


@helper
def _is_definite(matrix: Doubles, size: int, ridge: float, system: Floats) -> bool:
    """Whether matrix + ridge·I is positive definite. `system` is scratch, with a spare row."""
    floors = system[-1, :size]
    for j in range(size):
        for i in range(uint64(system.shape[1])):
            system[j, i] = matrix[j, i] if i < size else 0
        system[j, j] += ridge
        floors[j] = _LEAST_PIVOT * matrix[j, j]
    return factorize(system[:-1], floors)


@helper
def _descend(matrix: Doubles, size: int, slack: Doubles, weights: Doubles) -> None:
    """Minimise θᵀAθ − 2bᵀθ over θ ≥ 0, a coordinate at a time. `slack` starts as b, θ as 0."""
    for _ in range(_MOST_SWEEPS):
        largest_step = 0.0
        for j in range(uint64(size)):
            if weights[j] > 0 or slack[j] > 0:
                step = max(slack[j] / matrix[j, j], -weights[j])
                weights[j] += step
                for i in range(uint64(size)):
                    slack[i] -= step * matrix[j, i]
                largest_step = max(largest_step, abs(step))
        if largest_step < _TOLERANCE:
            return


@helper
def _solve_pair(
    products: Floats, item: int, neighbors: Indices, scratch: Doubles, system: Floats, out: Floats
) -> None:
    size, matrix, slack, weights = len(neighbors), scratch[:-2], scratch[-2], scratch[-1]
    trace = 0.0
    for j, neighbor in enumerate(neighbors):
        for i in range(uint64(size)):
            matrix[j, i] = products[neighbor, neighbors[i]]
        slack[j], weights[j] = products[item, neighbor], 0.0
        trace += matrix[j, j]
    if trace > 0:
        ridge = 0.0
        while np.isfinite(ridge) and not _is_definite(matrix, size, ridge, system):
            ridge = max(2 * ridge, _FIRST_RIDGE * trace / size)
        for j in range(size):
            matrix[j, j] += ridge
        _descend(matrix, size, slack, weights)
    for j in range(size):
        out[j] = weights[j]
