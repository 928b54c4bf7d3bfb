"""Measuring one fit: its time, and its scores, down to figures small enough to store."""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Flags, Integers
from cfnumba.data.ids import id_text
from cfnumba.data.ratings import Ratings
from cfnumba.errors import ParameterError
from cfnumba.evaluation.errors import pair_errors
from cfnumba.evaluation.ranking import (
    BANDS,
    METRICS,
    RankingEvaluation,
    band_of,
    evaluate_ranking,
    judge_lists,
    relevant_rows,
    unseen_rows,
    user_counts,
)
from cfnumba.evaluation.top_k import top_k_ranks
from cfnumba.models.core.epochs import TRAINING_STAGE
from cfnumba.models.core.held_out import Unchecked
from cfnumba.models.core.model import Model
from cfnumba.models.core.sharing import SharedWork, sharing
from cfnumba.progress import clock, record_stages
from cfnumba.runner.experiment import OwnMetric
from cfnumba.runner.folds import Fold
from cfnumba.runner.model_spec import stops_early
from cfnumba.runner.records import (
    N_BUCKETS,
    RANKING_MEASURES,
    TOP_K_POINTS,
    Bands,
    Curve,
    ErrorSums,
    Estimate,
    ListSummary,
    Ranking,
    Step,
    TopKCurve,
)
from cfnumba.runner.tasks import Scoring

# Finest over the best 2%, which is what Koren plots.
_TOP_K_RANKS = [step / 1000 for step in (*range(21), 30, 50, 100, 200, 350, 500, 750, 1000)]
# A study checks its split once, before it trains anything.
_CHECKED: dict[str, Any] = {"allow_cold": True, "allow_seen": True}


def timed_fit(
    model: Model, fold: Fold, work: SharedWork, held_out: Ratings | None = None
) -> dict[str, Any]:
    """Fit `model`, and return the fields of its `Run` that tell of the fit.

    `held_out`, which the study has checked, is scored after each epoch. For a model that
    `stops_early` it must be validation data. Any other only has it watched, off the clock.
    """
    earlier = {seconds for _, seconds in work.results.values()}
    work.reused.clear()
    with sharing(work), record_stages() as recorded:
        started = clock()
        fold.fit(model, validation=Unchecked(held_out) if held_out else None)
        seconds = clock() - started

    stages, history = [each for each in recorded if each.depth == 0], model.history_
    epochs = history["seconds"].tolist()
    watched = [] if stops_early(model) else list(history.get("validation_rmse", []))
    if epochs and (trainings := [each for each in stages if each.name == TRAINING_STAGE]):
        stages.remove(own := trainings[-1])  # Models inside this one train before it.
        seconds -= own.seconds - sum(epochs) if watched else 0
    totals: dict[str, float] = defaultdict(float)
    for each in stages:
        totals[each.name] += each.seconds
    steps = [Step(name=name, seconds=took) for name, took in totals.items()]
    # What a fit asks for twice, it would have computed once even if it had run alone.
    reused = [(name, took) for name, took in dict.fromkeys(work.reused) if took in earlier]
    errors = list(history.get("train_rmse", [])) if model.predicts_ratings else []
    return {
        "fit_seconds": seconds + sum(took for _, took in reused),
        "epoch_seconds": median(epochs) if epochs else None,
        "preparation": steps + [Step(name=n, seconds=took, reused=True) for n, took in reused],
        "curve": Curve(seconds=epochs, train_rmse=errors, test_rmse=watched) if epochs else None,
    }


def score(model: Model, fold: Fold, scoring: Scoring) -> dict[str, Any]:
    """The fields of a `Run` that tell how well it did."""
    parts = []
    if "top_k" in scoring.metrics:
        parts.append(_score_top_k(model, fold, scoring))
    if "ranking" in scoring.metrics:
        parts.append(score_lists(model, fold, scoring.ranking, scoring.own))
        if "rmse" in scoring.metrics:
            del parts[-1]["predict_seconds"]
    if "rmse" in scoring.metrics and model.predicts_ratings:
        parts.append(score_errors(model, fold))
    fields: dict[str, Any] = {"metrics": {}, "estimates": {}}
    for part in reversed(parts):
        fields |= part | {
            name: fields[name] | part.get(name, {}) for name in ("metrics", "estimates")
        }
    return fields


def score_errors(model: Model, fold: Fold) -> dict[str, Any]:
    started, test = clock(), fold.test
    found = pair_errors(model, test, allow_cold=True, allow_seen=fold.split.allow_seen)
    seconds = clock() - started
    summary, squares, rows = (
        found.summary(),
        found.errors**2,
        np.flatnonzero(~np.isnan(test.values))[found.rows],
    )
    codes, users = model.feedback_.users.find(test.users), test.user_codes[rows]
    bands, buckets = (
        band_of(np.append(user_counts(model.feedback_), 0)[codes]),
        _buckets(fold)[rows],
    )
    return {
        "metrics": {"rmse": summary.rmse, "mae": summary.mae},
        "estimates": _estimate("rmse", squares, buckets, (codes != UNKNOWN)[users])
        | _estimate("mae", np.abs(found.errors), buckets),
        "n_test": summary.n_pairs,
        "n_unknown": summary.n_unknown,
        "predict_seconds": seconds,
        "by_activity": ErrorSums(
            counts=np.bincount(bands[users], minlength=len(BANDS)).tolist(),
            squared_errors=np.bincount(bands[users], squares, len(BANDS)).tolist(),
        ),
        "users_by_activity": np.bincount(bands[np.unique(users)], minlength=len(BANDS)).tolist(),
    }


