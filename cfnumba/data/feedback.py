"""What a model keeps of its training data: each user's items, once each and in order."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, wraps
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Flags, Floats, Integers, unlocked
from cfnumba.data.coded import SplitKind
from cfnumba.data.events import Events, merge
from cfnumba.data.feature_rows import FeatureRows
from cfnumba.data.features import Features
from cfnumba.data.grouping import count_codes
from cfnumba.data.ids import Vocabulary
from cfnumba.data.ratings import Ratings
from cfnumba.data.times import latest_time, unpack_times
from cfnumba.data.values import Scale
from cfnumba.jit.sorting import gather, group_by, offsets, transposed
from cfnumba.jit.sparse import Indices, Offsets, Rows
from cfnumba.progress import batches

VISITOR_ID = "\0visitor"
"""Stands for someone who has no id, and matches no real one."""

_STRETCH = 1 << 22
_COLUMNS = "item_codes", "values", "seen", "times", "weights"


class Pairs(NamedTuple):
    """Pairs to score, as `_score_pairs` gets them.

    Parameters
    ----------
    users, items
        The codes of each pair: positions in the model's ids, or `UNKNOWN` (−1) for a new id.
    times
        Seconds since 1970, or NaN. None if no pair has a time, or the model uses none.

    Examples
    --------
    >>> cf.Pairs.one(3, cf.UNKNOWN).items
    array([-1], dtype=int32)
    """

    users: Codes
    items: Codes
    times: Doubles | None = None

    @classmethod
    def one(cls, user: int, item: int) -> Pairs:
        """A single pair."""
        return cls(np.array([user], dtype=np.int32), np.array([item], dtype=np.int32))

    def select(self, rows: slice | Flags | Integers) -> Pairs:
        """Some of the pairs."""
        times = None if self.times is None else self.times[rows]
        return Pairs(self.users[rows], self.items[rows], times)


def _of_all_users(compute: Callable[[Feedback], float]) -> cached_property[float]:
    """A statistic that some users' part of the feedback takes from the whole."""

    @wraps(compute)
    def statistic(self: Feedback) -> float:
        whole = vars(self).get("_whole")
        return compute(self) if whole is None else getattr(whole, compute.__name__)

    return cached_property(statistic)


