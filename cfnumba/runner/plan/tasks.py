"""A study's list of runs: what a worker is asked to do, and what it hands back."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cfnumba.arrays import Doubles
from cfnumba.data.ratings import Ratings
from cfnumba.errors import DataError
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import SearchSpace
from cfnumba.runner.plan import model_spec
from cfnumba.runner.plan.experiment import Experiment, Metric, TopKTable, TuneTable
from cfnumba.runner.plan.folds import Fold, Folds
from cfnumba.runner.plan.grids import Point, limit_runs
from cfnumba.runner.plan.own_code import code_hash, digest, pack, package_hash
from cfnumba.runner.store.machine import this_machine
from cfnumba.runner.store.records import ERROR_MEASURES, Ranking, Run, Study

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


class Task(NamedTuple):
    """One run that is still to do."""

    name: str
    model: Model
    blank: Run
    """The run's record, with no figures yet."""
    scoring: Scoring
    jobs: int | None
    """Threads. None leaves it to whatever runs the task."""
    optional: bool
    search: Search | None
    uses_features: bool

    def ended(self, status: str, problem: str | None = None, **figures: Any) -> Outcome:
        fields = dict(self.blank, status=status, problem=problem, **figures)
        return Outcome(Run.model_validate(fields))

    def packed(self) -> bytes:
        """For a worker elsewhere, with the hash of the cfnumba that it must have."""
        return pack((self, package_hash()), model_spec.classes_in(self.model))


def choose_scoring(experiment: Experiment, points: list[Point], fold: Fold, n_seen: int) -> Scoring:
    """RMSE and MAE come together, and with anything else that is measured on rated data."""
    metrics, tune, is_rated = set(experiment.metrics or ()), experiment.tune, fold.train.n_ratings
    if experiment.metrics is None:
        wants_lists = (
            "ranking" in experiment.model_fields_set
            or (tune and tune.metric not in (None, *ERROR_MEASURES))
            or any(model_spec.is_for_lists(point.model) for point in points)
        )
        if is_rated and not tune:
            metrics.add("curves")
        # No list can hold an item that was trained on.
        if not is_rated or (wants_lists and n_seen < len(fold.test)):
            metrics.add("ranking")
    if is_rated:
        metrics |= {"rmse", "mae"}
    elif impossible := sorted(metrics & {"rmse", "mae", "curves"}):
        raise DataError(
            f"The metric {impossible[0]} needs rating values, and this data has only users and "
            'items. Use metrics = ["ranking"].'
        )
    ranking = choose_ranking(experiment, fold)
    return Scoring(tuple(sorted(metrics)), experiment.top_k, ranking, experiment.qualifying)


def choose_ranking(experiment: Experiment, fold: Fold) -> Ranking:
    asked, relevant_from = experiment.ranking, experiment.ranking.relevant_from
    if relevant_from == "liked":
        relevant_from = _liked_from(fold.train)
        # A small test set must still have something to find, but it has no say in a search.
        if relevant_from is not None and not experiment.tune:
            relevant_from = min(relevant_from, float(np.nanmax(fold.test.values)))
    usual_users = _USERS_BESIDE_RMSE if fold.train.n_ratings else _USERS_OF_CLICKS
    return Ranking(
        cutoffs=list(dict.fromkeys(asked.n)) if isinstance(asked.n, list) else [asked.n],
        relevant_from=relevant_from,
        min_ratings=asked.min_ratings,
        max_users=usual_users if asked.max_users == "auto" else asked.max_users,
        seed=experiment.split.seed,
        only_held_out=fold.kind == "new-items",
    )


def _liked_from(train: Ratings) -> float | None:
    """The lowest rating in the top quarter of the scale, or else of the ratings: 4 of 5 stars."""
    if train.scale is None or not train.n_ratings:
        return None
    sample = train.values[:: len(train) // 1_000_000 + 1]
    (low, high), ratings = train.scale, sample[~np.isnan(sample)]
    bar = min(low + 0.75 * (high - low), float(np.quantile(ratings, 0.75)))
    return float(ratings[(ratings >= bar) & (ratings > low)].min(initial=ratings.max()))


def plan_study(
    experiment: Experiment, points: list[Point], folds: Folds, first: Fold, jobs: int | None
) -> tuple[Study, dict[str, Task]]:
    """The study's record, as yet with no command, and its tasks by their keys."""
    limit_runs(sum(len(point.models) for point in points) * folds.count)
    if experiment.qualifying and folds.qualifying is None:
        raise DataError(
            "qualifying = true needs a Netflix download with its probe.txt and qualifying.txt, "
            "and the standard split. Give such data, or leave the key out."
        )
    scoring = choose_scoring(experiment, points, first, folds.n_seen)
    _check_data(points, first.train)
    variants = []
    tasks: dict[str, Task] = {}
    for point in points:
        own = {
            task.blank.key: task for task in _tasks(point, folds, scoring, experiment.tune, jobs)
        }
        variants.append(point.variant.model_copy(update={"run_keys": list(own)}))
        tasks |= own
    on_probe = folds.netflix is not None and not folds.summary.synthetic
    study = Study(
        title=experiment.title or "",
        description=experiment.description,
        command="",
        data=folds.summary,
        features=folds.features_described,
        split=folds.description,
        held_out_implicit=folds.held_out_implicit,
        n_seen=folds.n_seen,
        ranking=scoring.ranking if "ranking" in scoring.metrics else None,
        variants=variants,
        published=[each.record(on_probe=on_probe) for each in experiment.published],
        notes=experiment.notes,
    )
    return study, tasks


def _check_data(points: list[Point], train: Ratings) -> None:
    """Refuse data that rules out a model that is not optional, or every model."""
    problems = []
    for point in points:
        if (problem := point.model._data_problem(train)) and not point.table.optional:
            raise DataError(problem)
        problems.append(problem or "")
    if all(problems):
        raise DataError("\n".join(dict.fromkeys(problems)))


def _tasks(
    point: Point, folds: Folds, scoring: Scoring, tune: TuneTable | None, jobs: int | None
) -> Iterator[Task]:
    """A task for each fold and seed."""
    machine, jobs = this_machine(), point.jobs or jobs
    search = Search(point.space, tune.metric, tune.trials) if tune and point.space else None
    if (sample := point.table.top_k_cases) is not None:
        scoring = scoring._replace(top_k=scoring.top_k.model_copy(update={"max_cases": sample}))
    for fold, (seed, model) in itertools.product(range(1, folds.count + 1), point.models.items()):
        identity: dict[str, Any] = {
            "model": model_spec.full_name(model),
            "parameters": model_spec.parameters_of(model),
            "fold": fold,
            "seed": seed,
            "data_hash": folds.hash_with_features if point.uses_features else folds.hash,
            "code_hash": code_hash(model_spec.classes_in(model)),
        }
        key = digest(identity, repr(scoring), model_spec.as_json(search), jobs, machine.versions)
        blank = Run(**identity, key=key, status="failed", threads=0, machine=machine)
        name = f"{point.variant.name}, fold {fold}" if folds.count > 1 else point.variant.name
        yield Task(
            name, model, blank, scoring, jobs, point.table.optional, search, point.uses_features
        )
