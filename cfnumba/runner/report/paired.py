"""Confidence intervals for the difference between two models, on the same test users."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from cfnumba.arrays import Doubles
from cfnumba.runner.report.results import Result
from cfnumba.runner.store.records import Run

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
