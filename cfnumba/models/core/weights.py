"""Putting the `sample_weight` of `fit` on its rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from cfnumba.data.duplicates import merge_duplicates
from cfnumba.data.ratings import Ratings, as_ratings
from cfnumba.data.values import resolve_scale, to_values
from cfnumba.errors import DataError


def weighted_rows(X: Any, y: Any, sample_weight: Any) -> Ratings:
    """The rows with their weights multiplied. It is as if a row of weight 0 had not been given."""
    rows, weights = as_ratings(X, y, duplicates="keep"), to_values(sample_weight, "weight")
    if len(weights) != len(rows):
        raise DataError(f"sample_weight has {len(weights):,} weights for {len(rows):,} rows.")
    if not (weights >= 0).all() or not weights.any():
        raise DataError("Each sample_weight must be 0 or more, and they can't all be zero.")
    if rows.weights is not None:
        weights *= rows.weights
    rows = replace(rows[weights > 0], weights=weights[weights > 0])
    if not isinstance(X, Ratings):
        is_log = y is None and np.all(rows.values == 1)
        values = np.full_like(rows.values, np.nan) if is_log else rows.values
        rows = replace(rows, values=values, scale=resolve_scale(values, None))
    return merge_duplicates(rows, "last")
