"""An experiment file: the keys that it may have, and how a mistake in it is reported."""

import itertools
import math
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from cfnumba.checks import Count, CountOrZero, Finite
from cfnumba.data.ratings import Ratings
from cfnumba.data.splits import FoldCount, Share
from cfnumba.errors import ParameterError
from cfnumba.evaluation.ranking import METRICS
from cfnumba.runner.own_code import load_class
from cfnumba.runner.records import (
    ERROR_MEASURES,
    RANKING_MEASURES,
    TOP_K_POINTS,
    Published,
    Run,
    TopKCurve,
)
from cfnumba.runner.store import OWN_COLUMNS

NONE = "none"
"""How a file spells None, which TOML lacks."""

PROBE = "Netflix Probe"
FEATURE_KEYS = ("item_features", "user_features")

MOST_RUNS = 10_000
MEASURED = ("rmse", "mae", "curves", "top_k", "ranking")

OwnMetric = Callable[[pd.DataFrame, pd.DataFrame, pd.DataFrame], pd.Series]
"""From the lists, the relevant test rows and the training rows, to a score for each user."""
StudySeed = Annotated[int, Field(ge=0, lt=2**32)]

_KEYS_OF_SPLIT = {
    "random": {"test_size", "seed"},
    "user": {"test_size", "seed"},
    "new-users": {"test_size", "seed", "n_known"},
    "new-items": {"test_size", "seed"},
    "k-fold": {"n_folds", "seed"},
    "time": {"test_size", "at"},
    "probe": set(),
    "last-n": {"n"},
    "file": {"test"},
    "standard": set(),
}
SplitKind = Literal[
    "random",
    "user",
    "new-users",
    "new-items",
    "k-fold",
    "time",
    "probe",
    "last-n",
    "file",
    "standard",
]
_KEYS_OF_SOME_SPLITS = set().union(*_KEYS_OF_SPLIT.values())


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and cls.model_config.get("extra") != "allow":
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(f"there is no key {key!r}. Use: {', '.join(cls.model_fields)}")
        return given


class DataTable(_Table):
    source: Any = None
    """A file, a data set's name or a Netflix download; from Python, also ratings in memory."""
    reader: dict[str, Any] = {}
    """Options for `read_ratings`."""
    generator: dict[str, int] = {}
    """Options for `make_ratings`, which makes the data when there is no source."""
    min_user_ratings: CountOrZero = 0
    min_item_ratings: CountOrZero = 0

    @property
    def reading(self) -> dict[str, Any]:
        """TOML has lists where the reader takes tuples."""
        return {name: tuple(v) if isinstance(v, list) else v for name, v in self.reader.items()}


class FeaturesTable(_Table):
    """Any other key is an option for `read_features`."""

    model_config = ConfigDict(extra="allow")

    source: Any
    """A file; from Python, also a frame or `Features`."""