def _score_top_k(model: Model, fold: Fold, scoring: Scoring) -> dict[str, Any]:
    cases = top_k_ranks(model, fold.test, **dict(scoring.top_k), **_CHECKED)
    shares, buckets = cases.curve(_TOP_K_RANKS)["share"].tolist(), _buckets(fold)[cases.rows]
    estimates: dict[str, Estimate] = {}
    for key, rank in TOP_K_POINTS.items():
        estimates |= _estimate(key, cases.ranks <= rank + 1e-12, buckets)
    curve = TopKCurve(ranks=_TOP_K_RANKS, shares=shares, n_cases=cases.n_cases)
    return {"top_k": curve, "estimates": estimates}


def score_lists(
    model: Model,
    fold: Fold,
    ranking: Ranking,
    own: tuple[OwnMetric, ...],
    *,
    intervals: bool = True,
) -> dict[str, Any]:
    """Every model meets the same users."""
    started, test, candidates = clock(), fold.test, None
    if ranking.only_held_out:
        items = np.unique(test.item_codes)
        candidates = test.item_ids[items[model.feedback_.items.find(test.items)[items] != UNKNOWN]]
    test = test[relevant_rows(test, ranking.relevant_from)]
    users = np.unique(test.user_codes)
    if len(users) > (ranking.max_users or len(users)):
        sample = np.random.default_rng(ranking.seed).permutation(users)[: ranking.max_users]
        test = test[np.isin(test.user_codes, sample)]
    options = ranking.model_dump(include={"min_ratings", "include_seen"}) | _CHECKED
    at = evaluate_ranking(model, test, ranking.cutoffs, candidates=candidates, **options)
    seconds, first = clock() - started, at[ranking.cutoffs[0]]

    by_item = intervals and ranking.only_held_out
    if own or by_item:
        lists = _KeptLists(model, fold, test, ranking, own, candidates)
    scores = lists.scores() if own else _user_scores(at, ranking)
    metrics = {ranking.key(name, n): getattr(at[n], name) for n in at for name in RANKING_MEASURES}
    metrics |= {key: scores[key].mean() for key in scores if key not in ("known", *metrics)}
    estimates: dict[str, Estimate] = {}
    if by_item:
        estimates = lists.estimates()
    elif intervals:
        buckets, known = _deal(scores.index), scores.pop("known").to_numpy()
        for key, each in scores.items():
            estimates |= _estimate(str(key), each.to_numpy(), buckets, known)
    activity, popularity = first.by_activity.fillna(0), first.by_popularity.fillna(0)
    ranked = ListSummary(
        ndcg_by_activity=_bands(activity["n_users"], activity["ndcg"]),
        recall_by_popularity=_bands(popularity["n_pairs"], popularity["recall"]),
        n_available=len(users),
        n_eligible=first.n_eligible,
    )
    return {
        "metrics": metrics,
        "estimates": estimates,
        "ranked": ranked,
        "predict_seconds": seconds,
    }


def _bands(counts: pd.Series, means: pd.Series) -> Bands:
    return Bands(counts=counts.tolist(), sums=(counts * means).tolist())


def _user_scores(at: dict[int, RankingEvaluation], ranking: Ranking) -> pd.DataFrame:
    """By user: whether they are known, and each metric under its key."""
    first = at[ranking.cutoffs[0]].per_user
    scores = {ranking.key(name, n): at[n].per_user[name] for n in at for name in METRICS}
    return first[["user", "known"]].assign(**scores).set_index("user")


