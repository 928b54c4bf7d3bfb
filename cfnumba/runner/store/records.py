"""What is stored of a study and its runs: format version 2, which only adds fields to 1.

Every later release must open these records, so a field may be added with a default, but never
renamed or given another meaning; the buckets and the bands below are part of the format too.
They hold no ratings, predictions, ids or absolute paths.
"""

import math
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, JsonValue

FORMAT_VERSION = 2

N_BUCKETS = 40
"""Users are dealt into this many buckets, the same way in every run of a study."""

ACTIVITY_FLOORS = (0, 1, 5, 10, 20, 50, 100, 200, 500, 1000)
"""The fewest training ratings of a user in each band of activity."""

RANKING_MEASURES = {
    "ndcg": "NDCG",
    "map": "MAP",
    "precision": "Precision",
    "recall": "Recall",
    "hit_rate": "Hit rate",
    "coverage": "Coverage",
}
"""Their keys in `Run.metrics`, and their names in print."""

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


class ErrorSums(Record):
    """For each group of users: their test ratings, and the sum of the squared errors on them."""

    counts: list[int]
    squared_errors: list[Figure]

    def rmse(self) -> list[float]:
        """NaN for a group with no test rating."""
        groups = zip(self.squared_errors, self.counts, strict=True)
        return [math.sqrt(total / count) if count else math.nan for total, count in groups]


class TopKCurve(Record):
    """Koren's curve: `shares[i]` of the cases had at most `ranks[i]` of the random items ahead.

    Both are fractions of 1.
    """

    ranks: list[Figure]
    shares: list[Figure]
    n_cases: int | None = None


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
    """rmse and mae; for ranking, the `RANKING_MEASURES`."""
    n_test: int | None = None
    n_unknown: int | None = None
    """How many of the `n_test` ratings were by a user, or of an item, that training never saw."""
    by_bucket: ErrorSums | None = None
    """For paired comparisons: runs on one fold have the same test ratings in each bucket."""
    by_activity: ErrorSums | None = None
    """A group for each of `ACTIVITY_FLOORS`."""
    users_by_activity: list[int] = []
    """How many test users are in each of those groups."""
    top_k: TopKCurve | None = None
    curve: Curve | None = None

    fit_seconds: Seconds | None = None
    """The whole fit as it would take alone: every step of `preparation`, reused or not, and the
    epochs. It leaves out compiling, and scoring the test split for the curve."""
    epoch_seconds: Seconds | None = None
    """The median."""
    predict_seconds: Seconds | None = None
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
        settings = (f"{name}={describe_value(value)}" for name, value in self.varied.items())
        return ", ".join([self.label, *settings])


class Published(Record):
    """Somebody else's figures for one model: one RMSE, an RMSE for each value, or a top-K curve."""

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
    top_k: TopKCurve | None = None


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
            "pairs with no rating": self.n_implicit,
            "users": self.n_users,
            "items": self.n_items,
        }
        return f"{self.name}: " + ", ".join(f"{n:,} {what}" for what, n in counts.items() if n)


class Study(Record):
    format: int = FORMAT_VERSION
    title: str
    description: str = ""
    command: str
    data: DataSummary
    split: str
    """In words, such as "5 random folds"."""
    held_out_implicit: bool = False
    """Whether the held-out pairs, without their values, were put into N(u)."""
    ranking_n: int | None = None
    """The length of the lists behind the ranking metrics, if they were measured."""
    variants: list[Variant]
    published: list[Published] = []
    notes: list[str] = []


def describe_value(value: JsonValue) -> str:
    """A parameter's value as a person would write it."""
    if isinstance(value, dict):
        inner = [f"{name}={describe_value(v)}" for name, v in value.items() if name != "model"]
        return f"{value.get('model', '')}({', '.join(inner)})".removesuffix("()")
    if isinstance(value, list):
        return f"[{', '.join(map(describe_value, value))}]"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
