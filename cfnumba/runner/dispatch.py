"""Carrying out a list of tasks: here, in local processes, or on a cluster."""

import gc
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, suppress
from typing import Any, NamedTuple

import psutil
from joblib.externals import loky
from numba.core import event

from cfnumba.checks import Count, Jobs, check_value
from cfnumba.errors import CfnumbaError, ParameterError
from cfnumba.jit.threads import thread_count, use_threads
from cfnumba.progress import stage
from cfnumba.runner.commands import require_extra
from cfnumba.runner.folds import Folds
from cfnumba.runner.tasks import Outcome, Task
from cfnumba.runner.worker import Worker, describe_failure, few_rows_of, warm_up, warm_up_key

_RECOUNT_SECONDS = 1.0
# Each takes about half a gigabyte, and there are few slow kernels to share.
_MOST_COMPILERS = 5

_worker: Worker
"""In a worker's process."""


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
    tasks: list[Task], here: Worker, resources: Resources
) -> Generator[Outcome, None, None]:
    """The outcome of each task, as it ends. Closing the iterator lets the workers go."""
    if tasks and resources.scheduler is not None:
        from cfnumba.runner.cluster import ClusterPool

        yield from _run_in(ClusterPool(here.cuts, resources.scheduler), tasks)
        return
    _compile_on_every_core(tasks, here, resources.jobs or -1)
    if (n_workers := min(resources.workers, len(tasks))) > 1:
        yield from _run_in(ProcessPool(here.cuts, n_workers), tasks)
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


class ProcessPool:
    """Each worker is an executor of its own, since a death breaks the whole of an executor."""

    crash = loky.BrokenProcessPool

    def __init__(self, cuts: list[Folds], n_workers: int) -> None:
        self._setup = (cuts, max(thread_count() // n_workers, 1), os.getpid())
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


def _start(cuts: list[Folds], threads: int, parent: int) -> None:
    def end_with_parent() -> None:
        psutil.Process(parent).wait()
        os._exit(0)

    global _worker
    _worker = Worker(cuts, threads)
    # loky would take the work that runs share for a leak, and start the process again.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _run(packed_task: bytes) -> Outcome:
    return _worker.run_packed(packed_task)


def _compile_on_every_core(tasks: list[Task], here: Worker, jobs: int) -> None:
    """Warm the models up. If that has to compile, other processes start from the other end.

    Numba compiles on one core for each process. What the others compile comes through the disk
    cache, and they have all ended before any run is timed.
    """
    warm_ups, small = {}, None
    for task in tasks:
        if (task.cut, task.blank.fold) == (tasks[0].cut, tasks[0].blank.fold):
            fold = here.fold(task)
            if key := warm_up_key(task.model, fold, task.scoring):
                small = (small or few_rows_of(fold))._replace(features=fold.features)
                warm_ups[key] = (
                    task.model,
                    small,
                    task.scoring._replace(own=()),
                    task.jobs or jobs,
                )
    with use_threads(jobs):
        compilers = _Compilers(deque(warm_ups.values()), min(thread_count() - 1, _MOST_COMPILERS))
    with closing(compilers), event.install_listener("numba:compile", compilers):
        while warming := compilers.take(deque.popleft):
            warm_up(*warming)
        with stage("Waiting for the other cores to compile"):
            compilers.wait()


class _Compilers(event.Listener):
    """Processes that start when this one first compiles, and take from the end of `waiting`."""

    def __init__(self, waiting: deque[Any], n_processes: int) -> None:
        self._waiting, self._n_to_start = waiting, n_processes
        self._busy: dict[loky.ProcessPoolExecutor, threading.Lock] = {}

    def take(self, pop: Callable[[deque[Any]], Any]) -> Any:
        with suppress(IndexError):
            return pop(self._waiting)

    def on_start(self, _: Any) -> None:
        n_processes, self._n_to_start = min(self._n_to_start, len(self._waiting)), 0
        for _ in range(n_processes):
            with suppress(OSError, AssertionError):  # A daemon may have no children.
                setup: tuple[Any, ...] = ([], -1, os.getpid())
                executor = loky.ProcessPoolExecutor(1, initializer=_start, initargs=setup)
                self._busy[executor] = threading.Lock()
                # It is short-lived, and collecting would add a tenth to the compiling.
                started = executor.submit(gc.disable)
                threading.Thread(target=self._feed, args=(executor, started), daemon=True).start()

    def on_end(self, _: Any) -> None:
        pass

    def _feed(self, executor: loky.ProcessPoolExecutor, started: Future[None]) -> None:
        with suppress(Exception):  # What a process fails to compile, the run itself will.
            started.result()
            with self._busy[executor]:
                while warming := self.take(deque.pop):
                    executor.submit(warm_up, *warming).result()

    def wait(self) -> None:
        """For those that are at work, and not for any that is still starting."""
        for busy in self._busy.values():
            with busy:
                pass

    def close(self) -> None:
        self._waiting.clear()
        for executor in self._busy:
            executor.shutdown(kill_workers=True)
