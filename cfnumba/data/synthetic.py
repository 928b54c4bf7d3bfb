"""Generated ratings with the shape of the Netflix Prize data, at any size.

A hidden score adds up biases, tastes, a liking for each series, drift, the day's mood and noise.
People pick items by popularity and by how much they expect to like them, and the scores are cut
into stars at Netflix's shares.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from cfnumba.arrays import Codes, Doubles, Floats, Integers
from cfnumba.checks import Count, Seed, check_value
from cfnumba.data.ids import Vocabulary
from cfnumba.data.ratings import Ratings
from cfnumba.data.times import SECONDS_PER_DAY
from cfnumba.errors import ParameterError
from cfnumba.memory import require_memory
from cfnumba.progress import batches, stage

NETFLIX_RATINGS, NETFLIX_USERS, NETFLIX_ITEMS = 100_480_507, 480_189, 17_770
STAR_SHARES = np.array([4.6, 10.1, 28.7, 33.6, 23.1]) / 100.1
_FIRST_DAY, _LAST_DAY = np.array(["1999-11-11", "2005-12-31"], "datetime64[D]").astype(int)
_DAILY_GROWTH = 0.745 / 365  # Puts 53% of the ratings in the last year.

# Standard deviations: of the logarithms of activity and popularity, then of the score's terms.
_ACTIVITY, _POPULARITY = 1.25, 2.8
_USER_BIAS, _ITEM_BIAS, _SERIES = 0.40, 0.40, 0.40
_TASTES = 0.27 * 0.85 ** np.arange(12, dtype=np.float32)
_USER_DRIFT, _ITEM_DRIFT, _MOOD, _NOISE = 0.15, 0.12, 0.20, 0.68

_CHOOSINESS = 3.2  # The log odds of picking an item, for each unit of expected liking.
_SERIES_LENGTH, _SHARE_IN_SERIES = 3, 0.3

# A group of users picks from one sample of the catalogue, which keeps the work linear.
_GROUP_SIZE, _OFFERS_PER_PICK = 64, 32
_STRETCH = 1 << 22


class _Catalogue(NamedTuple):
    popularity: Doubles
    cumulative_popularity: Doubles
    biases: Floats
    drifts: Floats
    traits: Floats
    series: Integers
    """−1 for an item that stands alone. Those in a series come first, in its order."""


def make_ratings(
    n_ratings: int = 200_000,
    *,
    n_users: int | None = None,
    n_items: int | None = None,
    random_state: int | None = 0,
) -> Ratings:
    """Synthetic ratings of 1 to 5 stars, with dates, sorted by user and then by time.

    The three counts are met exactly and no pair repeats. Left out, `n_users` and `n_items` grow
    with `n_ratings`, and reach Netflix's 480,189 and 17,770 at its 100,480,507 ratings.

    Parameters
    ----------
    n_ratings, n_users, n_items : int
        How many of each to make.
    random_state : int or None
        The seed. None gives new data each time.

    Examples
    --------
    >>> cf.make_ratings(1_000, n_users=60, n_items=40)
    <Ratings (synthetic): 1,000 ratings, 0 implicit pairs, 60 users, 40 items>
    """
    check_value("make_ratings", "random_state", random_state, Seed)
    n_ratings, n_users, n_items = _resolve_shape(n_ratings, n_users, n_items)
    require_memory(
        17 * n_ratings + 64 * n_users + 200 * n_items,
        f"Generating {n_ratings:,} ratings",
        "Ask for fewer.",
    )
    rng = np.random.default_rng(random_state)
    degrees = _draw_degrees(rng, n_ratings, n_users, n_items)
    item_codes, scores, times = _draw_rows(rng, degrees, _draw_catalogue(rng, n_items))
    _cut_into_stars(rng, scores)
    return Ratings(
        users=Vocabulary(np.arange(1, n_users + 1, dtype=np.int64)),
        items=Vocabulary(np.arange(1, n_items + 1, dtype=np.int64)),
        user_codes=np.repeat(np.arange(n_users, dtype=np.int32), degrees),
        item_codes=item_codes,
        values=scores,
        scale=(1.0, 5.0),
        times=times,
        synthetic=True,
    )


def _resolve_shape(
    n_ratings: int, n_users: int | None, n_items: int | None
) -> tuple[int, int, int]:
    check_value("make_ratings", "n_ratings", n_ratings, Count)
    check_value("make_ratings", "n_users", n_users, Count | None)
    check_value("make_ratings", "n_items", n_items, Count | None)
    n_ratings = int(n_ratings)
    size = n_ratings / NETFLIX_RATINGS
    if n_users is None:
        usual = max(NETFLIX_USERS * size**0.87, 1.5 * math.sqrt(n_ratings))
        n_users = min(round(max(usual, 2 * n_ratings / (n_items or math.inf))), n_ratings)
    if n_items is None:
        n_items = min(round(max(NETFLIX_ITEMS * size**0.45, 2 * n_ratings / n_users)), n_ratings)
    n_users, n_items = int(n_users), int(n_items)
    if not max(n_users, n_items) <= n_ratings <= n_users * n_items:
        raise ParameterError(
            f"make_ratings: {n_users:,} users and {n_items:,} items take from "
            f"{max(n_users, n_items):,} to {n_users * n_items:,} ratings, not {n_ratings:,}. "
            "Change n_ratings, n_users or n_items."
        )
    return n_ratings, n_users, n_items


def _normal(rng: Generator, std: float, *shape: int) -> Floats:
    return rng.standard_normal(shape, dtype=np.float32) * np.float32(std)


def _draw_degrees(rng: Generator, n_ratings: int, n_users: int, n_items: int) -> Integers:
    """Lognormal numbers of ratings, from 1 to `n_items`, that add up to `n_ratings`."""
    activity = rng.lognormal(sigma=_ACTIVITY, size=n_users)

    def degrees_at(scale: float) -> Integers:
        return np.clip(scale * activity, 1, n_items).astype(np.int64)

    low, high = 0.0, (n_items + 1) / activity.min()
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if degrees_at(middle).sum() < n_ratings else (low, middle)
    # The two ends are now neighbouring numbers, and nearly always differ in one rating.
    degrees = degrees_at(low)
    degrees[np.flatnonzero(degrees_at(high) > degrees)[: n_ratings - degrees.sum()]] += 1
    return degrees


def _draw_catalogue(rng: Generator, n_items: int) -> _Catalogue:
    """Items, of which those in one series are alike in fame and in traits."""
    n_in_series = int(n_items * _SHARE_IN_SERIES) // _SERIES_LENGTH * _SERIES_LENGTH
    series = np.full(n_items, -1)
    series[:n_in_series] = np.arange(n_in_series) // _SERIES_LENGTH
    hidden = _normal(rng, 1, n_items, 2 + len(_TASTES))
    kinship = _normal(rng, 1, n_in_series // _SERIES_LENGTH, hidden.shape[1])
    hidden[:n_in_series] = 0.45 * hidden[:n_in_series] + 0.89 * kinship[series[:n_in_series]]
    fame, quality, traits = hidden[:, 0], hidden[:, 1], hidden[:, 2:]
    # Fame levels off at both ends: no item is rated by everybody, and few by almost nobody.
    popularity = np.exp(_POPULARITY * 4 * np.tanh(fame.astype(np.float64) / 4)) + 0.06
    popularity /= popularity.sum()
    biases = (_ITEM_BIAS * (0.4 * fame + 0.92 * quality)).astype(np.float32)
    drifts = _normal(rng, _ITEM_DRIFT, n_items)
    return _Catalogue(popularity, np.cumsum(popularity), biases, drifts, traits * _TASTES, series)


def _draw_rows(
    rng: Generator, degrees: Integers, catalogue: _Catalogue
) -> tuple[Codes, Floats, Integers]:
    """Every row's item, hidden score and time."""
    n_ratings, n_items = int(degrees.sum()), len(catalogue.series)
    starts = np.cumsum(degrees) - degrees
    # One row is reserved for each item, so that none goes unrated.
    items = np.full(n_ratings, -1, dtype=np.int32)
    items[rng.choice(n_ratings, n_items, replace=False)] = np.arange(n_items)
    scores, times = np.empty(n_ratings, dtype=np.float32), np.empty(n_ratings, dtype=np.int32)
    by_degree = np.argsort(degrees, kind="stable")
    with stage("Generating ratings", n_ratings) as advance:
        for first in range(0, len(degrees), _GROUP_SIZE):
            group = by_degree[first : first + _GROUP_SIZE]
            turns = np.arange(degrees[group].max())
            taken = turns < degrees[group, None]
            rows = (starts[group, None] + turns)[taken]
            reserved = np.full(taken.shape, -1)
            reserved[taken] = items[rows]
            picks, liking = _pick_items(rng, catalogue, reserved)
            days, shifts = _draw_history(rng, degrees[group], catalogue.drifts[picks])
            personal = _normal(rng, _USER_BIAS, len(group), 1) + _normal(rng, _NOISE, *taken.shape)
            items[rows] = picks[taken]
            scores[rows] = (catalogue.biases[picks] + liking + shifts + personal)[taken]
            times[rows] = days[taken] * SECONDS_PER_DAY
            advance(len(rows))
    return items, scores, times


