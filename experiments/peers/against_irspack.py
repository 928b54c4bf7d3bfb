"""SLIM and RP3beta, against irspack, with the same penalties."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from irspack import RP3betaRecommender, SLIMRecommender

import cfnumba as cf
from experiments.peers.clicks import Clicks
from experiments.peers.race import THREADS, Lap, Race, Split, timed

L1, L2 = 3.0, 300.0


def races(split: Split) -> Iterator[Race]:
    clicks = Clicks(split)
    n_users = clicks.matrix.shape[0]

    def theirs(kind: Any, **settings: float) -> Lap:
        peer = kind(clicks.matrix, n_threads=THREADS, **settings)
        seconds, _ = timed(peer.learn)
        return clicks.theirs(seconds, peer.get_score(np.arange(n_users)))

    yield Race(
        "SLIM, whole fit",
        "irspack",
        lambda: clicks.ours(cf.SLIM(reg=L2, reg_l1=L1)),
        lambda: theirs(SLIMRecommender, alpha=(L1 + L2) / n_users, l1_ratio=L1 / (L1 + L2)),
        n_laps=3,
    )
    # irspack keeps the largest weights of each column and we of each row, so the best β differs.
    # Ours was chosen on a validation cut, and theirs is its default.
    yield Race(
        "RP3beta, 200 weights an item; β is 0.7, and the peer's 0.6",
        "irspack",
        lambda: clicks.ours(cf.RP3beta(k=200, alpha=1, beta=0.7)),
        lambda: theirs(RP3betaRecommender, top_k=200, alpha=1, beta=0.6),
        n_laps=3,
    )
