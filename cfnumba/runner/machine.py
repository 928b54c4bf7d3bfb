"""The machine that a run happens on, how fast it can be, and the memory that a run takes."""

import platform
import re
import threading
import timeit
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

import joblib
import psutil

from cfnumba import __version__
from cfnumba.arrays import Floats
from cfnumba.jit.compiling import kernel
from cfnumba.jit.simd import WIDE_LANES, aligned_zeros, load_wide, store
from cfnumba.jit.threads import on_threads, use_threads
from cfnumba.runner.records import Machine

_SAMPLING_SECONDS = 0.02
_ROWS, _WIDTH = 32, 128  # 16 kB, which stays in the first-level cache.
_PASSES = 100_000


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


@cache
def most_weights_per_second(threads: int) -> float:
    """How fast so many threads can read a weight, multiply, add and write it: the best of seven."""
    matrices = [aligned_zeros(_ROWS, _WIDTH) for _ in range(threads)]
    with use_threads(threads):
        seconds = min(timeit.repeat(partial(on_threads, _step_often, matrices), number=1, repeat=7))
    return threads * _PASSES * _ROWS * _WIDTH / seconds


@kernel
def _step_often(weights: Floats) -> None:
    for _ in range(_PASSES):
        for row in range(len(weights)):
            for column in range(0, _WIDTH, WIDE_LANES):
                store(weights, row, column, 0.5 * load_wide(weights, row, column) + 1)


@dataclass
class Peak:
    megabytes: float = 0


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


@contextmanager
def watch_allocations() -> Iterator[Peak]:
    """The most that the block holds at once in Python, NumPy and Numba, known when it ends.

    Resident memory would depend on what earlier work left to the allocator.
    """
    peak, was_tracing = Peak(), tracemalloc.is_tracing()
    tracemalloc.start()
    tracemalloc.reset_peak()
    before, _ = tracemalloc.get_traced_memory()
    try:
        yield peak
        peak.megabytes = (tracemalloc.get_traced_memory()[1] - before) / 1e6
    finally:
        if not was_tracing:
            tracemalloc.stop()
