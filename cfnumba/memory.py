"""Refusing a job that can't fit, before it allocates."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from cfnumba.errors import LimitError

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_TOO_SMALL_TO_CHECK = 16_000_000


def available_bytes() -> int:
    """The least of free memory, what `ulimit -v` leaves, and what each cgroup's limit leaves."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS"):
        address_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_limit != psutil.RLIM_INFINITY:
            room.append(address_limit - used.vms)
    for limit_file in _cgroup_limit_files():
        with suppress(OSError, ValueError):  # A group with no limit has no file, or says "max".
            room.append(int(limit_file.read_text()) - (_held_by(limit_file.parent) or used.rss))
    return max(min(room), 0)


def _cgroup_limit_files() -> Iterator[Path]:
    """Containers, Slurm and systemd set their limits on the process's group or on one above it."""
    lines = []
    with suppress(OSError):
        lines = _MEMBERSHIP.read_text().splitlines()
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if not controllers:
            root, file_name = _CGROUPS, "memory.max"
        elif "memory" in controllers.split(","):  # Version 1.
            root, file_name = _CGROUPS / "memory", "memory.limit_in_bytes"
        else:
            continue
        steps = Path(group).parts[1:]
        # A container may be told its group's whole path, but see only the end of it.
        while steps and not root.joinpath(*steps).is_dir():
            steps = steps[1:]
        yield from (root.joinpath(*steps[:depth], file_name) for depth in range(len(steps) + 1))


def _held_by(group: Path) -> int:
    """What all of a group's processes hold. Cached files don't count, since they make way."""
    with suppress(OSError):
        sizes = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        names = ("total_rss", "total_shmem") if "total_rss" in sizes else ("anon", "shmem")
        return sum(int(sizes.get(name, 0)) for name in names)
    return 0


def require_memory(n_bytes: float, purpose: str, remedy: str) -> None:
    """Raise `LimitError` unless `n_bytes` more can be allocated."""
    if n_bytes > _TOO_SMALL_TO_CHECK and n_bytes > (available := available_bytes()):
        raise LimitError(
            f"{purpose} needs {n_bytes / 1e9:,.2f} GB of memory, "
            f"and {available / 1e9:,.2f} GB is available. {remedy}"
        )
