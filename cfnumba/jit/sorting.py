"""Grouping entries by user or item in linear time, at four bytes an entry.

Long arrays are cut into parts for Python's threads. Every fit starts here, and serial kernels
compile much sooner than parallel ones.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from cfnumba.arrays import Codes
from cfnumba.errors import LimitError
from cfnumba.jit.sparse import Indices, Offsets, Rows, count_keys, place_by_key
from cfnumba.jit.threads import on_threads, slices, thread_count

T = TypeVar("T", bound=np.generic)

MOST_ENTRIES = 2**32 - 1
_STRETCH = 1 << 21
_WORTH_A_THREAD = 1 << 17


def offsets(keys: Codes, n_keys: int) -> Offsets:
    """Where each key's run would start if the keys were sorted, and then the end."""
    counts = np.zeros(n_keys + 1, dtype=np.int64)
    count_keys(_read_only(keys), counts[1:])
    return np.cumsum(counts)


def group_by(keys: Codes, n_keys: int, order: Indices | None = None) -> tuple[Offsets, Indices]:
    """Sort positions (all of them, or `order`) stably by key. Keys are in `range(n_keys)`."""
    if len(keys) > MOST_ENTRIES:
        raise LimitError(f"{len(keys):,} rows is over the limit of {MOST_ENTRIES:,}. Use a sample.")
    keys = _read_only(keys if order is None else gather(keys, order))
    parts = _parts(len(keys), shortest=8 * n_keys)
    counts = np.zeros((len(parts), n_keys), dtype=np.int64)
    size = max(parts[0].stop, 1)
    _each(lambda part: count_keys(keys[part], counts[part.start // size]), parts)

    starts = np.concatenate([[0], np.cumsum(counts.sum(axis=0))])
    next_free, grouped = starts[:-1] + counts.cumsum(axis=0) - counts, np.empty(len(keys), "u4")

    def place(part: slice) -> None:
        positions = np.arange(part.start, part.stop, dtype="u4") if order is None else order[part]
        place_by_key(keys[part], positions, next_free[part.start // size], grouped)

    _each(place, parts)
    return starts, grouped


def gather(source: NDArray[T], positions: Indices) -> NDArray[T]:
    """`source[positions]`, a part at a time, so that NumPy's copy of the positions is small."""
    taken = np.empty(len(positions), dtype=source.dtype)
    parts = _parts(len(positions))
    _each(lambda part: source.take(positions[part], out=taken[part], mode="clip"), parts)
    return taken


def transposed(rows: Rows, n_columns: int) -> Rows:
    """The same entries, with a row for each column."""
    starts, order = group_by(rows.columns.view(np.int32), n_columns)
    owners = np.repeat(np.arange(len(rows.starts) - 1, dtype=np.uint32), np.diff(rows.starts))
    return Rows(starts, gather(owners, order), gather(rows.values, order))


def _each(job: Callable[[slice], object], parts: list[slice]) -> None:
    """One pass of a sort, on several threads and with its progress shown."""
    if len(parts) == 1:
        job(parts[0])
    else:
        on_threads(job, parts, "Sorting")


def _parts(total: int, shortest: int = 1) -> list[slice]:
    size = max(min(max(-(-total // thread_count()), _WORTH_A_THREAD), _STRETCH), shortest)
    return slices(total, size) or [slice(0, 0)]


def _read_only(keys: Codes) -> Codes:
    """Numba would compile each kernel twice: for locked arrays, and for writable ones."""
    view = keys.view()
    view.flags.writeable = False
    return view
