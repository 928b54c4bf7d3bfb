"""`Worker`: where one process does its runs, with the data and the work that they share."""

import time
import traceback
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from cfnumba.errors import CfnumbaError, LimitError
from cfnumba.jit.threads import thread_count, use_threads
from cfnumba.models.core.model import Model
from cfnumba.models.core.sharing import SharedWork
from cfnumba.runner.measuring import score, timed_fit
from cfnumba.runner.plan.folds import Fold, Folds
from cfnumba.runner.plan.model_spec import only_ranks, parameters_of, stops_early
from cfnumba.runner.plan.own_code import package_hash, unpack
from cfnumba.runner.plan.tasks import Outcome, Task
from cfnumba.runner.store.machine import this_machine, watch_memory
from cfnumba.runner.tuning import find_settings, with_settings

# What is larger is found again when it is needed, so that a run takes what one fit would.
_MOST_SHARED_BYTES = 1 << 28


class Worker:
    def __init__(self, folds: Folds, threads: int = -1) -> None:
        self.folds, self.threads = folds, threads
        # Runs come fold by fold, so the next one that is wanted is seldom far round.
        self._round = chain.from_iterable(repeat(folds))
        self._fold: Fold | None = None
        self._work = SharedWork()

    def fold(self, number: int) -> Fold:
        """Only one fold exists at a time, and its shared work goes with it."""
        if self._fold is None or self._fold.number != number:
            self._fold, self._work = None, SharedWork()
            self._fold = next(filter(lambda fold: fold.number == number, self._round))
        return self._fold

    def run_packed(self, packed_task: bytes) -> Outcome:
        """The result is stored under the sender's code hash, so the two must agree."""
        task, senders_code = unpack(packed_task)
        if package_hash() != senders_code:
            raise CfnumbaError("This worker has another version of cfnumba. Install the same one.")
        return self.run(task)

    def run(self, task: Task) -> Outcome:
        """Do one run. Whatever goes wrong in it goes into its record."""
        try:
            fold = self.fold(task.blank.fold).seen_by(task.uses_features)
            if task.optional and (problem := task.model._data_problem(fold.train)):
                return task.ended("left out", problem)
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
        started, scoring, jobs = time.perf_counter(), task.scoring, task.jobs or self.threads
        model, tuning = clone(task.model).set_params(n_jobs=jobs), None
        with watch_memory() as peak:
            if task.search:
                seed = task.blank.seed
                settings, tuning = find_settings(model, task.search, fold, scoring.ranking, seed)
                model = with_settings(model, settings)
            figures: dict[str, Any] = {"parameters": parameters_of(model), "tuning": tuning}
            held_out = None
            if stops_early(model):
                _, train, held_out, *_ = fold.for_validation()
                fold = fold._replace(train=train)
            elif "curves" in scoring.metrics and not fold.known and _has_a_curve(model):
                held_out = fold.test
            figures |= timed_fit(model, fold, self._work, held_out)
            if fold.known:
                model = model.fold_in(fold.known)
            figures |= score(model, fold.test, scoring)
            asked = self.folds.qualifying if scoring.qualifying else None
            predictions = model.predict(asked) if asked and model.predicts_ratings else None
        if not figures["metrics"] and "top_k" not in figures:
            return task.ended(
                "left out",
                "It ranks items and predicts no ratings. To measure it, have "
                '"ranking" among the metrics of an experiment file.',
            )
        with use_threads(jobs):
            figures |= {"threads": thread_count(), "peak_memory_mb": peak.megabytes}
        figures |= {"machine": this_machine(), "total_seconds": time.perf_counter() - started}
        return task.ended("done", **figures)._replace(qualifying=predictions)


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
