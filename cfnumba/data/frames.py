"""Whatever holds a table in Python, as rows of ratings."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cfnumba.data.assembly import assemble
from cfnumba.data.coded import R
from cfnumba.data.columns.grid import unstack
from cfnumba.data.columns.names import has_names, role_of
from cfnumba.data.columns.options import Options
from cfnumba.data.columns.roles import IF_COUNTS, find_columns, with_fitted_events
from cfnumba.errors import DataError, notify

_IF_BASKETS = (
    " If each row is a basket of items, give "
    "frame.stack().dropna().droplevel(1).rename_axis('user').rename('item')."
)
_PLAIN_TYPES = {
    pa.string_view(): pa.string(),
    pa.large_string(): pa.string(),
    pa.binary_view(): pa.binary(),
    pa.float16(): pa.float32(),
}


def is_frame(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | pd.Series) or hasattr(data, "__arrow_c_stream__")


def as_frame(data: Any) -> pd.DataFrame:
    """From any frame that speaks Arrow, a dict of columns, or rows as dicts or sequences."""
    try:
        if isinstance(data, pd.DataFrame | pd.Series | Mapping):
            return _with_plain_columns(pd.DataFrame(data))
        if is_frame(data):
            table = pa.table(data)
            frame = pd.DataFrame(dict(enumerate(map(as_column, table.columns))))
            return frame.set_axis(table.column_names, axis=1)
        if isinstance(data, Iterable) and not isinstance(data, str | np.ndarray):
            rows = list(data)
            if rows and all(isinstance(row, Mapping) for row in rows):
                return pd.DataFrame(rows, dtype=object)
            data = np.array(rows or np.empty((0, 2)), dtype=object)
        if isinstance(data, np.ndarray) and (data.dtype.names or data.ndim == 2):
            return pd.DataFrame(data)
    except (ValueError, TypeError):
        pass
    raise DataError(
        "Expected Ratings, a frame, or rows of equal length such as [(user, item), ...]. "
        "For a file, use read_ratings; for a lazy frame, collect it first."
    )


def as_column(column: Any) -> Any:
    """A polars or Arrow column as a pandas one. Any other is left as it is."""
    if isinstance(column, pd.Series):
        is_wrapped = isinstance(column.dtype, pd.ArrowDtype)
        return as_column(pa.array(column)).set_axis(column.index) if is_wrapped else column
    is_arrow = hasattr(column, "__arrow_c_stream__") or isinstance(column, pa.Array)
    if not is_arrow or isinstance(column, pd.DataFrame):
        return column
    cells = plain_arrow(pa.chunked_array([column] if isinstance(column, pa.Array) else column))
    if pa.types.is_nested(cells.type):  # pandas can't take polars' lists of text.
        return pd.Series(cells.to_pylist(), dtype=object)
    return cells.to_pandas(integer_object_nulls=True)


def plain_arrow(cells: Any) -> Any:
    """An array, whole or in chunks, in one of the few types that all of Arrow's functions take."""
    if isinstance(cells, pa.ChunkedArray):
        return pa.chunked_array(map(plain_arrow, cells.chunks or [pa.nulls(0)]))
    kind = cells.type
    if isinstance(kind, pa.UuidType):
        return pa.array((each and str(each) for each in cells.to_pylist()), pa.string())
    if isinstance(kind, pa.BaseExtensionType):
        # Those of pandas, such as periods, mean something other than the numbers that they store.
        if kind.extension_name.startswith("pandas."):
            return pa.array(cells.to_pandas().astype("string"), pa.string())
        return plain_arrow(cells.storage)
    if pa.types.is_run_end_encoded(kind):
        return pa.array(cells.to_pylist(), plain_arrow(cells.values).type)
    if pa.types.is_dictionary(kind):  # pandas has no unsigned codes, which polars uses.
        codes = cells.indices.cast(pa.int32())
        return pa.DictionaryArray.from_arrays(codes, plain_arrow(cells.dictionary))
    return cells.cast(_PLAIN_TYPES[kind]) if kind in _PLAIN_TYPES else cells


def _with_plain_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """With NumPy's types, or text, for the columns that pandas holds in Arrow's."""
    wrapped = [at for at, (_, c) in enumerate(frame.items()) if isinstance(c.dtype, pd.ArrowDtype)]
    frame = frame.copy(deep=False) if wrapped else frame
    for at in wrapped:
        frame.isetitem(at, as_column(frame.iloc[:, at]))
    return frame


def read_frame(
    kind: type[R], frame: pd.DataFrame, options: Options, y: Any = None, *, in_order: bool = False
) -> R:
    """The rows of a frame, with `y` for their ratings if it is given.

    `in_order` says that these are rows which the caller wrote as user, item, rating and time.
    """
    given = {} if y is None else {"rating": as_column(y)}
    if {role_of(frame.index.name), role_of(frame.columns.name)} == {"user", "item"}:
        options = replace(options, grid=True)  # a pivot table
    if options.grid:
        return assemble(kind, unstack(frame, options)[0] | given, options)
    named, in_order = has_names(frame), in_order or options.pairs_only
    frame = _with_index(frame, options) if named else frame
    options = with_fitted_events(frame, options)
    try:
        found, notices = find_columns(frame, options, in_order=in_order)
    except DataError as error:
        in_index = " If ids are in the index, call reset_index()." * (frame.index.nlevels > 1)
        are_words = not (named or in_order) and frame.select_dtypes("number").empty
        raise DataError(f"{error}{in_index}{_IF_BASKETS * are_words}") from None
    for notice in notices:
        notify(notice)
    columns = {role: frame.iloc[:, at] for role, at in found.items()}
    if not named and "time" in columns:
        columns["time"] = columns["time"].rename(None)
    is_guess = not (named or in_order) and options.rating is None
    return assemble(kind, columns | given, options, if_counts=IF_COUNTS * is_guess)


def _with_index(frame: pd.DataFrame, options: Options) -> pd.DataFrame:
    """With those levels of the index as last columns that fill a role which no column does."""
    lacking = {"user", "item", "time"} - set(map(role_of, frame.columns))
    levels = {
        name: frame.index.get_level_values(at)
        for at, name in enumerate(frame.index.names)
        if isinstance(name, str) and name not in frame.columns
        if role_of(name) in lacking or name in options.chosen.values()
    }
    return frame.assign(**levels) if levels else frame
