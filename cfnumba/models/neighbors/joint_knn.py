"""`JointKNN`: weights that are found together, so that near copies don't count twice."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from cfnumba.arrays import Codes, Doubles, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.jit.threads import thread_count
from cfnumba.memory import require_memory
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import NonNegative, Range, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.models.neighbors.base import KNN, Defaults
from cfnumba.models.neighbors.interpolation import solve_weights
from cfnumba.models.neighbors.measures import MEAN_PRODUCT, NO_NEIGHBOR, Measure
from cfnumba.models.neighbors.scorers import WeightedMean
from cfnumba.models.neighbors.search import Search
from cfnumba.models.neighbors.walk import Lists
from cfnumba.progress import batches

# A prediction takes k³ steps, and can't be interrupted.
_MOST_NEIGHBORS = 1000
_STEPS_PER_CALL = 1 << 31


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

    def _tuned(self) -> Defaults:
        return Defaults("centered_cosine", shrinkage=2.0, k=int(self.k))

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        super()._fit(feedback, monitor)
        self._kept("products", self._shrunk_products)

    def _memorize(self) -> None:
        _require_room(self.feedback_.n_items)
        super()._memorize()
        self.trained_residuals_ = self.residuals_

    def _shrunk_products(self) -> Floats:
        """Â. One pass finds the mean that entries are shrunk towards, and another fills them in."""
        _require_room(n_items := self.trained_.n_items)
        residuals = self.trained_.by_user(self.trained_residuals_)
        auto = min(max(3 * self.trained_.n_ratings ** (1 / 3), 100.0), 500.0)
        beta = auto if self.beta == "auto" else float(self.beta)

        total, count = 0.0, 0
        for means in Search(residuals, n_items, "item", Measure(MEAN_PRODUCT)).table():
            met = means[means > NO_NEIGHBOR]
            total, count = total + met.sum(dtype=np.float64), count + len(met)
        typical = total / max(count, 1)
        del means  # It holds the whole table.

        search = Search(residuals, n_items, "item", Measure(MEAN_PRODUCT, beta, prior=typical))
        products = search.table()
        for row in products:
            row[row == NO_NEIGHBOR] = typical
        rated = np.flatnonzero(search.moments.counts)
        n, squares = search.moments.counts[rated], search.moments.squares[rated]
        np.fill_diagonal(products, typical_square := np.mean(squares / n))
        products[rated, rated] = (squares + beta * typical_square) / (n + beta)
        return products

    def _scorer(self) -> WeightedMean:
        rated = self.feedback_.by_user(self.residuals_)
        products = self._kept("products", self._shrunk_products)
        average = self._average(self.k, damping=0)
        return _Interpolation(self._search(), average, self.center_, rated, products=products)

    def _score_users(self, users: Codes) -> Floats:
        """Every pair needs a solution of its own."""
        return Model._score_users(self, users)


@dataclass(frozen=True, kw_only=True)
class _Interpolation(WeightedMean):
    """The neighbours of the weighted mean, with θ for their weights."""

    products: Floats

    def score_pairs(self, pairs: Pairs) -> Doubles:
        scores = self._centers(pairs)
        for places, _, lists in self._averages(pairs, scores, listed=True):
            shares = self._shares(pairs.select(places), 0.0, lists)
            scores[places] += np.bincount(lists.owners(), shares, len(places))
        return scores

    def _shares(self, pairs: Pairs, center: float, lists: Lists) -> Doubles:
        width = max(int(np.diff(lists.starts).max()), 1)
        room = np.empty((thread_count(), width + 2, width))
        for part in batches("Solving", len(pairs.items), _STEPS_PER_CALL // width**3):
            some = lists._replace(starts=lists.starts[part.start : part.stop + 1])
            solve_weights(self.products, pairs.items[part], some, room)
        return lists.weights.astype(np.float64) * lists.values


def _require_room(n_items: int) -> None:
    require_memory(
        4 * n_items**2,
        f"JointKNN's table of {n_items:,} × {n_items:,} items",
        "Use ItemKNN, or drop the rare items with filter_ratings.",
    )
