"""What happens when one user and item appear in several rows."""

from dataclasses import replace
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from cfnumba.arrays import Floats, Integers
from cfnumba.data.coded import CodedRows
from cfnumba.data.values import Place, row_number
from cfnumba.errors import DataError, notify

Duplicates = Literal["last", "mean", "error", "keep"]
R = TypeVar("R", bound=CodedRows)


def merge_duplicates(
    ratings: R, policy: Duplicates, amounts: Floats | None = None, place: Place = row_number
) -> R:
    """One row a pair. A rated row beats an unrated one, then the later time, then the later row.

    A pair's weight is the sum of its rows' weights, or of `amounts`, in which a return is
    negative. A pair that comes to nothing is left out. In a click log each repeat counts.
    """
    rows = np.empty(0, np.intp) if policy == "keep" else _repeated_rows(ratings)
    if len(rows) == 0 and amounts is None:
        return ratings
    weights = ratings.weights if amounts is None else amounts
    kept = np.ones(len(ratings), dtype=bool)
    if len(rows):
        keys = _pair_keys(ratings)[rows]
        if policy == "error":
            raise _repeat_error(ratings, rows[keys == keys[0]], place)
        if weights is None and ratings.scale is None:
            weights = np.ones(len(ratings), dtype=np.float32)
        stands = ~np.isnan(ratings.values[rows])
        if weights is not None and ratings.scale is None:
            stands = weights[rows] > 0  # The pair's time is that of a purchase, not of a return.
        times = np.zeros(len(rows), bool) if ratings.times is None else ratings.times[rows]
        order = np.lexsort((times, stands, keys))
        rows, keys = rows[order], keys[order]
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        winners = rows[np.append(starts[1:], len(rows)) - 1]
        kept[rows], kept[winners] = False, True
        if weights is not None:
            weights = weights.copy()
            weights[winners] = np.add.reduceat(weights[rows], starts, dtype=np.float64)
        if policy == "mean":
            values, repeats = ratings.values.copy(), ratings.values[rows]
            totals = np.add.reduceat(np.nan_to_num(repeats), starts, dtype=np.float64)
            counts = np.add.reduceat(~np.isnan(repeats), starts, dtype=np.int64)
            values[winners] = totals / np.where(counts > 0, counts, np.nan)
            ratings = replace(ratings, values=values)
        notify(f"{(~kept).sum():,} rows repeat a user and item; {_fate(ratings, policy)}")
    if weights is None:
        return ratings[kept]
    if n_cancelled := np.count_nonzero(kept & (weights <= 0)):
        kept &= weights > 0
        if not kept.any():
            raise DataError("No user and item have a weight above 0. Check the weights.")
        notify(f"Left out {n_cancelled:,} pairs whose weight comes to 0 or less, as on a return.")
    return replace(ratings[kept], weights=weights[kept])


def _fate(ratings: CodedRows, policy: Duplicates) -> str:
    if ratings.scale is None:
        return "they add up to the pair's weight."
    if policy == "mean":
        return "kept their mean."
    if ratings.time_problem:
        return f"kept the last row of each, as the times can't be used. {ratings.time_problem}"
    return "kept the latest of each."


def _repeat_error(ratings: CodedRows, rows: Integers, place: Place) -> DataError:
    first, second = rows[:2].tolist()
    user = ratings.users.labels.item(ratings.user_codes[first])
    item = ratings.items.labels.item(ratings.item_codes[first])
    return DataError(
        f"{place(second)} repeats the user {user!r} and the item {item!r} of "
        f'{place(first).lower()}. Remove one, or set duplicates= (--duplicates) to "last" or '
        '"mean".'
    )


def _pair_keys(ratings: CodedRows) -> Integers:
    """In four bytes where they fit, which sort twice as fast."""
    fits = ratings.n_users * ratings.n_items < 2**31
    keys: Integers = ratings.user_codes.astype(np.int32 if fits else np.int64)
    keys *= ratings.n_items
    keys += ratings.item_codes
    return keys


def _repeated_rows(ratings: CodedRows) -> NDArray[np.intp]:
    keys = _pair_keys(ratings)
    keys.sort()
    repeated = keys[1:][keys[1:] == keys[:-1]]
    if len(repeated) == 0:
        return np.empty(0, dtype=np.intp)
    keys = _pair_keys(ratings)
    return np.flatnonzero(repeated.take(np.searchsorted(repeated, keys), mode="clip") == keys)
