"""The eight similarities. Each is a form of the one kernel, applied to some values."""

from typing import Literal

import numpy as np

from cfnumba.arrays import Doubles, Floats
from cfnumba.data.feedback import Feedback
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.baselines.kernels import sum_column_excess
from cfnumba.models.core.model import Side
from cfnumba.models.neighbors.search import RowSums
from cfnumba.models.neighbors.similarity_kernels import CORRELATION, COSINE, EUCLIDEAN, JACCARD, MSD
from cfnumba.progress import batches

Similarity = Literal[
    "cosine",
    "centered_cosine",
    "adjusted_cosine",
    "pearson",
    "pearson_baseline",
    "euclidean",
    "msd",
    "jaccard",
]

FORMS: dict[Similarity, int] = {
    "cosine": COSINE,
    "centered_cosine": COSINE,
    "adjusted_cosine": CORRELATION,
    "pearson": CORRELATION,
    "pearson_baseline": CORRELATION,
    "euclidean": EUCLIDEAN,
    "msd": MSD,
    "jaccard": JACCARD,
}

_STRETCH = 1 << 22


def objection_without_values(similarity: str) -> str | None:
    """Why a similarity can't be used on data with no rating values, or None if it can."""
    if similarity in ("cosine", "jaccard"):
        return None
    return (
        f"similarity={similarity!r} needs rating values, and this data has only users and items. "
        "Add a rating column, or use 'cosine' or 'jaccard'."
    )


def compared_values(
    similarity: Similarity,
    side: Side,
    feedback: Feedback,
    trained: Feedback,
    baseline: Baseline | None,
) -> Floats:
    """What a similarity compares, for each entry of `feedback`. NaN takes no part.

    Columns have the means that they had in `trained`. Only `pearson_baseline` needs `baseline`.
    """
    if similarity == "jaccard" or trained.n_ratings == 0:
        return np.ones_like(feedback.values)
    if similarity in ("centered_cosine", "pearson"):
        return _less_means(feedback, side, _means(feedback, side))
    if similarity == "adjusted_cosine":
        columns: Side = "user" if side == "item" else "item"
        return _less_means(feedback, columns, _means(trained, columns))
    if similarity == "pearson_baseline":
        assert baseline is not None
        return baseline.residuals()
    return feedback.values


def _means(feedback: Feedback, side: Side) -> Doubles:
    if side == "user":
        counts, totals, *_ = RowSums.of(
            feedback.by_user(), np.zeros(feedback.n_items + 1, np.int64)
        )
    else:
        totals, counts = np.zeros((2, 1, feedback.n_items))
        no_biases = np.zeros(feedback.n_users, dtype=np.float32)
        sum_column_excess(feedback.by_user(), 0.0, no_biases, totals, counts)
    return np.where(counts > 0, totals / np.maximum(counts, 1), feedback.mean).ravel()


def _less_means(feedback: Feedback, side: Side, means: Doubles) -> Floats:
    codes = feedback.user_codes() if side == "user" else feedback.item_codes
    centered = np.empty_like(feedback.values)
    for part in batches("Centring", len(feedback), _STRETCH):
        centered[part] = feedback.values[part] - means[codes[part]]
    return centered
