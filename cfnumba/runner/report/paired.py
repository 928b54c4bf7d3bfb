"""Confidence intervals for the difference in RMSE between two models, on the same test users."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from cfnumba.arrays import Doubles
from cfnumba.runner.report.results import Result

CONFIDENCE = 0.95

_FEWEST_BUCKETS = 5


class Difference(NamedTuple):
    """The interval is `mean ± margin`."""

    mean: float
    margin: float

    @property
    def is_clear(self) -> bool:
        return abs(self.mean) > self.margin


class _Variance(NamedTuple):
    value: float
    degrees_of_freedom: int


class _Errors(NamedTuple):
    """Arrays of runs × buckets of users, and what each run was."""

    squared: Doubles
    counts: Doubles
    folds: list[int]
    seeds: list[int]


def paired_difference(first: Result, second: Result) -> Difference | None:
    """RMSE of `first` less that of `second` on the folds that both finished, if it can be told.

    Folds share their users and most of their training data, so they are no independent samples.
    The variance comes instead from a jackknife that leaves one bucket of users out of every fold
    at once. To it is added each model's variance over seeds, where there are several.
    """
    folds = _folds(first) & _folds(second)
    if not folds:
        return None
    ours, theirs = _errors(first, folds), _errors(second, folds)
    if (ours.counts > 0).sum(axis=1).min() < _FEWEST_BUCKETS:
        return None
    mean = _over_folds(ours, _rmse(ours)) - _over_folds(theirs, _rmse(theirs))
    partial = _leaving_out_each_bucket(ours) - _leaving_out_each_bucket(theirs)
    partial = partial[ours.counts.any(axis=0)]
    over_users = _Variance((len(partial) - 1) * float(partial.var()), len(partial) - 1)
    return Difference(float(mean), _margin([over_users, _over_seeds(ours), _over_seeds(theirs)]))


def _folds(result: Result) -> set[int]:
    return {run.fold for run in result.runs if run.by_bucket}


def _errors(result: Result, folds: set[int]) -> _Errors:
    scored = [(run, run.by_bucket) for run in result.runs if run.by_bucket and run.fold in folds]
    return _Errors(
        np.array([sums.squared_errors for _, sums in scored]),
        np.array([sums.counts for _, sums in scored], dtype=np.float64),
        [run.fold for run, _ in scored],
        [run.seed for run, _ in scored],
    )


def _rmse(errors: _Errors) -> Doubles:
    return np.sqrt(errors.squared.sum(axis=1) / errors.counts.sum(axis=1))


def _leaving_out_each_bucket(errors: _Errors) -> Doubles:
    squared = errors.squared.sum(axis=1, keepdims=True) - errors.squared
    counts = errors.counts.sum(axis=1, keepdims=True) - errors.counts
    return _over_folds(errors, np.sqrt(squared / counts))


def _over_folds(errors: _Errors, of_runs: Doubles) -> Doubles:
    """The mean in which each fold counts once, however many seeds it has."""
    return np.mean(_means_by(errors.folds, of_runs), axis=0)


def _over_seeds(errors: _Errors) -> _Variance:
    means = _means_by(errors.seeds, _rmse(errors))
    if len(means) < 2:
        return _Variance(0.0, 1)
    return _Variance(float(np.var(means, ddof=1)) / len(means), len(means) - 1)


def _means_by(keys: list[int], of_runs: Doubles) -> list[Doubles]:
    groups = defaultdict(list)
    for key, value in zip(keys, of_runs, strict=True):
        groups[key].append(value)
    return [np.mean(group, axis=0) for group in groups.values()]


def _margin(parts: list[_Variance]) -> float:
    """Half the width of Student's interval, with Welch and Satterthwaite's degrees of freedom."""
    total = sum(part.value for part in parts)
    if total == 0:
        return 0.0
    freedom = 1 / sum((part.value / total) ** 2 / part.degrees_of_freedom for part in parts)
    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * total**0.5)
