"""What each row of a log counts for: its quantity, its event, and the status of its order."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cfnumba.arrays import Flags, Floats, Integers
from cfnumba.data.columns.cells import is_missing
from cfnumba.data.columns.names import words
from cfnumba.data.columns.options import Options
from cfnumba.data.ids import factorize, id_text
from cfnumba.data.values import Place, quoted, to_values
from cfnumba.errors import DataError, notify

_UNDONE = "return(s|ed)?|refund(s|ed)?|cancel(s|l?ed|l?ation)?|void(ed)?|chargeback"
_UNDOING_EVENT = re.compile(
    rf"\b((order|item)?({_UNDONE})|remov(e|ed|al)(from\w+)?|(dis|un)like[sd]?|thumbs? ?down)\b"
)
_VOID_STATUS = re.compile(rf"\b({_UNDONE}|failed|declined|rejected)\b")
_NOT_QUITE = re.compile(r"\b(no|not|non|partial|partially|partly)\b")
_FALSE = {"0", "false", "f", "no", "n"}
_MOST_NAMED = 50


class EventColumn(NamedTuple):
    """What the rows of a log count for."""

    weights: Floats | None
    """Each row's signed weight, which is 0 if it counts for nothing. None if all are 1."""
    kinds: pd.Categorical | None
    """Each row's event in small letters, if there is a column of events."""


def read_events(columns: dict[str, Any], options: Options, place: Place) -> EventColumn:
    """From `columns` by role, out of which it takes those that it uses."""
    weights = kinds = None
    if "weight" in columns:
        weights = np.nan_to_num(to_values(columns.pop("weight"), "weight"), nan=1)
    if (void := _void_rows(columns)) is not None:
        weights = np.ones(len(void), np.float32) if weights is None else weights
        weights[void & (weights > 0)] = 0  # A negative quantity takes back another row's.
    if "event" in columns:
        events, codes = _texts(columns.pop("event"))
        places, names = pd.factorize(np.array([each.casefold() for each in events], dtype=object))
        kinds = pd.Categorical.from_codes(places[codes], pd.Index(names, dtype=object))
        weights = weigh(kinds, weights, options.event_weights or _usual_weights(events), place)
    return EventColumn(None if weights is None or (weights == 1).all() else weights, kinds)


def weigh(
    kinds: pd.Categorical,
    quantities: Floats | None,
    event_weights: Mapping[str, float],
    place: Place,
) -> Floats:
    """Each row's quantity, or 1, times the weight of its event."""
    weights = {id_text(event).casefold(): weight for event, weight in event_weights.items()}
    events, codes = _texts(kinds)
    if unknown := [event for event in events if event not in weights]:
        row = int(np.argmax(codes == events.index(unknown[0])))
        raise DataError(
            f"{place(row)} has the event {quoted(unknown[0])}, which has no weight. Add each of "
            f"({_named(unknown)}) to event_weights= (--event-weights); 0 leaves it out."
        )
    factors = np.array([weights[event] for event in events], dtype=np.float32)[codes]
    if quantities is None:
        return factors
    # A refund takes away, whether or not its quantity has a minus sign.
    return factors * np.where(factors < 0, abs(quantities), quantities)


def _usual_weights(events: list[str]) -> dict[str, float]:
    undoing = {event.casefold() for event in events if _says(_UNDOING_EVENT, event)}
    others = {event.casefold() for event in events} - undoing
    if undoing or len(others) > 1:
        groups = (undoing, -1), (others, 1)
        told = "; ".join(f"{weight} for {_named(sorted(of))}" for of, weight in groups if of)
        notify(f"The events weigh {told}. For others, set event_weights= (--event-weights).")
    return dict.fromkeys(undoing, -1.0) | dict.fromkeys(others, 1.0)


def _void_rows(columns: dict[str, Any]) -> Flags | None:
    """The rows of orders that were cancelled, refunded or never paid, if there are any."""
    orders = columns.pop("order", None)
    found, reasons = [], []
    for role in [role for role in columns if role.startswith(("status", "cancelled"))]:
        texts, codes = _texts(columns.pop(role))
        is_blank = np.array(list(map(is_missing, texts)), dtype=bool)
        if role.startswith("status"):
            is_void = np.array([_says(_VOID_STATUS, text) for text in texts], dtype=bool)
            reasons += np.array(texts, dtype=object)[is_void].tolist()
        else:
            is_void = ~is_blank & np.array([text.lower() not in _FALSE for text in texts], bool)
            reasons += ["cancelled"] * bool(is_void.any())
        void = is_void[codes]
        if orders is not None:  # A shop may write an order's status on its first line alone.
            numbers = factorize(pd.Series(orders))[0]
            void |= is_blank[codes] & np.isin(numbers, numbers[void & (numbers >= 0)])
        found.append(void)
    if not reasons:
        return None
    void = np.logical_or.reduce(found)
    notify(
        f"{void.sum():,} rows count for nothing, as their orders are marked "
        f"{_named(sorted(set(reasons)))}. To count them, weigh each status with event_weights= "
        "(--event-weights)."
    )
    return void


def is_undoing(cell: str) -> bool:
    """Whether a cell says nothing but that a row takes something back."""
    return _UNDOING_EVENT.fullmatch(" ".join(words(cell))) is not None


def _says(pattern: re.Pattern[str], text: str) -> bool:
    """Whether whole words of the text match, as in "orderCancelled" but not "not returned"."""
    spaced = " ".join(words(text))
    return bool(pattern.search(spaced)) and not _NOT_QUITE.search(spaced)


def _texts(column: Any) -> tuple[list[str], Integers]:
    """The distinct cells, of which an empty one is "", and each row's place among them."""
    codes, distinct = factorize(pd.Series(column))
    texts = [id_text(each).strip() for each in distinct.tolist()]
    if (codes < 0).any():
        return [*texts, ""], np.where(codes < 0, len(texts), codes.astype(np.int64))
    return texts, codes


def _named(events: list[str]) -> str:
    return ", ".join(map(quoted, events[:_MOST_NAMED])) + ", ..." * (len(events) > _MOST_NAMED)
