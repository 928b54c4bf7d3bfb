"""How far a model's predictions are from held-out ratings."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cfnumba.arrays import Doubles
from cfnumba.models.core.model import Model
from cfnumba.models.core.scoring import HeldOut


@dataclass(frozen=True)
class Evaluation:
    rmse: float
    mae: float
    n_pairs: int
    n_unknown: int
    """How many of the pairs had a user or item that the model has not seen."""
    n_seen: int
    """How many of the pairs were trained on."""


@dataclass(frozen=True, eq=False)
class PairErrors:
    """The rated rows of a test set, in order, each with its clipped prediction."""

    held_out: HeldOut
    predictions: Doubles

    @property
    def errors(self) -> Doubles:
        """Each rating less its prediction."""
        return self.held_out.ratings - self.predictions

    def summary(self) -> Evaluation:
        return Evaluation(
            rmse=self.held_out.rmse(self.predictions),
            mae=float(np.abs(self.errors).mean()),
            n_pairs=len(self.predictions),
            n_unknown=self.held_out.n_unknown,
            n_seen=self.held_out.n_seen,
        )


def pair_errors(
    model: Model, test: Any, *, allow_cold: bool = False, allow_seen: bool = False
) -> PairErrors:
    """What `evaluate` sums up, pair by pair."""
    held_out = model._held_out(test, allow_cold=allow_cold, allow_seen=allow_seen)
    return PairErrors(held_out, model._predict_codes(held_out.pairs))


def evaluate(
    model: Model, test: Any, *, allow_cold: bool = False, allow_seen: bool = False
) -> Evaluation:
    """The RMSE and MAE of a fitted model's clipped predictions, over the rated rows of `test`.

    A test set that is over 90% unknown users or items is refused, unless `allow_cold`.
    """
    return pair_errors(model, test, allow_cold=allow_cold, allow_seen=allow_seen).summary()
