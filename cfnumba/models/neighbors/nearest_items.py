"""Scoring every item for a user, at a cost that follows the user's own items.

Each item's list of neighbours is turned round, so that a rated item leads to those that list it.
A small catalogue gets a dense table, in which a block of items find their best k all at once.
"""

from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from llvmlite import ir
from numba import prange, types, uint64
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from cfnumba.arrays import Codes, Floats
from cfnumba.jit.atomics import Queue, take_job
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.simd import aligned_zeros, lanes_of, pointer_to_run, store
from cfnumba.jit.sorting import group_by, transposed
from cfnumba.jit.sparse import Indices, Offsets, Rows, span
from cfnumba.models.neighbors.averages import Average, damped_mean, score_lists
from cfnumba.models.neighbors.search import Search
from cfnumba.models.neighbors.walk import only_places, queue_of, rows_of

# Lists of the length "auto" keep to this many places in all, 256 MB, but are at least this long.
_AUTO_PLACES, _AUTO_LEAST = 1 << 25, 100
# A place in a list costs about this many times a cell of the dense table, and one that is picked
# out of the lists about this many times one that is passed in order.
_SCATTERED_COST = 10

# Items in a block: enough sums to hide the latency of an addition.
_BLOCK = 64
_load, _splat = lanes_of(_BLOCK)


class _RankTable(NamedTuple):
    ranks: NDArray[np.int16]
    """Blocks × neighbours × items. It counts up from 1 for the last of a list, and 0 is absent."""
    values: Floats
    """Blocks × planes × neighbours × items."""


