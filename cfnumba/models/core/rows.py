"""Which of the rows given to `fit`, `fold_in` and `add_items` a model takes, and their weights."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from cfnumba.arrays import UNKNOWN, Floats
from cfnumba.data.feedback import Feedback
from cfnumba.data.frames import as_frame
from cfnumba.data.ratings import Ratings, as_ratings
from cfnumba.data.values import to_values
from cfnumba.errors import DataError, notify

_MOST_NAMED = 3


def sample_weights(given: Any, n_rows: int) -> Floats:
    weights = to_values(given, "weight")
    if len(weights) != n_rows:
        raise DataError(f"sample_weight has {len(weights):,} weights for {n_rows:,} rows.")
    if not (weights >= 0).all() or not weights.any():
        raise DataError("Each sample_weight must be 0 or more, and the weights can't all be zero.")
    return weights


def weighted_rows(X: Any, y: Any, sample_weight: Any) -> Ratings:
    """The rows with their weights multiplied. It is as if a row of weight 0 had not been given."""
    given = as_ratings(X, y, duplicates="keep")
    weights = sample_weights(sample_weight, len(given))
    kept = weights > 0
    if isinstance(X, Ratings) or scipy.sparse.issparse(X):
        rows = as_ratings(X, y)[kept]
    elif kept.all():
        rows = as_ratings(X, y)
    else:
        rows = as_ratings(as_frame(X)[kept], None if y is None else np.asarray(y)[kept])
    # Reading merges the repeats of a pair, which then takes the mean of their weights.
    pairs = Feedback.from_ratings(given)
    places = pairs.find(pairs.locate(given[kept], with_times=False))
    means = np.bincount(places, weights[kept]) / np.maximum(np.bincount(places), 1)
    weights = means[pairs.find(pairs.locate(rows, with_times=False))].astype(np.float32)
    return replace(rows, weights=weights if rows.weights is None else weights * rows.weights)


def foldable(rows: Ratings, training: Feedback) -> Ratings:
    """The rows that have known items, with a notice for whatever is left out or looks wrong."""
    is_known = training.items.find(rows.items) != UNKNOWN
    if not is_known.any():
        raise DataError(
            "The new ratings name no item that the model knows. Check for swapped or "
            "mismatched columns; for new items, use add_items."
        )
    if not is_known.all():
        kept = is_known[rows.item_codes]
        examples = ", ".join(map(repr, rows.items.labels[~is_known][:_MOST_NAMED].tolist()))
        notify(
            f"Left out {(~kept).sum():,} rows with items that the model has not seen, "
            f"such as {examples}."
        )
        rows = rows[kept]
    return on_scale(rows, training)


def on_scale(rows: Ratings, training: Feedback) -> Ratings:
    """Later rows as a fitted model takes them, with a notice if their values don't suit it."""
    if len(rows) == 0:
        raise DataError("The new ratings have no rows.")
    if training.scale is None:
        if (rows.values[~np.isnan(rows.values)] != 1).any():
            notify("The model was fitted without rating values, so the new ones are not used.")
        return replace(rows, values=np.full_like(rows.values, np.nan), scale=None)
    # No error, since the scale is often just the range that the training data happened to have.
    low, high = training.scale
    if len(outside := rows.values[(rows.values < low) | (rows.values > high)]):
        notify(
            f"{len(outside):,} new ratings, such as {outside[0]:g}, are outside the model's scale "
            f"of {low:g} to {high:g}. They are used as they are; check that the scales agree."
        )
    return rows
