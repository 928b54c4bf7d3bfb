"""Everything that kernels take on trust about a model, checked as it is saved and loaded.

A fault is a `ValueError` that says which part is wrong.
"""

import math
from types import UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cfnumba.arrays import UNKNOWN
from cfnumba.checks import check_value
from cfnumba.data.feature_rows import MOST_DEVIATIONS, Coding, FeatureRows
from cfnumba.data.feedback import Feedback
from cfnumba.data.ids import Vocabulary
from cfnumba.data.times import LARGEST_SECONDS
from cfnumba.data.values import LARGEST_RATING, check_scale
from cfnumba.models.core.coded import CodedModel
from cfnumba.models.core.state import Learned, declared_state, declared_types, is_ours


def check_vocabulary(ids: Vocabulary) -> None:
    labels = ids.labels
    _require(labels.ndim == 1 and labels.dtype in (np.int64, np.float64, object), "a list of ids")
    _require(len(ids) > 0 and ids.is_distinct, "a list of ids, which is empty or repeats one")


def check_feedback(feedback: Feedback) -> None:
    ids = feedback.users, feedback.items
    _require(all(isinstance(each, Vocabulary) for each in ids), "the ids of the ratings")
    starts, codes, size = feedback.starts, feedback.item_codes, len(feedback)
    _check_column(starts, np.int64, feedback.n_users + 1, "starts")
    _check_column(codes, np.uint32, size, "item_codes")
    _check_column(feedback.values, np.float32, size, "values")
    _check_column(feedback.seen, np.bool_, size, "seen")
    _require(size > 0 and _within(feedback.values, LARGEST_RATING), "values")
    if feedback.times is not None:
        _check_column(feedback.times, np.float64, size, "times")
        _require(_within(feedback.times, LARGEST_SECONDS), "times")
    if feedback.weights is not None:
        _check_column(feedback.weights, np.float32, size, "weights")
        _require(((feedback.weights > 0) & np.isfinite(feedback.weights)).all(), "weights")
    _require(feedback.scale is None or feedback.scale == check_scale(feedback.scale), "scale")
    _require(starts[0] == 0 and starts[-1] == size and (starts[1:] >= starts[:-1]).all(), "starts")
    rises = np.concatenate([[True], codes[1:] > codes[:-1], [True]])
    rises[starts] = True
    _require(rises.all() and codes.max() < feedback.n_items, "the order or range of item_codes")
    for rows, owners in zip((feedback.user_features, feedback.item_features), ids, strict=True):
        if rows is not None:
            _check_features(rows, len(owners))


def _check_features(rows: FeatureRows, n_rows: int) -> None:
    _require(isinstance(rows, FeatureRows) and isinstance(rows.matrix, csr_array), "the features")
    described = rows.codings, rows.header, rows.id_column
    check_value("Features", "columns", described, tuple[list[Coding], list[str], str])
    numbers = [(each.mean, each.spread, each.knee) for each in rows.codings]
    _require(np.isfinite(numbers).all() and rows.id_column in rows.header, "the features' columns")
    matrix = rows.matrix
    _require(matrix.shape == (n_rows, len(rows.names)), "the shape of the features")
    in_range = matrix.dtype == np.float32 and (np.abs(matrix.data) <= MOST_DEVIATIONS).all()
    _require(in_range and matrix.has_canonical_format, "the values of the features")


def check_fitted_model(model: CodedModel) -> None:
    """The learned state against its declarations. Feedback and inner models are checked apart."""
    _require(isinstance(model.feedback_, Feedback), "feedback_")
    sizes = _sizes(model.feedback_)
    types = declared_types(type(model))
    state = declared_state(model)
    for name, declared in state.items():
        place = f"{type(model).__name__}.{name}"
        _require(hasattr(model, name), f"{place}, which was never set")
        value = getattr(model, name)
        if declared.axes:
            _require(isinstance(value, np.ndarray), f"{place}, which is not a NumPy array")
            if declared.dtype is np.float32 and not is_ours(type(model)):
                declared = declared._replace(dtype=value.dtype.type)
            _check_array(value, declared, sizes, place)
        else:
            _require(_is_of_type(value, types.get(name, Any)), place)
            for part in value if isinstance(value, list | tuple) else [value]:
                _require(_suits(part, model.feedback_), place)
    for name, declared in state.items():
        if declared.indexes is not None and (codes := getattr(model, name)).size:
            in_range = int(codes.min()) >= UNKNOWN and codes.max() < sizes[declared.indexes]
            _require(in_range, f"the range of {type(model).__name__}.{name}")
    _require((model.item_counts_ >= 0).all(), "item_counts_")
    model._check_state()


def _check_array(array: Any, declared: Learned, sizes: dict[str, int], place: str) -> None:
    is_typed = array.dtype == declared.dtype and array.dtype.kind in "biuf"
    _require(is_typed, f"the type of {place}, which is {array.dtype}")
    _require(array.ndim == len(declared.axes), f"the shape of {place}")
    if declared.optional and len(array) == 0:
        return
    for axis, size in zip(declared.axes, array.shape, strict=True):
        _require(sizes.setdefault(axis, size) == size, f"the number of {axis} in {place}")
    is_finite = not np.isinf(array).any() if declared.gaps else np.isfinite(array).all()
    _require(is_finite, f"{place}, which is not finite")


def _suits(part: Any, feedback: Feedback) -> bool:
    if isinstance(part, CodedModel):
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
    _require(is_array and column.dtype == dtype and column.shape == (size,), name)


def _within(numbers: NDArray[Any], largest: float) -> bool:
    """NaN passes."""
    return not ((numbers > largest).any() or (numbers < -largest).any())


def _require(holds: Any, part: str) -> None:
    if not holds:
        raise ValueError(f"there is a fault in {part}")
