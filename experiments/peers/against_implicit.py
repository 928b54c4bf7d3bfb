"""ImplicitALS, BPR every user's top ten and single requests, against implicit."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy import sparse
from threadpoolctl import threadpool_limits

import cfnumba as cf
from experiments.peers.clicks import Clicks
from experiments.peers.race import THREADS, Lap, Race, Split, timed

N_REQUESTS = 1000


def races(split: Split) -> Iterator[Race]:
    clicks = Clicks(split)

    def theirs(kind: Any, **settings: float) -> Lap:
        """With one BLAS thread, as its manual asks."""
        with threadpool_limits(1, "blas"):
            peer = kind(factors=64, num_threads=THREADS, random_state=0, **settings)
            seconds, _ = timed(peer.fit, clicks.matrix, show_progress=False)
        return clicks.theirs(seconds, peer.user_factors @ peer.item_factors.T)

    # The same loss: its alpha is the whole confidence, and ours is the part above 1.
    yield Race(
        "ImplicitALS, 64 factors, 15 epochs",
        "implicit",
        lambda: clicks.ours(cf.ImplicitALS(n_factors=64, n_epochs=15, reg=50, alpha=2)),
        lambda: theirs(AlternatingLeastSquares, iterations=15, regularization=50, alpha=3),
        n_laps=5,
    )
    yield Race(
        "BPR, 64 factors, each side's default epochs and steps",
        "implicit",
        lambda: clicks.ours(cf.BPR(n_factors=64)),
        lambda: theirs(BayesianPersonalizedRanking),
        n_laps=3,
    )
    yield _top_ten(split)
    yield from _requests(clicks)


def _requests(clicks: Clicks) -> Iterator[Race]:
    """One call at a time, for ten items as arrays. The peer is handed its rows ready made."""
    model = cf.ImplicitALS(n_factors=64).fit(clicks.train)
    rng, n_items = np.random.default_rng(0), clicks.matrix.shape[1]
    users = rng.integers(clicks.matrix.shape[0], size=N_REQUESTS).tolist()
    baskets = [rng.choice(n_items, 5, replace=False).tolist() for _ in users]
    rows = [clicks.matrix[user] for user in users]
    visits = [sparse.csr_matrix(([1] * 5, each, [0, 5]), (1, n_items), "f4") for each in baskets]
    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(factors=64, num_threads=1, random_state=0)
        peer.fit(clicks.matrix, show_progress=False)

    def lap(request: Callable[[int], Any]) -> Callable[[], Lap]:
        def run() -> Lap:
            with threadpool_limits(1, "blas"):
                seconds, _ = timed(lambda: [request(n) for n in range(N_REQUESTS)])
            return Lap(seconds / N_REQUESTS, "")

        return run

    jobs = {
        "a known user's list": (
            lambda n: model.recommend(users[n], as_frame=False),
            lambda n: peer.recommend(users[n], rows[n]),
        ),
        "a list from a history of five items": (
            lambda n: model.recommend(history=baskets[n], as_frame=False),
            lambda n: peer.recommend(0, visits[n], recalculate_user=True),
        ),
        "an item's similar items": (
            lambda n: model.similar_items(baskets[n][0], as_frame=False),
            lambda n: peer.similar_items(baskets[n][0]),
        ),
    }
    for job, (ours, theirs) in jobs.items():
        yield Race(f"ImplicitALS, 64 factors: {job}", "implicit", lap(ours), lap(theirs), 15)


def _top_ten(split: Split) -> Race:
    """Both sides rank by the same factors."""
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

    return Race("Top 10 for every user, 50 factors", "implicit", ours, theirs)


def _lap(seconds: float, scores: np.ndarray) -> Lap:
    return Lap(seconds, f"mean score {scores.mean():.4f}")
