import tomllib
from typing import ClassVar

import pytest

import cfnumba as cf
from cfnumba.models.core.parameters import Range
from cfnumba.runner.execution import extras
from cfnumba.runner.tuning import as_toml

pytestmark = pytest.mark.usefixtures("quick_study")


class Reckless(cf.SVD):
    search_space: ClassVar = {"learning_rate": Range(100.0, 200.0)}


def test_the_printed_settings_give_the_printed_test_figure(small):
    found = cf.tune(small, [{"model": "svd", "n_epochs": 15, "reg_bias": 9}], n_trials=20).iloc[0]
    assert found["validation"] <= found["untuned_validation"]
    assert found["n_trials"] == 20 and found["n_pruned"] > 0
    assert found["parameters"]["reg_bias"] == 9
    runs = cf.run_experiment(tomllib.loads(found["toml"]), small)
    assert runs["rmse"][0] == pytest.approx(found["test"], rel=1e-6)


def test_the_test_split_has_no_say_in_the_search(small):
    train, test = cf.random_split(small)
    upside_down = test.to_frame().assign(rating=lambda rows: 6 - rows["rating"])
    one, other = (cf.tune(train, "baseline", n_trials=12, test=t) for t in (test, upside_down))
    assert one["parameters"][0] == other["parameters"][0] != {}
    assert one["test"][0] < other["test"][0]


def test_the_defaults_stand_when_every_trial_diverges(small):
    found = cf.tune(small, [Reckless], n_trials=3).iloc[0]
    assert (found["parameters"], found["n_pruned"]) == ({}, 3)


def test_clicks_are_tuned_for_the_highest_ndcg(small):
    found = cf.tune(small.to_frame()[["user", "item"]], "item-knn", n_trials=6).iloc[0]
    assert found["measure"] == "ndcg" and found["validation"] >= found["untuned_validation"]


def test_settings_of_any_kind_are_valid_toml():
    text = as_toml("item-knn", {"k": None, "reg": 1e-05, "on": True, "center": cf.Baseline()})
    (table,) = tomllib.loads(text)["models"]
    assert (table["k"], table["reg"], table["on"]) == ("none", 1e-05, True)
    assert table["center"]["model"] == "baseline"


def test_what_can_t_be_tuned_says_why(small, monkeypatch):
    with pytest.raises(cf.DataError, match="nothing to tune"):
        cf.tune(small, "popularity")
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(cf.CfnumbaError, match=r'pip install "\.\[tune\]"'):
        cf.tune(small)
