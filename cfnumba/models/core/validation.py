"""Everything that kernels take on trust about a model, checked as it is saved and loaded.

A fault is a `ValueError` that says what was expected.
"""

import math
from types import UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cfnumba.arrays import UNKNOWN
from cfnumba.checks import Finite, check_value
from cfnumba.data.events import Events
from cfnumba.data.feature_rows import MOST_DEVIATIONS, Coding, FeatureRows
from cfnumba.data.feedback import Feedback
from cfnumba.data.ids import Vocabulary
from cfnumba.data.times import LARGEST_SECONDS
from cfnumba.data.values import LARGEST_RATING, check_scale
from cfnumba.models.core.model import Model
from cfnumba.models.core.state import Learned, declared_types


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("cfnumba.")


def check_vocabulary(ids: Vocabulary) -> None:
    labels = ids.labels
    is_column = labels.ndim == 1 and labels.dtype in (np.int64, np.float64, object)
    _require(is_column and len(ids) > 0 and ids.is_distinct, "ids must be a list with no repeats")


def check_feedback(feedback: Feedback) -> None:
    ids = feedback.users, feedback.items
    _require(all(isinstance(each, Vocabulary) for each in ids), "the ratings must have ids")
    starts, codes, size = feedback.starts, feedback.item_codes, len(feedback)
    _check_column(starts, np.int64, feedback.n_users + 1, "starts")
    _check_column(codes, np.uint32, size, "item_codes")
    _check_column(feedback.seen, np.bool_, size, "seen")
    _check_rows(feedback.values, feedback.times, feedback.weights)
    _require(feedback.weights is None or (feedback.weights > 0).all(), "weights must be above 0")
    is_scale = feedback.scale is None or feedback.scale == check_scale(feedback.scale)
    _require(is_scale, "scale must be the lowest and highest rating")
    is_rising = starts[0] == 0 and starts[-1] == size and (starts[1:] >= starts[:-1]).all()
    _require(is_rising, f"starts must rise from 0 to {size:,}")
    rises = np.concatenate([[True], codes[1:] > codes[:-1], [True]])
    rises[starts] = True
    in_order = rises.all() and codes.max() < feedback.n_items
    _require(in_order, f"each user's item_codes must rise, and be below {feedback.n_items:,}")
    for rows, owners in zip((feedback.user_features, feedback.item_features), ids, strict=True):
        if rows is not None:
            _check_features(rows, len(owners))
    check_value("Feedback", "event_weights", feedback.event_weights, dict[Any, Finite] | None)
    if feedback.merged_events is not None:
        _check_events(feedback.merged_events, feedback)


def _check_rows(values: Any, times: Any, weights: Any) -> None:
    _check_column(values, np.float32, size := len(values), "values")
    is_valid = size > 0 and _within(values, LARGEST_RATING)
    _require(is_valid, f"there must be values, all within ±{LARGEST_RATING:g}")
    if times is not None:
        _check_column(times, np.float64, size, "times")
        _require(_within(times, LARGEST_SECONDS), f"times must be within ±{LARGEST_SECONDS:g}")
    if weights is not None:
        _check_column(weights, np.float32, size, "weights")
        _require(np.isfinite(weights).all(), "weights must be finite")


def _check_events(events: Events, feedback: Feedback) -> None:
    _check_rows(events.values, events.times, events.weights)
    for codes, size in (events.users, feedback.n_users), (events.items, feedback.n_items):
        _check_column(codes, np.int32, len(events.values), "the codes of the events")
        _require(0 <= codes.min() <= codes.max() < size, f"events need codes below {size:,}")
    _require((np.diff(events.users) >= 0).all(), "events must be in order of their users")
    are_alike = (events.times is None) == (feedback.times is None)
    _require(are_alike and all(each is None for each in events[5:]), "events must suit the entries")


def _check_features(rows: FeatureRows, n_rows: int) -> None:
    is_sparse = isinstance(rows, FeatureRows) and isinstance(rows.matrix, csr_array)
    _require(is_sparse, "the features must be sparse rows")
    described = rows.codings, rows.header, rows.id_column
    check_value("Features", "columns", described, tuple[list[Coding], list[str], str])
    numbers = [(each.mean, each.spread, each.knee) for each in rows.codings]
    _require(np.isfinite(numbers).all(), "the means and spreads of the features must be finite")
    _require(rows.id_column in rows.header, "the features' header must have their id column")
    matrix, shape = rows.matrix, (n_rows, len(rows.names))
    _require(matrix.shape == shape, f"the features must have the shape {shape}, not {matrix.shape}")
    in_range = matrix.dtype == np.float32 and (np.abs(matrix.data) <= MOST_DEVIATIONS).all()
    _require(in_range, f"the values of the features must be float32 within ±{MOST_DEVIATIONS:g}")
    _require(matrix.has_canonical_format, "each row of the features must be in order")


