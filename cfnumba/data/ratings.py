"""`Ratings`: the user's own ids outside, compact arrays inside."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from cfnumba.arrays import Doubles, Integers
from cfnumba.data.coded import CodedRows
from cfnumba.data.columns import Column, frame_columns
from cfnumba.data.duplicates import Duplicates, merge_duplicates
from cfnumba.data.ids import encode_ids
from cfnumba.data.times import pack_times, to_seconds, unpack_times
from cfnumba.data.values import Scale, resolve_scale, to_values
from cfnumba.errors import DataError, notify

# Four months into 1970: below any real time, and above any real rating.
_EARLIEST_QUERY_TIME = 1e7


class Ratings(CodedRows):
    """Rows of user, item, rating and time, in the order given: 12 bytes a row, 16 with times.

    A row with no rating is implicit feedback. Every id in `user_ids` and `item_ids` has a row.
    Make one with `from_frame`, `from_arrays`, `from_sparse` or `read_ratings`.
    """

    @classmethod
    def from_arrays(
        cls,
        users: Iterable[Any],
        items: Iterable[Any],
        ratings: Any = None,
        times: Any = None,
        *,
        weights: Any = None,
        unrated: float | None = None,
        scale: Scale | None = None,
        duplicates: Duplicates = "last",
    ) -> "Ratings":
        """Ratings from columns of equal length. `scale` defaults to the range of the data."""
        user_ids, user_codes = encode_ids(users, "user")
        item_ids, item_codes = encode_ids(items, "item")
        values = to_values(np.full(len(user_codes), np.nan) if ratings is None else ratings)
        lengths = {"users": len(user_codes), "items": len(item_codes), "ratings": len(values)}
        if unrated is not None:
            values[values == np.float32(unrated)] = np.nan
        if weights is not None:
            weights = np.nan_to_num(to_values(weights, "weight"), nan=1)
            lengths["weights"] = len(weights)
        packed, time_problem = None, None
        if times is not None:
            lengths["times"] = len(times)
            try:
                packed = pack_times(to_seconds(times))
            except DataError as error:
                time_problem = str(error)
        if len(set(lengths.values())) > 1:
            raise DataError(f"The columns must be equally long, but their lengths are {lengths}.")
        scale = resolve_scale(values, scale)
        rows = cls(user_ids, item_ids, user_codes, item_codes, values, scale, packed, time_problem)
        rows = merge_duplicates(rows, duplicates, weights)
        if duplicates != "keep" and rows.n_implicit and rows.n_ratings:
            notify(
                f"Found no rating in {rows.n_implicit:,} of the rows: they are implicit feedback."
            )
        return rows

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        *,
        user: Column | None = None,
        item: Column | None = None,
        rating: Column | None = None,
        time: Column | None = None,
        scale: Scale | None = None,
        duplicates: Duplicates = "last",
    ) -> "Ratings":
        """Ratings from a frame. Columns that are not named here are found by their usual names."""
        columns = frame_columns(frame, user=user, item=item, rating=rating, time=time)
        return cls.from_arrays(*columns, scale=scale, duplicates=duplicates)

    @classmethod
    def from_sparse(
        cls,
        matrix: Any,
        *,
        user_ids: Iterable[Any] | None = None,
        item_ids: Iterable[Any] | None = None,
        scale: Scale | None = None,
        duplicates: Duplicates = "last",
    ) -> "Ratings":
        """Ratings from a users × items SciPy matrix. Every stored entry counts, zeros too."""
        if not scipy.sparse.issparse(matrix) or matrix.ndim != 2:
            raise DataError("from_sparse takes a SciPy sparse matrix of users × items.")
        entries = matrix.tocoo()
        users = _label(entries.row, user_ids, entries.shape[0], "user_ids")
        items = _label(entries.col, item_ids, entries.shape[1], "item_ids")
        return cls.from_arrays(users, items, entries.data, scale=scale, duplicates=duplicates)

    def __repr__(self) -> str:
        return (
            f"<Ratings{' (synthetic)' if self.synthetic else ''}: {self.n_ratings:,} ratings, "
            f"{self.n_implicit:,} implicit pairs, {self.n_users:,} users, {self.n_items:,} items>"
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of `to_frame()`."""
        return len(self), 3 + (self.times is not None) + (self.weights is not None)

    @property
    def user_ids(self) -> NDArray[Any]:
        return self.users.labels.copy()

    @property
    def item_ids(self) -> NDArray[Any]:
        return self.items.labels.copy()

    def seconds(self) -> Doubles:
        """Each row's time in seconds since 1970, or NaN."""
        return np.full(len(self), np.nan) if self.times is None else unpack_times(self.times)

    def why_no_time(self) -> str | None:
        """Why the times can't order these rows, or None if they can."""
        if self.times is None or len(self) == 0:
            return self.time_problem or "The data has no times. Add a time column."
        known = self.times[self.times != np.iinfo(self.times.dtype).min]
        if len(known) == 0 or known.min() == known.max():
            return "Every time in the data is the same. Use data with real times."
        return None

    def to_frame(self) -> pd.DataFrame:
        """Columns user, item and rating, and time (UTC) if there is one."""
        columns = {
            "user": self.users.labels[self.user_codes],
            "item": self.items.labels[self.item_codes],
            "rating": self.values,
        }
        if self.times is not None:
            columns["time"] = self.seconds().astype("datetime64[s]")
        if self.weights is not None:
            columns["weight"] = self.weights
        return pd.DataFrame(columns)

    def to_sparse(self) -> scipy.sparse.csr_array:
        """Users × items, in id order. A rating of 0 is stored, and an implicit pair is a NaN."""
        single = merge_duplicates(self, "last")
        entries = single.values
        if self.scale is None:
            entries = np.ones_like(entries) if single.weights is None else single.weights
        return scipy.sparse.csr_array(
            (entries, (single.user_codes, single.item_codes)),
            shape=(self.n_users, self.n_items),
        )


