"""What happens when one user and item appear in several rows."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from cfnumba.arrays import Integers
from cfnumba.errors import DataError, ParameterError, notify

if TYPE_CHECKING:
    from cfnumba.data.ratings import Ratings

Duplicates = Literal["last", "mean", "error", "keep"]


def merge_duplicates(ratings: "Ratings", policy: Duplicates) -> "Ratings":
    """One row a pair. A rated row beats an unrated one, then the later time, then the later row."""
    if policy not in get_args(Duplicates):
        raise ParameterError(f"duplicates={policy!r} is not one of {get_args(Duplicates)}.")
    if policy == "keep" or len(rows := _repeated_rows(ratings)) == 0:
        return ratings
    repeats = ratings[rows]
    keys = _pair_keys(repeats)
    if policy == "error":
        first, second = rows[keys == keys[0]][:2]
        user, item = repeats.to_frame().astype(object).iloc[0][["user", "item"]]
        raise DataError(
            f"User {user!r} and item {item!r} appear in both row {first} and row {second} "
            '(counting from 0). Remove one, or pass duplicates="last" or "mean".'
        )
    rated = ~np.isnan(repeats.values)
    times = np.zeros(len(rows)) if repeats.times is None else repeats.times
    order = np.lexsort((times, rated, keys))
    _, starts, sizes = np.unique(keys[order], return_index=True, return_counts=True)
    winners = rows[order[starts + sizes - 1]]
    if policy == "mean":
        totals = np.add.reduceat(np.nan_to_num(repeats.values[order]), starts, dtype=np.float64)
        counts = np.add.reduceat(rated[order], starts, dtype=np.int64)
        values = ratings.values.copy()
        values[winners] = totals / np.where(counts > 0, counts, np.nan)
        ratings = replace(ratings, values=values)
    kept = np.ones(len(ratings), dtype=bool)
    kept[rows] = False
    kept[winners] = True
    outcome = "their mean" if policy == "mean" else "the latest"
    notify(f"{len(rows) - len(winners):,} rows repeat a user and item; kept {outcome} of each.")
    return ratings[kept]


def _pair_keys(ratings: "Ratings") -> Integers:
    """In four bytes where they fit, which sort twice as fast."""
    fits = ratings.n_users * ratings.n_items < 2**31
    keys: Integers = ratings.user_codes.astype(np.int32 if fits else np.int64)
    keys *= ratings.n_items
    keys += ratings.item_codes
    return keys


def _repeated_rows(ratings: "Ratings") -> NDArray[np.intp]:
    keys = _pair_keys(ratings)
    keys.sort()
    repeated = keys[1:][keys[1:] == keys[:-1]]
    if len(repeated) == 0:
        return np.empty(0, dtype=np.intp)
    keys = _pair_keys(ratings)
    return np.flatnonzero(repeated.take(np.searchsorted(repeated, keys), mode="clip") == keys)
