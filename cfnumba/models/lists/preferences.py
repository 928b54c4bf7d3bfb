"""X, the matrix that list models learn from: how strongly each entry counts as a preference.

x_ui is a grade for the rating, times log₂(1 + weight / the median weight). Each is 1 where it
doesn't apply. Under a half-life the weights are aged first.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats
from cfnumba.data.events import Events
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.times import latest_time
from cfnumba.data.values import Scale
from cfnumba.errors import notify
from cfnumba.jit.compiling import inlined, kernel
from cfnumba.jit.sparse import Indices, Offsets, Rows
from cfnumba.models.baselines.popularity import ages

_DISLIKE_BELOW = 0.4001
"""A place on the scale, from 0 to 1: up to two stars of five, or four points of ten."""
_UNRATED_GRADE = 0.5
_MOST_ABSENCE = 6.0
"""In half-lives. A user's absence alone costs at most a factor of 64, so they still get a list."""
_FAINTEST = 1e-6
"""Powers and sums of a smaller x would be lost in float32."""

_NO_STARS = np.nan, np.nan
_NO_WEIGHTS, _NO_TIMES = np.empty(0, dtype=np.float32), np.empty(0)


class Grading(NamedTuple):
    """What turns an entry into x_ui. It is measured on the training data, and kept for fold-in."""

    stars: Scale | None
    """The scale of the ratings. None if there are none, or if they are amounts such as plays."""
    usual_amount: float
    usual_weight: float
    latest_time: float
    half_life: float | None

    @classmethod
    def of(cls, feedback: Feedback, half_life: float | None = None) -> "Grading":
        stars = feedback.scale if feedback.n_ratings else None
        usual_amount = usual_weight = 1.0
        if stars is not None and _are_amounts(feedback, stars):
            stars, usual_amount = None, _median_above_zero(feedback.values)
        elif stars is not None and stars[1] in (5, 10) and stars[0] > stars[1] / 2:
            stars = 1.0, stars[1]  # Only the good ratings were kept: the lowest is no dislike.
        if feedback.weights is not None:
            usual_weight = _median_above_zero(feedback.weights)
        latest = 0.0
        if half_life is not None and feedback.times is not None:
            latest = latest_time(feedback.times, half_life)
        return cls(stars, usual_amount, usual_weight, latest, half_life)


def notify_if_amounts(feedback: Feedback) -> None:
    if (scale := feedback.scale) is not None and _are_amounts(feedback, scale):
        notify(
            f"Nearly all the ratings are near the bottom of {scale[0]:g} to {scale[1]:g}, so lists "
            "take them as amounts, such as plays, and not as dislikes."
        )


def _are_amounts(feedback: Feedback, scale: Scale) -> bool:
    low, high = scale
    if low < 0 or high - low <= 10:
        return False
    return int(np.count_nonzero(feedback.values > (low + high) / 2)) < 0.05 * feedback.n_ratings


def _median_above_zero(amounts: Floats) -> float:
    positive = amounts[amounts > 0]
    return float(np.median(positive)) if len(positive) else 1.0


def preferences(
    feedback: Feedback, weights: Floats | None, grading: Grading, users: Codes, recency: float
) -> Rows:
    """The rows of X for some known users, given each entry's weight. Zeros are left out.

    An item that t of the user's others came after is multiplied by (1 + t)^-`recency`.
    """
    weights = _NO_WEIGHTS if weights is None else weights
    times = feedback.times if recency else _NO_TIMES
    assert times is not None
    entries = feedback.starts, feedback.item_codes, feedback.values, weights, times
    usual = grading.usual_amount, grading.usual_weight
    starts, items, x, dates = _preferences(*entries, users, *(grading.stars or _NO_STARS), *usual)
    X = Rows(starts, items, x)
    if recency:
        favor_latest(X, dates, recency)
    return X


def grades(ratings: Floats, grading: Grading) -> Floats:
    return _grades(ratings, *(grading.stars or _NO_STARS), grading.usual_amount)


@kernel
def _preferences(
    starts: Offsets,
    items: Indices,
    ratings: Floats,
    weights: Floats,
    times: Doubles,
    users: Codes,
    low: float,
    high: float,
    usual_amount: float,
    usual_weight: float,
) -> tuple[Offsets, Indices, Floats, Doubles]:
    size = count = 0
    for user in users:
        size += starts[user + 1] - starts[user]
    bounds = np.zeros(len(users) + 1, np.int64)
    columns, values = np.empty(size, np.uint32), np.empty(size, np.float32)
    dates = np.empty(size if len(times) else 0)
    for place, user in enumerate(users):
        for entry in range(uint64(starts[user]), uint64(starts[user + 1])):
            grade = _grade(ratings[entry], low, high, usual_amount)
            x = grade * np.log2(1 + weights[entry] / usual_weight) if len(weights) else grade
            columns[count], values[count] = items[entry], max(x, _FAINTEST)
            if len(times):
                dates[count] = np.inf if np.isnan(times[entry]) else times[entry]
            count += grade > 0
        bounds[place + 1] = count
    return bounds, columns[:count], values[:count], dates


