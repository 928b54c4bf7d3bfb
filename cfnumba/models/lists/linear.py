"""List models whose scores are x W: the user's row of X, times weights between items."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Feedback
from cfnumba.jit.sparse import Indices, Offsets, Rows
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.state import item_cache, learned
from cfnumba.models.lists.base import ListModel, liked_terms, only_positive
from cfnumba.models.lists.regression import added_weights, choose_calibration_items
from cfnumba.models.lists.sparse import (
    column_sums,
    from_scipy,
    kept_entries,
    n_rows,
    power,
    times_sparse,
    to_scipy,
    unit_rows,
)

Recency = Annotated[float, Field(ge=0, le=8)]


class LinearListModel(ListModel):
    """Nothing is learned about a user, so fold-in is free, and x_j W_ji is item j's exact share.

    It keeps one sparse matrix with a row for each trained item. That is W, unless a subclass forms
    W in its own way, in `_times_weights` and `_weights_between`.
    """

    recency: Recency = 0.0
    """π. In a user's scores, an item that t of their others came after counts (1 + t)^-π."""

    starts_: Offsets = learned("row bounds", dtype=np.int64)
    columns_: Indices = learned("stored values", dtype=np.uint32)
    values_: Floats = learned("stored values")
    trained_popularity_: Floats = learned("trained items")
    """`popularity_` as it was in the fit. Items that were added later have higher codes."""
    added_items_: Codes = learned("added items", dtype=np.int32, indexes="items", optional=True)
    added_weights_: csr_array = learned()
    """Items × items: what is added to W for the `added_items_`."""

    _scoring_parameters: ClassVar[tuple[str, ...]] = ("recency",)
    _term: ClassVar[str] = "liked"
    """What `explain` calls the share of one of the user's items."""

    @property
    def _uses_time(self) -> bool:
        return super()._uses_time or self.recency > 0

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        super()._fit(feedback, monitor)
        self.trained_popularity_, self.added_items_ = self.popularity_, np.empty(0, dtype=np.int32)
        self.added_weights_ = csr_array((0, 0), dtype=np.float32)

    def _add_items(self, items: Codes) -> None:
        if len(changed := self._recount(items)):
            self._learn_items(self._preferences(), changed)

    def _learn_items(self, X: Rows, items: Codes) -> None:
        """Earlier additions are learned again, so that they have weights with these too."""
        self.added_items_ = added = np.union1d(self.added_items_, items)
        now, trained = column_sums(X, self.feedback_.n_items), self.trained_popularity_
        # Newcomers make every item more popular, and W stands for that much already.
        expected = np.zeros_like(now)
        expected[: len(trained)] = trained * (now[: len(trained)].sum() / (trained.sum() or 1))
        new_shares = np.zeros_like(now)
        new_shares[added] = ((now - expected) * power(now, -1))[added].clip(0, 1)
        calibration_items = choose_calibration_items(now[: len(trained)] * (trained > 0))
        columns = np.ascontiguousarray(self._weights_between(slice(None), calibration_items))
        self.added_weights_ = added_weights(X, now, new_shares, calibration_items, columns)

    @property
    def _stored(self) -> Rows:
        return Rows(self.starts_, self.columns_, self.values_)

    def _store(self, matrix: Rows) -> None:
        self.starts_, self.columns_, self.values_ = matrix

    def _n_stored_columns(self) -> int:
        return len(self.trained_popularity_)

    def _history(self, users: Codes) -> Rows:
        """The rows x that W is multiplied by. A column may come several times, and then adds up."""
        return self._preferences(users, self.recency)

    def _times_weights(self, x: Rows) -> Floats:
        """x W for some rows, among the trained items."""
        return times_sparse(x, self._stored, len(self.trained_popularity_))

    def _weights_between(self, sources: Indices | slice, items: Codes) -> Floats:
        """The rows `sources` of W, in the columns `items`."""
        return self._stored_matrix[sources][:, items].toarray()

    @item_cache
    def _stored_matrix(self) -> csr_array:
        return to_scipy(self._stored, self._n_stored_columns())

    @item_cache
    def _added_rows(self) -> Rows:
        return from_scipy(self.added_weights_)

    def _times_all_weights(self, x: Rows) -> Floats:
        n_items, n_trained = len(self.popularity_), len(self.trained_popularity_)
        if n_items == n_trained:
            scores = self._times_weights(x)
        else:
            scores = np.zeros((n_rows(x), n_items), dtype=np.float32)
            scores[:, :n_trained] = self._times_weights(kept_entries(x, x.columns < n_trained))
        if size := self.added_weights_.shape[0]:
            scores += times_sparse(kept_entries(x, x.columns < size), self._added_rows, n_items)
        return scores

    def _scores(self, users: Codes) -> Floats:
        scores = self._times_all_weights(self._history(users))
        scores += self._tie_breaks
        return scores

    def _reasons(self, user: int, item: int) -> list[Contribution]:
        history = to_scipy(self._history(np.array([user], np.int32)), len(self.popularity_))
        history.sum_duplicates()
        x, weights = from_scipy(history), np.zeros_like(self.popularity_)
        if item < (n_trained := len(self.trained_popularity_)):
            sources = x.columns[x.columns < n_trained]
            weights[sources] = self._weights_between(sources, np.array([item]))[:, 0]
        if item < (size := self.added_weights_.shape[0]):
            weights[:size] += self.added_weights_[:, [item]].toarray()[:, 0]
        return liked_terms(x, x.values * weights[x.columns], self._term)

    def _similar_items(self, items: Codes) -> Floats:
        """The scores of someone who likes that item alone."""
        return only_positive(self._times_all_weights(unit_rows(items)))

    def _check_state(self) -> None:
        super()._check_state()
        if self.recency and self.feedback_.times is None:
            raise ValueError("a model with a recency should have the times of its rows")
        n_trained, (height, width) = len(self.trained_popularity_), self.added_weights_.shape
        starts, columns, _ = self._stored
        covers = len(starts) == n_trained + 1 and starts[0] == 0 and starts[-1] == len(columns)
        is_ordered = covers and (starts[1:] >= starts[:-1]).all()
        if not is_ordered or (columns >= self._n_stored_columns()).any():
            raise ValueError("a sparse matrix of weights points outside its rows or columns")
        if height != width or max(width, n_trained) > self.feedback_.n_items:
            raise ValueError(f"there should be weights for at most {self.feedback_.n_items} items")
