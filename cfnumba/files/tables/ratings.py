"""`read_ratings`: the one reader behind every command."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cfnumba.checks import check_value
from cfnumba.data.assembly import assemble
from cfnumba.data.columns.grid import grid_advice, unstack
from cfnumba.data.columns.names import are_numbered, option, refuse_totals, role_of
from cfnumba.data.columns.options import Column, Options
from cfnumba.data.columns.roles import (
    IF_COUNTS,
    Positions,
    find_columns,
    is_about_order,
    with_fitted_events,
)
from cfnumba.data.events import Duplicates
from cfnumba.data.ratings import Ratings
from cfnumba.data.values import Place, Scale
from cfnumba.errors import DataError, ParameterError, notify
from cfnumba.files.tables.baskets import (
    basket_layout,
    basket_pairs,
    basket_separator,
    refuse_baskets,
)
from cfnumba.files.tables.formats import open_table
from cfnumba.files.tables.layout import IF_BASKETS, find_layout, named_header, separators_to_try
from cfnumba.files.tables.table import (
    Layout,
    Row,
    Table,
    id_notices,
    read_cells,
    to_amounts,
    to_ids,
)
from cfnumba.memory import require_memory

# The peak while reading, with times and numbers for ids.
BYTES_PER_ROW = 80
_BYTES_TO_START = 100_000_000

_USUAL_FILE = r"u\.data|.*ratings?\.\w+|.*\.inter"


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
    weight: Column | None = None,
    event_weights: Mapping[str, float] | None = None,
    unrated: float | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
    header: bool | None = None,
    grid: bool = False,
    baskets: bool = False,
    scale: Scale | None = None,
    duplicates: Duplicates = "last",
) -> Ratings:
    """Read ratings, or a log of clicks or purchases. An ordinary file needs no option.

    Parameters
    ----------
    path : str or path
        Delimited text, JSON, Parquet, a workbook, Matrix Market or a list of items for each user.
        It may be packed.
    user, item, rating, time, weight : str or int, optional
        A column's name, its position counting from 0, or "none". Weights are counts, such as
        quantities or plays.
    event_weights : dict, optional
        What each kind of event in a log counts for, as in {"view": 1, "purchase": 5}.
    unrated : float, optional
        The value that means "seen, but not rated", such as -1.
    separator : str, optional
        The text between cells, or a word such as "tab" or "space".
    encoding : str, optional
        Any of Python's.
    date_format : str, optional
        A `strptime` format such as "%d/%m/%Y", or "epoch" or "spreadsheet".
    header : bool, optional
        Whether the table starts with a row of names.
    grid : bool
        Whether there is a row for each user and a column for each item. With `item`, which then
        names the column of labels, it is the other way round.
    baskets : bool
        Whether each line is a basket of items, with no user. The baskets become users 1, 2, ...
    scale : (float, float), optional
        The lowest and highest rating allowed; by default the range of the data. It also says that
        every value is a real rating.
    duplicates : {"last", "mean", "error", "keep"}
        What becomes of a repeated pair. "keep" is for pairs to predict.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "orders.csv")
    ...     _ = path.write_text("customer,product,quantity\\nana,tea,3\\nbo,jam,1\\n")
    ...     cf.read_ratings(path).weights.tolist()
    [3.0, 1.0]
    """
    return inspect_ratings(**locals()).ratings


def inspect_ratings(path: str | os.PathLike[str], **options: Any) -> Inspection:
    """`read_ratings`, along with what it found out about the file: what `cfnumba info` prints.

    Parameters
    ----------
    path, **options
        As in `read_ratings`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = (path := pathlib.Path(folder, "films.csv")).write_text("Film;Rater;Stars\\nUp;bo;4")
    ...     cf.inspect_ratings(path).columns
    {'user': 'Rater', 'item': 'Film', 'rating': 'Stars'}
    """
    with open_ratings(path, **options) as (table, given):
        found = read_table(table, given, os.fspath(path))
    if options.get("baskets"):  # Their two columns are of our own making.
        baskets = replace(found.ratings, from_baskets=True)
        return replace(found, ratings=baskets, header=bool(options.get("header")), columns={})
    return found


@contextmanager
def open_ratings(
    path: str | os.PathLike[str],
    separator: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    baskets: bool = False,
    **options: Any,
) -> Iterator[tuple[Table, Options]]:
    given = Options(**options)
    separators = separators_to_try(separator, header)
    check_value("read_ratings", "baskets", baskets, bool)
    if baskets:
        if given.grid or given.chosen or given.event_weights:
            raise ParameterError("Baskets have no columns to choose, and are no grid.")
        with open_table(
            path, _USUAL_FILE, basket_layout, separators, encoding, basket_separator, baskets
        ) as table:
            yield basket_pairs(table, header), given
        return

    def layout(rows: list[Row]) -> Layout:
        if not (given.grid or given.chosen) and named_header([cells for _, cells in rows]) is None:
            refuse_baskets(rows)
        return find_layout(rows, header, given.grid)

    with open_table(path, _USUAL_FILE, layout, separators, encoding) as table:
        yield table, given


def read_table(table: Table, options: Options, name: str) -> Inspection:
    """The ratings in an open table, with notices under its file's `name`."""
    n_bytes = _BYTES_TO_START + table.most_rows * (BYTES_PER_ROW + 8 * table.width * options.grid)
    require_memory(n_bytes, f"Reading {table.most_rows:,} rows", "Read part of the file.")
    options = with_fitted_events(table.sample, options)
    found, notices = ({}, []) if options.grid else _choose_columns(table, options)
    columns, place = _read_columns(table, found, options)
    is_guess = are_numbered(table.names) and options.rating is None and not options.grid
    ratings = assemble(Ratings, columns, options, place, IF_COUNTS * is_guess)
    if ratings.weights is None:
        found.pop("weight", None)
    used = {role: table.names[at] for role, at in found.items()}
    if ratings.n_ratings == 0 and "rating" not in found and not options.pairs_only:
        weights = f", with weights from {used['weight']!r}" if "weight" in used else ""
        notices.append(f"No column holds ratings, so this is a click log{weights}.")
    for role, ids in ("user", ratings.users.labels), ("item", ratings.items.labels):
        notices += id_notices(role, list(map(str, ids))) if ids.dtype == object else ()
    for notice in notices:
        notify(f"{name}: {notice}")
    if ratings.time_problem:
        ratings = replace(ratings, time_problem=f"{name}: {ratings.time_problem}")
    ignored = [each for at, each in enumerate(table.names) if used and at not in found.values()]
    has_header = table.header is not None
    return Inspection(
        ratings, table.format, table.separator, table.encoding, has_header, used, ignored
    )


