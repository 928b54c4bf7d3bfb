"""What every model in the registry promises."""

import copy
import json
import pickle
import random
from contextlib import suppress

import joblib
import numba
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold

import cfnumba as cf
from cfnumba.models.core.parameters import Range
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
    neighbor_lists,
    switches,
    trained_and_folded,
)
from tests.processes import run_python
from tests.samples import clicks, rows, triples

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
    {"aggregate": "sum"},
    {"n_epochs": 60, "learning_rate": 0.1},
    {"n_epochs": 60, "learning_rate_neighbors": 0.1},
]

NEWCOMER = rows(("new", 100, 5), ("new", 101, 1), ("new", 102, 4), ("u1", 103, 1))


@every_model
def test_it_learns_something(name):
    model = fitted(name)
    if model.predicts_ratings:
        assert cf.evaluate(model, TEST).rmse < 0.95 * TEST.values.std()
    else:
        assert cf.evaluate_ranking(model, TEST).recall > 0.5


@every_model
def test_unknown_ids_get_a_finite_score(name):
    model = fitted(name)
    assert np.isfinite(model.predict(STRANGERS, clip=False)).all()
    assert model.predict([]).shape == (0,)
    lists = model.recommend(["nobody", "u1"], n=3)
    assert lists.fallback.tolist() == [True] * 3 + [False] * 3
    counts = TRAIN.to_frame()["item"].value_counts()
    assert counts[lists["item"][:3]].tolist() == counts.iloc[:3].tolist()


@every_model
def test_rows_keep_their_order_and_do_not_affect_each_other(name):
    model = fitted(name)
    pairs = [row[:2] for row in triples(TEST)[:12]] + STRANGERS
    alone = np.array([model.predict([pair])[0] for pair in pairs])
    order = np.random.default_rng(0).integers(len(pairs), size=50)
    np.testing.assert_allclose(model.predict([pairs[at] for at in order]), alone[order], rtol=1e-5)


@every_model
def test_ids_match_by_their_text(name):
    assert len(set(fitted(name).predict([("u1", 101), ("u1", "101"), ("u1", 101.0)]))) == 1


@every_model
def test_predict_recommend_and_explain_agree(name):
    assert_consistent(fitted(name), ["u1", "u7", "nobody"])


@every_model
def test_a_list_is_the_best_of_the_unseen_items(name):
    model = fitted(name)
    seen = {item for user, item, _ in triples(TRAIN) if user == "u1"}
    unseen = [("u1", item) for item in model.item_ids_ if item not in seen]
    best = np.sort(model.predict(unseen, clip=False))[::-1][:5]
    lists = model.recommend("u1", n=5)
    assert not seen & set(lists["item"])
    np.testing.assert_allclose(lists.score, best, rtol=1e-4)


@every_model
def test_neighbors_are_others_best_first(name):
    for frame in neighbor_lists(fitted(name)):
        asked = frame.iloc[:, 0]
        assert len(frame) > 0 and (asked != frame.neighbor).all()
        assert np.isfinite(frame.score).all()
        assert frame.score.groupby(asked).is_monotonic_decreasing.all()


@every_model
def test_pairs_given_as_implicit_are_not_seen(name):
    extra = [("u1", item) for item in [*TRAIN.item_ids, 999]] + [("watcher", 100)]
    model = make_brief(name).fit(TRAIN, implicit=extra)
    assert len(model.recommend("u1", n=3)) == 3
    assert np.isfinite(model.predict([("watcher", 100), ("watcher", 999), ("u2", 999)])).all()
    assert_consistent(model, ["u1", "watcher"])


@every_model
def test_clicks_are_ranked_or_refused(name):
    model = make_brief(name)
    if model.needs_ratings:
        with pytest.raises(cf.DataError, match="needs rating values"):
            model.fit(clicks(TRAIN))
    else:
        assert cf.evaluate_ranking(model.fit(clicks(TRAIN)), clicks(TEST)).recall > 0.4
        assert_consistent(model.fold_in(clicks(NEWCOMER)), ["u1", "new"])


@every_model
def test_fold_in_adds_users_and_leaves_the_original(name, tmp_path):
    model = fitted(name)
    model.save(tmp_path / "before")
    grown = model.fold_in(NEWCOMER)
    model.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()

    assert grown.user_ids_.tolist() == [*model.user_ids_, "new"]
    lists = grown.recommend("new", n=40)
    assert not lists.fallback.any() and not {100, 101, 102} & set(lists["item"])
    assert_consistent(grown, ["new", "u1", "u2"])
    grown.save(tmp_path / "grown")
    assert fingerprint(cf.load_model(tmp_path / "grown")) == fingerprint(grown)


@every_model
def test_a_saved_model_gives_the_same_bits(name, tmp_path):
    fitted(name).save(tmp_path / "model.cfm")
    loaded = cf.load_model(tmp_path / "model.cfm")
    assert type(loaded) is MODELS[name] and repr(loaded) == repr(fitted(name))
    pd.testing.assert_frame_equal(loaded.history_, fitted(name).history_)
    assert fingerprint(loaded) == fingerprint(fitted(name))
    assert fingerprint(loaded.fold_in(NEWCOMER)) == fingerprint(fitted(name).fold_in(NEWCOMER))


@every_model
def test_a_model_with_unrated_rows_can_be_saved(name, tmp_path):
    model = make_brief(name).fit(TRAIN, implicit=[*STRANGERS, *(row[:2] for row in triples(TEST))])
    model.save(tmp_path / "model.cfm")
    assert fingerprint(cf.load_model(tmp_path / "model.cfm")) == fingerprint(model)


@every_model
def test_its_search_space_holds_only_values_that_it_takes(name):
    for parameter, values in MODELS[name].search_space.items():
        for value in values[:2] if isinstance(values, Range) else values:
            MODELS[name](**{parameter: value})._check_parameters()
    assert MODELS[name].search_space or name in ("item-mean", "popularity")


@every_model
def test_a_pickled_or_memory_mapped_model_gives_the_same_bits(name, tmp_path):
    model = fitted(name)
    assert fingerprint(pickle.loads(pickle.dumps(model))) == fingerprint(model)
    joblib.dump(model, tmp_path / "model.joblib")
    mapped = joblib.load(tmp_path / "model.joblib", mmap_mode="r")
    assert fingerprint(mapped) == fingerprint(model)
    assert fingerprint(mapped.fold_in(NEWCOMER)) == fingerprint(model.fold_in(NEWCOMER))


@every_model
def test_a_clone_is_unfitted_and_a_refit_forgets(name):
    model = clone(fitted(name))
    for call in lambda: model.predict(STRANGERS), model.recommend, model.similar_items:
        with pytest.raises(NotFittedError):
            call()
    model.fit(TEST).recommend()
    assert fingerprint(model.fit(TRAIN)) == fingerprint(fitted(name))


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
