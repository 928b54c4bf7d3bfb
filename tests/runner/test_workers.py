import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numba
import psutil
import pytest

from cfnumba import CfnumbaError, Notice, ParameterError
from cfnumba.runner import commands, dispatch, worker
from cfnumba.runner.own_code import pack
from cfnumba.runner.store import load_study
from cfnumba.runner.studies import run_experiment
from cfnumba.runner.worker import Worker
from tests.runner.scripted import CFNUMBA, Script, started, wait_until
from tests.runner.tagged import MODEL, write_files

pytestmark = pytest.mark.usefixtures("quick_study")

OWN_MODEL = """
import cfnumba as cf
from own_constants import SHIFT


class Shifted(cf.Baseline):
    weight: float = 1.0

    def _score_pairs(self, pairs):
        return super()._score_pairs(pairs) + self.weight * SHIFT
"""
MORE_MODELS = """
[[models]]
model = "own_model.py:Shifted"
weight = 2.0

[[models]]
model = "svd"
n_epochs = 3
"""


@pytest.fixture
def script(tmp_path):
    """Its code is in a folder that no worker imports from."""
    (folder := tmp_path / "code").mkdir()
    script = Script(folder)
    (folder / "own_model.py").write_text(OWN_MODEL)
    (folder / "own_constants.py").write_text("SHIFT = 0.1")
    script.file.write_text(script.file.read_text() + MORE_MODELS)
    yield script
    sys.modules.pop("own_constants", None)


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_local_workers_give_the_serial_metrics_and_outlast_a_crash(script):
    serial = run_experiment(script.file, out="serial")
    script.take_numbers()
    script.mark("crash-1")
    with pytest.warns(Notice, match="number=1: The worker died"):
        parallel = run_experiment(script.file, out="parallel", workers=2)
    assert list(parallel["status"]) == ["done", "failed", *["done"] * 5]
    assert parallel[["rmse", "mae"]].drop(1).equals(serial[["rmse", "mae"]].drop(1))
    assert parallel["side_by_side"][0] and not serial["side_by_side"].any()
    workers = {pid for _, pid in script.fits()}
    assert len(workers) >= 2 and all(map(has_ended, workers))


@pytest.mark.parametrize("stop", ["kill", "interrupt"])
def test_busy_workers_end_with_their_parent(script, stop):
    script.mark("hold-0")
    script.mark("hold-1")
    command = *CFNUMBA, "run", script.file, "--workers", 2
    with started(*command, stderr=subprocess.PIPE, text=True) as program:
        workers = [script.wait_for_fit(number, program) for number in (0, 1)]
        if stop == "kill":
            program.kill()
            program.wait()
        else:
            os.killpg(program.pid, signal.SIGINT)
        wait_until(lambda: all(map(has_ended, workers)))
        assert "Traceback" not in program.communicate(timeout=120)[1]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A client of a real scheduler with two worker processes, all on loopback."""
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=tmp_path_factory.mktemp("cluster"),
        ) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def scheduler(cluster):
    return cluster.scheduler.address


def test_a_killed_study_leaves_no_ratings_on_the_cluster(script, cluster, scheduler):
    def holders():
        on_workers = cluster.run(lambda dask_worker: list(dask_worker.plugins)).values()
        on_scheduler = cluster.cluster.scheduler
        names = [*on_workers, on_scheduler.worker_plugins, on_scheduler.plugins]
        return sum(any(name.startswith("Client-") for name in each) for each in names)

    script.mark("hold-0")
    with started(*CFNUMBA, "run", script.file, "--scheduler", scheduler) as program:
        script.wait_for_fit(0, program)
        assert holders() == 4
        program.kill()
        wait_until(lambda: holders() == 0)
    script.unmark("hold-0")


def test_a_cluster_gives_the_serial_metrics_though_a_worker_is_killed(script, scheduler):
    serial = run_experiment(script.file, out="serial")
    script.take_numbers()
    script.mark("hold-1")
    command = *CFNUMBA, "run", script.file, "--out", "cluster", "--scheduler", scheduler
    with started(*command) as program:
        victim = script.wait_for_fit(1, program)
        script.wait_for_fit(2, program)
        os.kill(victim, signal.SIGKILL)
        script.unmark("hold-1")
        assert program.wait(timeout=120) == 0
    clustered = load_study("cluster").to_frame()
    assert clustered[["rmse", "mae"]].equals(serial[["rmse", "mae"]])
    first, second = (pid for number, pid in script.fits() if number == 1)
    assert first == victim != second
    assert clustered["side_by_side"][1]


def test_features_reach_a_cluster_s_workers(scheduler):
    write_files()
    study = {"data": "ratings.csv", "item_features": "films.csv", "models": [MODEL]}
    assert run_experiment(study, scheduler=scheduler)["rmse"][0] < 0.6  # Without them it is 1.6.


def noted_warm_up(model, *_):
    """The first model compiles if told to, and then lasts until another process has the last."""
    Path(f"warmed-{type(model).__name__}").write_text(str(os.getpid()))
    if type(model).__name__ == "Baseline" and Path("compile").exists():
        numba.njit(lambda: 0)()
        wait_until(Path("warmed-ItemMean").exists)


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")
@pytest.mark.parametrize("compiles", [False, True])
def test_other_processes_share_the_warm_up_only_if_it_compiles(small, compiles, monkeypatch):
    monkeypatch.setattr(worker, "_warm", set())
    monkeypatch.setattr(dispatch, "warm_up", noted_warm_up)
    if compiles:
        Path("compile").touch()
    run_experiment({"models": ["baseline", "item-mean"]}, small)
    first, last = (int(Path(f"warmed-{name}").read_text()) for name in ("Baseline", "ItemMean"))
    assert first == os.getpid() and (last != first) == has_ended(last) == compiles


def test_a_worker_with_other_code_refuses_its_task():
    with pytest.raises(CfnumbaError, match="another version of cfnumba"):
        Worker(None).run_packed(pack((None, "another hash"), []))


def test_a_missing_extra_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setattr(commands, "find_spec", lambda name: None)
    with pytest.raises(CfnumbaError, match=r'pip install "\.\[cluster\]"'):
        run_experiment({"models": ["baseline"]}, scheduler="never used")


def test_the_number_of_workers_is_checked():
    with pytest.raises(ParameterError, match="workers=0"):
        run_experiment({"models": ["baseline"]}, workers=0)
