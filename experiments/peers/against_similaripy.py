"""The 100 nearest items by cosine, against similaripy."""

from collections.abc import Iterator
from typing import Any

import similaripy
from scipy import sparse

import cfnumba as cf
from experiments.peers.race import THREADS, Lap, Race, Split, timed

K = 100


def races(split: Split) -> Iterator[Race]:
    yield _race(f"Item cosine, top {K}", split.train, n_laps=7)
    generated = cf.make_ratings(20_000_000, n_items=17_770)
    job = f"Item cosine, top {K}, on 20 million generated ratings of 17,770 items"
    yield _race(job, generated, n_laps=3)


def _race(job: str, ratings: cf.Ratings, n_laps: int) -> Race:
    # The peer is handed the matrix that it wants, while our time includes building one.
    by_item = sparse.csr_matrix(ratings.to_sparse().T)

    def ours() -> Lap:
        return _lap(*timed(cf.similarity_matrix, ratings, k=K, n_jobs=THREADS))

    def theirs() -> Lap:
        # It counts an item among its own neighbours.
        return _lap(*timed(similaripy.cosine, by_item, k=K + 1, num_threads=THREADS, verbose=False))

    return Race(job, "similaripy", ours, theirs, n_laps)


def _lap(seconds: float, similarities: Any) -> Lap:
    total = similarities.astype(float).sum() - similarities.diagonal().sum()
    return Lap(seconds, f"similarities sum to {total:,.0f}")
