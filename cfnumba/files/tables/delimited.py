"""CSV and its relatives. PyArrow parses each tidy block, and `split_rows` any other."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cfnumba.data.columns import Positions
from cfnumba.errors import DataError
from cfnumba.files.spreadsheet import unescape_cell
from cfnumba.files.tables.layout import Layout
from cfnumba.files.tables.splitting import split_rows
from cfnumba.files.tables.table import Row, Table, cell_type, quoted, to_batch
from cfnumba.files.tables.text import Cursor, Text, lines_of


class DelimitedTable(Table):
    format = "delimited text"

    def __init__(self, text: Text, layout: Layout) -> None:
        self._text = text
        self.layout = layout
        self._shape = shape = layout.shape
        self.separator, self.encoding = shape.separator, text.encoding
        self.has_header = layout.header is not None
        self.names = layout.header[1] if layout.header else list(map(str, range(shape.width)))
        self.most_rows = text.n_lines

    def rows(self) -> Iterator[Row]:
        # Between spaces, nothing shows which cell a short row lacks.
        fewest = self._shape.width if self.separator == " " else 1
        return (self._fitted(row, fewest) for row in self.ragged_rows())

    def ragged_rows(self) -> Iterator[Row]:
        for first_line, block, cursor in self._blocks():
            yield from split_rows(lines_of(block), self._shape, first_line, cursor)

    def batches(self, columns: Positions) -> Iterator[pa.Table]:
        fewest = max(columns.values()) + 1
        for first_line, block, cursor in self._blocks():
            batch = self._parse_tidy(block, first_line, columns)
            if batch is None:
                rows = split_rows(lines_of(block), self._shape, first_line, cursor)
                batch = to_batch((self._fitted(row, fewest) for row in rows), columns)
            yield batch

    def text_of(self, cell: str) -> str:
        return unescape_cell(cell.strip())

    def reshaped(self, width: int, open_ended: bool) -> "DelimitedTable":
        shape = replace(self._shape, width=width, open_ended=open_ended)
        return DelimitedTable(self._text, replace(self.layout, shape=shape))

    def _fitted(self, row: Row, fewest: int) -> Row:
        """A cell for each column. A row may stop after `fewest`, or go on with empty cells."""
        (line, cells), width = row, self._shape.width
        if len(cells) == width:
            return row
        if len(cells) < fewest or any(cells[width:]):
            raise DataError(
                f"Line {line:,} has {len(cells)} cells where the table has {width}: "
                f"{quoted(self._shape.separator.join(cells))}. Correct or remove the line, quote "
                f"any cell that holds {self.separator!r}, or set separator= (--separator)."
            )
        return line, (cells + [""] * width)[:width]

    def _blocks(self) -> Iterator[tuple[int, str, Cursor]]:
        """The blocks below the header that hold anything, with the text that follows them."""
        cursor = self._text.from_start()
        for _ in islice(cursor, self.layout.first_line - 1):
            pass
        for first_line, block in cursor.blocks():
            if block.lstrip(f"{self.separator} \t\r\n"):
                yield first_line, block, cursor

    def _parse_tidy(self, block: str, first_line: int, columns: Positions) -> pa.Table | None:
        """The block, if every line is one row of the right width; otherwise None."""
        data, separator = block.encode(), self._shape.separator
        mark, step = separator[0], len(separator)
        if not mark.isascii() or separator != mark * step or not _is_tidy(data, mark):
            return None
        # PyArrow splits on one character, so "::" has a column inside it, which must be empty.
        names = list(map(str, range((self._shape.width - 1) * step + 1)))
        types = {names[at * step]: cell_type(role) for role, at in columns.items()}
        types |= {name: pa.null() for at, name in enumerate(names) if at % step}
        try:
            batch = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names),
                pyarrow.csv.ParseOptions(delimiter=mark, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    include_columns=list(types), column_types=types, null_values=[""]
                ),
            ).select(range(len(columns)))
        except pa.ArrowInvalid:
            return None
        lines = np.arange(first_line, first_line + len(batch), dtype=np.uint32)
        return batch.rename_columns(list(columns)).append_column("line", pa.array(lines))


def _is_tidy(data: bytes, mark: str) -> bool:
    """No spare spaces, and each cell free of quotes or wrapped in them on one line."""
    if mark == " " and _matches(data, r"\t|  |^ | $|[\r\n] | [\r\n]"):
        return False
    if b'"' not in data:
        return True
    ends = rf"{re.escape(mark)}\r\n"
    cell = rf'("([^"\r\n]|"")*"|[^"{ends}]*)'
    return _matches(data, rf"^({cell}[{ends}])*{cell}$")


def _matches(data: bytes, pattern: str) -> bool:
    return bool(pc.match_substring_regex(pa.scalar(data), pattern).as_py())
