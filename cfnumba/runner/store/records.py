"""What is stored of a study and its runs: format version 2.

Every later release must open these records, so a field may be added with a default, but never
renamed or given another meaning; the buckets and the bands below are part of the format too.
They hold no ratings, predictions, ids or absolute paths.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, JsonValue, model_validator

FORMAT_VERSION = 2

N_BUCKETS = 40
"""Users are dealt into this many buckets, the same way in every run of a study."""

ACTIVITY_FLOORS = (0, 1, 5, 10, 20, 50, 100, 200, 500, 1000)
"""The fewest training ratings of a user in each band of activity."""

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
    "coverage": "Coverage",
}
"""With their names in print."""

Figure = Annotated[float, AfterValidator(lambda value: float(f"{value:.7g}"))]
Seconds = Annotated[float, AfterValidator(lambda value: float(f"{value:.4g}"))]
Parameters = dict[str, JsonValue]
"""None is stored as null, and a model inside another as {"model": its name, **its parameters}."""
Sums = tuple[Sequence[float], ...]
"""The sums and the counts of some groups, or nothing where they were not kept."""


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


class ErrorSums(Record):
    """For each group of users: their test ratings, and the sums of the errors on them."""

    counts: list[int]
    squared_errors: list[Figure]
    absolute_errors: list[Figure] = []

    def sums_of(self, key: str) -> Sums:
        sums = self.squared_errors if key == "rmse" else self.absolute_errors
        return (sums, self.counts) if sums else ()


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

    def key(self, measure: str, n: int | None = None) -> str:
        """In `Run.metrics`: "ndcg" where there is one cut-off, and else such as "ndcg@20"."""
        n = n or self.cutoffs[0]
        return measure if self.cutoffs == [n] else f"{measure}@{n}"


class RankingSums(Record):
    """For each bucket: its users who got a list, and by metric the sum of their scores."""

    counts: list[int]
    sums: dict[str, list[Figure]]
    n_unknown: int
    """How many of those users the model did not know. `unknown_sums` is their part."""
    unknown_sums: dict[str, Figure]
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
    fold: int
    """Counted from 1."""
    seed: int
    data_hash: str
    code_hash: str

    metrics: dict[str, Figure] = {}
    """rmse and mae; for ranking, the `RANKING_MEASURES` under `Ranking.key`."""
    n_test: int | None = None
    n_unknown: int | None = None
    """How many of the `n_test` ratings were by a user, or of an item, that training never saw."""
    by_bucket: ErrorSums | None = None
    """For paired comparisons: runs on one fold have the same test ratings in each bucket."""
    by_activity: ErrorSums | None = None
    """A group for each of `ACTIVITY_FLOORS`."""
    users_by_activity: list[int] = []
    """How many test users are in each of those groups."""
    ranked: RankingSums | None = None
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
    """From the run's start to its end, with any compiling and tuning, and all of the scoring."""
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

    def bucket_sums(self, key: str) -> Sums:
        """What lies behind a metric in each bucket, where it is a mean or the root of one."""
        if key in ERROR_MEASURES:
            return self.by_bucket.sums_of(key) if self.by_bucket else ()
        ranked = self.ranked
        return (ranked.sums[key], ranked.counts) if ranked and key in ranked.sums else ()

    def known_and_unknown(self, key: str) -> Sums:
        """The same for two groups: the users that the model knew, and the others."""
        if key in ERROR_MEASURES and self.by_activity:
            return tuple([sum(each[1:]), each[0]] for each in self.by_activity.sums_of(key))
        if not self.ranked or key not in self.ranked.sums:
            return ()
        unknown = self.ranked.unknown_sums[key], self.ranked.n_unknown
        both = zip(self.bucket_sums(key), unknown, strict=True)
        return tuple([sum(every) - part, part] for every, part in both)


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


class Study(Record):
    format: int = FORMAT_VERSION
    title: str
    description: str = ""
    command: str
    data: DataSummary
    features: str = ""
    """In words. The labels of the variants tell which were given them."""
    split: str
    """In words, such as "5 random folds"."""
    held_out_implicit: bool = False
    """Whether the held-out pairs, without their values, were put into N(u)."""
    n_seen: int = 0
    """How many test pairs are in the training data too."""
    ranking: Ranking | None = None
    variants: list[Variant]
    published: list[Published] = []
    notes: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, given: Any) -> Any:
        """Version 1 kept only the length of its lists, and always made them with the floor."""
        if n := given.get("ranking_n"):
            return {**given, "ranking": Ranking(cutoffs=[n], min_ratings="auto")}
        return given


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