class _KeptLists:
    """A model's lists, for the user's own metrics and for a jackknife over the items.

    An item that leaves lets others move up, so the lists are judged afresh without each bucket.
    """

    def __init__(
        self,
        model: Model,
        fold: Fold,
        test: Ratings,
        ranking: Ranking,
        own: tuple[OwnMetric, ...],
        candidates: Any,
    ) -> None:
        self.ranking, self.own, self.training = ranking, own, model.feedback_
        self.relevant = test if ranking.include_seen else unseen_rows(test, self.training)
        self.users = np.unique(self.training.locate(self.relevant, with_times=False).users)
        length, eligible = (
            max(ranking.cutoffs),
            model._eligible("item", ranking.min_ratings, candidates),
        )
        if ranking.only_held_out:
            length = 2 * length + 10  # Enough remain when one item in `N_BUCKETS` leaves.
        top = model._recommend_codes(
            self.users, length, eligible, include_seen=ranking.include_seen
        )
        self.codes, self.values = top.codes, top.scores
        if own:
            trained = [part.to_frame() for part in (fold.train, fold.known) if part]
            self.train = pd.concat(trained, ignore_index=True)

    def scores(self) -> pd.DataFrame:
        return self._judge(self.relevant, self.codes, self.values)

    def estimates(self) -> dict[str, Estimate]:
        whole, without = _means(self.scores()), list(self._without_each_bucket())
        return {
            key: Estimate(
                value=value,
                count=count,
                without=[each[key][0] if key in each else None for each in without],
            )
            for key, (value, count) in whole.items()
        }

    def _without_each_bucket(self) -> Iterator[dict[str, tuple[float, int]]]:
        listed = np.append(_deal(self.training.items.labels), UNKNOWN)[self.codes]
        tested = _deal(self.relevant.items.labels)[self.relevant.item_codes]
        for bucket in range(N_BUCKETS):
            leaves, stays = listed == bucket, tested != bucket
            if not stays.any() or (stays.all() and not leaves.any()):
                yield {}
                continue
            order = np.argsort(leaves, axis=1, kind="stable")
            codes = np.take_along_axis(np.where(leaves, UNKNOWN, self.codes), order, axis=1)
            values = np.take_along_axis(self.values, order, axis=1)
            yield _means(self._judge(self.relevant[stays], codes, values))

    def _judge(self, relevant: Ratings, codes: Codes, values: Any) -> pd.DataFrame:
        def lists_of(users: Codes, length: int) -> Codes:
            return codes[np.searchsorted(self.users, users), :length]

        at = judge_lists(lists_of, relevant, self.training, self.ranking.cutoffs)
        scores = _user_scores(at, self.ranking)
        users = self.training.users.find(relevant.users)[np.unique(relevant.user_codes)]
        rows = np.searchsorted(self.users, users)
        for n, metric in itertools.product(at, self.own):
            owners, places = np.nonzero(codes[rows, :n] != UNKNOWN)
            lists = {
                "user": scores.index[owners],
                "rank": places + 1,
                "item": self.training.items.labels[codes[rows[owners], places]],
                "score": values[rows[owners], places].astype(np.float64),
            }
            found = metric(pd.DataFrame(lists), relevant.to_frame(), self.train.copy())
            key = self.ranking.key(metric.__name__, n)
            scores[key] = _by_user(found, scores.index, metric.__name__)
        return scores


def _by_user(found: Any, users: pd.Index, name: str) -> pd.Series:
    """What a metric of the user's returned, with NaN for each user to whom it gave no score."""
    if not (isinstance(found, pd.Series) and found.index.nlevels == 1 and found.index.is_unique):
        raise ParameterError(
            f"The metric {name} must return a Series with one score for each user, as "
            f'groupby("user") gives. It returned a {type(found).__name__} that is not one.'
        )
    if not found.index.isin(users).all():
        raise ParameterError(
            f"The metric {name} gave a score to {found.index[~found.index.isin(users)][0]!r}, who "
            "is none of the test users. Its Series must be indexed by their ids."
        )
    scores = found.astype(float).reindex(users)
    if np.isinf(scores).any() or scores.isna().all():
        raise ParameterError(f"The metric {name} must give some user a score, and no infinite one.")
    return scores


def _means(scores: pd.DataFrame) -> dict[str, tuple[float, int]]:
    """Each metric's mean and count, by its key in `Run.estimates`."""
    known, scores = scores["known"].to_numpy(), scores.drop(columns="known")
    return {
        f"{who}{key}": (mean, int(count))
        for who, rows in _groups(known).items()
        for key, mean, count in zip(scores, scores[rows].mean(), scores[rows].count(), strict=True)
        if count
    }


def _groups(known: Flags | None) -> dict[str, Any]:
    """The rows behind the figures of all users and, if they are of both kinds, of each kind."""
    if known is None or known.all() or not known.any():
        return {"": slice(None)}
    return {"": slice(None), "known ": known, "unknown ": ~known}


def _estimate(
    key: str, scores: Doubles | Flags, buckets: Integers, known: Flags | None = None
) -> dict[str, Estimate]:
    """Of a metric that is the mean of these scores, or its root. NaN is no score."""
    estimates: dict[str, Estimate] = {}
    for who, rows in _groups(known).items():
        sums = np.bincount(buckets[rows], np.nan_to_num(scores[rows]), N_BUCKETS)
        counts = np.bincount(buckets[rows], ~np.isnan(scores[rows]), N_BUCKETS)
        estimates |= Estimate.of_sums(who + key, sums, counts)
    return estimates


def _buckets(fold: Fold) -> Integers:
    """Each test row's bucket, by what the split samples: its item if that is new, or its user."""
    if fold.split.kind == "new-items":
        return _deal(fold.test.items.labels)[fold.test.item_codes]
    return _deal(fold.test.users.labels)[fold.test.user_codes]


def _deal(ids: Any) -> Integers:
    """A bucket for each. It goes by the id, so that it is the same in every fold."""
    texts = (id_text(label).encode(errors="replace") for label in ids.tolist())
    return np.array([zlib.crc32(text) % N_BUCKETS for text in texts], dtype=np.int8)
