"""Whatever holds a table in Python, as columns by role."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cfnumba.data.column_names import are_numbered, option, role_of
from cfnumba.data.columns import by_position, find_columns
from cfnumba.data.grid import unstack
from cfnumba.data.options import Options
from cfnumba.errors import DataError, notify

IF_COUNTS = f"For weights, set {option('weight', 2)}; for ratings, {option('rating', 2)}."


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
    if pa.types.is_dictionary(cells.type):  # pandas has no unsigned codes, which polars uses.
        cells = cells.cast(pa.dictionary(pa.int32(), cells.type.value_type))
    return cells.to_pandas(integer_object_nulls=True)


def frame_columns(
    frame: pd.DataFrame, options: Options, *, in_order: bool = False
) -> tuple[dict[str, Any], Options, str]:
    """The columns by role, the options to assemble them with, and the remedy for counts.

    `in_order` says that these are rows which the caller wrote as user, item, rating and time.
    """
    if {role_of(frame.index.name), role_of(frame.columns.name)} == {"user", "item"}:
        options = replace(options, grid=True)  # a pivot table
    named = not are_numbered(frame.columns) or frame.columns.name is not None
    if options.grid:
        return unstack(frame, options)[0], options, ""
    if named:
        frame = _with_index(frame, options)
    try:
        found = find_columns(frame, options, named=named)
    except DataError as error:
        in_index = " If ids are in the index, call reset_index()." * (frame.index.nlevels > 1)
        raise DataError(f"{error}{in_index} In Python, options go to Ratings.from_frame.") from None
    guessed = not (named or in_order or options.pairs_only) and len(frame) > 0
    if guessed and (notice := by_position(frame, options, found)):
        notify(notice)
    columns = {role: frame.iloc[:, at] for role, at in found.items()}
    if not named and "time" in columns:
        columns["time"] = columns["time"].rename(None)
    return columns, options, IF_COUNTS * (guessed and options.rating is None)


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
