"""Putting different models' scores on one scale, by the level of each user's best unseen items."""

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Feedback
from cfnumba.jit.selection import select_best
from cfnumba.models.lists.base import ListModel

_N_TOP = 20
_LEAST_LEVEL = 0.1
"""Of a model's usual level. Without it, a model that knows nothing of a user would add noise."""


def best_unseen(feedback: Feedback, users: Codes, scores: Floats, n: int) -> tuple[Codes, Floats]:
    """Each user's `n` best unseen items and their scores. A short list ends in −1 and −inf."""
    owners, entries = feedback.entries_of(users)
    seen = feedback.seen[entries]
    cells = owners[seen], feedback.item_codes[entries[seen]]
    hidden, scores[cells] = scores[cells], -np.inf
    items = np.full((len(users), n), -1, dtype=np.int32)
    best = np.full((len(users), n), -np.inf, dtype=np.float32)
    select_best(scores, np.ones(feedback.n_items, dtype=bool), best, items)
    scores[cells] = hidden
    return items, best


def unseen_levels(feedback: Feedback, users: Codes, scores: Floats) -> Floats:
    return best_unseen(feedback, users, scores, _N_TOP)[1].clip(0).mean(axis=1)


def floor_of(levels: Floats) -> float:
    return _LEAST_LEVEL * float(levels.mean()) + 1e-6


def usual_floor(model: ListModel) -> float:
    n_users = model.feedback_.n_users
    sample = np.linspace(0, n_users - 1, min(n_users, 64)).astype(np.int32)
    return floor_of(unseen_levels(model.feedback_, sample, model._scores(sample)))


def popularity_shares(popularity: Floats) -> Floats:
    """On the members' scale: the 20 best liked items average 1."""
    top = np.partition(popularity, -min(_N_TOP, len(popularity)))[-_N_TOP:]
    return popularity / (top.mean() or np.float32(1))
