import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from cfnumba import DataError, Notice
from cfnumba.runner import own_code
from cfnumba.runner.store import load_study, run_file
from cfnumba.runner.studies import run_experiment
from tests.runner.scripted import CFNUMBA, Script, started

pytestmark = pytest.mark.usefixtures("quick_study")


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_study_does_only_what_is_missing_and_ends_the_same(script, stop):
    script.mark("hold-2")
    with started(*CFNUMBA, "run", script.file, stderr=subprocess.PIPE, text=True) as program:
        script.wait_for_fit(2, program)
        os.killpg(program.pid, stop)
        assert "Traceback" not in program.communicate(timeout=120)[1]
        assert program.returncode != 0
    script.unmark("hold-2")
    assert script.take_numbers() == [0, 1, 2]

    resumed = run_experiment(script.file)
    assert script.take_numbers() == [2, 3]
    whole = run_experiment(script.file, out="elsewhere")
    assert resumed[["rmse", "mae"]].equals(whole[["rmse", "mae"]])


def test_a_failing_run_is_recorded_and_retried_while_the_rest_go_on(script):
    script.mark("fail-1")
    with pytest.warns(Notice, match="Failed: Scripted, number=1: RuntimeError: as scripted"):
        runs = run_experiment(script.file)
    assert list(runs["status"]) == ["done", "failed", "done", "done", "done"]
    assert "scripted.py, line" in runs["problem"][1]
    script.unmark("fail-1")
    script.take_numbers()
    assert set(run_experiment(script.file)["status"]) == {"done"}
    assert script.take_numbers() == [1]


def test_a_changed_grid_gets_a_new_folder_and_repeats_no_run(script):
    first = run_experiment(script.file)
    before = Path(first.attrs["folder"], "summary.csv").read_bytes()
    script.take_numbers()
    script.file.write_text(script.file.read_text().replace("[0, 1, 2, 3]", "[0, 1, 7]"))
    second = run_experiment(script.file)
    assert script.take_numbers() == [7]
    assert second.attrs["folder"] != first.attrs["folder"]
    assert Path(first.attrs["folder"], "summary.csv").read_bytes() == before


def test_a_folder_shows_only_the_runs_of_its_current_study(small):
    run_experiment({"models": ["baseline", "item-mean"]}, small, "out")
    runs = run_experiment({"models": ["item-mean"]}, small, "out")
    assert list(runs["model"]) == ["item-mean"]
    assert [run.model for run in load_study("out").runs.values()] == ["item-mean"]


def test_one_changed_rating_makes_every_run_stale(script, small):
    frame = small.to_frame()
    run_experiment(script.file, frame, "out")
    run_experiment(script.file, frame.copy(), "out")
    assert script.take_numbers() == [0, 1, 2, 3]
    frame.loc[5, "rating"] = 1 + frame.loc[5, "rating"] % 5
    run_experiment(script.file, frame, "out")
    assert script.take_numbers() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "change",
    [
        {"seeds": [1]},
        {"split": {"seed": 1}},
        {"split": {"held_out_implicit": True}},
        {"metrics": ["ranking"]},
        {"models": [{"model": "baseline", "reg_user": 1}]},
    ],
)
def test_any_change_to_what_is_measured_gives_a_new_run(small, change):
    first = run_experiment({"models": ["baseline"]}, small, "out")
    second = run_experiment({"models": ["baseline"], **change}, small, "out")
    assert first["key"][0] != second["key"][0]


def test_editing_an_own_estimator_makes_only_its_runs_stale(script):
    first = run_experiment(script.file, out="out")
    script.source.write_text(script.source.read_text().replace("/ 10", "/ 20"))
    second = run_experiment(script.file, out="out")
    assert list(first["key"] == second["key"]) == [False] * 4 + [True]
    assert second["rmse"][3] < first["rmse"][3]


def test_a_change_to_cfnumba_makes_every_run_stale(script, monkeypatch):
    first = run_experiment(script.file, out="out")
    monkeypatch.setattr(own_code, "package_hash", lambda: "another")
    assert not (run_experiment(script.file, out="out")["key"] == first["key"]).any()


def test_the_package_hash_follows_the_code_that_decides_results(tmp_path, monkeypatch):
    monkeypatch.setattr("cfnumba.__file__", str(tmp_path / "__init__.py"))
    hashes = []
    for name in "kernels/a.py", "cli/a.py", "kernels/a.py":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"x = {len(hashes)}")
        hashes.append(own_code.package_hash.__wrapped__())
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_damaged_run_is_refused_and_then_done_again(script):
    runs = run_experiment(script.file, out="out")
    script.take_numbers()
    Path("out", run_file(runs["key"][2])).write_text('{"format": 1, "ke')
    with pytest.raises(DataError, match="damaged"):
        load_study("out")
    assert run_experiment(script.file, out="out")["rmse"].equals(runs["rmse"])
    assert script.take_numbers() == [2]
    assert Path("out", run_file(runs["key"][2] + "-2")).read_text() == '{"format": 1, "ke'


def test_a_study_in_a_later_format_is_neither_read_nor_replaced(small):
    run_experiment({"models": ["baseline"]}, small, "out")
    file = Path("out/study.json")
    file.write_text(later := json.dumps(json.loads(file.read_text()) | {"format": 99}))
    with pytest.raises(DataError, match=r"format 99.*Upgrade"):
        load_study("out")
    with pytest.raises(DataError, match=r"format 99.*Upgrade"):
        run_experiment({"models": ["baseline"]}, small, "out")
    assert file.read_text() == later
