"""What a second thread gains on ML-1M, on an idle machine and beside a busy process.

python -m experiments.threads
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

import cfnumba as cf
from experiments.pages import duration, write_page

ROUNDS, EPOCHS = 7, 6
MODELS = (
    cf.SVD,
    cf.AsymmetricSVD,
    cf.SVDpp,
    cf.GlobalNeighborhood,
    cf.Integrated,
    cf.BayesianSVDpp,
)


@contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def epoch_times(kind: type[cf.Model], train: cf.Ratings) -> np.ndarray:
    """On one thread and on two, taken in turn: the median of the rounds' mean epochs."""
    rounds = [
        [kind(n_epochs=EPOCHS, n_jobs=n).fit(train).history_["seconds"].mean() for n in (1, 2)]
        for _ in range(ROUNDS)
    ]
    return np.median(rounds, axis=0)


def row_for(kind: type[cf.Model], train: cf.Ratings) -> dict[str, str]:
    one, two = epoch_times(kind, train)
    with busy_core():
        one_beside, two_beside = epoch_times(kind, train)
    return {
        "Model": kind.__name__,
        "One thread": duration(one),
        "Two threads": duration(two),
        "Speed-up": f"{one / two:.2f}",
        "Two threads' time over one's, with a core kept busy": f"{two_beside / one_beside:.2f}",
    }


if __name__ == "__main__":
    train, _ = cf.random_split(cf.load_dataset("ml-1m"), test_size=0.1, random_state=0)
    write_page(
        "threads",
        "One thread against two",
        "python -m experiments.threads",
        f"An epoch on the ML-1M training split, with each model's defaults. Fits of {EPOCHS} "
        f"epochs take turns on one and two threads, and each time is the median of {ROUNDS}.",
        pd.DataFrame([row_for(kind, train) for kind in MODELS]),
    )
