"""What every table and figure is made from: a study's results, and the gaps between them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import JsonValue
from scipy.special import stdtrit

from cfnumba.arrays import Doubles
from cfnumba.runner.store.folder import StoredStudy
from cfnumba.runner.store.records import (
    ERROR_MEASURES,
    RANKING_MEASURES,
    Ranking,
    Run,
    Variant,
    describe_value,
)

CHOSEN_ON_TEST = "Each model is at its best setting on the test data, which flatters it."


@dataclass(frozen=True, eq=False)
class Result:
    """A variant that has at least one finished run."""

    variant: Variant
    runs: list[Run]

    @property
    def label(self) -> str:
        return self.variant.label

    @property
    def name(self) -> str:
        return self.variant.name

    def values(self, key: str) -> list[float]:
        """A metric, or a field of `Run` such as "fit_seconds", from each run that has it."""
        found = (run.metrics.get(key, getattr(run, key, None)) for run in self.runs)
        return [value for value in found if value is not None]

    def mean(self, key: str) -> float:
        return float(np.mean(self.values(key) or math.nan))

    def spread(self, key: str) -> float:
        """The standard deviation over folds and seeds; NaN for a single run."""
        values = self.values(key)
        return float(np.std(values, ddof=1)) if len(values) > 1 else math.nan

    def loss(self, key: str) -> float:
        """Sorts the best first, and last those that lack the metric."""
        return worse_by(key, self.mean(key)) if self.values(key) else math.inf

    @property
    def top_k(self) -> dict[float, float]:
        """The mean top-K curve, as a share for each rank. It is empty if none was measured."""
        curves = [run.top_k.points for run in self.runs if run.top_k]
        return pd.DataFrame(curves).mean().to_dict()


class Findings:
    def __init__(self, stored: StoredStudy) -> None:
        self.study = stored.study
        self.ranking = stored.study.ranking or Ranking(cutoffs=[10])
        finished = ((variant, stored.runs_of(variant)) for variant in stored.study.variants)
        self.results = [Result(variant, runs) for variant, runs in finished if runs]
        self.headlines = [key for key in ("rmse", self.ranking.key("ndcg")) if self.best_first(key)]
        """The keys of RMSE and NDCG, as far as they were measured."""

    def heading(self, key: str) -> str:
        """A metric's name in print."""
        name, _, n = key.partition("@")
        cutoff = n or self.ranking.cutoffs[0]
        return ERROR_MEASURES.get(name) or f"{RANKING_MEASURES[name]}@{cutoff}"

    def best_first(self, key: str) -> list[Result]:
        """The results that have this metric."""
        return sorted((r for r in self.results if r.values(key)), key=lambda r: r.loss(key))

    def leaders(self, key: str = "rmse") -> list[Result]:
        """Each model that has this metric at its best setting, best first."""
        return first_of_each(self.best_first(key))


def first_of_each(results: list[Result]) -> list[Result]:
    """Of the points of each model's grid, the one that comes first."""
    first: dict[str, Result] = {}
    for result in results:
        first.setdefault(result.label, result)
    return list(first.values())


def worse_by(key: str, difference: float) -> float:
    """A difference in a metric, turned so that more is worse."""
    return difference if key in ERROR_MEASURES else -difference


def describe_setting(parameter: str, value: JsonValue) -> str:
    """A value as the papers write it: 50 for 50.0, and ∞ for no limit on k."""
    if value is None and parameter == "k":
        return "∞"
    return describe_value(value).removesuffix(".0")


CONFIDENCE = 0.95

_FEWEST_BUCKETS = 5


class Difference(NamedTuple):
    """The interval is `mean ± margin`."""

    mean: float
    margin: float


class _Variance(NamedTuple):
    value: float
    degrees_of_freedom: int


def paired_difference(first: Result, second: Result, measure: str = "rmse") -> Difference | None:
    """A metric of `first` less that of `second` on the folds that both finished, if it can be told.

    Folds share their users and most of their training data, so they are no independent samples.
    The variance comes instead from a jackknife that leaves one bucket of users out of every fold
    at once. To it is added each model's variance over seeds, where there are several.
    """
    ours, theirs = ([r for r in each.runs if r.bucket_sums(measure)] for each in (first, second))
    folds = {run.fold for run in ours} & {run.fold for run in theirs}
    ours, theirs = ([run for run in runs if run.fold in folds] for runs in (ours, theirs))
    filled = np.array([run.bucket_sums(measure)[1] for run in ours]) > 0
    if not folds or filled.sum(axis=1).min() < _FEWEST_BUCKETS:
        return None
    (one, one_over_seeds), (other, other_over_seeds) = (_of(r, measure) for r in (ours, theirs))
    partial = (one - other)[1:][filled.any(axis=0)]
    over_users = _Variance((len(partial) - 1) * float(partial.var()), len(partial) - 1)
    margin = _margin([over_users, one_over_seeds, other_over_seeds])
    return Difference(float(one[0] - other[0]), margin)


def _of(runs: list[Run], measure: str) -> tuple[Doubles, _Variance]:
    """The metric with every bucket and then without each, and its variance over seeds.

    Each fold counts once, however many seeds it has.
    """
    left_out = np.pad([run.bucket_sums(measure) for run in runs], [(0, 0), (0, 0), (1, 0)])
    sums, counts = (left_out.sum(axis=2, keepdims=True) - left_out).swapaxes(0, 1)
    figures = pd.DataFrame((sums / counts) ** (0.5 if measure == "rmse" else 1))
    seeds = figures[0].groupby(np.array([run.seed for run in runs])).mean()
    over_seeds = _Variance(np.nan_to_num(seeds.var()) / len(seeds), max(len(seeds) - 1, 1))
    by_fold = figures.groupby(np.array([run.fold for run in runs])).mean()
    return by_fold.mean().to_numpy(), over_seeds


def _margin(parts: list[_Variance]) -> float:
    """Half the width of Student's interval, with Welch and Satterthwaite's degrees of freedom."""
    total = sum(part.value for part in parts)
    if total == 0:
        return 0.0
    freedom = 1 / sum((part.value / total) ** 2 / part.degrees_of_freedom for part in parts)
    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * total**0.5)
