"""What every file format offers the readers: named columns of cells, with their line numbers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa

from cfnumba.data.columns import Positions

Row = tuple[int, list[str]]
"""A line number and its cells."""

SAMPLE_ROWS = 1000
BATCH_ROWS = 100_000

_SAMPLE_CELLS = 200_000


class Table(ABC):
    format: str
    names: list[str]
    most_rows: int
    has_header = True
    separator: str | None = None
    encoding: str | None = None
    unit = "Line"
    """What the numbers in a `Row` count."""

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """Every row that is not blank, with a cell for each name."""

    def batches(self, columns: Positions) -> Iterator[pa.Table]:
        """Runs of rows, with a column for each role and one named "line"."""
        rows = self.rows()
        while len(batch := to_batch(islice(rows, BATCH_ROWS), columns)):
            yield batch

    def text_of(self, cell: str) -> str:
        """What a cell stands for, once the format's own escapes are undone."""
        return cell

    @cached_property
    def sample(self) -> pd.DataFrame:
        """The first rows, as text."""
        n_rows = min(SAMPLE_ROWS, _SAMPLE_CELLS // max(len(self.names), 1) + 1)
        cells = [cells for _, cells in islice(self.rows(), n_rows)]
        return pd.DataFrame(
            np.array(cells, object).reshape(len(cells), len(self.names)),
            columns=self.names,
            dtype=object,
        )


def cell_type(role: str) -> pa.DataType:
    """Ids and ratings repeat, so each distinct one is kept, and later converted, only once."""
    return pa.string() if role == "time" else pa.dictionary(pa.int32(), pa.string())


def to_batch(rows: Iterable[Row], columns: Positions) -> pa.Table:
    lines = []
    kept: dict[int, list[str]] = {at: [] for at in columns.values()}
    for line, cells in rows:
        lines.append(line)
        for at, column in kept.items():
            column.append(cells[at])
    batch = {role: pa.array(kept[at], cell_type(role)) for role, at in columns.items()}
    return pa.table(batch | {"line": pa.array(lines, pa.uint32())})


def quoted(value: str) -> str:
    """A user's text for a message: short, and with no control character left live."""
    return repr(value if len(value) <= 80 else value[:77] + "...")