def _label(positions: Integers, ids: Iterable[Any] | None, size: int, name: str) -> NDArray[Any]:
    if ids is None:
        return positions
    vocabulary, codes = encode_ids(ids, name.removesuffix("_ids"))
    if len(codes) != size or len(vocabulary) != size:
        raise DataError(f"{name} must hold {size:,} distinct ids, to match the matrix.")
    return vocabulary.labels[codes[positions]]


def as_ratings(data: Any, y: Any = None, *, duplicates: Duplicates = "last") -> Ratings:
    """`Ratings` from whatever a model accepts: `Ratings`, a frame, a matrix, or rows.

    Rows are user, item, rating and time, the last two optional. With `y` they hold no rating.
    `duplicates="keep"` takes rows as they are, to be scored rather than learned from.
    """
    if isinstance(data, Ratings):
        if y is None:
            return data
        values = to_values(y)
        if len(values) != len(data):
            raise DataError(f"y has {len(values):,} ratings for {len(data):,} rows.")
        same = np.array_equal(values, data.values, equal_nan=True)
        return data if same else replace(data, values=values, scale=resolve_scale(values, None))
    if scipy.sparse.issparse(data):
        return as_ratings(Ratings.from_sparse(data, duplicates=duplicates), y)
    frame = data if isinstance(data, pd.DataFrame) else _rows_to_frame(data)
    users, items, ratings, times = frame_columns(
        frame, rated=y is None, pairs_only=duplicates == "keep"
    )
    ratings = ratings if y is None else y
    return Ratings.from_arrays(users, items, ratings, times, duplicates=duplicates)


def as_queries(data: Any) -> Ratings:
    """Rows to predict. Of three unnamed columns, the last is a rating to ignore or a time."""
    if isinstance(data, Ratings) or scipy.sparse.issparse(data):
        return as_ratings(data, duplicates="keep")
    frame = data if isinstance(data, pd.DataFrame) else _rows_to_frame(data)
    rated = list(frame.columns) != [0, 1, 2] or not _holds_times(frame[2])
    users, items, _, times = frame_columns(frame, rated=rated, pairs_only=True)
    return Ratings.from_arrays(users, items, times=times, duplicates="keep")


def _holds_times(column: pd.Series) -> bool:
    numbers = pd.to_numeric(column, errors="coerce")
    return not numbers.between(-_EARLIEST_QUERY_TIME, _EARLIEST_QUERY_TIME).any()


def _rows_to_frame(rows: Any) -> pd.DataFrame:
    table = rows if isinstance(rows, np.ndarray) else None
    if table is None and isinstance(rows, Iterable) and not isinstance(rows, str):
        table = np.array(list(rows) or np.empty((0, 2)), dtype=object)
    if table is None or table.ndim != 2 or not 2 <= table.shape[1] <= 4:
        raise DataError(
            "Expected Ratings, a frame, or rows of equal length such as [(user, item), ...]. "
            "For a file, use read_ratings."
        )
    return pd.DataFrame(table)
