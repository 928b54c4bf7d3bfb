from pathlib import Path

import pytest

import cfnumba as cf
from cfnumba.models.registry import MODELS, SLOW_MODELS
from cfnumba.runner import tasks
from cfnumba.runner.commands import preset
from cfnumba.runner.folds import Fold
from cfnumba.runner.model_spec import expand_grids, suited
from cfnumba.runner.records import DataSummary
from cfnumba.runner.report.context import describe_lists

pytestmark = pytest.mark.usefixtures("quick_study")


class TooLarge(cf.Baseline):
    def _fit(self, feedback, monitor):
        raise cf.LimitError("It needs 900 GB.")


def names_for(models):
    return [table.model for table in preset("compare", None, models, 0, None, {}).models]


def test_slow_models_join_only_when_asked_for():
    assert names_for("all") == list(MODELS)
    assert set(names_for(None)) == MODELS.keys() - SLOW_MODELS
    assert names_for("svd, blend,svd") == ["svd", "blend"]


def test_each_comparison_gets_a_folder_of_its_own(small):
    first = cf.compare(small, ["baseline", cf.SVD(n_epochs=2)])
    before = Path("runs/compare-1/summary.csv").read_bytes()
    second = cf.compare(small, "baseline", seed=1)
    assert Path(second.attrs["folder"]) == Path("runs/compare-2")
    assert Path("runs/compare-1/summary.csv").read_bytes() == before
    assert first["rmse"][0] != second["rmse"][0]


def test_a_model_that_the_data_or_the_memory_rules_out_is_left_out_with_a_note(small):
    timeless = small.to_frame().drop(columns="time")
    with pytest.warns(cf.Notice) as notes:
        runs = cf.compare(timeless, ["time-svdpp", TooLarge, "baseline"])
    assert list(runs["status"]) == ["left out"] * 2 + ["done"]
    for note, reason in zip(notes, ["needs the time", "900 GB"], strict=True):
        assert reason in str(note.message)


def test_an_experiment_leaves_out_nothing_unless_told_to(small):
    timeless = small.to_frame().drop(columns="time")
    with pytest.raises(cf.DataError, match="needs the time"):
        cf.run_experiment({"models": ["baseline", "time-svdpp"]}, timeless)
    with pytest.warns(cf.Notice, match="Failed: TooLarge"):
        cf.run_experiment({"models": [TooLarge]}, small)


def test_clicks_get_ranking_metrics(small):
    clicks = small.to_frame()[["user", "item"]]
    runs = cf.compare(clicks, "popularity,item-knn").set_index("model")
    train, test = cf.random_split(clicks)
    expected = cf.evaluate_ranking(cf.ItemKNN().fit(train), test)
    assert list(runs.index) == ["popularity", "item-knn"] and runs["rmse"].isna().all()
    assert runs["ndcg"]["item-knn"] == pytest.approx(expected.ndcg, rel=1e-6)
    with pytest.raises(cf.DataError, match="SVD needs rating values"):
        cf.compare(clicks, "svd")


def test_the_usual_models_suit_the_data():
    points = expand_grids(preset("compare", None, None, 0, None, {}), "compare", Path())
    counts = {"name": "", "synthetic": False, "n_implicit": 1, "n_users": 1, "n_items": 1}
    rated, clicks = (
        {point.variant.label for point in suited(points, DataSummary(n_ratings=n, **counts))}
        for n in (1, 0)
    )
    assert {"popularity", "item-knn", "recommender"} & MODELS.keys() == rated & clicks
    assert "svd" in rated - clicks


@pytest.mark.filterwarnings("error")
def test_rated_data_gets_ndcg_beside_rmse_for_a_stated_sample_of_users(small, monkeypatch):
    runs = cf.compare(small, "baseline,popularity")
    train, test = cf.random_split(small)
    whole = cf.evaluate_ranking(cf.Popularity().fit(train), test, relevant_from=4)
    assert runs["ndcg"][1] == pytest.approx(whole.ndcg, rel=1e-6)
    assert list(runs["rmse"].notna()) == [True, False]
    assert describe_lists(runs.stored).endswith(
        "catalogue; a hit is a held-out rating of 4 or more"
    )

    monkeypatch.setattr(tasks, "_USERS_BESIDE_RMSE", 20)
    sampled = cf.compare(small, "baseline,popularity").stored
    first, second = (run.ranked.ndcg_by_activity.counts for run in sampled.runs.values())
    assert first == second and sum(first) == 20
    assert f"for 20 of the {whole.n_users} test users, drawn with seed 0" in describe_lists(sampled)


@pytest.mark.parametrize(
    ("values", "lowest_liked"),
    [([0, 0, 0, 0, 0, 1], 1), ([2, 5, 7, 8, 9, 10], 8), ([1, 1, 2, 2, 3, 4, 4, 900], 4), ([3], 3)],
)
def test_what_counts_as_liked_follows_the_scale(values, lowest_liked):
    rows = cf.Ratings.from_arrays(range(len(values)), range(len(values)), values)
    experiment = preset("compare", None, "svd", 0, None, {})
    fold = Fold(1, rows, rows)
    assert tasks.choose_ranking(experiment, fold).relevant_from == lowest_liked


def test_the_test_split_lowers_the_bar_for_liked_only_where_nothing_is_tuned():
    train, test = (cf.Ratings.from_arrays(v, v, v) for v in ([1, 2, 3, 4, 5], [1, 2]))
    for more, lowest_liked in ({}, 2), ({"tune": {}}, 4):
        experiment = preset("compare", None, "svd", 0, None, {}, **more)
        assert tasks.choose_ranking(experiment, Fold(1, train, test)).relevant_from == lowest_liked
