"""Lists of neighbours of uneven length, and cutting the work on them into bounded calls."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse

from cfnumba.arrays import Doubles, Integers
from cfnumba.jit.sparse import Offsets
from cfnumba.models.neighbors.neighbor_kernels import Lists
from cfnumba.progress import stage

STEPS_PER_CALL = 1 << 29
PLACES_PER_CALL = 1 << 21
BYTES_PER_PLACE = 12


def starts_of(lengths: Integers) -> Offsets:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def empty_lists(lengths: Integers) -> Lists:
    starts = starts_of(lengths)
    codes, weights, values = (np.zeros(starts[-1], t) for t in (np.uint32, np.float32, np.float32))
    return Lists(starts, codes, weights, values)


def owners(lists: Lists) -> Integers:
    """The list that each place belongs to."""
    return np.repeat(np.arange(len(lists.starts) - 1), np.diff(lists.starts))


def compacted(lists: Lists) -> Lists:
    """Without the unfilled places."""
    filled = np.flatnonzero(lists.weights != 0)
    starts, codes, weights, values = lists
    return Lists(np.searchsorted(filled, starts), codes[filled], weights[filled], values[filled])


def joined(parts: list[Lists]) -> Lists:
    lengths = np.concatenate([np.diff(part.starts) for part in parts])
    _, *arrays = zip(*parts, strict=True)
    return Lists(starts_of(lengths), *map(np.concatenate, arrays))


def as_matrix(lists: Lists, width: int) -> scipy.sparse.csr_array:
    # SciPy widens the columns to match the offsets, and scikit-learn refuses wide ones.
    starts = lists.starts.astype(np.int32 if lists.starts[-1] < 2**31 else np.int64)
    parts = (lists.weights, lists.codes.view(np.int32), starts)
    return scipy.sparse.csr_array(parts, shape=(len(starts) - 1, width))


def calls(name: str, steps: Doubles, places: Integers) -> Iterator[slice]:
    """Cut jobs into slices that are each short in time and small in memory, as one stage."""
    loads = np.concatenate([[0], np.cumsum(steps / STEPS_PER_CALL + places / PLACES_PER_CALL)])
    start = 0
    with stage(name, loads[-1]) as advance:
        while start < len(steps):
            stop = max(int(np.searchsorted(loads, loads[start] + 1, "right")) - 1, start + 1)
            yield slice(start, stop)
            advance(loads[stop] - loads[start])
            start = stop
