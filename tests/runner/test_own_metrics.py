import sys
from pathlib import Path

import pandas as pd
import pytest

import cfnumba as cf
from tests.runner.tagged import MODEL, write_files

pytestmark = pytest.mark.usefixtures("quick_study")

FOUND = """
def found(lists, test, train):
    assert lists.merge(train, on=["user", "item"]).empty
    hits = lists.merge(test, on=["user", "item"]).groupby("user").size()
    return (hits / test.groupby("user").size()).fillna(0)
"""


@pytest.fixture(autouse=True)
def forgotten_afterwards(in_empty_folder):
    Path("my_metric.py").write_text(FOUND)
    yield
    sys.modules.pop("my_metric", None)


@pytest.mark.parametrize("kind", ["random", "new-items", "new-users"])
def test_recall_written_by_hand_gets_the_figures_and_the_tests_of_ours(kind):
    write_files()
    experiment = {
        "data": "ratings.csv",
        "item_features": "films.csv",
        "split": {"kind": kind, "test_size": 0.3},
        "metrics": ["my_metric.py:found"],
        "ranking": {"n": [3, 5], "relevant_from": 4},
        "models": [MODEL, {"model": MODEL, "use_features": False}],
    }
    runs = cf.run_experiment(experiment)
    assert runs["found@5"].tolist() == pytest.approx(runs["recall@5"].tolist())
    tests = runs.comparisons().set_index("metric")[["difference", "low", "high", "p"]]
    assert tests.loc["found@3"].tolist() == pytest.approx(tests.loc["recall@3"].tolist(), rel=1e-3)
    assert "<th>found gap</th>" in runs._repr_html_()


def test_it_can_be_tuned_for(small):
    ours, mine = (
        cf.tune(small, "baseline", metric=m, n_trials=3) for m in ("recall", "my_metric.py:found")
    )
    assert mine["measure"][0] == "found" and mine["parameters"][0] == ours["parameters"][0]
    assert mine["test"][0] == pytest.approx(ours["test"][0])


def test_a_change_to_its_file_or_its_closure_makes_the_runs_stale(small):
    def constant(value):
        def level(lists, test, train):
            return pd.Series(value, lists["user"].unique())

        return level

    def figure(metric, name):
        return cf.run_experiment({"metrics": [metric], "models": ["baseline"]}, small, "out")[name][
            0
        ]

    assert [figure(constant(value), "level") for value in (1, 2)] == [1, 2]
    before = figure("my_metric.py:found", "found")
    Path("my_metric.py").write_text(FOUND.replace("(hits /", "(2 * hits /"))
    assert figure("my_metric.py:found", "found") == pytest.approx(2 * before)


@pytest.mark.parametrize(
    ("answer", "message"),
    [(0.5, "must return a Series"), (pd.Series({"nobody": 1}), "none of the test users")],
)
def test_an_answer_that_is_no_score_for_each_user_is_refused(small, answer, message):
    def wrong(lists, test, train):
        return answer

    with pytest.warns(cf.Notice, match=f"The metric wrong .*{message}"):
        cf.run_experiment({"metrics": [wrong], "models": ["baseline"]}, small)
