"""Splitting ratings into a training set and a test set, each in the original row order.

Rated data holds out rated rows only. In click data, which has no ratings, any row may be held out.
A random split keeps a pair's events together, and a split by time cuts between them.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from cfnumba.arrays import UNKNOWN, Codes, Flags, Integers
from cfnumba.checks import Count, Seed, check_value
from cfnumba.data.coded import SplitKind
from cfnumba.data.columns.dates import read_times
from cfnumba.data.events import Events
from cfnumba.data.grouping import count_codes, places_from_last
from cfnumba.data.ratings import Ratings, as_ratings
from cfnumba.data.times import PackedTimes, lacks_time
from cfnumba.errors import DataError, ParameterError, notify

Split = tuple[Ratings, Ratings]
Share = Annotated[float, Field(gt=0, lt=1)]
FoldCount = Annotated[int, Field(ge=2)]

_ALLOWED = {"test_size": Share, "random_state": Seed, "n_folds": FoldCount, "n": Count}
_NEWCOMERS_TESTED = 0.2
_HELD_OUT_BY_NETFLIX = 9


def random_split(ratings: Any, test_size: float = 0.1, random_state: int | None = 0) -> Split:
    """Training and test sets, with a random share `test_size` of the ratings held out.

    Parameters
    ----------
    ratings : Ratings, frame or rows
        The data to split.
    test_size : float
        The share of the ratings to hold out, between 0 and 1.
    random_state : int or None
        The seed. None draws a new split each time.

    Examples
    --------
    >>> ratings = cf.Ratings.from_arrays([1] * 5 + [2] * 5, range(10), times=range(10))
    >>> train, test = cf.random_split(ratings, test_size=0.3)
    >>> len(train), len(test)
    (7, 3)
    """
    ratings, rows = _check("random_split", ratings, test_size=test_size, random_state=random_state)
    np.random.default_rng(random_state).shuffle(rows)
    return _hold_out(ratings, rows[: _test_count(len(rows), test_size)])


def user_split(ratings: Any, test_size: float = 0.2, random_state: int | None = 0) -> Split:
    """Training and test sets, with a random share of each user's ratings held out.

    The share is rounded to whole rows, leaving one on each side. A user with a single rating
    stays in training. No times are needed.

    Parameters
    ----------
    ratings : Ratings, frame or rows
        The data to split.
    test_size : float
        The share of each user's ratings to hold out, between 0 and 1.
    random_state : int or None
        The seed. None draws a new split each time.

    Examples
    --------
    >>> ratings = cf.Ratings.from_arrays([1] * 5 + [2] * 5, range(10), times=range(10))
    >>> train, test = cf.user_split(ratings, test_size=0.2)
    >>> test.to_frame()["user"].tolist()
    [1, 2]
    """
    ratings, rows = _check("user_split", ratings, test_size=test_size, random_state=random_state)
    counts = count_codes(ratings.user_codes[rows], ratings.n_users)
    if counts.max() < 2:
        raise DataError("No user has two ratings, so none has one to spare. Use random_split.")
    rng = np.random.default_rng(random_state)
    return _hold_out(ratings, _draw(ratings, rows, _shares(counts, test_size), rng))


def new_user_split(
    ratings: Any, test_size: float = 0.1, random_state: int | None = 0, n_known: int | None = None
) -> tuple[Ratings, Ratings, Ratings]:
    """Hold out whole users, to test how a model serves newcomers.

    Gives three sets: the other users' rows to train on, the newcomers' known rows to pass to
    `fold_in`, and the rest of their ratings to test on.

    Parameters
    ----------
    ratings : Ratings, frame or rows
        The data to split.
    test_size : float
        The share of users to hold out, of those with enough ratings to leave one for testing.
    random_state : int or None
        The seed. None draws a new split each time.
    n_known : int or None
        How many of each newcomer's ratings are known. None means four fifths of them.

    Examples
    --------
    >>> ratings = cf.Ratings.from_arrays([1] * 5 + [2] * 5, range(10), times=range(10))
    >>> train, known, test = cf.new_user_split(ratings, test_size=0.5, n_known=3)
    >>> len(train), len(known), len(test)
    (5, 3, 2)
    """
    check_value("new_user_split", "n_known", n_known, Count | None)
    ratings, rows = _check(
        "new_user_split", ratings, test_size=test_size, random_state=random_state
    )
    counts = count_codes(ratings.user_codes[rows], ratings.n_users)
    n_tested = _shares(counts, _NEWCOMERS_TESTED) if n_known is None else counts - n_known
    candidates = np.flatnonzero(n_tested > 0)
    if len(candidates) < 2:
        raise DataError(
            f"Fewer than two users have more ratings than the {n_known or 1} that must be known. "
            "Lower n_known, or use more data."
        )
    rng = np.random.default_rng(random_state)
    newcomers = rng.permutation(candidates)[: _test_count(len(candidates), test_size)]
    is_new = np.isin(ratings.user_codes, newcomers)
    tested = np.zeros(len(ratings), dtype=bool)
    tested[_draw(ratings, rows[is_new[rows]], n_tested, rng)] = True
    train = _training(ratings, ~is_new, lambda events: ~np.isin(events.users, newcomers))
    known = _training(ratings, is_new & ~tested, lambda events: np.isin(events.users, newcomers))
    return train, known, _testing(ratings, tested)


def item_split(ratings: Any, test_size: float = 0.1, random_state: int | None = 0) -> Split:
    """Hold out whole items, to test how a model serves new ones from their features.

    The implicit rows of those items are in neither set.

    Parameters
    ----------
    ratings : Ratings, frame or rows
        The data to split.
    test_size : float
        The share of the rated items to hold out, between 0 and 1.
    random_state : int or None
        The seed. None draws a new split each time.

    Examples
    --------
    >>> ratings = cf.Ratings.from_arrays([1] * 5 + [2] * 5, [*range(5)] * 2)
    >>> train, test = cf.item_split(ratings, test_size=0.2)
    >>> train.n_items, test.n_items
    (4, 1)
    """
    ratings, rows = _check("item_split", ratings, test_size=test_size, random_state=random_state)
    items = np.flatnonzero(count_codes(ratings.item_codes[rows], ratings.n_items))
    if len(items) < 2:
        raise DataError("Only one item has ratings, so there is none to spare. Use more data.")
    rng = np.random.default_rng(random_state)
    held = rng.choice(items, _test_count(len(items), test_size), replace=False)
    is_new = np.isin(ratings.item_codes, held)
    train = _training(ratings, ~is_new, lambda events: ~np.isin(events.items, held))
    return train, _testing(ratings, rows[is_new[rows]])


def k_fold_split(ratings: Any, n_folds: int = 5, random_state: int | None = 0) -> Iterator[Split]:
    """Training and test sets that test every rating once. Each pair is made when it is reached.

    Parameters
    ----------
    ratings : Ratings, frame or rows
        The data to split.
    n_folds : int
        The number of pairs of sets.
    random_state : int or None
        The seed. None draws a new split each time.

    Examples
    --------
    >>> ratings = cf.Ratings.from_arrays([1] * 5 + [2] * 5, range(10), times=range(10))
    >>> [len(test) for train, test in cf.k_fold_split(ratings, n_folds=3)]
    [4, 3, 3]
    """
    ratings, rows = _check("k_fold_split", ratings, n_folds=n_folds, random_state=random_state)
    np.random.default_rng(random_state).shuffle(rows)
    return (_hold_out(ratings, fold) for fold in np.array_split(rows, n_folds))


def time_split(ratings: Any, test_size: float = 0.1, at: Any = None) -> Split:
    """Cut at one moment, so that about `test_size` of the ratings come after all of training.

    Training holds just what was known then, so a log's events are counted and cut one by one.
    Implicit rows from that moment on are in neither set: training on them would see the future.

    Parameters
    ----------
    ratings : Ratings, frame or rows
        The data to split.
    test_size : float
        The share of the ratings to hold out, between 0 and 1.
    at : str, date, datetime or number, optional
        The first moment of the test set, in place of `test_size`. It is UTC unless it has a zone,
        and a number is seconds since 1970.

    Examples
    --------
    >>> ratings = cf.Ratings.from_arrays([1] * 5 + [2] * 5, range(10), times=range(10))
    >>> train, test = cf.time_split(ratings, test_size=0.2)
    >>> test.seconds().tolist()
    [8.0, 9.0]
    """
    ratings, events, is_rated = _check_times("time_split", ratings, test_size=test_size)
    times = events.times[is_rated]
    cut = _cut(times, _test_count(len(times), test_size)) if at is None else _moment(at, times)
    return _cut_events(ratings, events, events.times >= cut, is_rated, "time")


def last_n_split(ratings: Any, n: int = 1) -> Split:
    """Hold out each user's last `n` ratings. A user with no more than `n` stays in training.

    In a log these are the last `n` events. Rows with one time go by their order in the data.

    Parameters
    ----------
    ratings : Ratings, frame or rows
        The data to split.
    n : int
        How many of each user's ratings to hold out.

    Examples
    --------
    >>> ratings = cf.Ratings.from_arrays([1] * 5 + [2] * 5, range(10), times=range(10))
    >>> train, test = cf.last_n_split(ratings[:5], n=2)
    >>> test.seconds().tolist()
    [3.0, 4.0]
    """
    ratings, events, is_rated = _check_times("last_n_split", ratings, n=n)
    times, users = events.times[is_rated], events.users[is_rated]
    held = places_from_last(users, times, n) < n
    held &= (count_codes(users, ratings.n_users) > n)[users]
    if not held.any():
        raise DataError(f"No user has more than n={n} ratings. Lower n, or use time_split.")
    if n_early := np.count_nonzero(times[held] < times[~held].max()):
        notify(
            f"{n_early:,} of the {np.count_nonzero(held):,} test ratings come before a training "
            "rating by another user. Use time_split to keep the future out of training."
        )
    return _cut_events(ratings, events, _with_later(events, is_rated, held), is_rated, "last-n")


def probe_split(ratings: Any) -> Split:
    """Training and Probe sets, as the Netflix Prize made them.

    Each user's last 9 ratings, but never the first, are held out. Every third of those is Probe.
    The others were Netflix's qualifying set, and are in neither set.

    Parameters
    ----------
    ratings : Ratings, frame or rows
        The data to split. It needs times.

    Examples
    --------
    >>> ratings = cf.Ratings.from_arrays([1] * 12, range(12), times=range(12))
    >>> train, probe = cf.probe_split(ratings)
    >>> len(train), probe.seconds().tolist()
    (3, [4.0, 7.0, 10.0])
    """
    ratings, events, is_rated = _check_times("probe_split", ratings)
    probe, qualifying = probe_masks(events.users[is_rated], events.times[is_rated])
    if not probe.any():
        raise DataError("No user has the three ratings that Probe needs. Use time_split.")
    future, tested = _with_later(events, is_rated, probe | qualifying), np.zeros_like(is_rated)
    tested[is_rated] = probe
    train = ratings.with_events(events.select(~future))
    return replace(train, split="last-n"), ratings.with_events(events.select(tested))


def probe_masks(users: Codes, times: PackedTimes) -> tuple[Flags, Flags]:
    """The rows of Probe and of the qualifying set."""
    places = places_from_last(users, times, _HELD_OUT_BY_NETFLIX)
    earliest = np.zeros(users.max() + 1, dtype=places.dtype)
    np.maximum.at(earliest, users, places)
    held = places < earliest[users]
    probe = held & (places % 3 == 1)
    return probe, held & ~probe


def _check(split: str, data: Any, **settings: Any) -> tuple[Ratings, Integers]:
    """The ratings and the rows that may be held out, once a split's settings are checked."""
    ratings = _checked(split, data, settings)
    ratings = ratings.merged() if ratings.duplicates == "keep" else ratings
    rows = np.arange(len(ratings), dtype=np.min_scalar_type(len(ratings)))
    if ratings.n_ratings and ratings.n_implicit:
        rows = rows[~np.isnan(ratings.values)]
    _require_rows(len(rows), settings.get("n_folds", 2))
    return ratings, rows


