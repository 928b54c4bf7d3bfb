"""The eight similarities: as a result in themselves, and as the other models need them."""

from typing import Any, Literal

import numpy as np
import scipy.sparse

from cfnumba.arrays import UNKNOWN, Codes, Doubles, Floats
from cfnumba.checks import check_value
from cfnumba.data.feedback import Feedback
from cfnumba.data.ratings import as_ratings
from cfnumba.errors import DataError
from cfnumba.jit.sparse import Rows
from cfnumba.jit.threads import use_threads
from cfnumba.memory import require_memory
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.core.model import Side
from cfnumba.models.core.parameters import Count, CountOrZero, Jobs, NonNegative
from cfnumba.models.core.ranking import TopLists
from cfnumba.models.core.sharing import shared
from cfnumba.models.neighbors import measures
from cfnumba.models.neighbors.measures import Measure
from cfnumba.models.neighbors.search import Search, moments_of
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
    "cosine": measures.COSINE,
    "centered_cosine": measures.COSINE,
    "adjusted_cosine": measures.CORRELATION,
    "pearson": measures.CORRELATION,
    "pearson_baseline": measures.CORRELATION,
    "euclidean": measures.EUCLIDEAN,
    "msd": measures.MSD,
    "jaccard": measures.JACCARD,
}

_STRETCH = 1 << 22


def similarity_matrix(
    ratings: Any,
    *,
    by: Side = "item",
    similarity: Similarity = "cosine",
    k: int | None = None,
    shrinkage: float = 0.0,
    min_support: int = 1,
    baseline: Baseline | None = None,
    n_jobs: int | None = -1,
) -> scipy.sparse.csr_array:
    """The similarities between items, in the order of `ratings.item_ids`, or between users.

    For two items a and b with n raters in common, the entry is their `similarity` times
    n / (n + `shrinkage`): equation 2 of Koren (2008). Zeros and the diagonal are left out.

    Parameters
    ----------
    ratings
        `Ratings`, a frame or rows. Data with no rating values can use "cosine" and "jaccard".
    by
        "item" or "user".
    similarity
        "cosine" is Σab / (‖a‖‖b‖), and "centered_cosine" first takes out each one's mean. "pearson"
        does too, but its norms are over the n common raters only; "adjusted_cosine" takes out each
        rater's mean instead, and "pearson_baseline" the baseline. "euclidean" is
        1 / (1 + √Σ(a − b)²), "msd" is 1 / (1 + Σ(a − b)² / n), and "jaccard" is n over the union.
    k
        How many of the highest each row keeps. Ties go to the lower index. None keeps all.
    shrinkage
        How strongly a similarity that rests on few raters is pulled towards 0.
    min_support
        The least n for which a similarity is not 0.
    baseline
        What "pearson_baseline" takes out. None is `Baseline()`.
    n_jobs
        The number of threads. −1 is every core.

    Examples
    --------
    >>> rows = [("ann", "x", 1), ("ann", "y", 2), ("bo", "x", 4), ("bo", "y", 5)]
    >>> round(float(cf.similarity_matrix(rows, by="user")[0, 1]), 3)
    0.978
    """
    for name, value, allowed in (
        ("by", by, Side),
        ("similarity", similarity, Similarity),
        ("k", k, Count | None),
        ("shrinkage", shrinkage, NonNegative),
        ("min_support", min_support, CountOrZero),
        ("baseline", baseline, Baseline | None),
        ("n_jobs", n_jobs, Jobs),
    ):
        check_value("similarity_matrix", name, value, allowed)
    baseline = baseline or Baseline()
    baseline._check_parameters()
    rows = as_ratings(ratings)
    if len(rows) == 0:
        raise DataError("similarity_matrix was given no rows to compare.")
    if rows.n_ratings == 0 and (problem := problem_without_values(similarity)):
        raise DataError(problem)
    with use_threads(n_jobs):
        feedback = Feedback.from_ratings(rows)
        if similarity == "pearson_baseline":
            baseline = baseline._fitted_on(feedback, n_jobs)
        values = compared_values(similarity, by, feedback, feedback, baseline)
        measure = Measure(FORMS[similarity], shrinkage, min_support, floor=-np.inf)
        search = Search(feedback.by_user(values), feedback.n_items, by, measure)
        lists = search.nearest(k, "Pass a smaller k, or a higher min_support.")
    # There and back sorts each row's columns in linear time.
    return lists.to_sparse(search.n_candidates).tocsc().tocsr()


