"""`tune`: a search for each model's best settings, which it gives as an experiment file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import clone

from cfnumba.checks import Count, Jobs, Positive, check_value
from cfnumba.errors import DataError, ParameterError, notify
from cfnumba.progress import stage
from cfnumba.runner.commands import command_line, feature_flags, reader_flags
from cfnumba.runner.comparing import Models, preset
from cfnumba.runner.execution.extras import require_extra
from cfnumba.runner.execution.search import figure_of, find_settings, with_settings
from cfnumba.runner.plan.experiment import NONE
from cfnumba.runner.plan.folds import Folds
from cfnumba.runner.plan.grids import Point, expand_grids
from cfnumba.runner.plan.model_spec import as_json, full_name
from cfnumba.runner.plan.sources import SYNTHETIC
from cfnumba.runner.plan.tasks import Search, choose_ranking


def tune(
    data: Any = None,
    models: Models = "svdpp",
    *,
    metric: str | None = None,
    n_trials: int = 50,
    timeout: float | None = None,
    item_features: Any = None,
    user_features: Any = None,
    test: Any = None,
    new_items: bool = False,
    validation: Any = None,
    seed: int = 0,
    jobs: int | None = None,
    reading: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Search each model's `search_space` on validation data, and score the winner on test data.

    The winner, which may be the defaults, is fitted on the whole training part and scored once.

    Parameters
    ----------
    data, models, item_features, user_features, test, new_items, seed, jobs, reading
        As in `compare`. A parameter that a model is given stays as it is.
    metric
        What to search for: "rmse", "mae", or a ranking metric such as "ndcg" or "recall@20". By
        default it is RMSE, and NDCG@10 for a model that ranks.
    n_trials
        How many settings to try for each model.
    timeout
        Seconds after which a model starts no further trial.
    validation
        The ratings that judge the trials. By default, a tenth of the training rows or, with
        `new_items`, of the training items.

    Returns
    -------
    DataFrame
        A row a model. `parameters` has the settings as a dict, and `toml` as a [[models]] table.

    Examples
    --------
    >>> found = cf.tune(cf.make_ratings(2000), "baseline", n_trials=5).iloc[0]
    >>> bool(found["validation"] <= found["untuned_validation"])
    True
    """
    require_extra("tune", "optuna", "Tuning")
    check_value("tune", "n_trials", n_trials, Count)
    check_value("tune", "timeout", timeout, Positive | None)
    check_value("tune", "jobs", jobs, Jobs)
    features = {"item_features": item_features, "user_features": user_features}
    split = {"test": test, "validation": validation, "kind": "new-items" if new_items else None}
    experiment = preset(
        "tune", data, models, seed, reading, split, tune={"metric": metric}, **features
    )
    points = expand_grids(experiment, "tune", Path())
    if any(point.table.grid for point in points):
        raise ParameterError("tune takes no grid. Leave it out, or use [tune] in an experiment.")
    folds = Folds(experiment)
    fold = next(iter(folds))
    ranking = choose_ranking(experiment, fold)
    nothing = "has nothing to tune: its search_space is empty or set."
    problems = [
        point.model._data_problem(fold.train) if point.space else f"{point.variant.name} {nothing}"
        for point in points
    ]
    if all(problems):
        raise DataError("\n".join(filter(None, problems)))
    rows = []
    for point, problem in zip(points, problems, strict=True):
        if problem:
            notify(f"Left out: {problem}")
            continue
        model = clone(point.model).set_params(n_jobs=point.jobs or jobs or -1)
        seen = fold.seen_by(point.uses_features)
        with stage(f"Tuning {point.variant.name}"):
            search = Search(point.space, metric, n_trials, timeout)
            settings, found = find_settings(model, search, seen, ranking, seed)
            winner = seen.fit(with_settings(model, settings))
        if metric not in (None, found.metric):
            notify(f"{point.variant.name} predicts no ratings, so it was tuned for NDCG.")
        rows.append(
            {
                "model": point.variant.label,
                "measure": found.metric,
                "untuned_validation": found.untuned,
                "validation": found.best,
                "test": figure_of(winner, fold.test, found.metric, ranking),
                "n_trials": found.n_trials,
                "n_pruned": found.n_pruned,
                "parameters": point.given | settings,
                "toml": _models_table(point, settings),
            }
        )
    frame = pd.DataFrame(rows)
    frame.attrs["data"] = folds.summary.describe()
    return frame


def _models_table(point: Point, settings: dict[str, Any]) -> str:
    name = point.table.model if isinstance(point.table.model, str) else full_name(point.model)
    unused = {} if point.table.use_features else {"use_features": False}
    return "[[models]]\n" + as_toml({"model": name, **unused, **point.given, **settings})


def as_toml(keys: Mapping[str, Any]) -> str:
    return "\n".join(f"{name} = {_toml(as_json(value))}" for name, value in keys.items())


def fit_command(
    data: str | None,
    table: Mapping[str, Any],
    seed: int,
    reading: Mapping[str, Any],
    features: Mapping[str, Any],
) -> str:
    """The `cfnumba fit` that trains the model of a [[models]] table on all of `data`."""
    words = ["fit", data or SYNTHETIC]
    for name, value in table.items():
        text = value if isinstance(value, str) else _toml(value)
        words += ["--model", text] if name == "model" else ["--set", f"{name}={text}"]
    return command_line(
        *words, **feature_flags(features, str), seed=seed or None, **reader_flags(reading)
    )


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{name} = {_toml(each)}' for name, each in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    # JSON writes numbers, booleans and strings as TOML does.
    return json.dumps(NONE if value is None else value, ensure_ascii=False)
