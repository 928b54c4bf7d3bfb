"""A study's list of runs: what a worker is asked to do, and what it hands back."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import joblib
import numpy as np

from cfnumba.arrays import Doubles
from cfnumba.data.ratings import Ratings
from cfnumba.errors import DataError
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import SearchSpace
from cfnumba.runner import model_spec
from cfnumba.runner.experiment import (
    Experiment,
    OwnMetric,
    TopKTable,
    TuneTable,
    is_own,
    name_of,
)
from cfnumba.runner.folds import Fold, Folds, describe_given_features
from cfnumba.runner.machine import this_machine
from cfnumba.runner.model_spec import Point, limit_runs
from cfnumba.runner.own_code import code_hash, digest, pack, package_hash
from cfnumba.runner.records import (
    ERROR_MEASURES,
    Claim,
    Condition,
    Parameters,
    Ranking,
    Run,
    Study,
)

# How many test users get a list when max_users is "auto".
_USERS_BESIDE_RMSE, _USERS_OF_CLICKS = 2_000, 50_000


class Scoring(NamedTuple):
    """What every run of a study measures."""

    metrics: tuple[str, ...]
    top_k: TopKTable
    ranking: Ranking
    qualifying: bool
    own: tuple[OwnMetric, ...]


class TuningPlan(NamedTuple):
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
    cut: int
    """Which of the study's `Folds` it runs on."""
    blank: Run
    """The run's record, with no figures yet."""
    scoring: Scoring
    jobs: int | None
    """Threads. None leaves it to whatever runs the task."""
    optional: bool
    search: TuningPlan | None
    uses_features: bool

    def ended(self, status: str, problem: str | None = None, **figures: Any) -> Outcome:
        fields = dict(self.blank, status=status, problem=problem, **figures)
        return Outcome(Run.model_validate(fields))

    def packed(self) -> bytes:
        """For a worker elsewhere, with the hash of the cfnumba that it must have."""
        return pack((self, package_hash()), [*model_spec.classes_in(self.model), *self.scoring.own])


def choose_scoring(experiment: Experiment, points: list[Point], fold: Fold, n_seen: int) -> Scoring:
    """RMSE and MAE come together, and with anything else that is measured on rated data."""
    metrics = {"ranking" if is_own(each) else each for each in experiment.metrics or ()}
    tune, is_rated = experiment.tune, fold.train.n_ratings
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
    own = tuple(experiment.own_metrics)
    return Scoring(tuple(sorted(metrics)), experiment.top_k, ranking, experiment.qualifying, own)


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
        seed=fold.split.seed,
        only_held_out=fold.split.kind == "new-items",
        include_seen=asked.include_seen,
        own=list(map(name_of, experiment.own_metrics)),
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
    experiment: Experiment, points: list[Point], cuts: list[Folds], jobs: int | None
) -> tuple[Study, dict[str, Task]]:
    """The study's record, as yet with no command, and its tasks by their keys."""
    limit_runs(sum(len(point.models) for point in points) * sum(each.count for each in cuts))
    if experiment.qualifying and any(each.qualifying is None for each in cuts):
        raise DataError(
            "qualifying = true needs a Netflix download with its probe.txt and qualifying.txt, "
            "and the standard split. Give such data, or leave the key out."
        )
    conditions = []
    tasks: dict[str, Task] = {}
    for varied, repeats in _conditions(cuts, len(experiment.split) > 1):
        condition, own = _plan_condition(experiment, points, varied, repeats, jobs)
        conditions.append(condition)
        tasks |= own
    on_probe = all(each.netflix is not None and not each.summary.synthetic for each in cuts)
    study = Study(
        title=experiment.title or "",
        description=experiment.description,
        command="",
        features=describe_given_features(experiment, cuts[0].features),
        conditions=conditions,
        reference=experiment.reference,
        claims=[Claim(**dict(each)) for each in experiment.claims],
        published=[each.record(on_probe=on_probe) for each in experiment.published],
        notes=experiment.notes,
    )
    return study, tasks


