import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.pipeline import make_pipeline

import cfnumba as cf
from cfnumba.models.registry import MODELS
from cfnumba.runner import studies
from cfnumba.runner.experiment import read_experiment
from cfnumba.runner.model_spec import build_model, classes_in, expand_grids
from cfnumba.runner.own_code import code_hash, load_class

pytestmark = pytest.mark.usefixtures("quick_study")

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
SVD = '[[models]]\nmodel = "svd"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modles = []", "no key 'modles'. Use: title, "),
        ("title = 'x'", "models: Field required"),
        ("[[models]\n", "not TOML.*line 1"),
        ("[split]\nsize = 0.2\n" + SVD, "split: there is no key 'size'. Use: kind, "),
        ("[split]\nkind = 'kfold'\n" + SVD, "split, kind: .*'k-fold'"),
        ("[split]\nn_folds = 3\n" + SVD, 'n_folds does nothing.*kind = "k-fold"'),
        ("[split]\ntest_size = 20\n" + SVD, "test_size: .*less than 1"),
        ("[split]\nkind = 'file'\n" + SVD, "needs test"),
        ("metrics = ['rsme']\n" + SVD, "metrics number 1: .*'rmse'"),
        ("metrics = ['mine.py:ndcg']\n" + SVD, "'ndcg' has a meaning"),
        ("reference = 'sdv'\n" + SVD, "reference 'sdv' is none of the models. Use one of: svd"),
        ("split.grid.seed = 3\n" + SVD, "grid takes lists"),
        ("split.grid.train_size = [0.5, 50]\n" + SVD, "split, train_size: .*equal to 1"),
        ("split = { seed = 1, grid.seed = [2] }\n" + SVD, "both set and in the grid"),
        ("split = { kind = 'time', grid.seed = [1, 2] }\n" + SVD, "seed does nothing"),
        ("split = { kind = 'time', at = 2024-06-01, test_size = 0.2 }\n" + SVD, "Keep one"),
        (SVD + "[[claims]]\ntext='a'\nbetter='svd'\nworse='b'", "claim names 'b'. Use one of: svd"),
        (SVD + "[[claims]]\ntext='a'\nbetter='svd'\nworse='svd'\nmetric='auc'", "not 'auc'"),
        ("[top_k]\nn_random = 5\n" + SVD, "does nothing unless"),
        ("[tune]\nmetric = 'auc'\n" + SVD, "no metric 'auc'.*recall@20"),
        ("[tune]\n" + SVD + "patience = 3", "tuning takes no patience"),
        (SVD + "[[published]]\nlabel='a'\nsource='b'\ndata='c'\nndcg=0.1", "give n"),
        (SVD + '[[models]]\nmodel = "svd++"', "models number 2: There is no model.*svdpp"),
        (SVD + "n_factor = 5", "no parameter 'n_factor'.*n_factors"),
        (SVD + "grid.n_factors = [5, -1]", "n_factors=-1"),
        (SVD + "grid.n_factors = []", "grid, n_factors: .*at least 1"),
        (SVD + "n_factors = [5, 10]", r"write grid.n_factors = \[...\]"),
        (SVD + "reg = 1\ngrid.reg = [2]", "reg is both set and in the grid"),
        (SVD + SVD, "'svd' 2 times"),
        ('[[models]]\nmodel = "item-knn"\ncenter = { model = "svd", k = 1 }', "SVD has no .*'k'"),
        ('models = ["absent.py:Mine"]', "Could not load the estimator 'absent.py:Mine'"),
        ('models = ["json:JSONDecoder"]', "is not a model"),
        (SVD + "[[published]]\nlabel='a'\nsource='b'\ndata='c'\nrmse=[1.0, 2.0]", "give one rmse"),
        (
            SVD + "[[published]]\nlabel='a'\nsource='b'\ndata='c'\nrmse=nan",
            "published number 1, rmse",
        ),
    ],
)
def test_a_mistake_is_named_before_any_data_is_read(text, message, monkeypatch):
    monkeypatch.delattr(studies, "cut_data")
    Path("study.toml").write_text(text)
    with pytest.raises(cf.ParameterError, match=f"study.toml.*{message}"):
        cf.run_experiment("study.toml")
    assert not Path("runs").exists()


def test_a_huge_grid_is_refused_without_being_expanded():
    grid = {name: list(range(1, 1001)) for name in ("n_factors", "n_epochs", "reg", "reg_bias")}
    with pytest.raises(cf.LimitError, match="1,000,000,000,000 runs"):
        cf.run_experiment({"models": [{"model": "svd", "grid": grid}]})


