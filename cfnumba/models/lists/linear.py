"""List models whose scores are x W: the user's row of X, times weights between items."""

import numpy as np
from scipy.sparse import csr_array

from cfnumba.arrays import Codes, Floats
from cfnumba.data.feedback import Feedback
from cfnumba.jit.sparse import Indices, Offsets, Rows
from cfnumba.models.core.epochs import Monitor
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.state import learned
from cfnumba.models.lists.added_weights import added_weights, choose_yardsticks
from cfnumba.models.lists.base import ListModel, liked_terms, only_positive
from cfnumba.models.lists.sparse import (
    check_sparse,
    column_sums,
    kept_entries,
    power,
    times_sparse,
    to_scipy,
    unit_rows,
)


class LinearListModel(ListModel):
    """Nothing is learned about a user, so fold-in is free, and x_j W_ji is item j's exact share.

    It keeps one sparse matrix with a row for each trained item. That is W, unless a subclass forms
    W in its own way, in `_times_weights` and `_weights_between`.
    """

    starts_: Offsets = learned("row bounds", dtype=np.int64)
    columns_: Indices = learned("stored values", dtype=np.uint32)
    values_: Floats = learned("stored values")
    trained_popularity_: Floats = learned("trained items")
    """`popularity_` as it was in the fit. Items that were added later have higher codes."""
    added_items_: Codes = learned("added items", dtype=np.int32, indexes="items", optional=True)
    added_weights_: csr_array = learned()
    """Items × items: what is added to W for the `added_items_`."""

    def _fit(self, feedback: Feedback, monitor: Monitor) -> None:
        super()._fit(feedback, monitor)
        self.trained_popularity_, self.added_items_ = self.popularity_, np.empty(0, dtype=np.int32)
        self.added_weights_ = csr_array((0, 0), dtype=np.float32)

    def _learn_items(self, X: Rows, items: Codes) -> None:
        """Earlier additions are learned again, so that they have weights with these too."""
        self.added_items_ = added = np.union1d(self.added_items_, items)
        now, trained = column_sums(X, self.feedback_.n_items), self.trained_popularity_
        # Newcomers make every item more popular, and W stands for that much already.
        expected = np.zeros_like(now)
        expected[: len(trained)] = trained * (now[: len(trained)].sum() / (trained.sum() or 1))
        new_shares = np.zeros_like(now)
        new_shares[added] = ((now - expected) * power(now, -1))[added].clip(0, 1)
        yardsticks = choose_yardsticks(now[: len(trained)] * (trained > 0))
        columns = np.ascontiguousarray(self._weights_between(slice(None), yardsticks))
        self.added_weights_ = added_weights(X, now, new_shares, yardsticks, columns)

    @property
    def _stored(self) -> Rows:
        return Rows(self.starts_, self.columns_, self.values_)

    def _store(self, matrix: Rows) -> None:
        self.starts_, self.columns_, self.values_ = matrix

    def _n_stored_columns(self) -> int:
        return len(self.trained_popularity_)

    def _times_weights(self, x: Rows) -> Floats:
        """x W for some rows, among the trained items."""
        return times_sparse(x, self._stored, len(self.trained_popularity_))

    def _weights_between(self, sources: Indices | slice, items: Codes) -> Floats:
        """The rows `sources` of W, in the columns `items`."""
        return to_scipy(self._stored, len(self.trained_popularity_))[:, items].toarray()[sources]

    def _times_all_weights(self, x: Rows) -> Floats:
        n_items, n_trained = self.feedback_.n_items, len(self.trained_popularity_)
        scores = self._times_weights(kept_entries(x, x.columns < n_trained))
        if n_items > n_trained:
            scores = np.pad(scores, [(0, 0), (0, n_items - n_trained)])
        if size := self.added_weights_.shape[0]:
            added = to_scipy(kept_entries(x, x.columns < size), size) @ self.added_weights_
            scores[:, :size] += added.toarray()
        return scores

    def _scores(self, users: Codes) -> Floats:
        return self._times_all_weights(self._likings(users))

    def _reasons(self, user: int, item: int) -> list[Contribution]:
        x, weights = self._likings_of(user), np.zeros_like(self.popularity_)
        if item < (n_trained := len(self.trained_popularity_)):
            sources = x.columns[x.columns < n_trained]
            weights[sources] = self._weights_between(sources, np.array([item]))[:, 0]
        if item < (size := self.added_weights_.shape[0]):
            weights[:size] += self.added_weights_[:, [item]].toarray()[:, 0]
        return liked_terms(x, x.values * weights[x.columns])

    def _similar_items(self, items: Codes) -> Floats:
        """The scores of someone who likes that item alone."""
        return only_positive(self._times_all_weights(unit_rows(items)))

    def _check_state(self) -> None:
        super()._check_state()
        n_trained, (height, width) = len(self.trained_popularity_), self.added_weights_.shape
        check_sparse(self._stored, n_trained, self._n_stored_columns())
        if height != width or max(width, n_trained) > self.feedback_.n_items:
            raise ValueError("there is a fault in the number of items that have weights")
