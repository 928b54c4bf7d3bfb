"""Carrying out a list of tasks: here, in local processes, or on a cluster."""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, suppress
from typing import Any, NamedTuple

import psutil
from joblib.externals import loky

from cfnumba.checks import Count, Jobs, check_value
from cfnumba.errors import CfnumbaError, ParameterError
from cfnumba.jit.threads import thread_count
from cfnumba.progress import stage
from cfnumba.runner.commands import require_extra
from cfnumba.runner.plan.folds import Folds
from cfnumba.runner.plan.tasks import Outcome, Task
from cfnumba.runner.worker import Worker, describe_failure

_RECOUNT_SECONDS = 1.0


class Resources(NamedTuple):
    jobs: int | None = None
    """Threads for each run. None is every core, or a worker's share of them."""
    workers: int = 1
    scheduler: str | None = None

    def check(self) -> None:
        check_value("The runner", "jobs", self.jobs, Jobs)
        check_value("The runner", "workers", self.workers, Count)
        if self.scheduler is not None:
            if self.workers != 1:
                raise ParameterError("A scheduler has its own workers. Give only one of the two.")
            require_extra("cluster", "distributed", "A Dask scheduler")


def carry_out(
    tasks: list[Task], here: Worker, resources: Resources, study_id: str
) -> Generator[Outcome, None, None]:
    """The outcome of each task, as it ends. Closing the iterator lets the workers go."""
    if tasks and resources.scheduler is not None:
        from cfnumba.runner.cluster import ClusterPool

        yield from _run_in(ClusterPool(here.folds, resources.scheduler, study_id), tasks)
    elif (n_workers := min(resources.workers, len(tasks))) > 1:
        yield from _run_in(ProcessPool(here.folds, n_workers), tasks)
    else:
        for task in tasks:
            with stage(task.name):
                outcome = here.run(task)
            yield outcome


def _run_in(pool: Any, tasks: list[Task]) -> Iterator[Outcome]:
    """A worker holds one task at a time, so a crash has one suspect."""
    waiting = deque(tasks)
    running: dict[Future[Outcome], Task] = {}
    crowded: set[Future[Outcome]] = set()
    with closing(pool):
        while waiting or running:
            for _ in range(min(max(pool.size(), 1) - len(running), len(waiting))):
                task = waiting.popleft()
                running[pool.submit(task.packed())] = task
            if len(running) > 1:
                crowded.update(running)
            for future in wait(running, _RECOUNT_SECONDS, FIRST_COMPLETED).done:
                run, predictions = _outcome(future, running.pop(future), pool.crash)
                run = run.model_copy(update={"side_by_side": future in crowded})
                yield Outcome(run, predictions)


def _outcome(future: Future[Outcome], task: Task, crash: type[Exception]) -> Outcome:
    if future.cancelled():
        raise CfnumbaError("The workers are gone. Run the same command again to do what is left.")
    if isinstance(error := future.exception(), crash):
        problem = "The worker died during this run. If it ran out of memory, use fewer workers."
        return task.ended("failed", problem)
    return future.result() if error is None else task.ended("failed", describe_failure(error))


_worker: Worker


class ProcessPool:
    """Each worker is an executor of its own, since a death breaks the whole of an executor."""

    crash = loky.BrokenProcessPool

    def __init__(self, folds: Folds, n_workers: int) -> None:
        self._setup = (folds, max(thread_count() // n_workers, 1), os.getpid())
        self._n_workers = n_workers
        self._latest: dict[Future[Outcome], loky.ProcessPoolExecutor] = {}

    def size(self) -> int:
        return self._n_workers

    def submit(self, packed_task: bytes) -> Future[Outcome]:
        for finished in [task for task in self._latest if task.done()]:
            with suppress(self.crash):
                return self._give(self._latest.pop(finished), packed_task)
        fresh = loky.ProcessPoolExecutor(1, initializer=_start, initargs=self._setup)
        return self._give(fresh, packed_task)

    def _give(self, executor: loky.ProcessPoolExecutor, packed_task: bytes) -> Future[Outcome]:
        self._latest[future := executor.submit(_run, packed_task)] = executor
        return future

    def close(self) -> None:
        for executor in self._latest.values():
            executor.shutdown(kill_workers=True)


def _start(folds: Folds, threads: int, parent: int) -> None:
    def end_with_parent() -> None:
        psutil.Process(parent).wait()
        os._exit(0)

    global _worker
    _worker = Worker(folds, threads)
    # loky would take the work that runs share for a leak, and start the process again.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _run(packed_task: bytes) -> Outcome:
    return _worker.run_packed(packed_task)
