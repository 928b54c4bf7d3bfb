"""Epochs and a whole fit against LIBMF, which `make bench` builds with AVX and OpenMP."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from libmf import mf

import cfnumba as cf
from experiments.peers.race import THREADS, Lap, Race, Split, mean_epoch, timed, whole_fit

EPOCHS = 50
# The wrapper's default penalty is L1, which is both slower and less accurate.
PENALTIES = {"lambda_p1": 0.0, "lambda_q1": 0.0, "lambda_p2": 0.08, "lambda_q2": 0.08}


def races(split: Split) -> Iterator[Race]:
    for n_factors in 50, 128:
        ours = partial(mean_epoch, cf.SVD(n_factors=n_factors), split)
        yield Race(f"SVD epoch, {n_factors} factors", "LIBMF", ours, _epoch(split, n_factors))
    ours = partial(whole_fit, cf.SVD(n_factors=50), split)
    yield Race("SVD, whole fit, 50 factors", "LIBMF", ours, partial(_fit, split, 50, EPOCHS))
    for name, model in ("SVD++", cf.SVDpp()), ("Integrated (k = 300)", cf.Integrated(k=300)):
        ours = partial(mean_epoch, model.set_params(n_factors=50), split)
        yield Race(f"{name} epoch, 50 factors", "LIBMF's plain epoch", ours, _epoch(split, 50), 5)


def _epoch(split: Split, n_factors: int) -> partial[Lap]:
    return partial(_fit_without_setup, split, n_factors)


def _fit_without_setup(split: Split, n_factors: int) -> Lap:
    """LIBMF reports no times, so its set-up is taken out as the time of a one-epoch fit."""
    short, long = _fit(split, n_factors, 1), _fit(split, n_factors, EPOCHS)
    return Lap((long.seconds - short.seconds) / (EPOCHS - 1), long.outcome)


def _fit(split: Split, n_factors: int, n_epochs: int) -> Lap:
    train, test = (part.to_frame()[["user", "item", "rating"]] for part in split)
    model = mf.MF(k=n_factors, nr_iters=n_epochs, nr_threads=THREADS, quiet=True, **PENALTIES)
    seconds, _ = timed(model.fit, np.ascontiguousarray(train, dtype=np.float32))
    return Lap(seconds, split.rmse(model.predict(np.asfortranarray(test[["user", "item"]]))))