@dataclass(frozen=True, eq=False)
class Feedback:
    """A model's training data, as `_fit` gets it: an entry for each pair of user and item.

    Entries are sorted by user and then by item, and take 9 bytes each. A user's entries are
    Koren's N(u), and those that have a rating are R(u). A user or an item may have none.
    A pair that was disliked or returned has no entry, and shows only in `events()`.

    Parameters
    ----------
    users, items
        The ids, in `.labels`. A code is a position among them.
    starts
        User u's entries are those from `starts[u]` up to `starts[u + 1]`.
    item_codes, values
        Each entry's item, and its rating or NaN.
    seen
        False for a pair that came only through `fit(implicit=...)`, which may be recommended.
    times
        Seconds since 1970, or NaN. None unless the model uses time.
    scale
        The lowest and highest rating, or None for a click log.
    weights
        How much each entry counts, always above 0. None if all count once.
    item_features, user_features
        None, or a sparse `.matrix` with a row for each code, and the `.names` of its columns.
    merged_events
        The rows that the entries don't show as they were, sorted by user. Use `events()`.
    event_weights
        What each kind of event weighed, if that was given. Later rows are weighed alike.
    split
        How one of our splits cut this training data, or None.

    Examples
    --------
    >>> model = cf.Baseline().fit([("ana", "Up", 5), ("bo", "Heat", 2)])
    >>> model.feedback_.to_sparse().toarray().tolist()
    [[0.0, 5.0], [2.0, 0.0]]
    """

    users: Vocabulary
    items: Vocabulary
    starts: Offsets
    item_codes: Indices
    values: Floats
    seen: Flags
    times: Doubles | None
    scale: Scale | None
    weights: Floats | None = None
    item_features: FeatureRows | None = None
    user_features: FeatureRows | None = None
    merged_events: Events | None = None
    event_weights: dict[str, float] | None = None
    split: SplitKind | None = None

    @classmethod
    def from_ratings(
        cls, ratings: Ratings, implicit: Ratings | None = None, *, with_times: bool = False
    ) -> Feedback:
        with_times = with_times and ratings.why_no_time() is None
        users, items, rows = ratings.users, ratings.items, in_seconds(ratings.pairs(), with_times)
        merged = ratings.events and in_seconds(_hidden(ratings.events, ratings), with_times)
        if implicit is not None:
            users, items = users.extended(implicit.users), items.extended(implicit.items)
            unrated = np.full(len(implicit), np.nan, dtype=np.float32)
            codes = users.find(implicit.users), items.find(implicit.items)
            extra = Events(codes[0][implicit.user_codes], codes[1][implicit.item_codes], unrated)
            rows = rows.followed_by(extra._replace(times=implicit.seconds()))
        _, order = group_by(rows.items, len(items))
        starts, order = group_by(rows.users, len(users), order)
        seen = order < len(ratings)
        columns: Any = [None if each is None else gather(each, order) for each in rows[1:5]]
        del order, rows  # The next step is where a fit with implicit pairs takes the most memory.
        item_codes, values, times, weights = columns
        feedback = cls(
            *(users, items, starts, item_codes.view(np.uint32), values, seen, times),
            *(ratings.scale, weights),
            merged_events=in_order(merged),
            event_weights=dict(ratings.event_weights) if ratings.event_weights else None,
            split=ratings.split,
        )
        if (feedback._repeats() & seen).any():
            return cls.from_ratings(ratings.merged(), implicit, with_times=with_times)
        if implicit is None:
            return feedback
        if (events := implicit.events) is not None:
            unliked = in_seconds(events.select(events.entries == UNKNOWN), with_times)
            feedback = feedback._with_unliked(
                unliked._replace(users=codes[0][unliked.users], items=codes[1][unliked.items])
            )
        return feedback._without_needless_implicit()

    def _with_unliked(self, rows: Events) -> Feedback:
        """With dislikes from `implicit=`, but for pairs of which the training rows tell."""
        if self.times is not None and rows.times is None:
            rows = rows._replace(times=np.full(len(rows.users), np.nan))
        rows = rows.select(~self.has_seen(Pairs(rows.users, rows.items)))
        if self.merged_events is not None:
            rows = self.merged_events.followed_by(rows)
        return replace(self, merged_events=in_order(rows))

    def events(self) -> Events:
        """Every row of the log, sorted by user and then by time, with times in seconds.

        It has the arrays `users`, `items`, `values`, `times` and the signed `weights`, of which
        the last two may be None, and `entries`: the position of each row's pair, or `UNKNOWN` if
        that is not liked. A pair that came only through `implicit=` is a row too.
        """
        rows = self.seen_events()
        if not self.seen.all():
            rows = rows.followed_by(self._entries().select(~self.seen))
        by_time = () if rows.times is None else (rows.times,)
        rows = rows.select(np.lexsort((rows.items, *by_time, rows.users)))
        return rows._replace(entries=self.find(Pairs(rows.users, rows.items)))

    def select_events(self, kept: Flags) -> Feedback:
        """What a fit on only some of `events()` would have, under the same codes."""
        events = self.events()
        is_seen = np.append(self.seen, True)[events.entries]
        unseen_kept = np.zeros(len(self), dtype=bool)
        unseen_kept[events.entries[kept & ~is_seen]] = True
        # Through `replace`, which forgets the statistics.
        return replace(self.select(unseen_kept).rebuilt(events.select(kept & is_seen)))

    def with_ids(
        self, users: Vocabulary | None = None, items: Vocabulary | None = None
    ) -> Feedback:
        """With codes at the end for those of these ids that are new. They have no entries."""
        users = self.users if users is None else self.users.extended(users)
        items = self.items if items is None else self.items.extended(items)
        return replace(
            self,
            users=users,
            items=items,
            starts=np.pad(self.starts, (0, len(users) - self.n_users), mode="edge"),
            item_features=self.item_features and self.item_features.grown(len(items)),
            user_features=self.user_features and self.user_features.grown(len(users)),
        )

    def with_features(self, side: str, features: Features) -> Feedback:
        """With features of users or items, coded like any that it has for that side already."""
        grown = self.with_ids(**{f"{side}s": features.ids})
        ids, old = getattr(grown, f"{side}s"), getattr(grown, f"{side}_features")
        rows: Any = old.updated(features, ids) if old else FeatureRows.of(features, ids)
        return replace(grown, **{f"{side}_features": rows})

    def select(self, kept: Flags) -> Feedback:
        """Some of the entries with their events, under the same codes. Dislikes all stay."""
        if (events := self.merged_events) is not None:
            entries = self.find(Pairs(events.users, events.items))
            events = in_order(events.select(np.append(kept, True)[entries]))
        return replace(self, starts=self._starts(kept), **self.columns(kept), merged_events=events)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(unlocked(state))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def n_users(self) -> int:
        return len(self.users)

    @property
    def n_items(self) -> int:
        return len(self.items)

    @cached_property
    def n_ratings(self) -> int:
        return len(self) - int(np.count_nonzero(np.isnan(self.values)))

    @_of_all_users
    def density(self) -> float:
        """Ratings for each user or item, other than those that only features brought in."""
        n_users = np.count_nonzero(np.diff(self.starts)) if self.user_features else self.n_users
        n_items = self.n_items
        if self.item_features:
            n_items = int(np.count_nonzero(count_codes(self.item_codes.view(np.int32), n_items)))
        return self.n_ratings / max(int(n_users) + n_items, 1)

    @_of_all_users
    def mean(self) -> float:
        return self._mean_power(0.0, 1)

    @_of_all_users
    def std(self) -> float:
        return self._mean_power(self.mean, 2) ** 0.5

    def _mean_power(self, center: float, power: int) -> float:
        total = 0.0
        for part in batches("Summarising", len(self), _STRETCH):
            deviations = self.values[part].astype(np.float64) - center
            total += float(np.sum(deviations**power, where=~np.isnan(deviations)))
        return total / max(self.n_ratings, 1)

    @_of_all_users
    def latest_time(self) -> float:
        """When the rows end, but for any that are dated a year ahead. It is 0 with no times."""
        return 0.0 if self.times is None else latest_time(self.times, silent_days=365)

    @cached_property
    def digest(self) -> str:
        hashed = hashlib.sha256(repr((self.n_items, self.scale)).encode())
        for array in self.starts, *self.columns(slice(None)).values(), *(self.merged_events or ()):
            if array is not None:
                hashed.update(array.data)
        for rows in self.item_features, self.user_features:
            hashed.update(repr(rows and rows.matrix.shape).encode())
            for part in (rows.matrix.indptr, rows.matrix.indices, rows.matrix.data) if rows else ():
                hashed.update(part.data)
        return hashed.hexdigest()

    def to_sparse(self, values: ArrayLike | None = None) -> scipy.sparse.csr_array:
        """A new users × items matrix of `values`, one for each entry. A NaN is left out.

        By default it holds the ratings or, for a click log, each row's weight.
        """
        if values is None and self.n_ratings:
            values = self.values
        elif values is None:
            weights = np.float32(1) if self.weights is None else self.weights
            values = np.where(self.seen, weights, np.float32(np.nan))
        values = np.asarray(values)
        kept = ~np.isnan(values)
        index = np.int32 if len(self) < 2**31 else np.int64
        rows = values[kept], self.item_codes[kept].astype(index), self._starts(kept).astype(index)
        return scipy.sparse.csr_array(rows, shape=(self.n_users, self.n_items))

    def _starts(self, kept: Flags) -> Offsets:
        return self.starts - np.searchsorted(np.flatnonzero(~kept), self.starts)

    def by_user(self, values: Floats | None = None) -> Rows:
        """Users as rows, holding the ratings or any other `values` with one for each entry."""
        return Rows(self.starts, self.item_codes, self.values if values is None else values)

    def by_item(self, values: Floats | None = None) -> Rows:
        """Items as rows. This is a new copy, so keep it no longer than you must."""
        return transposed(self.by_user(values), self.n_items)

    def user_codes(self) -> Codes:
        """The user of each entry."""
        return np.repeat(np.arange(self.n_users, dtype=np.int32), np.diff(self.starts))

    def pairs(self) -> Pairs:
        return Pairs(self.user_codes(), self.item_codes.view(np.int32), self.times)

    def span(self, user: int) -> slice:
        """Where one user's entries are: nowhere, for an unknown user."""
        return slice(self.starts[user], self.starts[user + 1]) if user >= 0 else slice(0, 0)

    def entries_of(self, users: Codes) -> tuple[Integers, Integers]:
        """The entries of some known users: each one's place in `users`, and its position here."""
        return spans(self.starts, users)

    def find(self, pairs: Pairs) -> Integers:
        """The position of each pair's entry, or `UNKNOWN`: all the binary searches in step."""
        ends = self.starts[pairs.users + 1]
        low, high = np.where(pairs.users == UNKNOWN, 0, self.starts[pairs.users]), ends.copy()
        while len(searching := np.flatnonzero(low < high)):
            middle = (low[searching] + high[searching]) // 2
            before = self.item_codes[middle] < pairs.items[searching]
            low[searching[before]] = middle[before] + 1
            high[searching[~before]] = middle[~before]
        found = low < ends
        found[found] = self.item_codes[low[found]] == pairs.items[found]
        return np.where(found, low, UNKNOWN)

    def has_seen(self, pairs: Pairs) -> Flags:
        """Which pairs were trained on, be it as a dislike or a return. Lists leave them out."""
        entries = self.find(pairs)
        seen = np.append(self.seen, False)[entries]
        if (events := self.merged_events) is not None:
            keys = pairs.users.astype(np.int64) * self.n_items + pairs.items
            merged = np.isin(keys, events.users.astype(np.int64) * self.n_items + events.items)
            seen |= merged & (pairs.items != UNKNOWN)
        return seen

    def seen_items(self, user: int) -> Codes:
        """The items that lists leave out for a user. Some may come twice."""
        own = self.span(user)
        seen = self.item_codes[own][self.seen[own]].view(np.int32)
        if self.merged_events is None or user == UNKNOWN:
            return seen
        starts, items, _ = self.merged_items
        return np.append(seen, items[starts[user] : starts[user + 1]].view(np.int32))

    @cached_property
    def merged_items(self) -> tuple[Offsets, Indices, Flags]:
        """`merged_events` in the form of `starts`, `item_codes` and `seen`."""
        assert self.merged_events is not None
        users, items = self.merged_events[:2]
        starts = users.searchsorted(np.arange(self.n_users + 1))
        return starts, items.view(np.uint32), np.ones(len(items), dtype=bool)

    def item_counts(self) -> Offsets:
        """Each item's ratings or, in data with no rating values, its training rows."""
        counted = ~np.isnan(self.values) if self.n_ratings else self.seen
        codes = self.item_codes if counted.all() else self.item_codes[counted]
        return np.diff(offsets(codes.view(np.int32), self.n_items))

    def locate(self, rows: Ratings, *, with_times: bool) -> Pairs:
        users, items = self.users.find(rows.users), self.items.find(rows.items)
        times = rows.seconds() if with_times and rows.times is not None else None
        return Pairs(users[rows.user_codes], items[rows.item_codes], times)

    def columns(self, entries: slice | Flags | Integers) -> dict[str, Any]:
        """The arrays that have a place for each entry, by name, at some of those places."""
        columns = {name: getattr(self, name) for name in _COLUMNS}
        return {name: None if each is None else each[entries] for name, each in columns.items()}

    def _entries(self) -> Events:
        return Events(*self.pairs()[:2], self.values, self.times, self.weights)

    def seen_events(self) -> Events:
        """The rows that were trained on, in no order."""
        if (merged := self.merged_events) is None:
            return self._entries().select(self.seen)
        is_single = np.append(self.seen, False)
        is_single[self.find(Pairs(merged.users, merged.items))] = False
        return self._entries().select(is_single[:-1]).followed_by(merged)

    def rebuilt(self, events: Events) -> Feedback:
        """With these in place of the rows that were trained on. It sorts them all."""
        rows, hidden, is_log = events, None, self.scale is None
        is_one_user = len(self.starts) == 2  # As in a request, where each microsecond counts.
        is_plain = is_one_user and rows.weights is None
        if not (is_plain and len(set(rows.items.tolist())) == len(rows.items)) and (
            merged := merge(events, is_log=is_log, policy="last" if is_log else "replace")
        ):
            rows = merged.pairs
            hidden = merged.events.select(merged.hidden if is_log else merged.unliked)
        n_seen = len(rows.users)
        if has_implicit := len(self.seen) and not self.seen.all():
            rows = rows.followed_by(self._entries().select(~self.seen))
        if is_one_user:
            order, starts = rows.items.argsort(kind="stable"), np.array([0, len(rows.items)])
        else:
            order = np.lexsort((rows.items, rows.users))
            starts = rows.users[order].searchsorted(np.arange(len(self.starts)))
        rebuilt = self.like(
            starts=starts,
            item_codes=rows.items[order].view(np.uint32),
            values=rows.values[order],
            seen=order < n_seen,
            times=None if rows.times is None else rows.times[order],
            weights=None if rows.weights is None else rows.weights[order],
            merged_events=hidden and in_order(hidden),
        )
        return rebuilt._without_needless_implicit() if has_implicit else rebuilt

    def like(self, **changes: Any) -> Feedback:
        """A quick `replace` for some users' rows, which keeps the statistics of all users."""
        part = object.__new__(Feedback)
        part.__dict__.update(given := self._fields | changes, _fields=given)
        return part

    @cached_property
    def _fields(self) -> dict[str, Any]:
        # A copy, so that this one is freed as soon as it is dropped.
        return self.__getstate__() | {"_whole": replace(self)}

    @cached_property
    def blank(self) -> Feedback:
        """With one user, who is a visitor with no rows."""
        nobody = np.array([UNKNOWN], np.int32)
        return self.like(
            **self.columns(slice(0)),
            users=Vocabulary(np.array([VISITOR_ID], dtype=object)),
            starts=np.zeros(2, np.int64),
            merged_events=None,
            user_features=self.user_features and rows_of(self.user_features, nobody),
        )

    def _repeats(self) -> Flags:
        """The entries that have the user and item of the one before."""
        repeats = np.zeros(len(self) + 1, dtype=bool)
        repeats[1:-1] = self.item_codes[1:] == self.item_codes[:-1]
        repeats[self.starts] = False
        return repeats[:-1]

    def _without_needless_implicit(self) -> Feedback:
        """Less the pairs from `implicit=` that repeat an entry, or that were disliked."""
        repeats = self._repeats()
        single = self.select(~repeats) if repeats.any() else self
        if (events := self.merged_events) is None:
            return single
        kept = np.ones(len(single) + 1, dtype=bool)
        kept[single.find(Pairs(events.users, events.items))] = False
        return replace(single.select(kept[:-1] | single.seen), merged_events=events)


