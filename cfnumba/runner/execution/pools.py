"""Handing tasks to workers, wherever they are, and what a worker does with one."""

import pickle
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Protocol

from cfnumba.errors import CfnumbaError
from cfnumba.runner.execution.worker import Worker, describe_failure
from cfnumba.runner.plan.fingerprints import package_hash
from cfnumba.runner.plan.tasks import Outcome, Task

_RECOUNT_SECONDS = 1.0


class Pool(Protocol):
    crash: type[Exception]
    """What a task's future raises when the task's worker died."""

    def size(self) -> int:
        """How many workers there are now."""

    def submit(self, packed_task: bytes) -> Future[Outcome]: ...


def run_in_pool(pool: Pool, tasks: list[Task]) -> Iterator[Outcome]:
    """The outcomes as they come. A worker holds one task at a time, so a crash has one suspect."""
    waiting = deque(tasks)
    running: dict[Future[Outcome], Task] = {}
    crowded: set[Future[Outcome]] = set()
    while waiting or running:
        room = max(pool.size(), 1) - len(running)
        for _ in range(min(room, len(waiting))):
            task = waiting.popleft()
            running[pool.submit(task.packed())] = task
        if len(running) > 1:
            crowded.update(running)
        for future in wait(running, _RECOUNT_SECONDS, FIRST_COMPLETED).done:
            run, predictions = _outcome(pool, future, running.pop(future))
            yield Outcome(run.model_copy(update={"side_by_side": future in crowded}), predictions)


def _outcome(pool: Pool, future: Future[Outcome], task: Task) -> Outcome:
    if future.cancelled():
        raise CfnumbaError("The workers are gone. Run the same command again to do what is left.")
    error = future.exception()
    if isinstance(error, pool.crash):
        return task.failed(
            "The worker died during this run. If it ran out of memory, use fewer workers."
        )
    return future.result() if error is None else task.failed(describe_failure(error))


def run_packed(worker: Worker, packed_task: bytes, expected_code: str, threads: int) -> Outcome:
    """A worker's part. Its result is stored under the sender's code hash, so the two must agree."""
    if package_hash() != expected_code:
        raise CfnumbaError("This worker has another version of cfnumba. Install the same on all.")
    return worker.run(pickle.loads(packed_task), threads)
