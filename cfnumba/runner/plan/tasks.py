"""A study's list of runs: what a worker is asked to do, and what it hands back."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cfnumba.arrays import Doubles
from cfnumba.errors import DataError
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import SearchSpace
from cfnumba.runner.plan import model_spec
from cfnumba.runner.plan.experiment import (
    Experiment,
    Metric,
    TopKTable,
)
from cfnumba.runner.plan.fingerprints import code_hash, digest, package_hash
from cfnumba.runner.plan.folds import Fold, Folds
from cfnumba.runner.plan.grids import Point, limit_runs
from cfnumba.runner.plan.own_code import pack
from cfnumba.runner.store.machine import this_machine
from cfnumba.runner.store.records import ERROR_MEASURES, Ranking, Run, Variant

# How many test users get a list when max_users is "auto".
_USERS_BESIDE_RMSE, _USERS_OF_CLICKS = 2_000, 50_000


class Scoring(NamedTuple):
    """What every run of a study measures."""

    metrics: tuple[Metric, ...]
    top_k: TopKTable
    ranking: Ranking
    qualifying: bool


class Search(NamedTuple):
    """What a run tunes before its final fit, for what, and with what budget."""

    space: SearchSpace
    metric: str | None
    n_trials: int
    timeout: float | None = None


class Outcome(NamedTuple):
    run: Run
    qualifying: Doubles | None = None


@dataclass(frozen=True)
class Task:
    """One run that is still to do."""

    name: str
    model: Model
    blank: Run
    """The run's record, with no figures yet."""
    scoring: Scoring
    jobs: int | None = None
    """Threads. None leaves it to whatever runs the task."""
    optional: bool = False
    search: Search | None = None
    objection: str | None = None
    """Why the data rules out this run, of an optional model."""

    def record(self, **fields: Any) -> Run:
        return Run.model_validate(dict(self.blank) | fields)

    def failed(self, problem: str) -> Outcome:
        return Outcome(self.record(status="failed", problem=problem))

    def left_out(self, reason: str) -> Outcome:
        return Outcome(self.record(status="left out", problem=reason))

    def packed(self) -> bytes:
        """For a worker elsewhere, with the hash of the cfnumba that it must have."""
        return pack((self, package_hash()), model_spec.classes_in(self.model))


class Plan(NamedTuple):
    scoring: Scoring
    variants: list[Variant]
    tasks: list[Task]
    """Fold by fold, so that each fold is made once and its runs can share work."""


def choose_scoring(experiment: Experiment, points: list[Point], fold: Fold) -> Scoring:
    """RMSE and MAE come together, and with anything else that is measured on rated data."""
    metrics, tune = set(experiment.metrics or ()), experiment.tune
    if experiment.metrics is None:
        if fold.train.n_ratings and not tune:
            metrics.add("curves")
        if (
            not fold.train.n_ratings
            or "ranking" in experiment.model_fields_set
            or (tune and tune.metric not in (None, *ERROR_MEASURES))
            or any(model_spec.is_for_lists(point.model) for point in points)
        ):
            metrics.add("ranking")
    if fold.train.n_ratings:
        metrics |= {"rmse", "mae"}
    elif impossible := sorted(metrics & {"rmse", "mae", "curves"}):
        raise DataError(
            f"The metric {impossible[0]} needs rating values, and this data has only users and "
            'items. Use metrics = ["ranking"].'
        )
    ranking = choose_ranking(experiment, fold)
    return Scoring(tuple(sorted(metrics)), experiment.top_k, ranking, experiment.qualifying)


def choose_ranking(experiment: Experiment, fold: Fold) -> Ranking:
    asked, is_rated = experiment.ranking, fold.train.n_ratings > 0
    usual_users = _USERS_BESIDE_RMSE if is_rated else _USERS_OF_CLICKS
    return Ranking(
        cutoffs=list(dict.fromkeys(asked.n)) if isinstance(asked.n, list) else [asked.n],
        relevant_from=_liked_from(fold) if asked.relevant_from == "liked" else asked.relevant_from,
        min_ratings=asked.min_ratings,
        max_users=usual_users if asked.max_users == "auto" else asked.max_users,
        seed=experiment.split.seed,
    )


def _liked_from(fold: Fold) -> float | None:
    """The lowest rating in the top quarter of the scale, or else of the ratings: 4 of 5 stars."""
    if fold.train.scale is None or not fold.train.n_ratings:
        return None
    sample = fold.train.values[:: len(fold.train) // 1_000_000 + 1]
    (low, high), ratings = fold.train.scale, sample[~np.isnan(sample)]
    bar = min(low + 0.75 * (high - low), float(np.quantile(ratings, 0.75)))
    liked = ratings[(ratings >= bar) & (ratings > low)]
    # A small test set must still have something to find.
    return float(liked.min(initial=np.nanmax(fold.test.values)))


def plan_runs(
    experiment: Experiment, points: list[Point], folds: Folds, first: Fold, jobs: int | None
) -> Plan:
    """Every run of the study. A model may be ruled out by the `first` fold's training data."""
    scoring, tune = choose_scoring(experiment, points, first), experiment.tune
    if folds.n_seen == len(first.test) and first.train.n_ratings and not experiment.metrics:
        # No list can hold an item that was trained on.
        scoring = scoring._replace(metrics=tuple(m for m in scoring.metrics if m != "ranking"))
    limit_runs(sum(len(point.models) for point in points) * folds.count)
    variants = []
    tasks: dict[str, Task] = {}
    for point in points:
        if (objection := point.model._data_problem(first.train)) and not point.table.optional:
            raise DataError(objection)
        search = Search(point.space, tune.metric, tune.trials) if tune and point.space else None
        own = _tasks(point, folds, scoring, search, point.jobs or jobs)
        keyed = {task.blank.key: replace(task, objection=objection) for task in own}
        variants.append(point.variant.model_copy(update={"run_keys": list(keyed)}))
        tasks |= keyed
    if all(objections := [task.objection or "" for task in tasks.values()]):
        raise DataError("\n".join(dict.fromkeys(objections)))
    by_fold = sorted(tasks.values(), key=lambda task: task.blank.fold)
    return Plan(scoring, variants, by_fold)


def _tasks(
    point: Point, folds: Folds, scoring: Scoring, search: Search | None, jobs: int | None
) -> Iterator[Task]:
    machine = this_machine()
    if (sample := point.table.top_k_cases) is not None:
        scoring = scoring._replace(top_k=scoring.top_k.model_copy(update={"max_cases": sample}))
    for fold, (seed, model) in itertools.product(range(1, folds.count + 1), point.models.items()):
        identity: dict[str, Any] = {
            "model": model_spec.full_name(model),
            "parameters": model_spec.parameters_of(model),
            "fold": fold,
            "seed": seed,
            "data_hash": folds.hash,
            "code_hash": code_hash(model_spec.classes_in(model)),
        }
        key = digest(identity, repr(scoring), model_spec.as_json(search), jobs, machine.versions)
        blank = Run(**identity, key=key, status="failed", threads=0, machine=machine)
        name = f"{point.variant.name}, fold {fold}" if folds.count > 1 else point.variant.name
        yield Task(name, model, blank, scoring, jobs, point.table.optional, search)
