"""List models whose scores are x W: the user's row of X, times weights between items."""

import numpy as np

from cfnumba.arrays import Codes, Floats
from cfnumba.jit.sparse import Indices, Offsets, Rows
from cfnumba.models.core.model import Contribution
from cfnumba.models.core.state import learned
from cfnumba.models.lists.base import ListModel, liked_terms, only_positive
from cfnumba.models.lists.sparse import (
    check_sparse,
    entries_in_column,
    power,
    relative,
    row_sums,
    scaled,
    times_sparse,
    unit_rows,
)


class LinearListModel(ListModel):
    """Nothing is learned about a user, so fold-in is free, and x_j W_ji is item j's exact share.

    It keeps one sparse matrix with a row for each item. That is W, unless a subclass forms W in
    its own way, in `_times_weights` and `_weights_to`.
    """

    starts_: Offsets = learned("row bounds", dtype=np.int64)
    columns_: Indices = learned("stored values", dtype=np.uint32)
    values_: Floats = learned("stored values")

    @property
    def _stored(self) -> Rows:
        return Rows(self.starts_, self.columns_, self.values_)

    def _store(self, matrix: Rows) -> None:
        self.starts_, self.columns_, self.values_ = matrix

    def _n_stored_columns(self) -> int:
        return self.feedback_.n_items

    def _times_weights(self, x: Rows) -> Floats:
        """x W for some rows."""
        return times_sparse(x, self._stored, self.feedback_.n_items)

    def _weights_to(self, item: int, sources: Indices) -> Floats:
        """Some entries of one column of W."""
        return entries_in_column(self._stored, item)[sources]

    def _scores(self, users: Codes) -> Floats:
        return self._times_weights(self._likings(users))

    def _reasons(self, user: int, item: int) -> list[Contribution]:
        x = self._likings_of(user)
        return liked_terms(x, x.values * self._weights_to(item, x.columns))

    def _similar_items(self, items: Codes) -> Floats:
        """The scores of someone who likes that item alone."""
        return only_positive(self._times_weights(unit_rows(items)))

    def _check_state(self) -> None:
        super()._check_state()
        check_sparse(self._stored, self.feedback_.n_items, self._n_stored_columns())


def with_users_damped(X: Rows, damping: float) -> Rows:
    """In XᵀX a user then counts (the mean d / d_u) to this power, where d_u is the sum of row u."""
    return scaled(X, rows=power(relative(row_sums(X)), -damping / 2))


def noise_level(X: Rows, n_items: int) -> float:
    """The root of the mean diagonal entry of XᵀX, which the best ridge penalty follows."""
    return float(np.sqrt(np.square(X.values).sum(dtype=np.float64) / n_items)) or 1.0
