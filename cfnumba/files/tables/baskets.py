"""A basket on each line, with no user: each basket stands for one."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from cfnumba.data.columns.cells import DATE, is_missing, is_number
from cfnumba.data.columns.names import are_numbered, role_of
from cfnumba.data.values import quoted
from cfnumba.errors import DataError, notify
from cfnumba.files.tables.layout import IF_BASKETS, bare_lines
from cfnumba.files.tables.table import Layout, Row, Table, held_whole
from cfnumba.memory import require_memory

_NO_BASKET = re.compile("sep=|```|# ")
_BYTES_PER_ITEM = 150
_ROWS_AT_ONCE = 10_000


def basket_separator(head: str, candidates: Sequence[str]) -> str:
    """The one on the most lines. Names hold spaces, so those separate only if nothing else does."""
    lines = bare_lines(head)
    counts = {mark: sum(mark in line for line in lines) for mark in candidates}
    return max(
        candidates, key=lambda mark: (mark != " " and counts[mark] > 0, counts[mark], mark == ",")
    )


def basket_layout(rows: list[Row]) -> Layout:
    """Of a sheet, whose rows are all as long as the longest."""
    return Layout(None, len(rows[0][1]), rows[0][0])


def basket_pairs(table: Table, header: bool | None) -> Table:
    """A row for each item of each basket. The baskets are numbered from 1."""
    if table.nested:
        raise DataError(
            f"The column {min(table.nested)!r} holds lists or records. Write a row for each basket "
            "and item, and leave out baskets=True (--baskets)."
        )
    rows: Iterator[Row] = (row for row in table.rows() if not _NO_BASKET.match(row[1][0]))
    top = list(islice(rows, 1))
    if top and table.header is None and header is None:
        _refuse_header(top[0])
        notify(
            f"Took {quoted(', '.join(filter(None, top[0][1])))} for the first basket. If it is a "
            "title or a header, set header=True (--header)."
        )
    top = [] if header and table.header is None else top
    rows, items = chain(top, rows), list[str]()
    lines, sizes = list[int](), list[int]()
    while batch := list(islice(rows, _ROWS_AT_ONCE)):
        for line, cells in batch:
            basket = [cell for cell in cells if not is_missing(cell)]
            items += basket
            lines.append(line)
            sizes.append(len(basket))
        require_memory(len(items) * _BYTES_PER_ITEM, "These baskets", "Read part of the file.")
    if not items:
        raise DataError("The file has no baskets. It needs a line of items for each.")
    columns = np.repeat(np.arange(len(sizes)) + 1, sizes), pa.array(items, pa.string())
    pairs = held_whole(table.format, ["user", "item"], columns, np.repeat(lines, sizes), table.unit)
    return replace(pairs, separator=table.separator, encoding=table.encoding)


def refuse_baskets(rows: list[Row]) -> None:
    """Lists of words, of which those that come first in some also come later in others."""
    lists = [list(filter(None, cells)) for _, cells in rows]
    has_values = any(is_number(cell) or DATE.match(cell) for cell in chain(*lists))
    firsts, others = {each[0] for each in lists}, {cell for each in lists for cell in each[1:]}
    if len(set(map(len, lists))) > 1 and len(firsts & others) > len(firsts) / 2 and not has_values:
        raise DataError(
            f"The lines differ in length, and no column keeps to users. {IF_BASKETS} If the first "
            "two cells are a user and an item, set user=0 (--user-column 0) and item=1 "
            "(--item-column 1)."
        )


def _refuse_header(row: Row) -> None:
    """A first line such as "Item 1,Item 2" or "0,1,2" may name the columns, or be a basket."""
    line, cells = row
    numbered = [re.fullmatch(r"(\D+)\d+", cell) for cell in cells]
    places = [match[0] for match in numbered if match and role_of(match[1]) == "item"]
    counts_up = are_numbered(cells) and len(cells) > 2
    if counts_up or [re.sub(r"\D", "", each) for each in places[:2]] in (["0", "1"], ["1", "2"]):
        raise DataError(
            f"Line {line}, {quoted(', '.join(cells))}, could be a header. Say so with header=True "
            "(--header), once any column that holds no items is removed; or else set header=False "
            "(--no-header)."
        )
