"""Time biases: one for each user's day, each user's ten minutes, and each item's bin of time."""

import numpy as np

from cfnumba.arrays import Doubles, Integers
from cfnumba.data.feedback import Pairs
from cfnumba.data.times import SECONDS_PER_DAY

TIME_TERMS = ("day bias", "session bias", "item bin bias")

_SECONDS_PER_SESSION = 600
_ITEM_BINS = 30
_CODE_BITS, _PERIOD_BITS = 31, 30


def period_keys(pairs: Pairs, time_range: Doubles) -> list[Integers]:
    """For each of `TIME_TERMS`, the key of every pair's bias. A later term has larger keys."""
    first, last = time_range
    times = np.full(len(pairs.users), np.nan) if pairs.times is None else pairs.times
    times = np.nan_to_num(times, nan=last)
    periods = (
        (pairs.users, times // SECONDS_PER_DAY),
        (pairs.users, times // _SECONDS_PER_SESSION),
        (pairs.items, (times.clip(first, last) - first) * _ITEM_BINS // (last - first + 1)),
    )
    # Periods count from the middle of their bits, since those before 1970 are negative.
    middles = [(2 * term + 1) << (_PERIOD_BITS - 1) for term in range(len(periods))]
    return [
        ((middle + period.astype(np.int64)) << _CODE_BITS) + codes
        for middle, (codes, period) in zip(middles, periods, strict=True)
    ]
