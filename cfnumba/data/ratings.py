"""`Ratings`: the user's own ids outside, compact arrays inside."""

import html
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from cfnumba.arrays import Doubles, Integers
from cfnumba.data.assembly import assemble
from cfnumba.data.coded import CodedRows
from cfnumba.data.columns.names import are_numbered
from cfnumba.data.columns.options import Column, Options
from cfnumba.data.events import Duplicates
from cfnumba.data.frames import as_column, as_frame, is_frame, read_frame
from cfnumba.data.ids import encode_ids
from cfnumba.data.times import as_datetimes, lacks_time, unpack_times
from cfnumba.data.values import ENOUGH_TO_JUDGE, LARGEST_RATING, Scale, resolve_scale, to_values
from cfnumba.errors import DataError

# Four months into 1970: below any real time, and above any real rating.
_EARLIEST_QUERY_TIME = 1e7
_ROWS_SHOWN = 10


class Ratings(CodedRows):
    """Rows of user, item and rating, perhaps with times and weights, in the order given.

    A row with no rating is implicit feedback: the user saw the item. Data with no ratings at all
    is a click log. There is one row for each user and item, and the events behind it are kept
    too. A row takes 12 bytes, and 4 more for a time or a weight. It can't be changed;
    `ratings[rows]` takes some rows by position, slice or mask.

    Make one with `from_frame`, `from_arrays`, `from_sparse` or `read_ratings`. The constructor
    takes the arrays as they are kept inside, and these are its attributes too.

    Parameters
    ----------
    users, items : Vocabulary
        The distinct ids.
    user_codes, item_codes : int32 array
        Each row's position among those ids.
    values : float32 array
        Each row's rating, or NaN.
    scale : (float, float) or None
        What predictions are clipped to. None in a click log.
    times : array, optional
        Each row's time, packed; read them through `seconds`.
    time_problem : str, optional
        Why a time column could not be read. It stops only the work that uses time.
    synthetic : bool
        Whether `make_ratings` made the rows.
    weights : float32 array, optional
        How much each row counts, such as a quantity. None if all count once.
    events : Events, optional
        The rows as they were given, where they had to be merged. See `to_frame(events=True)`.
    event_weights, duplicates
        The options that it was read with.
    from_matrix, from_baskets : bool
        Whether the ids are positions in a matrix; whether these are all of a file of baskets.
    split : {"random", "time", "last-n"}, optional
        How a split cut off this training set.

    Examples
    --------
    >>> ratings = cf.Ratings.from_arrays(["ana", "ana", "bo"], ["Heat", "Up", "Up"], [4, 5, 3])
    >>> ratings[:2]
    <Ratings: 2 ratings, 0 implicit pairs, 1 users, 2 items>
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
        """Ratings from columns of equal length.

        Parameters
        ----------
        users, items : array-like
            The ids, as numbers or text.
        ratings : array-like, optional
            Numbers, with NaN or None for no rating. Without them this is a click log.
        times : array-like, optional
            Datetimes, dates as text, or seconds since 1970 or a finer unit.
        weights : array-like, optional
            How much each row counts. A pair's weights add up, so a return is negative.
        unrated, scale, duplicates
            As in `read_ratings`.

        Examples
        --------
        >>> cf.Ratings.from_arrays(["ana", "bo"], ["tea", "tea"], weights=[3, 1]).weights.tolist()
        [3.0, 1.0]
        """
        given = {"rating": ratings, "time": times, "weight": weights}
        columns = {"user": users, "item": items} | {r: c for r, c in given.items() if c is not None}
        weight = None if weights is None else "weights"
        options = Options(weight=weight, unrated=unrated, scale=scale, duplicates=duplicates)
        return assemble(cls, {role: as_column(each) for role, each in columns.items()}, options)

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        *,
        user: Column | None = None,
        item: Column | None = None,
        rating: Column | None = None,
        time: Column | None = None,
        weight: Column | None = None,
        event_weights: Mapping[str, float] | None = None,
        unrated: float | None = None,
        date_format: str | None = None,
        grid: bool = False,
        scale: Scale | None = None,
        duplicates: Duplicates = "last",
    ) -> "Ratings":
        """Ratings from a table. Columns that are not chosen here are found by their usual names.

        Parameters
        ----------
        frame : frame, dict of columns, or list of dicts
            From pandas, polars or any other library that speaks Arrow. The ids may be in a named
            index, and it may be a pivot table.
        user, item, rating, time, weight
            Columns, as in `read_ratings`.
        event_weights, unrated, date_format, grid, scale, duplicates
            As in `read_ratings`.

        Examples
        --------
        >>> cf.Ratings.from_frame([{"who": "ana", "film": "Up", "stars": 4}], user="who")
        <Ratings: 1 ratings, 0 implicit pairs, 1 users, 1 items>
        """
        given = {name: value for name, value in locals().items() if name not in ("cls", "frame")}
        return read_frame(cls, as_frame(frame), Options(**given))

    @classmethod
    def from_sparse(
        cls,
        matrix: Any,
        *,
        user_ids: Iterable[Any] | None = None,
        item_ids: Iterable[Any] | None = None,
        weights: bool = False,
        unrated: float | None = None,
        scale: Scale | None = None,
        duplicates: Duplicates = "last",
    ) -> "Ratings":
        """Ratings from a matrix. Every stored entry counts, and all ones are a click log.

        Stored zeros are refused unless they look like the lowest rating, or `scale` says so.

        Parameters
        ----------
        matrix : SciPy sparse matrix or array
            With a row for each user and a column for each item.
        user_ids, item_ids : array-like, optional
            The id of each row and column. By default, its position.
        weights : bool
            Whether the entries are a click log's weights, such as numbers of plays.
        unrated, scale, duplicates
            As in `read_ratings`.

        Examples
        --------
        >>> from scipy.sparse import csr_array
        >>> cf.Ratings.from_sparse(csr_array([[40, 0], [0, 2]]), weights=True).weights.tolist()
        [40.0, 2.0]
        """
        if not scipy.sparse.issparse(matrix) or matrix.ndim != 2:
            raise DataError("from_sparse takes a SciPy sparse matrix of users × items.")
        entries = matrix.tocoo()
        columns = {
            "user": _label(entries.row, user_ids, entries.shape[0], "user"),
            "item": _label(entries.col, item_ids, entries.shape[1], "item"),
            "weight" if weights else "rating": entries.data,
        }
        if not weights and unrated is None and scale is None:
            _refuse_blanked(entries.data)
        options = Options(unrated=unrated, scale=scale, duplicates=duplicates, fewest_ones=2)
        if_counts = "Use Ratings.from_sparse, with weights=True for weights or scale= for ratings."
        rows = assemble(cls, columns, options, if_counts=if_counts)
        return replace(rows, from_matrix=user_ids is None and item_ids is None)

    def __repr__(self) -> str:
        return (
            f"<Ratings{' (synthetic)' if self.synthetic else ''}: {self.n_ratings:,} ratings, "
            f"{self.n_implicit:,} implicit pairs, {self.n_users:,} users, {self.n_items:,} items>"
        )

    def _repr_html_(self) -> str:
        # With these classes, a notebook doesn't typeset what stands between two dollar signs.
        table = self[:_ROWS_SHOWN].to_frame().to_html(classes="tex2jax_ignore mathjax_ignore")
        more = f"<p>and {len(self) - _ROWS_SHOWN:,} more rows</p>" * (len(self) > _ROWS_SHOWN)
        return f"<p>{html.escape(repr(self)[1:-1])}</p>{table}{more}"

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of `to_frame()`."""
        return len(self), 3 + (self.times is not None) + (self.weights is not None)

    @property
    def user_ids(self) -> NDArray[Any]:
        """The distinct users, sorted."""
        return self.users.labels.copy()

    @property
    def item_ids(self) -> NDArray[Any]:
        """The distinct items, sorted."""
        return self.items.labels.copy()

    def seconds(self) -> Doubles:
        """Each row's time in seconds since 1970, or NaN."""
        return np.full(len(self), np.nan) if self.times is None else unpack_times(self.times)

    def why_no_time(self) -> str | None:
        """Why the times can't order these rows, or None if they can."""
        if self.times is None or self.n_users == 0:
            return self.time_problem or "The data has no times. Add a time column."
        times = self.times if self.events is None else np.append(self.times, self.events.times)
        known = times[~lacks_time(times)]
        if len(known) == 0 or known.min() == known.max():
            return "Every time in the data is the same. Use data with real times."
        return None

    def to_frame(self, *, events: bool = False) -> pd.DataFrame:
        """Columns user, item and rating, and then time (UTC) and weight if there are any.

        With `events` it has the rows as they were given, repeats and returns included.
        """
        rows = self.all_events() if events else self.pairs()
        columns = {
            "user": self.users.labels[rows.users],
            "item": self.items.labels[rows.items],
            "rating": rows.values,
        }
        if rows.times is not None:
            columns["time"] = as_datetimes(unpack_times(rows.times))
        if rows.weights is not None:
            columns["weight"] = rows.weights
        return pd.DataFrame(columns)

    def merged(self) -> "Ratings":
        """With one row a pair, also if it was read with `duplicates="keep"`."""
        policy = "last" if self.duplicates == "keep" else self.duplicates
        return replace(self, duplicates=policy).with_events(self.all_events())

    def to_sparse(self) -> scipy.sparse.csr_array:
        """Users × items, in id order, holding a click log's weights or else the ratings.

        A rating of 0 is stored, and an implicit pair among ratings is a NaN.
        """
        single = self.merged()
        entries = single.values
        if self.scale is None:
            entries = np.ones_like(entries) if single.weights is None else single.weights
        return scipy.sparse.csr_array(
            (entries, (single.user_codes, single.item_codes)), shape=(self.n_users, self.n_items)
        )


