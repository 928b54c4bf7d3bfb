"""From rows of scores to top-n lists: what may be offered, the selection, and the answer's form."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numba import int64, prange, uint64
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes, Flags, Floats, Integers
from cfnumba.checks import Count, CountOrZero, check_value
from cfnumba.data.feedback import Feedback
from cfnumba.data.ids import Vocabulary, encode_ids, id_text
from cfnumba.errors import DataError, notify
from cfnumba.jit.compiling import kernel
from cfnumba.jit.keys import LOWEST_KEY, STACK
from cfnumba.jit.selection import Shortlists, finish, offer
from cfnumba.jit.sparse import Indices, Offsets
from cfnumba.memory import require_memory
from cfnumba.progress import batches

MinRatings = CountOrZero | Literal["auto"]
Arrays = tuple[NDArray[Any], Floats]
Offer = Flags | Callable[[int], Flags]
"""Which columns a list may hold: the same for all queries, or by the place of each."""

SCORES_PER_BATCH = 1 << 21
# Some kernels score this many users for the price of one. Only a huge catalogue gets fewer.
_USERS_PER_GROUP, _MOST_SCORES = 32, 1 << 24
_ALWAYS_ELIGIBLE = 100
_BYTES_PER_RESULT = 64
# Up to this many ids of one plain type are quicker to look up one by one than as a column.
_FEW = 200
_QUICK_IDS = {int: np.int64, np.int64: np.int64, str: object, np.str_: object}


class TopLists(NamedTuple):
    """A row for each query, best first. A short list ends in `UNKNOWN`."""

    codes: Codes
    scores: Floats

    def columns(self, **ids: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """A row a result. The two `ids` are those of the queries, and that of each code."""
        (query_name, query_ids), (result_name, result_ids) = ids.items()
        queries, places = listed = (self.codes != UNKNOWN).nonzero()
        return {
            query_name: query_ids[queries],
            "rank": places + 1,
            result_name: result_ids[self.codes[listed]],
            "score": self.scores[listed].astype(np.float64),
        }

    def to_frame(self, **ids: NDArray[Any]) -> pd.DataFrame:
        return pd.DataFrame(self.columns(**ids), copy=False)

    def to_arrays(self, ids: NDArray[Any], several: bool) -> Arrays:
        """Ids and scores. With `several` they have a row a list, and None fills a short one."""
        if not several:
            codes, scores = self.codes[0], self.scores[0]
            if codes[-1] == UNKNOWN:
                codes, scores = codes[codes != UNKNOWN], scores[codes != UNKNOWN]
            return ids[codes], scores
        if (self.codes[:, -1] == UNKNOWN).any():
            ids = np.append(ids.astype(object), [None])
        return ids[self.codes], self.scores


def top_lists(
    queries: Codes, score_rows: Callable[[Codes], Floats], offered: Offer, n: int
) -> TopLists:
    """The best `n` offered columns of each query's row of scores, a bounded batch at a time."""
    if type(n) is not int or n < 1:
        check_value("A list", "n", n, Count)
    eligible = offered
    if callable(offered):
        eligible = np.ones_like(offered(0)) if len(queries) else np.ones(1, dtype=bool)
    n_queries, n_columns = len(queries), len(eligible)
    shape = n_queries, max(min(n, np.count_nonzero(eligible)), 1)
    parts: Iterable[slice] = (slice(0, 1),)
    if n_queries != 1:
        purpose = f"Making {n_queries:,} lists of {shape[1]:,}"
        require_memory(math.prod(shape) * _BYTES_PER_RESULT, purpose, "Ask for fewer at a time.")
        group = min(_USERS_PER_GROUP, max(_MOST_SCORES // n_columns, 1))
        size = group * max(SCORES_PER_BATCH // n_columns // group, 1)
        parts = batches("Ranking", n_queries, size)
    codes, best = np.empty(shape, np.int32), np.empty(shape, np.float32)
    for part in parts:
        scores = checked_rows(score_rows(batch := queries[part]), len(batch), n_columns)
        if callable(offered):
            for place, row in enumerate(scores, part.start):
                row[~offered(place)] = -np.inf
        _select_best(scores, eligible, best[part], codes[part])
    return TopLists(codes, best)


def checked_rows(scores: Any, n_rows: int, n_columns: int) -> Floats:
    """Kernels trust the type and the shape, and a user's own model may have got them wrong."""
    scores = np.ascontiguousarray(scores, np.float32)
    if scores.shape != (n_rows, n_columns) or not scores.flags.writeable:
        return scores.reshape(n_rows, n_columns).copy()
    return scores


@kernel
def _select_best(scores: Floats, eligible: Flags, best_scores: Floats, best: Codes) -> None:
    n_rows, n = best.shape
    codes = np.empty(len(eligible), np.int32)
    for column in range(uint64(len(eligible))):
        codes[column] = column if eligible[column] else UNKNOWN
    keys = np.empty((n_rows, min(2 * n, len(eligible)) + STACK), np.int64)
    counts, bars = np.empty(n_rows, np.int64), np.empty(n_rows, np.int64)
    for row in prange(n_rows):
        counts[row], bars[row] = 0, LOWEST_KEY
        for place in range(n):
            best_scores[row, place], best[row, place] = -np.inf, UNKNOWN
        lists = Shortlists(keys, counts, bars, best_scores, best)
        offer(scores[row], codes, lists, int64(row))
        finish(lists, int64(row), True)


def hide_seen(scores: Floats, users: Codes, feedback: Feedback) -> None:
    """Put −inf in each user's row for what they were trained on, liked or not."""
    _hide(scores, users, feedback.starts, feedback.item_codes, feedback.seen)
    if feedback.merged_events is not None:
        _hide(scores, users, *feedback.merged_items)


@kernel
def _hide(scores: Floats, users: Codes, starts: Offsets, items: Indices, seen: Flags) -> None:
    for row, user in enumerate(users):
        if user != UNKNOWN:
            for entry in range(starts[user], starts[user + 1]):
                if seen[entry]:
                    scores[row, items[entry]] = -np.inf


def narrowed(items: Vocabulary, offered: Flags, candidates: Any, exclude: Any) -> Flags:
    """Those of the `offered` items that are among the candidates, and are not excluded."""
    if candidates is not None:
        _, codes = look_up(items, candidates, "item")
        if n_unknown := np.count_nonzero(codes == UNKNOWN):
            notify(f"Left out {n_unknown:,} candidates that the model has not seen.")
        offered = offered & _among(codes, len(items))
    if exclude is not None:
        _, codes = look_up(items, exclude, "item")
        if len(codes) and (codes == UNKNOWN).all():
            notify("The model has seen none of the items to exclude. Check their ids.")
        offered = offered & ~_among(codes, len(items))
    return offered


def _among(codes: Codes, size: int) -> Flags:
    flags = np.zeros(size + 1, dtype=bool)
    flags[codes] = True  # An unknown id marks the spare place at the end.
    return flags[:-1]


def for_each(given: Any, asked: NDArray[Any], known: Vocabulary, name: str) -> list[Any]:
    """A filter for each id that was `asked` about, from one for all or a dict by id."""
    if not isinstance(given, Mapping):
        return [given] * len(asked)
    by_text = {id_text(key): each for key, each in given.items()}
    filters = [by_text.get(id_text(each)) for each in asked.tolist()]
    is_unused = given and all(each is None for each in filters)
    if is_unused and (look_up(known, list(given), "dict's")[1] == UNKNOWN).all():
        raise DataError(
            f"{name}= is a dict, so its keys say whose filter each is, and none of them was asked "
            "about. To filter every list alike, give a list of items."
        )
    return filters


def rated_enough(counts: Integers, min_ratings: MinRatings) -> Flags:
    """Which counts pass the floor.

    "auto" is the square root of the highest count, lowered until 100 of them pass. With no more
    than 100 in all it is 1.
    """
    if min_ratings != "auto":
        return counts >= min_ratings
    if len(counts) <= _ALWAYS_ELIGIBLE:
        return counts >= 1
    ranked = np.sort(counts)
    return counts >= max(min(math.isqrt(ranked[-1]), ranked[-_ALWAYS_ELIGIBLE]), 1)


def are_several(ids: Any) -> bool:
    return ids is None or (hasattr(ids, "__iter__") and not isinstance(ids, (str, bytes)))


def look_up(known: Vocabulary, ids: Any, role: str) -> tuple[NDArray[Any], Codes]:
    """One id, several, or None for all: the ids as given, and their codes in `known`."""
    if ids is None:
        return known.labels, np.arange(len(known), dtype=np.int32)
    ids = ids if are_several(ids) else [ids]
    if type(ids) is list and len(ids) <= _FEW and len(kinds := set(map(type, ids))) == 1:
        with suppress(KeyError, OverflowError):
            labels = np.array(ids, _QUICK_IDS[kinds.pop()])
            return labels, np.array(list(map(known.code_of, ids)), np.int32)
    asked, positions = encode_ids(ids, role)
    return asked.labels[positions], known.find(asked)[positions]


def look_up_known(known: Vocabulary, asked: Any, role: str) -> tuple[NDArray[Any], Codes]:
    """The same, where an unknown id is an error."""
    ids, codes = look_up(known, asked, role)
    if (codes == UNKNOWN).any():
        raise DataError(
            f"The model has not seen the {role} {ids.item(codes.argmin())!r}. "
            f"The ids that it knows are in {role}_ids_."
        )
    return ids, codes
