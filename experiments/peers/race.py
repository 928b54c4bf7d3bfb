"""Timing two sides in turn."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple

import numpy as np

import cfnumba as cf

THREADS = 2


class Split(NamedTuple):
    train: cf.Ratings
    test: cf.Ratings

    def rmse(self, predictions: Any) -> str:
        """Of predictions for the test rows, clipped to the scale."""
        errors = np.clip(predictions, *self.train.scale) - self.test.values
        return f"RMSE {np.sqrt(np.mean(errors**2)):.4f}"


class Lap(NamedTuple):
    seconds: float
    outcome: str
    """What the time bought, such as an RMSE."""


class Race(NamedTuple):
    job: str
    peer: str
    ours: Callable[[], Lap]
    theirs: Callable[[], Lap]
    n_laps: int = 7

    def run(self) -> tuple[Lap, Lap]:
        """Each side's median lap. The first of ours is not counted, as it loads the kernels."""
        self.ours()
        laps = [(self.ours(), self.theirs()) for _ in range(self.n_laps)]
        ours, theirs = (median(side) for side in zip(*laps, strict=True))
        return ours, theirs


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    # A pause lets the other side's idle threads stop spinning.
    time.sleep(0.05)
    started = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - started, result


def whole_fit(model: cf.Model, split: Split) -> Lap:
    seconds, _ = timed(model.set_params(n_jobs=THREADS).fit, split.train)
    return Lap(seconds, split.rmse(model.predict(split.test)))


def mean_epoch(model: cf.Model, split: Split) -> Lap:
    outcome = whole_fit(model, split).outcome
    return Lap(model.history_["seconds"].mean(), outcome)