@kernel
def favor_latest(X: Rows, times: Doubles, recency: float) -> None:
    """Items with one time share the mean of their weights."""
    for row in range(len(X.starts) - 1):
        start, stop = X.starts[row], X.starts[row + 1]
        order, first, total = np.argsort(times[start:stop])[::-1], 0, 0.0
        for t, place in enumerate(order):
            total += (1.0 + t) ** -recency
            if t + 1 == len(order) or times[start + order[t + 1]] != times[start + place]:
                for tied in order[first : t + 1]:
                    X.values[start + tied] *= total / (t + 1 - first)
                first, total = t + 1, 0.0


@kernel
def _grades(ratings: Floats, low: float, high: float, usual_amount: float) -> Floats:
    found = np.empty(len(ratings), np.float32)
    for entry, rating in enumerate(ratings):
        found[entry] = _grade(rating, low, high, usual_amount)
    return found


@inlined
def _grade(rating: float, low: float, high: float, usual_amount: float) -> float:
    """One to five stars are 0, 0, ¼, 9⁄16 and 1, and a row with no stars among them is ½."""
    if np.isnan(low):
        return 1.0 if np.isnan(rating) else np.log2(1 + max(rating, 0) / usual_amount)
    if low == high:
        return 0.0 if rating < low else 1.0
    if np.isnan(rating):
        return _UNRATED_GRADE
    place = min((rating - low) / (high - low), 1.0)
    return 0.0 if place < _DISLIKE_BELOW else place * place


def aged_weights(feedback: Feedback, grading: Grading) -> Floats | None:
    """The weight that gives each entry its x, when a row halves with each half-life of its age.

    A pair's rows are taken from the newest back, and each adds what it adds to the logarithm of
    their total, at its own age. So the newest counts as it would alone, and a refund cancels the
    purchases just before it.
    """
    if grading.half_life is None or feedback.times is None:
        return feedback.weights
    x = _recency(feedback, grading, feedback.user_codes(), feedback.times)
    if feedback.weights is not None:
        x *= damped(feedback.weights, grading)
    if feedback.scale is None and (events := feedback.merged_events) is not None:
        entries = feedback.find(Pairs(events.users, events.items))
        recency = _recency(feedback, grading, events.users, events.times)
        order = np.lexsort((-recency, entries))[np.count_nonzero(entries == UNKNOWN) :]
        repeated, firsts, sizes = np.unique(entries[order], return_index=True, return_counts=True)
        totals = np.cumsum(amounts := events.amounts()[order], dtype=np.float64)
        totals -= np.repeat((totals - amounts)[firsts], sizes)
        gains = damped(totals, grading) - damped(totals - amounts, grading)
        x[repeated] = np.add.reduceat(gains * recency[order], firsts).clip(0)
    return (grading.usual_weight * np.expm1(np.log(2) * x)).astype(np.float32)


def event_preferences(feedback: Feedback, events: Events, grading: Grading) -> Floats:
    """The x that each of the feedback's events would have if it were its pair's only one."""
    x = grades(events.values, grading)
    x *= damped(events.amounts(), grading)
    if grading.half_life is not None:
        x *= _recency(feedback, grading, events.users, events.times).clip(_FAINTEST)
    return x


def damped(weights: Floats | Doubles, grading: Grading) -> Doubles:
    return np.log2(1 + weights.clip(0) / np.float64(grading.usual_weight))


def _recency(feedback: Feedback, grading: Grading, users: Codes, times: Doubles | None) -> Doubles:
    """½ for each half-life of age, but for a user's long absence. A row with no time is new."""
    assert grading.half_life is not None and feedback.times is not None and times is not None
    absences, is_active = np.zeros(feedback.n_users), np.diff(feedback.starts) > 0
    of_entries = ages(feedback.times, grading.latest_time, grading.half_life)
    absences[is_active] = np.minimum.reduceat(of_entries, feedback.starts[:-1][is_active])
    own = ages(times, grading.latest_time, grading.half_life) - absences[users]
    return 0.5 ** (own.clip(0) + absences.clip(0, _MOST_ABSENCE)[users])
