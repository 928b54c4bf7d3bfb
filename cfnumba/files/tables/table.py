"""What every file format offers the readers: columns of cells, with their line numbers."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from cfnumba.data.columns.cells import SAMPLE_ROWS
from cfnumba.data.ids import id_text

Row = tuple[int, list[str]]
"""A line number and its cells."""

BATCH_ROWS = 100_000
# What PyArrow's own pool frees, NumPy can't use.
POOL = pa.system_memory_pool()

_SAMPLE_CELLS = 200_000


class Layout(NamedTuple):
    """Where the table is, in text or a sheet that may have titles above it."""

    names: list[str] | None
    width: int
    first_line: int
    open_ended: bool = False
    """Whether the last cell may hold the separator without being quoted."""


FindLayout = Callable[[list[Row]], Layout]
"""Given the first rows that are not blank."""


class Request(NamedTuple):
    """What to read of a table."""

    wanted: Sequence[int]
    """The positions of some columns."""
    repetitive: Container[int] = ()
    """Those that may come dictionary-encoded."""
    fewest: int = 1
    """How many cells a row must have."""


def as_text(value: Any) -> str:
    if isinstance(value, str):
        # JSON allows half a surrogate pair.
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if value is None or value != value:
        return ""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else id_text(value)


@dataclass
class Table:
    format: str
    header: list[str] | None
    width: int
    most_rows: int
    batches: Callable[[Request], Iterator[pa.Table]]
    """Runs of rows: the wanted columns, and last the rows' numbers."""
    unit: str = "Line"
    """What those numbers count."""
    text_of: Callable[[Any], str] = as_text
    """What a cell stands for, once the format's own escapes are undone."""
    separator: str | None = None
    encoding: str | None = None
    nested: set[str] = field(default_factory=set)
    """The names of columns that hold lists or records."""

    @property
    def names(self) -> list[str]:
        return list(map(str, range(self.width))) if self.header is None else self.header

    def rows(self, step: int = BATCH_ROWS) -> Iterator[Row]:
        """Every row that is not blank, as text."""
        for batch in self.batches(Request(range(self.width))):
            for start in range(0, len(batch), step):
                columns = (column[start : start + step].to_pylist() for column in batch.columns)
                for *values, line in zip(*columns, strict=True):
                    if any(cells := list(map(self.text_of, values))):
                        yield line, cells

    @cached_property
    def sample(self) -> pd.DataFrame:
        """The first rows, as text."""
        n_rows = min(SAMPLE_ROWS, _SAMPLE_CELLS // max(self.width, 1) + 1)
        rows = [cells for _, cells in islice(self.rows(n_rows), n_rows)]
        cells = np.array(rows, object).reshape(len(rows), self.width)
        return pd.DataFrame(cells, columns=pd.Index(self.names, dtype=object), dtype=object)


def to_batch(columns: Iterable[Any], lines: Any) -> pa.Table:
    arrays = [*columns, np.asarray(lines, dtype=np.uint32)]
    return pa.table(arrays, names=list(map(str, range(len(arrays)))))
