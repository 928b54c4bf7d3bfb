"""What every model in the registry promises."""

import copy
import functools
import gc
import json
import pickle
import random
import weakref
from contextlib import suppress

import numba
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold

import cfnumba as cf
from cfnumba.evaluation.contract import CHECKS, Trial
from cfnumba.models.registry import MODELS
from tests.models.contract import (
    STRANGERS,
    TEST,
    TRAIN,
    alternatives,
    assert_consistent,
    every_model,
    fingerprint,
    fitted,
    make,
    make_brief,
    switches,
    trained_and_folded,
)
from tests.processes import run_python
from tests.samples import clicks, rows

PARAMETERS = [
    (name, parameter)
    for name, kind in MODELS.items()
    for parameter in kind().get_params(deep=False)
    if parameter != "n_jobs"
]
SWITCHES = [
    pytest.param(name, {parameter: value}, id=f"{name}-{parameter}={value}")
    for name, parameter in PARAMETERS
    for value in switches(name, parameter)
    if parameter != "random_state"
]

# Some parameters act only beside another setting.
SETTINGS = [
    {},
    {"k": 3},
    {"center": "baseline"},
    {"similarity": "pearson_baseline"},
    {"aggregate": "sum"},
    {"n_epochs": 60, "learning_rate": 0.1},
    {"n_epochs": 60, "learning_rate_neighbors": 0.1},
]

NEWCOMER = rows(("new", 100, 5), ("new", 101, 1), ("new", 102, 4), ("u1", 103, 1))


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@every_model
def test_it_keeps_the_contract(name, check):
    check(brief_trial(name))


@functools.cache
def brief_trial(name):
    return Trial(make_brief(name), TRAIN, TEST)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "random-rating"])
def test_it_learns_something(name):
    model = fitted(name)
    if model.predicts_ratings:
        assert cf.evaluate(model, TEST).rmse < 0.95 * TEST.values.std()
    else:
        assert cf.evaluate_ranking(model, TEST).recall > 0.4
    assert model.search_space or name in ("item-mean", "popularity", "recommender")


@every_model
def test_clicks_are_ranked_or_refused(name):
    model = make(name)
    if model.needs_ratings:
        with pytest.raises(cf.DataError, match="needs rating values"):
            model.fit(clicks(TRAIN))
    else:
        log = TRAIN.to_frame().drop(columns="rating") if model.needs_time else clicks(TRAIN)
        assert cf.evaluate_ranking(model.fit(log), clicks(TEST)).recall > 0.4


@every_model
def test_a_row_of_weight_zero_has_no_effect(name):
    model, frame = make_brief(name), TRAIN.to_frame()
    extra = frame[:2].assign(user=["ghost", frame.user[1]], rating=np.float32([99, 0]))
    weights = np.random.default_rng(0).uniform(0.5, 2, len(frame))
    if not model.uses_weights:
        with pytest.raises(cf.ParameterError, match="takes no sample_weight"):
            model.fit(frame, sample_weight=weights)
        return
    padded = clone(model).fit(pd.concat([frame, extra]), sample_weight=[*weights, 0, 0])
    assert fingerprint(padded) == fingerprint(model.fit(frame, sample_weight=weights))


@every_model
def test_fold_in_adds_users_and_leaves_every_byte_of_the_original(name, tmp_path):
    model = fitted(name)
    model.save(tmp_path / "before")
    grown = model.fold_in(NEWCOMER)
    model.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()
    assert grown.user_ids_.tolist() == [*model.user_ids_, "new"]
    lists = grown.recommend("new", n=40)
    assert not lists.fallback.any() and not {100, 101, 102} & set(lists["item"])


@every_model
def test_a_clone_is_unfitted(name):
    model = clone(fitted(name))
    for call in lambda: model.predict(STRANGERS), model.recommend, model.similar_items:
        with pytest.raises(NotFittedError):
            call()


@every_model
def test_grid_search(name):
    def ndcg(model, test):
        return cf.evaluate_ranking(model, test).ndcg

    parameter = next(p for p in ("n_epochs", "k", "n_jobs") if p in make(name).get_params())
    values = [getattr(make_brief(name), parameter), *alternatives(name, parameter)[:1]]
    search = GridSearchCV(
        make_brief(name),
        {parameter: values},
        cv=KFold(2, shuffle=True, random_state=0),
        scoring=None if fitted(name).predicts_ratings else ndcg,
        error_score="raise",
    ).fit(TRAIN)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    best = make_brief(name, **search.best_params_).fit(TRAIN)
    assert np.array_equal(search.predict(TEST), best.predict(TEST))