def _refuse_blanked(entries: NDArray[Any]) -> None:
    """People drop entries by setting them to 0, but SciPy goes on storing those."""
    if entries.min(initial=1) != 0:
        return
    levels, counts = np.unique(entries[~np.isnan(entries)].astype(float), return_counts=True)
    if counts[0] == 1 and len(entries) < ENOUGH_TO_JUDGE:
        return
    steps = np.diff(levels)
    is_bottom = len(levels) > 2 and steps[0] <= steps[1:].max()
    if not is_bottom or counts[0] - counts[1] > 3 * np.sqrt(counts[:2].sum()):
        raise DataError(
            f"The matrix stores {counts[0]:,} zeros, which would count as ratings of 0. If they "
            "mean no entry, call its eliminate_zeros() first. If they are ratings, use "
            f"Ratings.from_sparse with scale=(0, {levels[-1]:g})."
        )


def _label(positions: Integers, ids: Iterable[Any] | None, size: int, role: str) -> NDArray[Any]:
    if ids is None:
        return positions
    vocabulary, codes = encode_ids(as_column(ids), role)
    if len(codes) != size or len(vocabulary) != size:
        raise DataError(f"{role}_ids must hold {size:,} distinct ids, to match the matrix.")
    return vocabulary.labels[codes[positions]]


