"""The best k of many scores. Ties go to the lower code, and −inf is never chosen.

A row's shortlist takes every score that clears its bar. When it holds 2k it is cut back to the best
k, and the worst of those is the new bar. So most scores cost one comparison, and a row's scores may
come in several lots.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from cfnumba.arrays import UNKNOWN, Codes, Flags, Floats
from cfnumba.jit.compiling import helper, kernel
from cfnumba.jit.keys import (
    LOWEST_KEY,
    STACK,
    Keys,
    key_code,
    key_weight,
    make_key,
    move_best_to_front,
    sort_keys,
)
from cfnumba.jit.simd import RUN, flags_above, lowest_bit
from cfnumba.jit.sparse import Offsets
from cfnumba.jit.threads import on_threads, slices

# A key less this has the next lower weight, so that a tie with the bar is looked at too.
_ONE_WEIGHT = 1 << 32
# Fewer scores are done before another thread has started.
_SCORES_PER_PART = 1 << 18


class Shortlists(NamedTuple):
    """A row each. The results go to `best_scores` and `best`, which are k wide."""

    keys: Keys
    counts: Offsets
    bars: Keys
    best_scores: Floats
    best: Codes

    @classmethod
    def filling(cls, best_scores: Floats, best: Codes, n_scores: int) -> "Shortlists":
        """For rows that will each be offered up to `n_scores`."""
        n_rows, k = best.shape
        keys = np.empty((n_rows, min(2 * k, n_scores) + STACK), dtype=np.int64)
        bars = np.full(n_rows, LOWEST_KEY, dtype=np.int64)
        return cls(keys, np.zeros(n_rows, dtype=np.int64), bars, best_scores, best)


@helper
def offer(scores: Floats, codes: Codes, lists: Shortlists, row: int) -> None:
    keys, count, bar, k = lists.keys[row], lists.counts[row], lists.bars[row], lists.best.shape[1]
    for start in range(0, len(scores), RUN):
        if start + RUN <= len(scores):
            bits = flags_above(scores, start, key_weight(bar - _ONE_WEIGHT))
        else:
            bits = (1 << len(scores) - start) - 1
        while bits:
            column = uint64(start + lowest_bit(bits))
            bits &= bits - 1
            keys[uint64(count)] = key = make_key(scores[column], codes[column])
            count += (key > bar) & (codes[column] != UNKNOWN) & ~np.isnan(scores[column])
            if count == 2 * k:
                move_best_to_front(keys, count, k)
                count, bar = k, keys[0]
                for place in range(uint64(k)):
                    bar = min(bar, keys[place])
    lists.counts[row], lists.bars[row] = count, bar


@helper
def finish(lists: Shortlists, row: int, best_first: bool) -> None:
    keys, kept = lists.keys[row], min(lists.counts[row], lists.best.shape[1])
    move_best_to_front(keys, lists.counts[row], kept)
    if best_first:
        sort_keys(keys, kept)
    for place in range(uint64(kept)):
        lists.best_scores[row, place] = key_weight(keys[place])
        lists.best[row, place] = key_code(keys[place])


def offer_scores(
    scores: Floats, codes: Codes, lists: Shortlists, first: int, last_lot: bool, best_first: bool
) -> None:
    """Offer the rows of `scores` to the shortlists from `first` on. `codes` names the columns.

    The last lot writes the results, and leaves the places that it can't fill as they were.
    """

    def offer_part(rows: slice) -> None:
        _offer_rows(scores[rows], codes, lists, first + rows.start, last_lot, best_first)

    on_threads(offer_part, slices(len(scores), 1 + _SCORES_PER_PART // len(codes)))


@kernel
def _offer_rows(
    scores: Floats, codes: Codes, lists: Shortlists, first: int, last_lot: bool, best_first: bool
) -> None:
    for row in range(len(scores)):
        offer(scores[row], codes, lists, first + row)
        if last_lot:
            finish(lists, first + row, best_first)


def select_best(scores: Floats, eligible: Flags, best_scores: Floats, best: Codes) -> None:
    """For each row of `scores`, its best eligible columns in order."""
    codes = np.where(eligible, np.arange(len(eligible), dtype=np.int32), np.int32(UNKNOWN))
    offer_scores(scores, codes, Shortlists.filling(best_scores, best, len(codes)), 0, True, True)
