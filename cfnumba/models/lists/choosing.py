"""How `Recommender` chooses its members, their settings and their weights.

It goes by a validation split of its training data. The clock has no say, so every fit repeats.
"""

import itertools
from typing import NamedTuple

import numpy as np

from cfnumba.arrays import Codes, Doubles, Flags, Floats
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.errors import notify
from cfnumba.jit.threads import slices
from cfnumba.memory import available_bytes
from cfnumba.models.core.ranking import SCORES_PER_BATCH
from cfnumba.models.lists.base import (
    ListModel,
    best_unseen,
    floor_of,
    popularity_shares,
    unseen_levels,
)
from cfnumba.models.lists.ease import EASE, bytes_needed
from cfnumba.models.lists.graph_filter import GraphFilter
from cfnumba.models.lists.implicit_als import ImplicitALS
from cfnumba.models.lists.preferences import Grading, grades
from cfnumba.models.lists.rp3beta import RP3beta
from cfnumba.models.lists.slim import SLIM
from cfnumba.models.lists.sparse import PANEL
from cfnumba.progress import stage

_LARGE = 3_000_000
"""Beyond this many rows, fewer settings are searched and the slower models are left out."""
_QUICK_INVERSION = 2e11
"""Operations, which take a few seconds."""
_MOST_EASE_BYTES = 2e9
_SMALL_MATRIX_BYTES = 3e8
"""A matrix of items by items is always worth this much."""
_MOST_ROWS_PER_ITEM = 64
"""A list through the graph reads every row. With more, that is out of step with the catalogue."""

LIST_LENGTH = 20
_HELD_SHARE = 0.2
_FEWEST_USERS, _MOST_USERS, _MOST_SCORES = 20, 3000, 300_000_000
"""The size of a validation split: enough to tell models apart, and quick to score."""
_WANTED_GRADE = 0.5
"""Four stars of five and up."""
_MOST_STEPS = 3

_POOL = 100
"""How many of a user's items the weightings are compared on."""
_PARTS = 6
"""The grid of weightings shares out this many parts among the members."""
_POPULARITY_WEIGHTS = (0.0, 0.1, 0.3, 1.0)
_BEST_SHARE = 0.08
_LEAST_WEIGHT = 0.1


class SearchStep(NamedTuple):
    """A setting to try higher and lower values of, each step a `factor` from the last."""

    name: str
    factor: float
    highest: float = 1e9


class Candidate(NamedTuple):
    model: ListModel
    steps: tuple[SearchStep, ...] = ()


def candidates_for(
    feedback: Feedback, half_life: float | None, seed: int | None
) -> list[Candidate]:
    """One model of each kind: weights between items, factors, and paths through the graph."""
    n_users, n_items, n_rows = feedback.n_users, feedback.n_items, len(feedback)
    is_large, lesser = n_rows > _LARGE, min(n_users, n_items)
    reg = () if is_large else (SearchStep("reg", 2.0),)
    if _can_afford_ease(feedback):
        weights = Candidate(EASE(half_life=half_life), reg if lesser**3 <= _QUICK_INVERSION else ())
    elif is_large:
        weights = Candidate(RP3beta(half_life=half_life), (SearchStep("beta", 1.5, highest=1.0),))
    else:
        weights = Candidate(SLIM(half_life=half_life), reg)

    # As many factors as the rows can support, and as a few seconds and 100 MB allow.
    n_factors = min(n_rows**0.5 / 3, lesser / 16, (5e9 / (n_users + n_items)) ** 0.5, 256)
    als = ImplicitALS(
        n_factors=_in_sixteens(max(n_factors, 64)),
        n_epochs=6,
        half_life=half_life,
        random_state=seed,
    )
    if is_large:
        return [weights, Candidate(als)]
    precompute = n_rows > _MOST_ROWS_PER_ITEM * n_items
    if precompute and 4 * n_items**2 > _SMALL_MATRIX_BYTES:
        return [weights, Candidate(als, reg)]
    n_factors = min(n_rows**0.5 / 1.7, lesser / 16, 2.5e7 / n_items, 512)
    graph = GraphFilter(
        n_factors=_in_sixteens(n_factors), precompute=precompute, half_life=half_life
    )
    shape = SearchStep("beta", 1.5, highest=1.0), SearchStep("flatness", 2.0)
    return [weights, Candidate(als, reg), Candidate(graph, shape)]