class SplitTable(_Table):
    kind: SplitKind | None = None
    """Left out, it is "file" with a `test`, "standard" for data that comes split, else "random"."""
    test_size: Share = 0.1
    at: Any = None
    """The moment of a time split, in any form that `time_split` takes."""
    train_size: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the training part that is used."""
    n_folds: FoldCount = 5
    n: Count = 1
    n_known: Count | None = None
    seed: StudySeed = 0
    test: Any = None
    validation: Any = None
    held_out_implicit: bool = False
    allow_cold: bool = False
    allow_seen: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        """The keys that count in this kind of split, but for the seed."""
        idle = _idle_keys(self.kind, ()) | {"seed"}
        return {key: value for key, value in self if key not in idle}

    @property
    def uses_seed(self) -> bool:
        return self.train_size < 1 or "seed" in _KEYS_OF_SPLIT[self.kind or "random"]

    @model_validator(mode="after")
    def _refuse_idle_keys(self) -> Self:
        kind = self.kind or ("random" if self.test is None else "file")
        idle = _idle_keys(kind, self.model_fields_set)
        for key in sorted(idle & self.model_fields_set):
            kinds = " or ".join(f'"{name}"' for name, keys in _KEYS_OF_SPLIT.items() if key in keys)
            raise ValueError(f"{key} does nothing in a {kind} split. It goes with kind = {kinds}")
        if {"at", "test_size"} <= self.model_fields_set:
            raise ValueError("at and test_size both say where to cut. Keep one of the two")
        if kind == "file" and self.test is None:
            raise ValueError('kind = "file" needs test, the file of test ratings')
        if kind == "new-users" and self.held_out_implicit:
            raise ValueError("held_out_implicit would train on the new users. Leave it out")
        return self


def _idle_keys(kind: Any, given: Collection[str]) -> set[str]:
    used = _KEYS_OF_SPLIT.get(kind, set()) | ({"seed"} if "train_size" in given else set())
    return _KEYS_OF_SOME_SPLITS - used


def _points_of_split(table: Any) -> Iterator[Any]:
    """A [split] table for each point of its grid. Of several kinds, each takes its own keys."""
    if not isinstance(table, dict) or "grid" not in table:
        yield table
        return
    fixed = dict(table)
    grid = fixed.pop("grid")
    if not isinstance(grid, dict) or not all(v and isinstance(v, list) for v in grid.values()):
        raise ValueError("a split's grid takes lists of values, as in grid.seed = [0, 1]")
    if math.prod(map(len, grid.values())) > MOST_RUNS:
        raise ValueError(f"a split's grid may have {MOST_RUNS:,} points")
    for key in grid.keys() & fixed:
        raise ValueError(f"the split's {key} is both set and in the grid. Keep one of the two")
    idle = {str(kind): _idle_keys(str(kind), [*fixed, *grid]) for kind in grid.get("kind", ())}
    used = {key for keys in idle.values() for key in _KEYS_OF_SOME_SPLITS - keys}
    for values in itertools.product(*grid.values()):
        point = fixed | dict(zip(grid, values, strict=True))
        others = used & idle.get(str(point.get("kind")), set())
        yield {key: value for key, value in point.items() if key not in others}


class ModelTable(_Table):
    """Any other key is a parameter of the model."""

    model_config = ConfigDict(extra="allow")

    model: Any
    label: str | None = None
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    optional: bool = False
    """Leave the model out with a note, rather than fail, if the data or the memory rules it out."""
    use_features: bool = True
    """Whether to give it the study's features, if it can use them."""
    top_k_cases: Count | None = None
    """A smaller sample for the top-K curve, if this model is slow to predict."""

    @property
    def n_points(self) -> int:
        return math.prod(map(len, self.grid.values()))


class TopKTable(_Table):
    n_random: Count = 1000
    max_cases: Count | None = None
    relevant_from: Finite | None = None


class RankingTable(_Table):
    n: Count | Annotated[list[Count], Field(min_length=1)] = 10
    relevant_from: Finite | Literal["liked"] | None = None
    min_ratings: CountOrZero | Literal["auto"] = 0
    max_users: Count | Literal["auto"] | None = None
    include_seen: bool = False


class TuneTable(_Table):
    trials: Count = 50
    metric: Any = None
    """A name such as "recall@20", or a metric of the user's own."""


def is_own(metric: Any) -> bool:
    """Whether it is a function of the user's, or names one as file.py:function."""
    return callable(metric) or (isinstance(metric, str) and ":" in metric)


def name_of(metric: Any) -> Any:
    if not is_own(metric):
        return metric
    return metric.rpartition(":")[2] if isinstance(metric, str) else getattr(metric, "__name__", "")


def _check_metric(metric: Any) -> Any:
    if not is_own(metric):
        if metric not in MEASURED:
            choices = ", ".join(map(repr, MEASURED))
            raise ValueError(f"there is no metric {metric!r}. Use {choices} or file.py:function")
    elif not (name := name_of(metric)).isidentifier():
        raise ValueError(f"{name!r} is no function's name. Write it with def, and give no cut-off")
    elif name in {
        *MEASURED,
        *RANKING_MEASURES,
        *OWN_COLUMNS,
        *Run.model_fields,
        "known",
        "data",
        *SplitTable.model_fields,
    }:
        raise ValueError(f"{name!r} has a meaning in the results already. Rename your function")
    return metric


