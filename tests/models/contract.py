"""What the suites over every model share. Run as a module, it is their second process."""

import functools
import json
from contextlib import suppress
from typing import Literal, get_args, get_origin

import pytest
from numba.core import event

import cfnumba as cf
from cfnumba.checks import check_value
from cfnumba.evaluation.trial import Trial
from cfnumba.models.core.state import declared_types
from cfnumba.models.registry import MODELS
from tests.samples import stars

every_model = pytest.mark.parametrize("name", MODELS)

TRAIN, TEST = stars()[150:], stars()[:150]
STRANGERS = [("nobody", 100), ("u1", 999), ("nobody", 999)]

# Enough ratings to be cut into many blocks and waves.
LARGE = stars(n_users=700, n_items=150, n_ratings=30_000)


def make(name, **parameters):
    """A model on one thread, with those of `parameters` that it has."""
    model = MODELS[name](n_jobs=1)
    return model.set_params(**{k: v for k, v in parameters.items() if k in model.get_params()})


def make_brief(name, **parameters):
    """The same, trained for only a few epochs."""
    brief = {"n_epochs": 4, "members": [cf.SVD(n_epochs=4), cf.ItemKNN()]}
    return make(name, **brief | parameters)


@functools.cache
def trial(name):
    return Trial(make(name), TRAIN, TEST)


def fitted(name):
    """Shared between tests, so leave it as it is."""
    return trial(name).fitted


fingerprint = trial("baseline").answers
assert_consistent = trial("baseline").require_one_story


def switches(name, parameter):
    """The other values of a parameter that aren't a matter of degree."""
    values = [True, False, None, cf.ItemMean(), [cf.ItemMean(), cf.Baseline()]]
    values += [cf.Baseline(reg_user=30, reg_item=30)] * (parameter == "baseline")
    allowed = declared_types(MODELS[name])[parameter]
    return _others(name, parameter, [*_literals(allowed), *values])


def alternatives(name, parameter):
    """Other values that a parameter allows, found from its type."""
    numbers = [2, 1, 7, 0.3, 0.01, 0.9, 4.0, 50.0]
    return _others(name, parameter, numbers) + switches(name, parameter)


def _others(name, parameter, values):
    allowed, default = declared_types(MODELS[name])[parameter], getattr(MODELS[name](), parameter)
    others = []
    for value in values:
        with suppress(cf.ParameterError):
            check_value(name, parameter, value, allowed)
            others += [] if value == default else [value]
    return others


def _literals(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [value for part in get_args(annotation) for value in _literals(part)]


def trained_and_folded(name, n_jobs):
    model = make_brief(name, n_jobs=n_jobs).fit(LARGE[500:])
    return fingerprint(model) + fingerprint(model.fold_in(LARGE[:20]))


if __name__ == "__main__":
    with event.install_recorder("numba:compile") as compilations:
        results = {name: [trained_and_folded(name, n) for n in (1, 2, 4)] for name in MODELS}
    compiled = {repr(each.data["dispatcher"]) for _, each in compilations.buffer}
    print(json.dumps({"fingerprints": results, "compiled": sorted(compiled)}))
