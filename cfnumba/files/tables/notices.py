"""What the reader decided by itself, and the user should hear of."""

import re
from collections.abc import Iterator

import numpy as np

from cfnumba.data.columns import role_of
from cfnumba.data.ratings import Ratings
from cfnumba.files.tables.delimited import DelimitedTable
from cfnumba.files.tables.options import Options
from cfnumba.files.tables.table import Table, quoted

_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d")


def notices(table: Table, options: Options, ratings: Ratings, n_merged: int) -> Iterator[str]:
    if isinstance(table, DelimitedTable):
        yield from _about_the_top(table, options)
    if ratings.n_implicit and not options.pairs_only:
        yield (
            f"{ratings.n_implicit:,} of {len(ratings):,} rows have no rating, and count as "
            "implicit feedback."
        )
    if n_merged and options.duplicates == "last" and ratings.time_problem:
        yield f"The order of the rows decided between repeats. {ratings.time_problem}"
    is_full = len(ratings) == ratings.n_users * ratings.n_items
    if options.grid and is_full and np.any(ratings.values == 0):
        yield "No cell is empty, and 0 is read as a rating. Empty those that stand for no rating."
    for role, ids in ("user", ratings.users.labels), ("item", ratings.items.labels):
        if ids.dtype == object:
            yield from _about_ids(role, list(map(str, ids)))


def _about_ids(role: str, ids: list[str]) -> Iterator[str]:
    if rounded := next(filter(_ROUNDED.fullmatch, ids), None):
        yield (
            f"The id {quoted(rounded)} looks like a long number that a spreadsheet has rounded, "
            "which merges distinct ids. Export that column as text."
        )
    first_spellings: dict[str, str] = {}
    for text in ids:
        first = first_spellings.setdefault(" ".join(text.casefold().split()), text)
        if first != text:
            yield (
                f"{quoted(first)} and {quoted(text)} count as two {role}s. If they are one, "
                f"write each {role} with the same capitals and spaces throughout."
            )
            return


def _about_the_top(table: DelimitedTable, options: Options) -> Iterator[str]:
    if table.layout.header is None:
        for line, cells in table.layout.skipped:
            text = " ".join(cells).strip()
            yield f"Line {line} was skipped as a title: {quoted(text)}."
        if options.header is None and list(table.sample.iloc[0]) == table.names:
            yield (
                "The first row was read as data, though it counts the columns. If it is a header, "
                "set header=True (--header)."
            )
    elif options.header is None:
        names = table.names
        if not any(role_of(name) or name in options.chosen.values() for name in names):
            yield (
                f"Line {table.layout.header[0]} was taken for a header. If it is data, set "
                "header=False (--no-header)."
            )
