"""From an experiment's grids, folds and seeds to its list of runs."""

import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cfnumba.checks import Jobs, check_value
from cfnumba.data.ratings import Ratings
from cfnumba.errors import DataError, LimitError, ParameterError
from cfnumba.models.baselines.popularity import Popularity
from cfnumba.models.core.model import Model
from cfnumba.runner.execution.timing import stops_early
from cfnumba.runner.plan import model_spec
from cfnumba.runner.plan.experiment import NONE, Experiment, Metric, ModelTable
from cfnumba.runner.plan.fingerprints import code_hash, digest
from cfnumba.runner.plan.folds import Folds
from cfnumba.runner.plan.tasks import Scoring, Task
from cfnumba.runner.store.machine import this_machine
from cfnumba.runner.store.records import DataSummary, Run, Variant

MOST_RUNS = 10_000


class Point(NamedTuple):
    """One point of a grid, with its model for each seed."""

    variant: Variant
    models: dict[int, Model]
    jobs: int | None
    table: ModelTable

    @property
    def model(self) -> Model:
        """With the first seed."""
        return next(iter(self.models.values()))


class Plan(NamedTuple):
    variants: list[Variant]
    tasks: list[Task]
    """Fold by fold, so that each fold is made once and its runs can share work."""
    objections: dict[str, str]
    """By key: why the data rules out an optional model's run."""


def expand_grids(experiment: Experiment, origin: str, folder: Path) -> list[Point]:
    """Build and check every model, which needs no data."""
    _limit_runs(sum(table.n_points for table in experiment.models) * len(experiment.seeds))
    points: list[Point] = []
    for number, table in enumerate(experiment.models, start=1):
        try:
            points += _points(table, experiment.seeds, folder)
        except ParameterError as error:
            raise ParameterError(f"{origin}, models number {number}: {error}") from None
    name, count = Counter(point.variant.name for point in points).most_common(1)[0]
    if count > 1:
        raise ParameterError(
            f"{origin} has {name!r} {count} times. Remove the repeat, or give each its own label."
        )
    return points


def _limit_runs(n_runs: int) -> None:
    if n_runs > MOST_RUNS:
        raise LimitError(
            f"The grids, seeds and folds make at least {n_runs:,} runs, and a study may have "
            f"{MOST_RUNS:,}. Thin the grids, or search with `cfnumba tune`."
        )


def _points(table: ModelTable, seeds: list[int], folder: Path) -> Iterator[Point]:
    fixed = table.model_extra or {}
    for name in table.grid.keys() & {"model", *fixed}:
        raise ParameterError(f"{name} is both set and in the grid. Keep one of the two.")
    for values in itertools.product(*table.grid.values()):
        varied = dict(zip(table.grid, values, strict=True))
        spec = model_spec.spelt_out({"model": table.model, **fixed, **varied})
        own_seed = spec.get("random_state")
        used_seeds = [own_seed] if isinstance(own_seed, int) else seeds
        models = {seed: _build(spec, folder, seed) for seed in used_seeds}
        variant = Variant(
            label=table.label or model_spec.short_name(models[used_seeds[0]]),
            varied={name: _shown(value) for name, value in varied.items()},
            run_keys=[],
        )
        jobs = spec.get("n_jobs")
        check_value(variant.label, "n_jobs", jobs, Jobs)
        yield Point(variant, models, jobs, table)


def _build(spec: dict[str, Any], folder: Path, seed: int) -> Model:
    try:
        model = model_spec.build_model(spec, folder, seed)
    except ParameterError as error:
        listed = (n for n, v in spec.items() if isinstance(v, list) and f"{n}=[" in str(error))
        hint = "".join(f" To try each value, write grid.{name} = [...]." for name in listed)
        raise ParameterError(f"{error}{hint}") from None
    if stops_early(model) and "patience" not in spec:
        # Stopping early costs a tenth of the training data, so it has to be asked for.
        with suppress(ParameterError):
            return model_spec.build_model({**spec, "patience": None}, folder, seed)
    return model


def _shown(value: Any) -> Any:
    return None if isinstance(value, str) and value == NONE else model_spec.as_json(value)


def suited(points: list[Point], data: DataSummary) -> list[Point]:
    """For ratings, the models that predict them. For clicks, those that need no values."""
    if data.n_ratings:
        return [point for point in points if not isinstance(point.model, Popularity)]
    return [point for point in points if not point.model.needs_ratings]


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
    _limit_runs(sum(len(point.models) for point in points) * folds.count)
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
