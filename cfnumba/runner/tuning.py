"""The search for a model's best settings, by Optuna, and `tune`, which prints them.

A search never sees the test split.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import clone

from cfnumba.checks import Count, Jobs, Positive, check_value
from cfnumba.errors import DataError, DivergenceError, LimitError, ParameterError, notify
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import Range
from cfnumba.models.core.scoring import Unchecked
from cfnumba.models.core.sharing import SharedWork, sharing
from cfnumba.progress import clock, stage
from cfnumba.runner.commands import (
    Models,
    command_line,
    feature_flags,
    preset,
    reader_flags,
    require_extra,
)
from cfnumba.runner.experiment import NONE, name_of
from cfnumba.runner.folds import Fold, cut_data
from cfnumba.runner.measuring import score_errors, score_lists
from cfnumba.runner.model_spec import (
    Point,
    as_json,
    expand_grids,
    full_name,
    is_for_lists,
    unwrapped,
)
from cfnumba.runner.records import ERROR_MEASURES, Tuning, worse_by
from cfnumba.runner.sources import SYNTHETIC
from cfnumba.runner.tasks import Scoring, TuningPlan, choose_scoring

# Early epochs favour large steps and little regularisation, which overfit later.
_EPOCHS_BEFORE_PRUNING = 10


def with_settings(model: Model, settings: dict[str, Any]) -> Model:
    changed = clone(model)
    unwrapped(changed).set_params(**settings)
    return changed


def figure_of(model: Model, fold: Fold, metric: str, scoring: Scoring) -> float:
    """One metric on the fold's test set, such as "rmse", "ndcg" or "recall@20"."""
    if fold.known:
        model = model.fold_in(fold.known)
    if metric in ERROR_MEASURES:
        return score_errors(model, fold)["metrics"][metric]
    name, _, n = metric.partition("@")
    ranking = scoring.ranking.model_copy(update={"cutoffs": [int(n or scoring.ranking.cutoffs[0])]})
    own = tuple(each for each in scoring.own if each.__name__ == name)
    return score_lists(model, fold, ranking, own, intervals=False)["metrics"][name]


def _metric_for(fitted: Model, asked: str | None) -> str:
    """A model that only ranks is never tuned on an error, nor by default one made for lists."""
    if asked in ERROR_MEASURES and not fitted.predicts_ratings:
        return "ndcg"
    return asked or ("ndcg" if is_for_lists(fitted) else "rmse")


def find_settings(
    model: Model, search: TuningPlan, fold: Fold, scoring: Scoring, seed: int
) -> tuple[dict[str, Any], Tuning]:
    """The best settings, which are empty if no trial beats the model as it was given."""
    import optuna  # An extra, and slow to import.

    def attempt(trial: optuna.Trial) -> float:
        def report(epoch: dict[str, float]) -> None:
            trial.report(epoch["validation_rmse"], int(epoch["epoch"]))
            if trial.should_prune():
                raise optuna.TrialPruned

        settings = {name: _suggest(trial, name, values) for name, values in search.space.items()}
        for figure, tried in results:
            if tried == settings:  # A small space soon repeats itself.
                results.append((figure, tried))
                return figure
        watch = {"validation": Unchecked(inner.test), "callback": report} if prunes else {}
        try:
            # Trials reuse the untuned fit's work. Their own is dropped, or it would pile up.
            fitted = fit(settings, SharedWork(dict(work.results)), **watch)
            results.append((figure_of(fitted, inner, metric, scoring), settings))
        except (DataError, DivergenceError, LimitError) as error:
            raise optuna.TrialPruned from error
        return results[-1][0]

    def fit(settings: dict[str, Any], shared: SharedWork, **watch: Any) -> Model:
        with sharing(shared):
            return inner.fit(with_settings(model, settings), **watch)

    started, inner, work = clock(), fold.for_validation(seed), SharedWork()
    as_given = fit({}, work)
    metric = _metric_for(as_given, search.metric)
    results: list[tuple[float, Any]] = [(figure_of(as_given, inner, metric, scoring), {})]
    prunes, lower_is_better = metric == "rmse" and not inner.known, worse_by(metric, 1) > 0
    del as_given
    with _quiet(optuna.logging), stage("Trials", search.n_trials) as advance:
        study = optuna.create_study(
            direction="minimize" if lower_is_better else "maximize",
            sampler=optuna.samplers.TPESampler(seed=seed),
            pruner=optuna.pruners.MedianPruner(n_warmup_steps=_EPOCHS_BEFORE_PRUNING),
        )
        study.optimize(attempt, search.n_trials, search.timeout, callbacks=[lambda *_: advance(1)])
    best, settings = (min if lower_is_better else max)(results, key=lambda each: each[0])
    return settings, Tuning(
        metric=metric,
        settings={name: as_json(value) for name, value in settings.items()},
        best=best,
        untuned=results[0][0],
        n_trials=len(study.trials),
        n_pruned=len(study.trials) - len(results[1:]),
        seconds=clock() - started,
    )


def _suggest(trial: Any, name: str, values: Range | list[Any]) -> Any:
    if not isinstance(values, Range):
        return values[trial.suggest_categorical(name, range(len(values)))]
    low, high, log = values
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(name, low, high, log=log)
    # Rounded before the fit, so that the settings as printed give the figures as printed.
    return float(f"{trial.suggest_float(name, low, high, log=log):.3g}")


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    before = logging.get_verbosity()
    logging.set_verbosity(logging.ERROR)
    try:
        yield
    finally:
        logging.set_verbosity(before)


def tune(
    data: Any = None,
    models: Models = "svdpp",
    *,
    metric: Any = None,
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
        What to search for: "rmse", "mae", or a ranking metric such as "ndcg" or "recall@20", or
        a function of your own. By default it is RMSE, and NDCG@10 for a model that ranks.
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
    (folds,), metric = cut_data(experiment), name_of(metric)
    fold = next(iter(folds))
    scoring = choose_scoring(experiment, points, fold, folds.n_seen)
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
            search = TuningPlan(point.space, metric, n_trials, timeout)
            settings, found = find_settings(model, search, seen, scoring, seed)
            winner = seen.fit(with_settings(model, settings))
        if metric not in (None, found.metric):
            notify(f"{point.variant.name} predicts no ratings, so it was tuned for NDCG.")
        rows.append(
            {
                "model": point.variant.label,
                "measure": found.metric,
                "untuned_validation": found.untuned,
                "validation": found.best,
                "test": figure_of(winner, fold, found.metric, scoring),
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
