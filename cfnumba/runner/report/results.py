"""A study's finished runs, gathered by variant."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import JsonValue

from cfnumba.runner.store.records import (
    ERROR_MEASURES,
    Published,
    Run,
    TopKCurve,
    Variant,
    describe_value,
)
from cfnumba.runner.store.tables import StoredStudy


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

    def values(self, measure: str) -> list[float]:
        """A metric, or a field of `Run` such as "fit_seconds", from each run that has it."""
        found = (run.metrics.get(measure, getattr(run, measure, None)) for run in self.runs)
        return [value for value in found if value is not None]

    def has(self, measure: str) -> bool:
        return bool(self.values(measure))

    def mean(self, measure: str) -> float:
        return float(np.mean(self.values(measure))) if self.has(measure) else math.nan

    def spread(self, measure: str) -> float:
        """The standard deviation over folds and seeds; NaN for a single run."""
        values = self.values(measure)
        return float(np.std(values, ddof=1)) if len(values) > 1 else math.nan

    @cached_property
    def top_k(self) -> TopKCurve | None:
        """The mean curve, with the mean number of cases."""
        curves = [run.top_k for run in self.runs if run.top_k]
        if not curves:
            return None
        return TopKCurve(
            ranks=curves[0].ranks,
            shares=np.mean([curve.shares for curve in curves], axis=0).tolist(),
            n_cases=sum(curve.n_cases or 0 for curve in curves) // len(curves),
        )

    def loss(self, measure: str) -> float:
        """Sorts the best first, and last those that lack the metric."""
        sign = 1 if measure in ERROR_MEASURES else -1
        return sign * self.mean(measure) if self.has(measure) else math.inf

    @cached_property
    def standing(self) -> tuple[float, float]:
        """Sorts the best first: by RMSE, and then those that only rank, by NDCG."""
        ndcg = next((key for key in self.runs[0].metrics if key.startswith("ndcg")), "ndcg")
        return self.loss("rmse"), self.loss(ndcg)


def gather_results(stored: StoredStudy) -> list[Result]:
    """In the order of the experiment file."""
    finished = ((variant, stored.runs_of(variant)) for variant in stored.study.variants)
    return [Result(variant, runs) for variant, runs in finished if runs]


def best_first(results: list[Result], measure: str) -> list[Result]:
    """Those that have the metric."""
    return sorted((each for each in results if each.has(measure)), key=lambda r: r.loss(measure))


def best_of_each(results: list[Result], measure: str | None = "rmse") -> list[Result]:
    """The best point of each model's grid, best first: by a metric, or with None by any."""
    best: dict[str, Result] = {}
    for result in (
        best_first(results, measure) if measure else sorted(results, key=lambda r: r.standing)
    ):
        best.setdefault(result.label, result)
    return list(best.values())


def describe_setting(parameter: str, value: JsonValue) -> str:
    """A value as the papers write it: 50 for 50.0, and ∞ for no limit on k."""
    if value is None and parameter == "k":
        return "∞"
    return describe_value(value).removesuffix(".0")


def counterpart(published: Published, value: float | None, results: list[Result]) -> Result | None:
    """Our result for the same model at this value of the parameter, if there is exactly one."""
    matches = [
        result
        for result in results
        if result.label == published.label
        and (
            published.parameter is None
            or result.runs[0].parameters.get(published.parameter, "absent") == value
        )
    ]
    return matches[0] if len(matches) == 1 else None
