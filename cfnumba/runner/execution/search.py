"""One model's search for its best settings, by Optuna. It never sees the test split."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.base import clone

from cfnumba.data.ratings import Ratings
from cfnumba.errors import DataError, DivergenceError, LimitError
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import Range
from cfnumba.models.core.scoring import Unchecked
from cfnumba.models.core.sharing import SharedWork, sharing
from cfnumba.progress import clock, stage
from cfnumba.runner.execution.scoring import score_errors, score_lists
from cfnumba.runner.plan.folds import Fold
from cfnumba.runner.plan.model_spec import as_json, is_for_lists, unwrapped
from cfnumba.runner.plan.tasks import Search
from cfnumba.runner.store.records import ERROR_MEASURES, Ranking, Tuning

# Early epochs favour large steps and little regularisation, which overfit later.
_EPOCHS_BEFORE_PRUNING = 10


def with_settings(model: Model, settings: dict[str, Any]) -> Model:
    changed = clone(model)
    unwrapped(changed).set_params(**settings)
    return changed


def figure_of(model: Model, held_out: Ratings, metric: str, ranking: Ranking) -> float:
    """One metric, such as "rmse", "ndcg" or "recall@20"."""
    if metric in ERROR_MEASURES:
        return score_errors(model, held_out)["metrics"][metric]
    name, _, n = metric.partition("@")
    ranking = ranking.model_copy(update={"cutoffs": [int(n or ranking.cutoffs[0])]})
    return score_lists(model, held_out, ranking)[0][name]


def _metric_for(fitted: Model, asked: str | None) -> str:
    """A model that only ranks is never tuned on an error, nor by default one made for lists."""
    if asked in ERROR_MEASURES and not fitted.predicts_ratings:
        return "ndcg"
    return asked or ("ndcg" if is_for_lists(fitted) else "rmse")


def find_settings(
    model: Model, search: Search, fold: Fold, ranking: Ranking, seed: int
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
            results.append((figure_of(fitted, inner.test, metric, ranking), settings))
        except (DataError, DivergenceError, LimitError) as error:
            raise optuna.TrialPruned from error
        return results[-1][0]

    def fit(settings: dict[str, Any], shared: SharedWork, **watch: Any) -> Model:
        with sharing(shared):
            return inner.fit(with_settings(model, settings), **watch)

    started, inner, work = clock(), fold.for_validation(seed), SharedWork()
    as_given = fit({}, work)
    metric = _metric_for(as_given, search.metric)
    results: list[tuple[float, Any]] = [(figure_of(as_given, inner.test, metric, ranking), {})]
    prunes, lower_is_better = metric == "rmse", metric in ERROR_MEASURES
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
