"""`read_ratings`: the one reader behind every command."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cfnumba.data.columns import ROLES, Column, Positions, find_columns, role_of
from cfnumba.data.duplicates import Duplicates, merge_duplicates
from cfnumba.data.ratings import Ratings
from cfnumba.data.reading.cells import Cells
from cfnumba.data.reading.dates import check_date_format, read_times
from cfnumba.data.reading.delimited import DelimitedTable
from cfnumba.data.reading.doubts import check_last_row, check_order, note_rounded_ids, seems_a_grid
from cfnumba.data.reading.formats import open_table
from cfnumba.data.reading.grid import grid_batches
from cfnumba.data.reading.table import Table, quoted
from cfnumba.data.times import pack_times
from cfnumba.data.values import Scale, check_scale, resolve_scale
from cfnumba.errors import DataError, ParameterError, notify
from cfnumba.memory import require_memory
from cfnumba.progress import stage

# The peak while reading, with times and numbers for ids.
BYTES_PER_ROW = 70

_USUAL_MEMBER = r"u\.data|.*ratings?\.\w+"


@dataclass(frozen=True)
class Inspection:
    """Ratings, and how their file was read."""

    ratings: Ratings
    format: str
    separator: str | None
    encoding: str | None
    header: bool
    columns: dict[str, str]
    """The name of each role's column; its position, where there is no header."""
    ignored: list[str]


def read_ratings(
    path: str | os.PathLike[str],
    *,
    user: Column | None = None,
    item: Column | None = None,
    rating: Column | None = None,
    time: Column | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    header: bool | None = None,
    grid: bool = False,
    scale: Scale | None = None,
    duplicates: Duplicates = "last",
) -> Ratings:
    """Read delimited text, JSON Lines or Parquet, packed or not. An ordinary file needs no option.

    Args:
        user, item, rating, time: A column's name, its position counting from 0, or "none".
        separator: The text between cells, or a word such as "tab" or "space".
        encoding: Any of Python's, for text that is not UTF-8, UTF-16 or Windows-1252.
        date_format: A `strptime` format such as "%d/%m/%Y", or "epoch" or "spreadsheet".
        header: Whether the table starts with a row of names.
        grid: The file has a row for each user and a column for each item.
        scale: The lowest and highest rating allowed; by default the range of the data.
        duplicates: For a repeated pair: "last", "mean", "error", or "keep" for pairs to predict.
    """
    return inspect_ratings(**locals()).ratings


def inspect_ratings(
    path: str | os.PathLike[str],
    *,
    user: Column | None = None,
    item: Column | None = None,
    rating: Column | None = None,
    time: Column | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    header: bool | None = None,
    grid: bool = False,
    scale: Scale | None = None,
    duplicates: Duplicates = "last",
) -> Inspection:
    """`read_ratings`, along with what it found out about the file."""
    chosen = dict(zip(ROLES, (user, item, rating, time), strict=True))
    scale = None if scale is None else check_scale(scale)
    if date_format is not None:
        check_date_format(date_format)
    if grid and (header is False or any(column is not None for column in chosen.values())):
        raise ParameterError(
            "A grid has a header of ids, and no columns to choose. Drop one option."
        )
    dialect: dict[str, Any] = {
        "separator": separator,
        "encoding": encoding,
        "header": grid or header,
    }
    with open_table(path, _USUAL_MEMBER, **dialect) as table:
        columns = {} if grid else _choose_columns(table, chosen, pairs_only=duplicates == "keep")
        cells = _read_cells(table, grid_batches(table) if grid else table.batches(columns))
        ratings = _to_ratings(cells, scale)
        names = {role: table.names[at] for role, at in columns.items()}
        ratings = _with_times(ratings, cells, path, names.get("time", ""), date_format)
        if duplicates == "error":
            _refuse_repeats(ratings, cells)
        del cells
        ratings = merge_duplicates(ratings, duplicates)
    _note_decisions(path, table, ratings, pairs_only=duplicates == "keep")
    ignored = [
        name for at, name in enumerate(table.names) if columns and at not in columns.values()
    ]
    found = table.format, table.separator, table.encoding, table.has_header
    return Inspection(ratings, *found, names, ignored)


