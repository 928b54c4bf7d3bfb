"""From an experiment's grids and seeds to its models."""

import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cfnumba.checks import Jobs, check_value
from cfnumba.errors import LimitError, ParameterError, notify
from cfnumba.models.baselines.popularity import Popularity
from cfnumba.models.core.model import Model
from cfnumba.models.core.parameters import SearchSpace
from cfnumba.runner.plan import model_spec
from cfnumba.runner.plan.experiment import MOST_RUNS, NONE, Experiment, ModelTable
from cfnumba.runner.plan.model_spec import only_ranks, stops_early
from cfnumba.runner.store.records import WITH_FEATURES, DataSummary, Variant


class Point(NamedTuple):
    """One point of a grid, with its model for each seed."""

    variant: Variant
    models: dict[int, Model]
    jobs: int | None
    table: ModelTable
    given: dict[str, Any]
    """The parameters that the user set."""
    uses_features: bool

    @property
    def model(self) -> Model:
        """With the first seed."""
        return next(iter(self.models.values()))

    @property
    def space(self) -> SearchSpace:
        """What is left to tune. A seed never is: the best one was only lucky."""
        space = getattr(model_spec.unwrapped(self.model), "search_space", {})
        return {
            name: values
            for name, values in space.items()
            if name not in self.given and name.rpartition("__")[2] not in ("random_state", "seed")
        }


def expand_grids(experiment: Experiment, origin: str, folder: Path) -> list[Point]:
    """Build and check every model, which needs no data."""
    n_repeats = len(experiment.seeds) * len(experiment.data) * len(experiment.split)
    limit_runs(sum(table.n_points for table in experiment.models) * n_repeats)
    points: list[Point] = []
    for number, table in enumerate(experiment.models, start=1):
        try:
            points += _points(table, experiment, folder)
        except ParameterError as error:
            raise ParameterError(f"{origin}, models number {number}: {error}") from None
    if experiment.tune and any(stops_early(point.model) for point in points):
        raise ParameterError(f"{origin}: tuning takes no patience. Leave it out.")
    if experiment.features and not any(point.uses_features for point in points):
        raise ParameterError(
            f"{origin}: none of these models uses the features. Leave the features out, or add a "
            "model that can use them, such as bayesian-svdpp, blend or recommender."
        )
    if experiment.features and any(p.table.use_features != p.uses_features for p in points):
        notify(f"Only the models marked '{WITH_FEATURES}' can use features. Others run without.")
    name, count = Counter(point.variant.name for point in points).most_common(1)[0]
    if count > 1:
        raise ParameterError(
            f"{origin} has {name!r} {count} times. Remove the repeat, or give each its own label."
        )
    labels = dict.fromkeys(point.variant.label for point in points)
    if experiment.reference not in (None, *labels, *(point.variant.name for point in points)):
        raise ParameterError(
            f"{origin}: the reference {experiment.reference!r} is none of the models. Use one of: "
            f"{', '.join(labels)}."
        )
    names = [point.variant.name for point in points]
    for name in (each for claim in experiment.claims for each in (claim.better, claim.worse)):
        if name not in names:
            raise ParameterError(
                f"{origin}: a claim names {name!r}. Use one of: {'; '.join(names)}."
            )
    return points


def limit_runs(n_runs: int) -> None:
    if n_runs > MOST_RUNS:
        raise LimitError(
            f"The grids, seeds and folds make at least {n_runs:,} runs, and a study may have "
            f"{MOST_RUNS:,}. Thin the grids, or search with `cfnumba tune`."
        )


def _points(table: ModelTable, experiment: Experiment, folder: Path) -> Iterator[Point]:
    fixed = table.model_extra or {}
    for name in table.grid.keys() & {"model", *fixed}:
        raise ParameterError(f"{name} is both set and in the grid. Keep one of the two.")
    for values in itertools.product(*table.grid.values()):
        varied = dict(zip(table.grid, values, strict=True))
        spec = model_spec.spelt_out({"model": table.model, **fixed, **varied})
        own_seed = spec.get("random_state")
        used_seeds = [own_seed] if isinstance(own_seed, int) else experiment.seeds
        models = {seed: _build(spec, folder, seed) for seed in used_seeds}
        first = models[used_seeds[0]]
        uses_features = bool(experiment.features) and table.use_features and first.uses_features
        label = (table.label or model_spec.short_name(first)) + f" {WITH_FEATURES}" * uses_features
        shown = {name: _shown(value) for name, value in varied.items()}
        check_value(label, "n_jobs", jobs := spec.get("n_jobs"), Jobs)
        given = {name: value for name, value in spec.items() if name not in ("model", "n_jobs")}
        variant = Variant(label=label, varied=shown, run_keys=[])
        yield Point(variant, models, jobs, table, given, uses_features)


def _build(spec: dict[str, Any], folder: Path, seed: int) -> Model:
    try:
        model = model_spec.build_model(spec, folder, seed)
    except ParameterError as error:
        lists = [name for name, value in spec.items() if isinstance(value, list) and value]
        with suppress(ParameterError):  # Would one value from each list do?
            model_spec.build_model(spec | {name: spec[name][0] for name in lists}, folder, seed)
            error.args = (f"{error} To try each value, write grid.{lists[0]} = [...].",)
        raise
    if stops_early(model) and "patience" not in spec:
        # Stopping early costs a tenth of the training data, so it has to be asked for.
        with suppress(ParameterError):
            return model_spec.build_model({**spec, "patience": None}, folder, seed)
    return model


def _shown(value: Any) -> Any:
    return None if isinstance(value, str) and value == NONE else model_spec.as_json(value)


def suited(points: list[Point], data: DataSummary) -> list[Point]:
    """For ratings, the models that predict them, and a yardstick for their lists.

    For clicks, the models that need no values.
    """
    if data.n_ratings:
        return [p for p in points if isinstance(p.model, Popularity) or not only_ranks(p.model)]
    return [point for point in points if not point.model.needs_ratings]
