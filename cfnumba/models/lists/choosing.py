"""How `Recommender` chooses its members, their settings and their weights.

It goes by a validation split of its training data. The clock has no say, so every fit repeats.
"""

import itertools
from typing import NamedTuple

import numpy as np

from cfnumba.arrays import Doubles, Flags, Floats
from cfnumba.data.coded import SplitKind
from cfnumba.data.feedback import Feedback
from cfnumba.data.times import SECONDS_PER_DAY
from cfnumba.errors import notify
from cfnumba.memory import available_bytes
from cfnumba.models.lists.base import (
    ListModel,
    best_items,
    best_unseen,
    floor_of,
    popularity_shares,
    unseen_levels,
)
from cfnumba.models.lists.counts import Habits, Trending
from cfnumba.models.lists.ease import EASE, bytes_needed
from cfnumba.models.lists.graph_filter import GraphFilter
from cfnumba.models.lists.holdout import MOST_USERS, Holdout, has_dates
from cfnumba.models.lists.implicit_als import ImplicitALS
from cfnumba.models.lists.rp3beta import RP3beta
from cfnumba.models.lists.slim import SLIM
from cfnumba.models.lists.transitions import Transitions
from cfnumba.progress import stage

_LARGE = 3_000_000
"""Beyond this many rows, fewer settings are searched and the slower models are left out."""
_INSTANT_INVERSION, _QUICK_INVERSION = 1e10, 2e11
"""Operations, which take a fraction of a second, and a few seconds."""
_MOST_EASE_BYTES = 2e9
_SMALL_MATRIX_BYTES = 3e8
"""A matrix of items by items is always worth this much."""
_MOST_ROWS_PER_ITEM = 64
"""A list through the graph reads every row. With more, that is out of step with the catalogue."""

_MOST_STEPS = 3

_POOL = 100
"""How many of a user's items the weightings are compared on."""
_PARTS = 6
"""The grid of weightings shares out this many parts among the members."""
_POPULARITY_WEIGHTS = (0.0, 0.1, 0.3, 1.0)
_BEST_SHARE, _UNSURE_USERS = 0.08, 30
_LEAST_WEIGHT = 0.1
_HABIT_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)


class SearchStep(NamedTuple):
    """A setting to try higher and lower values of, each step a `factor` from the last."""

    name: str
    factor: float
    highest: float = 1e9


class Candidate(NamedTuple):
    model: ListModel
    steps: tuple[SearchStep, ...] = ()


def candidates_for(feedback: Feedback, kind: SplitKind, seed: int | None) -> list[Candidate]:
    """Weights between items, factors, and either paths through the graph or the order of rows."""
    n_users, n_items, n_rows = feedback.n_users, feedback.n_items, len(feedback)
    is_large, lesser = n_rows > _LARGE, min(n_users, n_items)
    reg = () if is_large else (SearchStep("reg", 2.0),)
    if _can_afford_ease(feedback):
        weights = Candidate(EASE(), reg if lesser**3 <= _QUICK_INVERSION else ())
    elif is_large:
        weights = Candidate(RP3beta(), (SearchStep("beta", 1.5, highest=1.0),))
    else:
        weights = Candidate(SLIM(), reg)

    # As many factors as the rows can support, and as a few seconds and 100 MB allow.
    n_factors = min(n_rows**0.5 / 3, lesser / 16, (5e9 / (n_users + n_items)) ** 0.5, 256)
    n_factors = _in_sixteens(max(n_factors, 64))
    als = Candidate(ImplicitALS(n_factors=n_factors, n_epochs=6, random_state=seed), reg)
    if kind != "random":
        # The very next item follows from the last few, and the coming weeks' from many.
        is_next = kind == "last-n"
        weights.model.set_params(recency=0.75 if is_next else 0.25)
        order = Transitions() if is_next else Transitions(window=10.0, backward=0.5, recency=0.7)
        recency = (SearchStep("recency", 1.5, highest=8.0),)
        links = (
            SearchStep("backward", 3.0, highest=1.5),
            SearchStep("window", 2.0, highest=32.0),
            SearchStep("target_damping", 2.0, highest=1.0),
        )
        return [
            weights._replace(steps=recency + weights.steps),
            als,
            Candidate(order, recency + (() if is_large else links)),
        ]
    precompute = n_rows > _MOST_ROWS_PER_ITEM * n_items
    if is_large or (precompute and 4 * n_items**2 > _SMALL_MATRIX_BYTES):
        return [weights, als]
    n_factors = min(n_rows**0.5 / 1.7, lesser / 16, 2.5e7 / n_items, 512)
    graph = GraphFilter(n_factors=_in_sixteens(n_factors), precompute=precompute)
    shape = SearchStep("beta", 1.5, highest=1.0), SearchStep("flatness", 2.0)
    if n_rows > 2 * _MOST_ROWS_PER_ITEM * n_items and lesser**3 > _INSTANT_INVERSION:
        # On such dense data a flat filter does the work of EASE, and trials are dear.
        graph.set_params(flatness=12.0, order=6, beta=0.12)
        return [Candidate(graph, shape[:1]), Candidate(als.model)]
    return [weights, als, Candidate(graph, shape)]


