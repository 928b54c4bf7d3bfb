"""Similarities as a result in themselves, and as the other models need them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Any

import joblib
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
from cfnumba.models.neighbors.measures import (
    Similarity,
    SimilarityChoice,
    Sums,
    ValueKind,
    as_similarity,
)
from cfnumba.models.neighbors.search import Search, moments_of
from cfnumba.models.neighbors.sums import Measure
from cfnumba.progress import batches

# Entries at a time, which bounds the float64 temporaries.
_STRETCH = 1 << 22
# A check compares this many vectors with each other, in plain Python.
_N_CHECKED = 20


def similarity_matrix(
    ratings: Any,
    *,
    by: Side = "item",
    similarity: SimilarityChoice = "cosine",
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
        Or a `Similarity` of your own, for which the row is a and the column b.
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
        ("similarity", similarity, SimilarityChoice),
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
        measure = Measure(as_similarity(similarity), shrinkage, min_support, floor=-np.inf)
        if measure.similarity.values == "residuals":
            baseline = baseline._fitted_on(feedback, n_jobs)
        search = _search(feedback, baseline, by, measure)
        starts, columns, weights = search.nearest(k, "Pass a smaller k, or a higher min_support.")
    # SciPy widens the columns to match the offsets, and scikit-learn refuses wide ones.
    starts = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)
    shape = search.n_candidates, search.n_candidates
    matrix = scipy.sparse.csr_array((weights[:, 0], columns.view(np.int32), starts), shape)
    return matrix.tocsc().tocsr()  # There and back sorts each row's columns in linear time.


def nearest_items(
    feedback: Feedback,
    baseline: Baseline,
    k: int,
    shrinkage: float,
    similarity: SimilarityChoice = "pearson_baseline",
) -> TopLists:
    """S^k(i) for every item, by positive similarities only.

    The lists are `min(k, items − 1)` wide, and at least 1. `baseline` is fitted on `feedback`.
    """
    shape = (feedback.n_items, max(min(int(k), feedback.n_items - 1), 1))

    def find() -> TopLists:
        purpose = f"Keeping {shape[1]:,} neighbours for each of {shape[0]:,} items"
        require_memory(8 * shape[0] * shape[1], purpose, "Use a smaller k.")
        search = item_search(feedback, baseline, shrinkage, similarity)
        lists = search.nearest(k, "Use a smaller k.", best_first=True)
        del search  # It may hold the whole table.
        top = TopLists(np.full(shape, UNKNOWN, np.int32), np.full(shape, -np.inf, np.float32))
        filled = np.arange(shape[1]) < np.diff(lists.starts)[:, np.newaxis]
        top.codes[filled], top.scores[filled] = lists.columns, lists.values[:, 0]
        return top

    chosen = as_similarity(similarity)
    measure: Any = type(chosen), joblib.hash(chosen.settings())
    settings = (k, shrinkage, baseline.reg_user, baseline.reg_item, baseline.n_epochs, measure)
    return shared("Neighbours", feedback, settings, find)


def item_search(
    feedback: Feedback,
    baseline: Baseline,
    shrinkage: float,
    similarity: SimilarityChoice = "pearson_baseline",
) -> Search:
    """The search behind `nearest_items`."""
    return _search(feedback, baseline, "item", Measure(as_similarity(similarity), shrinkage))


def item_similarities(
    feedback: Feedback,
    baseline: Baseline,
    items: Codes,
    shrinkage: float,
    similarity: SimilarityChoice = "pearson_baseline",
) -> Floats:
    """Its similarities as dense rows, with −inf for no neighbour."""
    search = item_search(feedback, baseline, shrinkage, similarity)
    return search.dense_rows(items, feedback.n_items)


def _search(feedback: Feedback, baseline: Baseline, side: Side, measure: Measure) -> Search:
    values = ComparedValues(measure.similarity.values, side, feedback).of(feedback, baseline)
    return Search(feedback.by_user(values), feedback.n_items, side, measure)


class _DotProduct(Similarity):
    def weight(self, s: Sums) -> float:
        return s.ab


def gram_matrix(rows: Rows, n_columns: int) -> Floats:
    """XᵀX as a dense array. To weigh a row by w, scale it by √w."""
    search = Search(rows, n_columns, "item", Measure(_DotProduct(), floor=-np.inf, absent=0.0))
    gram = search.table()
    np.fill_diagonal(gram, search.moments.squares)
    return gram


def problem_without_values(similarity: SimilarityChoice) -> str | None:
    """Why a similarity can't be used on data with no rating values, or None if it can."""
    if not as_similarity(similarity).needs_ratings:
        return None
    return (
        f"similarity={similarity!r} needs rating values, and this data has only users and items. "
        "Add a rating column, or use 'cosine' or 'jaccard'."
    )


