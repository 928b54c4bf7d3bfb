"""Sharing out rows among Python's threads."""

from collections.abc import Callable

from cfnumba.jit.threads import on_threads, slices, thread_count

__all__ = ["on_threads", "share_rows", "slices"]


def share_rows(job: Callable[[slice], None], n_rows: int, name: str | None = None) -> None:
    on_threads(job, slices(n_rows, min(max(n_rows // (32 * thread_count()), 16), 2048)), name)
