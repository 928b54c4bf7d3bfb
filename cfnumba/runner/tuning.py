"""The search for a model's best settings, and `tune`, which prints them.

A search never sees the test split.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import clone

from cfnumba.checks import Count, Jobs, Positive, check_value
from cfnumba.errors import DataError, DivergenceError, LimitError, ParameterError, notify
from cfnumba.models.core.held_out import Unchecked
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import Range, SearchSpace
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

N_NEARBY = 4
"""So many trials stay close to the model as it was given. Only later ones need Optuna."""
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

    def fit(settings: dict[str, Any], shared: SharedWork, **watch: Any) -> Model:
        with sharing(shared):
            return inner.fit(with_settings(model, settings), **watch)

    def attempt(settings: dict[str, Any], report: Callable[..., None] | None = None) -> float:
        """NaN, if the settings diverge or don't suit the data."""
        advance(1)
        tried.append(settings)
        # A small space soon repeats itself.
        figure = next((figure for figure, earlier in results if earlier == settings), None)
        if figure is None:
            prunes = report and metric == "rmse" and not inner.known
            watch = {"validation": Unchecked(inner.test), "callback": report} if prunes else {}
            try:
                # Trials reuse the untuned fit's work. Their own is dropped, or it would pile up.
                fitted = fit(settings, SharedWork(dict(work.results)), **watch)
                figure = figure_of(fitted, inner, metric, scoring)
            except (DataError, DivergenceError, LimitError):
                return math.nan
        results.append((figure, settings))
        return figure

    started, inner, work = clock(), fold.for_validation(seed), SharedWork()
    as_given = fit({}, work)
    metric, nearby = _metric_for(as_given, search.metric), _nearby(as_given, search.space)
    results: list[tuple[float, Any]] = [(figure_of(as_given, inner, metric, scoring), {})]
    tried: list[dict[str, Any]] = []
    del as_given
    deadline = clock() + (search.timeout or math.inf)
    with stage("Trials", search.n_trials) as advance:
        for settings in nearby[: search.n_trials]:
            if clock() < deadline or not tried:
                attempt(settings)
        if (n_left := search.n_trials - len(tried)) and (clock() < deadline or not tried):
            rest = search._replace(metric=metric, n_trials=n_left)
            _search_widely(attempt, rest, seed, search.timeout and max(deadline - clock(), 1e-3))
    best, settings = min(results, key=lambda each: worse_by(metric, each[0]))
    return settings, Tuning(
        metric=metric,
        settings={name: as_json(value) for name, value in settings.items()},
        best=best,
        untuned=results[0][0],
        n_trials=len(tried),
        n_pruned=len(tried) - len(results[1:]),
        seconds=clock() - started,
    )


def _nearby(fitted: Model, space: SearchSpace) -> list[dict[str, Any]]:
    """The first trials: all the learning rates doubled and halved, say, and then all the `reg`s.

    A few random draws from the whole space would hardly ever beat the defaults.
    """
    model = unwrapped(fitted)
    kinds: dict[str, dict[str, tuple[float, Range]]] = defaultdict(dict)
    for name, values in space.items():
        used = getattr(model, f"{name}_", getattr(model, name, None))
        if isinstance(values, Range) and values.log and isinstance(used, Real) and used:
            kinds[name.partition("_")[0]][name] = float(used), values
    return [
        {name: _rounded(factor * used, values) for name, (used, values) in kind.items()}
        for kind in kinds.values()
        for factor in (2, 0.5)
    ][:N_NEARBY]


def _search_widely(
    attempt: Callable[..., float], search: TuningPlan, seed: int, timeout: float | None
) -> None:
    require_extra("tune", "optuna", "Tuning")
    import optuna  # Slow to import.

    def objective(trial: optuna.Trial) -> float:
        def report(epoch: dict[str, float]) -> None:
            trial.report(epoch["validation_rmse"], int(epoch["epoch"]))
            if trial.should_prune():
                raise optuna.TrialPruned

        settings = {name: _suggest(trial, name, values) for name, values in search.space.items()}
        if math.isnan(figure := attempt(settings, report)):
            raise optuna.TrialPruned
        return worse_by(str(search.metric), figure)

    with _quiet(optuna.logging):
        optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=seed),
            pruner=optuna.pruners.MedianPruner(n_warmup_steps=_EPOCHS_BEFORE_PRUNING),
        ).optimize(objective, search.n_trials, timeout)


def _rounded(value: float, within: Range) -> float:
    """Before the fit, so that the settings as printed give the figures as printed."""
    value = min(max(value, within.low), within.high)
    is_whole = isinstance(within.low, int) and isinstance(within.high, int)
    return round(value) if is_whole else float(f"{value:.3g}")


def _suggest(trial: Any, name: str, values: Range | list[Any]) -> Any:
    if not isinstance(values, Range):
        return values[trial.suggest_categorical(name, range(len(values)))]
    low, high, log = values
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(name, low, high, log=log)
    return _rounded(trial.suggest_float(name, low, high, log=log), values)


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
