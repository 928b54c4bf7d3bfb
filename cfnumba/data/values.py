"""What a column of values means: ratings on a scale, a marker for "not rated", or counts."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from cfnumba.arrays import Flags, Floats, Integers
from cfnumba.errors import DataError, ParameterError

Scale = tuple[float, float]
Place = Callable[[int], str]
"""Says where a row is, for a message: "Line 7"."""

# Squares of ratings, summed over a large data set, must stay finite in float32.
LARGEST_RATING = 1e12
MOST_STARS, MOST_POINTS = 10, 100
ENOUGH_TO_JUDGE = 10
"""Fewer values than this say nothing of their kind, and are taken as they come."""


def row_number(row: int) -> str:
    return f"Row {row} (counting from 0)"


def quoted(value: object) -> str:
    """A user's text for a message: short, and with no control character left live."""
    text = str(value)
    return repr(text if len(text) <= 80 else text[:77] + "...")


def to_values(column: Any, role: str = "rating") -> Floats:
    """A new float32 array, with NaN where there is no value."""
    if np.ndim(column) != 1:
        raise DataError(f"The {role}s must be one column, not of shape {np.shape(column)}.")
    numbers = given = np.asarray(column)
    is_bad: Any = False
    if given.dtype.kind not in "iuf" or np.ma.isMaskedArray(column):
        cells = pd.Series(column, copy=False)
        numbers = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        is_bad = np.isnan(numbers) & cells.notna().to_numpy()
    largest = np.float64(LARGEST_RATING)
    is_bad = is_bad | (numbers > largest) | (numbers < -largest)
    if is_bad.any():
        row = int(is_bad.argmax())
        raise DataError(
            f"{row_number(row)} has the {role} {quoted(given[row])}, which is not a "
            f"number within ±{LARGEST_RATING:g}. Correct it, or make it NaN for no {role}."
        )
    return numbers.astype(np.float32)


def check_scale(scale: Any) -> Scale:
    try:
        low, high = (float(end) for end in scale)
    except (TypeError, ValueError):
        low = high = np.nan
    if not -LARGEST_RATING <= low <= high <= LARGEST_RATING:
        raise ParameterError(f"scale={scale!r} must be the lowest and highest rating, as (1, 5).")
    return low, high


def resolve_scale(values: Floats, given: Scale | None, place: Place = row_number) -> Scale | None:
    """The scale that was given, once the values are seen to fit it, or else their range."""
    if np.isnan(values).all():
        return None
    if given is None:
        return float(np.nanmin(values)), float(np.nanmax(values))
    low, high = given
    if (outside := (values < low) | (values > high)).any():
        row = int(outside.argmax())
        raise DataError(
            f"{place(row)} has the rating '{values[row]:g}', outside the scale {low:g} to "
            f"{high:g}. Correct the rating or the scale. {_if_unrated(values[row])}"
        )
    return given


def check_ratings(values: Floats, place: Place, if_counts: str) -> None:
    """Refuse values that are probably not all ratings.

    `if_counts` is the remedy for counts, and is empty if the user has called the values ratings.
    """
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if counts.sum() < ENOUGH_TO_JUDGE or len(levels) < 3:
        return
    low, high = float(levels[0]), float(levels[-1])
    strays = _strays(levels, counts)
    mostly_ones = low == 1 and counts[0] > 0.6 * counts.sum()
    long_tailed = low >= 0 and high > 5 and np.average(levels, weights=counts) < high / 4
    if if_counts and (mostly_ones or (not strays.any() and (long_tailed or high > MOST_POINTS))):
        raise DataError(
            f"The values run from {low:g} to {high:g}, more like counts than ratings. Are they "
            f"weights or ratings? {if_counts}"
        )
    if strays.any():
        odd, sign = levels[strays][0], "far from the other ratings"
    elif low == -1 and levels[1] >= 0 and high >= 3:
        odd, sign = low, "the only value below 0"
    elif low == 0 and _towers(levels, counts):
        odd, sign = low, f"as do {counts[0] / counts.sum():.0%} of the rows"
    else:
        return
    low, high = np.floor(low), np.ceil(high)
    raise DataError(
        f"{place(int(np.argmax(values == odd)))} has the rating '{odd:g}', {sign}. Correct it "
        f"if it is a slip. {_if_unrated(odd)} If it is a real rating, set "
        f"scale=({low:g}, {high:g}) (--scale {low:g} {high:g})."
    )


def _if_unrated(value: float) -> str:
    return f"If it means 'not rated', set unrated={value:g} (--unrated {value:g})."


def _strays(levels: Floats, counts: Integers) -> Flags:
    """A few values far outside a short scale that the rest fill, as 99 among stars."""
    sizes = np.abs(levels)
    for top in MOST_STARS, MOST_POINTS:
        inside = sizes <= top
        if 3 <= inside.sum() < len(levels):
            edge = sizes[inside].max()
            are_few = (~inside).sum() <= 2 or counts[~inside].sum() < counts.sum() / 20
            is_filled = np.average(sizes[inside], weights=counts[inside]) >= edge / 4
            if are_few and is_filled and sizes[~inside].min() > 2 * edge:
                return ~inside
    return np.zeros(len(levels), dtype=bool)


def _towers(levels: Floats, counts: Integers) -> bool:
    """Whether 0 is far commoner than the low ratings beside it, beyond what chance would do."""
    n_low = counts[1:][levels[1:] <= max(levels[-1] / 5, min(levels[1], 1))].sum()
    is_scale = len(levels) > 3 and levels[1] >= 0.5
    return bool(is_scale and counts[0] > 2 * n_low + 3 * np.sqrt(counts[0] + n_low))
