"""Working through rows by user or by item, without sorting them all at once."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfnumba.arrays import Codes, Integers
from cfnumba.progress import stage

_STRETCH = 1 << 22


def count_codes(codes: Codes, n_codes: int) -> Integers:
    counts = np.zeros(n_codes, dtype=np.int64)
    np.add.at(counts, codes, 1)  # bincount would first copy the codes at twice the size.
    return counts


def whole_groups(name: str, codes: Codes) -> Iterator[Integers]:
    """Row numbers, a few million at a time, by rising code. A code's rows come in one batch."""
    ends = np.cumsum(count_codes(codes, codes.max() + 1))
    batch_of_code = (ends - 1) // _STRETCH
    _, firsts = np.unique(batch_of_code, return_index=True)
    with stage(name, len(codes)) as advance:
        for first, stop in zip(firsts.tolist(), [*firsts[1:].tolist(), len(ends)], strict=True):
            rows = np.flatnonzero((codes >= first) & (codes < stop))
            if len(rows):
                yield rows
            advance(len(rows))


def places_from_last(users: Codes, times: NDArray[Any], n: int) -> Integers:
    """How many of the same user's rows follow each row in time, up to `n`. Ties go by row."""
    places = np.empty(len(users), dtype=np.min_scalar_type(n))
    for rows in whole_groups("Ordering by time", users):
        rows = rows[np.lexsort((times[rows], users[rows]))]
        last = np.searchsorted(users[rows], users[rows], side="right") - 1
        places[rows] = np.minimum(last - np.arange(len(rows)), n)
    return places