def _pick_items(
    rng: Generator, catalogue: _Catalogue, reserved: Integers
) -> tuple[Integers, Floats]:
    """Users × turns of distinct items, the reserved ones first, and how well each suits."""
    n_users, n_turns = reserved.shape
    owners, owed = np.nonzero(reserved >= 0)[0], reserved[reserved >= 0]
    offers, weights = _offer_items(rng, catalogue, n_turns, owed)
    liking = _draw_liking(rng, catalogue, n_users, offers)
    # The winners of a race of exponential clocks are a weighted sample without replacement.
    waits = rng.standard_exponential(liking.shape, dtype=np.float32)
    waits /= weights * np.exp(_CHOOSINESS * liking)
    waits[owners, np.searchsorted(offers, owed)] = -1
    users = np.arange(n_users)[:, None]
    winners = np.sort(np.argpartition(waits, n_turns - 1)[:, :n_turns])
    winners = winners[users, np.argsort(waits[users, winners], kind="stable")]
    return offers[winners], liking[users, winners]


def _offer_items(
    rng: Generator, catalogue: _Catalogue, n_turns: int, owed: Integers
) -> tuple[Integers, Floats]:
    """At least `n_turns` distinct items with `owed` among them, sorted, and their weights."""
    n_items, n_draws = len(catalogue.series), _OFFERS_PER_PICK * n_turns
    if n_draws >= n_items:
        return np.arange(n_items), catalogue.popularity.astype(np.float32)
    drawn = np.searchsorted(catalogue.cumulative_popularity[:-1], rng.random(n_draws))
    spare = rng.choice(n_items, n_turns, replace=False)
    offers = np.unique(np.concatenate([drawn, spare, owed]))
    counts = np.bincount(np.searchsorted(offers, drawn), minlength=len(offers))
    return offers, counts.astype(np.float32) + 1e-6


