"""Carrying out a list of tasks: here, in local processes, or on a cluster."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

from cfnumba.checks import Count, Jobs, check_value
from cfnumba.errors import ParameterError
from cfnumba.progress import stage
from cfnumba.runner.execution.pools import run_in_pool
from cfnumba.runner.execution.processes import ProcessPool
from cfnumba.runner.execution.worker import Worker
from cfnumba.runner.extras import require_extra
from cfnumba.runner.plan.folds import Folds
from cfnumba.runner.plan.tasks import Outcome, Task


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
    tasks: list[Task], folds: Folds, worker: Worker, resources: Resources, study_id: str
) -> Generator[Outcome, None, None]:
    """The outcome of each task, as it ends. Closing the iterator lets the workers go."""
    n_workers = min(resources.workers, len(tasks))
    if tasks and resources.scheduler is not None:
        from cfnumba.runner.execution.cluster import ClusterPool

        with closing(ClusterPool(folds, resources.scheduler, study_id)) as cluster:
            yield from run_in_pool(cluster, tasks)
    elif n_workers > 1:
        with closing(ProcessPool(folds, n_workers)) as processes:
            yield from run_in_pool(processes, tasks)
    else:
        for task in tasks:
            with stage(task.name):
                outcome = worker.run(task)
            yield outcome
