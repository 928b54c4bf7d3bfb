"""EASE, against the few lines of NumPy in which it is usually written."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import cfnumba as cf
from experiments.peers.clicks import Clicks
from experiments.peers.race import THREADS, Lap, Race, Split, timed

REG = 500


def recipe(X: sparse.csr_matrix) -> np.ndarray:
    """In float32, which is the faster way to write it."""
    G = (X.T @ X).toarray()
    G[np.diag_indices_from(G)] += REG
    P = np.linalg.inv(G)
    B = P / -np.diag(P)
    np.fill_diagonal(B, 0)
    return B


def races(split: Split) -> Iterator[Race]:
    clicks = Clicks(split)
    plain = cf.EASE(reg=REG, reg_growth=0, user_damping=0, popularity_damping=0)

    def theirs() -> Lap:
        with threadpool_limits(THREADS, "blas"):
            seconds, B = timed(recipe, clicks.matrix)
        return clicks.theirs(seconds, clicks.matrix @ B)

    yield Race("EASE, whole fit", "NumPy", lambda: clicks.ours(plain), theirs, n_laps=3)
