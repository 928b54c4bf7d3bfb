"""Where an epoch's time goes. A term runs for nanoseconds, less than it takes to read a clock.

So each worker only notes the part that it is in, and a Python thread samples the notes. Any epoch
notes its stages. To note each term would slow it, so that is a kernel of its own, which runs every
other epoch of a profiled fit, and only tells how to share out the time of the ordinary cells.
"""

import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from cfnumba.jit.atomics import StepCounters, note, notes_in
from cfnumba.jit.structs import PerWorker, Struct

STAGES = "waiting", "gathering sums", "opening sums", "closing sums", "scattering sums", "cells"
WAIT, GATHER, OPEN, CLOSE, SCATTER, CELL = range(len(STAGES))

_SECONDS_BETWEEN_SAMPLES = 0.0005


class Notes(PerWorker):
    """The part that each worker is in: one of `STAGES`, or after those a part of a cell."""

    parts: StepCounters

    def enter(self, part: int) -> None:
        note(self.parts, self.worker, part)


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

    def fetch(self, u: int, i: int) -> None:
        self._entered().fetch(u, i)

    def fetch_group(self, first: int, end: int) -> None:
        self._entered().fetch_group(first, end)

    def _run_phase(self, schedule: Any, group: int, block: int, phase: int) -> None:
        self.inner._run_phase(schedule, group, block, phase)


@dataclass
class _Epochs:
    """Some epochs' samples, which are pooled: a short epoch may get none."""

    seconds: list[float] = field(default_factory=list)
    samples: list[list[int]] = field(default_factory=list)
    delays: list[float] = field(default_factory=list)

    def mean(self, names: list[str]) -> dict[str, float]:
        if not self.samples:
            return {STAGES[WAIT]: fmean(self.seconds)} if self.seconds else {}
        # A late sampler has had to wait for a core, and most likely got that of an idle worker.
        is_on_time = np.array(self.delays) <= 2 * abs(np.median(self.delays))
        parts = np.array(self.samples)[is_on_time]
        counts = Counter(names[part] for part in parts.flat)
        return {name: fmean(self.seconds) * counts[name] / parts.size for name in sorted(counts)}


class Stopwatch:
    def __init__(self) -> None:
        self._names = list(STAGES)
        self.restart()

    def restart(self) -> None:
        """For a new training. Any before it was of a model inside this one."""
        self._noted, self._ordinary = _Epochs(), _Epochs()

    def noted(self, part: Any, name: str, notes: Notes) -> Noted:
        self._names.append(name)
        return Noted(part, notes, len(self._names) - 1)

    @contextmanager
    def epoch(self, notes: Notes, n_workers: int, is_noted: bool) -> Iterator[None]:
        parts, is_over = notes_in(notes.parts)[:n_workers], threading.Event()
        epochs, draw = self._noted if is_noted else self._ordinary, random.Random()

        def sample() -> None:
            while True:
                # At random moments, since even ones would find each epoch at the same places.
                gap, start = draw.expovariate(1 / _SECONDS_BETWEEN_SAMPLES), time.perf_counter()
                if is_over.wait(gap):
                    return
                epochs.samples.append(parts.tolist())
                epochs.delays.append(time.perf_counter() - start - gap)

        sampler = threading.Thread(target=sample)
        sampler.start()
        start = time.perf_counter()
        try:
            yield
        finally:
            epochs.seconds.append(time.perf_counter() - start)
            is_over.set()
            sampler.join()

    def mean_epoch(self) -> dict[str, float]:
        noted, ordinary = self._noted.mean(self._names), self._ordinary.mean(self._names)
        inside = {name: seconds for name, seconds in noted.items() if name not in STAGES}
        if not (ordinary and inside):
            return ordinary or noted
        scale = ordinary.pop("cells", 0) / sum(inside.values())
        return {name: scale * seconds for name, seconds in inside.items()} | ordinary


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