def _check_times(split: str, data: Any, **settings: Any) -> tuple[Ratings, Events, Flags]:
    """The ratings, the events and which can be tested, once their times are seen to order them."""
    ratings = _checked(split, data, settings)
    events = ratings.all_events()
    is_rated = ~np.isnan(events.values) if ratings.n_ratings else np.ones(len(events.users), bool)
    _require_rows(int(is_rated.sum()), 2)
    if problem := ratings.why_no_time():
        raise DataError(f"Can't split by time. {problem}")
    if (untimed := is_rated & lacks_time(events.times)).any():
        raise DataError(
            f"Can't split by time. Row {untimed.argmax()} (counting from 0) has no time. "
            "Fill it in or drop the row."
        )
    if (times := events.times[is_rated]).min() == times.max():
        raise DataError("Can't split by time. Every rating has the same time. Use random_split.")
    return ratings, events, is_rated


def _checked(split: str, data: Any, settings: dict[str, Any]) -> Ratings:
    for name, value in settings.items():
        check_value(split, name, value, _ALLOWED[name])
    return as_ratings(data)


def _require_rows(n_rows: int, n_parts: int) -> None:
    if n_rows < n_parts:
        raise DataError(
            f"A split in {n_parts:,} needs at least {n_parts:,} ratings, and the data has "
            f"{n_rows:,}. Use more data."
        )


