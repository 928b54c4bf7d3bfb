"""From an experiment's names, parameters, grids and seeds to its models, and back."""

import inspect
import itertools
import math
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
from pydantic import JsonValue
from sklearn.base import BaseEstimator

from cfnumba.checks import Jobs, check_names, check_value
from cfnumba.errors import LimitError, ParameterError, notify
from cfnumba.models.baselines.popularity import Popularity
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import Part, SearchSpace
from cfnumba.models.registry import MODELS, model_class
from cfnumba.models.sklearn_adapter import SklearnAdapter, as_model
from cfnumba.runner.experiment import MOST_RUNS, NONE, Experiment, ModelTable
from cfnumba.runner.own_code import is_local, load_class
from cfnumba.runner.records import WITH_FEATURES, DataSummary, Variant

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


class Point(NamedTuple):
    """One point of a grid, with its model for each seed."""

    variant: Variant
    models: dict[int, Model]
    jobs: int | None
    table: ModelTable
    given: dict[str, Any]
    """The parameters that the user set."""
    uses_features: bool

    @property
    def model(self) -> Model:
        """With the first seed."""
        return next(iter(self.models.values()))

    @property
    def space(self) -> SearchSpace:
        """What is left to tune. A seed never is: the best one was only lucky."""
        space = getattr(unwrapped(self.model), "search_space", {})
        return {
            name: values
            for name, values in space.items()
            if name not in self.given and name.rpartition("__")[2] not in ("random_state", "seed")
        }


def expand_grids(experiment: Experiment, origin: str, folder: Path) -> list[Point]:
    """Build and check every model, which needs no data."""
    n_repeats = len(experiment.seeds) * len(experiment.data) * len(experiment.split)
    limit_runs(sum(table.n_points for table in experiment.models) * n_repeats)
    points: list[Point] = []
    for number, table in enumerate(experiment.models, start=1):
        try:
            points += _points(table, experiment, folder)
        except ParameterError as error:
            raise ParameterError(f"{origin}, models number {number}: {error}") from None
    if experiment.tune and any(stops_early(point.model) for point in points):
        raise ParameterError(f"{origin}: tuning takes no patience. Leave it out.")
    if experiment.features and not any(point.uses_features for point in points):
        raise ParameterError(
            f"{origin}: none of these models uses the features. Leave the features out, or add a "
            "model that can use them, such as bayesian-svdpp, blend or recommender."
        )
    if experiment.features and any(p.table.use_features != p.uses_features for p in points):
        notify(f"Only the models marked '{WITH_FEATURES}' can use features. Others run without.")
    name, count = Counter(point.variant.name for point in points).most_common(1)[0]
    if count > 1:
        raise ParameterError(
            f"{origin} has {name!r} {count} times. Remove the repeat, or give each its own label."
        )
    labels = dict.fromkeys(point.variant.label for point in points)
    if experiment.reference not in (None, *labels, *(point.variant.name for point in points)):
        raise ParameterError(
            f"{origin}: the reference {experiment.reference!r} is none of the models. Use one of: "
            f"{', '.join(labels)}."
        )
    names = [point.variant.name for point in points]
    for name in (each for claim in experiment.claims for each in (claim.better, claim.worse)):
        if name not in names:
            raise ParameterError(
                f"{origin}: a claim names {name!r}. Use one of: {'; '.join(names)}."
            )
    return points


def limit_runs(n_runs: int) -> None:
    if n_runs > MOST_RUNS:
        raise LimitError(
            f"The grids, seeds and folds make at least {n_runs:,} runs, and a study may have "
            f"{MOST_RUNS:,}. Thin the grids, or search with `cfnumba tune`."
        )


def _points(table: ModelTable, experiment: Experiment, folder: Path) -> Iterator[Point]:
    fixed = table.model_extra or {}
    for name in table.grid.keys() & {"model", *fixed}:
        raise ParameterError(f"{name} is both set and in the grid. Keep one of the two.")
    for values in itertools.product(*table.grid.values()):
        varied = dict(zip(table.grid, values, strict=True))
        spec = spelt_out({"model": table.model, **fixed, **varied})
        own_seed = spec.get("random_state")
        used_seeds = [own_seed] if isinstance(own_seed, int) else experiment.seeds
        models = {seed: _build(spec, folder, seed) for seed in used_seeds}
        first = models[used_seeds[0]]
        uses_features = bool(experiment.features) and table.use_features and first.uses_features
        label = (table.label or short_name(first)) + f" {WITH_FEATURES}" * uses_features
        values_shown = {name: shown(value) for name, value in varied.items()}
        check_value(label, "n_jobs", jobs := spec.get("n_jobs"), Jobs)
        given = {name: value for name, value in spec.items() if name not in ("model", "n_jobs")}
        variant = Variant(label=label, varied=values_shown, run_keys=[])
        yield Point(variant, models, jobs, table, given, uses_features)


def _build(spec: dict[str, Any], folder: Path, seed: int) -> Model:
    try:
        model = build_model(spec, folder, seed)
    except ParameterError as error:
        lists = [name for name, value in spec.items() if isinstance(value, list) and value]
        with suppress(ParameterError):  # Would one value from each list do?
            build_model(spec | {name: spec[name][0] for name in lists}, folder, seed)
            error.args = (f"{error} To try each value, write grid.{lists[0]} = [...].",)
        raise
    if stops_early(model) and "patience" not in spec:
        # Stopping early costs a tenth of the training data, so it has to be asked for.
        with suppress(ParameterError):
            return build_model({**spec, "patience": None}, folder, seed)
    return model


def shown(value: Any) -> Any:
    return None if isinstance(value, str) and value == NONE else as_json(value)


def suited(points: list[Point], data: DataSummary) -> list[Point]:
    """For ratings, the models that predict them, and a yardstick for their lists.

    For clicks, the models that need no values.
    """
    if data.n_ratings:
        return [p for p in points if isinstance(p.model, Popularity) or not only_ranks(p.model)]
    return [point for point in points if not point.model.needs_ratings]
