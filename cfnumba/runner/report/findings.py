"""What every table and figure is made from: a study's results, and the gaps between them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import JsonValue
from scipy.special import stdtr, stdtrit

from cfnumba.arrays import Doubles
from cfnumba.evaluation.ranking import BANDS
from cfnumba.runner.records import (
    ERROR_MEASURES,
    RANKING_MEASURES,
    TOP_K_POINTS,
    Claim,
    Condition,
    Ranking,
    Run,
    Variant,
    describe_value,
    worse_by,
)
from cfnumba.runner.store import StoredStudy

CHOSEN_ON_TEST = "Each model is at its best setting on the test data, which flatters it."
CONFIDENCE = 0.95
CANT_TELL = "can't tell"

_FEWEST_BUCKETS = 5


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
        """A metric, an estimate or a field such as "fit_seconds", from each run that has it."""
        found = (run.metrics.get(key, getattr(run, key, None)) for run in self.runs)
        values = [value for value in found if value is not None]
        return values or [run.estimates[key].value for run in self.runs if key in run.estimates]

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


class Interval(NamedTuple):
    """`mean ± margin`, and the two-sided p-value for a true mean of 0."""

    mean: float
    margin: float
    p: float


@dataclass
class Gap:
    """A result's metric less that of `base`, such as the reference or the best."""

    base: Result
    difference: Interval
    p_holm: float = math.nan
    """Corrected for all the tests of the study. NaN where the metric is not tested."""

    def verdict(self, key: str) -> str:
        """On the claim that the result beats `base`."""
        if not self.is_significant:
            return CANT_TELL
        return "holds" if worse_by(key, self.difference.mean) < 0 else "fails"

    @property
    def is_significant(self) -> bool:
        return self.p_holm < 1 - CONFIDENCE


class Findings:
    """The results of one condition. Get them from `findings_of`, which corrects the p-values."""

    def __init__(self, stored: StoredStudy, condition: Condition, number: int = 1) -> None:
        self.study, self.condition, self.number = stored.study, condition, number
        self._sorted: dict[str, list[Result]] = {}
        self.ranking = ranking = condition.ranking or Ranking(cutoffs=[10])
        finished = ((variant, stored.runs_of(variant)) for variant in condition.variants)
        self.results = [Result(variant, runs) for variant, runs in finished if runs]
        own = [ranking.key(name) for name in ranking.own]
        self.headlines = [
            key for key in ("rmse", ranking.key("ndcg"), *own) if self.best_first(key)
        ]
        """The keys of RMSE, NDCG and the user's own metrics, as far as they were measured."""
        names = ["ndcg", "recall", *ranking.own]
        tested = ["rmse", *(ranking.key(name, n) for n in ranking.cutoffs for name in names)]
        self.tests = {key: self.gaps(key) for key in tested}
        self.claims = list(map(self._tested, stored.study.claims))

    def _tested(self, claim: Claim) -> tuple[Claim, list[Result], Gap | None]:
        """The claim under its metric's key, its two results if both have that, and their gap."""
        name, _, n = claim.metric.partition("@")
        if name not in (*ERROR_MEASURES, *TOP_K_POINTS):
            claim = claim.model_copy(update={"metric": self.ranking.key(name, int(n or 0))})
        measured = {result.name: result for result in self.best_first(claim.metric)}
        if not {claim.better, claim.worse} <= measured.keys():
            return claim, [], None
        better, worse = measured[claim.better], measured[claim.worse]
        difference = self.interval(better, claim.metric, worse)
        return claim, [better, worse], Gap(worse, difference) if difference else None

    def heading(self, key: str) -> str:
        """A metric's name in print."""
        if key in TOP_K_POINTS:
            return f"Top-K at {100 * TOP_K_POINTS[key]:g}%"
        name, _, n = key.partition("@")
        cutoff = n or self.ranking.cutoffs[0]
        return ERROR_MEASURES.get(name) or f"{RANKING_MEASURES.get(name, name)}@{cutoff}"

    def named(self, name: str, title: str) -> tuple[str, str]:
        """A table's or figure's file name and title, told from those of the other conditions."""
        if not self.condition.name:
            return name, title
        return f"{name}-{self.number}", f"{title}: {self.condition.name}"

    def least_loss(self, key: str) -> float:
        return next((best.loss(key) for best in self.best_first(key)), math.inf)

    def interval(self, result: Result, key: str, less: Result | None = None) -> Interval | None:
        return interval(result, less, key) if self.condition.sampled else None

    def gaps(self, key: str) -> dict[Result, Gap]:
        """Each result against the reference, at its own settings if that has them, or the best."""
        results, gaps = self.best_first(key), {}
        bases = self.references(key) or results[:1]
        for result in results:
            if result not in bases:
                varied = result.variant.varied
                alike = (base for base in bases if base.variant.varied.items() <= varied.items())
                base = next(alike, bases[0])
                if difference := self.interval(result, key, base):
                    gaps[result] = Gap(base, difference)
        return gaps

    def n_tests(self, key: str) -> int:
        """How many `gaps` could have been shown. The best is only known once every pair is seen."""
        n, bases = len(self.best_first(key)), self.references(key)
        if not bases:
            return n * (n - 1) // 2
        return sum(
            1 if gap.base.variant.varied.items() <= result.variant.varied.items() else len(bases)
            for result, gap in self.tests[key].items()
        )

    def references(self, key: str) -> list[Result]:
        name = self.study.reference
        return [r for r in self.best_first(key) if name in (r.label, r.name)] if name else []

    def best_first(self, key: str) -> list[Result]:
        """The results that have this metric."""
        if key not in self._sorted:
            measured = (result for result in self.results if result.values(key))
            self._sorted[key] = sorted(measured, key=lambda result: result.loss(key))
        return self._sorted[key]

    def leaders(self, key: str = "rmse") -> list[Result]:
        """Each model that has this metric at its best setting, best first."""
        return first_of_each(self.best_first(key))


