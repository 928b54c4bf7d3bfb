"""Times inside `Ratings`: whole seconds since 1970, in four bytes where they fit."""

import numpy as np

from cfnumba.arrays import Doubles, Integers

SECONDS_PER_DAY = 86_400

# As seconds this is the year 5138, and as milliseconds 1973, so larger numbers are a finer unit.
LARGEST_SECONDS = 1e11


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
