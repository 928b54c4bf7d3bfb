from pathlib import Path

import pytest

import cfnumba as cf
from cfnumba.models.registry import MODELS, SLOW_MODELS
from cfnumba.runner.comparing import preset

pytestmark = pytest.mark.usefixtures("quick_study")


class TooLarge(cf.Baseline):
    def _fit(self, feedback, monitor):
        raise cf.LimitError("It needs 900 GB.")


def names_for(models):
    return [table.model for table in preset("compare", None, models, None, 0, None).models]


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
        runs = cf.compare(timeless, ["time-svdpp", TooLarge, "popularity", "baseline"])
    assert list(runs["status"]) == ["left out"] * 3 + ["done"]
    for note, reason in zip(notes, ["needs the time", "900 GB", "ranks items"], strict=True):
        assert reason in str(note.message)


def test_an_experiment_leaves_out_nothing_unless_told_to(small):
    timeless = small.to_frame().drop(columns="time")
    with pytest.raises(cf.DataError, match="needs the time"):
        cf.run_experiment({"models": ["baseline", "time-svdpp"]}, timeless)
    with pytest.warns(cf.Notice, match="Failed: TooLarge"):
        cf.run_experiment({"models": [TooLarge]}, small)


def test_clicks_get_ranking_metrics(small):
    clicks = small.to_frame()[["user", "item"]]
    runs = cf.compare(clicks).set_index("model")
    train, test = cf.random_split(clicks)
    expected = cf.evaluate_ranking(cf.ItemKNN().fit(train), test)
    assert list(runs.index) == ["popularity", "item-knn"] and runs["rmse"].isna().all()
    assert runs["ndcg"]["item-knn"] == pytest.approx(expected.ndcg, rel=1e-6)
    with pytest.raises(cf.DataError, match="SVD needs rating values"):
        cf.compare(clicks, "svd")
