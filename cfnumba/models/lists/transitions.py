"""`Transitions`: what people had next, after the items that a user had last."""

from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numba import int64, prange
from pydantic import Field

from cfnumba.arrays import UNKNOWN, Codes, Floats, Integers
from cfnumba.data.feedback import Feedback
from cfnumba.data.histories import of_users
from cfnumba.data.ids import Vocabulary
from cfnumba.jit.atomics import dereference, reference_to
from cfnumba.jit.compiling import helper, inlined, kernel
from cfnumba.jit.keys import Keys, make_key
from cfnumba.jit.sorting import transposed
from cfnumba.jit.sparse import Offsets, Rows, span
from cfnumba.jit.threads import thread_count
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.parameters import Count, NonNegative, Range, SearchSpace
from cfnumba.models.lists.base import Exponent
from cfnumba.models.lists.linear import LinearListModel, Recency
from cfnumba.models.lists.preferences import Grading, event_preferences, favor_latest
from cfnumba.models.lists.sparse import (
    column_sums,
    empty_lists,
    from_lists,
    kept_entries,
    power,
    scaled,
    write_largest,
)

_REACH = 4
"""In windows. A link from further away would weigh under 2% of the nearest."""
_LARGEST_BASKET = 256
"""More rows at one time are an import. Their links would be faint, and cost the square of that."""


class Transitions(LinearListModel):
    """Scores are h W, where W_ij says how often item j follows item i, and h favours the latest.

    Each time that a user has i and then, g rows later, j, F_ij gains e^(−(g − 1) / τ), for g up to
    4τ. W = D^-a (F + ρ Fᵀ) D^-b, with D the items' counts, and W_ii = 0. h weighs the item that a
    user had t rows ago by (1 + t)^-π. This is item-based collaborative filtering with an order, a
    relative of sequential rules (Ludewig & Jannach 2018).

    Rows with equal times have no order: each weight is its mean over all the orders that they could
    have. A row counts by its preference x, so dislikes and returns take no part.

    Examples
    --------
    >>> import pandas as pd
    >>> log = pd.DataFrame({"user": list("aaab"), "item": ["pot", "tea", "jam", "pot"]})
    >>> log["time"] = pd.date_range("2024-01-01", periods=4)
    >>> cf.Transitions().fit(log).recommend("b")["item"].tolist()
    ['tea', 'jam']
    """

    window: Annotated[float, Field(ge=0.25, le=100)] = 3.0
    """τ, the number of rows over which a link fades."""
    backward: NonNegative = 0.3
    """ρ, how much the items that came before count, against those that came after."""
    source_damping: Exponent = 0.5
    """a. Higher makes the user's popular items count less."""
    target_damping: Exponent = 0.2
    """b. Higher holds popular items back more."""
    recency: Recency = 1.5
    """π. Higher leans more on the user's latest items."""
    k: Count = 200
    """How many of the largest weights are kept in each row of W."""

    needs_time: ClassVar[bool] = True
    _term: ClassVar[str] = "after"
    search_space: ClassVar[SearchSpace] = {
        "window": Range(1.0, 16.0),
        "backward": Range(0.0, 1.0, log=False),
        "source_damping": Range(0.2, 0.8, log=False),
        "target_damping": Range(0.0, 0.4, log=False),
        "recency": Range(0.3, 2.5, log=False),
    }

    def _fit_preferences(self, X: Rows, monitor: Monitor) -> None:
        n_items, baskets = self.feedback_.n_items, Baskets.of(self.feedback_, self._grading)
        sizes, counts = np.diff(baskets.rows.starts), column_sums(baskets.rows, n_items)
        edges, within = _mean_decays(self.window, sizes)
        rows = scaled(baskets.rows, rows=edges)
        rows = kept_entries(rows, np.repeat(sizes <= _LARGEST_BASKET, sizes))
        columns, values = empty_lists(n_items, min(self.k, n_items))
        links = Links(
            transposed(rows, n_items),
            scaled(rows, columns=power(counts, -self.target_damping)),
            baskets.users,
            baskets.rows.starts,
            within * np.float32(1 + self.backward) / edges**2,
            np.exp(
                -np.arange(int(_REACH * self.window), dtype=np.float32) / np.float32(self.window)
            ),
            np.float32(self.backward),
        )
        _strongest_links(links, columns, values, thread_count())
        self._store(scaled(from_lists(columns, values), rows=power(counts, -self.source_damping)))

    def _history(self, users: Codes) -> Rows:
        """h. An item that a user has had several times comes several times."""
        if self.feedback_.merged_events is None:
            return super()._history(users)
        theirs = of_users(self.feedback_, users, Vocabulary(self.feedback_.users.labels[users]))
        (bounds, items, x), owners = Baskets.of(theirs, self._grading)
        h = Rows(bounds[owners.searchsorted(np.arange(len(users) + 1))], items, x)
        favor_latest(
            h, np.arange(len(owners), dtype=float).repeat(np.diff(bounds)), float(self.recency)
        )
        return h


