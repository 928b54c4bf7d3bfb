"""Where an epoch's time goes. In a profiled fit, two kinds of epoch take turns.

In one, each worker clocks its stages, and the rest of its time is waiting. A term runs for less
time than it takes to read a clock. So in the other, which is a kernel of its own, each worker notes
the term that it is in, and a Python thread samples the notes. That shares out the cells' time.
"""

import random
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from cfnumba.arrays import Doubles, Integers
from cfnumba.jit.atomics import COUNTER_SPACING, StepCounters, cycles, new_counters, note, notes_in
from cfnumba.jit.compiling import kernel
from cfnumba.jit.structs import PerWorker, Struct

STAGES = "gathering sums", "opening sums", "closing sums", "scattering sums", "cells"
GATHER, OPEN, CLOSE, SCATTER, CELL = range(len(STAGES))

_SECONDS_BETWEEN_SAMPLES = 0.0005


class Notes(PerWorker):
    """What each worker tells a stopwatch."""

    parts: StepCounters
    """The part of a cell that it is in, or 0."""
    stage_cycles: Integers
    is_clocked: bool

    def enter(self, part: int) -> None:
        note(self.parts, self.worker, part)

    def begin(self, stage: int) -> None:
        if self.is_clocked:
            self.stage_cycles[self.worker, stage] -= cycles()

    def end(self, stage: int) -> None:
        if self.is_clocked:
            self.stage_cycles[self.worker, stage] += cycles()
            self.enter(0)


def new_notes(n_workers: int) -> Notes:
    stage_cycles = np.zeros((n_workers, COUNTER_SPACING), np.int64)
    return Notes(0, new_counters(n_workers), stage_cycles, running_stopwatch.get() is not None)


@kernel
def _cycles_now() -> int:
    return cycles()


class Noted(Struct):
    """Any part of a cell, such as a term, which notes when it runs."""

    inner: Any
    notes: Notes
    part: int

    def _entered(self) -> Any:
        self.notes.enter(self.part)
        return self.inner

    def score(self, u: int, i: int, row: int) -> float:
        return self._entered().score(u, i, row)

    def vector(self, owner: int, row: int) -> Any:
        return self._entered().vector(owner, row)

    def update(self, first: Any, second: Any, third: Any, fourth: Any) -> None:
        self._entered().update(first, second, third, fourth)

    def find(self, u: int, i: int, row: int, worker: int) -> int:
        return self._entered().find(u, i, row, worker)

    def find_early(self, u: int, i: int, row: int, worker: int) -> None:
        self._entered().find_early(u, i, row, worker)

    def fetch(self, u: int, i: int) -> None:
        self._entered().fetch(u, i)

    def fetch_group(self, first: int, end: int) -> None:
        self._entered().fetch_group(first, end)

    def _run_phase(self, schedule: Any, group: int, block: int, phase: int) -> None:
        self.inner._run_phase(schedule, group, block, phase)


class Stopwatch:
    def __init__(self) -> None:
        self._names = ["no part"]
        self.restart()

    def restart(self) -> None:
        """For a new training. Any before it was of a model inside this one."""
        self._clocked: list[Doubles] = []
        self._samples: Counter[int] = Counter()

    def noted(self, part: Any, name: str, notes: Notes) -> Noted:
        self._names.append(name)
        return Noted(part, notes, len(self._names) - 1)

    @contextmanager
    def clocking(self, notes: Notes, n_workers: int) -> Iterator[None]:
        notes.stage_cycles[:] = 0
        first_cycle, start = _cycles_now(), time.perf_counter()
        yield
        seconds, all_cycles = time.perf_counter() - start, _cycles_now() - first_cycle
        shares = notes.stage_cycles.sum(axis=0)[: len(STAGES)] / (n_workers * all_cycles)
        self._clocked.append(seconds * np.append(shares, 1 - shares.sum()))

    @contextmanager
    def sampling(self, notes: Notes) -> Iterator[None]:
        is_over, draw = threading.Event(), random.Random()

        def sample() -> None:
            # At random moments, since even ones would find each epoch at the same places.
            while not is_over.wait(draw.expovariate(1 / _SECONDS_BETWEEN_SAMPLES)):
                self._samples.update(filter(None, notes_in(notes.parts).tolist()))

        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            yield
        finally:
            is_over.set()
            sampler.join()

    def mean_epoch(self) -> dict[str, float]:
        if not self._clocked:
            return {}
        stages = dict(zip((*STAGES, "waiting"), np.mean(self._clocked, 0).tolist(), strict=True))
        in_cells = stages.pop("cells") if self._samples else 0.0
        parts: dict[str, float] = defaultdict(float)
        for part, count in sorted(self._samples.items()):
            parts[self._names[part]] += in_cells * count / self._samples.total()
        return parts | {stage: seconds for stage, seconds in stages.items() if seconds}


running_stopwatch: ContextVar[Stopwatch | None] = ContextVar("running_stopwatch", default=None)


@contextmanager
def epoch_parts() -> Iterator[dict[str, float]]:
    """At the end, this holds the seconds of a mean epoch, by stage and by each term's class.

    They are a mean over the workers, and so add up to the time on the clock.
    """
    seconds: dict[str, float] = {}
    token = running_stopwatch.set(stopwatch := Stopwatch())
    try:
        yield seconds
    finally:
        running_stopwatch.reset(token)
    seconds.update(stopwatch.mean_epoch())