def _choose_columns(table: Table, chosen: dict[str, Column | None], pairs_only: bool) -> Positions:
    sample = table.sample
    try:
        columns = find_columns(sample, chosen, named=table.has_header, pairs_only=pairs_only)
    except DataError as error:
        raise DataError(f"{error}{_other_remedies(table)}") from None
    if not table.has_header and all(chosen[role] is None for role in ("user", "item", "rating")):
        check_order(sample, columns)
    return columns


def _other_remedies(table: Table) -> str:
    if not table.has_header or sum(role_of(name) is not None for name in table.names) > 1:
        return ""
    remedies = ""
    if len(table.names) > 2 and seems_a_grid(table.sample):
        remedies += " If this is a user × item grid, set grid=True (--grid)."
    if isinstance(table, DelimitedTable) and table.layout.header:
        remedies += (
            f" Line {table.layout.header[0]} was taken for a header; if it is data, correct it or "
            "set header=False (--no-header)."
        )
    return remedies


def _read_cells(table: Table, batches: Iterator[pa.Table]) -> Cells:
    purpose = f"Reading {table.most_rows:,} rows"
    require_memory(table.most_rows * BYTES_PER_ROW, purpose, "Read part of the file.")
    kept = []
    with stage("Reading ratings", table.most_rows) as advance:
        for batch in batches:
            kept.append(batch)
            advance(len(batch))
        if not kept or len(cells := Cells(table, kept)) == 0:
            raise DataError("There is a header and no data. Add a row for each user and item.")
    return cells


def _to_ratings(cells: Cells, scale: Scale | None) -> Ratings:
    check_last_row(cells)
    note_rounded_ids(cells)
    users, user_codes = cells.ids("user")
    items, item_codes = cells.ids("item")
    values = cells.values(scale)
    return Ratings(users, items, user_codes, item_codes, values, resolve_scale(values, scale))


def _with_times(
    ratings: Ratings, cells: Cells, path: str | os.PathLike[str], name: str, date_format: str | None
) -> Ratings:
    if cells.times is None:
        return ratings
    try:
        seconds = read_times(cells.times, name, date_format, cells.place)
    except DataError as error:
        if date_format is not None:
            raise
        return replace(ratings, time_problem=f"{os.fspath(path)}: {error}")
    return replace(ratings, times=pack_times(seconds))


def _refuse_repeats(ratings: Ratings, cells: Cells) -> None:
    """As `merge_duplicates` would, but with the lines of the file."""
    users, items = ratings.user_codes, ratings.item_codes
    if (repeats := pd.DataFrame({"user": users, "item": items}).duplicated()).any():
        second = int(repeats.argmax())
        first = int(np.argmax((users == users[second]) & (items == items[second])))
        raise DataError(
            f"{cells.place(second)} repeats the user {quoted(cells.text('user', second))} and the "
            f"item {quoted(cells.text('item', second))} of {cells.place(first).lower()}. Remove "
            'one, or set duplicates= (--duplicates) to "last" or "mean".'
        )


def _note_decisions(
    path: str | os.PathLike[str], table: Table, ratings: Ratings, pairs_only: bool
) -> None:
    name = os.fspath(path)
    if isinstance(table, DelimitedTable) and not table.has_header:
        for line, cells in table.layout.skipped:
            notify(f"{name}: Line {line} was skipped as a title: {quoted(cells[0])}.")
    if ratings.n_implicit and not pairs_only:
        notify(
            f"{name}: {ratings.n_implicit:,} of {len(ratings):,} rows have no rating, and count "
            "as implicit feedback."
        )