@every_model
def test_the_callers_arrays_threads_and_random_state_are_left_alone(name):
    def surroundings():
        return numba.get_num_threads(), random.getstate(), pickle.dumps(np.random.get_state())  # noqa: NPY002

    frame = TRAIN.to_frame()
    X, y = frame.drop(columns="rating"), frame.rating.to_numpy(copy=True)
    before = surroundings()
    fingerprint(make_brief(name, random_state=None).fit(X, y).fold_in(NEWCOMER))
    assert surroundings() == before
    pd.testing.assert_frame_equal(X, TRAIN.to_frame().drop(columns="rating"))
    assert y.flags.writeable and np.array_equal(y, TRAIN.values)


@pytest.mark.parametrize(("name", "parameter"), PARAMETERS)
def test_each_parameter_changes_the_result(name, parameter):
    def result(**parameters):
        model = make_brief(name, **parameters).fit(TRAIN, validation=TEST if watched else None)
        return model.predict(TEST, clip=False).tolist(), model.recommend(n=5).to_dict("list")

    watched = parameter == "patience"
    for setting in SETTINGS:
        usual = result(**setting)
        for value in alternatives(name, parameter):
            with suppress(cf.DivergenceError):
                if result(**setting | {parameter: value}) != usual:
                    return
    pytest.fail(f"No value of {parameter} changes what {name} answers.")


@pytest.mark.parametrize(("name", "switch"), SWITCHES)
def test_each_switch_keeps_the_contract(name, switch, tmp_path):
    model = make_brief(name, **switch).fit(TRAIN).fold_in(NEWCOMER)
    assert_consistent(model, ["u2", "new"])
    model.save(tmp_path / "model.cfm")
    assert np.array_equal(cf.load_model(tmp_path / "model.cfm").predict(TEST), model.predict(TEST))


@pytest.mark.parametrize(("name", "parameter"), PARAMETERS)
def test_a_parameter_changed_after_fitting_stops_the_model(name, parameter):
    model = copy.copy(fitted(name)).set_params(**{parameter: alternatives(name, parameter)[0]})
    for call in lambda: model.predict(TEST), lambda: model.fold_in(TEST), model.recommend:
        with pytest.raises(cf.ParameterError, match=f"{parameter} has changed"):
            call()


@every_model
def test_a_wrong_name_or_value_is_refused_before_any_work(name):
    with pytest.raises(cf.ParameterError, match=r"'n_factor'.*n_jobs"):
        MODELS[name](n_factor=5)
    with pytest.raises(cf.ParameterError, match=r"'n_factor'.*n_jobs"):
        make(name).set_params(n_factor=5)
    for parameter in make(name).get_params(deep=False):
        for value in "pearsn", float("nan"), float("inf"):
            with pytest.raises(cf.ParameterError, match=parameter):
                make(name, **{parameter: value}).fit(None)


@pytest.fixture(scope="module")
def two_processes():
    here = {name: trained_and_folded(name, n_jobs=1) for name in MODELS}
    output = run_python(
        "-m", "tests.models.contract", NUMBA_NUM_THREADS=4, OMP_WAIT_POLICY="passive"
    )
    return here, json.loads(output)


@every_model
def test_the_same_bits_on_1_2_and_4_threads_in_a_second_process(name, two_processes):
    here, there = two_processes
    assert there["fingerprints"][name] == [here[name]] * 3


def test_a_second_process_compiles_nothing(two_processes):
    assert two_processes[1]["compiled"] == []


@every_model
def test_a_model_that_was_used_is_freed_without_the_garbage_collector(name):
    def used():
        model = make_brief(name).fit(TRAIN)
        folded = model.fold_in(rows(("new", model.item_ids_[0], 4)))
        folded.recommend(["new", "nobody"])
        return weakref.ref(model), weakref.ref(folded)

    used()  # Numba keeps the callers' frames for a while when it loads a kernel.
    gc.disable()
    try:
        assert [model() for model in used()] == [None, None]
    finally:
        gc.enable()
