"""`read_ratings`: the one reader behind every command."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cfnumba.data.columns import Column, Positions, find_columns, role_of
from cfnumba.data.duplicates import Duplicates, merge_duplicates
from cfnumba.data.ratings import Ratings
from cfnumba.data.times import pack_times
from cfnumba.data.values import Scale, resolve_scale
from cfnumba.errors import DataError, notify
from cfnumba.files.tables.cells import Cells
from cfnumba.files.tables.dates import read_times
from cfnumba.files.tables.delimited import DelimitedTable
from cfnumba.files.tables.doubts import check_last_row, check_order, seems_a_grid
from cfnumba.files.tables.formats import open_table
from cfnumba.files.tables.grid import grid_batches
from cfnumba.files.tables.notices import notices
from cfnumba.files.tables.options import Options
from cfnumba.files.tables.table import Table, quoted
from cfnumba.memory import require_memory
from cfnumba.progress import stage

# The peak while reading, with times and numbers for ids.
BYTES_PER_ROW = 80
_BYTES_TO_START = 100_000_000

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


def inspect_ratings(path: str | os.PathLike[str], **options: Any) -> Inspection:
    """`read_ratings`, with the same options, along with what it found out about the file."""
    given = Options(**options)
    with open_table(
        path, _USUAL_MEMBER, separator=given.separator, encoding=given.encoding, header=given.header
    ) as table:
        purpose = f"Reading {table.most_rows:,} rows"
        require_memory(
            _BYTES_TO_START + table.most_rows * BYTES_PER_ROW, purpose, "Read part of the file."
        )
        columns = {} if given.grid else _choose_columns(table, given)
        rows = _read_rows(table, columns, given)
        ratings = merge_duplicates(rows, given.duplicates)
        for notice in notices(table, given, ratings, n_merged=len(rows) - len(ratings)):
            notify(f"{os.fspath(path)}: {notice}")
    if ratings.time_problem:
        ratings = replace(ratings, time_problem=f"{os.fspath(path)}: {ratings.time_problem}")
    used = {role: table.names[at] for role, at in columns.items()}
    ignored = [name for at, name in enumerate(table.names) if used and at not in columns.values()]
    return Inspection(
        ratings, table.format, table.separator, table.encoding, table.has_header, used, ignored
    )


def _choose_columns(table: Table, options: Options) -> Positions:
    sample = table.sample
    # The numbers that pandas writes for names say no more than positions do.
    named = table.has_header and table.names != list(map(str, range(len(table.names))))
    try:
        columns = find_columns(sample, options.chosen, named=named, pairs_only=options.pairs_only)
    except DataError as error:
        raise DataError(f"{error}{_other_remedies(table)}") from None
    if not named and options.chosen.keys() <= {"time"}:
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


def _read_rows(table: Table, columns: Positions, options: Options) -> Ratings:
    """Every row of the table, with repeated pairs not yet merged."""
    cells = _read_cells(table, columns, options.grid)
    _release_memory()
    check_last_row(cells)
    users, user_codes = cells.ids("user")
    items, item_codes = cells.ids("item")
    values = cells.values(options.scale)
    rows = Ratings(
        users, items, user_codes, item_codes, values, resolve_scale(values, options.scale)
    )
    if options.duplicates == "error":
        _refuse_repeats(rows, cells)
    if cells.times is None:
        return rows
    name = table.names[columns["time"]]
    try:
        seconds = read_times(cells.times, name, options.date_format, cells.place)
    except DataError as error:
        if options.date_format is not None:
            raise
        return replace(rows, time_problem=str(error))
    del cells
    _release_memory()
    return replace(rows, times=pack_times(seconds))


def _read_cells(table: Table, columns: Positions, grid: bool) -> Cells:
    kept = []
    with stage("Reading ratings", table.most_rows) as advance:
        for batch in grid_batches(table) if grid else table.batches(columns):
            kept.append(batch)
            advance(len(batch))
        if not kept or len(cells := Cells(table, columns, kept)) == 0:
            raise DataError("There is a header and no data. Add a row for each user and item.")
    return cells


def _release_memory() -> None:
    """PyArrow keeps what it has freed, and NumPy can't use that."""
    pa.default_memory_pool().release_unused()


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
