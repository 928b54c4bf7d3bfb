"""An experiment file: the keys that it may have, and how a mistake in it is reported."""

import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from cfnumba.checks import Count, CountOrZero, Finite, check_value
from cfnumba.data.splits import FoldCount, Share
from cfnumba.errors import ParameterError
from cfnumba.evaluation.ranking import METRICS
from cfnumba.models.registry import MODELS, SLOW_MODELS
from cfnumba.runner.store.records import Published, TopKCurve

NONE = "none"
"""How a file spells None, which TOML lacks."""

ALL = "all"
LISTS = {"relevant_from": "liked", "max_users": "auto"}
"""The [ranking] table of `compare` and `tune`."""

Models = str | Sequence[Any] | None
"""Names with commas between, or a list of names, estimators and [[models]] tables."""

PROBE = "Netflix Probe"
FEATURE_KEYS = ("item_features", "user_features")

Metric = Literal["rmse", "mae", "curves", "top_k", "ranking"]
SplitKind = Literal[
    "random", "user", "new-users", "new-items", "k-fold", "time", "last-n", "file", "standard"
]
StudySeed = Annotated[int, Field(ge=0, lt=2**32)]

_KEYS_OF_SPLIT = {
    "random": {"test_size", "seed"},
    "user": {"test_size", "seed"},
    "new-users": {"test_size", "seed", "n_known"},
    "new-items": {"test_size", "seed"},
    "k-fold": {"n_folds", "seed"},
    "time": {"test_size"},
    "last-n": {"n"},
    "file": {"test"},
    "standard": set(),
}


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
    n_folds: FoldCount = 5
    n: Count = 1
    n_known: Count | None = None
    seed: StudySeed = 0
    test: Any = None
    validation: Any = None
    held_out_implicit: bool = False
    allow_cold: bool = False
    allow_seen: bool = False

    @model_validator(mode="after")
    def _refuse_idle_keys(self) -> Self:
        kind = self.kind or ("random" if self.test is None else "file")
        idle = set().union(*_KEYS_OF_SPLIT.values()) - _KEYS_OF_SPLIT[kind]
        for key in sorted(idle & self.model_fields_set):
            kinds = " or ".join(f'"{name}"' for name, keys in _KEYS_OF_SPLIT.items() if key in keys)
            raise ValueError(f"{key} does nothing in a {kind} split. It goes with kind = {kinds}")
        if kind == "file" and self.test is None:
            raise ValueError('kind = "file" needs test, the file of test ratings')
        if kind == "new-users" and self.held_out_implicit:
            raise ValueError("held_out_implicit would train on the new users. Leave it out")
        return self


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


class TuneTable(_Table):
    trials: Count = 50
    metric: str | None = None

    @model_validator(mode="after")
    def _check_metric(self) -> Self:
        if not re.fullmatch(rf"rmse|mae|({'|'.join(METRICS)})(@[1-9]\d*)?", self.metric or "rmse"):
            raise ValueError(
                f"there is no metric {self.metric!r}. Use rmse, mae, or one of "
                f"{', '.join(METRICS)}, which may have a cut-off as in recall@20"
            )
        return self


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


class Experiment(_Table):
    title: str | None = None
    description: str = ""
    notes: list[str] = []
    data: DataTable = DataTable()
    item_features: FeaturesTable | None = None
    user_features: FeaturesTable | None = None
    split: SplitTable = SplitTable()
    seeds: Annotated[list[StudySeed], Field(min_length=1)] = [0]
    metrics: Annotated[list[Metric], Field(min_length=1)] | None = None
    """Left out, they follow from the data and the models."""
    top_k: TopKTable = TopKTable()
    ranking: RankingTable = RankingTable()
    tune: TuneTable | None = None
    qualifying: bool = False
    models: Annotated[list[ModelTable], Field(min_length=1)]
    published: list[PublishedTable] = []

    @property
    def features(self) -> dict[str, FeaturesTable]:
        """Those that are given, under the names by which `fit` takes them."""
        return {key: table for key in FEATURE_KEYS if (table := getattr(self, key))}

    @model_validator(mode="before")
    @classmethod
    def _expand_short_forms(cls, given: Any) -> Any:
        """`data = "ml-1m"` and `models = ["svd"]` stand for tables with one key."""
        given = dict(given)
        for key in given.keys() & {"data", *FEATURE_KEYS}:
            if key == "data" or given[key] is not None:
                given[key] = as_table(given[key])
        if isinstance(given.get("models"), list | tuple):
            given["models"] = [m if isinstance(m, dict) else {"model": m} for m in given["models"]]
        return given

    @model_validator(mode="after")
    def _refuse_idle_tables(self) -> Self:
        if "top_k" in self.model_fields_set and "top_k" not in (self.metrics or ()):
            raise ValueError('[top_k] does nothing unless "top_k" is in metrics')
        ranks = self.tune or "ranking" in (self.metrics or ["ranking"])
        if "ranking" in self.model_fields_set and not ranks:
            raise ValueError('[ranking] does nothing unless "ranking" is in metrics')
        if self.split.kind == "new-items" and self.ranking.min_ratings not in (0, "auto"):
            raise ValueError("new items have no ratings, so leave out min_ratings")
        return self


def as_table(given: Any) -> dict[str, Any]:
    """A source alone stands for a table with that one key."""
    return given if isinstance(given, dict) else {"source": given}


def read_experiment(path: Path) -> Experiment:
    content = _read_toml(path)
    # Studies that quote the same figures keep them in one file.
    if isinstance(quoted := content.get("published"), str):
        content["published"] = _read_toml(path.parent / quoted).get("published")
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
        raise ParameterError("\n".join(problems)) from None


def _describe(origin: str, place: tuple[int | str, ...], message: str) -> str:
    steps = (f" number {step + 1}" if isinstance(step, int) else f", {step}" for step in place)
    return f"{origin}{''.join(steps)}: {message.removeprefix('Value error, ')}."


def preset(
    origin: str,
    data: Any,
    models: Models,
    seed: int,
    reading: Mapping[str, Any] | None,
    split: Mapping[str, Any],
    **more: Any,
) -> Experiment:
    """The experiment behind `compare`, whose data and split `tune` and `profile` use too."""
    check_value(origin, "seed", seed, StudySeed)
    tables = [model if isinstance(model, dict) else {"model": model} for model in _listed(models)]
    content = {
        "title": "Models compared",
        "data": {"source": data, "reader": dict(reading or {})},
        "split": {name: value for name, value in split.items() if value is not None}
        | ({"seed": int(seed)} if split.get("test") is None else {}),
        "ranking": LISTS,
        "seeds": [int(seed)],
        "models": [{"optional": True, **table} for table in tables],
    }
    return check_experiment(content | more, origin)


def _listed(models: Models) -> list[Any]:
    if models is None or models == ALL:
        return [name for name in MODELS if models == ALL or name not in SLOW_MODELS]
    if isinstance(models, str):
        models = list(dict.fromkeys(filter(None, map(str.strip, models.split(",")))))
    if not isinstance(models, Sequence) or not models:
        raise ParameterError(f"Give a list of models, or {ALL!r}. There are: {', '.join(MODELS)}.")
    return list(models)
