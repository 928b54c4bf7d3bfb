"""How far a model's predictions are from held-out ratings."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cfnumba.arrays import Doubles, Flags
from cfnumba.models.core.model import Model
from cfnumba.models.sklearn_adapter import errors_of


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` finds."""

    rmse: float
    mae: float
    n_pairs: int
    n_unknown: int | None
    """How many of the pairs had a user or item that the model has not seen."""
    n_seen: int | None
    """How many test pairs were trained on. Both are None for another library's estimator."""


class PairErrors(NamedTuple):
    errors: Doubles
    """For each row that was scored, in order, its rating less its prediction."""
    n_unknown: int | None = None
    n_seen: int | None = None
    rows: Flags | None = None
    """Which of the test set's rated rows were scored."""

    def summary(self) -> Evaluation:
        rmse, mae = np.sqrt(np.mean(self.errors**2)), np.abs(self.errors).mean()
        return Evaluation(float(rmse), float(mae), len(self.errors), self.n_unknown, self.n_seen)


def pair_errors(
    model: Model, test: Any, *, allow_cold: bool = False, allow_seen: bool = False
) -> PairErrors:
    """What `evaluate` sums up, pair by pair."""
    held = model._held_out(test, allow_cold=allow_cold, allow_seen=allow_seen, keep_seen=allow_seen)
    errors = held.ratings - model._predict_codes(held.pairs)
    return PairErrors(errors, held.n_unknown, held.n_seen, held.rows)


def evaluate(
    model: Any, test: Any, *, allow_cold: bool = False, allow_seen: bool = False
) -> Evaluation:
    """The RMSE and MAE of a fitted model's clipped predictions, over the rated rows of `test`.

    RMSE is √mean((r − r̂)²), and MAE is mean(|r − r̂|).

    Parameters
    ----------
    model
        A fitted model that predicts ratings, or a fitted estimator as `SklearnAdapter` describes.
        The estimator's predictions are not clipped, as its scale is unknown.
    test
        Held-out rows, in any form that `fit` takes, or the whole training set.
    allow_cold
        Score `test` even if over 90% of its pairs have an unknown user or item.
    allow_seen
        Score the pairs that were trained on too. Otherwise they are left out, and over 10% of
        them are an error.

    Examples
    --------
    >>> model = cf.ItemMean().fit([("ana", "Up", 5), ("bo", "Heat", 2)])
    >>> cf.evaluate(model, [("ana", "Heat", 3)])
    Evaluation(rmse=1.0, mae=1.0, n_pairs=1, n_unknown=0, n_seen=0)
    """
    if isinstance(model, Model):
        return pair_errors(model, test, allow_cold=allow_cold, allow_seen=allow_seen).summary()
    return PairErrors(errors_of(model, test)).summary()
