"""Workers in a Dask cluster. Import this module only after `require_extra`."""

import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from distributed import Client, KilledWorker, Scheduler, SchedulerPlugin, WorkerPlugin, get_worker

from cfnumba.errors import CfnumbaError
from cfnumba.progress import announce, stage
from cfnumba.runner.folds import Folds
from cfnumba.runner.tasks import Outcome
from cfnumba.runner.worker import Worker

# A run has its worker's threads and memory to itself, however many tasks Dask would allow.
_one_at_a_time = threading.Lock()


class _Data(WorkerPlugin):
    """The scheduler gives a plugin to every worker once, also to one that joins or restarts later.

    Scattered data would be lost with the last worker that held it.
    """

    def __init__(self, cuts: list[Folds]) -> None:
        self.cuts = cuts

    def setup(self, worker: Any) -> None:
        self.worker = Worker(self.cuts, worker.state.nthreads)

    def teardown(self, worker: Any) -> None:
        del self.worker, self.cuts


class _Cleaner(SchedulerPlugin):
    """Takes a study's data off the cluster when its client goes, even if that was killed."""

    def __init__(self, client_id: str) -> None:
        self.name = client_id

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self.name:
            scheduler.loop.add_callback(self._clean, scheduler)

    async def _clean(self, scheduler: Scheduler) -> None:
        scheduler.remove_plugin(self.name)
        if self.name in scheduler.worker_plugins:
            await scheduler.unregister_worker_plugin(None, self.name)


class ClusterPool:
    crash = KilledWorker

    def __init__(self, cuts: list[Folds], address: str) -> None:
        self._address = address
        try:
            with stage("Connecting to the scheduler"):
                self._client = Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise CfnumbaError(
                f"Found no Dask scheduler at {address} ({error}). Start one with "
                "`dask scheduler`, and give its address, such as tcp://127.0.0.1:8786."
            ) from None
        self._name = self._client.id
        self._executor = self._client.get_executor(pure=False)
        with stage("Sending the data"):
            self._client.register_plugin(_Cleaner(self._name), name=self._name)
            self._client.register_plugin(_Data(cuts), name=self._name)
        if self.size() == 0:
            announce(f"Waiting for a worker. Start one with `dask worker {address}`.")

    def size(self) -> int:
        try:
            return len(self._client.nthreads())
        except (OSError, RuntimeError, AttributeError):
            raise CfnumbaError(
                f"Lost the scheduler at {self._address}. The runs that ended are stored: "
                "run the same command again to do what is left."
            ) from None

    def submit(self, packed_task: bytes) -> Future[Outcome]:
        return self._executor.submit(_run, self._name, packed_task)

    def close(self) -> None:
        if self._client.status == "running":
            with suppress(OSError):
                self._client.unregister_worker_plugin(self._name)
        self._client.close()


def _run(plugin_name: str, packed_task: bytes) -> Outcome:
    data: Any = get_worker().plugins[plugin_name]
    with _one_at_a_time:
        return data.worker.run_packed(packed_task)