class PublishedTable(_Table):
    label: str
    source: str
    data: str
    other_data: bool | None = None
    """Left out, it is true unless `data` is `PROBE` and so is the study's test set."""
    parameter: str | None = None
    values: list[Finite | Literal["none"]] = []
    rmse: Finite | list[Finite] = []
    ranks: list[Finite] = []
    shares: list[Finite] = []
    n: Count | None = None
    precision: Finite | None = None
    recall: Finite | None = None
    ndcg: Finite | None = None
    map: Finite | None = None
    hit_rate: Finite | None = None

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        n_figures = len(self.rmse) if isinstance(self.rmse, list) else 1
        if n_figures != len(self.values) if self.parameter else self.values or n_figures > 1:
            raise ValueError("give one rmse, or a parameter with as many values as rmse has")
        if len(self.ranks) != len(self.shares):
            raise ValueError("ranks and shares must be equally long")
        if self.model_fields_set & {*METRICS} and self.n is None:
            raise ValueError("give n, the length of the lists behind these figures")
        return self

    def record(self, *, on_probe: bool) -> Published:
        same_data = on_probe and self.data == PROBE
        return Published(
            **self.model_dump(include={"label", "source", "data", "parameter", "n"}),
            ranking=self.model_dump(include={*METRICS}, exclude_none=True),
            other_data=not same_data if self.other_data is None else self.other_data,
            values=[None if isinstance(value, str) else value for value in self.values],
            rmse=self.rmse if isinstance(self.rmse, list) else [self.rmse],
            top_k=TopKCurve(ranks=self.ranks, shares=self.shares) if self.ranks else None,
        )


class ClaimTable(_Table):
    text: str
    better: str
    worse: str
    metric: str = "rmse"


class Experiment(_Table):
    title: str | None = None
    description: str = ""
    notes: list[str] = []
    data: Annotated[list[DataTable], Field(min_length=1)] = [DataTable()]
    item_features: FeaturesTable | None = None
    user_features: FeaturesTable | None = None
    split: Annotated[list[SplitTable], Field(min_length=1)] = [SplitTable()]
    """With any grid worked out. Each is made of each data set."""
    seeds: Annotated[list[StudySeed], Field(min_length=1)] = [0]
    metrics: (
        Annotated[list[Annotated[Any, AfterValidator(_check_metric)]], Field(min_length=1)] | None
    ) = None
    """Left out, they follow from the data and the models."""
    top_k: TopKTable = TopKTable()
    ranking: RankingTable = RankingTable()
    tune: TuneTable | None = None
    qualifying: bool = False
    models: Annotated[list[ModelTable], Field(min_length=1)]
    reference: str | None = None
    claims: list[ClaimTable] = []
    published: list[PublishedTable] = []

    @property
    def features(self) -> dict[str, FeaturesTable]:
        """Those that are given, under the names by which `fit` takes them."""
        return {key: table for key in FEATURE_KEYS if (table := getattr(self, key))}

    @property
    def own_metrics(self) -> list[Any]:
        """With the one to tune for. Until `load_metrics`, some may be file.py:function."""
        named = [*(self.metrics or ()), self.tune and self.tune.metric]
        return list(dict.fromkeys(filter(is_own, named)))

    @model_validator(mode="before")
    @classmethod
    def _expand_short_forms(cls, given: Any) -> Any:
        """`data = "ml-1m"` and `models = ["svd"]` stand for tables with one key."""
        given = dict(given)
        for key in FEATURE_KEYS:
            if given.get(key) is not None:
                given[key] = as_table(given[key])
        if "data" in given:
            given["data"] = [as_table(each) for each in data_sets(given["data"])]
        if "split" in given:
            tables = given["split"] if isinstance(given["split"], list) else [given["split"]]
            given["split"] = [point for table in tables for point in _points_of_split(table)]
        if isinstance(given.get("models"), list | tuple):
            given["models"] = [m if isinstance(m, dict) else {"model": m} for m in given["models"]]
        return given

    @model_validator(mode="after")
    def _refuse_idle_tables(self) -> Self:
        if "top_k" in self.model_fields_set and "top_k" not in (self.metrics or ()):
            raise ValueError('[top_k] does nothing unless "top_k" is in metrics')
        ranks = self.tune or self.own_metrics or "ranking" in (self.metrics or ["ranking"])
        if "ranking" in self.model_fields_set and not ranks:
            raise ValueError('[ranking] does nothing unless "ranking" is in metrics')
        kinds = [split.kind for split in self.split]
        if "new-items" in kinds and self.ranking.min_ratings not in (0, "auto"):
            raise ValueError("new items have no ratings, so leave out min_ratings")
        return self

    @model_validator(mode="after")
    def _check_names_of_metrics(self) -> Self:
        own = [name_of(_check_metric(each)) for each in self.own_metrics]
        if len(set(own)) < len(own):
            raise ValueError("two metrics of your own have the same name. Rename one")
        asked, of_lists = name_of(self.tune and self.tune.metric), [*RANKING_MEASURES, *own]
        pattern = rf"{'|'.join(ERROR_MEASURES)}|({'|'.join(of_lists)})(@[1-9]\d*)?"
        if asked is not None and not re.fullmatch(pattern, str(asked)):
            raise ValueError(
                f"there is no metric {asked!r} to tune for. Use rmse, mae, file.py:function, or "
                f"one of {', '.join(of_lists)}, which may have a cut-off as in recall@20"
            )
        for metric in (claim.metric for claim in self.claims):
            if metric not in TOP_K_POINTS and not re.fullmatch(pattern, metric):
                choices = ", ".join([*ERROR_MEASURES, *of_lists, *TOP_K_POINTS])
                raise ValueError(f"a claim's metric is one of {choices}, and not {metric!r}")
        return self