def first_of_each(results: list[Result]) -> list[Result]:
    """Of the points of each model's grid, the one that comes first."""
    first: dict[str, Result] = {}
    for result in results:
        first.setdefault(result.label, result)
    return list(first.values())


def describe_setting(parameter: str, value: JsonValue) -> str:
    """A value as the papers write it: 50 for 50.0, and ∞ for no limit on k."""
    if value is None and parameter == "k":
        return "∞"
    return describe_value(value).removesuffix(".0")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def place_of(value: Any) -> tuple[float, str]:
    """Sorts the values of a parameter: numbers first."""
    return (value, "") if is_number(value) else (math.inf, str(value))


def band_name(band: int) -> str:
    low, *higher = BANDS[band:]
    if not higher:
        return f"{low}+"
    return str(low) if higher[0] == low + 1 else f"{low}–{higher[0] - 1}"


def findings_of(stored: StoredStudy) -> list[Findings]:
    """For each condition, with Holm's correction over all the tests of them all."""
    findings = [
        Findings(stored, each, n) for n, each in enumerate(stored.study.conditions, start=1)
    ]
    n_tests = sum(each.n_tests(key) for each in findings for key in each.tests)
    gaps = [gap for each in findings for tests in each.tests.values() for gap in tests.values()]
    _correct(gaps, n_tests)
    # Claims are made before any result is seen, so they are a family of their own.
    claimed = [gap for each in findings for _, _, gap in each.claims if gap]
    _correct(claimed, len(claimed))
    return findings


def _correct(gaps: list[Gap], n_tests: int) -> None:
    """Holm's method. Tests beyond those of `gaps` count as having found nothing."""
    highest = 0.0
    for n_done, gap in enumerate(sorted(gaps, key=lambda gap: gap.difference.p)):
        gap.p_holm = highest = max(highest, min((n_tests - n_done) * gap.difference.p, 1))


