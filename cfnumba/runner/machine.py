"""The machine that a run happens on, and the memory that it takes there."""

import platform
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import joblib
import psutil

from cfnumba import __version__
from cfnumba.runner.records import Machine

_SAMPLING_SECONDS = 0.02


@cache
def this_machine() -> Machine:
    libraries = {name: version(name) for name in ("numba", "numpy", "pandas", "scipy")}
    return Machine(
        cpu=_cpu_name(),
        cores=joblib.cpu_count(),
        memory_gb=round(psutil.virtual_memory().total / 1e9, 1),
        system=f"{platform.system()} {platform.machine()}",
        versions={"cfnumba": __version__, "python": platform.python_version(), **libraries},
    )


def _cpu_name() -> str:
    # On Linux, `platform` knows only the architecture.
    details = Path("/proc/cpuinfo")
    named = details.exists() and re.search(r"model name\s*: (.+)", details.read_text("utf-8"))
    return named[1] if named else platform.processor() or platform.machine()


@dataclass
class Peak:
    megabytes: int = 0


@contextmanager
def watch_memory() -> Iterator[Peak]:
    """Sample this process's resident memory during the block.

    The system's own high-water mark covers the whole process, so it would blame every run for the
    largest one before it.
    """
    peak, process, finished = Peak(), psutil.Process(), threading.Event()

    def sample() -> None:
        peak.megabytes = max(peak.megabytes, round(process.memory_info().rss / 1e6))

    def keep_sampling() -> None:
        while not finished.wait(_SAMPLING_SECONDS):
            sample()

    watcher = threading.Thread(target=keep_sampling, daemon=True)
    watcher.start()
    try:
        yield peak
    finally:
        finished.set()
        watcher.join()
        sample()
