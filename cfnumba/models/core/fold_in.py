"""Which of the rows given to `fold_in` a fitted model can take."""

from dataclasses import replace

import numpy as np

from cfnumba.arrays import UNKNOWN
from cfnumba.data.feedback import Feedback
from cfnumba.data.ratings import Ratings
from cfnumba.data.values import Scale
from cfnumba.errors import DataError, notify

_MOST_NAMED = 3


def foldable(rows: Ratings, training: Feedback) -> Ratings:
    """The rows that have known items, with a notice for whatever is left out or looks wrong."""
    rows = _with_known_items(rows, training)
    if rows.n_ratings == 0:
        return rows
    if training.scale is None:
        notify("The model was fitted without rating values, so the new ones are not used.")
        return replace(rows, values=np.full_like(rows.values, np.nan), scale=None)
    _notify_if_outside(rows, training.scale)
    return rows


def _with_known_items(rows: Ratings, training: Feedback) -> Ratings:
    is_known = training.items.find(rows.items) != UNKNOWN
    if not is_known.any():
        raise DataError(
            "The new ratings name no item that the model knows. Check for swapped or "
            "mismatched columns; new items need a new fit."
        )
    if is_known.all():
        return rows
    kept = is_known[rows.item_codes]
    examples = ", ".join(map(repr, rows.items.labels[~is_known][:_MOST_NAMED].tolist()))
    notify(
        f"Left out {(~kept).sum():,} rows with items that the model has not seen, "
        f"such as {examples}."
    )
    return rows[kept]


def _notify_if_outside(rows: Ratings, scale: Scale) -> None:
    """No error, since the scale is often just the range that the training data happened to have."""
    low, high = scale
    if len(outside := rows.values[(rows.values < low) | (rows.values > high)]):
        notify(
            f"{len(outside):,} new ratings, such as {outside[0]:g}, are outside the model's scale "
            f"of {low:g} to {high:g}. They are used as they are; check that the scales agree."
        )
