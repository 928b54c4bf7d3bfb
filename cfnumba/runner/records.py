"""What is stored of a study and its runs: format version 3.

Every later release must open these records, so a field may be added with a default, and any other
change needs an `_upgrade`. The buckets, and the `BANDS` of activity, are part of the format too.
They hold no ratings, predictions, ids or absolute paths.
"""

from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import AfterValidator, BaseModel, ConfigDict, JsonValue, model_validator

FORMAT_VERSION = 3

N_BUCKETS = 40
"""What a split samples, users or items, is dealt into so many buckets, alike in every run."""

TOP_K_POINTS = {f"top-k {rank}": rank for rank in (0, 0.002, 0.01, 0.02)}
"""The points of Koren's curve that get an interval, by their keys in `Run.estimates`."""

PROBE_SPLIT = "Probe held out"
WITH_FEATURES = "+ features"
"""Ends the label of each model that is given the features, in every table and figure."""

ERROR_MEASURES = {"rmse": "RMSE", "mae": "MAE"}
RANKING_MEASURES = {
    "ndcg": "NDCG",
    "map": "MAP",
    "precision": "Precision",
    "recall": "Recall",
    "hit_rate": "Hit rate",
    "mrr": "MRR",
    "novelty": "Novelty",
    "coverage": "Coverage",
    "gini": "Gini",
}
"""With their names in print."""

Figure = Annotated[float, AfterValidator(lambda value: float(f"{value:.7g}"))]
Seconds = Annotated[float, AfterValidator(lambda value: float(f"{value:.4g}"))]
Parameters = dict[str, JsonValue]
"""None is stored as null, and a model inside another as {"model": its name, **its parameters}."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Machine(Record):
    cpu: str
    cores: int
    memory_gb: float
    system: str
    versions: dict[str, str]


class Step(Record):
    """A step of the preparation, such as the baseline or the search for neighbours."""

    name: str
    seconds: Seconds
    reused: bool = False
    """An earlier run did the work, and `seconds` is what it took then."""


class Curve(Record):
    """A value for each epoch. The test split is only watched, and never steers training."""

    seconds: list[Seconds]
    train_rmse: list[Figure]
    test_rmse: list[Figure] = []


class Estimate(Record):
    """A figure, and what a jackknife needs to give it an interval."""

    value: Figure
    count: int
    """How many ratings, lists or cases are behind it."""
    without: list[Figure | None]
    """The figure without each bucket in turn, or None where that changes nothing or leaves none."""

    @classmethod
    def of_sums(cls, key: str, sums: ArrayLike, counts: ArrayLike) -> dict[str, Self]:
        """From each bucket's sum of scores or squared errors. Empty, if nothing was counted."""
        sums, counts = np.asarray(sums), np.asarray(counts)
        total, count, power = sums.sum(), counts.sum(), 0.5 if key.split()[-1] == "rmse" else 1
        without = [
            ((total - part) / (count - n)) ** power if 0 < n < count else None
            for part, n in zip(sums, counts, strict=True)
        ]
        if not count:
            return {}
        return {key: cls(value=(total / count) ** power, count=int(count), without=without)}


class ErrorSums(Record):
    """For each band of users: their test ratings, and the sum of the squared errors on them."""

    counts: list[int]
    squared_errors: list[Figure]


class Bands(Record):
    """For each band of users or items: how many scores it has, and their sum."""

    counts: list[int]
    sums: list[Figure]


class Ranking(Record):
    """How a study's lists are made and judged."""

    cutoffs: list[int]
    relevant_from: float | None = None
    min_ratings: int | Literal["auto"] = 0
    max_users: int | None = None
    seed: int = 0
    """Of the sample of users."""
    only_held_out: bool = False
    """Whether the lists are made from the test set's items alone."""
    include_seen: bool = False
    own: list[str] = []
    """The names of the user's own metrics."""

    def key(self, measure: str, n: int | None = None) -> str:
        """In `Run.metrics`: "ndcg" where there is one cut-off, and else such as "ndcg@20"."""
        n = n or self.cutoffs[0]
        return measure if self.cutoffs == [n] else f"{measure}@{n}"


class ListSummary(Record):
    """What a run's lists were made from and, at the first cut-off, whom they served."""

    ndcg_by_activity: Bands | None = None
    recall_by_popularity: Bands | None = None
    n_available: int
    """How many test users there were, before any sample was drawn."""
    n_eligible: int
    """How many items could be offered."""


