"""`RP3beta`: a random walk of three steps, held back from the best sellers."""

from typing import ClassVar, Literal

import numpy as np

from cfnumba.jit.sorting import transposed
from cfnumba.jit.sparse import Rows
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.parameters import Count, Range, SearchSpace
from cfnumba.models.core.state import learned
from cfnumba.models.lists.base import Exponent
from cfnumba.models.lists.linear import LinearListModel
from cfnumba.models.lists.sparse import from_lists, largest_products, power, row_sums, scaled


class RP3beta(LinearListModel):
    """Scores are x W, where W_ij is the chance of walking from item i, through a user, to item j.

    W_ij = Σ_u (x_ui / n_i)^α (x_uj / d_u)^α / n_j^β, where d_u and n_i are the sums of X's rows
    and columns, and W_ii = 0 (Paudel, Christoffel, Newell & Bernstein 2016). It is the quickest
    list model to fit, and suits huge, sparse catalogues.

    Examples
    --------
    >>> clicks = [("ann", "tea"), ("ann", "jam"), ("bob", "tea"), ("cy", "ham")]
    >>> cf.RP3beta().fit(clicks).recommend("bob", n=1)["item"].tolist()
    ['jam']
    """

    k: Count = 200
    """How many of the largest weights are kept in each row of W."""
    alpha: Exponent = 0.7
    """α, the power of each step's chance. Lower lets busy users and popular items count more."""
    beta: Exponent | Literal["auto"] = "auto"
    """β. Higher holds popular items back more. "auto" is 0.2 for sparse data, and 0.6 for dense."""

    beta_: float = learned()

    search_space: ClassVar[SearchSpace] = {
        "k": Range(20, 1000),
        "alpha": Range(0.2, 1.3, log=False),
        "beta": Range(0.0, 0.8, log=False),
    }

    def _fit_preferences(self, X: Rows, monitor: Monitor) -> None:
        n, d = self.popularity_, row_sums(X)
        share_liked = max(len(X.values), 1) / (len(n) * len(d))
        usual_beta = float(np.clip(0.6 + 0.2 * np.log10(share_liked / 0.03), 0.2, 0.6))
        self.beta_ = usual_beta if self.beta == "auto" else self.beta
        X = X._replace(values=X.values**self.alpha)
        to_users = scaled(transposed(X, len(n)), rows=power(n, -self.alpha))
        to_items = scaled(X, rows=power(d, -self.alpha), columns=power(n, -self.beta_))
        items = np.arange(len(n), dtype=np.int32)
        self._store(from_lists(*largest_products(to_users, to_items, items, self.k)))
