import tomllib
from typing import ClassVar

import pytest

import cfnumba as cf
from cfnumba.data.splits import probe_split
from cfnumba.models.core.parameters import Range
from cfnumba.runner import commands
from cfnumba.runner.experiment import check_experiment
from cfnumba.runner.folds import cut_data
from cfnumba.runner.tuning import as_toml

pytestmark = pytest.mark.usefixtures("quick_study")


class Reckless(cf.SVD):
    search_space: ClassVar = {"learning_rate": Range(100.0, 200.0)}


def test_the_printed_settings_give_the_printed_test_figure(small):
    found = cf.tune(small, [{"model": "svd", "n_epochs": 40, "reg_bias": 9}], n_trials=20).iloc[0]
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


class Ranker(cf.Baseline):
    predicts_ratings = False


def test_a_metric_can_be_chosen_but_a_ranker_is_never_tuned_on_an_error(small):
    found = cf.tune(small, "baseline", metric="recall@20", n_trials=4).iloc[0]
    train, test = cf.random_split(small)
    winner = cf.Baseline(**found["parameters"]).fit(train)
    assert found["test"] == cf.evaluate_ranking(winner, test, 20, relevant_from=4).recall
    assert found["validation"] > found["untuned_validation"]
    with pytest.warns(cf.Notice, match="Ranker predicts no ratings"):
        both = cf.tune(small, ["baseline", Ranker], metric="mae", n_trials=2)
    assert list(both["measure"]) == ["mae", "ndcg"]


def test_a_study_gives_each_model_the_same_trials_and_scores_the_test_split_once(
    small, monkeypatch
):
    rest, test = cf.random_split(small)
    train, validation = cf.random_split(rest, 0.2)
    scored, held_out = [], cf.Model._held_out

    def counting(model, rows, *more, **options):
        scored.append(rows)
        return held_out(model, rows, *more, **options)

    monkeypatch.setattr("cfnumba.runner.worker.warm_up", lambda *_: None)
    monkeypatch.setattr("cfnumba.runner.dispatch.warm_up", lambda *_: None)
    monkeypatch.setattr(cf.Model, "_held_out", counting)
    models = ["baseline", {"model": "svd", "n_epochs": 3, "grid": {"n_factors": [2]}}, "item-mean"]
    split = {"test": test, "validation": validation}
    runs = cf.run_experiment({"models": models, "split": split, "tune": {"trials": 6}}, train)
    assert sum(rows is test for rows in scored) == 3
    assert all(rows is test or rows is validation for rows in scored)
    baseline, svd, plain = runs.stored.runs.values()
    assert (baseline.tuning.n_trials, svd.tuning.n_trials, plain.tuning) == (6, 6, None)
    assert svd.parameters["n_factors"] == 2 and "reg_user=" in runs["tuned"][0]
    winner = cf.Baseline(**baseline.tuning.settings).fit(train)
    assert runs["rmse"][0] == pytest.approx(cf.evaluate(winner, test).rmse, rel=1e-6)
    assert baseline.tuning.best == pytest.approx(cf.evaluate(winner, validation).rmse)


def test_settings_of_any_kind_are_valid_toml():
    text = as_toml({"k": None, "reg": 1e-05, "on": True, "center": cf.Baseline()})
    table = tomllib.loads(text)
    assert (table["k"], table["reg"], table["on"]) == ("none", 1e-05, True)
    assert table["center"]["model"] == "baseline"


def test_what_can_t_be_tuned_says_why(small, monkeypatch):
    with pytest.raises(cf.DataError, match="nothing to tune"):
        cf.tune(small, "popularity")
    monkeypatch.setattr(commands, "find_spec", lambda name: None)
    with pytest.raises(cf.CfnumbaError, match=r'pip install "\.\[tune\]"'):
        cf.tune(small)


class Lucky(cf.SVD):
    search_space: ClassVar = {"random_state": [0, 1, 2]}


def test_a_seed_is_never_tuned(small):
    with pytest.raises(cf.DataError, match="nothing to tune"):
        cf.tune(small, [Lucky, "recommender"])


@pytest.mark.filterwarnings("ignore::cfnumba.Notice")
@pytest.mark.parametrize(
    ("split", "again"),
    [
        ({"kind": "last-n", "n": 2}, lambda train: cf.last_n_split(train, 2)),
        ({"kind": "time", "test_size": 0.2}, cf.time_split),
        ({"kind": "user"}, lambda train: cf.user_split(train, 0.1)),
        ({"kind": "new-users", "n_known": 3}, lambda train: cf.new_user_split(train, n_known=3)),
        ({"kind": "probe"}, probe_split),
        ({"kind": "k-fold"}, cf.random_split),
    ],
)
def test_tuning_validates_as_the_study_splits(small, split, again):
    experiment = {"data": small, "split": split, "models": ["baseline"], "tune": {"trials": 1}}
    (folds,) = cut_data(check_experiment(experiment, "study"))
    train, *known, validation = again(next(iter(folds)).train)
    model = cf.Baseline().fit(train)
    expected = cf.evaluate(model.fold_in(*known) if known else model, validation).rmse
    first, *_ = cf.run_experiment(experiment).stored.runs.values()
    assert first.tuning.untuned == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::cfnumba.Notice")
@pytest.mark.parametrize("cut", [cf.time_split, cf.last_n_split, cf.random_split])
def test_a_test_file_is_validated_as_it_was_cut(small, cut):
    train, test = (part.to_frame() for part in cut(small))
    experiment = {"data": train, "split": {"test": test}, "models": ["baseline"]}
    ((fold,),) = cut_data(check_experiment(experiment, "study"))
    assert fold.for_validation().test.to_frame().equals(cut(train)[1].to_frame())
