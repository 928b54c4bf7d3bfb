"""What `GlobalNeighborhood` and `Integrated` share: finding S^k(i), and quick sums over it.

`NeighborSums` gives what the terms `RatedNeighbors` and `ImplicitNeighbors` do. Its kernels are
compiled once for all models, and read the fitted weights where they lie.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numba import float32, int64, prange, uint32

from cfnumba.arrays import UNKNOWN, Codes, Floats, Integers
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.simd import four, lanes_of, store
from cfnumba.jit.sparse import Rows, span
from cfnumba.jit.threads import thread_count
from cfnumba.memory import require_memory
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.core.parameters import Range, SearchSpace
from cfnumba.models.core.ranking import top_lists
from cfnumba.models.core.state import learned
from cfnumba.models.koren.driver.batch import Inputs
from cfnumba.models.koren.driver.formula import Formula
from cfnumba.models.neighbors.measures import SimilarityChoice
from cfnumba.models.neighbors.search import Search
from cfnumba.models.neighbors.similarities import item_search, nearest_items

NEIGHBOR_SPACE: SearchSpace = {
    "learning_rate_neighbors": Range(0.0003, 0.05),
    "reg_neighbors": Range(0.001, 0.5),
}
NEIGHBOR_STATE = {
    "neighbors_": learned("items", "k", dtype=np.int32, indexes="items", optional=True),
    "residuals_": learned("entries", gaps=True),
}
"""S^k and d, as in `Neighborhood`."""

_load_four, _ = lanes_of(4)


def step_for_k(k: int | None, item_counts: Integers, density: float) -> float:
    """The best step for lists of k, over that for 300. Their norm shrinks each weight's gradient.

    The root fits validation splits of three MovieLens sets, whose longest lists take nearly 4.
    The sparsest has a short step already, and loses by a shorter one.
    """
    n_items = max(int(np.count_nonzero(item_counts)), 1)
    ratio = min(k or n_items, n_items) / min(300, n_items)
    exponent = 0.5 if ratio > 1 else float(np.interp(density, (10, 30), (0, 0.5)))
    return min(ratio**exponent, 4.0)


class NeighborSearch(NamedTuple):
    """How a model chooses S^k(i)."""

    feedback: Feedback
    baseline: Baseline
    k: int | None
    shrinkage: float
    similarity: SimilarityChoice

    def nearest(self, model_name: str) -> Codes:
        n_items = self.feedback.n_items
        # The neighbours, then w and c: as they train, as published, and from the best epoch.
        require_memory(
            4 * 7 * n_items * min(self.k or n_items, n_items),
            f"{model_name} with k={self.k} on {n_items:,} items",
            "Use a smaller k.",
        )
        if self.k is None:
            return np.empty((0, 0), dtype=np.int32)
        settings = self.k, self.shrinkage, self.similarity
        return nearest_items(self.feedback, self.baseline, *settings).codes

    def among_all(self) -> Search:
        return item_search(self.feedback, self.baseline, self.shrinkage, self.similarity)

    def add_items(self, formula: Formula, inputs: Inputs, items: Codes) -> None:
        """They get neighbours, and join nobody else's, whose weights were trained without them."""

        def to_others(some: Codes) -> Floats:
            rows = search.dense_rows(some, self.feedback.n_items)
            rows[np.arange(len(some)), some] = -np.inf
            return rows

        model = inputs.model
        if self.k is not None:
            search, model.neighbors_[items] = self.among_all(), UNKNOWN
            rated, everything = items[model.item_counts_[items] > 0], model.item_counts_ >= 0
            found = top_lists(rated, to_others, everything, inputs.sizes["k"])
            model.neighbors_[rated, : found.codes.shape[1]] = found.codes
        for name, declared in formula.weights.items():
            if declared.axes == ("items", "k"):  # With k=None, each new item is a new column.
                weights = getattr(model, name)
                weights[items], n_new = 0, inputs.sizes["k"] - weights.shape[1]
                setattr(model, name, np.pad(weights, ((0, 0), (0, n_new))))


