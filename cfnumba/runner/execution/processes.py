"""Workers as processes on this machine."""

import os
import signal
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress

import psutil
from joblib.externals import loky

from cfnumba.jit.threads import thread_count
from cfnumba.runner.execution.worker import Worker
from cfnumba.runner.plan.folds import Folds
from cfnumba.runner.plan.tasks import Outcome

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
