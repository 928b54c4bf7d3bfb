"""`tune`: Optuna's search over each model's own space, judged on a validation split."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import clone

from cfnumba.checks import Count, Jobs, Positive, check_value
from cfnumba.data.ratings import Ratings
from cfnumba.data.splits import random_split
from cfnumba.errors import DataError, ParameterError, notify
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import SearchSpace
from cfnumba.progress import stage
from cfnumba.runner.commands import command_line, reader_flags
from cfnumba.runner.comparing import Models, preset
from cfnumba.runner.execution.extras import require_extra
from cfnumba.runner.plan.experiment import NONE, ModelTable
from cfnumba.runner.plan.folds import Fold, load_study_data
from cfnumba.runner.plan.grids import Point, expand_grids
from cfnumba.runner.plan.model_spec import as_json, full_name, spelt_out, stops_early, unwrapped
from cfnumba.runner.plan.sources import SYNTHETIC


def tune(
    data: Any = None,
    models: Models = "svdpp",
    *,
    n_trials: int = 50,
    timeout: float | None = None,
    test: Any = None,
    seed: int = 0,
    jobs: int | None = None,
    reading: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Search each model's settings for `n_trials` trials or `timeout` seconds. A row a model.

    The data is split as by `compare`, and trials are judged on a tenth of the training part. The
    winner, which may be the defaults, is fitted on the whole training part and scored once on
    the test part. Parameters that a model is given stay as they are. The column `parameters` has
    the settings as a dict, and `toml` as a table for an experiment file.
    """
    require_extra("tune", "optuna", "Tuning")
    check_value("tune", "n_trials", n_trials, Count)
    check_value("tune", "timeout", timeout, Positive | None)
    check_value("tune", "jobs", jobs, Jobs)
    experiment = preset("tune", data, models, test, seed, reading)
    points = expand_grids(experiment, "tune", Path())
    if any(point.table.grid or stops_early(point.model) for point in points):
        raise ParameterError("tune takes no grid and no patience. Leave them out.")
    folds = load_study_data(experiment.data, experiment.split)
    fold = next(iter(folds))
    rows = []
    for point in _tunable(points, fold.train):
        model = clone(point.model).set_params(n_jobs=point.jobs or jobs or -1)
        with stage(f"Tuning {point.variant.name}"):
            row = _tune_one(model, point.table, fold, n_trials, timeout, seed)
        rows.append({"model": point.variant.label, **row})
    frame = pd.DataFrame(rows)
    frame.attrs["data"] = folds.summary.model_dump()
    return frame


def _tunable(points: list[Point], train: Ratings) -> list[Point]:
    kept, reasons = [], []
    for point in points:
        reason = point.model._data_problem(train)
        if not _free_space(point.model, point.table):
            reason = f"{point.variant.name} has nothing to tune: its search_space is empty or set."
        if reason:
            reasons.append(reason)
        else:
            kept.append(point)
    if not kept:
        raise DataError("\n".join(reasons))
    for reason in reasons:
        notify(f"Left out: {reason}")
    return kept


def _given(table: ModelTable) -> dict[str, Any]:
    spec = spelt_out({"model": table.model, **(table.model_extra or {})})
    return {name: value for name, value in spec.items() if name not in ("model", "n_jobs")}


def _free_space(model: Model, table: ModelTable) -> SearchSpace:
    space = getattr(unwrapped(model), "search_space", {})
    return {name: values for name, values in space.items() if name not in _given(table)}


def _tune_one(
    model: Model, table: ModelTable, fold: Fold, n_trials: int, timeout: float | None, seed: int
) -> dict[str, Any]:
    from cfnumba.runner.execution.search import Search, figure_of, with_settings

    search = Search(model, _free_space(model, table), *random_split(fold.train, 0.1, seed))
    found = search.run(n_trials, timeout, seed)
    del search  # It holds a copy of the training data.
    winner = with_settings(model, found.settings).fit(fold.train)
    measure, test_figure = figure_of(winner, fold.test)
    parameters = _given(table) | found.settings
    name = table.model if isinstance(table.model, str) else full_name(model)
    return {
        "measure": measure,
        "untuned_validation": found.untuned,
        "validation": found.best,
        "test": test_figure,
        "n_trials": found.n_trials,
        "n_pruned": found.n_pruned,
        "parameters": parameters,
        "toml": as_toml(name, parameters),
    }


def as_toml(name: str, parameters: Mapping[str, Any]) -> str:
    """A [[models]] table."""
    settings = {"model": name, **parameters}
    return "\n".join(["[[models]]", *(f"{k} = {_toml(as_json(v))}" for k, v in settings.items())])


def split_as_toml(test: Path | None, seed: int) -> list[str]:
    """The first lines of an experiment file that splits and seeds as `tune` did."""
    split = {"seed": seed} if test is None else {"test": test.as_posix()}
    return [f"seeds = [{seed}]", f"split = {_toml(split)}"] if seed or test else []


def fit_command(
    data: str | None,
    name: str,
    parameters: Mapping[str, Any],
    seed: int,
    reading: Mapping[str, Any],
) -> str:
    """The `cfnumba fit` that trains on all of `data` with these settings."""
    words = ["fit", data or SYNTHETIC, "--model", name]
    for key, value in parameters.items():
        text = value if isinstance(value, str) else _toml(as_json(value))
        words += ["--set", f"{key}={text}"]
    return command_line(*words, seed=seed or None, **reader_flags(reading))


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{name} = {_toml(each)}' for name, each in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    # JSON writes numbers, booleans and strings as TOML does.
    return json.dumps(NONE if value is None else value, ensure_ascii=False)
