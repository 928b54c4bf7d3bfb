"""Grouping entries by user or item in linear time, at four bytes an entry."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from cfnumba.arrays import Codes
from cfnumba.errors import LimitError
from cfnumba.jit.sparse import Indices, Offsets, count_keys, place_by_key
from cfnumba.progress import batches

T = TypeVar("T", bound=np.generic)

MOST_ENTRIES = 2**32 - 1
_STRETCH = 1 << 23


def offsets(keys: Codes, n_keys: int) -> Offsets:
    """Where each key's run would start if the keys were sorted, and then the end."""
    counts = np.zeros(n_keys + 1, dtype=np.int64)
    count_keys(_read_only(keys), counts[1:])
    return np.cumsum(counts)


def group_by(keys: Codes, n_keys: int, order: Indices | None = None) -> tuple[Offsets, Indices]:
    """Sort positions (all of them, or `order`) stably by key. Keys are in `range(n_keys)`."""
    if len(keys) > MOST_ENTRIES:
        raise LimitError(f"{len(keys):,} rows is over the limit of {MOST_ENTRIES:,}. Use a sample.")
    starts = offsets(keys, n_keys)
    next_free, grouped = starts.copy(), np.empty(len(keys), dtype=np.uint32)
    for part in batches("Sorting", len(keys), _STRETCH):
        positions = (
            np.arange(part.start, part.stop, dtype=np.uint32) if order is None else order[part]
        )
        place_by_key(_read_only(keys), positions, next_free, grouped)
    return starts, grouped


def gather(source: NDArray[T], positions: Indices) -> NDArray[T]:
    """`source[positions]`, a stretch at a time, so that NumPy's copy of the positions is small."""
    taken = np.empty(len(positions), dtype=source.dtype)
    for part in batches("Sorting", len(positions), _STRETCH):
        source.take(positions[part], out=taken[part], mode="clip")
    return taken


def _read_only(keys: Codes) -> Codes:
    """Numba would compile each kernel twice: for locked arrays, and for writable ones."""
    view = keys.view()
    view.flags.writeable = False
    return view