class NearestItems:
    """Each item's `m` nearest, found on first use and laid out to score every item for a user."""

    def __init__(
        self, search: Search, m: int | Literal["auto"] | None, unweighted: bool = False
    ) -> None:
        self._search, self._asked, self._unweighted = search, m, unweighted

    @cached_property
    def m(self) -> int | None:
        if self._asked != "auto":
            return self._asked
        m = self._search.n_candidates
        while m > _AUTO_LEAST and self._search.most_neighbors(m).sum() > _AUTO_PLACES:
            m = max(m * 7 // 8, _AUTO_LEAST)
        return m

    def score(self, rated: Rows, users: Codes, average: Average, scores: Floats) -> None:
        """Turn users × items from the centres into the scores."""
        layout = self._layout
        if isinstance(layout, Rows):
            by_item = transposed(rows_of(rated, users), scores.shape[1])
            turned = np.ascontiguousarray(scores.T)
            score_lists(self._lists_with(layout, by_item), by_item, average, turned)
            scores[:] = turned.T
            return
        n_rated = np.sum(rated.starts[users + 1] - rated.starts[users])
        jobs = queue_of(np.full(len(layout.ranks), n_rated * _BLOCK / _SCATTERED_COST))
        _score_blocks(layout, rated, users, average, jobs, scores)

    @cached_property
    def _layout(self) -> Rows | _RankTable:
        """The lists as they are or, if they fill enough of a small catalogue, as a dense table."""
        lists = self._search.nearest(self.m, "Use a smaller m.", best_first=True)
        n, n_planes = self._search.n_candidates, lists.values.shape[1]
        if n**2 > min(_AUTO_PLACES, _SCATTERED_COST * len(lists.columns)):
            return lists
        shape = -(-n // _BLOCK), n, _BLOCK
        table = _RankTable(
            aligned_zeros(shape[0] * n, _BLOCK // 2).view(np.int16).reshape(shape),
            aligned_zeros(shape[0] * n * n_planes, _BLOCK).reshape(-1, n_planes, n, _BLOCK),
        )
        _lay_out(lists, self._unweighted, table)
        return table

    def _lists_with(self, lists: Rows, by_item: Rows) -> Rows:
        """For a few users, only the places of the items that they rated."""
        items = np.flatnonzero(np.diff(by_item.starts))
        if _SCATTERED_COST * len(items) > self._search.n_candidates:
            return lists
        starts, places = self._places
        found = [places[starts[item] : starts[item + 1]] for item in items.tolist()]
        return only_places(lists, np.sort(np.concatenate([places[:0], *found])))

    @cached_property
    def _places(self) -> tuple[Offsets, Indices]:
        """Where each item is listed as a neighbour."""
        assert isinstance(self._layout, Rows)
        return group_by(self._layout.columns.view(np.int32), self._search.n_candidates)


@kernel
def _lay_out(lists: Rows, unweighted: bool, table: _RankTable) -> None:
    for item in range(len(lists.starts) - 1):
        ranks, values, lane = (
            table.ranks[item // _BLOCK],
            table.values[item // _BLOCK],
            item % _BLOCK,
        )
        for place in range(lists.starts[item], lists.starts[item + 1]):
            neighbor = lists.columns[place]
            ranks[neighbor, lane] = lists.starts[item + 1] - place
            values[0, neighbor, lane] = 1 if unweighted else lists.values[place, 0]
            if len(values) > 1:
                values[1, neighbor, lane] = lists.values[place, 1]


@kernel
def _score_blocks(
    table: _RankTable, rated: Rows, users: Codes, average: Average, jobs: Queue, scores: Floats
) -> None:
    """A job is a block of items, whose part of the table stays in the cache for all the users."""
    for _ in prange(jobs.n_workers):
        sums, block = np.empty((2, _BLOCK), dtype=np.float32), take_job(jobs)
        while block >= 0:
            _score_block(table, block, rated, users, average, sums, scores)
            block = take_job(jobs)


@helper
def _score_block(
    table: _RankTable, block: int, rated: Rows, users: Codes, average: Average,
    sums: Floats, scores: Floats,
) -> None:  # fmt: skip
    ranks, values = table.ranks[block], table.values[block]
    for place, user in enumerate(users):
        bars, totals, total_weights = (
            _kth_ranks(ranks, rated, user, average.k),
            _splat(0),
            _splat(0),
        )
        for entry in span(rated, user):
            item, value = rated.columns[entry], rated.values[entry]
            if not np.isnan(value):
                weights = _load(values[0], item, 0)
                weights = _where_at_least(_load_ranks(ranks[item]), bars, weights, _splat(0))
                means = _load(values[1], item, 0) if len(values) > 1 else _splat(0)
                totals, total_weights = totals + weights * (means + value), total_weights + weights
        store(sums, 0, 0, totals)
        store(sums, 1, 0, total_weights)
        out = scores[place, block * _BLOCK : (block + 1) * _BLOCK]
        for lane in range(uint64(len(out))):
            out[lane] = damped_mean(average, out[lane], sums[0, lane], sums[1, lane])


@helper
def _kth_ranks(ranks: NDArray[np.int16], rated: Rows, user: int, k: int) -> Any:
    """For each item, the rank of its kth best among the user's. Ranks never tie, so bisect."""
    bars, step = _no_ranks(), 1
    while 2 * step < len(ranks):
        step *= 2
    while step and rated.starts[user + 1] - rated.starts[user] > k:
        tried, counts = _plus(bars, step), _no_ranks()
        for entry in span(rated, user):
            if not np.isnan(rated.values[entry]):
                reached = _load_ranks(ranks[rated.columns[entry]])
                counts = _where_at_least(reached, tried, _plus(counts, 1), counts)
        bars, step = _where_at_least(counts, _plus(_no_ranks(), k), tried, bars), step // 2
    return bars


# A block's ranks as one value. At 16 bits, a register holds twice as many as it would of floats.

_RANKS = ir.VectorType(ir.IntType(16), _BLOCK)


class _RanksType(types.Type):
    pass


register_model(_RanksType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _RANKS))


@intrinsic
def _no_ranks(typing: Any) -> Any:
    return _RanksType("Ranks")(), lambda *_: _RANKS(None)


@intrinsic
def _load_ranks(typing: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        run = pointer_to_run(context, builder, row, args[0], ir.IntType(64)(0), _BLOCK)
        return builder.load(builder.bitcast(run, _RANKS.as_pointer()), align=2)

    return _RanksType("Ranks")(row), generate


@intrinsic
def _plus(typing: Any, ranks: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_RANKS(None), args[1], ir.IntType(32)(0))
        every = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _BLOCK)(None))
        return builder.add(args[0], every)

    return ranks(ranks, types.int16), generate


@intrinsic
def _where_at_least(typing: Any, ranks: Any, bars: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.icmp_signed(">=", args[0], args[1]), args[2], args[3])

    return then(ranks, bars, then, otherwise), generate