def _test_count(n_rows: int, share: float) -> int:
    """The share rounded down, but leaving a row on each side."""
    # In floating point 0.29 × 100 falls just short of 29.
    return min(max(math.floor(round(n_rows * float(share), 6)), 1), n_rows - 1)


def _shares(counts: Integers, share: float) -> Integers:
    """The share of each count to the nearest row, but leaving a row on each side."""
    return np.minimum(np.maximum(np.floor(counts * share + 0.5), 1), counts - 1).astype(np.int64)


def _draw(ratings: Ratings, rows: Integers, quotas: Integers, rng: np.random.Generator) -> Integers:
    """As many of each user's `rows` as their quota, at random."""
    users, lots = ratings.user_codes[rows], rng.integers(2**32, size=len(rows), dtype=np.uint32)
    return rows[places_from_last(users, lots, int(quotas.max())) < quotas[users]]


def _hold_out(ratings: Ratings, rows: Integers) -> Split:
    held = np.zeros(len(ratings), dtype=bool)
    held[rows] = True
    return _training(ratings, ~held, lambda events: True), _testing(ratings, held)


def _training(
    ratings: Ratings, rows: Flags | Integers, unliked: Callable[[Events], Any]
) -> Ratings:
    """Some pairs, and those of the disliked or returned ones that `unliked` picks by event."""
    if (events := ratings.events) is not None:
        events = events.select((events.entries != UNKNOWN) | unliked(events))
        ratings = replace(ratings, events=events)
    return replace(ratings.taken(rows, keep_unliked=True), split="random")