def _can_afford_ease(feedback: Feedback) -> bool:
    """Its time and memory must be small, or else in proportion to the data."""
    n_users, n_items, n_rows = feedback.n_users, feedback.n_items, len(feedback)
    n_bytes = bytes_needed(n_users, n_items)
    if min(n_users, n_items) ** 3 > max(_QUICK_INVERSION, 4e5 * n_rows):
        return False
    if n_bytes > min(max(_SMALL_MATRIX_BYTES, 200 * n_rows), _MOST_EASE_BYTES):
        return False
    if 3 * n_bytes > available_bytes():
        notify("Memory is short, so Recommender leaves out EASE. With more, lists may be better.")
        return False
    return True


def _in_sixteens(count: float) -> int:
    return int(count) // 16 * 16


class Validated(NamedTuple):
    model: ListModel
    """Fitted on what the split has left."""
    ndcg: Doubles
    """For each user of the split."""


class ValidationSplit(NamedTuple):
    """Some users' rows, held out. The items that they liked well should be found."""

    rest: Feedback
    users: Codes
    wanted: Pairs
    """Each pair once, and by place in `users`."""

    @property
    def is_too_small(self) -> bool:
        return len(self.users) < _FEWEST_USERS

    def parts(self) -> list[slice]:
        """Of `users`, in whole panels, to score at once."""
        return slices(
            len(self.users), PANEL * max(SCORES_PER_BATCH // self.rest.n_items // PANEL, 1)
        )

    def hits(self, lists: Codes) -> Flags:
        """Which items of each user's list are wanted."""
        n_items = np.int64(self.rest.n_items)
        listed = np.arange(len(lists))[:, np.newaxis] * n_items + lists
        return np.isin(listed, self.wanted.users * n_items + self.wanted.items) & (lists >= 0)

    def ndcg(self, hits: Flags) -> Doubles:
        gains = 1 / np.log2(2 + np.arange(LIST_LENGTH))
        n_wanted = np.bincount(self.wanted.users).clip(max=LIST_LENGTH)
        return (hits * gains).sum(axis=1) / gains.cumsum()[n_wanted - 1]

    def validated(self, model: ListModel) -> Validated:
        batches = (self.users[part] for part in self.parts())
        lists = [
            best_unseen(self.rest, each, model._scores(each), LIST_LENGTH)[0] for each in batches
        ]
        return Validated(model, self.ndcg(self.hits(np.vstack(lists))))


def split_at_random(feedback: Feedback, grading: Grading, seed: int | None) -> ValidationSplit:
    """A fifth of the pairs of some users, each with all its events."""
    rng = np.random.default_rng(seed)
    n_users = min(_MOST_USERS, max(_MOST_SCORES // feedback.n_items, 200))
    users = rng.permutation(np.flatnonzero(np.diff(feedback.starts) > 1)).astype(np.int32)
    users = users[: 10 * n_users]
    owners, entries = feedback.entries_of(users)
    held = (rng.random(len(entries)) < _HELD_SHARE) & feedback.seen[entries]
    grade = grades(feedback.values[entries], grading)
    wanted = held & (grade >= _WANTED_GRADE)
    n_wanted, n_left = (
        np.bincount(owners[each], minlength=len(users)) for each in (wanted, ~held & (grade > 0))
    )
    usable = (n_wanted > 0) & (n_left > 0)
    chosen = usable & (np.cumsum(usable) <= n_users)
    kept = np.ones(len(feedback), dtype=bool)
    kept[entries[held & chosen[owners]]] = False
    wanted &= chosen[owners]
    places = (np.cumsum(chosen, dtype=np.int32) - 1)[owners[wanted]]
    items = feedback.item_codes[entries[wanted]].view(np.int32)
    return ValidationSplit(feedback.select(kept), users[chosen], Pairs(places, items))


def tuned(candidate: Candidate, split: ValidationSplit) -> Validated:
    """Step each setting in turn, up or else down, for as long as that gains beyond noise."""
    with stage(f"Trying {type(candidate.model).__name__}"):
        best = split.validated(candidate.model._fitted_on(split.rest, -1))
        for step in candidate.steps:
            start = best
            for factor in step.factor, 1 / step.factor:
                for _ in range(_MOST_STEPS):
                    value = float(f"{factor * _setting(best.model, step.name):.3g}")
                    if value > step.highest:
                        break
                    trial = split.validated(best.model._with_setting(step.name, value))
                    if not _beats(trial.ndcg, best.ndcg):
                        break
                    best = trial
                if best is not start:
                    break
    return best


def _beats(ndcg: Doubles, other: Doubles) -> bool:
    """Whether it gains more than the standard error of that gain."""
    gains = ndcg - other
    return bool(gains.mean() > gains.std() / np.sqrt(len(gains)))


def _setting(model: ListModel, name: str) -> float:
    value = getattr(model, name)
    return getattr(model, f"{name}_") if value == "auto" else value


class Weighting(NamedTuple):
    weights: Doubles
    """They add up to 1. A model that would add little gets 0, but for the first."""
    popularity_weight: float
    ndcg: float


def weigh(models: list[ListModel], split: ValidationSplit) -> Weighting:
    """The mean of the best few weightings on a grid, which is steadier than the very best.

    Then, from the last member to the second, each is dropped unless it gains beyond noise. That
    takes a split of full size: in a smaller one, noise hides gains that are real.
    """
    scores, hits = _pooled_scores(models, split)

    def ndcg(weights: Doubles) -> Doubles:
        blended = np.einsum("m,mup->up", weights.astype(np.float32), scores)
        return split.ndcg(np.take_along_axis(hits, np.argsort(-blended)[:, :LIST_LENGTH], 1))

    def mean_of_best(ranked: Doubles) -> Doubles:
        chosen = ranked[: int(np.ceil(_BEST_SHARE * len(ranked)))].mean(axis=0)
        weights = chosen[:-1]
        weights[0] = max(weights[0], _LEAST_WEIGHT)
        weights[weights < _LEAST_WEIGHT] = 0
        weights /= weights.sum()
        return chosen

    parts = itertools.product(range(_PARTS + 1), repeat=len(models))
    shares = [np.divide(each, _PARTS) for each in parts if sum(each) == _PARTS]
    grid = np.array([[*each, weight] for weight in _POPULARITY_WEIGHTS for each in shares])
    ranked = grid[np.argsort([-ndcg(each).mean() for each in grid], kind="stable")]
    chosen = mean_of_best(ranked)
    for member in range(len(models) - 1, 0, -1) if len(split.users) == _MOST_USERS else ():
        without = ranked[ranked[:, member] == 0]
        if chosen[member] == 0:
            ranked = without
        elif not _beats(ndcg(chosen), ndcg(mean_of_best(without))):
            ranked, chosen = without, mean_of_best(without)
    return Weighting(chosen[:-1], float(chosen[-1]), float(ndcg(chosen).mean()))


def _pooled_scores(models: list[ListModel], split: ValidationSplit) -> tuple[Floats, Flags]:
    """Each model's scores, and then popularity's, for the items that any blend might list."""
    popularity = popularity_shares(models[0].popularity_)
    scores = np.empty((len(models) + 1, len(split.users), _POOL), dtype=np.float32)
    levels = np.empty((len(models), len(split.users)), dtype=np.float32)
    pool = np.empty((len(split.users), _POOL), dtype=np.int32)
    for part in split.parts():
        users = split.users[part]
        rows = [model._scores(users) for model in models]
        levels[:, part] = [unseen_levels(split.rest, users, each) for each in rows]
        highest = np.tile(popularity, (len(users), 1))
        for each, level in zip(rows, levels[:, part], strict=True):
            np.maximum(highest, each / (level[:, np.newaxis] + 1e-6), out=highest)
        pool[part] = best_unseen(split.rest, users, highest, _POOL)[0]
        scores[:-1, part] = [np.take_along_axis(each, pool[part], 1) for each in rows]
    scores[:-1] /= np.array([each + floor_of(each) for each in levels])[:, :, np.newaxis]
    scores[-1] = popularity[pool]
    scores[:, pool < 0] = -1e6
    return scores, split.hits(pool)
