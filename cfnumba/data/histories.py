"""Adding later rows to a model's feedback: some users' histories are taken out, grown and put back.

A request stops after the second step, so its cost doesn't follow the other users' rows.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes
from cfnumba.data.events import Events
from cfnumba.data.feedback import Feedback, in_order, in_seconds, rows_of, spans
from cfnumba.data.ids import Vocabulary
from cfnumba.data.ratings import Ratings

_INSTANT = 1e-3
"""The seconds between later rows that came with an order and no times."""


def updated(feedback: Feedback, ratings: Ratings) -> Feedback:
    """With more rows, as if they had come last. A new rating replaces an old one."""
    grown = feedback.with_ids(ratings.users, ratings.items)
    return with_events(grown, in_codes(grown, ratings))


def in_codes(feedback: Feedback, ratings: Ratings) -> Events:
    """`later_events` in the codes of `feedback`, with `UNKNOWN` for other ids."""
    rows = later_events(feedback, ratings)
    users, items = feedback.users.find(ratings.users), feedback.items.find(ratings.items)
    return rows._replace(users=users[rows.users], items=items[rows.items])


def later_events(feedback: Feedback, ratings: Ratings) -> Events:
    """The rows to add, still in their own codes, with times if `feedback` has them."""
    rows = ratings.all_events()
    if feedback.scale is not None:  # A pair's ratings are merged by the options that read them.
        unliked = ratings.events and ratings.events.select(ratings.events.entries == UNKNOWN)
        rows = ratings.pairs().followed_by(unliked) if unliked else ratings.pairs()
    return in_seconds(rows, feedback.times is not None)


def with_events(feedback: Feedback, later: Events) -> Feedback:
    """With more rows, which are in its codes."""
    users, places = np.unique(later.users, return_inverse=True)
    theirs = of_users(feedback, users, Vocabulary(feedback.users.labels[users]))
    theirs = with_later(theirs, later._replace(users=places.astype(np.int32)))
    return _put_back(feedback, users, theirs)


def of_users(feedback: Feedback, users: Codes, ids: Vocabulary) -> Feedback:
    """Only some users, now with the codes 0, 1 and so on. An unknown one has no entries."""
    known = np.flatnonzero(users != UNKNOWN).astype(np.int32)
    owners, entries = feedback.entries_of(users[known])
    if (events := feedback.merged_events) is not None:
        whose, rows = spans(feedback.merged_items[0], users[known])
        events = events.select(rows)._replace(users=known[whose]) if len(rows) else None
    return feedback.like(
        **feedback.columns(entries),
        users=ids,
        starts=known[owners].searchsorted(np.arange(len(users) + 1)),
        merged_events=events,
        user_features=feedback.user_features and rows_of(feedback.user_features, users),
    )


def with_later(theirs: Feedback, later: Events) -> Feedback:
    """A few users' feedback, with more rows. Those with no time come last, in the order given."""
    if theirs.times is not None:
        steps = _INSTANT * np.arange(1, len(later.users) + 1)
        if later.times is None:
            later = later._replace(times=theirs.latest_time + steps)
        elif (untimed := np.isnan(later.times)).any():
            now = np.fmax.reduce(later.times, initial=theirs.latest_time)
            later = later._replace(times=np.where(untimed, now + steps, later.times))
    if len(theirs.values) or theirs.merged_events is not None:
        later = theirs.seen_events().followed_by(later)
    return theirs.rebuilt(later)


def _put_back(feedback: Feedback, users: Codes, theirs: Feedback) -> Feedback:
    """With the rows of `theirs` in place of those of `users`, which are in rising order."""
    sizes, is_other = np.diff(feedback.starts), np.ones(feedback.n_users, dtype=bool)
    is_other[users] = False
    others = feedback.columns(np.repeat(is_other, sizes))
    sizes[users] = np.diff(theirs.starts)
    is_old = np.repeat(is_other, sizes)
    columns: dict[str, Any] = {}
    for name, new in theirs.columns(slice(None)).items():
        if (old := others.pop(name)) is not None or new is not None:
            columns[name] = np.empty(len(is_old), (new if old is None else old).dtype)
            columns[name][is_old] = 1 if old is None else old  # Only weights can be on one side.
            columns[name][~is_old] = 1 if new is None else new
    if "weights" in columns and (columns["weights"] == 1).all():
        columns["weights"] = None
    if (events := feedback.merged_events) is not None:
        events = events.select(is_other[events.users])
    if (added := theirs.merged_events) is not None:
        added = added._replace(users=users[added.users])
        events = added if events is None else events.followed_by(added)
    starts = np.append(0, np.cumsum(sizes))
    return replace(feedback, starts=starts, **columns, merged_events=in_order(events))