class Baskets(NamedTuple):
    """What each user liked at one time, by user and then by time. Rows with no time come last."""

    rows: Rows
    users: Codes

    @classmethod
    def of(cls, feedback: Feedback, grading: Grading) -> "Baskets":
        events = feedback.events()
        assert events.times is not None
        x = event_preferences(feedback, events, grading)
        liked = (x > 0) & (events.entries != UNKNOWN)
        users, times = events.users[liked], np.nan_to_num(events.times[liked], nan=np.inf)
        begins = np.ones(len(users) + 1, dtype=bool)
        begins[1:-1] = (users[1:] != users[:-1]) | (times[1:] != times[:-1])
        starts = np.flatnonzero(begins)
        return cls(Rows(starts, events.items[liked].view(np.uint32), x[liked]), users[starts[:-1]])


def _mean_decays(window: float, sizes: Integers) -> tuple[Floats, Floats]:
    """For baskets of these sizes in a random order: the mean decay from a row to the basket's edge,
    and the mean gain of F_ij for two of its rows.
    """
    m = np.arange(1, _LARGEST_BASKET + 1)
    sums = np.cumsum(np.exp(-(m - 1) / window))
    # Of the m (m − 1) ordered pairs, m − g are g rows apart.
    within = (np.cumsum(sums) - sums) / np.maximum(m * (m - 1), 1)
    places = sizes.clip(max=_LARGEST_BASKET) - 1
    return (sums / m).astype(np.float32)[places], within.astype(np.float32)[places]


class Links(NamedTuple):
    """What the kernel sums the rows of (F + ρ Fᵀ) D^-b from."""

    sources: Rows
    """Items × baskets."""
    targets: Rows
    """Baskets × items."""
    users: Codes
    bounds: Offsets
    """Where each basket's rows lie among all rows."""
    within: Floats
    """The weight of a link inside each basket."""
    decays: Floats
    """That of a link to a later basket, by the number of rows between the two."""
    backward: np.float32


@kernel
def _strongest_links(links: Links, columns: Codes, values: Floats, n_threads: int) -> None:
    """The largest weights in each row, in no order."""
    n_items, shared = len(columns), reference_to(links)
    for thread in prange(n_threads):
        sums, keys = np.zeros(n_items, np.float32), np.empty(n_items + 1, np.int64)
        for item in range(thread, n_items, n_threads):
            count = _sum_links(dereference(shared), int64(item), sums, keys)
            sums[item] = 0
            _keep_largest(sums, keys, count, columns[item], values[item])


@helper
def _sum_links(links: Links, item: int, sums: Floats, reached: Keys) -> int:
    """Add up one row in `sums`, and list its columns in `reached`. Returns their number."""
    count, users, bounds = int64(0), links.users, links.bounds
    for entry in span(links.sources, item):
        own, x = int64(links.sources.columns[entry]), links.sources.values[entry]
        count = _add(links.targets, own, x * links.within[own], sums, reached, count)
        for step, share in (1, np.float32(1)), (-1, links.backward):
            other, between = own + step, 0
            while 0 <= other < len(users) and users[other] == users[own]:
                if between >= len(links.decays):
                    break
                weight = x * share * links.decays[between]
                count = _add(links.targets, other, weight, sums, reached, count)
                between += bounds[other + 1] - bounds[other]
                other += step
    return count


@inlined
def _add(rows: Rows, row: int, weight: np.float32, sums: Floats, reached: Keys, count: int) -> int:
    for entry in span(rows, row):
        column, gain = rows.columns[entry], weight * rows.values[entry]
        reached[count] = column
        count += (sums[column] == 0) & (gain > 0)
        sums[column] += gain
    return count


@helper
def _keep_largest(sums: Floats, keys: Keys, count: int, columns: Codes, values: Floats) -> None:
    """`keys` begins as the columns that were reached. Their sums are cleared."""
    for n in range(count):
        column = keys[n]
        keys[n], sums[column] = make_key(sums[column], column), 0
    write_largest(keys, count, columns, values)
