"""One Optuna search. Import this module only after `require_extra`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import optuna
from sklearn.base import clone

from cfnumba.data.ratings import Ratings
from cfnumba.errors import DataError, DivergenceError, LimitError
from cfnumba.evaluation.errors import evaluate
from cfnumba.evaluation.ranking import evaluate_ranking
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import Range, SearchSpace
from cfnumba.models.core.sharing import SharedWork, sharing
from cfnumba.progress import stage
from cfnumba.runner.plan.model_spec import unwrapped

# Early epochs favour large steps and little regularisation, which overfit later.
_EPOCHS_BEFORE_PRUNING = 10


class Found(NamedTuple):
    settings: dict[str, Any]
    """Empty if no trial beat the model as it was given."""
    best: float
    untuned: float
    n_trials: int
    n_pruned: int
    """Stopped early because they lagged, diverged, or did not suit the data or the memory."""


def with_settings(model: Model, settings: dict[str, Any]) -> Model:
    changed = clone(model)
    unwrapped(changed).set_params(**settings)
    return changed


def figure_of(model: Model, held_out: Ratings) -> tuple[str, float]:
    """The RMSE or, where there are no values to predict, the NDCG at 10."""
    if model.predicts_ratings and held_out.n_ratings:
        return "rmse", evaluate(model, held_out).rmse
    return "ndcg", evaluate_ranking(model, held_out).ndcg


@dataclass
class Search:
    model: Model
    space: SearchSpace
    train: Ratings
    validation: Ratings
    _work: SharedWork = field(default_factory=SharedWork)

    def run(self, n_trials: int, timeout: float | None, seed: int) -> Found:
        with sharing(self._work):
            as_given = with_settings(self.model, {}).fit(self.train)
        measure, untuned = figure_of(as_given, self.validation)
        del as_given
        with _quiet(), stage("Trials", n_trials) as advance:
            study = optuna.create_study(
                direction="minimize" if measure == "rmse" else "maximize",
                sampler=optuna.samplers.TPESampler(seed=seed),
                pruner=optuna.pruners.MedianPruner(n_warmup_steps=_EPOCHS_BEFORE_PRUNING),
            )
            study.optimize(
                lambda trial: self._try(trial, prune=measure == "rmse"),
                n_trials,
                timeout,
                callbacks=[lambda *_: advance(1)],
            )
        finished = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
        results: list[tuple[float, dict[str, Any]]] = [(untuned, {})]
        results += [(trial.values[0], trial.user_attrs["settings"]) for trial in finished]
        best, settings = (min if measure == "rmse" else max)(results, key=lambda each: each[0])
        return Found(settings, best, untuned, len(study.trials), len(study.trials) - len(finished))

    def _try(self, trial: optuna.Trial, *, prune: bool) -> float:
        def report(epoch: dict[str, float]) -> None:
            trial.report(epoch["validation_rmse"], int(epoch["epoch"]))
            if trial.should_prune():
                raise optuna.TrialPruned

        settings = {name: _suggest(trial, name, values) for name, values in self.space.items()}
        trial.set_user_attr("settings", settings)
        model = with_settings(self.model, settings)
        watch = {"validation": self.validation, "callback": report} if prune else {}
        try:
            # Trials reuse the untuned fit's work. Their own is dropped, or it would pile up.
            with sharing(SharedWork(dict(self._work.results))):
                model.fit(self.train, **watch)  # type: ignore[arg-type]
        except (DataError, DivergenceError, LimitError) as error:
            raise optuna.TrialPruned from error
        return figure_of(model, self.validation)[1]


def _suggest(trial: optuna.Trial, name: str, values: Range | list[Any]) -> Any:
    if not isinstance(values, Range):
        return values[trial.suggest_categorical(name, range(len(values)))]
    low, high, log = values
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(name, low, high, log=log)
    # Rounded before the fit, so that the settings as printed give the figures as printed.
    return float(f"{trial.suggest_float(name, low, high, log=log):.3g}")


@contextmanager
def _quiet() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