class Tuning(Record):
    """A search on validation data. `best` and `untuned` are figures of `metric` there."""

    metric: str
    settings: Parameters
    best: float
    untuned: float
    n_trials: int
    n_pruned: int
    """Stopped early because they lagged, diverged, or did not suit the data or the memory."""
    seconds: Seconds


class TopKCurve(Record):
    """Koren's curve: `shares[i]` of the cases had at most `ranks[i]` of the random items ahead.

    Both are fractions of 1.
    """

    ranks: list[Figure]
    shares: list[Figure]
    n_cases: int | None = None

    @property
    def points(self) -> dict[float, float]:
        return dict(zip(self.ranks, self.shares, strict=True))


class Run(Record):
    """One model with one set of parameters, trained and scored on one fold with one seed."""

    format: int = FORMAT_VERSION
    key: str
    """A hash of everything that decides the result: data, split, parameters, metrics and code."""
    status: Literal["done", "failed", "left out"]
    problem: str | None = None
    """Why the run failed or was left out. Such a run has no figures."""
    model: str
    parameters: Parameters
    automatic: Parameters = {}
    """What the parameters that were left at "auto" came to."""
    fold: int
    """Counted from 1."""
    seed: int
    split_seed: int | None = None
    """Only in a study that splits with several."""
    data_hash: str
    code_hash: str

    metrics: dict[str, Figure] = {}
    """rmse and mae; for ranking, the `RANKING_MEASURES` under `Ranking.key`."""
    n_test: int | None = None
    n_unknown: int | None = None
    """How many of the `n_test` ratings were by a user, or of an item, that training never saw."""
    estimates: dict[str, Estimate] = {}
    """By the keys of `metrics` and `TOP_K_POINTS`, and such as "known rmse" and "unknown ndcg"."""
    by_activity: ErrorSums | None = None
    """A group for each of the `BANDS`."""
    users_by_activity: list[int] = []
    """How many test users are in each of those groups."""
    ranked: ListSummary | None = None
    tuning: Tuning | None = None
    top_k: TopKCurve | None = None
    curve: Curve | None = None

    fit_seconds: Seconds | None = None
    """The whole fit as it would take alone: every step of `preparation`, reused or not, and the
    epochs. It leaves out compiling, and scoring the test split for the curve."""
    epoch_seconds: Seconds | None = None
    """The median."""
    predict_seconds: Seconds | None = None
    total_seconds: Seconds | None = None
    """From the run's start to its end, with any tuning and all of the scoring."""
    preparation: list[Step] = []
    peak_memory_mb: int | None = None
    """The process's resident memory at its highest during this run, the data included."""
    threads: int
    side_by_side: bool = False
    """Other runs may have been using the machine at the same time."""
    machine: Machine

    @property
    def reused_seconds(self) -> float | None:
        """The part of `fit_seconds` that an earlier run spent on this one's behalf."""
        reused = sum(step.seconds for step in self.preparation if step.reused)
        return None if self.fit_seconds is None else reused

    @property
    def test_set(self) -> tuple[int | None, int]:
        """Runs of one condition that agree in this were scored on the same rows."""
        return self.split_seed, self.fold

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, given: Any) -> Any:
        """Versions 1 and 2 kept sums by bucket, and those of the unknown users as a whole."""
        if given.get("format", FORMAT_VERSION) >= 3:
            return given
        estimates: dict[str, Estimate] = {}

        def add_groups(key: str, sums: list[float], counts: list[int]) -> None:
            """The first of the groups is the unknown users."""
            estimates.update(Estimate.of_sums(f"known {key}", [sum(sums[1:])], [sum(counts[1:])]))
            estimates.update(Estimate.of_sums(f"unknown {key}", sums[:1], counts[:1]))

        for key, field in ("rmse", "squared_errors"), ("mae", "absolute_errors"):
            if (buckets := given.get("by_bucket")) and buckets.get(field):
                estimates |= Estimate.of_sums(key, buckets[field], buckets["counts"])
        if bands := given.get("by_activity"):
            add_groups("rmse", bands["squared_errors"], bands["counts"])
        lists = given.get("ranked") or {"sums": {}}
        for key, sums in lists["sums"].items():
            estimates |= Estimate.of_sums(key, sums, lists["counts"])
            part, n = lists["unknown_sums"][key], lists["n_unknown"]
            add_groups(key, [part, sum(sums) - part], [n, sum(lists["counts"]) - n])
        return {**given, "estimates": estimates, "format": FORMAT_VERSION}