def data_sets(given: Any) -> list[Any]:
    """A list may be several data sets, or the rows of one."""

    def is_whole(each: Any) -> bool:
        if isinstance(each, dict):
            return each.keys() <= DataTable.model_fields.keys() or "source" in each
        return isinstance(each, str | os.PathLike | Ratings | pd.DataFrame)

    return given if isinstance(given, list) and given and is_whole(given[0]) else [given]


def as_table(given: Any) -> dict[str, Any]:
    """A source alone stands for a table with that one key."""
    return given if isinstance(given, dict) else {"source": given}


def read_experiment(path: Path, **replaced: Any) -> Experiment:
    content = _read_toml(path) | replaced
    # Studies that quote the same figures keep them in files of their own.
    quoted = content.get("published")
    if isinstance(files := [quoted] if isinstance(quoted, str) else quoted, list):
        content["published"] = []
        for each in files:
            is_file = isinstance(each, str)
            tables = _read_toml(path.parent / each).get("published", [None]) if is_file else [each]
            content["published"] += [table for table in tables if table not in content["published"]]
    return check_experiment(content, str(path))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ParameterError(f"{path} is not TOML in UTF-8: {error}.") from None


def check_experiment(content: Mapping[str, Any], origin: str) -> Experiment:
    try:
        return Experiment.model_validate(dict(content))
    except ValidationError as error:
        problems = (_describe(origin, each["loc"], each["msg"]) for each in error.errors())
        raise ParameterError("\n".join(dict.fromkeys(problems))) from None


def _describe(origin: str, place: tuple[int | str, ...], message: str) -> str:
    if place[:1] in (("data",), ("split",)):  # Their numbers may be those of a grid's points.
        place = place[:1] + place[2:]
    steps = (f" number {step + 1}" if isinstance(step, int) else f", {step}" for step in place)
    return f"{origin}{''.join(steps)}: {message.removeprefix('Value error, ')}."


def load_metrics(experiment: Experiment, folder: Path) -> Experiment:
    """With the function in place of each file.py:function, whose path starts at `folder`."""

    def loaded(metric: Any) -> Any:
        if not (is_own(metric) and isinstance(metric, str)):
            return metric
        if not callable(function := load_class(metric, folder, "metric")):
            raise ParameterError(f"The metric {metric!r} is not a function.")
        if name_of(function) != name_of(metric):
            raise ParameterError(f"The metric {metric!r} needs a def of that name.")
        return function

    metrics, tune = experiment.metrics, experiment.tune
    changes = {
        "metrics": metrics and list(map(loaded, metrics)),
        "tune": tune and tune.model_copy(update={"metric": loaded(tune.metric)}),
    }
    return experiment.model_copy(update=changes)
