"""Times inside `Ratings`: seconds since 1970, in four bytes where they are whole and fit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfnumba.arrays import Doubles, Flags

SECONDS_PER_DAY = 86_400

# As seconds this is the year 5138, and as milliseconds 1973, so larger numbers are a finer unit.
LARGEST_SECONDS = 1e11

PackedTimes = NDArray[Any]
"""int32 or float64. The type's lowest value marks a missing time, which so sorts first."""


def pack_times(seconds: Doubles) -> PackedTimes | None:
    missing = np.isnan(seconds)
    if missing.all():
        return None
    if max(np.nanmax(seconds), -np.nanmin(seconds)) < 2**31:
        packed = np.full(len(seconds), np.iinfo(np.int32).min, np.int32)
        np.copyto(packed, seconds, "unsafe", where=~missing)
        if ((packed == seconds) | missing).all():
            return packed
    return np.where(missing, -np.inf, seconds)


def lacks_time(times: PackedTimes) -> Flags:
    return times == (-np.inf if times.dtype.kind == "f" else np.iinfo(times.dtype).min)


def unpack_times(times: PackedTimes) -> Doubles:
    return np.where(lacks_time(times), np.nan, times)


def latest_time(times: Doubles, silent_days: float) -> float:
    """The newest time, unless a few rows are dated far ahead, as by a slip of the hand.

    Those are among the newest twentieth, and follow a silence that is longer than `silent_days` and
    than the time in which the twentieth before them came.
    """
    times = times[~np.isnan(times)]
    if len(times) == 0:
        return 0.0
    earlier, later = np.quantile(times, [0.9, 0.95], method="higher")
    newest = np.unique(times[times >= later])
    is_silence = np.diff(newest, append=np.inf) > max(
        silent_days * SECONDS_PER_DAY, later - earlier
    )
    return float(newest[is_silence.argmax()])


def as_datetimes(seconds: Doubles) -> NDArray[np.datetime64]:
    """In microseconds if any has a fraction of a second."""
    if (seconds % 1 > 0).any():
        return np.rint(seconds * 1e6).astype("datetime64[us]")
    return seconds.astype("datetime64[s]")
