"""Measuring one fit: its time, and its scores, down to figures small enough to store."""

import zlib
from collections import defaultdict
from statistics import median
from typing import Any

import numpy as np

from cfnumba.arrays import UNKNOWN, Integers
from cfnumba.data.ids import id_text
from cfnumba.data.ratings import Ratings
from cfnumba.evaluation.errors import pair_errors
from cfnumba.evaluation.ranking import METRICS, evaluate_ranking
from cfnumba.evaluation.relevance import relevant_rows
from cfnumba.evaluation.top_k import top_k_ranks
from cfnumba.models.core.epochs import TRAINING_STAGE
from cfnumba.models.core.model import Model
from cfnumba.models.core.scoring import Unchecked
from cfnumba.models.core.sharing import SharedWork, sharing
from cfnumba.progress import clock, record_stages
from cfnumba.runner.plan.folds import Fold
from cfnumba.runner.plan.model_spec import stops_early
from cfnumba.runner.plan.tasks import Scoring
from cfnumba.runner.store.records import (
    ACTIVITY_FLOORS,
    N_BUCKETS,
    RANKING_MEASURES,
    Curve,
    ErrorSums,
    Ranking,
    RankingSums,
    Step,
    TopKCurve,
)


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


# Finest over the best 2%, which is what Koren plots.
_TOP_K_RANKS = [step / 1000 for step in (*range(21), 30, 50, 100, 200, 350, 500, 750, 1000)]
# A study checks its split once, before it trains anything.
_CHECKED: dict[str, Any] = {"allow_cold": True, "allow_seen": True}


def score(model: Model, test: Ratings, scoring: Scoring) -> dict[str, Any]:
    """The fields of a `Run` that tell how well it did."""
    fields: dict[str, Any] = {"metrics": {}}
    if "rmse" in scoring.metrics and model.predicts_ratings:
        fields = score_errors(model, test)
    if "ranking" in scoring.metrics:
        started = clock()
        metrics, fields["ranked"] = score_lists(model, test, scoring.ranking)
        fields["metrics"] |= metrics
        if "rmse" not in scoring.metrics:
            fields["predict_seconds"] = clock() - started
    if "top_k" in scoring.metrics:
        cases = top_k_ranks(model, test, **dict(scoring.top_k), **_CHECKED)
        shares = cases.curve(_TOP_K_RANKS)["share"].tolist()
        fields["top_k"] = TopKCurve(ranks=_TOP_K_RANKS, shares=shares, n_cases=cases.n_cases)
    return fields


def score_errors(model: Model, test: Ratings) -> dict[str, Any]:
    started = clock()
    found = pair_errors(model, test, **_CHECKED)
    seconds = clock() - started
    summary, errors = found.summary(), found.errors
    users = test.user_codes[~np.isnan(test.values)]
    bands, n_bands = _activity_bands(model, test), len(ACTIVITY_FLOORS)

    def sums(groups: Integers, n_groups: int) -> ErrorSums:
        return ErrorSums(
            counts=np.bincount(groups, minlength=n_groups).tolist(),
            squared_errors=np.bincount(groups, errors**2, n_groups).tolist(),
            absolute_errors=np.bincount(groups, np.abs(errors), n_groups).tolist(),
        )

    return {
        "metrics": {"rmse": summary.rmse, "mae": summary.mae},
        "n_test": summary.n_pairs,
        "n_unknown": summary.n_unknown,
        "predict_seconds": seconds,
        "by_bucket": sums(_buckets(test.users.labels)[users], N_BUCKETS),
        "by_activity": sums(bands[users], n_bands),
        "users_by_activity": np.bincount(bands[np.unique(users)], minlength=n_bands).tolist(),
    }


def score_lists(
    model: Model, test: Ratings, ranking: Ranking
) -> tuple[dict[str, float], RankingSums]:
    """The metrics by their keys, and the sums behind them. Every model meets the same users."""
    offered: dict[str, Any] = {"min_ratings": ranking.min_ratings}
    if ranking.only_held_out:
        offered["candidates"] = test.item_ids[model.feedback_.items.find(test.items) != UNKNOWN]
    test = test[relevant_rows(test, ranking.relevant_from)]
    if (n_available := test.n_users) > (ranking.max_users or n_available):
        sample = np.random.default_rng(ranking.seed).permutation(n_available)[: ranking.max_users]
        test = test[np.isin(test.user_codes, sample)]
    at = evaluate_ranking(model, test, ranking.cutoffs, **offered, **_CHECKED)
    first = at[ranking.cutoffs[0]]
    buckets, unknown = _buckets(first.per_user["user"]), ~first.per_user["known"]
    scores = {ranking.key(name, n): at[n].per_user[name] for n in at for name in METRICS}
    sums = RankingSums(
        counts=np.bincount(buckets, minlength=N_BUCKETS).tolist(),
        sums={key: np.bincount(buckets, each, N_BUCKETS).tolist() for key, each in scores.items()},
        n_unknown=int(unknown.sum()),
        unknown_sums={key: each[unknown].sum() for key, each in scores.items()},
        n_available=n_available,
        n_eligible=first.n_eligible,
    )
    names = RANKING_MEASURES
    return {ranking.key(name, n): getattr(at[n], name) for n in at for name in names}, sums


def _buckets(users: Any) -> Integers:
    """Each user's bucket. It goes by the id, so that it is the same in every fold."""
    texts = (id_text(label).encode(errors="replace") for label in users.tolist())
    return np.array([zlib.crc32(text) % N_BUCKETS for text in texts])


def _activity_bands(model: Model, test: Ratings) -> Integers:
    """Each test user's place in `ACTIVITY_FLOORS`."""
    known = model.feedback_
    codes = known.users.find(test.users).tolist()
    rated = (() if user == UNKNOWN else known.values[known.span(user)] for user in codes)
    activity = [np.count_nonzero(~np.isnan(values)) for values in rated]
    return np.searchsorted(ACTIVITY_FLOORS, activity, side="right") - 1
