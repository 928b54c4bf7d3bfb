"""One row of a profile: a model at some settings, rows and threads, and how it is measured."""

import gc
import math
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn.base import clone

from cfnumba.models.core.model import Model
from cfnumba.models.core.sharing import SharedWork, sharing
from cfnumba.models.koren.driver.formula import declared_weights
from cfnumba.models.koren.driver.stopwatch import epoch_parts
from cfnumba.models.koren.sgd_model import SGDModel
from cfnumba.progress import compile_time
from cfnumba.runner.folds import Fold
from cfnumba.runner.machine import most_weights_per_second, watch_allocations
from cfnumba.runner.measuring import score_errors, timed_fit

STEP = "step: "
"""Begins the column of each step before the epochs."""

_SECONDS_TO_WATCH = 0.4  # Some hundreds of samples, so that a share is good to a few points.
_MOST_EPOCHS_TO_WATCH = 200
_RATINGS_TO_MATCH = 1000


@dataclass(eq=False)
class Case:
    name: str
    setting: dict[str, Any]
    unfitted: Model
    fold: Fold
    threads: int
    warms_up: bool
    """Whether to start with an untimed fit, which pays for imports and first calls."""
    fits: list[dict[str, Any]] = field(default_factory=list)
    """What `timed_fit` gave in each turn."""
    compile_seconds: float = 0.0
    peak_memory_mb: float = math.nan
    rmse: float = math.nan
    weights_per_rating: float = math.nan
    watched_seconds: dict[str, float] = field(default_factory=dict)
    """A mean epoch by its parts, in the fit that was watched."""

    def _model(self) -> Model:
        return clone(self.unfitted).set_params(n_jobs=self.threads)

    def time(self) -> None:
        compiled_before = compile_time.seconds
        if self.warms_up and not self.fits:
            self.fold.fit(self._model())
        gc.collect()
        self.fits.append(timed_fit(self._model(), self.fold, SharedWork()))
        self.compile_seconds += compile_time.seconds - compiled_before

    def inspect(self) -> None:
        """All but the times come from fits of their own, since watching slows a fit down."""
        model, work = self._model(), SharedWork()
        with sharing(work), watch_allocations() as peak:
            self.fold.fit(model)
        self.peak_memory_mb = peak.megabytes
        if model.predicts_ratings and self.fold.test.n_ratings:
            self.rmse = score_errors(model, self.fold)["metrics"]["rmse"]
        if isinstance(model, SGDModel) and self.has_epochs:
            self.weights_per_rating = _weights_per_rating(model)
            self._watch_epochs(work)

    def _watch_epochs(self, work: SharedWork) -> None:
        wanted = min(_SECONDS_TO_WATCH / median(self.seconds), _MOST_EPOCHS_TO_WATCH)
        in_pairs = 2 * math.ceil(wanted / 2)  # The stopwatch notes the terms in every other one.
        model: Any = self._model().set_params(n_epochs=in_pairs)
        with sharing(work), epoch_parts() as seconds:
            self.fold.fit(model)
        parts = defaultdict(float, {term.class_name(): 0.0 for term in _trained_terms(model)})
        for part, took in seconds.items():
            for name in (in_one_loop := part.split(" + ")):
                parts[name] += took / len(in_one_loop)
        self.watched_seconds = parts

    @property
    def has_epochs(self) -> bool:
        return self.fits[0]["curve"] is not None

    @property
    def seconds(self) -> list[float]:
        """For each turn, the median epoch or, of a model with none, the fit."""
        return [fit["epoch_seconds"] or fit["fit_seconds"] for fit in self.fits]

    def costs(self) -> dict[str, Any]:
        train, seconds = self.fold.train, median(self.seconds)
        curves: list[Any] = [fit["curve"].seconds if fit["curve"] else [] for fit in self.fits]
        wholes = [fit["fit_seconds"] for fit in self.fits]
        epochs = pd.Series(np.concatenate(curves))
        ratings_per_second = (train.n_ratings or len(train)) / seconds
        limit = most_weights_per_second(self.threads) if self.watched_seconds else math.nan
        n_factors = self.unfitted.get_params().get("n_factors")
        return {
            "n_factors": n_factors if isinstance(n_factors, int | np.integer) else None,
            "n_rows": len(train),
            "threads": self.threads,
            "compile_seconds": self.compile_seconds,
            "preparation_seconds": np.median(np.subtract(wholes, list(map(sum, curves)))),
            "n_epochs": len(curves[0]),
            "epoch_seconds": seconds if self.has_epochs else math.nan,
            "epoch_iqr_seconds": epochs.quantile(0.75) - epochs.quantile(0.25),
            "watched_epoch_seconds": sum(self.watched_seconds.values()) or math.nan,
            "ratings_per_second": ratings_per_second,
            "ns_per_rating": 1e9 / ratings_per_second,
            "weights_per_rating": self.weights_per_rating,
            "share_of_limit": ratings_per_second * self.weights_per_rating / limit,
            "fit_seconds": median(wholes),
            "rmse": self.rmse,
            "peak_memory_mb": self.peak_memory_mb,
        }

    def parts(self) -> dict[str, float]:
        """The timed epoch, shared out as the watched one was."""
        watched, epoch = self.watched_seconds, median(self.seconds)
        return {name: epoch * part / sum(watched.values()) for name, part in watched.items()}

    def steps(self) -> dict[str, float]:
        turns = ({STEP + s.name: s.seconds for s in fit["preparation"]} for fit in self.fits)
        return pd.DataFrame(turns).median().to_dict()

    def ratio_to(self, base: "Case") -> dict[str, float]:
        """The geometric mean over the turns, and Student's 95% interval."""
        logs = pd.Series(np.log(self.seconds) - np.log(base.seconds))
        margin = math.nan if base is self else stdtrit(len(logs) - 1, 0.975) * logs.sem()
        return {
            "ratio": np.exp(logs.mean()),
            "ratio_low": np.exp(logs.mean() - margin),
            "ratio_high": np.exp(logs.mean() + margin),
        }


def _trained_terms(model: SGDModel) -> list[Any]:
    return [term for term in model.terms() if term.trained]


def _weights_per_rating(model: SGDModel) -> float:
    """How many a rating reads and writes: of each array, its factors, its matches or just one."""
    arrays = [each.axes for each in declared_weights(_trained_terms(model)).values()]
    along: dict[str | int, float] = {"factors": getattr(model, "n_factors", 1)}
    if any("k" in axes for axes in arrays):
        along["k"] = _mean_matches(model)
    return float(sum(math.prod(along.get(axis, 1) for axis in axes) for axes in arrays))


def _mean_matches(model: Any) -> float:
    """The size of N^k(i; u), over an even sample of the ratings."""
    feedback, counts = model.feedback_, []
    for entry in range(0, len(feedback), len(feedback) // _RATINGS_TO_MATCH + 1):
        user = feedback.starts.searchsorted(entry, "right") - 1
        items = feedback.item_codes[feedback.span(user)]
        if model.neighbors_.size:
            counts.append(np.isin(items, model.neighbors_[feedback.item_codes[entry]]).sum())
        else:  # Every other item is a neighbour.
            counts.append(len(items) - 1)
    return float(np.mean(counts))
