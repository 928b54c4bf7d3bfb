"""The 100 nearest items by cosine, against similaripy."""

from collections.abc import Iterator
from typing import Any

import similaripy
from scipy import sparse

import cfnumba as cf
from experiments.peers.race import THREADS, Lap, Race, Split, timed

K = 100


def races(split: Split) -> Iterator[Race]:
    # The peer is handed the matrix that it wants, while our time includes building one.
    by_item = sparse.csr_matrix(split.train.to_sparse().T)

    def ours() -> Lap:
        return _lap(*timed(cf.similarity_matrix, split.train, k=K, n_jobs=THREADS))

    def theirs() -> Lap:
        # It counts an item among its own neighbours.
        return _lap(*timed(similaripy.cosine, by_item, k=K + 1, num_threads=THREADS, verbose=False))

    yield Race(f"Item cosine, top {K}", "similaripy", ours, theirs)


def _lap(seconds: float, similarities: Any) -> Lap:
    total = similarities.astype(float).sum() - similarities.diagonal().sum()
    return Lap(seconds, f"similarities sum to {total:,.0f}")
