"""The one epoch loop: history, the callback, the loss tolerance and early stopping."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import pandas as pd

from cfnumba.progress import clock, stage

TRAINING_STAGE = "Training"

Callback = Callable[[dict[str, float]], bool | None]


class Monitor(NamedTuple):
    """What watches a fit."""

    validation_rmse: Callable[[], float] | None = None
    """Scores the model, as last published, on the validation set."""
    callback: Callback | None = None


UNWATCHED = Monitor()
"""What a model inside another is fitted with."""


class Trainer(Protocol):
    def run_epoch(self, epoch: int) -> float:
        """Train for one epoch, counted from 1, and return the RMSE on the training ratings."""

    def publish(self) -> None:
        """Give the model its learned state, as arrays that further epochs won't change."""


def run_epochs(
    model: object,
    trainer: Trainer,
    monitor: Monitor,
    *,
    n_epochs: int,
    tol: float | None = None,
    patience: int | None = None,
) -> pd.DataFrame:
    """Train `model` and return its history.

    With a validation set and a `patience`, training stops after that many epochs without a new
    best, and the best epoch is kept. With no patience the validation set is only watched.
    """
    history: list[dict[str, float]] = []
    best_rmse, best_epoch, best_state = float("inf"), 0, {}
    with stage(TRAINING_STAGE, n_epochs) as advance:
        for epoch in range(1, n_epochs + 1):
            started = clock()
            train_rmse = trainer.run_epoch(epoch)
            row = {"epoch": epoch, "seconds": clock() - started, "train_rmse": train_rmse}
            stop = (
                bool(history) and tol is not None and history[-1]["train_rmse"] - train_rmse < tol
            )
            if monitor.validation_rmse is not None:
                trainer.publish()
                row["validation_rmse"] = monitor.validation_rmse()
                if patience is not None:
                    if row["validation_rmse"] < best_rmse:
                        best_rmse, best_epoch = row["validation_rmse"], epoch
                        best_state = dict(vars(model))
                    stop |= epoch - best_epoch >= patience
            history.append(row)
            advance(1)
            if (monitor.callback is not None and monitor.callback(dict(row))) or stop:
                break
        if monitor.validation_rmse is None:
            trainer.publish()
    vars(model).update(best_state)
    return pd.DataFrame(history)
