"""The rows that a model is given: for `fit`, or later, in the terms that it was fitted in."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from cfnumba.arrays import UNKNOWN, Floats
from cfnumba.data.columns.events import weigh
from cfnumba.data.columns.names import has_names
from cfnumba.data.events import Events
from cfnumba.data.feedback import Feedback
from cfnumba.data.frames import as_frame, is_frame
from cfnumba.data.ids import Vocabulary, id_text
from cfnumba.data.ratings import Ratings, as_ratings, holds_times, is_triples
from cfnumba.data.values import Scale, row_number, to_values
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
    if isinstance(X, Ratings) or issparse(X):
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
    if (events := rows.events) is not None:
        scaled = events.amounts() * np.append(weights, np.float32(1))[events.entries]
        events = events._replace(weights=scaled, kinds=None, quantities=None)
    return replace(rows, weights=weights * rows.pairs().amounts(), events=events)


def implicit_rows(given: Any) -> Ratings:
    """A table with names is read as a log, so that a dislike or a refund doesn't pass for taste."""
    if is_table(given := _kept(given)) and has_names(as_frame(given)):
        return as_ratings(given, rating="none")
    return as_ratings(given, duplicates="keep")


def later_ratings(given: Any, training: Feedback, **reading: Any) -> Ratings:
    """Rows for a fitted model, read and weighed in the terms that it was fitted in."""
    weights, rated = training.event_weights, training.scale is not None
    if not rated and is_table(given := _kept(given)) and is_triples(frame := as_frame(given)):
        if holds_times(frame.iloc[:, 2]):
            reading["time"] = 2
        elif has_quantities(training):
            reading["weight"] = 2
    elif issparse(given) and has_quantities(training):
        given = Ratings.from_sparse(given, weights=True)
    rows = as_ratings(given, rated=rated, fitted_event_weights=weights, **reading)
    if rows.from_baskets:
        rows = _after_known_baskets(rows, training.users)
    if training.times is not None and rows.time_problem is not None:
        raise DataError(f"The model uses each row's time. {rows.time_problem}")
    if weights and (events := rows.events) is not None and events.kinds is not None:
        signed = weigh(events.kinds, events.quantities, weights, row_number)
        rows = rows.with_events(Events(*events[:4], signed).select(signed != 0))
    if training.scale is not None:
        check_within_scale(rows.values, training.scale)
    elif rows.n_ratings:
        rows = rows.with_values(without_values(rows.values), None)
    return rows


def _kept(given: Any) -> Any:
    """In a form that can be read twice."""
    if is_frame(given):
        return as_frame(given)
    return list(given) if isinstance(given, Iterator) else given


def is_table(given: Any) -> bool:
    return not (isinstance(given, Ratings) or issparse(given))


def has_quantities(training: Feedback) -> bool:
    """Whether a number beside an item is its quantity, as in a log that has weights."""
    return training.scale is None and training.weights is not None


def _after_known_baskets(baskets: Ratings, known: Vocabulary) -> Ratings:
    """Every file numbers its baskets from 1, and a new one must not join an old one."""
    last = max((int(t) for t in map(id_text, known.labels.tolist()) if t.isdecimal()), default=0)
    if last:
        notify(f"The new baskets are numbered from {last + 1:,}, after the model's own.")
    return replace(baskets, users=Vocabulary(baskets.users.labels + last), from_baskets=False)


def check_within_scale(values: Floats, scale: Scale) -> None:
    low, high = scale
    if len(outside := values[(values < low) | (values > high)]):
        raise DataError(
            f"{len(outside):,} new ratings, such as {outside[0]:g}, are outside the model's scale "
            f"of {low:g} to {high:g}. Convert them. If the true scale is wider, give it as scale= "
            "(--scale) when you read the training data, and fit again."
        )


def without_values(values: Floats) -> Floats:
    if (values[~np.isnan(values)] != 1).any():
        notify("The model was fitted without rating values, so the new ones are not used.")
    return np.full_like(values, np.nan)


def of_known_items(rows: Ratings, training: Feedback) -> Ratings:
    """The rows that `fold_in` can use, with a notice of the others."""
    if rows.n_items == 0:
        raise DataError("The new ratings have no rows.")
    is_known = training.items.find(rows.items) != UNKNOWN
    if not is_known.any():
        raise DataError(
            "The new ratings name no item that the model knows. Check for swapped or "
            "mismatched columns; for new items, use add_items."
        )
    if is_known.all():
        return rows
    events = rows.all_events()
    tell_of_unknown(rows.items.labels[events.items[~is_known[events.items]]])
    return rows.with_events(events.select(is_known[events.items]))


def tell_of_unknown(items: NDArray[Any]) -> None:
    examples = ", ".join(map(repr, list(dict.fromkeys(items.tolist()))[:_MOST_NAMED]))
    notify(
        f"Left out {len(items):,} rows with items that the model has not seen, such as {examples}."
    )
