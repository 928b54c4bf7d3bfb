"""From rows of scores to top-n lists: what may be offered, the selection, and the answer's form."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numba import int64, prange, uint64
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes, Flags, Floats, Integers
from cfnumba.checks import Count, CountOrZero, check_value
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ids import Vocabulary, encode_ids, id_text
from cfnumba.errors import DataError, notify
from cfnumba.jit.compiling import kernel
from cfnumba.jit.keys import LOWEST_KEY, STACK
from cfnumba.jit.selection import Shortlists, finish, offer
from cfnumba.jit.sparse import Indices, Offsets
from cfnumba.memory import require_memory
from cfnumba.models.core.state import item_cache
from cfnumba.progress import batches

if TYPE_CHECKING:
    from cfnumba.models.core.model import Floor, Model, Side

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

    def to_frame(self, **ids: NDArray[Any]) -> pd.DataFrame:
        """A row a result. The two `ids` are those of the queries, and that of each code."""
        (query_name, query_ids), (result_name, result_ids) = ids.items()
        queries, places = listed = (self.codes != UNKNOWN).nonzero()
        columns = {
            query_name: query_ids[queries],
            "rank": places + 1,
            result_name: result_ids[self.codes[listed]],
            "score": self.scores[listed].astype(np.float64),
        }
        return pd.DataFrame(columns, copy=False)

    def to_arrays(self, ids: NDArray[Any], several: bool) -> Arrays:
        """Ids and scores. With `several` they have a row a list, and None fills a short one."""
        if not several:
            codes, scores = self.codes[0], self.scores[0]
            if codes.item(-1) == UNKNOWN:
                codes, scores = codes[codes != UNKNOWN], scores[codes != UNKNOWN]
            return ids.take(codes), scores
        if (self.codes[:, -1] == UNKNOWN).any():
            ids = np.append(ids.astype(object), [None])
        return ids[self.codes], self.scores


def for_users(model: Model, users: Codes, n: int, offered: Offer, include_seen: bool) -> TopLists:
    """Each user's best items. Unknown users get the most rated, with the model's own scores."""
    feedback, has_unknown = model.feedback_, UNKNOWN in users.tolist()

    def score_rows(batch: Codes) -> Floats:
        if not has_unknown:
            scores = checked_rows(model._list_rows(batch), len(batch), len(model.item_counts_))
        else:
            scores = np.tile(_fallback_scores(model), (len(batch), 1))
            if (known := batch != UNKNOWN).any():
                scores[known] = model._list_rows(batch[known])
        if not include_seen:
            hide_seen(scores, batch, feedback)
        return scores

    lists = top_lists(users, score_rows, offered, n)
    if has_unknown:
        listed = (lists.codes != UNKNOWN) & (users == UNKNOWN)[:, np.newaxis]
        items = lists.codes[listed]
        lists.scores[listed] = model._list_scores(Pairs(np.full_like(items, UNKNOWN), items))
    return lists


def hide_seen(scores: Floats, users: Codes, feedback: Feedback) -> None:
    _hide(scores, users, feedback.starts, feedback.item_codes, feedback.seen)
    if feedback.merged_events is not None:  # What was disliked or returned.
        _hide(scores, users, *feedback.merged_items)


@item_cache
def _fallback_scores(model: Model) -> Floats:
    """The most rated items first. Those with only features follow, by their appeal."""
    scores = model._popularity().astype(np.float32)
    if model.feedback_.item_features:
        unrated = np.flatnonzero(scores == 0).astype(np.int32)
        order = np.argsort(-model._appeal(unrated), kind="stable")
        scores[unrated[order]] = -np.arange(len(unrated))
    return scores


def list_frame(model: Model, ids: NDArray[Any], users: Codes, lists: TopLists) -> pd.DataFrame:
    queries, places = listed = (lists.codes != UNKNOWN).nonzero()
    pairs = Pairs(users[queries], lists.codes[listed])
    columns = {
        "user": ids[queries],
        "rank": places + 1,
        "item": model.feedback_.items.labels[pairs.items],
        "score": lists.scores[listed].astype(np.float64),
    }
    if model._ranker is not model and model.predicts_ratings:
        columns["rating"] = model._checked_scores(pairs, clip=True)
    return pd.DataFrame(columns | {"fallback": pairs.users == UNKNOWN}, copy=False)


def nearest(model: Model, side: Side, asked: Any, n: int, as_frame: bool, *filters: Any) -> Any:
    """`similar_items` or `similar_users`."""

    def score_others(batch: Codes) -> Floats:
        scores = checked_rows(model._similarities(side, batch), len(batch), len(known.labels))
        for row, code in enumerate(batch.tolist()):
            scores[row, code] = -np.inf
        return scores

    known = model.feedback_.items if side == "item" else model.feedback_.users
    ids, codes = look_up_known(known, asked, side)
    if side == "item":
        offered = offered_items(model, ids, side, *filters)
    else:
        offered = eligible(model, side, *filters)
    lists = top_lists(codes, score_others, offered, n)
    if as_frame:
        return lists.to_frame(**{side: ids, "neighbor": known.labels})
    return lists.to_arrays(known.labels, are_several(asked))


def top_lists(
    queries: Codes, score_rows: Callable[[Codes], Floats], offered: Offer, n: int
) -> TopLists:
    """The best `n` offered columns of each query's row of scores, a bounded batch at a time.

    Kernels trust the rows, which must be float32, contiguous and as long as `offered`.
    """
    if type(n) is not int or not 0 < n < 2**31:
        check_value("A list", "n", n, Count)
    by_place = offered if callable(offered) else None
    flags: Any = by_place(0) if by_place else offered
    if len(queries) == 1:
        shape = 1, min(n, len(flags))
        lists = TopLists(np.empty(shape, np.int32), np.empty(shape, np.float32))
        _select_best(score_rows(queries), flags, *lists)
        return lists
    flags = np.ones_like(flags) if by_place else flags
    shape = len(queries), max(min(int(n), int(flags.sum())), 1)
    purpose = f"Making {shape[0]:,} lists of {shape[1]:,}"
    require_memory(math.prod(shape) * _BYTES_PER_RESULT, purpose, "Ask for fewer at a time.")
    group = min(_USERS_PER_GROUP, max(_MOST_SCORES // len(flags), 1))
    size = group * max(SCORES_PER_BATCH // len(flags) // group, 1)
    lists = TopLists(np.empty(shape, np.int32), np.empty(shape, np.float32))
    for part in batches("Ranking", len(queries), size):
        scores = score_rows(queries[part])
        for place, row in enumerate(scores if by_place else (), part.start):
            row[~by_place(place)] = -np.inf  # type: ignore[misc]
        _select_best(scores, flags, lists.codes[part], lists.scores[part])
    return lists


def checked_rows(scores: Any, n_rows: int, n_columns: int) -> Floats:
    """Kernels trust the type and the shape, and a user's own model may have got them wrong."""
    scores = np.ascontiguousarray(scores, np.float32)
    if scores.shape != (n_rows, n_columns) or not scores.flags.writeable:
        return scores.reshape(n_rows, n_columns).copy()
    return scores


