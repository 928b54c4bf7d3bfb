"""`NeighborhoodModel`: what the models with learned weights between similar items share."""

from typing import Any, ClassVar

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.memory import require_memory
from cfnumba.models.baselines.centers import residuals_of
from cfnumba.models.core.defaults import Auto
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import Count, NonNegative, Range, SearchSpace
from cfnumba.models.core.ranking import top_lists
from cfnumba.models.core.state import learned
from cfnumba.models.koren.driver.formula import declared_weights, shape_of
from cfnumba.models.koren.sgd_model import SGDModel
from cfnumba.models.neighbors.similarities import item_similarities, nearest_items


class NeighborhoodModel(SGDModel):
    """An `SGDModel` that finds S^k(i) and the residuals d_uj, which its terms then read."""

    k: Count | None = 300
    """How many of the most similar items make up S^k(i). None is every other item."""
    shrinkage: NonNegative = 100.0
    """λ2 of equation 2, by which the similarities that choose S^k(i) are shrunk."""
    learning_rate_neighbors: Auto = "auto"
    """γ for w and c."""
    reg_neighbors: NonNegative = 0.005
    """λ for w and c."""

    neighbors_: Codes = learned("items", "k", dtype=np.int32, indexes="items", optional=True)
    """S^k, padded with −1. With `k=None` it is empty, and item j is at column j."""
    residuals_: Floats = learned("entries", gaps=True)
    """d"""

    search_space: ClassVar[SearchSpace] = SGDModel.search_space | {
        "learning_rate_neighbors": Range(0.0003, 0.05),
        "reg_neighbors": Range(0.001, 0.5),
    }

    def _center(self) -> Model:
        """The fitted model that the residuals are taken against."""
        return self.baseline_

    def _fit_inputs(self) -> None:
        super()._fit_inputs()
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
            self.neighbors_ = nearest.codes
        self.residuals_ = residuals_of(self._center())

    def _fold_in_inputs(self, users: Codes) -> None:
        super()._fold_in_inputs(users)
        self.residuals_ = residuals_of(self._center())

    def _add_item_inputs(self, items: Codes) -> None:
        """They get neighbours, and join nobody else's, whose weights were trained without them."""
        super()._add_item_inputs(items)
        self.residuals_ = residuals_of(self._center())
        if self.k is not None:
            self.neighbors_[items] = UNKNOWN
            rated, everything = items[self.item_counts_[items] > 0], self.item_counts_ >= 0
            found = top_lists(rated, self._similar_others, everything, self.neighbors_.shape[1])
            self.neighbors_[rated, : found.codes.shape[1]] = found.codes
        for name, declared in declared_weights(self.terms()).items():
            if declared.axes == ("items", "k"):  # With k=None, each new item is a new column.
                weights = getattr(self, name)
                weights[items], n_new = 0, shape_of(declared, self)[1] - weights.shape[1]
                setattr(self, name, np.pad(weights, ((0, 0), (0, n_new))))

    def _similar_others(self, items: Codes) -> Floats:
        rows = item_similarities(self.feedback_, self.baseline_, items, self.shrinkage)
        rows[np.arange(len(items)), items] = -np.inf
        return rows

    def _axis_sizes(self) -> dict[str, int]:
        return super()._axis_sizes() | {"k": self.neighbors_.shape[1] or self.feedback_.n_items}

    def _check_state(self) -> None:
        super()._check_state()
        if (self.neighbors_.size == 0) != (self.neighbors_.shape == (0, 0)):
            raise ValueError("there is a fault in the shape of neighbors_")

    def _upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 1:
            # It kept an empty c in a model without one, and spare columns with `k=None`.
            width = state["neighbors_"].shape[1] or state["feedback_"].n_items
            for name in "neighbor_weights_", "neighbor_offsets_":
                if len(weights := state.pop(name)):
                    state[name] = np.ascontiguousarray(weights[:, :width])
        return super()._upgrade_state(state, version)
