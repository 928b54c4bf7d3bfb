"""Refusing a job that can't fit, before it allocates."""

from pathlib import Path

import psutil

from cfnumba.errors import LimitError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_TOO_SMALL_TO_CHECK = 16_000_000


def available_bytes() -> int:
    """The least of free memory, what `ulimit -v` leaves, and what a container's limit leaves."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS"):
        address_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_limit != psutil.RLIM_INFINITY:
            room.append(address_limit - used.vms)
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        room.append(int(limit) - used.rss)
    return max(min(room), 0)


def require_memory(n_bytes: float, purpose: str, remedy: str) -> None:
    """Raise `LimitError` unless `n_bytes` more can be allocated."""
    if n_bytes > _TOO_SMALL_TO_CHECK and n_bytes > (available := available_bytes()):
        raise LimitError(
            f"{purpose} needs {n_bytes / 1e9:,.2f} GB of memory, "
            f"and {available / 1e9:,.2f} GB is available. {remedy}"
        )
