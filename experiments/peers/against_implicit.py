"""Every user's top ten, against implicit. Both sides rank by the same factors."""

from collections.abc import Iterator

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

import cfnumba as cf
from experiments.peers.race import THREADS, Lap, Race, Split, timed


def races(split: Split) -> Iterator[Race]:
    model = cf.SVD(n_factors=50, biased=False, n_jobs=THREADS).fit(split.train)
    seen, users = sparse.csr_matrix(split.train.to_sparse()), np.arange(split.train.n_users)

    def ours() -> Lap:
        seconds, lists = timed(model.recommend, n=10, min_ratings=0)
        return _lap(seconds, lists["score"].to_numpy())

    def theirs_on(n_threads: int, n_blas_threads: int) -> Lap:
        with threadpool_limits(n_blas_threads, "blas"):
            peer = AlternatingLeastSquares(factors=50, num_threads=n_threads)
            peer.user_factors, peer.item_factors = model.user_factors_, model.item_factors_
            seconds, (_, scores) = timed(peer.recommend, users, seen, N=10)
        return _lap(seconds, scores)

    def theirs() -> Lap:
        """Its own threads and those of BLAS can hinder each other, so it gets its best mix."""
        return min(theirs_on(own, blas) for own in (1, THREADS) for blas in (1, THREADS))

    yield Race("Top 10 for every user, 50 factors", "implicit", ours, theirs)


def _lap(seconds: float, scores: np.ndarray) -> Lap:
    return Lap(seconds, f"mean score {scores.mean():.4f}")
