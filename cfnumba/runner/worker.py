"""`Worker`: where one process does its runs, with the data and the work that they share."""

import traceback
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from cfnumba.data.ratings import Ratings
from cfnumba.errors import CfnumbaError, LimitError
from cfnumba.jit.threads import thread_count, use_threads
from cfnumba.models.core.model import Model
from cfnumba.models.core.sharing import SharedWork
from cfnumba.progress import clock, stage
from cfnumba.runner.folds import Fold, Folds
from cfnumba.runner.machine import this_machine, watch_memory
from cfnumba.runner.measuring import score, timed_fit
from cfnumba.runner.model_spec import (
    automatic_values,
    classes_in,
    only_ranks,
    parameters_of,
    stops_early,
)
from cfnumba.runner.own_code import package_hash, unpack
from cfnumba.runner.tasks import Outcome, Scoring, Task
from cfnumba.runner.tuning import find_settings, with_settings

# What is larger is found again when it is needed, so that a run takes what one fit would.
_MOST_SHARED_BYTES = 1 << 28
_WARM_UP_USERS, _WARM_UP_ITEMS, _WARM_UP_ROWS = 100, 200, 4000

_warm: set[str] = set()
"""Each `warm_up_key` that this process has been through."""


class Worker:
    def __init__(self, cuts: list[Folds], threads: int = -1) -> None:
        self.cuts, self.threads = cuts, threads
        self._at: tuple[int, int] | None = None
        self._round: Iterator[Fold] = iter(())
        self._fold: Fold | None = None
        self._work = SharedWork()

    def fold(self, task: Task) -> Fold:
        """Only one fold exists at a time, and its shared work goes with it."""
        if self._fold is None or self._at != (task.cut, task.blank.fold):
            if self._at is None or self._at[0] != task.cut:
                # Runs come fold by fold, so the next one that is wanted is seldom far round.
                self._round = chain.from_iterable(repeat(self.cuts[task.cut]))
            self._at, self._fold, self._work = (task.cut, task.blank.fold), None, SharedWork()
            self._fold = next(filter(lambda fold: fold.number == task.blank.fold, self._round))
        return self._fold.seen_by(task.uses_features)

    def run_packed(self, packed_task: bytes) -> Outcome:
        """The result is stored under the sender's code hash, so the two must agree."""
        task, senders_code = unpack(packed_task)
        if package_hash() != senders_code:
            raise CfnumbaError("This worker has another version of cfnumba. Install the same one.")
        return self.run(task)

    def run(self, task: Task) -> Outcome:
        """Do one run. Whatever goes wrong in it goes into its record."""
        try:
            fold = self.fold(task)
            if task.optional and (problem := task.model._data_problem(fold.train)):
                return task.ended("left out", problem)
            warm_up(task.model, fold, task.scoring, task.jobs or self.threads)
            self._trim_shared_work()
            return self._measure(task, fold)
        except Exception as error:
            is_excused = task.optional and isinstance(error, LimitError)
            return task.ended("left out" if is_excused else "failed", describe_failure(error))

    def _trim_shared_work(self) -> None:
        sizes = {key: _n_bytes(result) for key, (result, _) in self._work.results.items()}
        while sum(sizes.values()) > _MOST_SHARED_BYTES:
            largest = max(sizes, key=sizes.__getitem__)
            del sizes[largest], self._work.results[largest]

    def _measure(self, task: Task, fold: Fold) -> Outcome:
        started, scoring, jobs = clock(), task.scoring, task.jobs or self.threads
        model, tuning = clone(task.model).set_params(n_jobs=jobs), None
        with watch_memory() as peak:
            if task.search:
                seed = task.blank.seed
                settings, tuning = find_settings(model, task.search, fold, scoring, seed)
                model = with_settings(model, settings)
            figures: dict[str, Any] = {"parameters": parameters_of(model), "tuning": tuning}
            model, measured = _fit_and_score(model, fold, scoring, self._work)
            figures |= measured
            asked = self.cuts[task.cut].qualifying if scoring.qualifying else None
            predictions = model.predict(asked) if asked and model.predicts_ratings else None
        if not figures["metrics"] and "top_k" not in figures:
            return task.ended(
                "left out",
                "It ranks items and predicts no ratings. To measure it, have "
                '"ranking" among the metrics of an experiment file.',
            )
        with use_threads(jobs):
            figures |= {"threads": thread_count(), "peak_memory_mb": peak.megabytes}
        figures |= {"machine": this_machine(), "total_seconds": clock() - started}
        return task.ended("done", **figures)._replace(qualifying=predictions)


