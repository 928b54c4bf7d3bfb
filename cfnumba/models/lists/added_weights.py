"""Weights for the items that a linear list model is given after its fit.

Whatever the model, such an item is regressed on its nearest items, as in `SLIM`. So are some
trained items, the yardsticks, which show how to bring such weights to the model's own scale.
"""

import numpy as np
from scipy.ndimage import median_filter
from scipy.sparse import csr_array, diags_array

from cfnumba.arrays import Codes, Floats
from cfnumba.jit.sparse import Rows
from cfnumba.models.lists.regression import noise_level, regress_on_neighbors, with_users_damped
from cfnumba.models.lists.sparse import (
    column_sums,
    kept_entries,
    owners,
    power,
    row_sums,
    scaled,
    some_columns,
    times_dense,
    to_scipy,
)

_MOST_YARDSTICKS = 64
_MEDIAN_WIDTH = 9


def choose_yardsticks(popularity: Floats) -> Codes:
    """Some of the items that anyone likes, from the best liked to the least."""
    ranked = np.argsort(-popularity, kind="stable")[: np.count_nonzero(popularity)]
    ranks = np.geomspace(1, len(ranked), _MOST_YARDSTICKS) if len(ranked) else np.empty(0)
    return ranked[np.unique(ranks.astype(int)) - 1].astype(np.int32)


def added_weights(
    X: Rows, popularity: Floats, new_shares: Floats, yardsticks: Codes, trained_weights: Floats
) -> csr_array:
    """Items × items, to add to W: the weights to and from each item that has a new share.

    `new_shares` says how much of each item's `popularity` W knows nothing of. `trained_weights`
    has the yardsticks' columns of W.
    """
    n_items, items = len(popularity), np.flatnonzero(new_shares).astype(np.int32)
    damped = with_users_damped(X, 0.5)
    reg = 16 * noise_level(damped, int(np.count_nonzero(popularity)))
    targets = np.concatenate([items, yardsticks])
    found = regress_on_neighbors(damped, n_items, targets, k=128, l1=0, l2=reg, n_passes=50)
    weights = to_scipy(found, n_items)

    regressed_weights = weights[len(items) :, : len(trained_weights)].T.toarray("C")
    trained, regressed = (_reach(X, yardsticks, W) for W in (trained_weights, regressed_weights))
    usable = (trained > 0) & (regressed > 0)
    ratios = trained[usable] / regressed[usable]
    gains = _running_median(popularity, popularity[yardsticks[usable]], ratios)

    # In such regressions w_ij / w_ji is about (G_jj + λ) / (G_ii + λ), with G = XᵀX.
    diagonal = column_sums(damped._replace(values=damped.values**2), n_items) + np.float32(reg)
    places = items, np.arange(len(items))
    inward = csr_array((new_shares[items], places), (n_items, len(targets))) @ weights
    outward = diags_array(1 / diagonal) @ inward @ diags_array(diagonal * (1 - new_shares))
    return csr_array((inward.T + outward) @ diags_array(gains))


def _reach(X: Rows, items: Codes, weights: Floats) -> Floats:
    """How high these columns of W lift their items for the users who don't have them yet.

    Only high scores get into lists, so this is a 4-norm: a mean would also count the low scores
    that some models give to everyone. Busy users are damped, or they alone would decide it.
    """
    X = kept_entries(scaled(X, rows=power(row_sums(X), -0.5)), X.columns < len(weights))
    scores, fans = times_dense(X, weights), some_columns(X, len(weights), items)
    scores[fans.columns, owners(fans)] = 0
    return np.linalg.norm(scores.clip(0), 4, axis=0)


def _running_median(wanted: Floats, places: Floats, values: Floats) -> Floats:
    """At the `wanted` places, from `values` at `places` that run from high to low."""
    if len(values) == 0:
        return np.ones_like(wanted)
    smooth = median_filter(values, _MEDIAN_WIDTH, mode="mirror")
    return np.interp(wanted, places[::-1], smooth[::-1]).astype(np.float32)
