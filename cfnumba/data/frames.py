"""Whatever holds a table in Python, as rows of ratings."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cfnumba.data.assembly import assemble
from cfnumba.data.columns.grid import unstack
from cfnumba.data.columns.names import has_names, role_of
from cfnumba.data.columns.options import Options
from cfnumba.data.columns.roles import IF_COUNTS, find_columns
from cfnumba.data.duplicates import R
from cfnumba.errors import DataError, notify


def is_frame(data: Any) -> bool:
    return isinstance(data, pd.DataFrame | pd.Series) or hasattr(data, "__arrow_c_stream__")


def as_frame(data: Any) -> pd.DataFrame:
    """From any frame that speaks Arrow, a dict of columns, or rows as dicts or sequences."""
    try:
        if isinstance(data, pd.DataFrame | pd.Series | Mapping):
            return pd.DataFrame(data)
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
    is_arrow = hasattr(column, "__arrow_c_stream__") or isinstance(column, pa.Array)
    if not is_arrow or isinstance(column, pd.Series | pd.DataFrame):
        return column
    cells = pa.chunked_array([column] if isinstance(column, pa.Array) else column)
    if pa.types.is_nested(cells.type):  # pandas can't take polars' lists of text.
        return pd.Series(cells.to_pylist(), dtype=object)
    if pa.types.is_dictionary(cells.type):  # pandas has no unsigned codes, which polars uses.
        cells = cells.cast(pa.dictionary(pa.int32(), cells.type.value_type))
    return cells.to_pandas(integer_object_nulls=True)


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
    try:
        found, notices = find_columns(frame, options, in_order=in_order)
    except DataError as error:
        in_index = " If ids are in the index, call reset_index()." * (frame.index.nlevels > 1)
        raise DataError(f"{error}{in_index}") from None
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