@kernel
def _select_best(scores: Floats, eligible: Flags, best: Codes, best_scores: Floats) -> None:
    (n_rows, n), codes = best.shape, np.empty(len(eligible), np.int32)
    for column in range(uint64(len(eligible))):
        codes[column] = np.int32(column) if eligible[column] else np.int32(UNKNOWN)
    keys = np.empty((n_rows, min(2 * n, len(eligible)) + STACK), np.int64)
    counts, bars = np.empty(n_rows, np.int64), np.empty(n_rows, np.int64)
    for row in prange(n_rows):
        counts[row], bars[row] = 0, LOWEST_KEY
        for place in range(n):
            best_scores[row, place], best[row, place] = -np.inf, UNKNOWN
        lists = Shortlists(keys, counts, bars, best_scores, best)
        offer(scores[row], codes, lists, int64(row))
        finish(lists, int64(row), True)


@kernel
def _hide(scores: Floats, users: Codes, starts: Offsets, items: Indices, seen: Flags) -> None:
    for row, user in enumerate(users):
        if user != UNKNOWN:
            for entry in range(starts[user], starts[user + 1]):
                if seen[entry]:
                    scores[row, items[entry]] = -np.inf


def offered_items(
    model: Model, asked: NDArray[Any], side: Side, floor: Floor, candidates: Any, exclude: Any
) -> Offer:
    """What the lists of the `asked` users or items may hold. A filter that is a dict goes by id."""
    if not (hasattr(candidates, "keys") or hasattr(exclude, "keys")) or len(asked) == 0:
        return eligible(model, "item", floor, candidates, exclude)
    known = getattr(model.feedback_, f"{side}s")
    chosen = _for_each(candidates, asked, known, "candidates")
    barred = _for_each(exclude, asked, known, "exclude")
    return lambda place: eligible(model, "item", floor, chosen[place], barred[place])