def _fit_and_score(
    model: Model, fold: Fold, scoring: Scoring, work: SharedWork
) -> tuple[Model, dict[str, Any]]:
    held_out = None
    if stops_early(model):
        # Newcomers are folded in only after training, so they can't tell when to stop.
        kind = "random" if fold.known else fold.split.kind
        inner = fold._replace(split=fold.split.model_copy(update={"kind": kind})).for_validation()
        fold, held_out = fold._replace(train=inner.train), inner.test
    elif "curves" in scoring.metrics and not fold.known and _has_a_curve(model):
        held_out = fold.test
    figures = timed_fit(model, fold, work, held_out) | {"automatic": automatic_values(model)}
    if fold.known:
        model = model.fold_in(fold.known)
    return model, figures | score(model, fold, scoring)


def warm_up_key(model: Model, fold: Fold, scoring: Scoring) -> str | None:
    """What decides the kernels of a run. None if it needs no warm-up, or can have none."""
    if not all(each.__module__.startswith("cfnumba.") for each in classes_in(model)):
        return None  # The user's code is called only as the study says.
    switches = [v for v in parameters_of(model).values() if type(v) not in (int, float)]
    train = fold.train
    data = bool(train.n_ratings), train.times is None, train.weights is None, fold.split.kind
    key = repr((type(model), switches, data, list(fold.features), scoring.metrics))
    return None if key in _warm else key


def warm_up(model: Model, fold: Fold, scoring: Scoring, jobs: int) -> None:
    """Go through a run on a few rows, so that no timed one pays for the first call of a kernel."""
    if (key := warm_up_key(model, fold, scoring)) is None:
        return
    _warm.add(key)
    model = clone(model).set_params(n_jobs=jobs)
    if "n_epochs" in model.get_params(deep=False):
        model.set_params(n_epochs=2)
    # Whatever these few rows can't do is no fault of the study's.
    with stage("Warming up"), warnings.catch_warnings(action="ignore"), suppress(Exception):
        small = few_rows_of(fold).for_validation()
        _fit_and_score(model, small, scoring._replace(own=()), SharedWork())


def few_rows_of(fold: Fold) -> Fold:
    """A small fold of the same kind, from its busiest users and items."""

    def thinned(rows: Ratings, most: int) -> Ratings:
        return rows[:: len(rows) // most + 1]

    rows = thinned(fold.train, 50 * _WARM_UP_ROWS)
    for side, most in ("item_codes", _WARM_UP_ITEMS), ("user_codes", _WARM_UP_USERS):
        codes = getattr(rows, side)
        rows = rows[np.isin(codes, np.argsort(np.bincount(codes))[-most:])]
    rows = thinned(rows, _WARM_UP_ROWS)
    implicit = fold.implicit and rows
    return fold._replace(train=rows, test=rows, implicit=implicit, known=None, validation=None)


def _n_bytes(result: Any) -> int:
    if isinstance(result, tuple):
        return sum(map(_n_bytes, result))
    return result.nbytes if isinstance(result, np.ndarray) else 0


def _has_a_curve(model: Model) -> bool:
    """Only cfnumba's own loop may watch the test split: another might steer by what it sees."""
    is_our_loop = type(model)._fit.__module__.startswith("cfnumba.")
    return is_our_loop and "n_epochs" in model.get_params(deep=False) and not only_ranks(model)


def describe_failure(error: BaseException) -> str:
    """Our own messages stand alone. Any other gets its type and its place."""
    if isinstance(error, CfnumbaError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[-1:]
    place = "".join(f" ({Path(frame.filename).name}, line {frame.lineno})" for frame in frames)
    return f"{type(error).__name__}: {error}{place}"
