"""The rows that a model is given: weighted for `fit`, or later, for a fold-in or one request."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import issparse

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.data.columns.events import weigh
from cfnumba.data.columns.names import are_numbered, role_of
from cfnumba.data.events import Events
from cfnumba.data.feedback import Feedback, spans
from cfnumba.data.frames import as_frame
from cfnumba.data.histories import later_events
from cfnumba.data.ids import Vocabulary
from cfnumba.data.ratings import Ratings, as_ratings
from cfnumba.data.values import Scale, row_number, to_values
from cfnumba.errors import DataError, notify
from cfnumba.models.core.ranking import are_several, look_up

_MOST_NAMED = 3
_VISITOR = np.array([None]), np.array([UNKNOWN], np.int32)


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


def later_ratings(given: Any, training: Feedback, **reading: Any) -> Ratings:
    """Rows for a fitted model, read and weighed in the terms that it was fitted in."""
    weights = training.event_weights
    rated = training.scale is not None
    rows = as_ratings(given, rated=rated, fitted_event_weights=weights, **reading)
    if training.times is not None and rows.time_problem is not None:
        raise DataError(f"The model uses each row's time. {rows.time_problem}")
    if weights and (events := rows.events) is not None and events.kinds is not None:
        signed = weigh(events.kinds, events.quantities, weights, row_number)
        rows = rows.with_events(Events(*events[:4], signed).select(signed != 0))
    if training.scale is not None:
        _check_scale(rows.values, training.scale)
    elif rows.n_ratings:
        rows = rows.with_values(_without_values(rows.values), None)
    return rows


def _check_scale(values: Floats, scale: Scale) -> None:
    low, high = scale
    if len(outside := values[(values < low) | (values > high)]):
        raise DataError(
            f"{len(outside):,} new ratings, such as {outside[0]:g}, are outside the model's scale "
            f"of {low:g} to {high:g}. Convert them. If the true scale is wider, give it as scale= "
            "(--scale) when you read the training data, and fit again."
        )


def _without_values(values: Floats) -> Floats:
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
    _tell_of_unknown(rows.items.labels[events.items[~is_known[events.items]]])
    return rows.with_events(events.select(is_known[events.items]))


def _tell_of_unknown(items: NDArray[Any]) -> None:
    examples = ", ".join(map(repr, list(dict.fromkeys(items.tolist()))[:_MOST_NAMED]))
    notify(
        f"Left out {len(items):,} rows with items that the model has not seen, such as {examples}."
    )


class Histories(NamedTuple):
    """Who is asked about in a request, and what they have done since the fit."""

    ids: NDArray[Any]
    codes: Codes
    """In the model, or `UNKNOWN`."""
    rows: Events
    """Of known items. Their users are places in `ids`."""
    are_several: bool


def read_history(users: Any, history: Any, training: Feedback) -> Histories:
    """From one person's items, their {item: rating}, or rows as `fold_in` takes them."""
    ids, codes = _VISITOR if users is None else look_up(training.users, users, "user")
    several, owners = users is not None and are_several(users), None
    history = list(history) if hasattr(history, "__next__") else history
    if _lists_items(history):
        rows, unknown = _listed_rows(history, training)
    else:
        table = history if isinstance(history, Ratings) or issparse(history) else as_frame(history)
        is_anonymous = isinstance(table, pd.DataFrame) and not _names_users(table)
        ratings = later_ratings(table, training, **({"user": "none"} if is_anonymous else {}))
        rows, owners = later_events(training, ratings), None if is_anonymous else ratings.users
        items = training.items.find(ratings.items)[rows.items]
        rows, unknown = rows._replace(items=items), ratings.items.labels[rows.items[items < 0]]
    if len(unknown):
        _tell_of_unknown(unknown)
        rows = rows.select(rows.items != UNKNOWN)
    if owners is None and len(ids) != 1:
        raise DataError("This history is one person's. For several users, give rows with ids.")
    if owners is not None and users is None:
        ids, codes, several = owners.labels, training.users.find(owners), len(owners) != 1
    elif owners is not None:
        rows = _of_asked(rows, owners, ids)
    return Histories(ids, codes, rows, several)


def _lists_items(history: Any) -> bool:
    if type(history) is list:
        return not (history and are_several(history[0]))
    if isinstance(history, Ratings):
        return False
    if isinstance(history, Mapping):
        return not any(each is not None and are_several(each) for each in history.values())
    if isinstance(history, tuple | set | frozenset):
        return _lists_items(list(history))
    is_records = getattr(getattr(history, "dtype", None), "names", None)
    return not are_several(history) or (len(getattr(history, "shape", ())) == 1 and not is_records)


def _listed_rows(history: Any, training: Feedback) -> tuple[Events, Any]:
    """One person's rows, and the ids among them that are no known item."""
    is_rated = type(history) is not list and isinstance(history, Mapping)
    ids, items = look_up(training.items, list(history) if is_rated else history, "item")
    if is_rated:
        values = to_values(list(history.values()))
        if training.scale is None:
            values = _without_values(values)
        else:
            _check_scale(values, training.scale)
    else:
        (values := np.empty(len(items), np.float32)).fill(np.nan)
    unknown = ids[items == UNKNOWN] if UNKNOWN in items.tolist() else ()
    return Events(np.zeros(len(items), np.int32), items, values), unknown


def _names_users(frame: pd.DataFrame) -> bool:
    names = [*frame.columns, *frame.index.names, frame.columns.name]
    return are_numbered(frame.columns) or "user" in map(role_of, names)


def _of_asked(rows: Events, owners: Vocabulary, asked: NDArray[Any]) -> Events:
    """The rows of each user who is `asked` about, under their place there."""
    _, places = look_up(owners, asked, "user")
    if len(owners) and (places == UNKNOWN).all():
        raise DataError(
            "The history has no row of any user who was asked about. Rows are (user, item, "
            "rating); for one person's ratings, give {item: rating}."
        )
    rows = rows.select(np.argsort(rows.users, kind="stable"))
    known = np.flatnonzero(places != UNKNOWN).astype(np.int32)
    whose, positions = spans(rows.users.searchsorted(np.arange(len(owners) + 1)), places[known])
    return rows.select(positions)._replace(users=known[whose])