def nearest_items(feedback: Feedback, baseline: Baseline, k: int, shrinkage: float) -> TopLists:
    """S^k(i) for every item: by shrunk `pearson_baseline`, and positive similarities only.

    The lists are `min(k, items − 1)` wide, and at least 1. `baseline` is fitted on `feedback`.
    """
    shape = (feedback.n_items, max(min(int(k), feedback.n_items - 1), 1))

    def find() -> TopLists:
        purpose = f"Keeping {shape[1]:,} neighbours for each of {shape[0]:,} items"
        require_memory(8 * shape[0] * shape[1], purpose, "Use a smaller k.")
        search = _item_search(feedback, baseline, shrinkage)
        lists = search.nearest(k, "Use a smaller k.", best_first=True)
        del search  # It may hold the whole table.
        top = TopLists(np.full(shape, UNKNOWN, np.int32), np.full(shape, -np.inf, np.float32))
        filled = np.arange(shape[1]) < np.diff(lists.starts)[:, np.newaxis]
        top.codes[filled], top.scores[filled] = lists.codes, lists.weights
        return top

    settings = (k, shrinkage, baseline.reg_user, baseline.reg_item, baseline.n_epochs)
    return shared("Neighbours", feedback, settings, find)


def item_similarities(
    feedback: Feedback, baseline: Baseline, items: Codes, shrinkage: float
) -> Floats:
    """The similarities behind `nearest_items`, as dense rows with −inf for no neighbour."""
    return _item_search(feedback, baseline, shrinkage).dense_rows(items, feedback.n_items)


def _item_search(feedback: Feedback, baseline: Baseline, shrinkage: float) -> Search:
    measure = Measure(measures.CORRELATION, shrinkage)
    return Search(feedback.by_user(baseline.residuals()), feedback.n_items, "item", measure)


def gram_matrix(rows: Rows, n_columns: int) -> Floats:
    """XᵀX as a dense array. To weigh a row by w, scale it by √w."""
    search = Search(rows, n_columns, "item", Measure(measures.DOT_PRODUCT))
    gram = search.table()
    np.fill_diagonal(gram, search.moments.squares)
    return gram


def problem_without_values(similarity: str) -> str | None:
    """Why a similarity can't be used on data with no rating values, or None if it can."""
    if similarity in ("auto", "cosine", "jaccard"):
        return None
    return (
        f"similarity={similarity!r} needs rating values, and this data has only users and items. "
        "Add a rating column, or use 'cosine' or 'jaccard'."
    )


def compared_values(
    similarity: Similarity, side: Side, feedback: Feedback, trained: Feedback, baseline: Baseline
) -> Floats:
    """What a similarity compares, for each entry of `feedback`. NaN takes no part.

    Columns have the means that they had in `trained`. Only "pearson_baseline" reads `baseline`.
    """
    if similarity == "jaccard":
        return np.ones_like(feedback.values)
    if trained.n_ratings == 0:
        return click_values(feedback, usual_weight(trained))
    if similarity in ("centered_cosine", "pearson"):
        return _less_means(feedback, side, _means(feedback, side))
    if similarity == "adjusted_cosine":
        columns: Side = "user" if side == "item" else "item"
        return _less_means(feedback, columns, _means(trained, columns))
    return baseline.residuals() if similarity == "pearson_baseline" else feedback.values


def usual_weight(trained: Feedback) -> float:
    return 1.0 if trained.weights is None else float(np.median(trained.weights[trained.seen]))


def click_values(feedback: Feedback, usual: float, entries: Any = slice(None)) -> Floats:
    """log₂(1 + weight / usual), so that a thousand plays of one song don't drown all the rest."""
    if feedback.weights is None:
        return np.ones_like(feedback.values[entries])
    values = np.log1p(feedback.weights[entries] / np.float64(usual)) / np.log(2)
    return np.where(feedback.seen[entries], values, 1).astype(np.float32)


def _means(feedback: Feedback, side: Side) -> Doubles:
    """In float64, unlike `ItemMean`'s, so that a rating equal to its mean leaves exactly 0."""
    counts, totals, *_ = moments_of(feedback.by_user(), feedback.n_items, side)
    return np.where(counts > 0, totals / np.maximum(counts, 1), feedback.mean)


def _less_means(feedback: Feedback, side: Side, means: Doubles) -> Floats:
    codes = feedback.user_codes() if side == "user" else feedback.item_codes
    centered = np.empty_like(feedback.values)
    for part in batches("Centring", len(feedback), _STRETCH):
        centered[part] = feedback.values[part] - means[codes[part]]
    return centered
