"""Scoring a fitted model on a fold, down to figures small enough to store."""

import zlib
from typing import Any

import numpy as np

from cfnumba.arrays import UNKNOWN, Doubles, Integers
from cfnumba.data.ids import id_text
from cfnumba.data.ratings import Ratings
from cfnumba.evaluation.errors import pair_errors
from cfnumba.evaluation.ranking import evaluate_ranking
from cfnumba.evaluation.top_k import top_k_ranks
from cfnumba.models.core.model import Model
from cfnumba.progress import batches, clock
from cfnumba.runner.plan.folds import Fold
from cfnumba.runner.plan.tasks import Scoring
from cfnumba.runner.store.records import (
    ACTIVITY_FLOORS,
    N_BUCKETS,
    RANKING_MEASURES,
    ErrorSums,
    TopKCurve,
)

# Finest over the best 2%, which is what Koren plots.
_TOP_K_RANKS = [step / 1000 for step in (*range(21), 30, 50, 100, 200, 350, 500, 750, 1000)]
_STRETCH = 1 << 22


def score(model: Model, fold: Fold, scoring: Scoring) -> dict[str, Any]:
    """The fields of a `Run` that tell how well it did. The folds were checked for cold pairs."""
    fields: dict[str, Any] = {"metrics": {}}
    if "rmse" in scoring.metrics and model.predicts_ratings:
        fields = _errors(model, fold)
    if "ranking" in scoring.metrics:
        started = clock()
        found = evaluate_ranking(model, fold.test, **dict(scoring.ranking), allow_cold=True)
        fields.setdefault("predict_seconds", clock() - started)
        fields["metrics"] |= {name: getattr(found, name) for name in RANKING_MEASURES}
    if "top_k" in scoring.metrics:
        cases = top_k_ranks(model, fold.test, **dict(scoring.top_k), allow_cold=True)
        shares = cases.curve(_TOP_K_RANKS)["share"].tolist()
        fields["top_k"] = TopKCurve(ranks=_TOP_K_RANKS, shares=shares, n_cases=cases.n_cases)
    return fields


def _errors(model: Model, fold: Fold) -> dict[str, Any]:
    started = clock()
    found = pair_errors(model, fold.test, allow_cold=True)
    seconds = clock() - started
    summary, squares = found.summary(), found.errors**2
    users = fold.test.user_codes[~np.isnan(fold.test.values)]
    bands, n_bands = _activity_bands(fold), len(ACTIVITY_FLOORS)
    return {
        "metrics": {"rmse": summary.rmse, "mae": summary.mae},
        "n_test": summary.n_pairs,
        "n_unknown": summary.n_unknown,
        "predict_seconds": seconds,
        "by_bucket": _sums(squares, _buckets(fold.test)[users], N_BUCKETS),
        "by_activity": _sums(squares, bands[users], n_bands),
        "users_by_activity": np.bincount(bands[np.unique(users)], minlength=n_bands).tolist(),
    }


def _sums(squares: Doubles, groups: Integers, n_groups: int) -> ErrorSums:
    return ErrorSums(
        counts=np.bincount(groups, minlength=n_groups).tolist(),
        squared_errors=np.bincount(groups, squares, n_groups).tolist(),
    )


def _buckets(test: Ratings) -> Integers:
    """Each test user's bucket. It goes by the id, so that it is the same in every fold."""
    texts = (id_text(label).encode(errors="replace") for label in test.users.labels.tolist())
    return np.array([zlib.crc32(text) % N_BUCKETS for text in texts])


def _activity_bands(fold: Fold) -> Integers:
    """Each test user's place in `ACTIVITY_FLOORS`."""
    train = fold.train
    counts = np.zeros(train.n_users, dtype=np.int64)
    for part in batches("Counting ratings", len(train), _STRETCH):
        raters = train.user_codes[part][~np.isnan(train.values[part])]
        counts += np.bincount(raters, minlength=train.n_users)
    codes = train.users.find(fold.test.users)
    activity = np.where(codes == UNKNOWN, 0, counts[codes])
    return np.searchsorted(ACTIVITY_FLOORS, activity, side="right") - 1
