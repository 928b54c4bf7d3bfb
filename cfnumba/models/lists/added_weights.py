"""Weights for the items that a linear list model is given after its fit.

Whatever the model, such an item is regressed on its nearest items, as in `SLIM`. So are some
trained items, whose scores then show how to bring those weights to the model's own scale.
"""

import numpy as np
from scipy.ndimage import median_filter
from scipy.sparse import csr_array, diags_array

from cfnumba.arrays import Codes, Floats
from cfnumba.jit.sparse import Rows
from cfnumba.models.lists.regression import noise_level, regress_on_neighbors, with_users_damped
from cfnumba.models.lists.sparse import column_sums, to_scipy

_N_YARDSTICKS, _N_NEAREST = 64, 9


def added_weights(X: Rows, popularity: Floats, news: Floats, totals: Floats) -> csr_array:
    """Items × items, to add to W: weights to each item that has `news`, and from it.

    `news` is the share of each item's `popularity` that came after the fit. `totals` has each
    trained item's scores, summed over all users.
    """
    n_items, items = len(popularity), np.flatnonzero(news).astype(np.int32)
    yardsticks = _spread_by_popularity(popularity[: len(totals)] * (totals > 0))
    X = with_users_damped(X, 0.5)
    reg = 16 * noise_level(X, int(np.count_nonzero(popularity)))
    targets = np.concatenate([items, yardsticks])
    found = regress_on_neighbors(X, n_items, targets, k=128, l1=0, l2=reg, n_passes=50)
    weights = to_scipy(found, n_items)
    rebuilt = weights[len(items) :] @ popularity
    usable = yardsticks[rebuilt > 0]
    gains = _near(popularity, popularity[usable], totals[usable] / rebuilt[rebuilt > 0])

    # In such regressions w_ij / w_ji is about (G_jj + λ) / (G_ii + λ), with G = XᵀX.
    sizes = column_sums(X._replace(values=X.values**2), n_items) + np.float32(reg)
    places = csr_array((news[items], (items, np.arange(len(items)))), (n_items, len(targets)))
    weights = places @ weights
    outward = diags_array(1 / sizes) @ weights @ diags_array(sizes * (1 - news))
    return csr_array((weights.T + outward) @ diags_array(gains))


def _spread_by_popularity(popularity: Floats) -> Codes:
    """Some of the items that have any, from the best liked to the least."""
    ranked = np.argsort(-popularity, kind="stable")[: np.count_nonzero(popularity)]
    ranks = np.geomspace(1, len(ranked), _N_YARDSTICKS) if len(ranked) else np.empty(0)
    return ranked[np.unique(ranks.astype(int)) - 1].astype(np.int32)


def _near(wanted: Floats, falling: Floats, values: Floats) -> Floats:
    """The running median of `values`, which were measured at `falling` places."""
    if len(values) == 0:
        return np.ones_like(wanted)
    smooth = median_filter(values, _N_NEAREST, mode="mirror")
    return np.interp(wanted, falling[::-1], smooth[::-1]).astype(np.float32)
