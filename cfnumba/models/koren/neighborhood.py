"""The term |R^k|^-½ Σ d_uj w_ij + |N^k|^-½ Σ c_ij."""

from typing import ClassVar

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Floats, Integers
from cfnumba.data.feedback import Pairs
from cfnumba.jit.simd import LANES, aligned_zeros, padded
from cfnumba.jit.threads import thread_count
from cfnumba.memory import require_memory
from cfnumba.models.baselines.centers import residuals_of
from cfnumba.models.core.defaults import Auto
from cfnumba.models.core.model import Contribution, Model
from cfnumba.models.core.parameters import Count, NonNegative, Range, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.models.koren.base import SGDModel, item_terms
from cfnumba.models.koren.neighbor_rules import Neighborhood, new_scratches, score_neighbors
from cfnumba.models.koren.rules import Terms
from cfnumba.models.koren.training import NO_VECTORS, Training
from cfnumba.models.neighbors.similarities import nearest_items
from cfnumba.progress import batches

_WORK_PER_CALL = 1 << 29


class NeighborhoodModel(SGDModel):
    """A model with learned weights from each item to its k most similar items."""

    k: Count | None = 300
    shrinkage: NonNegative = 100.0
    learning_rate_neighbors: Auto = "auto"
    reg_neighbors: NonNegative = 0.005

    neighbors_: Codes = learned("items", "k", dtype=np.int32, indexes="items", optional=True)
    """S^k, padded with −1 to a multiple of 8. With `k=None` it is empty, and j is at column j."""
    neighbor_weights_: Floats = learned("items", "k")
    """w"""
    neighbor_offsets_: Floats = learned("items", "k", optional=True)
    """c"""
    residuals_: Floats = learned("entries", gaps=True)
    """d"""

    search_space: ClassVar[SearchSpace] = SGDModel.search_space | {
        "learning_rate_neighbors": Range(0.0003, 0.05),
        "reg_neighbors": Range(0.001, 0.5),
    }

    def _center(self) -> Model:
        """The fitted model that the residuals are taken against."""
        return self.baseline_

    @property
    def _has_offsets(self) -> bool:
        return True

    @property
    def _normalizes(self) -> bool:
        return True

    def _terms(self) -> Terms:
        return super()._terms()._replace(neighbors=True)

    def _fit_fixed_parts(self) -> None:
        super()._fit_fixed_parts()
        n_items = self.feedback_.n_items
        # The neighbours, then w and c: as they train, as published, and from the best epoch.
        require_memory(
            4 * 7 * n_items * min(self.k or n_items, n_items),
            f"{type(self).__name__} with k={self.k} on {n_items:,} items",
            "Use a smaller k.",
        )
        self.neighbors_ = np.empty((0, 0), dtype=np.int32)
        if self.k is not None:
            nearest = nearest_items(self.feedback_, self.baseline_, self.k, self.shrinkage)
            spare = -nearest.codes.shape[1] % LANES
            self.neighbors_ = np.pad(nearest.codes, ((0, 0), (0, spare)), constant_values=UNKNOWN)
        self.residuals_ = residuals_of(self._center())

    def _prepare(self, training: Training) -> None:
        super()._prepare(training)
        shape = (self.feedback_.n_items, self.neighbors_.shape[1] or self.feedback_.n_items)
        w = aligned_zeros(*shape)
        c = aligned_zeros(*shape) if self._has_offsets else NO_VECTORS
        training.neighborhood = Neighborhood(self.neighbors_, w, c, self._normalizes)
        training.residuals = self.residuals_ * self.stretch_
        self._set_step(training, "neighbor", "learning_rate_neighbors", "reg_neighbors")

    def _publish(self, training: Training) -> None:
        super()._publish(training)
        self.neighbor_weights_ = training.neighborhood.w.copy()
        self.neighbor_offsets_ = training.neighborhood.c / self.stretch_

    def _check_state(self) -> None:
        super()._check_state()
        width, widest = self.neighbor_weights_.shape[1], padded(self.feedback_.n_items)
        narrowest = LANES if len(self.neighbors_) else widest
        has_offsets = len(self.neighbor_offsets_) > 0
        if width % LANES or not narrowest <= width <= widest or has_offsets != self._has_offsets:
            raise ValueError("there is a fault in the shape of the neighbours' weights")

    def _score_pairs(self, pairs: Pairs) -> Floats:
        return super()._score_pairs(pairs) + self._neighbor_scores(pairs)

    def _neighbor_scores(self, pairs: Pairs) -> Floats:
        weights, offsets = self.neighbor_weights_, self.neighbor_offsets_
        hood = Neighborhood(self.neighbors_, weights, offsets, self._normalizes)
        rows = self.feedback_.by_user(self.residuals_)
        scratches = new_scratches(thread_count(), self.feedback_.n_items)
        by_user = np.argsort(pairs.users, kind="stable")
        scores = np.empty(len(by_user), dtype=np.float32)
        for part in batches("Predicting", len(by_user), _WORK_PER_CALL // weights.shape[1]):
            users, items, _ = pairs.select(by_user[part])
            found = np.zeros(len(users), dtype=np.float32)
            score_neighbors(hood, rows, users, items, scratches, found)
            scores[by_user[part]] = found
        return scores

    def _score_users(self, users: Codes) -> Floats:
        # No matrix product gives this term, so every pair is scored by itself.
        return Model._score_users(self, users)

    def _explain(self, user: int, item: int) -> list[Contribution]:
        terms = super()._explain(user, item)
        if item == UNKNOWN:
            return terms
        span = self.feedback_.span(user)
        neighbors = self.neighbors_[item] if len(self.neighbors_) else self._others(item)
        sources, columns, entries = np.intersect1d(
            neighbors, self.feedback_.item_codes[span], return_indices=True
        )
        residuals = self.residuals_[span][entries]
        rated = ~np.isnan(residuals)
        pulls = residuals * self.neighbor_weights_[item, columns]
        terms += self._neighbor_shares("rated neighbor", sources[rated], pulls[rated])
        if self._has_offsets:
            offsets = self.neighbor_offsets_[item, columns]
            terms += self._neighbor_shares("implicit neighbor", sources, offsets)
        return terms

    def _others(self, item: int) -> Codes:
        items = np.arange(self.feedback_.n_items, dtype=np.int32)
        return np.where(items == item, UNKNOWN, items)

    def _neighbor_shares(self, name: str, sources: Integers, parts: Floats) -> list[Contribution]:
        norm = max(len(sources), 1) ** -0.5 if self._normalizes else 1.0
        return item_terms(name, sources, norm * parts)

    def _forget(self, users: Codes) -> None:
        super()._forget(users)
        self.residuals_ = residuals_of(self._center())
