"""What every table and figure is made from: a study's finished runs, gathered by variant."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pydantic import JsonValue

from cfnumba.runner.store.records import (
    ERROR_MEASURES,
    RANKING_MEASURES,
    Ranking,
    Run,
    Variant,
    describe_value,
)
from cfnumba.runner.store.tables import StoredStudy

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
