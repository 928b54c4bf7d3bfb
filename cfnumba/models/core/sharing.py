"""Letting the runs of a study compute their common baselines and neighbours once."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cfnumba.data.feedback import Feedback
from cfnumba.progress import clock, holding, stage

T = TypeVar("T")


@dataclass
class SharedWork:
    """Results kept between fits. Models must not change them."""

    results: dict[Hashable, tuple[Any, float]] = field(default_factory=dict)
    reused: list[tuple[str, float]] = field(default_factory=list)
    """Each step that was taken from here, with the seconds that it first took."""


_current: ContextVar[SharedWork | None] = ContextVar("shared_work", default=None)


def sharing(work: SharedWork) -> AbstractContextManager[SharedWork | None]:
    return holding(_current, work)


def shared(step: str, feedback: Feedback, settings: Hashable, compute: Callable[[], T]) -> T:
    """Run `compute` as a stage, unless a fit inside `sharing` has already done so."""
    work = _current.get()
    if work is None:
        with stage(step):
            return compute()
    key = (step, feedback.digest, settings)
    if key in work.results:
        work.reused.append((step, work.results[key][1]))
    else:
        started = clock()
        with stage(step):
            work.results[key] = compute(), clock() - started
    return work.results[key][0]
