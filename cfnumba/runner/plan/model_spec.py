"""From a model's name and parameters, as a file gives them, to the model itself and back."""

import inspect
import math
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from pydantic import JsonValue
from sklearn.base import BaseEstimator

from cfnumba.checks import check_names
from cfnumba.errors import ParameterError
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import Part
from cfnumba.models.registry import MODELS, model_class
from cfnumba.models.sklearn_adapter import SklearnAdapter, as_model
from cfnumba.runner.plan.experiment import NONE
from cfnumba.runner.plan.own_code import is_local, load_class

_NAMES = {cls: name for name, cls in MODELS.items()}


def build_model(spec: Mapping[str, Any], folder: Path = Path(), seed: int | None = None) -> Model:
    """The checked model for {"model": its name, **its parameters}.

    The name may be `file.py:Class` within `folder`, a class or an estimator. A parameter may be
    such a mapping too. `seed` is the `random_state` of every model that isn't given one.
    """
    parameters = spelt_out(spec)
    cls = _find_class(parameters.pop("model"), folder)
    takes = cls._get_param_names()
    check_names(cls.__name__, parameters, takes)
    if isinstance(measure := parameters.get("similarity"), str) and ":" in measure:
        parameters["similarity"] = {"model": measure}
    parameters = {name: _build_value(value, folder, seed) for name, value in parameters.items()}
    if seed is not None and "random_state" in takes:
        parameters.setdefault("random_state", seed)
    try:
        estimator = cls(**parameters)
    except TypeError as error:
        raise ParameterError(f"{error}. Give it beside the model's name.") from None
    model = as_model(estimator)
    model._check_parameters()
    return model


def spelt_out(spec: Mapping[str, Any]) -> dict[str, Any]:
    """`spec`, with an estimator replaced by its class and the parameters that were set on it."""
    if not isinstance(given := spec["model"], BaseEstimator):
        return dict(spec)
    defaults = inspect.signature(type(given).__init__).parameters
    changed = {
        name: value
        for name, value in given.get_params(deep=False).items()
        if name not in defaults or value is not defaults[name].default
    }
    return {**changed, **spec, "model": type(given)}


def _find_class(name: Any, folder: Path) -> Any:
    found = name
    if isinstance(name, str):
        found = load_class(name, folder) if ":" in name else model_class(name)
    if not (isinstance(found, type) and issubclass(found, BaseEstimator)):
        raise ParameterError(
            f"{name!r} is not a model. Use one of {', '.join(MODELS)}; or a class derived from "
            "cfnumba.Model, or from scikit-learn's BaseEstimator with fit(X, y) and predict(X)."
        )
    return found


def _build_value(value: Any, folder: Path, seed: int | None) -> Any:
    if isinstance(value, Model):
        return build_model({"model": value}, folder, seed)
    if isinstance(value, dict) and "model" in value:
        return _build_part(value, folder) or build_model(value, folder, seed)
    if isinstance(value, list):
        return [_build_value(each, folder, seed) for each in value]
    return None if isinstance(value, str) and value == NONE else value


def _build_part(spec: dict[str, Any], folder: Path) -> Part | None:
    """A part of a model, such as the user's own similarity. None if `spec` names no such class."""
    settings = dict(spec)
    name = settings.pop("model")
    cls = load_class(name, folder) if isinstance(name, str) and ":" in name else name
    if not (isinstance(cls, type) and issubclass(cls, Part)):
        return None
    check_names(cls.__name__, settings, inspect.signature(cls).parameters)
    try:
        return cls(**settings)
    except TypeError as error:
        raise ParameterError(f"{error}. Give it beside the class's name.") from None


def stops_early(model: Model) -> bool:
    """Whether a validation set would steer this model's training."""
    return getattr(model, "patience", None) is not None


def only_ranks(model: Model) -> bool:
    """Whether a model that is not yet fitted will predict no ratings, whatever its data."""
    return not getattr(model, "predicts_ratings", True)


def is_for_lists(model: Model) -> bool:
    """Whether it only ranks, or has another model inside it to rank."""
    return only_ranks(model) or type(model)._ranker is not Model._ranker


def unwrapped(model: Any) -> Any:
    return model.estimator if isinstance(model, SklearnAdapter) else model


def classes_in(model: Model) -> Iterator[type]:
    """The class of a model, and those of the models and parts inside it."""
    parts = (unwrapped(model), *unwrapped(model).get_params().values())  # As in a Pipeline.
    yield from (type(part) for part in parts if isinstance(part, BaseEstimator | Part))
    for inner in model._inner_models():
        yield from classes_in(inner)


def short_name(model: Model) -> str:
    cls = type(unwrapped(model))
    return _NAMES.get(cls, cls.__name__)


def full_name(model: Any) -> str:
    """A name that `build_model` takes, but for the folder of a user's file."""
    cls = type(unwrapped(model))
    module = sys.modules[cls.__module__]
    place = Path(module.__file__ or "").name if is_local(module) else cls.__module__
    return _NAMES.get(cls, f"{place}:{cls.__name__}")


def parameters_of(model: Any) -> dict[str, JsonValue]:
    """Every parameter that can change the result, in the form in which it is stored."""
    parameters = unwrapped(model).get_params(deep=False)
    return {name: as_json(value) for name, value in parameters.items() if name != "n_jobs"}


def automatic_values(fitted: Model) -> dict[str, JsonValue]:
    """What each parameter `x` that was left at "auto" came to, which the model keeps as `x_`."""
    names = [name for name, value in parameters_of(fitted).items() if value == "auto"]
    found = {name: getattr(fitted, f"{name}_") for name in names if hasattr(fitted, f"{name}_")}
    return {
        name: as_json(float(f"{value:.4g}") if isinstance(value, float | np.floating) else value)
        for name, value in found.items()
    }


def as_json(value: Any) -> JsonValue:
    if isinstance(value, BaseEstimator):
        return {"model": full_name(value), **parameters_of(value)}
    if isinstance(value, Part):
        return as_json({"model": full_name(value), **value.settings()})
    if isinstance(value, np.generic):
        return as_json(value.item())
    if isinstance(value, list | tuple):
        return [as_json(each) for each in value]
    if isinstance(value, dict):
        return {str(name): as_json(each) for name, each in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, int | float | str):
        return value
    return f"{type(value).__name__} {joblib.hash(value)}"