def _testing(ratings: Ratings, rows: Flags | Integers) -> Ratings:
    return replace(_training(ratings, rows, lambda events: False), split=None)


def _cut_events(
    ratings: Ratings, events: Events, future: Flags, is_rated: Flags, kind: SplitKind
) -> Split:
    if n_left_out := np.count_nonzero(future & ~is_rated):
        notify(f"Left {n_left_out:,} implicit rows out of training: they are from the test period.")
    train = replace(ratings.with_events(events.select(~future)), split=kind)
    return train, replace(ratings.with_events(events.select(future & is_rated)), split=None)


def _with_later(events: Events, is_rated: Flags, held: Flags) -> Flags:
    """Those of the rated events that are `held`, and their users' implicit rows from then on."""
    if is_rated.all():
        return held
    cuts = np.full(events.users.max() + 1, np.inf)
    np.minimum.at(cuts, events.users[is_rated][held], events.times[is_rated][held])
    future = events.times >= cuts[events.users]
    future[is_rated] = held
    return future


def _cut(times: PackedTimes, n_test: int) -> float:
    """The first time of the test set. Rows that share a time go together, to the nearer side."""
    boundary = np.partition(times, -n_test)[-n_test]
    later = times[times > boundary]
    n_with_ties = np.count_nonzero(times >= boundary)
    nearer_without = len(later) > 0 and n_test - len(later) < n_with_ties - n_test
    return float(later.min() if nearer_without or n_with_ties == len(times) else boundary)


def _moment(at: Any, times: PackedTimes) -> float:
    """`at` in seconds, once it is seen to have ratings on both sides."""
    try:
        is_number = isinstance(at, int | float | np.number)
        (cut,) = read_times([at], "epoch" if is_number else None, lambda _: "at=")
    except DataError:
        cut = np.nan
    if np.isnan(cut):
        raise ParameterError(f"time_split: at={at!r} is no clear date. Write it as '2024-06-01'.")
    if not times.min() < cut <= times.max():
        first, last = np.array([times.min(), times.max()]).astype("datetime64[s]")
        raise DataError(
            f"Can't split at {at}, as the data runs from {first} to {last}. Choose a time between."
        )
    return float(cut)
