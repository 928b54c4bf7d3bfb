"""The term q_i · (p_u + z), and the rules that move its factors."""

from typing import NamedTuple

import numpy as np

from cfnumba.arrays import Floats
from cfnumba.jit.compiling import inlined
from cfnumba.jit.simd import LANES, Lanes, load, next_column, splat, store, total
from cfnumba.models.koren.rules import Steps, Terms, Visit
from cfnumba.models.koren.sum_rules import Sums


class Factors(NamedTuple):
    p: Floats
    q: Floats
    drifts: Floats
    """α'_u, by which p_u moves with time."""


@inlined
def _user_vector(factors: Factors, sums: Sums, terms: Terms, visit: Visit, f: int) -> Lanes:
    vector = load(factors.p, visit.user, f) if terms.p else splat(0)
    if terms.y:
        vector += load(sums.z, visit.seat, f)
    if terms.time:
        vector += visit.deviation * load(factors.drifts, visit.user, f)
    if terms.leave_own_out:
        own_x = visit.own_keep * load(sums.x, visit.item, f)
        vector -= visit.own_weight * (
            own_x + visit.own_weight * load(sums.gradients, visit.seat, f)
        )
    return vector


@inlined
def _products(factors: Factors, sums: Sums, terms: Terms, visit: Visit, f: int) -> Lanes:
    return _user_vector(factors, sums, terms, visit, f) * load(factors.q, visit.item, f)


@inlined
def factor_score(factors: Factors, sums: Sums, terms: Terms, visit: Visit) -> np.float32:
    products = splat(0)
    for f in range(0, factors.q.shape[1], LANES):
        products += _products(factors, sums, terms, visit, f)
    return total(products)


@inlined
def update_factors(
    factors: Factors,
    sums: Sums,
    terms: Terms,
    visit: Visit,
    error: np.float32,
    steps: Steps,
    following: Visit,
) -> np.float32:
    """Returns the `factor_score` of the following visit: one loop for both is a fifth quicker."""
    user, seat, item = visit.user, visit.seat, visit.item
    push, keep, keep_xy = steps.factor.rate * error, steps.factor.keep, steps.implicit.keep
    drift_push = steps.drift.rate * error * visit.deviation
    gain = sums.gains[user] - visit.own_weight**2 if terms.x else np.float32(1)
    own_share = np.float32(0)
    if terms.leave_own_out:
        own_share = visit.own_weight * sums.keep_powers[sums.n_ratings[user] - sums.n_visited[seat]]
    # Two sums take turns, so that an addition need not wait for the one before it.
    even, odd, f = splat(0), splat(0), 0
    while f < factors.q.shape[1]:
        q, vector = load(factors.q, item, f), _user_vector(factors, sums, terms, visit, f)
        pull = push * q
        if terms.p:
            store(factors.p, user, f, keep * load(factors.p, user, f) + pull)
        if terms.y:
            store(sums.z, seat, f, keep_xy * load(sums.z, seat, f) + gain * pull)
            store(sums.gradients, seat, f, keep_xy * load(sums.gradients, seat, f) + pull)
        if terms.leave_own_out:
            store(sums.own_gradients, item, f, load(sums.own_gradients, item, f) + own_share * pull)
        if terms.time:
            drift = load(factors.drifts, user, f)
            store(factors.drifts, user, f, steps.drift.keep * drift + drift_push * q)
        store(factors.q, item, f, keep * q + push * vector)
        even, odd = odd, even + _products(factors, sums, terms, following, f)
        f = next_column(factors.q, f)
    return total(even + odd)
