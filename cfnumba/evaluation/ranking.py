"""How well a model's top-n lists, drawn from the whole catalogue, find held-out items."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Flags, Integers
from cfnumba.checks import Count, check_value
from cfnumba.data.duplicates import merge_duplicates
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ratings import as_ratings
from cfnumba.errors import DataError
from cfnumba.evaluation.relevance import relevant_rows
from cfnumba.models.core.model import Model
from cfnumba.models.core.ranking import SCORES_PER_BATCH, MinRatings
from cfnumba.models.core.scoring import count_unknown, refuse_if_cold
from cfnumba.progress import batches


@dataclass(frozen=True)
class RankingEvaluation:
    """Means over the users who have a relevant item, but for `coverage` and the counts."""

    precision: float
    """Hits / n, even where a list is shorter than n."""
    recall: float
    """Hits / the user's relevant items."""
    ndcg: float
    """Σ 1 / log₂(1 + rank) over the hits, as a share of its value for a perfect list."""
    map: float
    """Σ of the precision down to each hit / the lesser of n and the user's relevant items."""
    hit_rate: float
    """The share of users with at least one hit."""
    coverage: float
    """The share of the model's items that are on somebody's list."""
    n: int
    n_users: int
    n_pairs: int
    n_unknown: int
    """How many of the relevant pairs had a user or item that the model has not seen."""


def evaluate_ranking(
    model: Model,
    test: Any,
    n: int = 10,
    *,
    relevant_from: float | None = None,
    min_ratings: MinRatings = "auto",
    allow_cold: bool = False,
) -> RankingEvaluation:
    """Score the lists that `model.recommend(users, n, min_ratings=...)` gives against `test`.

    Every test row is relevant, or those rated at least `relevant_from`. Pairs that were seen in
    training can't be recommended and are left out; unknown items count as missed.
    """
    check_value("evaluate_ranking", "n", n, Count)
    rows = merge_duplicates(as_ratings(test), "last")
    rows = rows[relevant_rows(rows, relevant_from)]
    rows = rows[_unseen(model._locate(rows), model.feedback_)]
    pairs = model._locate(rows)
    if not allow_cold:
        refuse_if_cold(pairs)

    n_items = model.feedback_.n_items
    users = model.feedback_.users.find(rows.users)
    n_relevant = np.bincount(rows.user_codes)
    relevant_keys = np.sort(_keys(rows.user_codes, pairs.items, n_items)[pairs.items != UNKNOWN])
    eligible = model._eligible_items(None, min_ratings)
    totals, offered = np.zeros(5), np.zeros(n_items, dtype=bool)
    for part in batches("Scoring lists", len(users), SCORES_PER_BATCH // min(n, n_items)):
        lists = model._recommend_codes(users[part], n, eligible).codes
        keys = _keys(np.arange(part.start, part.stop)[:, np.newaxis], lists, n_items)
        hits = _among(keys, relevant_keys) & (lists != UNKNOWN)
        totals += _user_metrics(hits, n_relevant[part], n).sum(axis=1)
        offered[lists[lists != UNKNOWN]] = True
    precision, recall, ndcg, average_precision, hit_rate = (totals / len(users)).tolist()
    return RankingEvaluation(
        precision=precision,
        recall=recall,
        ndcg=ndcg,
        map=average_precision,
        hit_rate=hit_rate,
        coverage=float(offered.mean()),
        n=int(n),
        n_users=len(users),
        n_pairs=len(rows),
        n_unknown=count_unknown(pairs),
    )


def _unseen(pairs: Pairs, training: Feedback) -> Flags:
    entries = training.find(pairs)
    unseen = (entries == UNKNOWN) | ~training.seen[entries]
    if not unseen.any():
        raise DataError(
            "Every relevant test pair was seen in training, and seen items are never recommended. "
            "Hold the test rows out of training, as random_split does."
        )
    return unseen


def _keys(users: Integers, items: Codes, n_items: int) -> Integers:
    return users.astype(np.int64) * n_items + items


def _among(keys: Integers, sorted_keys: Integers) -> Flags:
    return np.searchsorted(sorted_keys, keys, "right") > np.searchsorted(sorted_keys, keys, "left")


def _user_metrics(hits: Flags, n_relevant: Integers, n: int) -> Doubles:
    """Precision, recall, NDCG, average precision and any hit, with a column for each user."""
    best_possible = np.minimum(n_relevant, n)
    ranks = np.arange(1, hits.shape[1] + 1)
    gain = (hits / np.log2(1 + ranks)).sum(axis=1)
    ideal_gains = np.cumsum(1 / np.log2(2 + np.arange(best_possible.max())))
    precisions = (hits * hits.cumsum(axis=1) / ranks).sum(axis=1)
    n_hits = hits.sum(axis=1)
    return np.array(
        [
            n_hits / n,
            n_hits / n_relevant,
            gain / ideal_gains[best_possible - 1],
            precisions / best_possible,
            n_hits > 0,
        ]
    )
