"""X, the matrix that list models learn from: how much each entry counts as a liking."""

from typing import NamedTuple

import numpy as np

from cfnumba.arrays import Codes, Doubles, Floats, Integers
from cfnumba.data.feedback import Feedback
from cfnumba.data.values import Scale
from cfnumba.errors import notify
from cfnumba.jit.sparse import Rows
from cfnumba.models.lists.sparse import kept_entries

_SECONDS_PER_DAY = 86_400
_LOWEST_LIKING = 0.4
"""The place on the scale, from 0 to 1, below which a rating is a dislike."""
_UNRATED_GRADE = 0.5
_LEAST_USER_RECENCY = 1 / 64
_LEAST_LIKING = 1e-6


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
        latest = 0.0 if feedback.times is None else np.nanmax(feedback.times, initial=-1e18)
        return cls(stars, usual_amount, usual_weight, float(latest), half_life)


def notify_if_amounts(feedback: Feedback) -> None:
    if (scale := feedback.scale) is not None and _are_amounts(feedback, scale):
        notify(
            f"Nearly all the ratings are near the bottom of {scale[0]:g} to {scale[1]:g}, so lists "
            "take them as amounts, such as plays, and not as dislikes."
        )


def likings(feedback: Feedback, grading: Grading, users: Codes | None = None) -> Rows:
    """The rows of X for some known users, or for all. Entries that are 0 are left out.

    x_ui is the product of a grade for the rating, log₂(1 + weight / the median weight), and a
    factor for recency. Each is 1 where it doesn't apply.
    """
    starts = feedback.starts
    entries: Integers | slice = slice(None)
    if users is not None:
        entries = feedback.entries_of(users)[1]
        starts = np.append(0, np.cumsum(starts[users + 1] - starts[users]))
    x = grades(feedback.values[entries], grading)
    if feedback.weights is not None:
        x *= _damped(feedback.weights[entries], grading.usual_weight)
    liked = x > 0
    if grading.half_life is not None and feedback.times is not None:
        x *= _recency(feedback.times[entries], starts, grading.latest_time, grading.half_life)
    x, items = np.maximum(x, _LEAST_LIKING, out=x), feedback.item_codes[entries]
    return kept_entries(Rows(starts, items, x), liked)


def grades(ratings: Floats, grading: Grading) -> Floats:
    """One to five stars are 0, 0, ¼, 9⁄16 and 1, and a row with no stars among them is ½."""
    if grading.stars is None:
        x, rated = np.ones_like(ratings), ~np.isnan(ratings)
        x[rated] = _damped(ratings[rated], grading.usual_amount)
        return x
    low, high = grading.stars
    if low == high:
        return np.where(ratings < low, np.float32(0), np.float32(1))
    place = ((ratings - low) / (high - low)).clip(0, 1)
    place[place < _LOWEST_LIKING + 1e-4] = 0
    return np.nan_to_num(place * place, nan=_UNRATED_GRADE, copy=False)


def _damped(amounts: Floats, usual: float) -> Floats:
    return np.log2(1 + amounts.clip(0) / np.float64(usual)).astype(np.float32)


def _recency(times: Doubles, starts: Integers, latest: float, half_life: float) -> Doubles:
    """½ for each half-life of age. A row with no time is new.

    A user's absence alone costs at most a factor of 64, so that they still get a list.
    """
    ages = np.nan_to_num((latest - times) / (half_life * _SECONDS_PER_DAY))
    sizes = np.diff(starts)
    absences = np.repeat(np.minimum.reduceat(ages, starts[:-1][sizes > 0]), sizes[sizes > 0])
    return 0.5 ** (ages - absences) * 0.5 ** absences.clip(0, -np.log2(_LEAST_USER_RECENCY))


def _are_amounts(feedback: Feedback, scale: Scale) -> bool:
    low, high = scale
    if low < 0 or high - low <= 10:
        return False
    return int(np.count_nonzero(feedback.values > (low + high) / 2)) < 0.05 * feedback.n_ratings


def _median_above_zero(amounts: Floats) -> float:
    positive = amounts[amounts > 0]
    return float(np.median(positive)) if len(positive) else 1.0
