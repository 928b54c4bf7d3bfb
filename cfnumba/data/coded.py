"""The arrays behind `Ratings`, and the taking of pairs and events from them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeVar

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Flags, Floats
from cfnumba.data.events import Duplicates, Events, merge
from cfnumba.data.ids import Vocabulary
from cfnumba.data.times import PackedTimes
from cfnumba.data.values import LARGEST_RATING, Scale
from cfnumba.errors import DataError

R = TypeVar("R", bound="CodedRows")
SplitKind = Literal["random", "time", "last-n"]


@dataclass(frozen=True, eq=False, repr=False)
class CodedRows:
    """Rows with a code for each id, in the fields that `Ratings` explains."""

    users: Vocabulary
    items: Vocabulary
    user_codes: Codes
    item_codes: Codes
    values: Floats
    scale: Scale | None
    times: PackedTimes | None = None
    time_problem: str | None = None
    synthetic: bool = False
    weights: Floats | None = None
    events: Events | None = None
    event_weights: Mapping[str, float] | None = None
    duplicates: Duplicates = "last"
    from_matrix: bool = False
    from_baskets: bool = False
    split: SplitKind | None = None

    def __post_init__(self) -> None:
        # Kernels index with these codes unchecked, so they are checked once and then locked.
        for codes, ids in (self.user_codes, self.users), (self.item_codes, self.items):
            in_range = len(codes) == 0 or 0 <= codes.min() <= codes.max() < len(ids)
            if not in_range or len(codes) != len(self):
                raise DataError("The codes don't match the ids. Use Ratings.from_arrays.")
        if any(each is not None and len(each) != len(self) for each in (self.times, self.weights)):
            raise DataError("The times or weights don't match the rows. Use Ratings.from_arrays.")
        if (self.values > LARGEST_RATING).any() or (self.values < -LARGEST_RATING).any():
            raise DataError("A rating is out of range. Use Ratings.from_arrays, which names it.")
        if self.weights is not None and not ((self.weights > 0) & (self.weights < np.inf)).all():
            raise DataError("A weight is not positive and finite. Use Ratings.from_arrays.")
        self.__setstate__({})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for column in self.user_codes, self.item_codes, self.values, self.weights:
            if column is not None:
                column.flags.writeable = False

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        """The pairs at some positions, or under a slice or mask, with their events and the scale.

        A pair that is not liked has no position. It goes if its user or item loses all their rows.
        """
        if isinstance(rows, tuple) and rows[1:] in ((...,), (slice(None),)):
            rows = rows[0]  # scikit-learn writes ratings[rows, ...]
        if isinstance(rows, tuple | str):
            raise DataError("Ratings are indexed by row alone. For a column, use to_frame().")
        if not isinstance(rows, slice):
            rows = np.atleast_1d(rows) if np.size(rows) else slice(0)
        return self.taken(rows, keep_unliked=False)

    def taken(self, rows: Any, *, keep_unliked: bool) -> Self:
        """As `self[rows]`, but perhaps with every pair that is not liked."""
        pairs, events = self.pairs().select(rows), self.events
        if events is not None:
            new_entries = np.full(len(self) + 1, UNKNOWN, dtype=np.int32)
            new_entries[:-1][rows] = np.arange(len(pairs.users))
            stays = events.entries == UNKNOWN
            if not keep_unliked and stays.any():
                stays &= ~_left_out(self.user_codes, pairs.users, len(self.users))[events.users]
                stays &= ~_left_out(self.item_codes, pairs.items, len(self.items))[events.items]
            entries = new_entries[events.entries]
            events = events._replace(entries=entries).select(stays | (entries != UNKNOWN))
        return self._holding(pairs, events)

    def pairs(self) -> Events:
        """The columns, with a row for each pair."""
        return Events(self.user_codes, self.item_codes, self.values, self.times, self.weights)

    def all_events(self) -> Events:
        """The rows as they were given. In rated data a replaced rating stands by the last one."""
        if self.events is None:
            return self.pairs()
        is_single = np.ones(len(self) + 1, dtype=bool)
        is_single[self.events.entries] = False
        if len(singles := np.flatnonzero(is_single[:-1])) == 0:
            return self.events
        order = np.argsort(np.append(self.events.entries, singles), kind="stable")
        return self.events.followed_by(self.pairs().select(singles)).select(order)

    def with_events(self, events: Events) -> Self:
        """These rows in place of its own, merged into pairs. They are in the same codes."""
        is_log = self.scale is None
        if (merged := merge(events, is_log=is_log, policy=self.duplicates)) is None:
            if events.kinds is None:
                return self._holding(events, None)
            return self._holding(events, events._replace(entries=np.arange(len(events.users))))
        if is_log:
            return self._holding(merged.pairs, merged.events)
        # A replaced rating matters only to a split by time, and a dislike always.
        is_needed = merged.unliked if events.times is None else merged.hidden
        return self._holding(merged.pairs, merged.events.select(is_needed))

    def with_values(self, values: Floats, scale: Scale | None) -> Self:
        """With other ratings for the same pairs. Each is then that of all its pair's events."""
        events = self.events
        if events is not None:
            events = events._replace(values=np.append(values, np.float32(np.nan))[events.entries])
        return replace(self, values=values, scale=scale, events=events)

    def with_items(self, items: Vocabulary, codes: Codes) -> Self:
        """With `codes[i]` of `items` in place of each item i. Pairs that become one are merged."""
        rows = self.all_events()
        rows = rows._replace(items=codes[rows.items])
        renamed = replace(self, items=items, item_codes=codes[self.item_codes], events=None)
        return renamed.with_events(rows)

    def _holding(self, pairs: Events, events: Events | None) -> Self:
        """With these pairs and events, and only the ids that they use."""
        parts = [pairs] if events is None or len(events.users) == 0 else [pairs, events]
        users, user_codes = self.users.compacted(*(part.users for part in parts))
        items, item_codes = self.items.compacted(*(part.items for part in parts))
        kept = [
            part._replace(users=user_codes[n], items=item_codes[n]) for n, part in enumerate(parts)
        ]
        is_weighted = pairs.weights is not None and (pairs.weights != 1).any()
        return replace(
            self,
            users=users,
            items=items,
            user_codes=kept[0].users,
            item_codes=kept[0].items,
            values=np.ascontiguousarray(pairs.values),
            times=pairs.times,
            weights=np.ascontiguousarray(pairs.weights) if is_weighted else None,
            events=kept[1] if len(kept) > 1 else None,
            from_baskets=False,
        )

    @property
    def n_users(self) -> int:
        """The number of distinct users."""
        return len(self.users)

    @property
    def n_items(self) -> int:
        """The number of distinct items."""
        return len(self.items)

    @cached_property
    def n_implicit(self) -> int:
        """The number of rows with no rating."""
        return int(np.count_nonzero(np.isnan(self.values)))

    @property
    def n_ratings(self) -> int:
        """The number of rows with a rating: 0 in a click log."""
        return len(self) - self.n_implicit


def _left_out(before: Codes, after: Codes, n_codes: int) -> Flags:
    """By code: whether it had rows, and has none now."""
    is_gone = np.zeros(n_codes, dtype=bool)
    is_gone[before], is_gone[after] = True, False
    return is_gone