def comparisons(findings: list[Findings]) -> pd.DataFrame:
    """A row for each test: a model's figure less the other's, with its interval and p-values."""
    rows = []
    for each in findings:
        for key, gaps in each.tests.items():
            for result, gap in gaps.items():
                mean, margin, p = gap.difference
                names = {"metric": key, "model": result.name, "against": gap.base.name}
                figures = {"difference": mean, "low": mean - margin, "high": mean + margin}
                rows.append(
                    each.condition.varied | names | figures | {"p": p, "p_holm": gap.p_holm}
                )
    return pd.DataFrame(rows)


class _Variance(NamedTuple):
    value: float
    degrees_of_freedom: float


def interval(first: Result, second: Result | None, key: str = "rmse") -> Interval | None:
    """A figure of `first`, less that of any `second` on the test sets of both, if it can be told.

    Folds share their users and most of their training data, so they are no independent samples.
    The variance comes instead from a jackknife that leaves one bucket out of every fold at once.
    It can't see the luck of the training, so where a model or the split has several seeds, the
    variance over those is added.
    """
    sides = [[run for run in each.runs if key in run.estimates] for each in (first, second) if each]
    shared = set.intersection(*({run.test_set for run in runs} for runs in sides))
    sides = [[run for run in runs if run.test_set in shared] for runs in sides]
    filled = [[x is not None for x in run.estimates[key].without] for runs in sides for run in runs]
    if not shared or min(map(sum, filled)) < _FEWEST_BUCKETS:
        return None

    def jackknife(sides: Sequence[list[Run]]) -> tuple[float, _Variance]:
        figures = _figures(sides, key)
        partial = figures[1:][np.any(filled, axis=0)]
        return figures[0], _Variance((len(partial) - 1) * float(partial.var()), len(partial) - 1)

    whole, over_buckets = jackknife(sides)
    parts = [over_buckets]
    for runs in sides:
        if len(seeds := _by(runs, "seed")) > 1:
            parts.append(_variance_of_mean([_figures([own], key)[0] for own in seeds]))
    if len(splits := list(zip(*(_by(runs, "split_seed") for runs in sides), strict=True))) > 1:
        gaps, sampling = zip(*map(jackknife, splits), strict=True)
        parts.append(_variance_of_mean(gaps, float(np.mean([each.value for each in sampling]))))
    if (variance := sum(part.value for part in parts)) < 1e-24:
        return Interval(float(whole), 0.0, float(whole == 0))
    # Student's interval, with Welch and Satterthwaite's degrees of freedom.
    freedom = 1 / sum((part.value / variance) ** 2 / part.degrees_of_freedom for part in parts)
    margin = stdtrit(freedom, (1 + CONFIDENCE) / 2) * variance**0.5
    p = 2 * stdtr(freedom, -abs(whole) / variance**0.5)
    return Interval(float(whole), float(margin), float(p))


def _variance_of_mean(figures: Sequence[float], counted: float = 0) -> _Variance:
    """But for the part of each figure's variance that is `counted` elsewhere."""
    rest = max(float(np.var(figures, ddof=1)) - counted, 0)
    return _Variance(rest / len(figures), len(figures) - 1)


def _figures(sides: Sequence[list[Run]], key: str) -> Doubles:
    """The first side's figure less any second's, with every bucket and then without each.

    Each test set counts once, however many seeds it has.
    """

    def of_run(run: Run) -> list[float]:
        whole, without = run.estimates[key].value, run.estimates[key].without
        return [whole, *(whole if figure is None else figure for figure in without)]

    first, *second = (
        np.mean([np.mean(list(map(of_run, own)), axis=0) for own in _by(runs, "test_set")], axis=0)
        for runs in sides
    )
    return first - sum(second)


def _by(runs: list[Run], field: str) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[str(getattr(run, field))].append(run)
    return [groups[value] for value in sorted(groups)]
