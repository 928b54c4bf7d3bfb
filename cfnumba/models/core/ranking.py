"""Turning rows of scores into top-n lists, a bounded batch at a time."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfnumba.arrays import UNKNOWN, Codes, Flags, Floats, Integers
from cfnumba.checks import CountOrZero
from cfnumba.data.ids import Vocabulary, encode_ids
from cfnumba.errors import DataError, notify
from cfnumba.jit.selection import select_best
from cfnumba.memory import require_memory
from cfnumba.progress import batches

MinRatings = CountOrZero | Literal["auto"]

SCORES_PER_BATCH = 1 << 21
# Some kernels score this many users for the price of one. Only a huge catalogue gets fewer.
_USERS_PER_GROUP, _MOST_SCORES = 32, 1 << 24
_ALWAYS_ELIGIBLE = 100
_BYTES_PER_RESULT = 64


class TopLists(NamedTuple):
    """A row for each query, best first. A short list ends in `UNKNOWN`."""

    codes: Codes
    scores: Floats

    def to_frame(self, **columns: NDArray[Any]) -> pd.DataFrame:
        """A row a result. The two `columns` are the queries' ids, and the id of each code."""
        (query_name, query_ids), (result_name, result_ids) = columns.items()
        queries, places = np.nonzero(self.codes != UNKNOWN)
        return pd.DataFrame(
            {
                query_name: query_ids[queries],
                "rank": places + 1,
                result_name: result_ids[self.codes[queries, places]],
                "score": self.scores[queries, places].astype(np.float64),
            }
        )


def top_lists(
    queries: Codes, score_rows: Callable[[Codes], Floats], eligible: Flags, n: int
) -> TopLists:
    """The best `n` eligible columns of each query's row of scores."""
    n = max(min(n, int(eligible.sum())), 1)
    require_memory(
        len(queries) * n * _BYTES_PER_RESULT,
        f"Making {len(queries):,} lists of {n:,}",
        "Ask for fewer at a time.",
    )
    lists = TopLists(
        np.full((len(queries), n), UNKNOWN, dtype=np.int32),
        np.full((len(queries), n), -np.inf, dtype=np.float32),
    )
    group = min(_USERS_PER_GROUP, max(_MOST_SCORES // len(eligible), 1))
    size = group * max(SCORES_PER_BATCH // len(eligible) // group, 1)
    for part in batches("Ranking", len(queries), size):
        scores = np.require(score_rows(queries[part]), np.float32, ["C", "W"])
        # The kernel trusts the shape, and a user's own model may have got it wrong.
        scores = scores.reshape(len(queries[part]), len(eligible))
        select_best(scores, eligible, lists.scores[part], lists.codes[part])
    return lists


def eligible(
    items: Vocabulary, counts: Integers, min_ratings: MinRatings, candidates: Any, exclude: Any
) -> Flags:
    """Which of those with these `counts` of ratings a list may hold."""
    passed = rated_enough(counts, min_ratings)
    if candidates is not None:
        _, codes = look_up(items, candidates, "item")
        if n_unknown := int((codes == UNKNOWN).sum()):
            notify(f"Left out {n_unknown:,} candidates that the model has not seen.")
        passed &= np.isin(np.arange(len(passed)), codes)
    if exclude is not None:
        _, codes = look_up(items, exclude, "item")
        if len(codes) and (codes == UNKNOWN).all():
            notify("The model has seen none of the items to exclude. Check their ids.")
        passed[codes[codes != UNKNOWN]] = False
    return passed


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


def look_up(known: Vocabulary, ids: Any, role: str) -> tuple[NDArray[Any], Codes]:
    """One id, several, or None for all: the ids as given, and their codes in `known`."""
    if ids is None:
        return known.labels, np.arange(len(known), dtype=np.int32)
    several = isinstance(ids, Iterable) and not isinstance(ids, str | bytes)
    asked, positions = encode_ids(ids if several else [ids], role)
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
