"""One study over several data sets, splits and training sizes."""

from pathlib import Path

import pandas as pd
import pytest

import cfnumba as cf
from cfnumba.runner.experiment import check_experiment
from cfnumba.runner.folds import cut_data
from cfnumba.runner.report.findings import findings_of
from cfnumba.runner.report.tables import detail_tables, main_tables
from tests.cli.program import output

pytestmark = pytest.mark.usefixtures("quick_study")

STUDY = """
data = ["a.csv", "b.csv"]
reference = "item-mean"
split = { kind = "random", grid.seed = [0, 1], grid.train_size = [0.5, 1.0] }
models = ["baseline", "item-mean"]
"""


def texts(table):
    return [table.headings, *([cell.text for cell in row] for row in table.rows)]


@pytest.fixture
def study(small):
    small.to_frame().to_csv("a.csv", index=False)
    cf.make_ratings(3000, random_state=1).to_frame().to_csv("b.csv", index=False)
    Path("study.toml").write_text(STUDY)
    return "study.toml"


def test_every_model_meets_every_data_set_split_and_size(study):
    runs = cf.run_experiment(study).set_index(["model", "data", "train_size", "split_seed"])
    assert len(runs) == 16 and runs.index.is_unique
    train, test = cf.random_split(cf.read_ratings("b.csv"), random_state=1)
    expected = cf.evaluate(cf.Baseline().fit(train), test).rmse
    assert runs["rmse"]["baseline", "b.csv", 1.0, 1] == pytest.approx(expected, rel=1e-6)
    assert runs["rmse"]["baseline", "b.csv", 0.5, 1] != runs["rmse"]["baseline", "b.csv", 1.0, 1]


def test_they_stand_in_one_table_and_on_a_curve_over_the_size(study):
    runs = cf.run_experiment(study)
    means = runs[runs["model"] == "baseline"].groupby(["data", "train_size"])["rmse"].mean()
    headings, baseline, _ = texts(main_tables(findings_of(runs.stored))[0])
    assert headings[1:] == [f"{data}, train_size={size}" for data, size in means.index]
    assert [text.split()[0] for text in baseline[1:]] == [f"{mean:.4f}" for mean in means]
    line = runs.figures()["rmse-by-training-size-2"].axes[0].containers[0].lines[0]
    assert line.get_xydata().T.tolist() == [[0.5, 1], pytest.approx(means["a.csv"].tolist())]
    tests = runs.comparisons()
    assert len(tests) == 4 and set(tests["against"]) == {"item-mean"}
    assert tests["p_holm"].min() == pytest.approx(4 * tests["p"].min())


def test_what_is_published_is_only_what_people_read(study):
    assert "p_holm" in output("run", study, "--data", "b.csv", "--publish", "page")
    files = {path.name for path in Path("page").iterdir()}
    assert files == {"README.md", "summary.csv", "figures", "cfnumba-checksums.txt"}
    page = Path("page/README.md").read_text("utf-8")
    assert all(
        path.suffix == ".png" and path.name in page for path in Path("page/figures").iterdir()
    )
    assert "report.html" not in page and len(pd.read_csv("page/summary.csv")) == 4


def test_each_size_holds_the_smaller_ones_and_has_the_same_test_set(small):
    split = {"grid": {"train_size": [0.25, 0.5, 1]}}
    cuts = cut_data(check_experiment({"data": small, "split": split, "models": ["svd"]}, "study"))
    folds = [fold for (fold,) in cuts]
    quarter, half, whole = (set(f.train.to_frame().itertuples(index=False)) for f in folds)
    assert quarter < half < whole and [len(quarter), len(half)] == [900, 1800]
    assert all(fold.test.to_frame().equals(folds[0].test.to_frame()) for fold in folds)


def test_each_kind_in_a_grid_takes_only_its_own_keys(small):
    split = {"grid": {"kind": ["random", "time"], "seed": [0, 1]}}
    runs = cf.run_experiment({"split": split, "models": ["baseline"]}, small)
    assert runs["kind"].tolist() == ["random", "random", "time"]


def test_test_files_of_one_name_are_not_taken_for_repeats(small):
    train, test = cf.random_split(small)
    for folder, rows in ("a", test[:200]), ("b", test[200:]):
        Path(folder).mkdir()
        rows.to_frame().to_csv(f"{folder}/test.csv", index=False)
    splits = [{"test": "a/test.csv"}, {"test": "b/test.csv"}, {"kind": "user"}]
    study = cf.run_experiment({"split": splits, "models": ["baseline"]}, train).stored.study
    names = [each.name for each in study.conditions]
    assert names == ["file, test=test.csv", "file, test=test.csv (2)", "user"]


def test_a_list_of_rows_is_one_data_set(small):
    rows = list(small.to_frame().iloc[:, :3].itertuples(index=False, name=None))
    assert len(cf.run_experiment({"models": ["baseline"]}, rows)) == 1
    both = cf.run_experiment({"models": ["baseline"]}, [small, small[:3000]])
    assert both["data"].tolist() == ["ratings in memory", "ratings in memory (2)"]


def test_a_grid_over_one_parameter_is_a_table_of_models_by_values(small):
    models = [
        {"model": "baseline", "label": "one", "grid": {"reg_user": [30, 2]}},
        {"model": "baseline", "label": "other", "reg_item": 50, "grid": {"reg_user": [2, 9, 30]}},
    ]
    runs = cf.run_experiment({"models": models, "reference": "one"}, small)
    findings, rmse = findings_of(runs.stored), [f"{each:.4f}" for each in runs["rmse"]]
    assert texts(main_tables(findings)[1]) == [
        ["Model", "reg_user=2", "reg_user=9", "reg_user=30"],
        ["one", rmse[1], "", rmse[0]],
        ["other", *rmse[2:]],
    ]
    against = runs.comparisons().set_index("model")["against"]
    assert [against[f"other, reg_user={n}"] for n in (2, 30)] == [
        "one, reg_user=2",
        "one, reg_user=30",
    ]
    chosen = cf.Baseline(reg_user=30).fit(cf.random_split(small)[0]).reg_item_
    assert f"{chosen:.4g}" in texts(detail_tables(findings)[0])[1][2]