def eligible(
    model: Model, side: Side, floor: Floor, candidates: Any = None, exclude: Any = None
) -> Flags:
    """Which users or items a list may hold. The array may be shared, so don't change it."""
    if floor != "auto":
        check_value(type(model).__name__, "min_ratings", floor, MinRatings)
    elif candidates is not None:
        floor = 0
    if side == "user":
        floor = 0 if floor == "auto" and not model._ranker.predicts_ratings else floor
        return rated_enough(np.diff(model.feedback_.starts), floor)
    offered = _usual_items(model) if floor == "auto" else model.item_counts_ >= floor
    items = model.feedback_.items
    if candidates is not None:
        codes = _filter_codes(items, candidates)
        if n_unknown := np.count_nonzero(codes == UNKNOWN):
            notify(f"Left out {n_unknown:,} candidates that the model has not seen.")
        offered = offered & _among(codes, len(items))
    if exclude is not None:
        codes = _filter_codes(items, exclude)
        if len(codes) and (codes == UNKNOWN).all():
            notify("The model has seen none of the items to exclude. Check their ids.")
        offered = offered & ~_among(codes, len(items))
    return offered


def _filter_codes(known: Vocabulary, items: Any) -> Codes:
    ids, codes = look_up(known, items, "item")
    if len(ids) and codes[0] == UNKNOWN and are_several(ids[0]):
        raise DataError("A filter is a list of items, or a dict of such lists by user, not rows.")
    return codes


@item_cache
def _usual_items(model: Model) -> Flags:
    return rated_enough(model.item_counts_, "auto" if model._ranker.predicts_ratings else 0)


def _among(codes: Codes, size: int) -> Flags:
    flags = np.zeros(size + 1, dtype=bool)
    flags[codes] = True  # An unknown id marks the spare place at the end.
    return flags[:-1]


def _for_each(given: Any, asked: NDArray[Any], known: Vocabulary, name: str) -> list[Any]:
    """A filter for each id that was `asked` about, from one for all or a dict by id."""
    if isinstance(given, pd.Series) and any(map(are_several, given[:1])):
        given = given.to_dict()  # As `groupby(...).agg(list)` gives them.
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
    if (kind := type(ids)) in _QUICK_IDS or not are_several(ids):
        ids = [ids]
    elif kind is list and 0 < len(ids) <= _FEW and len(kinds := set(map(type, ids))) == 1:
        kind = kinds.pop()
    if kind in _QUICK_IDS:
        try:
            return np.array(ids, _QUICK_IDS[kind]), np.array([*map(known.code_of, ids)], np.int32)
        except OverflowError:
            pass
    asked, positions = encode_ids(ids, role)
    return asked.labels[positions], known.find(asked)[positions]


def look_up_known(known: Vocabulary, asked: Any, role: str) -> tuple[NDArray[Any], Codes]:
    """The same, where an unknown id is an error."""
    ids, codes = look_up(known, asked, role)
    if UNKNOWN in codes.tolist():
        raise DataError(
            f"The model has not seen the {role} {ids.item(codes.argmin())!r}. "
            f"The ids that it knows are in {role}_ids_."
        )
    return ids, codes
