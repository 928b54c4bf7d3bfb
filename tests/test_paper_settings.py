"""The Netflix studies owe nothing to our own defaults."""

import tomllib

import pytest

from cfnumba.models.registry import MODELS
from tests.processes import ROOT

# The threads, the study's own seeds, and what only `recommend` or a summing kNN reads.
CHANGE_NO_RESULT = {"n_jobs", "random_state", "m", "min_rating"}
FILES = {
    file.stem: tomllib.loads(file.read_text("utf-8"))
    for file in sorted(ROOT.glob("experiments/netflix-*.toml"))
}


def unstated(table):
    stated = table | table.get("grid", {})
    names = set(MODELS[table["model"]]().get_params(deep=False)) - CHANGE_NO_RESULT
    inner = [
        unstated(value) for value in table.values() if type(value) is dict and "model" in value
    ]
    return {name for name in names if stated.get(name, "auto") == "auto"}.union(*inner)


@pytest.mark.parametrize("study", FILES)
def test_each_model_states_every_parameter_that_changes_its_result(study):
    for table in FILES[study]["models"]:
        assert unstated(table) == set(), table["model"]


@pytest.mark.parametrize("name", ["init_std", "baseline"])
def test_all_the_models_start_alike(name):
    tables = [table for study in FILES.values() for table in study["models"]]
    assert len({repr(table[name]) for table in tables if name in table}) == 1