class Variant(Record):
    """One point in one model's grid. It has a run for each fold and seed."""

    label: str
    """What the study calls the model. The points of one grid share it."""
    varied: Parameters = {}
    """This point's values of the parameters that its grid sweeps."""
    run_keys: list[str]

    @property
    def name(self) -> str:
        """Unique within a study, such as "svd, n_factors=50"."""
        return self.name_without()

    def name_without(self, *parameters: str) -> str:
        rest = {name: value for name, value in self.varied.items() if name not in parameters}
        return f"{self.label}, {describe_settings(rest)}" if rest else self.label


class Published(Record):
    """Somebody else's figures for one model: RMSEs, ranking metrics, or a top-K curve."""

    label: str
    """The label of our model that it corresponds to, if there is one."""
    source: str
    data: str
    other_data: bool = True
    """Whether it was measured on other data, or another split, than this study."""
    parameter: str | None = None
    values: list[float | None] = []
    """Of `parameter`. None is no limit, as in k."""
    rmse: list[float] = []
    n: int | None = None
    ranking: dict[str, float] = {}
    """Some of the `RANKING_MEASURES`, for lists of `n`."""
    top_k: TopKCurve | None = None

    @property
    def origin(self) -> str:
        return f"{self.source}, {self.data}" + " (other data)" * self.other_data


class Claim(Record):
    """That one variant beats another, which the study then tests."""

    text: str
    better: str
    worse: str
    metric: str = "rmse"


class DataSummary(Record):
    name: str
    synthetic: bool
    n_ratings: int
    n_implicit: int
    n_users: int
    n_items: int

    def describe(self) -> str:
        counts = {
            "ratings": self.n_ratings,
            "pairs with no rating" if self.n_ratings else "pairs": self.n_implicit,
            "users": self.n_users,
            "items": self.n_items,
        }
        sizes = ", ".join(f"{n:,} {what}" for what, n in counts.items() if n)
        return f"{self.name}: {sizes}" + " (synthetic, not real)" * self.synthetic


class Condition(Record):
    """One data set, split in one way, on which every model of the study is run."""

    varied: Parameters = {}
    """What tells it from the study's other conditions, such as its data and train_size."""
    data: DataSummary
    split: str
    """In words, such as "5 random folds"."""
    sampled: Literal["users", "items"] | None = "users"
    """What was dealt into the buckets. None if they are of no use."""
    held_out_implicit: bool = False
    """Whether the held-out pairs, without their values, were put into N(u)."""
    n_seen: int = 0
    """How many test pairs are in the training data too."""
    ranking: Ranking | None = None
    variants: list[Variant]

    @property
    def name(self) -> str:
        """Such as "ml-100k, train_size=0.5". It is empty in a study with no other."""
        words = (
            str(value) if key in ("data", "kind") else describe_settings({key: value})
            for key, value in self.varied.items()
        )
        return ", ".join(words)

    def name_of(self, variant: Variant) -> str:
        """Unique within a study."""
        return f"{variant.name} ({self.name})" if self.name else variant.name


class Study(Record):
    format: int = FORMAT_VERSION
    title: str
    description: str = ""
    command: str
    features: str = ""
    """In words. The labels of the variants tell which were given them."""
    conditions: list[Condition]
    reference: str | None = None
    """The label, or the variant's name, that the others are tested against."""
    claims: list[Claim] = []
    published: list[Published] = []
    notes: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, given: Any) -> Any:
        """Versions 1 and 2 had one condition, and dealt users into buckets whatever the split.

        Version 1 kept only the length of its lists, and always made them with the floor.
        """
        if given.get("format", FORMAT_VERSION) >= 3:
            return given
        condition = {**given, "sampled": None if "items held out" in given["split"] else "users"}
        if n := given.get("ranking_n"):
            condition["ranking"] = Ranking(cutoffs=[n], min_ratings="auto")
        return {**given, "conditions": [condition]}


def worse_by(key: str, difference: float) -> float:
    """A difference in a metric, turned so that more is worse."""
    name = key.split()[-1].partition("@")[0]
    return difference if name in (*ERROR_MEASURES, "gini") else -difference


def describe_settings(settings: Parameters) -> str:
    return ", ".join(f"{name}={describe_value(value)}" for name, value in settings.items())


def describe_value(value: JsonValue) -> str:
    """A parameter's value as a person would write it."""
    if isinstance(value, dict):
        inner = describe_settings({name: v for name, v in value.items() if name != "model"})
        return f"{value.get('model', '')}({inner})".removesuffix("()")
    if isinstance(value, list):
        return f"[{', '.join(map(describe_value, value))}]"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
