import json
import shlex
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import cfnumba as cf
from tests.cli import program


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs cfnumba beside a ratings.csv, and returns its exit status, output and messages."""
    monkeypatch.chdir(tmp_path)
    cf.make_ratings(3000).to_frame().to_csv("ratings.csv", index=False)
    return lambda line: program.run(*line.split())


def test_compare_prints_a_table_and_leaves_a_summary_and_a_report(command):
    line = "compare ratings.csv --user-column user --models baseline,svd --seed 2 --out mine"
    status, table, messages = command(line)
    summary = pd.read_csv("mine/summary.csv")
    assert status == 0 and {"model", "rmse", "mae", "fit_seconds", "epoch_seconds"} <= {*summary}
    assert f"{summary['rmse'][1]:.4f}" in table and "synthetic" not in table
    page = Path(messages.rpartition("Report: ")[2].strip())
    assert f"cfnumba {line}" in page.read_text(encoding="utf-8")


def test_run_labels_generated_data_and_exits_1_when_a_run_fails(command):
    Path("study.toml").write_text(
        'data.generator.n_ratings = 3000\n[[models]]\nmodel = "svd"\n'
        "grid.learning_rate = [10, 0.01]"
    )
    status, printed, messages = command("run study.toml --format json")
    assert status == 1 and "1 of 2 runs failed" in messages and "synthetic, not real" in messages
    assert [row["learning_rate"] for row in json.loads(printed)] == [0.01]


@pytest.mark.parametrize(
    "options", ["", "--seed 3", "--seed 3 --test test.csv", "--metric recall@5"]
)
def test_tune_prints_an_experiment_file_that_repeats_its_test_figure(command, options):
    for part, name in zip(cf.random_split(cf.make_ratings(3000)), ("ratings", "test"), strict=True):
        part.to_frame().to_csv(f"{name}.csv", index=False)
    status, printed, _ = command(f"tune ratings.csv --model baseline --trials 3 {options}")
    Path("tuned.toml").write_text(printed)
    (row,) = json.loads(command("run tuned.toml --data ratings.csv --format json")[1])
    assert status == 0 and f"Test: {row.get('recall', row['rmse']):.4f}." in printed


@pytest.mark.parametrize("model", ["item-knn", "slope-one", "svd"])
def test_tune_gives_the_command_that_fits_its_settings(command, model):
    Path("ratings.csv").rename("my films.csv")
    options = ["--trials", "6", "--seed", "3", "--user-column", "user", "--scale", "0", "6"]
    _, printed, _ = program.run("tune", "my films.csv", "--model", model, *options)
    (line,) = (line for line in printed.splitlines() if line.startswith("# cfnumba fit "))
    assert "--seed 3 --user-column user --scale 0.0 6.0" in line
    assert program.run(*shlex.split(line)[2:])[0] == 0
    (table,) = tomllib.loads(printed)["models"]
    del table["model"]
    assert table.items() <= cf.load_model("model.cfm").get_params().items()


@pytest.mark.parametrize("line", ["compare", "tune --trials 2", "profile --threads 1"])
def test_each_command_takes_a_class_of_the_users_own(command, line):
    Path("my_bias.py").write_text("import cfnumba as cf\nclass MyBias(cf.Baseline): ...")
    status, printed, _ = command(f"{line} ratings.csv --models my_bias.py:MyBias")
    assert status == 0 and "MyBias" in printed


def test_profile_prints_costs_and_steps(command):
    line = "profile ratings.csv --models svd --set reg=0.1,auto --rows 999 --threads 1 --epochs 2"
    status, printed, _ = command(line)
    assert status == 0 and all(word in printed for word in ("ns/rating", "reg=auto", "Indexing"))
    assert list(pd.read_csv("runs/profile-1/profile.csv")["n_rows"]) == [999, 999]
    assert f"cfnumba {line}" in Path("runs/profile-1/README.md").read_text("utf-8")
    assert Path("runs/profile-1/profile.png").is_file()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compare absent.csv", "absent.csv does not exist"),
        ("compare --models svd,sdv", "There is no model 'sdv'"),
        ("compare --jobs 0", "jobs=0"),
        ("compare ratings.csv --models baseline --out ratings.csv", "ratings.csv"),
        ("run absent.toml", "absent.toml: No such file"),
        ("profile --set k", "--set"),
        ("profile --threads one", "--threads takes whole numbers"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(command, line, message):
    status, printed, messages = command(line)
    assert (status, printed) == (2, "") and message in messages
    assert [path.name for path in Path().iterdir()] == ["ratings.csv"]


def test_the_table_counts_the_runs_only_where_a_mean_lacks_some(command):
    Path("moody.py").write_text(
        "import cfnumba as cf\n"
        "class Moody(cf.Baseline):\n"
        "    random_state: int = 0\n"
        "    def _fit(self, feedback, monitor):\n"
        "        assert self.random_state != 2\n"
        "        super()._fit(feedback, monitor)\n"
    )
    for seeds, is_shown in ([0, 1], False), ([0, 2], True):
        Path("study.toml").write_text(f"seeds = {seeds}\nmodels = ['moody.py:Moody']")
        assert ("n_runs" in command("run study.toml --data ratings.csv")[1]) == is_shown
