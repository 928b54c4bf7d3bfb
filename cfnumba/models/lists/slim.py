"""`SLIM`: each item's column of X, regressed on a few others with weights of 0 or more."""

from typing import ClassVar, Literal

import numpy as np

from cfnumba.jit.sorting import transposed
from cfnumba.jit.sparse import Rows
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.parameters import Count, NonNegative, Positive, Range, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.models.lists.base import Exponent
from cfnumba.models.lists.linear import LinearListModel
from cfnumba.models.lists.regression import noise_level, regress_on_neighbors, with_users_damped


class SLIM(LinearListModel):
    """Scores are x W, where a sparse W ≥ 0 best rebuilds X from itself.

    Column j of W minimises ½‖X_j − X w‖² + ½λ₂‖w‖² + λ₁‖w‖₁, with w ≥ 0 and w_j = 0 (Ning &
    Karypis 2011, "SLIM: Sparse Linear Methods for Top-N Recommender Systems"). Only the `k` items
    with the highest cosine to j take part. It comes close to `EASE` in a fraction of the memory.

    Examples
    --------
    >>> clicks = [("ann", "tea"), ("ann", "jam"), ("bob", "tea"), ("cy", "ham")]
    >>> cf.SLIM().fit(clicks).recommend("bob", n=1)["item"].tolist()
    ['jam']
    """

    k: Count = 128
    """How many of its nearest items each item is regressed on."""
    reg: Positive | Literal["auto"] = "auto"
    """λ₂. "auto" is 16 √(the mean diagonal entry of XᵀX)."""
    reg_l1: NonNegative = 0.0
    """λ₁. Higher leaves fewer weights above 0."""
    user_damping: Exponent = 0.5
    """A user counts (the mean d / d_u) to this power, where d_u is the sum of row u of X."""
    n_passes: Count = 50
    """The most passes of coordinate descent over a column. It stops once the column is still."""

    reg_: float = learned()

    search_space: ClassVar[SearchSpace] = {
        "k": Range(32, 512),
        "reg": Range(1.0, 5000.0),
        "reg_l1": Range(0.001, 10.0),
        "user_damping": Range(0.0, 1.0, log=False),
    }

    def _fit_preferences(self, X: Rows, monitor: Monitor) -> None:
        n_items = self.feedback_.n_items
        X = with_users_damped(X, self.user_damping)
        self.reg_ = 16 * noise_level(X, n_items) if self.reg == "auto" else self.reg
        items = np.arange(n_items, dtype=np.int32)
        weights = regress_on_neighbors(
            X, n_items, items, k=self.k, l1=self.reg_l1, l2=self.reg_, n_passes=self.n_passes
        )
        self._store(transposed(weights, n_items))
