"""How well a model's top-n lists, drawn from the whole catalogue, find held-out items."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, overload

import numpy as np
import pandas as pd

from cfnumba.arrays import UNKNOWN, Codes, Flags, Integers
from cfnumba.checks import Count, Finite, check_value
from cfnumba.data.feedback import Feedback, Pairs
from cfnumba.data.ratings import Ratings, as_ratings
from cfnumba.errors import DataError
from cfnumba.models.core.held_out import check_test_set, count_unknown
from cfnumba.models.core.model import Model
from cfnumba.models.core.ranking import SCORES_PER_BATCH
from cfnumba.models.sklearn_adapter import refuse_unadapted
from cfnumba.progress import batches

METRICS = ("precision", "recall", "ndcg", "map", "hit_rate", "mrr", "novelty")
"""Those that each user has."""

BANDS = (0, 1, 5, 10, 20, 50, 100, 200, 500, 1000)
"""The fewest training rows in each band of users or items. Stored studies depend on them."""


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
    mrr: float
    """1 / the rank of the first hit, or 0 for none."""
    novelty: float
    """The mean over a list of −log₂(the share of the training users who had the item)."""
    gini: float
    """How unequally often the model's items are listed: 0 if all alike, and near 1 for a few."""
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
    """A row a user: user, known (to the model), n_trained, n_relevant and each metric."""
    by_popularity: pd.DataFrame = field(repr=False, compare=False)
    """A row for each band of items, by their training rows: n_pairs, the relevant ones; recall,
    the share of those that were found; and listed, the band's share of all the lists."""

    @property
    def by_activity(self) -> pd.DataFrame:
        """n_users and each metric, for each band of users by their training rows."""
        bands = band_of(self.per_user["n_trained"].to_numpy())
        rows = {floor: _means(self.per_user[bands == band]) for band, floor in enumerate(BANDS)}
        return pd.DataFrame(rows).T.astype({"n_users": int}).rename_axis("from_rows")

    @property
    def known(self) -> pd.Series:
        """n_users and each metric, for the users that the model was trained on or has folded in."""
        return _means(self.per_user[self.per_user["known"]])

    @property
    def unknown(self) -> pd.Series:
        """The same for the others, who get the fallback list. The metrics are NaN for no users."""
        return _means(self.per_user[~self.per_user["known"]])


def band_of(counts: Integers) -> Integers:
    """The place of each count in `BANDS`."""
    return np.searchsorted(BANDS, counts, side="right") - 1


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
    include_seen: bool = False,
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
    include_seen
        Let lists hold what the user already has, and count a test pair that repeats one.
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
    check_value("evaluate_ranking", "include_seen", include_seen, bool)
    training, rows = model.feedback_, as_ratings(test)
    rows = rows[relevant_rows(rows, relevant_from)]
    check_test_set(training, rows, allow_cold=allow_cold, allow_seen=allow_seen)
    relevant = rows if include_seen else unseen_rows(rows, training)
    eligible = model._eligible("item", min_ratings, candidates)

    def lists_of(users: Codes, length: int) -> Codes:
        return model._recommend_codes(users, length, eligible, include_seen=include_seen).codes

    counts = {"n_seen": len(rows) - len(relevant), "n_eligible": int(eligible.sum())}
    results = judge_lists(lists_of, relevant, training, cutoffs, **counts)
    return results if several else results[cutoffs[0]]


def relevant_rows(test: Ratings, relevant_from: Any) -> Flags:
    """The rows rated at least `relevant_from`, or with None all of them."""
    check_value("Ranking", "relevant_from", relevant_from, Finite | None)
    if len(test) == 0:
        raise DataError("The test set has no rows. Hold some out with random_split.")
    if relevant_from is None:
        return np.ones(len(test), dtype=bool)
    relevant = test.values >= np.float32(relevant_from)
    if not relevant.any():
        raise DataError(
            f"No test row has a rating of {relevant_from:g} or more. "
            "Lower relevant_from, or leave it out."
        )
    return relevant


def unseen_rows(test: Ratings, training: Feedback) -> Ratings:
    """Those that a list may offer."""
    unseen = ~training.has_seen(training.locate(test, with_times=False))
    if not unseen.any():
        raise DataError(
            "Every relevant test pair was seen in training, and seen items are not recommended. "
            "Hold the test rows out of training, as random_split does, or pass include_seen=True."
        )
    return test[unseen]


