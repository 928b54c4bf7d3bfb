"""The history in a request, in any of the forms that people have at hand, as rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import issparse

from cfnumba.arrays import UNKNOWN, Codes
from cfnumba.data.assembly import ONE_USER
from cfnumba.data.columns.names import has_names, role_of
from cfnumba.data.events import Events
from cfnumba.data.feedback import Feedback, spans
from cfnumba.data.frames import as_column, as_frame, is_frame
from cfnumba.data.histories import later_events
from cfnumba.data.ids import Vocabulary
from cfnumba.data.ratings import Ratings
from cfnumba.data.values import to_values
from cfnumba.errors import DataError
from cfnumba.models.core.ranking import are_several, look_up
from cfnumba.models.core.rows import (
    check_within_scale,
    has_quantities,
    is_table,
    later_ratings,
    tell_of_unknown,
    without_values,
)

_VISITOR = np.array([None]), np.array([UNKNOWN], np.int32)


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
    history = history if type(history) is list else _plain(history)
    if _lists_items(history):
        rows, unknown = _listed_rows(history, training)
    else:
        whose = {"user": "none"} if _is_one_persons(history) else {}
        ratings = later_ratings(history, training, may_be_empty=True, **whose)
        rows = later_events(training, ratings)
        # Ratings that were read with no user belong to whoever is asked about.
        is_unnamed = ratings.user_ids.tolist() == [ONE_USER] and ONE_USER not in ids.tolist()
        owners = None if whose or (is_unnamed and users is not None) else ratings.users
        items = training.items.find(ratings.items)[rows.items]
        rows, unknown = rows._replace(items=items), ratings.items.labels[rows.items[items < 0]]
    if len(unknown):
        tell_of_unknown(unknown)
        rows = rows.select(rows.items != UNKNOWN)
    if owners is None and len(ids) != 1:
        raise DataError("This history is one person's. For several users, give rows with ids.")
    if owners is not None and users is None:
        ids, codes, several = owners.labels, training.users.find(owners), len(owners) != 1
    elif owners is not None:
        rows = _of_asked(rows, owners, ids)
    return Histories(ids, codes, rows, several)


def _plain(history: Any) -> Any:
    """A list of items or rows, a dict of item and number, or a table."""
    if issparse(history) and (history.ndim == 1 or history.shape[0] == 1):
        row = history.tocoo()
        return dict(zip(row.col.tolist(), row.data.tolist(), strict=True))
    if isinstance(history, pd.Series) and history.index.nlevels == 1:
        return _plain(_items_or_numbers(history))
    if isinstance(history, Mapping):
        is_nested = any(each is not None and are_several(each) for each in history.values())
        if not is_nested or "item" in map(role_of, history):
            return as_frame(history) if is_nested else history
        return [
            (user, item, *([theirs[item]] if isinstance(theirs, Mapping) else ()))
            for user, theirs in history.items()
            for item in (theirs if are_several(theirs) else [theirs])
        ]
    if isinstance(history, np.ndarray) and history.ndim == 1:
        return history if history.dtype.names else history.tolist()
    if isinstance(history, Ratings | pd.Series) or len(getattr(history, "shape", ())) == 2:
        return history
    if is_frame(history) and not hasattr(history, "__len__"):
        return as_frame(history)
    return list(as_column(history)) if are_several(history) else [history]


def _items_or_numbers(column: pd.Series) -> list[Any] | dict[Any, Any]:
    """A column of items, or one of numbers that is indexed by item, as a pivot table's row is."""
    role, index = role_of(column.name), column.index
    is_numeric = pd.api.types.is_numeric_dtype(column)
    if not is_numeric and any(map(are_several, column.dropna()[:1])):
        return column.to_dict()  # Lists of items, by user.
    if role == "item" or not is_numeric:
        return column.tolist()
    is_by_item = role_of(index.name) == "item" or not pd.api.types.is_numeric_dtype(index)
    if is_by_item or role in ("rating", "weight"):
        return column.dropna().to_dict()
    if index.name is None and column.name is None and isinstance(index, pd.RangeIndex):
        return column.tolist()
    raise DataError(
        "The history is a Series of numbers, and either they or its index could be the items. "
        "Give its .tolist() if they are the items, or its .dropna().to_dict() if they are ratings."
    )


def _lists_items(history: Any) -> bool:
    if type(history) is list:
        return not (history and are_several(history[0]))
    return isinstance(history, Mapping)


def _is_one_persons(table: Any) -> bool:
    """Whether no column could tell people apart: each has another role, or never varies."""
    if not is_table(table) or not has_names(frame := as_frame(table)):
        return False
    if "user" in map(role_of, [*frame.columns, *frame.index.names, frame.columns.name]):
        return False
    return all(role_of(name) or cells.astype(str).nunique() < 2 for name, cells in frame.items())


def _listed_rows(history: Any, training: Feedback) -> tuple[Events, Any]:
    """One person's rows, and the ids among them that are no known item."""
    ids, items = look_up(training.items, list(history), "item")
    (values := np.empty(len(items), np.float32)).fill(np.nan)
    rows = Events(np.zeros(len(items), np.int32), items, values)
    if type(history) is not list:
        numbers = to_values(list(history.values()))
        if training.scale is not None:
            check_within_scale(numbers, training.scale)
            rows = rows._replace(values=numbers)
        elif has_quantities(training):
            rows = rows._replace(weights=np.nan_to_num(numbers, nan=1))
        else:
            without_values(numbers)
    return rows, ids[items == UNKNOWN] if UNKNOWN in items.tolist() else ()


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
