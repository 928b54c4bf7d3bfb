"""Rows as they happened, in which a user and an item may meet many times, and their merging."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes, Flags, Floats, Integers

Duplicates = Literal["last", "mean", "error", "keep"]

# Weights are float32, so 0.1 + 0.2 − 0.3 is not quite 0.
_ROUNDING = 1e-6


class Events(NamedTuple):
    """A column for each thing that is known of the rows."""

    users: Codes
    items: Codes
    values: Floats
    """The rating, or NaN."""
    times: Any = None
    """In seconds, or packed inside `Ratings`. None if there are none."""
    weights: Floats | None = None
    """Negative for a return or a dislike. None if all are 1."""
    entries: Any = None
    """The position of each row's pair once they are merged, or `UNKNOWN` if it is not liked."""
    kinds: Any = None
    """The names of the events, as a `Categorical`, where their weights had to be guessed."""
    quantities: Floats | None = None
    """Beside `kinds`, what those weights were multiplied by."""

    def select(self, rows: slice | Flags | Integers) -> Events:
        """Some of the rows."""
        return Events(*(None if column is None else column[rows] for column in self))  # type: ignore[arg-type]

    def followed_by(self, later: Events) -> Events:
        """Both sets of rows. They must have times alike, or the first none."""

        def joined(first: Any, second: Any) -> Any:
            return None if first is None else np.concatenate([first, second])

        is_weighted = self.weights is not None or later.weights is not None
        return Events(
            joined(self.users, later.users),
            joined(self.items, later.items),
            joined(self.values, later.values),
            joined(self.times, later.times),
            joined(self.amounts(), later.amounts()) if is_weighted else None,
        )

    def amounts(self) -> Floats:
        """The weights, also if all are 1."""
        return np.ones_like(self.values) if self.weights is None else self.weights


class Merged(NamedTuple):
    pairs: Events
    """A row for each pair whose weights come to more than 0."""
    events: Events
    """The rows that were given, with their `entries`."""
    hidden: Flags
    """Which of those `pairs` doesn't show as they are: all rows of a repeated or unliked pair."""

    @property
    def unliked(self) -> Flags:
        return self.events.entries == UNKNOWN


def merge(
    events: Events, *, is_log: bool, policy: Duplicates | Literal["replace"] = "last"
) -> Merged | None:
    """One row a pair, or None if the rows are that already.

    A rated row stands for its pair before an unrated one, then the later time, then the later row.
    The pair's weight is the sum of its rows' weights, and in a log each repeat counts. Under the
    `policy` "replace" the last rated row stands alone, whatever its time.
    """
    rows = np.empty(0, np.intp) if policy == "keep" else repeated_rows(events)
    replace = policy == "replace"
    if len(rows) == 0 and (events.weights is None or (events.weights > 0).all()):
        return None
    values, weights = events.values, events.amounts() if is_log else events.weights
    winner_of = np.arange(len(values), dtype=np.min_scalar_type(len(values)))
    if len(rows):
        keys = _pair_keys(events)[rows]
        # In a log, the pair's time is that of a purchase and not of a return.
        stands = weights[rows] > 0 if is_log and weights is not None else ~np.isnan(values[rows])
        times = () if events.times is None or replace else (events.times[rows],)
        order = np.lexsort((*times, stands, keys))
        rows, keys = rows[order], keys[order]
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        ends = np.append(starts[1:], len(rows))
        winners = rows[ends - 1]
        winner_of[rows] = winners.repeat(ends - starts)
        if weights is not None and not replace:
            totals = np.add.reduceat(weights[rows], starts, dtype=np.float64)
            totals[totals < _ROUNDING * np.maximum.reduceat(weights[rows], starts)] = 0
            weights = weights.copy()
            weights[winners] = totals
        if policy == "mean":
            totals = np.add.reduceat(np.nan_to_num(values[rows]), starts, dtype=np.float64)
            counts = np.add.reduceat(~np.isnan(values[rows]), starts, dtype=np.int64)
            values = values.copy()
            values[winners] = totals / np.where(counts > 0, counts, np.nan)
    kept = winner_of == np.arange(len(values), dtype=winner_of.dtype)
    if weights is not None:
        kept &= weights > 0
    entries = np.where(kept, np.cumsum(kept, dtype=np.int32) - 1, np.int32(UNKNOWN))[winner_of]
    hidden = ~kept
    hidden[rows] = True
    pairs = Events(events.users, events.items, values, events.times, weights).select(kept)
    return Merged(pairs, events._replace(entries=entries), hidden)


def repeated_rows(events: Events) -> NDArray[np.intp]:
    """The rows whose user and item are another row's too."""
    keys = _pair_keys(events)
    keys.sort()
    repeated = keys[1:][keys[1:] == keys[:-1]]
    if len(repeated) == 0:
        return np.empty(0, dtype=np.intp)
    keys = _pair_keys(events)
    return np.flatnonzero(repeated.take(np.searchsorted(repeated, keys), mode="clip") == keys)


def _pair_keys(events: Events) -> Integers:
    """In four bytes where they fit, which sort twice as fast."""
    n_users, n_items = (int(codes.max(initial=0)) + 1 for codes in (events.users, events.items))
    keys: Integers = events.users.astype(np.int32 if n_users * n_items < 2**31 else np.int64)
    keys *= n_items
    keys += events.items
    return keys