def as_ratings(
    data: Any,
    y: Any = None,
    *,
    duplicates: Duplicates = "last",
    rated: bool = False,
    **reading: Any,
) -> Ratings:
    """`Ratings` from whatever a model accepts: `Ratings`, a frame, a matrix, or rows.

    Rows are user, item, rating and time, the last two optional. With `y` they need no rating.
    `duplicates="keep"` takes rows as they are, to be scored rather than learned from. With `y`
    or `rated`, values that are all 1 stay ratings. `reading` has more `Options` for a frame.
    """
    rated = rated or y is not None
    if scipy.sparse.issparse(data):
        scale = (1, 1) if rated and (data.tocoo().data == 1).all() else None
        data = Ratings.from_sparse(data, scale=scale, duplicates=duplicates)
    if isinstance(data, Ratings):
        if y is None:
            return data
        values = to_values(as_column(y))
        if len(values) != len(data):
            raise DataError(f"y has {len(values):,} ratings for {len(data):,} rows.")
        same = np.array_equal(values, data.values, equal_nan=True)
        return data if same else data.with_values(values, resolve_scale(values, None))
    frame, fewest_ones = as_frame(data), np.inf if rated else ENOUGH_TO_JUDGE
    options = Options(duplicates=duplicates, fewest_ones=fewest_ones, **reading)
    if y is not None:
        options = replace(options, rating="none", time=2 if is_triples(frame) else None)
    return _read(frame, options, y, in_order=not is_frame(data))


def as_queries(data: Any) -> Ratings:
    """Rows to predict. Of three unnamed columns, the last is a rating to ignore or a time."""
    if isinstance(data, Ratings):
        return data
    if scipy.sparse.issparse(data):
        return Ratings.from_sparse(data, scale=(-LARGEST_RATING, LARGEST_RATING), duplicates="keep")
    frame = as_frame(data)
    time = 2 if is_triples(frame) and holds_times(frame.iloc[:, 2]) else None
    return _read(frame, Options(rating="none", time=time, duplicates="keep"))


def _read(frame: pd.DataFrame, options: Options, y: Any = None, in_order: bool = True) -> Ratings:
    """For callers such as `fit`, which take none of the options that a refusal may name."""
    try:
        return read_frame(Ratings, frame, options, y, in_order=in_order)
    except DataError as error:
        raise DataError(f"{error} In Python, options go to Ratings.from_frame.") from None


def is_triples(frame: pd.DataFrame) -> bool:
    return frame.shape[1] == 3 and are_numbered(frame.columns)


def holds_times(column: pd.Series) -> bool:
    numbers = pd.to_numeric(column, errors="coerce")
    return not numbers.between(-_EARLIEST_QUERY_TIME, _EARLIEST_QUERY_TIME).any()