def upgrade_neighbor_weights(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept an empty c in a model without one, and spare columns with `k=None`."""
    if "neighbors_" in state:
        width = state["neighbors_"].shape[1] or state["feedback_"].n_items
        for name in "neighbor_weights_", "neighbor_offsets_":
            if len(weights := state.pop(name)):
                state[name] = np.ascontiguousarray(weights[:, :width])
    return state


class NeighborSums:
    """|R^k|^-½ Σ d_uj w_ij + |N^k|^-½ Σ c_ij. Its methods take the users' d, and add to scores."""

    def __init__(self, neighbors: Codes, w: Floats, c: Floats | None, *, normalize: bool) -> None:
        self._neighbors, self._w, self._normalize = neighbors, w, bool(normalize)
        self._c = np.zeros(w.shape, dtype=np.float32) if c is None else c

    def add_for_pairs(self, residuals: Rows, pairs: Pairs, scores: Floats) -> None:
        n_workers = thread_count() if len(scores) > 1000 else 1  # Fewer are done before one wakes.
        scratch = np.full((n_workers, len(self._w) + 1), np.inf, dtype=np.float32)
        order = np.argsort(pairs.users, kind="stable")
        weights = self._neighbors, self._w, self._c, self._normalize
        _add_for_pairs(residuals, *weights, pairs.users, pairs.items, order, scratch, scores)

    def add_for_rows(self, residuals: Rows, users: Codes, scores: Floats) -> None:
        if self._neighbors.size == 0:
            self.add_for_pairs(residuals, all_pairs(users, len(self._w)), scores.reshape(-1))
        else:
            scratch = np.zeros((min(thread_count(), len(users)), len(self._w), 4), np.float32)
            _add_for_rows(residuals, self._by_neighbor, self._normalize, users, scratch, scores)

    @cached_property
    def _by_neighbor(self) -> Rows:
        """For each j, the items i that have it as a neighbour, with w_ij and c_ij side by side."""
        is_listed, n_items = self._neighbors != UNKNOWN, len(self._neighbors)
        starts = np.append(0, is_listed.sum(axis=1).cumsum())
        both = np.stack([self._w[is_listed], self._c[is_listed]], axis=1).view(np.int64).ravel()
        by_item = scipy.sparse.csr_array((both, self._neighbors[is_listed], starts), (n_items,) * 2)
        found = by_item.tocsc()
        weights = found.data.view(np.float32).reshape(-1, 2)
        return Rows(found.indptr.astype(np.int64), found.indices.astype(np.uint32), weights)


def all_pairs(users: Codes, n_items: int) -> Pairs:
    return Pairs(users.repeat(n_items), np.tile(np.arange(n_items, dtype=np.int32), len(users)))


@inlined
def _total(of_w: float, of_c: float, n_rated: float, n_known: float, normalize: bool) -> float:
    if not normalize:
        return of_w + of_c
    return of_w / np.sqrt(max(n_rated, float32(1))) + of_c / np.sqrt(max(n_known, float32(1)))


@kernel
def _add_for_rows(
    residuals: Rows,
    by_neighbor: Rows,
    normalize: bool,
    users: Codes,
    scratch: Floats,
    scores: Floats,
) -> None:
    for worker in prange(len(scratch)):
        for n in range(worker, len(users), len(scratch)):
            _add_row(residuals, by_neighbor, normalize, users[n], scratch[worker], scores[n])


@helper
def _add_row(
    residuals: Rows, by_neighbor: Rows, normalize: bool, user: int, sums: Floats, scores: Floats
) -> None:
    """Each of the user's items adds to both sums and both sizes of every item that lists it."""
    weights = by_neighbor.values
    for entry in span(residuals, user):
        d = residuals.values[entry]
        factors = four(0, 1, 0, 1) if np.isnan(d) else four(d, 1, 1, 1)
        for n in span(by_neighbor, residuals.columns[entry]):
            i, parts = by_neighbor.columns[n], four(weights[n, 0], weights[n, 1], 1, 1)
            store(sums, i, 0, _load_four(sums, i, 0) + factors * parts)
    flat = sums.reshape(sums.size)
    for i in range(len(scores)):
        scores[i] += _total(
            flat[4 * i], flat[4 * i + 1], flat[4 * i + 2], flat[4 * i + 3], normalize
        )
    for n in range(len(flat)):
        flat[n] = 0


@kernel
def _add_for_pairs(
    residuals: Rows,
    neighbors: Codes,
    w: Floats,
    c: Floats,
    normalize: bool,
    users: Codes,
    items: Codes,
    order: Integers,
    scratch: Floats,
    scores: Floats,
) -> None:
    """`scratch` has the user in hand's d_uj at j + 1, and infinity for an item they don't have."""
    for worker in prange(len(scratch)):
        d, held = scratch[worker], int64(UNKNOWN)
        for n in range(
            worker * len(order) // len(scratch), (worker + 1) * len(order) // len(scratch)
        ):
            row = order[n]
            user, i = int64(users[row]), items[row]
            if user == UNKNOWN or i == UNKNOWN:
                continue
            if len(neighbors) == 0:
                scores[row] += _over_own_items(residuals, user, i, w[i], c[i], normalize)
                continue
            if user != held:
                _take_user(residuals, held, user, d)
                held = user
            scores[row] += _over_neighbors(d, neighbors[i], w[i], c[i], normalize)


@helper
def _take_user(residuals: Rows, held: int, user: int, d: Floats) -> None:
    if held != UNKNOWN:
        for entry in span(residuals, held):
            d[residuals.columns[entry] + 1] = np.inf
    for entry in span(residuals, user):
        d[residuals.columns[entry] + 1] = residuals.values[entry]


@helper
def _over_neighbors(d: Floats, neighbors: Codes, w: Floats, c: Floats, normalize: bool) -> float:
    zero = of_w = of_c = n_rated = n_known = float32(0)
    for column in range(len(neighbors)):
        d_uj = d[uint32(neighbors[column] + 1)]
        is_rated, is_known = d_uj < np.inf, float32(d_uj != np.inf)
        of_w, n_rated = of_w + (d_uj if is_rated else zero) * w[column], n_rated + float32(is_rated)
        of_c, n_known = of_c + is_known * c[column], n_known + is_known
    return _total(of_w, of_c, n_rated, n_known, normalize)


@helper
def _over_own_items(
    residuals: Rows, user: int, i: int, w: Floats, c: Floats, normalize: bool
) -> float:
    """With `k=None`."""
    of_w = of_c = n_rated = n_known = float32(0)
    for entry in span(residuals, user):
        j, d_uj = residuals.columns[entry], residuals.values[entry]
        if j != i:
            of_c, n_known = of_c + c[j], n_known + float32(1)
            if not np.isnan(d_uj):
                of_w, n_rated = of_w + d_uj * w[j], n_rated + float32(1)
    return _total(of_w, of_c, n_rated, n_known, normalize)
