"""A user × item grid, as rows of user, item and rating."""

from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from cfnumba.data.columns import role_of
from cfnumba.files.tables.doubts import is_total, totals_error
from cfnumba.files.tables.numbers import is_missing
from cfnumba.files.tables.table import BATCH_ROWS, Row, Table, to_batch


def grid_batches(table: Table) -> Iterator[pa.Table]:
    """A row for each filled cell. Users run down the side, unless the corner says "item"."""
    side, top = ("item", "user") if role_of(table.names[0]) == "item" else ("user", "item")
    rows = _filled_cells(table)
    while len(batch := to_batch(islice(rows, BATCH_ROWS), {side: 0, top: 1, "rating": 2})):
        yield batch


def _filled_cells(table: Table) -> Iterator[Row]:
    if is_total(table.names[-1]):
        raise totals_error("The last column", table.names[-1])
    line, label = 0, ""
    for line, (label, *cells) in table.rows():
        for name, cell in zip(table.names[1:], cells, strict=True):
            if cell and not is_missing(cell):
                yield line, [label, name, cell]
    if is_total(label):
        raise totals_error(f"{table.unit} {line:,}", label)