def spans(starts: Offsets, users: Codes) -> tuple[Integers, Integers]:
    """The rows from each user's start to the next: their place in `users`, and their position."""
    if len(users) == 1:
        rows = np.arange(starts[users[0]], starts[users[0] + 1])
        return np.zeros(len(rows), np.intp), rows
    sizes = starts[users + 1] - starts[users]
    owners = np.repeat(np.arange(len(users)), sizes)
    shifts = starts[users] - (np.cumsum(sizes) - sizes)
    return owners, np.arange(len(owners)) + shifts[owners]


def in_seconds(rows: Events, with_times: bool) -> Events:
    times = unpack_times(rows.times) if with_times and rows.times is not None else None
    return Events(rows.users, rows.items, rows.values, times, rows.weights)


def _hidden(events: Events, ratings: Ratings) -> Events:
    """The events that are more than their pair shows. Replaced ratings are of no further use."""
    is_hidden = events.entries == UNKNOWN
    if ratings.scale is None:
        is_hidden |= (np.bincount(events.entries + 1) > 1)[events.entries + 1]
    return events.select(is_hidden)


def in_order(events: Events | None) -> Events | None:
    """In the one order and form in which they are kept."""
    if events is None or len(events.users) == 0:
        return None
    rows = Events(*events[:4], events.amounts())
    return rows.select(np.lexsort((events.items, events.users)))


def rows_of(features: FeatureRows, users: Codes) -> FeatureRows:
    """The features of some users. An unknown one has none."""
    matrix = features.matrix[np.maximum(users, 0)]
    matrix.data[np.repeat(users == UNKNOWN, np.diff(matrix.indptr))] = 0
    matrix.eliminate_zeros()
    return replace(features, matrix=matrix)
