"""No command replaces a file that cfnumba didn't write, or that has been edited since."""

import shutil
from pathlib import Path

import pytest

import cfnumba as cf
from cfnumba.runner import profiling, studies
from cfnumba.runner.report import write_report
from cfnumba.runner.store import load_study, open_for_study
from tests.cli.program import refusal
from tests.processes import ROOT
from tests.runner.scripted import CFNUMBA, Script, started

pytestmark = pytest.mark.usefixtures("quick_study")

VERSION_1 = ROOT / "tests/formats/version-1/study"
WITH_ITS_REPORT = Path(__file__).with_name("version-1-report")


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("compare", name) for name in ("runs.csv", "summary.csv", "study.json", "figures")),
        *(("profile", name) for name in ("profile.csv", "profile.png")),
    ],
)
def test_the_users_own_file_is_refused_before_any_work(small, command, name, monkeypatch):
    for module in studies, profiling:
        monkeypatch.delattr(module, "cut_data")
    small.to_frame().to_csv(name, index=False)
    before = contents()
    assert refusal(command, name, "--out", ".").startswith(f"{name} is ")
    assert contents() == before


@pytest.mark.parametrize("name", ["summary.csv", "runs.csv", "study.json"])
def test_a_result_is_replaced_until_it_is_edited(small, name):
    for seed in 0, 1:
        cf.compare(small, "baseline", seed=seed, out="out")
    file = Path("out", name)
    file.write_bytes(file.read_bytes().replace(b"baseline", b"my model"))
    before = contents()
    with pytest.raises(cf.ParameterError, match=f"{name} is not a file as cfnumba wrote it"):
        cf.compare(small, "baseline", out="out")
    assert contents() == before


def test_a_copied_folder_with_other_line_ends_resumes(small):
    first = cf.compare(small, "baseline", out="out")
    for file, content in contents(shutil.copytree("out", "copy")).items():
        file.write_bytes(content.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    assert cf.compare(small, "baseline", out="copy")["fit_seconds"].equals(first["fit_seconds"])


def test_a_file_that_appears_during_a_study_is_kept_and_so_are_the_results(small):
    class Intruding(cf.Baseline):
        def _fit(self, feedback, monitor):
            Path("out/summary.csv").write_text("mine")
            super()._fit(feedback, monitor)

    with pytest.warns(cf.Notice, match="summary-2.csv"):
        cf.compare(small, [Intruding], out="out")
    assert Path("out/summary.csv").read_text() == "mine"
    assert "Intruding" in Path("out/summary-2.csv").read_text()


def test_a_second_study_is_refused_while_the_first_runs(small, tmp_path):
    script = Script(tmp_path)
    script.mark("hold-0")
    with started(*CFNUMBA, "run", script.file, "--out", "out") as first:
        script.wait_for_fit(0, first)
        before = contents("out")
        with pytest.raises(cf.ParameterError, match="Another study is running in out"):
            cf.compare(small, "baseline", out="out")
        assert contents("out") == before
    assert list(cf.compare(small, "baseline", out="out")["status"]) == ["done"]


@pytest.fixture
def version_1():
    """The frozen study, with the tables, pages and a figure that version 1 wrote of it."""
    shutil.copytree(VERSION_1, "old")
    return Path(shutil.copytree(WITH_ITS_REPORT, "old", dirs_exist_ok=True))


@pytest.mark.filterwarnings("error")
def test_a_folder_of_version_1_takes_a_new_report_and_a_new_study(version_1, small):
    before = contents(version_1)
    assert write_report(version_1) == version_1 / "report.html"
    cf.compare(small, "item-mean", out=version_1)
    assert [run.model for run in load_study(version_1).runs.values()] == ["item-mean"]
    for name in "README.md", "summary.csv", "runs.csv":
        assert (version_1 / name).read_bytes() != before[version_1 / name]


def test_edits_in_a_folder_of_version_1_are_kept(version_1):
    for name in "README.md", "summary.csv":
        (version_1 / name).write_bytes((version_1 / name).read_bytes().replace(b"svd", b"ours"))
    with pytest.warns(cf.Notice, match="beside it"):
        write_report(version_1)
    assert b"ours" in (version_1 / "README.md").read_bytes()
    with pytest.raises(cf.ParameterError, match=r"summary\.csv"):
        open_for_study(version_1)