def _conditions(cuts: list[Folds], by_split: bool) -> list[tuple[Parameters, dict[int, Folds]]]:
    """What tells each condition from the others, and by number its cuts, which differ by seed."""
    given: dict[str, list[Any]] = defaultdict(list)  # The test and validation sets, by name.

    def shown(key: str, value: Any) -> Any:
        if value is None or key not in ("test", "validation"):
            return str(value) if key == "at" and value is not None else value
        is_file = isinstance(value, str | os.PathLike)
        name, identity = (Path(value).name, value) if is_file else ("in memory", id(value))
        if identity not in given[name]:
            given[name].append(identity)
        return f"{name} ({given[name].index(identity) + 1})".removesuffix(" (1)")

    settings = [{"data": each.summary.name} for each in cuts]
    for own, each in zip(settings, cuts, strict=True):
        own |= {key: shown(key, value) for key, value in each.split.settings.items() if by_split}
    values = Counter(key for key, _ in {pair for own in settings for pair in own.items()})
    groups: dict[str, tuple[Parameters, dict[int, Folds]]] = {}
    for number, (own, folds) in enumerate(zip(settings, cuts, strict=True)):
        varied: Parameters = {key: value for key, value in own.items() if values[key] > 1}
        _, repeats = groups.setdefault(digest(varied), (varied, {}))
        if all(folds.hash != other.hash for other in repeats.values()):
            repeats[number] = folds
    return list(groups.values())


def _plan_condition(
    experiment: Experiment,
    points: list[Point],
    varied: Parameters,
    repeats: dict[int, Folds],
    jobs: int | None,
) -> tuple[Condition, dict[str, Task]]:
    first = next(iter(repeats.values()))
    fold, seeds = next(iter(first)), ", ".join(str(each.split.seed) for each in repeats.values())
    scoring = choose_scoring(experiment, points, fold, first.n_seen)
    _check_data(points, fold.train)
    condition = Condition(
        varied=varied,
        data=first.summary,
        split=first.description
        + f", seed{'s' * (len(repeats) > 1)} {seeds}" * first.split.uses_seed,
        sampled="items" if first.split.kind == "new-items" else "users",
        held_out_implicit=first.split.held_out_implicit,
        n_seen=first.n_seen,
        ranking=scoring.ranking if "ranking" in scoring.metrics else None,
        variants=[],
    )
    tasks: dict[str, Task] = {}
    for point in points:
        name = condition.name_of(point.variant)
        own = {t.blank.key: t for t in _tasks(name, point, repeats, scoring, experiment.tune, jobs)}
        condition.variants.append(point.variant.model_copy(update={"run_keys": list(own)}))
        tasks |= own
    return condition, tasks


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
    name: str,
    point: Point,
    repeats: dict[int, Folds],
    scoring: Scoring,
    tune: TuneTable | None,
    jobs: int | None,
) -> Iterator[Task]:
    """A task for each seed of the split, each fold and each seed of the model."""
    machine, jobs, optional = this_machine(), point.jobs or jobs, point.table.optional
    search = (
        TuningPlan(point.space, name_of(tune.metric), tune.trials) if tune and point.space else None
    )
    if (sample := point.table.top_k_cases) is not None:
        scoring = scoring._replace(top_k=scoring.top_k.model_copy(update={"max_cases": sample}))
    # A function's file does not tell what it has closed over, and its pickle does.
    measured = repr(scoring._replace(own=())), joblib.hash(cloudpickle.dumps(scoring.own))
    how = measured, model_spec.as_json(search), jobs, machine.versions
    for cut, folds in repeats.items():
        split_seed = folds.split.seed if len(repeats) > 1 else None
        for fold, (seed, model) in itertools.product(
            range(1, folds.count + 1), point.models.items()
        ):
            identity: dict[str, Any] = {
                "model": model_spec.full_name(model),
                "parameters": model_spec.parameters_of(model),
                "fold": fold,
                "seed": seed,
                "split_seed": split_seed,
                "data_hash": folds.hash_with_features if point.uses_features else folds.hash,
                "code_hash": code_hash([*model_spec.classes_in(model), *scoring.own]),
            }
            key = digest(identity, how)
            blank = Run(**identity, key=key, status="failed", threads=0, machine=machine)
            full = name + f", split {split_seed}" * (len(repeats) > 1)
            full += f", fold {fold}" * (folds.count > 1)
            yield Task(
                full, model, cut, blank, scoring, jobs, optional, search, point.uses_features
            )
