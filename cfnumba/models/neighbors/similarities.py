"""Similarities as a result in themselves, and as the sets S^k(i) of the learned models."""

from typing import Any

import numpy as np
import scipy.sparse

from cfnumba.arrays import UNKNOWN, Codes, Floats
from cfnumba.checks import check_value
from cfnumba.data.feedback import Feedback
from cfnumba.data.ratings import as_ratings
from cfnumba.errors import DataError
from cfnumba.jit.threads import use_threads
from cfnumba.memory import require_memory
from cfnumba.models.baselines.baseline import Baseline
from cfnumba.models.core.model import Side
from cfnumba.models.core.parameters import Count, CountOrZero, Jobs, NonNegative
from cfnumba.models.core.ranking import TopLists
from cfnumba.models.core.sharing import shared
from cfnumba.models.neighbors.lists import as_matrix
from cfnumba.models.neighbors.measures import (
    FORMS,
    Similarity,
    compared_values,
    objection_without_values,
)
from cfnumba.models.neighbors.search import Criteria, Search
from cfnumba.models.neighbors.similarity_kernels import CORRELATION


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
    """Items × items in the order of `ratings.item_ids`, or the same for users.

    A row holds its `k` highest similarities, or all of them; zeros and the diagonal are left out.
    For a pair with n columns in common, each is multiplied by n / (n + `shrinkage`), and is 0
    where n is below `min_support`. docs/models.md defines the measures.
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
    if rows.n_ratings == 0 and (objection := objection_without_values(similarity)):
        raise DataError(objection)
    with use_threads(n_jobs):
        feedback = Feedback.from_ratings(rows)
        if similarity == "pearson_baseline":
            baseline = baseline._fitted_on(feedback, n_jobs)
        values = compared_values(similarity, by, feedback, feedback, baseline)
        criteria = Criteria(FORMS[similarity], shrinkage, min_support, floor=-np.inf)
        search = Search.among(by, feedback, values, criteria)
        lists = search.all_lists(k, "Pass a smaller k, or a higher min_support.")
    matrix = as_matrix(lists, search.n_candidates)
    matrix.sort_indices()
    return matrix


def nearest_items(feedback: Feedback, baseline: Baseline, k: int, shrinkage: float) -> TopLists:
    """S^k(i) for every item: by shrunk `pearson_baseline`, and positive similarities only.

    The lists are `min(k, items − 1)` wide, and at least 1. `baseline` is fitted on `feedback`.
    """
    shape = (feedback.n_items, max(min(k, feedback.n_items - 1), 1))

    def find() -> TopLists:
        purpose = f"Keeping {shape[1]:,} neighbours for each of {shape[0]:,} items"
        require_memory(8 * shape[0] * shape[1], purpose, "Use a smaller k.")
        top = TopLists(np.full(shape, UNKNOWN, np.int32), np.full(shape, -np.inf, np.float32))
        search = _item_search(feedback, baseline, shrinkage)
        for part, lists in search.batches(search.every_vector(), k, best_first=True):
            filled = np.arange(shape[1]) < np.diff(lists.starts)[:, np.newaxis]
            top.codes[part][filled], top.scores[part][filled] = lists.codes, lists.weights
        return top

    settings = (k, shrinkage, baseline.reg_user, baseline.reg_item, baseline.n_epochs)
    return shared("Neighbours", feedback, settings, find)


def item_similarities(
    feedback: Feedback, baseline: Baseline, items: Codes, shrinkage: float
) -> Floats:
    """The similarities behind `nearest_items`, as dense rows with −inf for no neighbour."""
    return _item_search(feedback, baseline, shrinkage).dense_rows(items, feedback.n_items)


def _item_search(feedback: Feedback, baseline: Baseline, shrinkage: float) -> Search:
    return Search.among("item", feedback, baseline.residuals(), Criteria(CORRELATION, shrinkage))