@dataclass
class ComparedValues:
    """What a similarity compares. Columns' means and the usual weight are those of `trained`."""

    kind: ValueKind
    side: Side
    trained: Feedback

    def of(self, feedback: Feedback, baseline: Baseline) -> Floats:
        """For each entry. NaN takes no part. Only "residuals" reads `baseline`."""
        if self.kind == "ones":
            return np.ones_like(feedback.values)
        if self.trained.n_ratings == 0:
            return self.of_clicks(feedback)
        if self.kind == "centered":
            return _less_means(feedback, self.side, _means(feedback, self.side))
        if self.kind == "adjusted":
            return _less_means(feedback, self._columns, self._column_means)
        return baseline.residuals() if self.kind == "residuals" else feedback.values

    def of_clicks(self, feedback: Feedback) -> Floats:
        """log₂(1 + weight / usual), so that a thousand plays of one song don't drown the rest."""
        if feedback.weights is None:
            return np.ones_like(feedback.values)
        values = np.log1p(feedback.weights / np.float64(self._usual_weight)) / np.log(2)
        return np.where(feedback.seen, values, 1).astype(np.float32)

    @cached_property
    def _usual_weight(self) -> float:
        weights = self.trained.weights
        return 1.0 if weights is None else float(np.median(weights[self.trained.seen]))

    @property
    def _columns(self) -> Side:
        return "user" if self.side == "item" else "item"

    @cached_property
    def _column_means(self) -> Doubles:
        return _means(self.trained, self._columns)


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


def check_similarity(
    similarity: SimilarityChoice, feedback: Feedback, baseline: Baseline, side: Side
) -> None:
    """Raise `AssertionError` unless a measure of one's own is sound among the busiest vectors."""
    if not isinstance(similarity, Similarity):
        return
    search = _search(feedback, baseline, side, Measure(similarity, floor=-np.inf))
    codes = np.argsort(-search.moments.counts, kind="stable")[:_N_CHECKED].astype(np.int32)
    pairs = list(permutations(range(len(codes)), 2))
    compiled = search.dense_rows(codes, search.n_candidates)[:, codes]
    found = np.nan_to_num([compiled[pair] for pair in pairs], neginf=0)

    starts, columns, values = search.vectors
    vectors = np.full((len(codes), len(search.candidates.starts) - 1), np.nan)
    for vector, code in zip(vectors, codes, strict=True):
        entries = slice(starts[code], starts[code + 1])
        vector[columns[entries]] = values[entries]
    with np.errstate(all="ignore"):
        plain = np.array([_plain_weight(similarity, vectors[a], vectors[b]) for a, b in pairs])

    name = f"{type(similarity).__name__}.weight"
    if np.isposinf(plain).any():
        raise AssertionError(f"{name} is infinite for some pairs. Does it divide by 0?")
    # float32's sums may put a few pairs on the other side of a threshold in the formula.
    if np.isclose(found, np.nan_to_num(plain, neginf=0), rtol=1e-3, atol=1e-5).mean() < 0.9:
        raise AssertionError(
            f"{name} gives other values when compiled than in Python. It must depend only on s "
            "and its settings: no random numbers, and no globals that change."
        )
    if not (found > 0).any():
        raise AssertionError(f"{name} is above 0 for no pair, so nothing has a neighbour.")


def _plain_weight(similarity: Similarity, first: Doubles, second: Doubles) -> float:
    has_a, has_b = ~np.isnan(first), ~np.isnan(second)
    a, b, n = first[has_a & has_b], second[has_a & has_b], np.float64(np.sum(has_a & has_b))
    if n == 0:
        return 0.0
    whole = first[has_a], second[has_b]
    sizes = [np.float64(size(each)) for size in (len, np.linalg.norm, np.mean) for each in whole]
    shared_sums = n, a @ b, a @ a, b @ b, a.sum(), b.sum(), (a - b) @ (a - b)
    try:
        return float(similarity.weight(Sums._make([*shared_sums, *sizes, np.float64(len(first))])))
    except (ValueError, ZeroDivisionError):  # Such as math.log(0), which a kernel takes for −inf.
        return np.nan
