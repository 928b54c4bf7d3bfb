"""The term q_i · (p_u + z), and the rules that move its factors."""

from typing import NamedTuple

import numpy as np

from cfnumba.arrays import Floats
from cfnumba.kernels.lanes import LANES, Lanes, load, splat, store, total
from cfnumba.kernels.rules import Steps, Terms, Visit
from cfnumba.kernels.runtime import inlined
from cfnumba.kernels.sum_rules import Sums


class Factors(NamedTuple):
    p: Floats
    q: Floats
    drifts: Floats
    """α'_u, by which p_u moves with time."""


class Taste(NamedTuple):
    """The numbers that make the user's vector differ from one rating to the next."""

    deviation: np.float32
    """dev_u(t)."""
    own_weight: np.float32
    """The weight of x_i in z, which `leave_own_out` takes out again."""
    own_keep: np.float32
    """How much of x_i has survived the user's ratings so far."""


@inlined
def _user_vector(
    factors: Factors, sums: Sums, terms: Terms, visit: Visit, taste: Taste, f: int
) -> Lanes:
    vector = load(factors.p, visit.user, f) if terms.p else splat(0)
    if terms.y:
        vector += load(sums.z, visit.seat, f)
    if terms.time:
        vector += taste.deviation * load(factors.drifts, visit.user, f)
    if terms.leave_own_out:
        own_x = taste.own_keep * load(sums.x, visit.item, f)
        vector -= taste.own_weight * (
            own_x + taste.own_weight * load(sums.gradients, visit.seat, f)
        )
    return vector


@inlined
def factor_score(
    factors: Factors, sums: Sums, terms: Terms, visit: Visit, taste: Taste
) -> np.float32:
    # Four sums take turns, so that an addition need not wait for the one before it.
    a = b = c = d = splat(0)
    for f in range(0, factors.q.shape[1], LANES):
        vector = _user_vector(factors, sums, terms, visit, taste, f)
        a, b, c, d = b, c, d, a + vector * load(factors.q, visit.item, f)
    return total((a + b) + (c + d))


@inlined
def update_factors(
    factors: Factors,
    sums: Sums,
    terms: Terms,
    visit: Visit,
    taste: Taste,
    error: np.float32,
    steps: Steps,
) -> None:
    _, user, seat, item = visit
    push, keep, keep_xy = steps.factor.rate * error, steps.factor.keep, steps.implicit.keep
    drift_push = steps.drift.rate * error * taste.deviation
    gain = sums.gains[user] - taste.own_weight**2 if terms.x else np.float32(1)
    own_share = np.float32(0)
    if terms.leave_own_out:
        sums.n_visited[seat] += 1
        own_share = taste.own_weight * sums.keep_powers[sums.n_ratings[user] - sums.n_visited[seat]]
    for f in range(0, factors.q.shape[1], LANES):
        q, vector = load(factors.q, item, f), _user_vector(factors, sums, terms, visit, taste, f)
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
