"""Times inside `Ratings`: whole seconds since 1970, in four bytes where they fit."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from cfnumba.arrays import Doubles, Integers
from cfnumba.errors import DataError

SECONDS_PER_DAY = 86_400

# As seconds this is the year 5138, and as milliseconds 1973, so larger numbers are a finer unit.
LARGEST_SECONDS = 1e11

# Such as 20200131. As seconds, they would all fall within one month of 1970.
_FIRST_COMPACT_DATE, _LAST_COMPACT_DATE = 19000101, 20991231


def to_seconds(column: Any) -> Doubles:
    """Seconds since 1970 from datetimes, ISO dates or epoch numbers. NaN where there is none."""
    times = pd.Series(column).infer_objects()
    if not pd.api.types.is_datetime64_any_dtype(times):
        with suppress(TypeError, ValueError):
            times = pd.to_numeric(times)
    if pd.api.types.is_numeric_dtype(times):
        return from_epoch(times.to_numpy(dtype=np.float64, na_value=np.nan))
    return _from_dates(times)


def from_epoch(numbers: Doubles) -> Doubles:
    """Seconds from numbers in seconds or a finer unit, or from dates such as 20200131."""
    if np.isinf(numbers).any():
        raise DataError(f"Row {np.isinf(numbers).argmax()} has an infinite time. Correct it.")
    if not ((numbers < _FIRST_COMPACT_DATE) | (numbers > _LAST_COMPACT_DATE)).any():
        with suppress(DataError):
            return _from_dates(pd.Series(np.floor(numbers)).astype("Int64").astype("string"))
    while (finer := np.abs(numbers) >= LARGEST_SECONDS).any():
        numbers = np.where(finer, numbers / 1000, numbers)
    return np.floor(numbers)


def _from_dates(times: pd.Series) -> Doubles:
    moments = pd.to_datetime(times, format="ISO8601", utc=True, errors="coerce")
    whole = moments.dt.tz_localize(None).to_numpy().astype("datetime64[s]")
    seconds = np.where(np.isnat(whole), np.nan, whole.astype(np.int64))
    if (unread := ~(np.abs(seconds) < LARGEST_SECONDS) & times.notna().to_numpy()).any():
        row = int(unread.argmax())
        raise DataError(
            f"Row {row} has the time {times.iloc[row]!r}, which is not an ISO date before the "
            "year 5000. Convert the column with pandas.to_datetime and its format."
        )
    return seconds


def pack_times(seconds: Doubles) -> Integers | None:
    """The compact form, in which the type's lowest value marks a missing time."""
    missing = np.isnan(seconds)
    if missing.all():
        return None
    narrow = max(np.nanmax(seconds), -np.nanmin(seconds)) < 2**31
    dtype = np.int32 if narrow else np.int64
    packed: Integers = np.full(len(seconds), np.iinfo(dtype).min, dtype)
    np.copyto(packed, seconds, "unsafe", where=~missing)
    return packed


def unpack_times(times: Integers) -> Doubles:
    return np.where(times == np.iinfo(times.dtype).min, np.nan, times)
