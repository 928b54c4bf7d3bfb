"""Sharing out slices among Python's threads. Serial kernels compile far sooner than `prange`."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import TypeVar

from cfnumba.jit.threads import thread_count
from cfnumba.progress import stage

T = TypeVar("T")

_SHARES_PER_THREAD = 32
_FEWEST_ROWS, _MOST_ROWS = 16, 2048

# Starting threads takes as long as a short job. Each caller keeps its own, so jobs can nest.
_pools = threading.local()


def slices(total: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, total)) for first in range(0, total, size)]


def on_threads(job: Callable[[slice], T], parts: Sequence[slice]) -> Iterator[T]:
    """The result of `job` for each part, in order. It gains only where it lets go of the GIL."""
    if (n_threads := thread_count()) == 1 or len(parts) <= 1:
        yield from map(job, parts)
        return
    job(slice(0, 0))  # Any compiling is announced and timed on the caller's thread.
    if getattr(_pools, "size", None) != n_threads:
        _pools.size, _pools.pool = n_threads, ThreadPoolExecutor(n_threads)
    yield from _pools.pool.map(job, parts)


def share_rows(job: Callable[[slice], None], n_rows: int, name: str | None = None) -> None:
    """Call `job` on runs of independent rows, several for each thread, since some take longer.

    With a `name`, its progress is shown.
    """
    size = min(max(n_rows // (_SHARES_PER_THREAD * thread_count()), _FEWEST_ROWS), _MOST_ROWS)
    with stage(name, n_rows) if name else nullcontext(lambda _: None) as advance:
        for _ in on_threads(job, slices(n_rows, size)):
            advance(size)
