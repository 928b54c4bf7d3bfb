"""How `Recommender` finds its settings and weights, on a validation cut of its training data."""

import copy
import itertools
from typing import Any, NamedTuple

import numpy as np

from cfnumba.arrays import Codes, Doubles, Flags, Floats
from cfnumba.data.feedback import Feedback
from cfnumba.models.lists.base import ListModel
from cfnumba.models.lists.candidates import Candidate, Dial
from cfnumba.models.lists.levels import best_unseen, floor_of, popularity_shares, unseen_levels
from cfnumba.models.lists.likings import Grading, grades
from cfnumba.models.lists.sparse import panels
from cfnumba.progress import stage

LIST_LENGTH = 20
_HELD_SHARE = 0.2
_MOST_USERS = 3000
_MOST_SCORES = 300_000_000
_FEWEST_USERS = 20
_WANTED_GRADE = 0.5
_MOST_STEPS = 3

_POOL = 100
_PARTS = 6
_POPULARITY_WEIGHTS = (0.0, 0.1, 0.3, 1.0)
_BEST_SHARE = 0.08
_LEAST_WEIGHT = 0.1


class Trial(NamedTuple):
    model: ListModel
    """Fitted on what the cut has left."""
    ndcg: Doubles
    """For each user of the cut."""


class Cut:
    """A fifth of the rows of some users, held out. Those that they liked well should be found."""

    def __init__(self, feedback: Feedback, grading: Grading, seed: int | None) -> None:
        rng = np.random.default_rng(seed)
        n_users = min(_MOST_USERS, max(_MOST_SCORES // feedback.n_items, 200))
        users = rng.permutation(np.flatnonzero(np.diff(feedback.starts) > 1)).astype(np.int32)
        users = users[: 10 * n_users]
        owners, entries = feedback.entries_of(users)
        held = (rng.random(len(entries)) < _HELD_SHARE) & feedback.seen[entries]
        grade = grades(feedback.values[entries], grading)
        wanted = held & (grade >= _WANTED_GRADE)
        n_wanted, n_left = (
            np.bincount(owners[each], minlength=len(users))
            for each in (wanted, ~held & (grade > 0))
        )
        usable = (n_wanted > 0) & (n_left > 0)
        chosen = usable & (np.cumsum(usable) <= n_users)
        kept = np.ones(len(feedback), dtype=bool)
        kept[entries[held & chosen[owners]]] = False
        self.rest, self.users = feedback.select(kept), users[chosen]
        self._n_wanted = n_wanted[chosen]
        wanted &= chosen[owners]
        self._wanted_keys = self._keys(users[owners[wanted]], feedback.item_codes[entries[wanted]])

    @property
    def is_too_small(self) -> bool:
        return len(self.users) < _FEWEST_USERS

    def _keys(self, users: Codes, items: Any) -> Any:
        return users.astype(np.int64) * self.rest.n_items + items

    def hits(self, lists: Codes) -> Flags:
        """Which items of each user's list were held out and wanted."""
        return np.isin(self._keys(self.users[:, np.newaxis], lists), self._wanted_keys) & (
            lists >= 0
        )

    def ndcg(self, hits: Flags) -> Doubles:
        gains = 1 / np.log2(2 + np.arange(LIST_LENGTH))
        return (hits * gains).sum(axis=1) / gains.cumsum()[self._n_wanted.clip(max=LIST_LENGTH) - 1]

    def trial(self, model: ListModel) -> Trial:
        lists = [
            best_unseen(
                self.rest, self.users[part], model._score_users(self.users[part]), LIST_LENGTH
            )[0]
            for part in panels(len(self.users))
        ]
        return Trial(model, self.ndcg(self.hits(np.vstack(lists))))


def tuned(candidate: Candidate, cut: Cut) -> Trial:
    """Turn each dial in turn, for as long as that gains more than its standard error."""
    with stage(f"Trying {type(candidate.model).__name__}"):
        best = cut.trial(candidate.model._fitted_on(cut.rest, -1))
        for dial in candidate.dials:
            start = best
            for factor in dial.factor, 1 / dial.factor:
                for _ in range(_MOST_STEPS):
                    value = float(f"{factor * _setting(best.model, dial.name):.3g}")
                    if value > dial.highest:
                        break
                    trial = cut.trial(_with_setting(best.model, dial, value))
                    gains = trial.ndcg - best.ndcg
                    if gains.mean() <= gains.std() / np.sqrt(len(gains)):
                        break
                    best = trial
                if best is not start:
                    break
    return best


def _setting(model: ListModel, name: str) -> float:
    value = getattr(model, name)
    return getattr(model, f"{name}_") if value == "auto" else value


def _with_setting(model: ListModel, dial: Dial, value: float) -> ListModel:
    changed = copy.copy(model).set_params(**{dial.name: value})
    if dial.needs_fit:
        return changed._fitted_on(model.feedback_, -1)
    changed._bind_parameters()
    return changed


class Weighting(NamedTuple):
    weights: Doubles
    """They add up to 1. A model that would add little gets 0, but for the first."""
    popularity_weight: float
    ndcg: float


def weigh(models: list[ListModel], cut: Cut) -> Weighting:
    """The mean of the best few weightings on a grid, which is steadier than the very best."""
    scores, hits = _pooled_scores(models, cut)

    def ndcg(weights: Doubles) -> float:
        blended = np.einsum("m,mup->up", weights.astype(np.float32), scores)
        return float(
            cut.ndcg(np.take_along_axis(hits, np.argsort(-blended)[:, :LIST_LENGTH], 1)).mean()
        )

    parts = itertools.product(range(_PARTS + 1), repeat=len(models))
    shares = [np.divide(each, _PARTS) for each in parts if sum(each) == _PARTS]
    grid = np.array([[*each, weight] for weight in _POPULARITY_WEIGHTS for each in shares])
    ranked = grid[np.argsort([-ndcg(each) for each in grid], kind="stable")]
    chosen = ranked[: int(np.ceil(_BEST_SHARE * len(grid)))].mean(axis=0)
    weights = chosen[:-1]
    weights[0] = max(weights[0], _LEAST_WEIGHT)
    weights[weights < _LEAST_WEIGHT] = 0
    weights /= weights.sum()
    return Weighting(weights, float(chosen[-1]), ndcg(chosen))


def _pooled_scores(models: list[ListModel], cut: Cut) -> tuple[Floats, Flags]:
    """Each model's scores, and then popularity's, for the items that any blend might list."""
    popularity = popularity_shares(models[0].popularity_)
    scores = np.empty((len(models) + 1, len(cut.users), _POOL), dtype=np.float32)
    levels = np.empty((len(models), len(cut.users)), dtype=np.float32)
    pool = np.empty((len(cut.users), _POOL), dtype=np.int32)
    for part in panels(len(cut.users)):
        users = cut.users[part]
        rows = [model._scores(users) for model in models]
        levels[:, part] = [unseen_levels(cut.rest, users, each) for each in rows]
        highest = np.tile(popularity, (len(users), 1))
        for each, level in zip(rows, levels[:, part], strict=True):
            np.maximum(highest, each / (level[:, np.newaxis] + 1e-6), out=highest)
        pool[part] = best_unseen(cut.rest, users, highest, _POOL)[0]
        scores[:-1, part] = [np.take_along_axis(each, pool[part], 1) for each in rows]
    scores[:-1] /= np.array([each + floor_of(each) for each in levels])[:, :, np.newaxis]
    scores[-1] = popularity[pool]
    scores[:, pool < 0] = -1e6
    return scores, cut.hits(pool)
