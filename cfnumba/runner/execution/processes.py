"""Workers as processes on this machine."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from multiprocessing.connection import Connection

from cfnumba.errors import CfnumbaError
from cfnumba.jit.threads import thread_count
from cfnumba.runner.execution.pools import run_packed
from cfnumba.runner.execution.worker import Worker
from cfnumba.runner.plan.fingerprints import package_hash
from cfnumba.runner.plan.folds import Folds
from cfnumba.runner.plan.tasks import Outcome

_bench: Worker


class ProcessPool:
    """Each worker is an executor of its own, since a death breaks the whole of an executor."""

    crash: type[Exception] = BrokenProcessPool

    def __init__(self, folds: Folds, n_workers: int) -> None:
        self._folds, self._n_workers = folds, n_workers
        self._threads = max(thread_count() // n_workers, 1)
        self._context = multiprocessing.get_context("spawn")
        self._workers_end, self._lifeline = self._context.Pipe(duplex=False)
        self._latest: dict[ProcessPoolExecutor, Future[Outcome] | None] = {}

    def size(self) -> int:
        return self._n_workers

    def submit(self, packed_task: bytes) -> Future[Outcome]:
        while True:
            self._fill()
            worker = next(w for w, task in self._latest.items() if task is None or task.done())
            try:
                future = worker.submit(_run, packed_task, package_hash(), self._threads)
            except BrokenProcessPool:
                del self._latest[worker]
            else:
                self._latest[worker] = future
                return future

    def _fill(self) -> None:
        """Start the workers that are lacking, and give each the data."""
        fresh = [
            ProcessPoolExecutor(1, self._context, _start, (self._workers_end,))
            for _ in range(self._n_workers - len(self._latest))
        ]
        self._latest |= dict.fromkeys(fresh)
        for delivery in [worker.submit(_receive, self._folds) for worker in fresh]:
            if delivery.exception() is not None:
                raise CfnumbaError(
                    "A worker could not start. Each needs memory for its own copy of the data, "
                    'and a script must call the runner under `if __name__ == "__main__":`.'
                ) from delivery.exception()

    def close(self) -> None:
        self._lifeline.close()
        for worker in self._latest:
            worker.shutdown(cancel_futures=True)
        self._workers_end.close()


def _start(lifeline: Connection) -> None:
    """A worker ends the moment its parent lets go of the lifeline, or is killed."""

    def wait_for_the_end() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_the_end, daemon=True).start()


def _receive(folds: Folds) -> None:
    global _bench
    _bench = Worker(folds)


def _run(packed_task: bytes, expected_code: str, threads: int) -> Outcome:
    return run_packed(_bench, packed_task, expected_code, threads)
