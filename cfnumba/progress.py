"""Stages of long work: shown as progress bars on request, and timed without compile time."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from cfnumba.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")


@dataclass
class StageTime:
    name: str
    depth: int
    seconds: float = 0.0


class _CompileTime(threading.local):
    seconds = 0.0


compile_time = _CompileTime()
_bars: ContextVar["Progress | None"] = ContextVar("bars", default=None)
_recorded: ContextVar[list[StageTime] | None] = ContextVar("recorded", default=None)
_depth = ContextVar("depth", default=0)


def clock() -> float:
    """Seconds on a clock that stands still while this thread compiles or loads a kernel."""
    return time.perf_counter() - compile_time.seconds


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


@contextmanager
def stage(name: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Mark a stretch of work. Yields a function that advances it by some amount of `total`."""
    timing = StageTime(name, _depth.get())
    if (recorded := _recorded.get()) is not None:
        recorded.append(timing)
    started = clock()
    _depth.set(timing.depth + 1)
    try:
        with _bar("  " * timing.depth + name, total) as advance:
            yield advance
    finally:
        # An abandoned `batches` ends late, and must not undo what outer stages have restored.
        _depth.set(min(timing.depth, _depth.get()))
        timing.seconds = clock() - started


@contextmanager
def _bar(label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    bars = _bars.get()
    if bars is None:
        yield lambda amount: None
        return
    task = bars.add_task(printable(label), total=total)
    bars.start()
    try:
        yield lambda amount: bars.advance(task, amount)
    finally:
        bars.remove_task(task)
        if not bars.tasks:  # Left running, it would redraw over the results.
            _stop(bars)


def _stop(bars: "Progress") -> None:
    if bars.live.is_started:
        bars.stop()


def batches(name: str, total: int, size: int) -> Iterator[slice]:
    """Cut `range(total)` into slices as one stage. Ctrl-C is heard between two slices."""
    size = max(size, 1)
    with stage(name, total) as advance:
        for start in range(0, total, size):
            stop = min(start + size, total)
            yield slice(start, stop)
            advance(stop - start)


@contextmanager
def record_stages() -> Iterator[list[StageTime]]:
    """Collect the stages that run inside the block, in the order in which they start."""
    stages: list[StageTime] = []
    with holding(_recorded, stages), holding(_depth, 0):
        yield stages


def announce(message: str) -> None:
    """Print a line of status on standard error, if progress is being shown."""
    if (bars := _bars.get()) is not None:
        bars.console.out(*map(printable, message.split("\n")), sep="\n", highlight=False)


@contextmanager
def show_progress() -> Iterator[None]:
    """Draw a progress bar on standard error for every long stage inside the block.

    Examples
    --------
    >>> with cf.show_progress():
    ...     model = cf.Baseline().fit(cf.make_ratings(500))
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    try:
        with holding(_bars, bars):
            yield
    finally:
        _stop(bars)