def test_folds_count_towards_the_limit(small):
    experiment = {"split": {"kind": "k-fold", "n_folds": 2000}, "seeds": list(range(6))}
    with pytest.raises(cf.LimitError, match="12,000 runs"):
        cf.run_experiment({**experiment, "models": ["baseline"]}, small)


def test_none_and_inner_models_are_built_and_seeded():
    spec = {"model": "global-neighborhood", "k": "none", "center": {"model": "svd", "n_factors": 3}}
    model = build_model(spec, seed=7)
    assert (model.k, model.random_state) == (None, 7)
    assert (type(model.center), model.center.n_factors, model.center.random_state) == (cf.SVD, 3, 7)
    assert build_model({"model": cf.SVD(random_state=3)}, seed=7).random_state == 3


def test_an_own_module_and_what_it_imports_count_as_code():
    hashes = set()
    for own, imported in ("", "1"), ("", "22"), ("# edited", "22"), ("# edited", "22"):
        Path("own_helper.py").write_text(f"SHIFT = {imported}")
        Path("own_module.py").write_text(f"from own_helper import SHIFT\nclass Own: ...\n{own}")
        hashes.add(code_hash([load_class("own_module:Own", Path())]))
        del sys.modules["own_module"], sys.modules["own_helper"]
    assert len(hashes) == 3


@pytest.mark.parametrize("file", sorted(EXPERIMENTS.glob("*.toml")), ids=lambda file: file.stem)
def test_each_shipped_experiment_is_valid_and_names_its_command(file):
    experiment = read_experiment(file)
    labels = {point.variant.label for point in expand_grids(experiment, file.name, EXPERIMENTS)}
    assert {each.label for each in experiment.published if each.n is None} <= labels
    assert file.read_text(encoding="utf-8").startswith(f"# cfnumba run experiments/{file.name} ")


@pytest.mark.parametrize("file", sorted(EXPERIMENTS.glob("netflix-*.toml")), ids=lambda f: f.stem)
def test_the_netflix_studies_take_none_of_our_departures_from_the_paper(file):
    for point in expand_grids(read_experiment(file), file.name, EXPERIMENTS):
        parameters = point.model.get_params(deep=False)
        parameters.pop("m", None)  # Only `recommend` reads it.
        assert "auto" not in parameters.values(), point.variant.name
        assert not any(map(parameters.get, ("normalize", "leave_own_out", "patience", "damping")))


@pytest.mark.parametrize(("data", "lacking"), [("ml-100k", set()), ("ml-1m", {"time-svdpp"})])
def test_the_accuracy_studies_have_every_rating_model(data, lacking):
    names = {each.model for each in read_experiment(EXPERIMENTS / f"{data}-accuracy.toml").models}
    rating_models = {name for name, kind in MODELS.items() if kind.needs_ratings}
    assert rating_models - names - {"random-rating"} == lacking


def test_the_shipped_script_prints_its_table(small, monkeypatch, capsys):
    small.to_frame().to_csv("ratings.csv", index=False)
    monkeypatch.setattr(sys, "argv", ["from_python.py", "ratings.csv"])
    runpy.run_path(str(EXPERIMENTS / "from_python.py"), run_name="__main__")
    assert re.search(r"svdpp +\d\.\d+ +\d\.\d+", capsys.readouterr().out)


def test_the_steps_of_a_pipeline_count_as_code():
    model = build_model({"model": make_pipeline(DummyRegressor())})
    assert DummyRegressor in classes_in(model)


def test_each_of_korens_claims_agrees_with_his_published_figures():
    experiment = read_experiment(file := Path(studies.__file__).with_name("koren.toml"))
    expand_grids(experiment, "koren", file.parent)
    losses = {}
    for each in experiment.published:
        for value, rmse in zip(each.values or [None], np.atleast_1d(each.rmse), strict=False):
            setting = "" if value is None else f", {each.parameter}={str(value).removesuffix('.0')}"
            losses["rmse", each.label + setting] = rmse
        if each.ranks:
            for name in each.label, f"{each.label}, n_factors=100":
                losses["top-k 0.002", name] = -each.shares[each.ranks.index(0.002)]
    assert len(experiment.claims) == 15
    for claim in experiment.claims:
        assert losses[claim.metric, claim.better] < losses[claim.metric, claim.worse], claim.text


def test_korens_study_is_found_by_its_name_and_splits_as_probe_did(small, monkeypatch):
    monkeypatch.setattr(studies, "_do", lambda *_: None)
    study = cf.run_experiment("koren", small).stored.study
    assert study.command == "cfnumba run koren" and "Probe" in study.conditions[0].split