def check_fitted_model(model: Model) -> None:
    """The learned state against its declarations. Feedback and inner models are checked apart."""
    _require(isinstance(model.feedback_, Feedback), "feedback_ must hold the training data")
    sizes = _sizes(model.feedback_)
    types = declared_types(type(model))
    state = model._declared_state()
    for name, declared in state.items():
        place = f"{type(model).__name__}.{name}"
        _require(hasattr(model, name), f"{place} is declared, but was never set")
        value = getattr(model, name)
        found = f"and is a {type(value).__name__}"
        if declared.axes:
            _require(isinstance(value, np.ndarray), f"{place} must be a NumPy array, {found}")
            if declared.dtype is np.float32 and not is_built_in(type(model)):
                declared = declared._replace(dtype=value.dtype.type)
            _check_array(value, declared, sizes, place)
        else:
            expected = types.get(name, Any)
            _require(_is_of_type(value, expected), f"{place} must be {expected}, {found}")
            for part in value if isinstance(value, list | tuple) else [value]:
                suits = _suits(part, model.feedback_)
                _require(suits, f"{place} must be finite, or a model that was fitted on its data")
    for name, declared in state.items():
        if declared.indexes is not None and (codes := getattr(model, name)).size:
            size, place = sizes[declared.indexes], f"{type(model).__name__}.{name}"
            in_range = int(codes.min()) >= UNKNOWN and codes.max() < size
            _require(in_range, f"the codes in {place} must be from -1 to {size - 1:,}")
    _require((model.item_counts_ >= 0).all(), "item_counts_ must not be negative")
    model._check_state()


def _check_array(array: Any, declared: Learned, sizes: dict[str, int], place: str) -> None:
    is_typed = array.dtype == declared.dtype and array.dtype.kind in "biuf"
    _require(
        is_typed, f"{place} must hold numbers of type {declared.dtype.__name__}, not {array.dtype}"
    )
    _require(
        array.ndim == len(declared.axes),
        f"{place} must have the axes {declared.axes}, and has the shape {array.shape}",
    )
    if declared.optional and len(array) == 0:
        return
    for axis, size in zip(declared.axes, array.shape, strict=True):
        _require(
            sizes.setdefault(axis, size) == size,
            f"{place} must have {sizes[axis]:,} {axis}, and has {size:,}",
        )
    is_finite = not np.isinf(array).any() if declared.gaps else np.isfinite(array).all()
    _require(is_finite, f"{place} must be finite")


def _suits(part: Any, feedback: Feedback) -> bool:
    if isinstance(part, Model):
        return hasattr(part, "feedback_") and _sizes(part.feedback_) == _sizes(feedback)
    return math.isfinite(part) if isinstance(part, float | np.floating) else True


def _sizes(feedback: Feedback) -> dict[str, int]:
    return {"users": feedback.n_users, "items": feedback.n_items, "entries": len(feedback)}


def _is_of_type(value: Any, annotation: Any) -> bool:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(_is_of_type(value, part) for part in parts)
    if origin is list:
        return isinstance(value, list) and all(_is_of_type(each, parts[0]) for each in value)
    if annotation in (int, float):
        plain = value.item() if isinstance(value, np.generic) else value
        return isinstance(plain, int | annotation)
    kind = origin or annotation
    return kind is Any or not isinstance(kind, type) or isinstance(value, kind)


def _check_column(column: Any, dtype: type, size: int, name: str) -> None:
    is_array = isinstance(column, np.ndarray)
    _require(
        is_array and column.dtype == dtype and column.shape == (size,),
        f"{name} must be {size:,} numbers of type {dtype.__name__}",
    )


def _within(numbers: NDArray[Any], largest: float) -> bool:
    """NaN passes."""
    return not ((numbers > largest).any() or (numbers < -largest).any())


def _require(holds: Any, expected: str) -> None:
    if not holds:
        raise ValueError(expected)
