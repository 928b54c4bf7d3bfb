"""How well a model's top-n lists, drawn from the whole catalogue, find held-out items."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, overload

import numpy as np
import pandas as pd

from cfnumba.arrays import UNKNOWN, Doubles, Flags, Integers
from cfnumba.checks import Count, check_value
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ratings import as_ratings
from cfnumba.errors import DataError
from cfnumba.evaluation.relevance import relevant_rows
from cfnumba.models.core.model import Model
from cfnumba.models.core.ranking import SCORES_PER_BATCH
from cfnumba.models.core.scoring import check_test_set, count_unknown
from cfnumba.models.sklearn_adapter import refuse_unadapted
from cfnumba.progress import batches

METRICS = ("precision", "recall", "ndcg", "map", "hit_rate")


@dataclass(frozen=True)
class RankingEvaluation:
    """What `evaluate_ranking` finds at one cut-off. Each metric is a mean over the users."""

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
    n_seen: int
    """How many more were left out, because they were trained on."""
    n_eligible: int
    """How many items could be offered."""
    per_user: pd.DataFrame = field(repr=False, compare=False)
    """A row a user: user, known (to the model), n_relevant and each metric."""

    @property
    def known(self) -> pd.Series:
        """n_users and each metric, for the users that the model was trained on or has folded in."""
        return _means(self.per_user[self.per_user["known"]])

    @property
    def unknown(self) -> pd.Series:
        """The same for the others, who get the fallback list. The metrics are NaN for no users."""
        return _means(self.per_user[~self.per_user["known"]])


def _means(users: pd.DataFrame) -> pd.Series:
    return pd.Series({"n_users": len(users), **users[list(METRICS)].mean()})


@overload
def evaluate_ranking(model: Model, test: Any, n: int = 10, **options: Any) -> RankingEvaluation: ...
@overload
def evaluate_ranking(
    model: Model, test: Any, n: Sequence[int], **options: Any
) -> dict[int, RankingEvaluation]: ...
def evaluate_ranking(  # type: ignore[misc]
    model: Model,
    test: Any,
    n: int | Sequence[int] = 10,
    *,
    relevant_from: float | None = None,
    candidates: Any = None,
    min_ratings: int | Literal["auto"] = 0,
    allow_cold: bool = False,
    allow_seen: bool = False,
) -> RankingEvaluation | dict[int, RankingEvaluation]:
    """Score each test user's top-n list by the held-out items that are on it.

    Pairs that were seen in training can't be recommended, and are left out. An unknown item counts
    as missed, and an unknown user is scored on the fallback list.

    Parameters
    ----------
    model
        A fitted model.
    test
        Held-out rows, in any form that `fit` takes.
    n
        The length of the lists. Several lengths cost one pass, and give a dict by length.
    relevant_from
        The lowest rating that makes an item relevant. By default every test row is.
    candidates
        The only items to offer, such as the new ones of `item_split`.
    min_ratings
        Offer only items with this many ratings, as in `recommend`. By default, offer all.
    allow_cold, allow_seen
        As in `evaluate`.

    Examples
    --------
    >>> train, test = cf.random_split(cf.make_ratings(5_000), random_state=0)
    >>> at = cf.evaluate_ranking(cf.Popularity().fit(train), test, n=[5, 20])
    >>> at[20].recall > at[5].recall
    True
    """
    several = np.ndim(n) > 0
    cutoffs = np.atleast_1d(n).tolist()
    for each in cutoffs or [n]:
        check_value("evaluate_ranking", "n", each, Count)
    refuse_unadapted(model)
    model._check_fitted()
    training, rows = model.feedback_, as_ratings(test)
    rows = rows[relevant_rows(rows, relevant_from)]
    check_test_set(training, rows, allow_cold=allow_cold, allow_seen=allow_seen)
    unseen = _unseen(training.locate(rows, with_times=False), training)
    relevant = Feedback.from_ratings(rows[unseen])
    eligible = model._eligible("item", min_ratings, candidates)

    users, items = training.users.find(relevant.users), training.items.find(relevant.items)
    as_test_item = np.append(relevant.items.find(training.items), UNKNOWN)
    n_relevant, longest = np.diff(relevant.starts), min(max(cutoffs), training.n_items)
    scores = {each: np.empty((len(METRICS), len(users))) for each in cutoffs}
    offered = {each: np.zeros(training.n_items + 1, dtype=bool) for each in cutoffs}
    for part in batches("Scoring lists", len(users), SCORES_PER_BATCH // longest):
        lists = model._recommend_codes(users[part], longest, eligible).codes
        owners = np.arange(part.start, part.stop, dtype=np.int32).repeat(lists.shape[1])
        found = relevant.find(Pairs(owners, as_test_item[lists.ravel()]))
        hits = (found != UNKNOWN).reshape(lists.shape)
        for each in scores:
            scores[each][:, part] = _user_metrics(hits[:, :each], n_relevant[part], each)
            offered[each][lists[:, :each]] = True  # An empty place marks the spare one at the end.

    who = {"user": relevant.users.labels, "known": users != UNKNOWN, "n_relevant": n_relevant}
    results = {
        each: RankingEvaluation(
            **dict(zip(METRICS, scores[each].mean(axis=1).tolist(), strict=True)),
            coverage=float(offered[each][:-1].mean()),
            n=each,
            n_users=len(users),
            n_pairs=len(relevant),
            n_unknown=count_unknown(Pairs(users.repeat(n_relevant), items[relevant.item_codes])),
            n_seen=int((~unseen).sum()),
            n_eligible=int(eligible.sum()),
            per_user=pd.DataFrame(who | dict(zip(METRICS, scores[each], strict=True))),
        )
        for each in cutoffs
    }
    return results if several else results[cutoffs[0]]


def _unseen(pairs: Pairs, training: Feedback) -> Flags:
    entries = training.find(pairs)
    unseen = (entries == UNKNOWN) | ~training.seen[entries]
    if not unseen.any():
        raise DataError(
            "Every relevant test pair was seen in training, and seen items are never recommended. "
            "Hold the test rows out of training, as random_split does."
        )
    return unseen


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
