"""What a second thread gains on ML-1M, on an idle machine and beside a busy process.

python -m experiments.threads
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

import cfnumba as cf
from experiments.pages import duration, write_page

ROUNDS, BUSY_ROUNDS, EPOCHS = 9, 3, 6
MODELS = (
    cf.SVD,
    cf.AsymmetricSVD,
    cf.SVDpp,
    cf.GlobalNeighborhood,
    cf.Integrated,
    cf.TimeSVDpp,
    cf.BayesianSVDpp,
    cf.NMF,
    cf.CoClustering,
    cf.ImplicitALS,
    cf.BPR,
)


@contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def fit_times(model: cf.Model, train: cf.Ratings) -> tuple[float, float]:
    """The mean epoch, and the whole fit's CPU time."""
    started = time.process_time()
    return model.fit(train).history_["seconds"].mean(), time.process_time() - started


def times(kind: type[cf.Model], train: cf.Ratings, n_rounds: int) -> np.ndarray:
    """The medians of `fit_times` on one thread and on two, which are taken in turn."""
    models = [kind(n_epochs=EPOCHS, n_jobs=n) for n in (1, 2)]
    rounds = [[fit_times(model, train) for model in models] for _ in range(n_rounds)]
    return np.median(rounds, axis=0)


def row_for(kind: type[cf.Model], train: cf.Ratings) -> dict[str, str]:
    one, two = times(kind, train, ROUNDS)[:, 0]
    with busy_core():
        on_one, on_two = times(kind, train, BUSY_ROUNDS)
    epoch, cpu = on_two / on_one
    return {
        "Model": kind.__name__,
        "One thread": duration(one),
        "Two threads": duration(two),
        "Speed-up": f"{one / two:.2f}",
        "Busy: two threads' epoch over one's": f"{epoch:.2f}",
        "Busy: their CPU time over one's": f"{cpu:.2f}",
    }


if __name__ == "__main__":
    train, _ = cf.random_split(cf.load_dataset("ml-1m"), test_size=0.1, random_state=0)
    days = np.random.default_rng(0).integers(1_000, size=len(train))
    timed = cf.Ratings.from_frame(train.to_frame().assign(time=10**9 + 86_400 * days))
    write_page(
        "threads",
        "One thread against two",
        "python -m experiments.threads",
        f"An epoch on the ML-1M training split, with each model's defaults. Fits of {EPOCHS} "
        f"epochs take turns on one and two threads, and each time is the median of {ROUNDS}. "
        f"In the last two columns another process keeps one core busy, for {BUSY_ROUNDS} rounds, "
        "and the CPU time is that of the whole fit. TimeSVDpp's dates are drawn at random.",
        pd.DataFrame([row_for(kind, timed if kind is cf.TimeSVDpp else train) for kind in MODELS]),
    )
