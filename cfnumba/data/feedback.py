"""What a model keeps of its training data: each user's items, once each and in order."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Flags, Floats, Integers, unlocked
from cfnumba.data.feature_rows import FeatureRows
from cfnumba.data.features import Features
from cfnumba.data.grouping import count_codes
from cfnumba.data.ids import Vocabulary
from cfnumba.data.ratings import Ratings
from cfnumba.data.values import Scale
from cfnumba.jit.sorting import gather, group_by, offsets, transposed
from cfnumba.jit.sparse import Indices, Offsets, Rows
from cfnumba.progress import batches

_STRETCH = 1 << 22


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


class _Entries(NamedTuple):
    """Feedback in any order, in which a pair may repeat."""

    users: Codes
    items: Codes
    values: Floats
    seen: Flags
    times: Doubles | None
    weights: Floats | None


@dataclass(frozen=True, eq=False)
class Feedback:
    """A model's training data, as `_fit` gets it: an entry for each user and item that met.

    Entries are sorted by user and then by item, and take 9 bytes each. A user's entries are
    Koren's N(u), and those that have a rating are R(u). A user or an item may have none.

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

    @classmethod
    def from_ratings(
        cls, ratings: Ratings, implicit: Ratings | None = None, *, with_times: bool = False
    ) -> Feedback:
        times = ratings.seconds() if with_times and ratings.why_no_time() is None else None
        users, items = ratings.users, ratings.items
        seen = np.ones(len(ratings), dtype=bool)
        codes = ratings.user_codes, ratings.item_codes
        entries = _Entries(*codes, ratings.values, seen, times, ratings.weights)
        if implicit is not None:
            users, items = users.extended(implicit.users), items.extended(implicit.items)
            unrated = np.full(len(implicit), np.nan, dtype=np.float32)
            extra = _recode(implicit, users, items)._replace(
                values=unrated, seen=np.zeros(len(implicit), dtype=bool), weights=None
            )
            entries = _join(entries, extra)
        return _collect(users, items, entries, ratings.scale)

    def updated(self, ratings: Ratings) -> Feedback:
        """With more rows. A new rating replaces an old one, and clicks add up."""
        grown = self.with_ids(ratings.users, ratings.items)
        old = _Entries(*self.pairs()[:2], self.values, self.seen, self.times, self.weights)
        new = _recode(ratings, grown.users, grown.items)
        merged = _collect(grown.users, grown.items, _join(old, new), self.scale)
        return replace(merged, item_features=grown.item_features, user_features=grown.user_features)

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
        """Some of the entries, under the same codes."""
        return replace(
            self,
            starts=self._starts(kept),
            item_codes=self.item_codes[kept],
            values=self.values[kept],
            seen=self.seen[kept],
            times=None if self.times is None else self.times[kept],
            weights=None if self.weights is None else self.weights[kept],
        )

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

    @cached_property
    def density(self) -> float:
        """Ratings for each user or item, other than those that only features brought in."""
        n_users = np.count_nonzero(np.diff(self.starts)) if self.user_features else self.n_users
        n_items = self.n_items
        if self.item_features:
            n_items = int(np.count_nonzero(count_codes(self.item_codes.view(np.int32), n_items)))
        return self.n_ratings / max(int(n_users) + n_items, 1)

    @cached_property
    def mean(self) -> float:
        return self._mean_power(0.0, 1)

    @cached_property
    def std(self) -> float:
        return self._mean_power(self.mean, 2) ** 0.5

    def _mean_power(self, center: float, power: int) -> float:
        total = 0.0
        for part in batches("Summarising", len(self), _STRETCH):
            deviations = self.values[part].astype(np.float64) - center
            total += float(np.sum(deviations**power, where=~np.isnan(deviations)))
        return total / max(self.n_ratings, 1)

    @cached_property
    def digest(self) -> str:
        hashed = hashlib.sha256(repr((self.n_items, self.scale)).encode())
        for array in self.starts, self.item_codes, self.values, self.seen, self.weights:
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
        sizes = self.starts[users + 1] - self.starts[users]
        owners = np.repeat(np.arange(len(users)), sizes)
        shifts = self.starts[users] - (np.cumsum(sizes) - sizes)
        return owners, np.arange(len(owners)) + shifts[owners]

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

    def item_counts(self) -> Offsets:
        """Each item's ratings or, in data with no rating values, its training rows."""
        counted = ~np.isnan(self.values) if self.n_ratings else self.seen
        codes = self.item_codes if counted.all() else self.item_codes[counted]
        return np.diff(offsets(codes.view(np.int32), self.n_items))

    def locate(self, rows: Ratings, *, with_times: bool) -> Pairs:
        users, items = self.users.find(rows.users), self.items.find(rows.items)
        times = rows.seconds() if with_times and rows.times is not None else None
        return Pairs(users[rows.user_codes], items[rows.item_codes], times)


def _recode(rows: Ratings, users: Vocabulary, items: Vocabulary) -> _Entries:
    return _Entries(
        users.find(rows.users)[rows.user_codes],
        items.find(rows.items)[rows.item_codes],
        rows.values,
        np.ones(len(rows), dtype=bool),
        rows.seconds(),
        rows.weights,
    )


def _join(first: _Entries, second: _Entries) -> _Entries:
    if first.weights is None and second.weights is not None:
        first = first._replace(weights=np.ones_like(first.values))
    if second.weights is None:
        second = second._replace(weights=np.ones_like(second.values))
    columns: list[Any] = [
        None if own is None else np.concatenate([own, other])
        for own, other in zip(first, second, strict=True)
    ]
    return _Entries(*columns)


def _collect(
    users: Vocabulary, items: Vocabulary, entries: _Entries, scale: Scale | None
) -> Feedback:
    _, order = group_by(entries.items, len(items))
    starts, order = group_by(entries.users, len(users), order)
    in_order: list[Any] = [None if each is None else gather(each, order) for each in entries[1:]]
    codes, values, seen, times, weights = in_order
    del order  # The next step is where a fit with implicit pairs takes the most memory.
    return _without_repeats(
        Feedback(users, items, starts, codes.view(np.uint32), values, seen, times, scale, weights)
    )


def _without_repeats(feedback: Feedback) -> Feedback:
    """Of a pair's entries keep the last that is rated, else the last that was seen.

    In a log with weights, it gets the weights of all that were seen.
    """
    repeats_previous = np.zeros(len(feedback) + 1, dtype=bool)
    repeats_previous[1:-1] = feedback.item_codes[1:] == feedback.item_codes[:-1]
    repeats_previous[feedback.starts] = False
    involved = np.flatnonzero(repeats_previous[:-1] | repeats_previous[1:])
    if len(involved) == 0:
        return feedback
    pair = np.cumsum(~repeats_previous[involved])
    ranked = involved[
        np.lexsort((feedback.seen[involved], ~np.isnan(feedback.values[involved]), pair))
    ]
    kept = np.ones(len(feedback), dtype=bool)
    kept[ranked[:-1][pair[:-1] == pair[1:]]] = False
    if feedback.weights is not None and feedback.scale is None:
        totals = np.bincount(pair - 1, feedback.weights[involved] * feedback.seen[involved])
        feedback.weights[involved] = np.where(totals > 0, totals, 1)[pair - 1]
    return feedback.select(kept)