def _read_columns(table: Table, found: Positions, options: Options) -> tuple[dict[str, Any], Place]:
    """Each role's cells as ids, numbers or times, and where each row is in the file."""
    wanted = list(found.values()) or range(table.width)
    fewest = 1 + max((at for role, at in found.items() if not is_about_order(role)), default=0)
    cells, lines = read_cells(table, wanted, found.get("time"), fewest)
    columns = dict(zip(found, cells, strict=False))
    if options.grid:
        grid = pd.DataFrame(dict(enumerate(cells)), index=range(1, len(lines) + 1))
        columns, rows = unstack(grid.set_axis(table.names, axis=1), options)
        lines = lines[rows]

    def place(row: int) -> str:
        return f"{table.unit} {lines[row]:,}"

    for role, column in columns.items():
        if role in ("user", "item"):
            if len(column) > 1 and np.count_nonzero(column.codes == column.codes[-1]) == 1:
                refuse_totals(column[-1], place(-1))
            columns[role] = to_ids(column)
        elif role in ("rating", "weight"):
            columns[role] = to_amounts(column, role, table.separator, place)
        elif role == "time" and not options.grid:
            columns[role] = pd.Series(column, name=table.names[found[role]], copy=False)
    return columns, place


def _choose_columns(table: Table, options: Options) -> tuple[Positions, list[str]]:
    """Where each role is, and notices of what was guessed on the way."""
    named = not are_numbered(table.names)
    known = any(role_of(name) or name in options.chosen.values() for name in table.names)
    doubt = "The first row was taken for a header. If it is data, set header=False (--no-header)."
    is_doubtful = named and not known and table.separator and not grid_advice(table.sample)
    doubts = [doubt] if is_doubtful else []
    try:
        found, notices = find_columns(table.sample, options)
    except DataError as error:
        doubts += [IF_BASKETS] * (not (named and known) and table.format != "Matrix Market")
        raise DataError(" ".join([str(error), *doubts])) from None
    for role, at in found.items():
        if table.names[at] in table.nested:
            raise DataError(
                f"The column {table.names[at]!r} holds lists or records. Write a row for each user "
                f"and item, or choose another column with {option(role)}."
            )
    if not named and table.header is None and table.sample[:1].to_numpy().tolist() == [table.names]:
        doubts = ["The first row counts 0, 1, 2. If it is a header, set header=True (--header)."]
    return found, notices + doubts
