"""The split with its ratings dropped, for races between list models."""

import numpy as np
from scipy import sparse

import cfnumba as cf
from experiments.peers.race import THREADS, Lap, Split, timed

LIST_LENGTH = 20


class Clicks:
    """Both sides' lists are scored by the same code. A peer is handed its matrix ready made."""

    def __init__(self, split: Split) -> None:
        train, test = (part.to_frame() for part in split)
        users, items = np.unique(train.user), np.unique(train["item"])
        test = test[test.user.isin(users) & test["item"].isin(items)]
        train, test = (
            (users.searchsorted(part.user), items.searchsorted(part["item"]))
            for part in (train, test)
        )
        self.train = cf.Ratings.from_arrays(*train)
        self.matrix = sparse.csr_matrix((np.ones(len(self.train), dtype=np.float32), train))
        self.wanted = np.zeros(self.matrix.shape, dtype=bool)
        self.wanted[test] = True

    def ours(self, model: cf.Model) -> Lap:
        seconds, _ = timed(model.set_params(n_jobs=THREADS).fit, self.train)
        lists = model.recommend(range(len(self.wanted)), n=LIST_LENGTH)
        return self._lap(seconds, lists["item"].to_numpy().reshape(-1, LIST_LENGTH))

    def theirs(self, seconds: float, scores: np.ndarray) -> Lap:
        scores[self.matrix.nonzero()] = -np.inf
        return self._lap(seconds, np.argpartition(scores, -LIST_LENGTH)[:, -LIST_LENGTH:])

    def _lap(self, seconds: float, lists: np.ndarray) -> Lap:
        n_hits, n_wanted = np.take_along_axis(self.wanted, lists, 1).sum(1), self.wanted.sum(1)
        recall = np.mean(n_hits[n_wanted > 0] / n_wanted[n_wanted > 0])
        return Lap(seconds, f"Recall@{LIST_LENGTH} {recall:.4f}")