def half_lives(feedback: Feedback) -> list[float]:
    """Those worth trying, in days: the time in which most rows came, and ever a quarter of that."""
    if feedback.times is None or not has_dates(feedback):
        return []
    span = (feedback.latest_time - np.nanquantile(feedback.times, 0.1)) / SECONDS_PER_DAY
    return [_rounded(span / 4**k) for k in range(5)] if span > 0 else []


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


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


def validated(model: ListModel, split: Holdout) -> Validated:
    return Validated(model, split.ndcg_of_model(model))


def tuned(candidate: Candidate, split: Holdout) -> Validated:
    """Step each setting in turn, up or else down, for as long as that gains beyond noise."""
    with stage(f"Trying {type(candidate.model).__name__}"):
        best = validated(candidate.model._fitted_on(split.rest, -1), split)
        for step in candidate.steps:
            start = best
            for factor in step.factor, 1 / step.factor:
                for _ in range(_MOST_STEPS):
                    value = _rounded(factor * _setting(best.model, step.name))
                    if value > step.highest:
                        break
                    trial = validated(best.model._with_setting(step.name, value), split)
                    if not _beats(trial.ndcg, best.ndcg):
                        break
                    best = trial
                if best is not start:
                    break
    return best


def best_trend(half_lives: list[float], split: Holdout) -> Validated:
    """Among the short half-lives. A long one gives plain popularity, which the blend has anyway."""
    trends = (Trending(half_life=each)._fitted_on(split.rest, -1) for each in half_lives[2:])
    return max((validated(each, split) for each in trends), key=lambda each: each.ndcg.mean())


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


def weigh(models: list[ListModel], split: Holdout) -> Weighting:
    """The mean of the best few weightings on a grid, which is steadier than the very best.

    Then, from the last member to the second, each is dropped unless it gains beyond noise. That
    takes a split of full size: in a smaller one, noise hides gains that are real.
    """
    if split.is_too_small:
        return Weighting(np.ones(1), 0.0, np.nan)
    scores, hits = _pooled_scores(models, split)
    # The fewer users there are to judge by, the less sure it is which weightings are best.
    best_share = np.clip(_UNSURE_USERS / len(split.users), _BEST_SHARE, 0.5)

    def ndcg(weights: Doubles) -> Doubles:
        return split.ndcg_of_scores(
            np.einsum("m,mup->up", weights.astype(np.float32), scores), hits
        )

    def mean_of_best(ranked: Doubles) -> Doubles:
        chosen = ranked[: int(np.ceil(best_share * len(ranked)))].mean(axis=0)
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
    for member in range(len(models) - 1, 0, -1) if len(split.users) >= MOST_USERS["random"] else ():
        without = ranked[ranked[:, member] == 0]
        if chosen[member] == 0:
            ranked = without
        elif not _beats(ndcg(chosen), ndcg(mean_of_best(without))):
            ranked, chosen = without, mean_of_best(without)
    return Weighting(chosen[:-1], float(chosen[-1]), float(ndcg(chosen).mean()))


def _pooled_scores(models: list[ListModel], split: Holdout) -> tuple[Floats, Flags]:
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


def best_habits(blend: ListModel, half_lives: list[float], split: Holdout) -> tuple[Habits, float]:
    """How to count a user's own items, and their weight on top of the blend's scores."""
    forms = [
        Habits(half_life=half_life, quantities=quantities)._fitted_on(split.rest, -1)
        for quantities in (False, True)
        for half_life in [None, *half_lives[:4]]
    ]
    pool = np.empty((len(split.users), 2 * _POOL), dtype=np.int32)
    scores = np.empty((1 + len(forms), *pool.shape), dtype=np.float32)
    for part in split.parts():
        rows = [model._scores(split.users[part]) for model in (blend, *forms)]
        pool[part] = best_items(rows[0] + sum(rows[1:]) / 2, pool.shape[1])[0]
        scores[:, part] = [np.take_along_axis(each, pool[part], 1) for each in rows]
    scores[0, pool < 0], hits = -1e6, split.hits(pool)
    trials = itertools.product(_HABIT_WEIGHTS, range(len(forms)))
    weight, form = max(
        trials, key=lambda t: split.ndcg_of_scores(scores[0] + t[0] * scores[1 + t[1]], hits).mean()
    )
    return forms[form], weight
