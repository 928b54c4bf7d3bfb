"""A study's list of runs: what a worker is asked to do, and what it hands back."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from cfnumba.arrays import Doubles
from cfnumba.data.ratings import Ratings
from cfnumba.errors import DataError
from cfnumba.models.core.model import Model
from cfnumba.runner.plan import model_spec
from cfnumba.runner.plan.experiment import (
    Experiment,
    Metric,
    RankingTable,
    TopKTable,
)
from cfnumba.runner.plan.fingerprints import code_hash, digest, package_hash
from cfnumba.runner.plan.folds import Folds
from cfnumba.runner.plan.grids import Point, limit_runs
from cfnumba.runner.plan.own_code import pack
from cfnumba.runner.store.machine import this_machine
from cfnumba.runner.store.records import Run, Variant


class Scoring(NamedTuple):
    """What every run of a study measures."""

    metrics: tuple[Metric, ...]
    top_k: TopKTable = TopKTable()
    ranking: RankingTable = RankingTable()
    qualifying: bool = False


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
    variants: list[Variant]
    tasks: list[Task]
    """Fold by fold, so that each fold is made once and its runs can share work."""
    objections: dict[str, str]
    """By key: why the data rules out an optional model's run."""


def choose_scoring(experiment: Experiment, train: Ratings) -> Scoring:
    """RMSE and MAE come together, and with anything else that is measured on rated data."""
    usual: list[Metric] = ["curves"] if train.n_ratings else ["ranking"]
    metrics = set(experiment.metrics or usual)
    if train.n_ratings:
        metrics |= {"rmse", "mae"}
    elif impossible := sorted(metrics & {"rmse", "mae", "curves"}):
        raise DataError(
            f"The metric {impossible[0]} needs rating values, and this data has only users and "
            'items. Use metrics = ["ranking"].'
        )
    return Scoring(
        tuple(sorted(metrics)), experiment.top_k, experiment.ranking, experiment.qualifying
    )


def plan_runs(
    points: list[Point], folds: Folds, train: Ratings, scoring: Scoring, jobs: int | None
) -> Plan:
    """Every run of the study. `train` is the first fold's, by which a model may be ruled out."""
    limit_runs(sum(len(point.models) for point in points) * folds.count)
    variants = []
    tasks: dict[str, Task] = {}
    objections: dict[str, str] = {}
    for point in points:
        own = list(_tasks(point, folds, scoring, point.jobs or jobs))
        keys = [task.blank.key for task in own]
        variants.append(point.variant.model_copy(update={"run_keys": keys}))
        tasks.update(zip(keys, own, strict=True))
        if objection := point.model._data_problem(train):
            if not point.table.optional:
                raise DataError(objection)
            objections.update(dict.fromkeys(keys, objection))
    if len(objections) == len(tasks):
        raise DataError("\n".join(dict.fromkeys(objections.values())))
    return Plan(variants, sorted(tasks.values(), key=lambda task: task.blank.fold), objections)


def _tasks(point: Point, folds: Folds, scoring: Scoring, jobs: int | None) -> Iterator[Task]:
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
        key = digest(identity, repr(scoring), jobs, machine.versions)
        blank = Run(**identity, key=key, status="failed", threads=0, machine=machine)
        name = f"{point.variant.name}, fold {fold}" if folds.count > 1 else point.variant.name
        yield Task(name, model, blank, scoring, jobs, point.table.optional)
