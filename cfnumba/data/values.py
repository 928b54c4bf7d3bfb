"""Rating values and their scale."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from cfnumba.arrays import Floats
from cfnumba.errors import DataError, ParameterError

Scale = tuple[float, float]
Place = Callable[[int], str]
"""Says where a row is, for a message: "Line 7"."""

# Squares of ratings, summed over a large data set, must stay finite in float32.
LARGEST_RATING = 1e12


def row_number(row: int) -> str:
    return f"Row {row} (counting from 0)"


def to_values(column: Any, role: str = "rating") -> Floats:
    """A new float32 array, with NaN for a missing rating."""
    if np.ndim(column) != 1:
        raise DataError(f"The {role}s must be one column, not of shape {np.shape(column)}.")
    given = pd.Series(column)
    numbers = pd.to_numeric(given, errors="coerce")
    bad = (numbers.isna() & given.notna()) | (numbers.abs() > LARGEST_RATING)
    if bad.any():
        row = int(bad.to_numpy(dtype=bool, na_value=False).argmax())
        raise DataError(
            f"Row {row} (counting from 0) has the {role} {str(given.iloc[row])!r}, which is not a "
            f"number within ±{LARGEST_RATING:g}. Correct it, or make it NaN for no {role}."
        )
    return numbers.to_numpy(dtype=np.float32, na_value=np.nan, copy=True)


def check_scale(scale: Any) -> Scale:
    try:
        low, high = (float(end) for end in scale)
    except (TypeError, ValueError):
        low = high = np.nan
    if not -LARGEST_RATING <= low <= high <= LARGEST_RATING:
        raise ParameterError(f"scale={scale!r} must be the lowest and highest rating, as (1, 5).")
    return low, high


def resolve_scale(values: Floats, given: Scale | None) -> Scale | None:
    """The scale that was given, once the values are seen to fit it, or else their range."""
    if given is None:
        if np.isnan(values).all():
            return None
        return float(np.nanmin(values)), float(np.nanmax(values))
    low, high = check_scale(given)
    if (outside := (values < low) | (values > high)).any():
        row = int(outside.argmax())
        raise DataError(
            f"Row {row} (counting from 0) has the rating {values[row]:g}, outside the scale "
            f"{low:g} to {high:g}. Correct the rating or the scale."
        )
    return low, high