def judge_lists(
    lists_of: Callable[[Codes, int], Codes],
    relevant: Ratings,
    training: Feedback,
    cutoffs: list[int],
    n_seen: int = 0,
    n_eligible: int = 0,
) -> dict[int, RankingEvaluation]:
    """Score, at each cut-off, the list that `lists_of` gives each user with a `relevant` row."""
    # A pair is one number, so that the pairs are sorted by user, and each is there once.
    width = relevant.n_items + 1
    tested, owners = np.unique(relevant.user_codes, return_inverse=True)
    pairs = np.unique(owners.astype(np.int64) * width + relevant.item_codes)
    owners, n_relevant = pairs // width, np.bincount(pairs // width)
    users = training.users.find(relevant.users)[tested]
    items = training.items.find(relevant.items)[pairs % width]

    # Each of these ends in a spare place, which is where `UNKNOWN` points.
    as_test_item = np.append(relevant.items.find(training.items), UNKNOWN) % width
    popularity = np.append(training.item_counts(), 0)
    activity = np.append(user_counts(training), 0)
    surprise = np.log2(np.count_nonzero(activity) / popularity.clip(1))
    surprise[UNKNOWN] = 0
    times_listed = {n: np.zeros(training.n_items + 1, dtype=np.int64) for n in cutoffs}

    scores = {n: np.empty((len(METRICS), len(users))) for n in cutoffs}
    ranks, longest = np.full(len(pairs), np.inf), min(max(cutoffs), training.n_items)
    for part in batches("Scoring lists", len(users), SCORES_PER_BATCH // longest):
        lists = lists_of(users[part], longest)
        listed = np.arange(part.start, part.stop)[:, np.newaxis] * width + as_test_item[lists]
        places = np.searchsorted(pairs, listed).clip(max=len(pairs) - 1)
        hits = pairs[places] == listed
        ranks[places[hits]] = np.nonzero(hits)[1] + 1
        for n in scores:
            head = lists[:, :n]
            scores[n][:-1, part] = _accuracy(hits[:, :n], n_relevant[part], n)
            scores[n][-1, part] = surprise[head].sum(axis=1) / (head != UNKNOWN).sum(axis=1).clip(1)
            np.add.at(times_listed[n], head, 1)

    who = {
        "user": relevant.users.labels[tested],
        "known": users != UNKNOWN,
        "n_trained": activity[users],
        "n_relevant": n_relevant,
    }
    return {
        n: RankingEvaluation(
            **dict(zip(METRICS, scores[n].mean(axis=1).tolist(), strict=True)),
            gini=_gini(times_listed[n][:-1]),
            coverage=float((times_listed[n][:-1] > 0).mean()),
            n=n,
            n_users=len(users),
            n_pairs=len(pairs),
            n_unknown=count_unknown(Pairs(users[owners], items)),
            n_seen=n_seen,
            n_eligible=n_eligible,
            per_user=pd.DataFrame(who | dict(zip(METRICS, scores[n], strict=True))),
            by_popularity=_by_band(band_of(popularity), items, ranks <= n, times_listed[n][:-1]),
        )
        for n in cutoffs
    }


def user_counts(training: Feedback) -> Integers:
    """Each user's ratings or, in data with no rating values, their training rows."""
    counted = ~np.isnan(training.values) if training.n_ratings else training.seen
    starts = training.starts.astype(np.int64)
    return np.diff(starts - np.searchsorted(np.flatnonzero(~counted), starts))


def _accuracy(hits: Flags, n_relevant: Integers, n: int) -> list[Any]:
    """Each user's precision, recall, NDCG, average precision, any hit and reciprocal rank."""
    best_possible = np.minimum(n_relevant, n)
    ranks = np.arange(1, hits.shape[1] + 1)
    gain = (hits / np.log2(1 + ranks)).sum(axis=1)
    ideal_gains = np.cumsum(1 / np.log2(2 + np.arange(best_possible.max())))
    precisions = (hits * hits.cumsum(axis=1) / ranks).sum(axis=1)
    n_hits = hits.sum(axis=1)
    return [
        n_hits / n,
        n_hits / n_relevant,
        gain / ideal_gains[best_possible - 1],
        precisions / best_possible,
        n_hits > 0,
        (hits / ranks).max(axis=1),
    ]


def _gini(counts: Integers) -> float:
    """Σ |xᵢ − xⱼ| / (2 n Σ x), over all the pairs of the n counts."""
    n = len(counts)
    return float(np.sort(counts) @ (2.0 * np.arange(n) - n + 1) / (n * max(counts.sum(), 1)))


def _by_band(bands: Integers, items: Codes, found: Flags, times_listed: Integers) -> pd.DataFrame:
    n_pairs = pd.Series(np.bincount(bands[items], minlength=len(BANDS)), BANDS)
    columns = {
        "n_pairs": n_pairs,
        "recall": np.bincount(bands[items], found, len(BANDS)) / n_pairs,
        "listed": np.bincount(bands[:-1], times_listed, len(BANDS)) / max(times_listed.sum(), 1),
    }
    return pd.DataFrame(columns).rename_axis("from_rows")