def _draw_liking(rng: Generator, catalogue: _Catalogue, n_users: int, offers: Integers) -> Floats:
    # Unlike a matrix product, einsum starts no threads and adds in a fixed order.
    tastes = _normal(rng, 1, n_users, len(_TASTES))
    liking = np.einsum("uf,fi->ui", tastes, np.ascontiguousarray(catalogue.traits[offers].T))
    series = catalogue.series[offers]
    distinct, which = np.unique(series[series >= 0], return_inverse=True)
    liking[:, : len(which)] += _normal(rng, _SERIES, n_users, len(distinct))[:, which]
    return liking


def _draw_history(
    rng: Generator, degrees: Integers, item_drifts: Floats
) -> tuple[Integers, Doubles]:
    """Users × turns of days in order, and of what the day adds to the score."""
    n_users, n_turns = item_drifts.shape
    users, n_visits = np.arange(n_users)[:, None], math.isqrt(n_turns) + 1
    # Each user is active for a stretch of the service's life. Folding it back at the two ends
    # keeps the visits uniform over that life, which is measured in shares of all ratings.
    start, length = rng.random((2, n_users, 1))
    life = np.sort(np.abs((2 * start + length * rng.random((n_users, n_visits))) % 2 - 1))
    n_days = _LAST_DAY - _FIRST_DAY + 1
    days = np.log1p(life * np.expm1(_DAILY_GROWTH * n_days)) / _DAILY_GROWTH
    moods = _normal(rng, _MOOD, n_users, n_visits)
    moods += _normal(rng, _USER_DRIFT, n_users, 1) * np.linspace(-1.7, 1.7, n_visits)
    visits = np.minimum(np.arange(n_turns) * n_visits // degrees[:, None], n_visits - 1)
    shifts = moods[users, visits] + item_drifts * (3.4 * life[users, visits] - 1.7)
    return _FIRST_DAY + days.astype(np.int64)[users, visits], shifts


def _cut_into_stars(rng: Generator, scores: Floats) -> None:
    sample = scores if len(scores) <= _STRETCH else rng.choice(scores, _STRETCH)
    cuts = np.quantile(sample, np.cumsum(STAR_SHARES)[:-1])
    for part in batches("Rounding to stars", len(scores), _STRETCH):
        scores[part] = 1 + np.searchsorted(cuts, scores[part])
