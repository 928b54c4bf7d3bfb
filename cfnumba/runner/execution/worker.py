"""`Worker`: where one process does its runs, with the data and the work that they share."""

import traceback
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from sklearn.base import clone

from cfnumba.errors import CfnumbaError, LimitError
from cfnumba.jit.threads import thread_count, use_threads
from cfnumba.models.core.model import Model
from cfnumba.models.core.sharing import SharedWork
from cfnumba.runner.execution.scoring import score
from cfnumba.runner.execution.search import find_settings, with_settings
from cfnumba.runner.execution.timing import timed_fit
from cfnumba.runner.plan.fingerprints import package_hash
from cfnumba.runner.plan.folds import Fold, Folds
from cfnumba.runner.plan.model_spec import only_ranks, parameters_of, stops_early
from cfnumba.runner.plan.own_code import unpack
from cfnumba.runner.plan.tasks import Outcome, Task
from cfnumba.runner.store.machine import this_machine, watch_memory


class Worker:
    def __init__(self, folds: Folds, threads: int = -1) -> None:
        self.folds, self.threads = folds, threads
        self._later: Iterator[Fold] = iter(())
        self._fold: Fold | None = None
        self._work = SharedWork()

    def fold(self, number: int) -> Fold:
        """Only one fold exists at a time, and its shared work goes with it."""
        at = self._fold.number if self._fold else 0
        if self._fold is None or at != number:
            self._fold, self._work = None, SharedWork()
            if not 0 < at < number:
                self._later, at = iter(self.folds), 0
            self._fold = next(islice(self._later, number - at - 1, None))
        return self._fold

    def run_packed(self, packed_task: bytes) -> Outcome:
        """The result is stored under the sender's code hash, so the two must agree."""
        task, senders_code = unpack(packed_task)
        if package_hash() != senders_code:
            raise CfnumbaError("This worker has another version of cfnumba. Install the same one.")
        return self.run(task)

    def run(self, task: Task) -> Outcome:
        """Do one run. Whatever goes wrong in it goes into its record."""
        if task.objection:
            return task.left_out(task.objection)
        try:
            return self._measure_making_room(task, task.jobs or self.threads)
        except Exception as error:
            if task.optional and isinstance(error, LimitError):
                return task.left_out(str(error))
            return task.failed(describe_failure(error))

    def _measure_making_room(self, task: Task, jobs: int) -> Outcome:
        had_shared_work = bool(self._work.results)
        try:
            return self._measure(task, jobs)
        except (LimitError, MemoryError):
            if not had_shared_work:
                raise
        self._work = SharedWork()
        return self._measure(task, jobs)

    def _measure(self, task: Task, jobs: int) -> Outcome:
        fold, scoring = self.fold(task.blank.fold), task.scoring
        model = clone(task.model).set_params(n_jobs=jobs)
        tuned: dict[str, Any] = {}
        if task.search:
            seed = task.blank.seed
            settings, tuning = find_settings(model, task.search, fold, scoring.ranking, seed)
            model = with_settings(model, settings)
            tuned = {"tuning": tuning, "parameters": parameters_of(model)}
        train, watched, validation = fold.train, None, None
        if stops_early(model):
            _, train, validation, *_ = fold.for_validation()
        elif "curves" in scoring.metrics and not fold.known and _has_a_curve(model):
            watched = fold.test
        with watch_memory() as peak:
            fit = timed_fit(
                model,
                train,
                self._work,
                implicit=fold.implicit,
                watched=watched,
                validation=validation,
            )
            if fold.known:
                model = model.fold_in(fold.known)
            scores = score(model, fold.test, scoring)
            asked = self.folds.qualifying if scoring.qualifying else None
            predictions = model.predict(asked) if asked and model.predicts_ratings else None
        if not scores["metrics"] and "top_k" not in scores:
            return task.left_out(
                "It ranks items and predicts no ratings. To measure it, have "
                '"ranking" among the metrics of an experiment file.'
            )
        with use_threads(jobs):
            setting = {"threads": thread_count(), "machine": this_machine(), **tuned}
        run = task.record(status="done", peak_memory_mb=peak.megabytes, **fit, **scores, **setting)
        return Outcome(run, predictions)


def _has_a_curve(model: Model) -> bool:
    return "n_epochs" in model.get_params(deep=False) and not only_ranks(model)


def describe_failure(error: BaseException) -> str:
    """Our own messages stand alone. Any other gets its type and its place."""
    if isinstance(error, CfnumbaError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[-1:]
    place = "".join(f" ({Path(frame.filename).name}, line {frame.lineno})" for frame in frames)
    return f"{type(error).__name__}: {error}{place}"
