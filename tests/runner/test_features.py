"""Studies with features, and on new items."""

from pathlib import Path

import pandas as pd
import pytest

import cfnumba as cf
from cfnumba.runner.experiment import check_experiment
from cfnumba.runner.folds import cut_data
from cfnumba.runner.report import pages
from tests.runner.tagged import MODEL, Tagged, write_files

WITH, WITHOUT = {"model": MODEL}, {"model": MODEL, "use_features": False}
STUDY = {
    "data": "ratings.csv",
    "item_features": "films.csv",
    "split": {"kind": "new-items", "test_size": 0.2},
    "models": [WITH, WITHOUT],
}


@pytest.fixture(autouse=True)
def files(quick_study):
    write_files()


@pytest.mark.parametrize("workers", [1, 2])
def test_with_and_without_stand_in_one_table(workers):
    runs = cf.run_experiment(STUDY, workers=workers)
    train, test = cf.item_split(cf.read_ratings("ratings.csv"), 0.2)
    by_hand = Tagged().fit(train, item_features="films.csv"), Tagged().fit(train)
    assert runs["model"].tolist() == ["Tagged + features", "Tagged"]
    expected = [cf.evaluate(model, test, allow_cold=True).rmse for model in by_hand]
    assert runs["rmse"].tolist() == pytest.approx(expected, rel=1e-6)
    assert expected[0] < 0.6 < 1.4 < expected[1]


def test_new_items_are_ranked_among_themselves():
    runs = cf.run_experiment(STUDY | {"ranking": {"n": 12}})  # As many as are held out.
    assert runs["recall"].tolist() == [1, 0]


def test_a_changed_file_reruns_only_the_models_that_used_it():
    before = cf.run_experiment(STUDY, out="out")
    Path("films.csv").write_text(Path("films.csv").read_text().replace("Horror", "Comedy", 9))
    after = cf.run_experiment(STUDY, out="out")
    assert (before["key"] == after["key"]).tolist() == [False, True]
    assert after["rmse"][0] > before["rmse"][0]


def test_a_model_that_cannot_use_them_is_marked_and_only_such_models_are_refused():
    with pytest.warns(cf.Notice, match="Others run without"):
        runs = cf.compare(
            "ratings.csv", ["baseline", Tagged], item_features=pd.read_csv("films.csv")
        )
    assert runs["model"].tolist() == ["baseline", "Tagged + features"]
    for command in cf.compare, cf.tune, cf.profile:
        with pytest.raises(cf.ParameterError, match="none of these models uses the features"):
            command("absent.csv", "baseline", user_features="absent.csv")


def test_a_file_names_its_features_from_its_own_folder_unless_they_are_replaced():
    Path("studies").mkdir()
    Path("studies/a.toml").write_text(f'item_features = "../films.csv"\nmodels = ["{MODEL}"]')
    Path("other.csv").write_text("item,colour\n1,red\n2,red\n3,blue\n4,blue\n")
    for given, expected in (None, "60 items, from films.csv"), ("other.csv", "4 items, from other"):
        study = cf.run_experiment("studies/a.toml", "ratings.csv", item_features=given).stored.study
        assert expected in study.features
        assert ("--item-features other.csv" in study.command) == bool(given)


def test_validation_holds_out_whole_items_too():
    ((fold,),) = cut_data(check_experiment(STUDY, "study"))
    inner = fold.for_validation()
    parts = [set(part.item_ids) for part in (inner.train, inner.test, fold.test)]
    assert list(map(len, parts)) == [44, 4, 12]
    assert len(set.union(*parts)) == 60
    found = cf.tune("ratings.csv", MODEL, item_features="films.csv", new_items=True, n_trials=2)
    assert found[["validation", "test"]].to_numpy().max() < 0.6


def test_a_test_file_of_items_that_have_features_is_not_cold():
    train, test = cf.item_split(cf.read_ratings("ratings.csv"))
    assert cf.compare(train, MODEL, test=test, item_features="films.csv")["rmse"][0] < 0.6


def test_the_report_says_what_was_used_and_it_stays_text():
    write_files(column="<b>50%</b>")
    pages.write_report(cf.run_experiment(STUDY | {"models": [WITH]}, out="out").attrs["folder"])
    for page in "report.html", "README.md":
        text = Path("out", page).read_text(encoding="utf-8")
        assert "&lt;b&gt;50%" in text and "<b>50" not in text and "Tagged + features" in text
    assert "Tagged + features" in Path("out/tables/results.tex").read_text(encoding="utf-8")
