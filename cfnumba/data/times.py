"""Times inside `Ratings`: whole seconds since 1970, in four bytes where they fit."""

from typing import Any

import numpy as np
import pandas as pd

from cfnumba.arrays import Doubles, Integers
from cfnumba.errors import DataError

SECONDS_PER_DAY = 86_400

# As seconds this is the year 5138, and as milliseconds 1973, so larger numbers are a finer unit.
LARGEST_SECONDS = 1e11


def to_seconds(column: Any) -> Doubles:
    """Seconds since 1970 from datetimes, ISO dates or epoch numbers. NaN where there is none."""
    times = pd.Series(column).infer_objects()
    if pd.api.types.is_numeric_dtype(times):
        seconds = times.to_numpy(dtype=np.float64, na_value=np.nan)
        if np.isinf(seconds).any():
            raise DataError(f"Row {np.isinf(seconds).argmax()} has an infinite time. Correct it.")
        while (finer := np.abs(seconds) >= LARGEST_SECONDS).any():
            seconds = np.where(finer, seconds / 1000, seconds)
        return np.floor(seconds)
    moments = pd.to_datetime(times, format="ISO8601", utc=True, errors="coerce")
    if (unread := (moments.isna() & times.notna()).to_numpy()).any():
        row = int(unread.argmax())
        raise DataError(
            f"Row {row} has the time {times.iloc[row]!r}, which is not an ISO date. "
            "Convert the column with pandas.to_datetime and its format."
        )
    whole = moments.dt.tz_localize(None).to_numpy().astype("datetime64[s]")
    return np.where(np.isnat(whole), np.nan, whole.astype(np.int64))


def pack_times(seconds: Doubles) -> Integers | None:
    """The compact form, in which the type's lowest value marks a missing time."""
    missing = np.isnan(seconds)
    if missing.all():
        return None
    narrow = max(np.nanmax(seconds), -np.nanmin(seconds)) < 2**31
    dtype = np.int32 if narrow else np.int64
    return np.where(missing, np.iinfo(dtype).min, seconds).astype(dtype)


def unpack_times(times: Integers) -> Doubles:
    return np.where(times == np.iinfo(times.dtype).min, np.nan, times)
